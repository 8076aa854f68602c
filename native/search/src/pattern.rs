//! One term of a query, and the words that it stands for.

use std::sync::LazyLock;

use fst::automaton::{Automaton, Str};
use fst::{IntoStreamer, Streamer};
use levenshtein_automata::LevenshteinAutomatonBuilder;

use crate::interrupt::checkpoint;

/// With fewer fuzzy terms or words than these, measuring every pair beats building automata.
const MANY_TERMS: usize = 4;
const MANY_WORDS: usize = 2048;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub text: String,
    /// The most edits allowed: 0, 1 or 2.
    pub distance: u8,
    /// The leading bytes of `text` that a word must share.
    pub prefix: usize,
    /// `max_expansions`.
    pub cap: Option<usize>,
    /// It is part of a phrase.
    pub needs_positions: bool,
}

impl Pattern {
    /// The number of edits between this term and `word`, if the word matches.
    #[inline]
    pub fn edits(&self, word: &str) -> Option<u8> {
        if word == self.text { Some(0) } else { (self.distance > 0).then(|| self.measure(word))? }
    }

    fn measure(&self, word: &str) -> Option<u8> {
        // An edit changes the length by at most one character, which has at most four bytes.
        let close = word.len().abs_diff(self.text.len()) <= 4 * usize::from(self.distance);
        if !close || !word.starts_with(&self.text[..self.prefix]) {
            return None;
        }
        u8::try_from(strsim::levenshtein(word, &self.text)).ok().filter(|edits| *edits <= self.distance)
    }

    /// The words of these dictionaries that match, each once.
    pub fn words_in<'a>(&self, dictionaries: impl Iterator<Item = &'a fst::Map<Vec<u8>>>) -> Vec<String> {
        static ONE: LazyLock<LevenshteinAutomatonBuilder> =
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(1, false));
        static TWO: LazyLock<LevenshteinAutomatonBuilder> =
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(2, false));
        let near = if self.distance < 2 { &ONE } else { &TWO }.build_dfa(&self.text);
        let mut words = Vec::new();
        for dictionary in dictionaries {
            checkpoint();
            let prefixed = Str::new(&self.text[..self.prefix]).starts_with();
            let mut found = dictionary.search((&near).intersection(prefixed)).into_stream();
            while let Some((word, _)) = found.next() {
                words.push(String::from_utf8_lossy(word).into_owned());
            }
        }
        words.sort_unstable();
        words.dedup();
        words
    }
}

/// Distinct words, in which fuzzy patterns find theirs.
pub struct Lexicon<'a> {
    words: Vec<&'a str>,
    /// With it, the words ascend.
    dictionary: Option<fst::Map<Vec<u8>>>,
}

impl<'a> Lexicon<'a> {
    /// It answers only for the fuzzy ones of `patterns`.
    pub fn new(words: impl Iterator<Item = &'a str>, patterns: &[Pattern]) -> Self {
        let fuzzy = patterns.iter().filter(|pattern| pattern.distance > 0).count();
        let mut words: Vec<_> = if fuzzy > 0 { words.collect() } else { Vec::new() };
        let mut dictionary = None;
        if fuzzy >= MANY_TERMS && words.len() >= MANY_WORDS {
            words.sort_unstable();
            dictionary = fst::Map::from_iter(words.iter().zip(0..)).ok();
        }
        Self { words, dictionary }
    }

    /// The words that a pattern stands for, each with its edits.
    pub fn near(&self, pattern: &Pattern) -> Vec<(u8, &'a str)> {
        checkpoint();
        let measured = |word: &&'a str| Some((pattern.edits(word)?, *word));
        let Some(dictionary) = &self.dictionary else {
            return self.words.iter().filter_map(measured).collect();
        };
        let found = pattern.words_in(std::iter::once(dictionary)).into_iter();
        found.filter_map(|word| measured(self.words.get(dictionary.get(word)? as usize)?)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;
    use crate::model::fuzzy;

    #[test]
    fn edits_count_characters_and_spare_the_prefix() {
        assert_eq!(fuzzy("größe", 2).edits("grosse"), None);
        assert_eq!(fuzzy("größe", 1).edits("große"), Some(1));
        assert_eq!(fuzzy("ab", 1).edits("a😀b"), Some(1));
        assert_eq!(fuzzy("form", 1).edits("from"), None);
        assert_eq!(Pattern { prefix: 1, ..fuzzy("fox", 1) }.edits("box"), None);
    }

    #[test]
    fn automata_find_the_words_that_measuring_each_does() {
        let rng = &mut StdRng::seed_from_u64(6);
        let mut word = || {
            (0..rng.random_range(1..8)).map(|_| *['a', 'b', 'c', 'é', '東'].choose(rng).unwrap()).collect()
        };
        let words: BTreeSet<String> = (0..3 * MANY_WORDS).map(|_| word()).collect();
        let pattern = |(text, number): (&String, usize)| {
            let prefix = text.chars().take(number % 3).map(char::len_utf8).sum();
            Pattern { prefix, ..fuzzy(text, 1 + (number % 2) as u8) }
        };
        let patterns: Vec<_> = words.iter().step_by(300).zip(0..).map(pattern).collect();
        let lexicon = |patterns| Lexicon::new(words.iter().map(String::as_str), patterns);
        let (fast, plain) = (lexicon(&patterns), lexicon(&patterns[..1]));
        assert!(fast.dictionary.is_some() && plain.dictionary.is_none());
        for pattern in &patterns {
            assert_eq!(fast.near(pattern), plain.near(pattern), "{pattern:?}");
        }
    }
}
