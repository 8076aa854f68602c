//! Random rows and queries for the tests, and their meaning by brute force.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rand::prelude::*;

use crate::postings::{Chunk, Inverter, Lengths, Words};
use crate::statistics::Counts;
use crate::{
    Blend, Bm25, Form, Matcher, Order, Pattern, Phrase, Query, Term, TextMatcher, Token, Tokenizer, Weights,
};

const FIELDS: usize = 2;

/// Splits at single spaces, and drops `the`.
pub struct Spaces;

impl Tokenizer for Spaces {
    fn each(&mut self, text: &str, mut visit: impl FnMut(Token)) {
        let mut start = 0;
        for (word, position) in text.split(' ').zip(0..) {
            if !["", "the"].contains(&word) {
                visit(Token { text: word, position, source: text, span: start..start + word.len() });
            }
            start += word.len() + 1;
        }
    }
}

pub fn exact(text: &str) -> Pattern {
    fuzzy(text, 0)
}

pub fn fuzzy(text: &str, distance: u8) -> Pattern {
    Pattern { text: text.to_string(), distance, ..Pattern::default() }
}

pub fn placed(text: &str) -> Pattern {
    Pattern { needs_positions: true, ..exact(text) }
}

pub fn phrase(terms: Vec<(u32, usize)>, order: Order) -> Query {
    Query::Phrase(Phrase { field: 0, terms, order, needs_text: false })
}

pub fn bm25(rng: &mut StdRng) -> Bm25 {
    Bm25 { k1: *[0.0, 0.3, 1.2, 100.0].choose(rng).unwrap(), b: *[0.0, 0.4, 0.75, 1.0].choose(rng).unwrap() }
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
        matcher.matches(|field, visit| {
            Spaces.each(&self.0[field].texts[row as usize], visit);
            self.0[field].has_text(row as usize)
        })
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
    let mut term = |field: usize, pattern: Pattern| {
        let pattern = patterns[field].iter().position(|known| *known == pattern).unwrap_or_else(|| {
            patterns[field].push(pattern);
            patterns[field].len() - 1
        });
        Term { field, pattern }
    };
    // A few words have another spelling, which no query has as its own.
    let spelt = |pattern: Pattern| {
        let other = ["w2", "w5"].iter().position(|word| *word == pattern.text);
        let others = other.map(|at| Form { text: ["w3", "w6"][at].to_string(), spent: 0 });
        Pattern { others: others.into_iter().collect(), ..pattern }
    };
    let word = |rng: &mut StdRng| {
        std::iter::repeat_with(|| word(rng)).find(|word| word != "w3" && word != "w6").unwrap()
    };
    match rng.random_range(0..if depth == 0 { 10 } else { 28 }) {
        0..3 => Query::Term(term(field, spelt(exact(&word(rng))))),
        3 => {
            let (prefix, cap) = (rng.random_range(0..3), rng.random_bool(0.3).then_some(3));
            Query::Term(term(field, Pattern { prefix, cap, ..fuzzy(&word(rng), rng.random_range(1..3)) }))
        }
        4..7 => {
            let positions = *[&[0, 1][..], &[0, 2], &[1, 2, 3]].choose(rng).unwrap();
            let terms =
                positions.iter().map(|at| (*at, term(field, spelt(placed(&word(rng)))).pattern)).collect();
            let order = [Order::Kept, Order::Free].choose(rng).unwrap()(rng.random_range(0..4));
            Query::Phrase(Phrase { field, terms, order, needs_text: rng.random_bool(0.2) })
        }
        7 => {
            let text = word(rng).replacen(['1', '2'], "\u{fdd1}", 1) + "\u{fdd0}";
            Query::Wildcard(term(field, Pattern::wildcard(text)))
        }
        8..10 => {
            let words: BTreeSet<_> = (0..rng.random_range(1..3)).map(|_| word(rng)).collect();
            let fields = [vec![(field, 1.0)], vec![(0, 3.0), (1, 1.0)], vec![(field, 2.5)]];
            let fields = fields.choose(rng).unwrap().clone();
            let pairs = fields.iter().flat_map(|(field, _)| words.iter().map(|word| (*field, word)));
            Query::Blend(Blend {
                terms: pairs.map(|(field, word)| term(field, spelt(exact(word)))).collect(),
                fields,
            })
        }
        10 => random_query(rng, patterns, depth - 1).boosted(*[0.0, 0.5, 3.0].choose(rng).unwrap()),
        11 => random_query(rng, patterns, depth - 1).tuned(bm25(rng)),
        12 => Query::Not(Box::new(random_query(rng, patterns, depth - 1))),
        13..16 => random_query(rng, patterns, depth - 1).denied([field].into_iter()),
        kind => {
            let parts = (0..rng.random_range(0..4)).map(|_| random_query(rng, patterns, depth - 1)).collect();
            match [Query::All, Query::Any, Query::Best].get(kind % 4) {
                Some(group) => group(parts),
                None => Query::AtLeast(rng.random_range(0..3), parts),
            }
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
        for (leaf, rows) in matcher.unchecked(&self.query, within) {
            let mut on_text = self.text_matcher(leaf);
            let found = rows.iter().copied().filter(|row| self.corpus.matches(&mut on_text, *row)).collect();
            matcher.record(leaf, rows, found);
        }
    }

    /// `None` for a row that does not match.
    pub fn score(&self, row: u32) -> Option<f64> {
        self.score_of(&self.query, row as usize, Bm25 { k1: 1.2, b: 0.75 })
    }

    fn score_of(&self, query: &Query, row: usize, bm25: Bm25) -> Option<f64> {
        let score = |part: &Query| self.score_of(part, row, bm25);
        let matching = |parts: &[Query]| parts.iter().filter_map(score).collect::<Vec<_>>();
        let at_least = |needed, parts| {
            Some(matching(parts)).filter(|own| own.len() >= needed).map(|own| own.iter().sum())
        };
        match query {
            Query::Term(term) => {
                let (near, rows) = (&self.near[term.field][term.pattern], self.rows_with(*term));
                let of_word = |(_, word)| {
                    let (edits, count) = (near.get(word)?, self.corpus.0[term.field].count(row, word));
                    Some(self.formula(bm25, &[(term.field, 1.0)], row, count, rows) / (1 + edits) as f64)
                };
                tokens(&self.corpus.0[term.field].texts[row]).filter_map(of_word).reduce(f64::max)
            }
            Query::Blend(Blend { terms, fields }) => {
                let count = |term: &Term| {
                    let factor = fields.iter().find(|(field, _)| *field == term.field).unwrap().1;
                    let words = self.near[term.field][term.pattern].keys();
                    factor * words.map(|word| self.corpus.0[term.field].count(row, word)).sum::<f64>()
                };
                let rows = terms.iter().map(|term| self.rows_with(*term)).fold(0.0, f64::max);
                let count = Some(terms.iter().map(count).sum()).filter(|count| *count > 0.0)?;
                Some(self.formula(bm25, fields, row, count, rows))
            }
            Query::Wildcard(term) => {
                let glob: Vec<_> = self.patterns[term.field][term.pattern].text.chars().collect();
                // The model's wildcards end with the only star.
                let fits = |word: &str| {
                    let same = word
                        .chars()
                        .zip(&glob)
                        .take_while(|(own, sought)| !sought.is_ascii() || own == *sought);
                    same.count() + 1 >= glob.len()
                };
                tokens(&self.corpus.0[term.field].texts[row]).any(|(_, word)| fits(word)).then_some(1.0)
            }
            Query::HasText(field) => self.corpus.0[*field].has_text(row).then_some(0.0),
            Query::Phrase(phrase) if !self.goes_on(phrase, row, &[]) => None,
            Query::Phrase(phrase) => phrase.terms().map(|term| score(&Query::Term(term))).sum(),
            Query::All(parts) => at_least(parts.len().max(1), parts),
            Query::Any(parts) => at_least(1, parts),
            Query::AtLeast(needed, parts) => at_least(*needed, parts),
            Query::Best(parts) => matching(parts).into_iter().reduce(f64::max),
            Query::Not(query) => score(query).is_none().then_some(0.0),
            Query::Boost(factor, query) => Some(factor * score(query)?),
            Query::Tuned(bm25, query) => self.score_of(query, row, *bm25),
        }
    }

    /// Those with its commonest word.
    fn rows_with(&self, term: Term) -> f64 {
        let words = self.near[term.field][term.pattern].keys();
        words.map(|word| self.corpus.0[term.field].frequencies[*word]).max().unwrap_or(0) as f64
    }

    fn formula(
        &self,
        Bm25 { k1, b }: Bm25,
        fields: &[(usize, f64)],
        row: usize,
        count: f64,
        rows: f64,
    ) -> f64 {
        let fields = || fields.iter().map(|(field, factor)| (&self.corpus.0[*field], factor));
        let documents = fields().map(|(field, _)| field.documents).fold(0.0, f64::max);
        let length: f64 = fields().map(|(own, factor)| factor * tokens(&own.texts[row]).count() as f64).sum();
        let total: f64 = fields().map(|(own, factor)| factor * own.average_length * own.documents).sum();
        let idf = (1.0 + (documents - rows + 0.5) / (rows + 0.5)).ln();
        idf * (k1 + 1.0) * count / (count + k1 * (1.0 - b + b * length * documents / total))
    }

    /// Whether the phrase's other terms can stand anywhere, if its first ones stand at `chosen`.
    fn goes_on(&self, phrase: &Phrase, row: usize, chosen: &[i64]) -> bool {
        let Some((_, pattern)) = phrase.terms.get(chosen.len()) else {
            let shifts: Vec<_> =
                chosen.iter().zip(&phrase.terms).map(|(at, term)| at - i64::from(term.0)).collect();
            return match phrase.order {
                Order::Kept(slop) => {
                    shifts.windows(2).all(|two| (0..=slop.into()).contains(&(two[1] - two[0])))
                }
                Order::Free(slop) => {
                    shifts.iter().all(|one| shifts.iter().all(|other| one - other <= slop.into()))
                }
            };
        };
        tokens(&self.corpus.0[phrase.field].texts[row]).any(|(at, word)| {
            self.near[phrase.field][*pattern].contains_key(word)
                && !chosen.contains(&(at as i64))
                && self.goes_on(phrase, row, &[chosen, &[at as i64]].concat())
        })
    }
}

impl Field {
    /// Every other text without a token stands for NULL.
    fn has_text(&self, row: usize) -> bool {
        row.is_multiple_of(2) || tokens(&self.texts[row]).next().is_some()
    }

    fn count(&self, row: usize, wanted: &str) -> f64 {
        tokens(&self.texts[row]).filter(|(_, word)| *word == wanted).count() as f64
    }

    fn near(&self, pattern: &Pattern) -> BTreeMap<&str, usize> {
        let words = self.frequencies.keys().filter(|word| word.starts_with(&pattern.text[..pattern.prefix]));
        let edits = |word| pattern.forms().map(|form| strsim::levenshtein(word, form)).min().unwrap();
        let near: BTreeSet<_> = words.map(|word| (edits(word), &**word)).collect();
        let near = near.into_iter().filter(|(edits, _)| *edits <= pattern.distance.into());
        near.take(pattern.cap.unwrap_or(usize::MAX)).map(|(edits, word)| (word, edits)).collect()
    }
}
