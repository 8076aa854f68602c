//! Words of a query that an analyser can never find, and the index that would find them.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::analyser::Analyser;
use super::defaults::complete;
use crate::table::indexes::Params;
use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Cause {
    TooLong,
    TooShort,
    Unsplit,
    TakenForStopWord,
}

struct Lost {
    word: String,
    cause: Cause,
}

/// Variants of an analyser that tell why it drops a word.
#[derive(Debug)]
pub struct Probes {
    /// Drops and changes nothing.
    pub(super) words: Arc<Analyser>,
    /// Drops a word only if the stop list has it as it is written.
    stop_words: Arc<Analyser>,
    /// The same with the list of the analyser's language, where Lance takes those of all.
    own_stop_words: Arc<Analyser>,
}

/// The names for a CREATE INDEX statement, as SQL.
pub struct Place {
    pub table: String,
    pub index: String,
    pub column: String,
    /// As they are stored, with those that do not change terms.
    pub options: Params,
}

impl Probes {
    pub fn of(params: &Params) -> Result<Self> {
        let keeping = json!({"remove_stop_words": false, "stem": false, "max_token_length": null});
        let stop_words = Analyser::with(params, json!({"stem": false}))?;
        let is_icu =
            params.get("base_tokenizer").and_then(Value::as_str).is_some_and(|base| base.starts_with("icu"));
        Ok(Self {
            words: Analyser::with(params, keeping)?,
            own_stop_words: match is_icu {
                true => Analyser::with(&stop_words.params, json!({"base_tokenizer": "raw"}))?,
                false => stop_words.clone(),
            },
            stop_words,
        })
    }

    fn is_stop_word(&self, word: &str) -> bool {
        // Another language's stop word is a word of this one only if it has the same letters.
        let is_latin = word.chars().all(|letter| letter < '\u{250}' || letter == '’');
        let analyser = if is_latin { &self.own_stop_words } else { &self.stop_words };
        let is_listed = |word: &str| spans(analyser, word).is_empty();
        is_listed(word) || word.split_once(['\'', '’']).is_some_and(|(first, _)| is_listed(first))
    }
}

pub(super) fn spans(analyser: &Analyser, text: &str) -> Vec<(usize, usize)> {
    let mut spans = Vec::new();
    analyser.each_token(text, |token| spans.push((token.span.start, token.span.end)));
    spans
}

/// Thai, Lao, Burmese, Khmer, kana and Han are written without spaces between words.
fn is_unspaced(letter: char) -> bool {
    matches!(letter as u32, 0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3040..=0x30ff | 0x3400..=0x9fff | 0xf900..=0xfaff | 0xff66..=0xff9f | 0x20000..=0x323af)
}

fn first_lost(analyser: &Analyser, query: &str) -> Result<Option<Lost>> {
    let probes = analyser.probes()?;
    let (words, kept) = (spans(&probes.words, query), HashSet::<_>::from_iter(spans(analyser, query)));
    if analyser.makes_ngrams && words.is_empty() && query.contains(char::is_alphanumeric) {
        return Ok(Some(Lost { word: query.to_string(), cause: Cause::TooShort }));
    }
    let limit = analyser.params.get("max_token_length").and_then(Value::as_u64).unwrap_or(u64::MAX);
    let is_simple = analyser.params.get("base_tokenizer").is_some_and(|base| base == "simple");
    Ok(words.into_iter().find_map(|span| {
        let word = query.get(span.0..span.1)?;
        let cause = if is_simple && word.contains(is_unspaced) {
            Cause::Unsplit
        } else if kept.contains(&span) {
            return None;
        } else if word.len() as u64 >= limit {
            Cause::TooLong
        } else if probes.is_stop_word(word) {
            return None;
        } else {
            Cause::TakenForStopWord
        };
        Some(Lost { word: word.to_string(), cause })
    }))
}

/// The options that someone chose: those that are the defaults of neither Lancet nor Lance.
fn chosen(stored: &Params) -> Result<Params> {
    let mut chosen = stored.clone();
    chosen.retain(|name, value| match name.as_str() {
        "base_tokenizer" => value != "simple" && value != "icu/split",
        "language" => value != "English",
        _ => false,
    });
    let ours = complete(chosen.clone())?;
    let lances =
        complete(chosen.clone().into_iter().chain([("defaults".to_string(), json!("lance"))]).collect())?;
    let own = stored.iter().filter(|(name, value)| {
        !["lance_tokenizer", "base_tokenizer"].contains(&name.as_str())
            && [&ours, &lances].iter().all(|defaults| defaults.get(*name) != Some(value))
    });
    chosen.extend(own.map(|(name, value)| (name.clone(), value.clone())));
    Ok(chosen)
}

/// Options for an index like the stored one, but which finds every word of the query.
fn mended(stored: &Params, query: &str) -> Result<Params> {
    let mut options = chosen(stored)?;
    // Each turn removes one cause for good.
    for _ in 0..=Cause::TakenForStopWord as usize {
        let Ok(params) = complete(options.clone()) else { break };
        let Some(lost) = first_lost(&*Analyser::with(&params, json!({}))?, query)? else { break };
        let (name, value) = match lost.cause {
            Cause::TooLong => ("max_token_length", Value::Null),
            Cause::TooShort => ("min_ngram_length", json!(lost.word.chars().count())),
            Cause::Unsplit => ("base_tokenizer", json!("icu/split")),
            Cause::TakenForStopWord => {
                options.remove("custom_stop_words");
                ("remove_stop_words", json!(false))
            }
        };
        options.insert(name.to_string(), value);
    }
    Ok(options)
}

pub fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if is_plain { name.to_string() } else { format!("`{}`", name.replace('`', "``")) }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "'none'".to_string(),
        Value::String(text) => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        Value::Array(words) => format!("array({})", words.iter().map(literal).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

pub fn loses_a_word(analyser: &Analyser, query: &str) -> Result<bool> {
    Ok(first_lost(analyser, query)?.is_some())
}

/// Fails if a word of `query` that is no stop word cannot be found, whatever the text.
pub fn refuse_lost(analyser: &Analyser, query: &str, place: Option<&Place>) -> Result<()> {
    let Some(Lost { word, cause }) = first_lost(analyser, query)? else { return Ok(()) };
    let number = |name: &str| analyser.params.get(name).cloned().unwrap_or_default();
    let why = match cause {
        Cause::TooLong => format!("drops words of {} bytes or more", number("max_token_length")),
        Cause::TooShort => format!("has no terms of fewer than {} characters", number("min_ngram_length")),
        Cause::Unsplit => "does not split text without spaces into words".to_string(),
        Cause::TakenForStopWord => "takes it for a stop word, by its stem or in another language".to_string(),
    };
    let options = mended(place.map_or(&analyser.params, |place| &place.options), query)?;
    let options: Vec<_> =
        options.iter().map(|(name, value)| format!("{name} = {}", literal(value))).collect();
    let with = if options.is_empty() { String::new() } else { format!(" WITH ({})", options.join(", ")) };
    let (table, index, column) =
        place.map_or(("<table>", "<index>", "<column>"), |place| (&place.table, &place.index, &place.column));
    Err(Error::invalid(format!(
        "the search cannot find '{word:.80}', because the analyser {why}; leave the word out, or run: ALTER TABLE {table} CREATE INDEX {index} USING fts ({column}){with}"
    )))
}
