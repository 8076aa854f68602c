//! Random rows and queries for the tests, and their meaning by brute force.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rand::prelude::*;

use crate::postings::{Chunk, Inverter, Lengths, Words};
use crate::statistics::Counts;
use crate::{Matcher, Pattern, Phrase, Query, Term, TextMatcher, Token, Tokenizer, Weights};

const FIELDS: usize = 2;

/// Splits at single spaces, and drops `the`.
pub struct Spaces;

impl Tokenizer for Spaces {
    fn each(&mut self, text: &str, mut visit: impl FnMut(Token)) {
        let mut start = 0;
        for (word, position) in text.split(' ').zip(0..) {
            if !["", "the"].contains(&word) {
                visit(Token { text: word, position, span: start..start + word.len() });
            }
            start += word.len() + 1;
        }
    }
}

pub fn exact(text: &str) -> Pattern {
    fuzzy(text, 0)
}

pub fn fuzzy(text: &str, distance: u8) -> Pattern {
    Pattern { text: text.to_string(), distance, prefix: 0, cap: None, needs_positions: false }
}

pub fn placed(text: &str) -> Pattern {
    Pattern { needs_positions: true, ..exact(text) }
}

fn chunk(texts: &[impl AsRef<str>]) -> Chunk {
    let mut chunk = Chunk::default();
    texts.iter().zip(0..).for_each(|(text, row)| chunk.push(row, text.as_ref(), &mut Spaces));
    chunk
}

fn words_of(chunk: &Chunk, patterns: &[Pattern]) -> Words {
    let mut inverter = Inverter::new(patterns);
    inverter.add(chunk);
    let lengths = Lengths::new(0, &chunk.rows().iter().map(|(_, length)| *length).collect::<Vec<_>>());
    inverter.finish(Arc::new(lengths), |_| Ok::<_, Infallible>(())).unwrap()
}

pub fn invert(texts: &[&str], patterns: &[Pattern]) -> Words {
    words_of(&chunk(texts), patterns)
}

/// From words in most rows to words in a handful.
pub fn word(rng: &mut StdRng) -> String {
    format!("w{}", 400_f64.powf(rng.random::<f64>().powi(2)) as u32)
}

struct Field {
    texts: Vec<String>,
    chunk: Chunk,
    /// The rows that have each word.
    frequencies: BTreeMap<String, usize>,
    documents: f64,
    average_length: f64,
}

fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split(' ').enumerate().filter(|(_, word)| word.starts_with('w'))
}

pub struct Corpus(Vec<Field>);

impl Corpus {
    pub fn random(rng: &mut StdRng, rows: usize) -> Self {
        let mut field = || {
            let mut text = || {
                let words = (0..rng.random_range(0..12))
                    .map(|_| if rng.random_bool(0.1) { "the".into() } else { word(rng) });
                words.collect::<Vec<_>>().join(" ")
            };
            let texts: Vec<_> = (0..rows).map(|_| text()).collect();
            let (mut frequencies, mut documents, mut length) = (BTreeMap::new(), 0.0, 0.0);
            for text in texts.iter().filter(|text| tokens(text).next().is_some()) {
                (documents, length) = (documents + 1.0, length + tokens(text).count() as f64);
                let words: BTreeSet<_> = tokens(text).map(|(_, word)| word).collect();
                words.into_iter().for_each(|word| *frequencies.entry(word.to_string()).or_default() += 1);
            }
            Field { chunk: chunk(&texts), texts, frequencies, documents, average_length: length / documents }
        };
        Self((0..FIELDS).map(|_| field()).collect())
    }

    pub fn rows(&self) -> std::ops::Range<u32> {
        0..self.0[0].texts.len() as u32
    }

    pub fn some_rows(&self, rng: &mut StdRng, share: f64) -> FixedBitSet {
        let mut rows = FixedBitSet::with_capacity(self.rows().len());
        rows.extend((0..rows.len()).filter(|_| rng.random_bool(share)));
        rows
    }

    pub fn matches(&self, matcher: &mut TextMatcher, row: u32) -> bool {
        matcher.matches(|field, visit| Spaces.each(&self.0[field].texts[row as usize], visit))
    }
}

/// A query on a corpus, with all that the evaluators need.
pub struct Case<'a> {
    corpus: &'a Corpus,
    pub query: Query,
    patterns: Vec<Vec<Pattern>>,
    pub weights: Weights,
    words: Vec<Words>,
    /// For each field and pattern, the words that it stands for by the model, with their edits.
    near: Vec<Vec<BTreeMap<&'a str, usize>>>,
}

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} with {:?}", self.query, self.patterns)
    }
}

fn random_query(rng: &mut StdRng, patterns: &mut [Vec<Pattern>], depth: u32) -> Query {
    let field = rng.random_range(0..FIELDS);
    let mut add = |pattern: Pattern| {
        patterns[field].iter().position(|known| *known == pattern).unwrap_or_else(|| {
            patterns[field].push(pattern);
            patterns[field].len() - 1
        })
    };
    match rng.random_range(0..if depth == 0 { 6 } else { 16 }) {
        0..3 => Query::Term(Term { field, pattern: add(exact(&word(rng))) }),
        3 => {
            let (prefix, cap) = (rng.random_range(0..3), rng.random_bool(0.3).then_some(3));
            let pattern = add(Pattern { prefix, cap, ..fuzzy(&word(rng), rng.random_range(1..3)) });
            Query::Term(Term { field, pattern })
        }
        4..6 => {
            let positions = *[&[0, 1][..], &[0, 2], &[1, 2, 3]].choose(rng).unwrap();
            let terms = positions.iter().map(|position| (*position, add(placed(&word(rng))))).collect();
            Query::Phrase(Phrase { field, terms, slop: rng.random_range(0..3) })
        }
        6 => random_query(rng, patterns, depth - 1).boosted(*[0.0, 0.5, 3.0].choose(rng).unwrap()),
        kind => {
            let parts = (0..rng.random_range(0..4)).map(|_| random_query(rng, patterns, depth - 1)).collect();
            [Query::All, Query::Any, Query::Best][kind % 3](parts)
        }
    }
}

impl<'a> Case<'a> {
    pub fn random(rng: &mut StdRng, corpus: &'a Corpus, depth: u32) -> Self {
        let mut patterns = vec![Vec::new(); FIELDS];
        let query = random_query(rng, &mut patterns, depth);
        Self::new(corpus, query, patterns)
    }

    /// Any of some words, in the first field.
    pub fn any_of(corpus: &'a Corpus, text: &str) -> Self {
        let patterns: Vec<_> = text.split(' ').map(exact).collect();
        let terms = (0..patterns.len()).map(|pattern| Query::Term(Term { field: 0, pattern })).collect();
        Self::new(corpus, Query::of(Query::Any, terms), vec![patterns, Vec::new()])
    }

    fn new(corpus: &'a Corpus, query: Query, patterns: Vec<Vec<Pattern>>) -> Self {
        let mut all = FixedBitSet::with_capacity(corpus.rows().len());
        all.insert_range(..);
        let (mut weights, mut words, mut near) = (Weights::default(), Vec::new(), Vec::new());
        for (field, (own, patterns)) in corpus.0.iter().zip(&patterns).enumerate() {
            let (mut found, mut counts) = (words_of(&own.chunk, patterns), Counts::default());
            counts.add_live(&found, &all);
            weights.add_field(counts.documents, counts.tokens, patterns);
            for (pattern, kept) in counts.expansions(patterns).into_iter().enumerate() {
                for (_, word) in kept {
                    weights.add_word(Term { field, pattern }, word, counts.frequencies[word]);
                }
            }
            weights.apply_caps(field, &mut found);
            words.push(found);
            near.push(patterns.iter().map(|pattern| own.near(pattern)).collect());
        }
        Self { corpus, query, patterns, weights, words, near }
    }

    /// As if the table's rows were so much longer. The model's own scores then no longer apply.
    pub fn stretch(&mut self, ratio: f64) {
        self.weights.stretch(ratio);
    }

    pub fn matcher(&self, has_positions: bool) -> Matcher {
        Matcher::new(self.words.iter().map(|words| Words { has_positions, ..words.clone() }).collect())
    }

    pub fn text_matcher(&self, query: &Query) -> TextMatcher {
        TextMatcher::new(query.clone(), |term| &self.patterns[term.field][term.pattern], Some(&self.weights))
    }

    /// What the caller of a matcher without positions has to do.
    pub fn check_phrases(&self, matcher: &mut Matcher, within: &FixedBitSet) {
        for (phrase, rows) in matcher.unchecked(&self.query, within) {
            let mut on_text = self.text_matcher(&Query::Phrase(phrase.clone()));
            let found = rows.iter().copied().filter(|row| self.corpus.matches(&mut on_text, *row)).collect();
            matcher.record(phrase, rows, found);
        }
    }

    /// `None` for a row that does not match.
    pub fn score(&self, row: u32) -> Option<f64> {
        self.score_of(&self.query, row as usize)
    }

    fn score_of(&self, query: &Query, row: usize) -> Option<f64> {
        let scores = |parts: &[Query]| parts.iter().map(|part| self.score_of(part, row)).collect::<Vec<_>>();
        match query {
            Query::Term(term) => self.corpus.0[term.field].bm25(row, &self.near[term.field][term.pattern]),
            Query::Phrase(phrase) if !self.goes_on(phrase, row, 0, 0) => None,
            Query::Phrase(phrase) => phrase.terms().map(|term| self.score_of(&Query::Term(term), row)).sum(),
            Query::All(parts) if parts.is_empty() => None,
            Query::All(parts) => scores(parts).into_iter().sum(),
            Query::Any(parts) => scores(parts).into_iter().flatten().reduce(|one, other| one + other),
            Query::Best(parts) => scores(parts).into_iter().flatten().reduce(f64::max),
            Query::Boost(factor, query) => Some(factor * self.score_of(query, row)?),
        }
    }

    /// Whether the phrase's terms from `next` on can follow one at `previous`.
    fn goes_on(&self, phrase: &Phrase, row: usize, next: usize, previous: usize) -> bool {
        let Some((position, pattern)) = phrase.terms.get(next) else { return true };
        let fits = |at: usize| {
            let least = previous + (position - phrase.terms[next - 1].0) as usize;
            (least..=least + phrase.slop as usize).contains(&at)
        };
        tokens(&self.corpus.0[phrase.field].texts[row]).any(|(at, word)| {
            word == self.patterns[phrase.field][*pattern].text
                && (next == 0 || fits(at))
                && self.goes_on(phrase, row, next + 1, at)
        })
    }
}

impl Field {
    fn near(&self, pattern: &Pattern) -> BTreeMap<&str, usize> {
        let words = self.frequencies.keys().filter(|word| word.starts_with(&pattern.text[..pattern.prefix]));
        let near: BTreeSet<_> =
            words.map(|word| (strsim::levenshtein(word, &pattern.text), &**word)).collect();
        let near = near.into_iter().filter(|(edits, _)| *edits <= pattern.distance.into());
        near.take(pattern.cap.unwrap_or(usize::MAX)).map(|(edits, word)| (word, edits)).collect()
    }

    fn bm25(&self, row: usize, near: &BTreeMap<&str, usize>) -> Option<f64> {
        let words: Vec<_> = tokens(&self.texts[row]).map(|(_, word)| word).collect();
        let saturated = |word: &&str| {
            let frequency = words.iter().filter(|other| *other == word).count() as f64;
            let norm = 1.2 * (0.25 + 0.75 * words.len() as f64 / self.average_length);
            Some(2.2 * frequency / (frequency + norm) / (1 + near.get(word)?) as f64)
        };
        let best = words.iter().filter_map(saturated).reduce(f64::max)?;
        let rows = near.keys().map(|word| self.frequencies[*word]).max()? as f64;
        Some(best * (1.0 + (self.documents - rows + 0.5) / (rows + 0.5)).ln())
    }
}
