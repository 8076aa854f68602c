//! What a fuzzy word looks for under stemming.
//!
//! A slip in a word's ending keeps it from being stemmed, so `configuraton` is four edits from the
//! term of `configuration`. The slip may be the query's or the text's.

use std::collections::BTreeSet;

use lancet_search::Form;

use super::{Analyser, Sought};
use crate::Result;
use crate::base::cancel::checkpoint;

/// Stemmers take off no more, except for rare runs of suffixes.
const ENDING: usize = 8;

/// The letters of a language's suffixes.
fn alphabet(language: &str) -> Vec<char> {
    match language {
        "English" => ('a'..='z').collect(),
        "Russian" => ('а'..='я').collect(),
        "Greek" => ('ά'..='ώ').collect(),
        "Arabic" => ('\u{621}'..='\u{64a}').collect(),
        "Tamil" => ('\u{b95}'..='\u{bcd}').collect(),
        _ => ('a'..='z').chain("áâãäåçèéêíîïóôõöøúûüăğıőşţűșț".chars()).collect(),
    }
}

/// The word unstemmed, and the stems of the words that are one edit from it, as far as neither the
/// word nor its stem is that near to them. No edit touches the first `prefix` characters.
pub fn mistyped(analyser: &Analyser, term: &Sought, prefix: usize) -> Result<Vec<Form>> {
    if !analyser.has("stem") || analyser.makes_ngrams {
        return Ok(Vec::new());
    }
    checkpoint();
    let unstemmed = analyser.probes()?.words.filters()(&term.word).unwrap_or_else(|| term.text.clone());
    let (mut term_of, mut stems, word) = (analyser.filters(), BTreeSet::new(), &term.word);
    let alphabet = alphabet(&analyser.language);
    let starts: Vec<_> = word.char_indices().map(|(at, _)| at).chain([word.len()]).skip(prefix).collect();
    // Numbers and codes have no ending.
    let has_ending = word.chars().all(char::is_alphabetic);
    for at in starts.into_iter().rev().take(ENDING + 1).filter(|_| has_ending) {
        let (head, tail, shorter) = (&word[..at], &word[at..], &word[word.ceil_char_boundary(at + 1)..]);
        let edited =
            alphabet.iter().flat_map(|letter| [tail, shorter].map(|tail| format!("{head}{letter}{tail}")));
        for edited in edited.chain([format!("{head}{shorter}")]) {
            stems.extend(term_of(&edited).filter(|stem| *stem != edited));
        }
    }
    stems.retain(|stem| [&term.text, &unstemmed].iter().all(|known| strsim::levenshtein(stem, known) > 1));
    let own = (unstemmed != term.text).then_some(Form { text: unstemmed, spent: 0 });
    Ok(own.into_iter().chain(stems.into_iter().map(|text| Form { text, spent: 1 })).collect())
}
