//! What words can add to a score, in single precision: at most, and for given rows.

use std::ops::Range;

use super::Scorer;
use crate::packing::BLOCK;
use crate::postings::{B, Cursor, Impact, K1, Lengths, Postings, stretched};
use crate::{Matcher, Query, Term, Weights};

/// Covers the rounding of a ceiling, and of the score that it is held against.
const CEILING_MARGIN: f64 = 1.0001;

/// One word's part in the sum that bounds every score, whatever the query's operators.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub postings: &'a Postings,
    lengths: &'a Lengths,
    pub weight: f32,
    /// What a token of a row adds to the denominator of its saturation.
    per_token: f32,
    /// The table's average length over the one that impacts assume.
    stretch: f32,
}

/// Ascending rows of one block at most, each with the sum of some words' parts.
pub(super) struct Candidates {
    pub rows: [u32; BLOCK],
    pub sums: [f32; BLOCK],
    pub count: usize,
    frequencies: [u32; BLOCK],
    lengths: [u32; BLOCK],
}

impl<'a> Scorer<'a> {
    /// A word that the query repeats has one part.
    pub(super) fn parts(&self) -> Vec<Part<'a>> {
        let mut parts = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            parts.extend(term.words.iter().map(|word| Part {
                postings: word.postings,
                lengths: term.lengths,
                weight: word.weight as f32,
                per_token: (K1 * B / term.average_length) as f32,
                stretch: (term.average_length / term.lengths.average) as f32,
            }));
        }
        let identity = |part: &Part| (std::ptr::from_ref(part.postings).addr(), part.per_token.to_bits());
        parts.sort_unstable_by_key(identity);
        parts.dedup_by(|repeat, kept| {
            let is_same = identity(repeat) == identity(kept);
            kept.weight += if is_same { repeat.weight } else { 0.0 };
            is_same
        });
        parts
    }
}

impl Part<'_> {
    #[inline]
    pub fn bound(&self, impact: Impact) -> f32 {
        self.weight * stretched(impact.saturation(), self.stretch)
    }

    #[inline]
    pub fn bound_in(&self, blocks: Range<usize>) -> f32 {
        self.bound(self.postings.blocks[blocks].iter().map(|block| block.impact).max().unwrap_or_default())
    }

    #[inline]
    fn of(&self, frequency: u32, length: u32) -> f32 {
        // Only signed numbers convert in one instruction, and no row has two billion tokens.
        let (frequency, length) = (frequency as i32 as f32, length as i32 as f32);
        self.weight * frequency / (frequency + (K1 * (1.0 - B)) as f32 + self.per_token * length)
    }
}

impl Candidates {
    pub fn new() -> Self {
        Self { rows: [0; BLOCK], sums: [0.0; BLOCK], count: 0, frequencies: [0; BLOCK], lengths: [0; BLOCK] }
    }

    /// Becomes the rows of one of a word's blocks.
    #[inline]
    pub fn load(&mut self, part: &Part, block: usize) {
        let rows = part.postings.rows(block, &mut self.rows);
        part.lengths.gather(rows, &mut self.lengths);
        let frequencies = part.postings.frequencies(block, &mut self.frequencies);
        for ((sum, frequency), length) in self.sums.iter_mut().zip(frequencies).zip(&self.lengths) {
            *sum = part.of(*frequency, *length);
        }
        self.count = rows.len();
    }

    /// Adds a word's part to each sum. With `is_needed`, a row without the word can reach nothing.
    #[inline]
    pub fn add(&mut self, part: &Part, cursor: &mut Cursor, is_needed: bool) {
        let rows = &self.rows[..self.count];
        cursor.frequencies_of(rows, &mut self.frequencies);
        part.lengths.gather(rows, &mut self.lengths);
        let without = if is_needed { f32::NAN } else { 0.0 };
        for ((sum, frequency), length) in
            self.sums[..self.count].iter_mut().zip(&self.frequencies).zip(&self.lengths)
        {
            *sum += if *frequency == 0 { without } else { part.of(*frequency, *length) };
        }
    }

    /// Keeps the rows whose sums reach `least`. It has no branch, which the processor could not predict.
    #[inline]
    pub fn keep(&mut self, least: f32) {
        let mut kept = 0;
        if self.sums[..self.count].iter().fold(false, |any, sum| any | (*sum >= least)) {
            for at in 0..self.count.min(BLOCK) {
                let (row, sum) = (self.rows[at], self.sums[at]);
                (self.rows[kept % BLOCK], self.sums[kept % BLOCK]) = (row, sum);
                kept += usize::from(sum >= least);
            }
        }
        self.count = kept;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, f32)> {
        self.rows.iter().copied().zip(self.sums.iter().copied()).take(self.count)
    }
}

impl Matcher {
    /// No row scores more for the query. It decodes nothing.
    pub fn ceiling(&self, query: &Query, weights: &Weights) -> f64 {
        let of_term = |term: Term| {
            let stretch =
                (weights.average_length(term.field) / self.field(term.field).lengths.average) as f32;
            let impact = self.words(term).iter().map(|word| word.postings.impact).max().unwrap_or_default();
            weights.idf(term)
                * (K1 + 1.0)
                * CEILING_MARGIN
                * f64::from(stretched(impact.saturation(), stretch))
        };
        let ceiling = |part: &Query| self.ceiling(part, weights);
        match query {
            Query::Term(term) => of_term(*term),
            Query::Phrase(phrase) => phrase.terms().map(of_term).sum(),
            Query::All(parts) | Query::Any(parts) => parts.iter().map(ceiling).sum(),
            Query::Best(parts) => parts.iter().map(ceiling).fold(0.0, f64::max),
            Query::Boost(factor, query) => factor * ceiling(query),
        }
    }
}
