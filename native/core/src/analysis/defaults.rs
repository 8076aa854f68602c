//! The analyser of a new index, and of text without one.
//!
//! Terms must be what Lance makes from the stored options, so only the options can be chosen better.
//! Lance's own leave Chinese unsplit, drop a commit hash for its length, and look a word up in the
//! stop list after stemming it, which loses `wills` along with `will`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::analyser::Analyser;
use crate::table::indexes::{Params, TextOptions};
use crate::{Error, Result};

/// A SHA-512 has half as many bytes. Without a limit, encoded files would fill the dictionary.
const MAX_TOKEN_LENGTH: usize = 256;

/// Function words, without those that are also the stem of a common word, as `own` is of `owned`.
const ENGLISH_STOP_WORDS: &str = "a an the this that those all both each few some such \
    i me my myself we our ours you your yours yourself he him his himself she her hers herself \
    it its itself they them their theirs what which who whom when where how here there now then again too \
    am is was were been has had did should re and or as if so than until \
    about after against at below between by for from in into of on through to with";

/// The options in force for an index that is created with `given`.
pub fn complete(mut given: Params) -> Result<Params> {
    // Only stored options have this one.
    let is_stored = given.contains_key("lance_tokenizer");
    if given.remove("defaults") != Some(json!("lance")) && !is_stored {
        choose(&mut given)?;
    }
    TextOptions::of(&given)?.params()
}

fn choose(params: &mut Params) -> Result<()> {
    let is_english = params.get("language").is_none_or(|language| language == "English");
    let removes = params.get("remove_stop_words").and_then(Value::as_bool);
    let listed = params.remove("custom_stop_words");
    // With ICU, Lance would take the stop words of all languages for those of one.
    let needs_lances_list = !is_english && removes == Some(true) && listed.is_none();
    let base = params.entry("base_tokenizer").or_insert(json!(if needs_lances_list {
        "simple"
    } else {
        "icu/split"
    }));
    let (is_ngram, is_code) = (base == "ngram", base == "code");
    params.entry("max_token_length").or_insert(json!(MAX_TOKEN_LENGTH));
    for (name, idle) in
        [("min_ngram_length", json!(3)), ("max_ngram_length", json!(3)), ("prefix_only", json!(false))]
    {
        if !is_ngram && params.get(name).is_some_and(|value| *value != idle) {
            return Err(Error::invalid(format!("{name} needs base_tokenizer = 'ngram'")));
        }
    }
    let removes = removes.unwrap_or(listed.is_some() || is_english && !is_ngram && !is_code);
    let words = match listed {
        Some(_) if !removes => {
            return Err(Error::invalid("custom_stop_words needs remove_stop_words to be true"));
        }
        Some(listed) => Some(stop_list(params, listed)?),
        None if removes && is_english => {
            Some(ENGLISH_STOP_WORDS.split_whitespace().collect::<BTreeSet<_>>().into_iter().collect())
        }
        None => None,
    };
    params.insert("remove_stop_words".to_string(), json!(removes));
    params.extend(words.map(|words| ("custom_stop_words".to_string(), words)));
    Ok(())
}

/// The user's stop words as Lance looks them up: in lower case and stemmed, if the index does that.
/// Each word stays beside its stem, which tells it from others with that stem.
pub fn stop_list(params: &Params, listed: Value) -> Result<Value> {
    let keeping = json!({"remove_stop_words": false, "ascii_folding": false, "max_token_length": null});
    let stemming = Analyser::with(params, keeping)?;
    let plain = Analyser::with(&stemming.params, json!({"stem": false}))?;
    let mut words = BTreeSet::new();
    for word in serde_json::from_value::<Vec<String>>(listed)? {
        let mut spans = BTreeSet::new();
        for analyser in [&plain, &stemming] {
            analyser.each_token(&word, |token| {
                spans.insert((token.span.start, token.span.end));
                words.insert(token.text.to_string());
            });
        }
        if spans.len() > 1 {
            return Err(Error::invalid(format!(
                "the tokenizer splits '{word}', so it cannot be one of custom_stop_words; leave it out, or list the parts to drop"
            )));
        }
    }
    Ok(json!(words))
}
