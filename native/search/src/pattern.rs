//! One term of a query, and the words that it stands for.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use fst::automaton::{Automaton, Str};
use fst::{IntoStreamer, Streamer};
use levenshtein_automata::LevenshteinAutomatonBuilder;
use wildmatch::WildMatchPattern;

use crate::Token;
use crate::interrupt::checkpoint;

/// With fewer fuzzy terms or words than these, measuring every pair beats building automata.
const MANY_TERMS: usize = 4;
const MANY_WORDS: usize = 2048;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub text: String,
    /// The most edits allowed: 0, 1 or 2.
    pub distance: u8,
    /// The leading bytes of `text` that a word must share, if it takes an edit.
    pub prefix: usize,
    /// `max_expansions`.
    pub cap: Option<usize>,
    /// It is part of a phrase.
    pub needs_positions: bool,
    /// What the same word of a text may have become instead.
    pub others: Vec<Form>,
    /// Only a token that [is a piece](crate::Token::is_piece) counts. Postings cannot tell that.
    pub is_piece: bool,
    /// Present for a wildcard, which has rows and no words.
    pub glob: Option<Glob>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Form {
    pub text: String,
    /// The edits that led to it. The rest of the pattern's distance is left for it.
    pub spent: u8,
}

/// A pattern's text, compiled.
#[derive(Debug, Clone, PartialEq)]
pub struct Glob(WildMatchPattern<{ Pattern::ANY }, { Pattern::ONE }>);

impl Eq for Glob {}

impl Hash for Glob {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Visits the words of a dictionary that an automaton accepts.
fn walk(dictionary: &fst::Map<Vec<u8>>, automaton: impl Automaton, mut visit: impl FnMut(&str)) {
    checkpoint();
    let mut found = dictionary.search(automaton).into_stream();
    while let Some((word, _)) = found.next() {
        visit(&String::from_utf8_lossy(word));
    }
}

impl Pattern {
    /// What `*` and `?` become in a wildcard's text. Unicode keeps these two out of text.
    pub const ANY: char = '\u{fdd0}';
    pub const ONE: char = '\u{fdd1}';

    pub fn wildcard(text: String) -> Self {
        let prefix = text.find([Self::ANY, Self::ONE]).unwrap_or(text.len());
        Self { glob: Some(Glob(WildMatchPattern::new(&text))), prefix, text, ..Self::default() }
    }

    pub fn is_wildcard(&self) -> bool {
        self.glob.is_some()
    }

    pub fn matches_any_word(&self) -> bool {
        self.is_wildcard() && self.text.chars().all(|letter| letter == Self::ANY)
    }

    /// Its words are its [forms](Self::forms), so it needs no dictionary.
    pub fn is_listed(&self) -> bool {
        self.distance == 0 && !self.is_wildcard()
    }

    pub fn forms(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.text.as_str()).chain(self.others.iter().map(|form| form.text.as_str()))
    }

    fn forms_with_edits(&self) -> impl Iterator<Item = (&str, u8)> {
        self.forms().zip(std::iter::once(0).chain(self.others.iter().map(|form| form.spent)))
    }

    /// The number of edits between this term and `word`, if the word matches.
    #[inline]
    pub fn edits(&self, word: &str) -> Option<u8> {
        if word == self.text {
            return Some(0);
        }
        (!self.is_listed() || !self.others.is_empty()).then(|| self.measure(word))?
    }

    #[inline]
    pub(crate) fn accepts(&self, token: &Token) -> bool {
        self.edits(token.text).is_some() && (!self.is_piece || token.is_piece())
    }

    fn measure(&self, word: &str) -> Option<u8> {
        let (beginning, rest) = self.text.split_at(self.prefix);
        let fits = |glob: &Glob| {
            word.starts_with(beginning) && (rest.chars().eq([Self::ANY]) || glob.0.matches(word))
        };
        if self.glob.as_ref().is_some_and(fits) {
            return Some(0);
        }
        let may_differ = self.distance > 0 && word.starts_with(beginning);
        let from = |(text, spent): (&str, u8)| {
            // An edit changes the length by at most one character, which has at most four bytes.
            let is_close = may_differ && word.len().abs_diff(text.len()) <= 4 * usize::from(self.distance);
            let edits =
                if is_close { strsim::levenshtein(word, text) } else { (word == text).then_some(0)? };
            u8::try_from(edits + usize::from(spent)).ok().filter(|edits| *edits <= self.distance)
        };
        self.forms_with_edits().filter_map(from).min()
    }

    /// The words of these dictionaries that match, each once.
    pub fn words_in<'a>(&self, dictionaries: impl Iterator<Item = &'a fst::Map<Vec<u8>>>) -> Vec<String> {
        static ONE: LazyLock<LevenshteinAutomatonBuilder> =
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(1, false));
        static TWO: LazyLock<LevenshteinAutomatonBuilder> =
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(2, false));
        let (dictionaries, mut words): (Vec<_>, _) = (dictionaries.collect(), Vec::new());
        let prefixed = Str::new(&self.text[..self.prefix]).starts_with();
        let mut keep = |word: &str| words.extend(self.edits(word).map(|_| word.to_string()));
        if self.is_wildcard() {
            dictionaries.iter().for_each(|dictionary| walk(dictionary, &prefixed, &mut keep));
        }
        for (text, spent) in self.forms_with_edits() {
            if dictionaries.iter().any(|dictionary| dictionary.contains_key(text)) {
                keep(text);
            }
            if spent < self.distance {
                let near = if self.distance - spent < 2 { &ONE } else { &TWO }.build_dfa(text);
                let near = (&near).intersection(&prefixed);
                dictionaries.iter().for_each(|dictionary| walk(dictionary, &near, &mut keep));
            }
        }
        words.sort_unstable();
        words.dedup();
        words
    }
}

/// Distinct words, in which the patterns that are not listed find theirs.
pub struct Lexicon<'a> {
    words: Vec<&'a str>,
    /// With it, the words ascend.
    dictionary: Option<fst::Map<Vec<u8>>>,
}

impl<'a> Lexicon<'a> {
    pub fn new(words: impl Iterator<Item = &'a str>, patterns: &[Pattern]) -> Self {
        let unlisted = patterns.iter().filter(|pattern| !pattern.is_listed()).count();
        let mut words: Vec<_> = if unlisted > 0 { words.collect() } else { Vec::new() };
        let mut dictionary = None;
        if unlisted >= MANY_TERMS && words.len() >= MANY_WORDS {
            words.sort_unstable();
            dictionary = fst::Map::from_iter(words.iter().zip(0..)).ok();
        }
        Self { words, dictionary }
    }

    /// The words that one of the patterns stands for, each with its edits. A listed one's may be absent.
    pub fn near<'p>(&self, pattern: &'p Pattern) -> Vec<(u8, &'p str)>
    where
        'a: 'p,
    {
        if pattern.is_listed() {
            return pattern.forms().map(|word| (0, word)).collect();
        }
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
            let others = vec![Form { text: format!("{text}ab"), spent: (number % 4 / 2) as u8 }];
            match number % 5 {
                0 => Pattern::wildcard(text.replace('a', "\u{fdd0}").replace('é', "\u{fdd1}")),
                _ => Pattern { prefix, others, ..fuzzy(text, 1 + (number % 2) as u8) },
            }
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
