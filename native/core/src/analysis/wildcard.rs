//! A wildcard, in the letters of an analyser's terms.

use lancet_search::{Form, Pattern};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::Analyser;
use super::lost::spans;
use crate::{Error, Result};

pub fn wildcard(analyser: &Analyser, typed: &str) -> Result<Pattern> {
    let (unstemmed, typed): (_, String) = (&analyser.probes()?.words, typed.nfc().collect());
    if analyser.makes_ngrams && typed.contains(|letter| letter != Pattern::ANY) {
        return Err(Error::invalid("an ngram index finds parts of words anyway; leave out the * or ?"));
    }
    let parts_words = |mark: &char| {
        let (is_star, joined) = ([Pattern::ANY, Pattern::ONE].contains(mark), format!("a{mark}a"));
        !is_star && !mark.is_alphanumeric() && spans(unstemmed, &joined) != [(0, joined.len())]
    };
    if let Some(mark) = typed.chars().find(parts_words) {
        let what = if is_combining_mark(mark) { "a tone or accent mark".into() } else { format!("'{mark}'") };
        return Err(Error::invalid(format!(
            "a wildcard stands within one word, and the analyser parts words at {what}; write the parts with AND between them"
        )));
    }
    let pattern = Pattern::wildcard(unstemmed.filters()(&typed).unwrap_or_default());
    // Terms are stems, so `library*` would miss `librari`.
    let word = typed.strip_suffix(Pattern::ANY).filter(|word| !word.contains([Pattern::ANY, Pattern::ONE]));
    let stem = word.and_then(|word| analyser.filters()(word)).filter(|stem| pattern.edits(stem).is_none());
    Ok(Pattern { others: stem.map(|text| Form { text, spent: 0 }).into_iter().collect(), ..pattern })
}
