//! What words can add to a score, in single precision: at most, and for given rows.

use std::ops::Range;

use super::Scorer;
use super::tree::{Tuning, WeightedTerm};
use crate::packing::BLOCK;
use crate::postings::{B, Cursor, Impact, Impacts, K1, Lengths, Postings, Word, stretched};
use crate::{Bm25, Matcher, Query, Weights, simd};

/// Covers the rounding of a ceiling, and of the score that it is held against.
const CEILING_MARGIN: f64 = 1.0001;

/// Impacts serve until the table's average length has moved from theirs by this share.
const MOST_DRIFT: f32 = 0.02;
/// Looking up a row without impacts costs about as much as making this many.
const LOOKUP_COST: usize = 4;

/// One word's part in the sum that bounds every score, whatever the query's operators.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub postings: &'a Postings,
    lengths: &'a Lengths,
    pub weight: f32,
    /// What the denominator of its saturation adds to the frequency, for any row and for each token.
    base: f32,
    per_token: f32,
    /// How many times more the impacts assume there: its postings', or else its blocks'.
    stretch: f32,
    impacts: Option<&'a Impacts>,
}

/// Ascending rows of one block at most, each with the sum of some words' parts.
pub(super) struct Candidates {
    pub rows: [u32; BLOCK],
    pub sums: [f32; BLOCK],
    pub count: usize,
    frequencies: [u32; BLOCK],
    lengths: [u32; BLOCK],
    impacts: [Impact; BLOCK],
}

impl WeightedTerm<'_> {
    /// A part's `base` and `per_token`. They leave out the tokens of other fields, which only lower a score.
    fn denominator(&self) -> (f64, f64) {
        let Bm25 { k1, b } = self.tuning.bm25;
        (k1 * (1.0 - b) / self.factor, k1 * b / self.standing.average_length)
    }

    /// A part's `stretch` for its blocks. The ratio is greatest for the shortest row or for the longest.
    fn stretch(&self) -> f32 {
        let ((base, per_token), assumed) = (self.denominator(), K1 * B / self.lengths.average);
        ((K1 * (1.0 - B) + assumed) / (base + per_token)).max(assumed / per_token) as f32
    }

    /// Impacts are made once for a word, so only for the usual formula.
    fn is_usual(&self) -> bool {
        self.tuning.bm25 == Bm25::DEFAULT && self.factor == 1.0 && !self.shares_length
    }

    fn ceiling(&self) -> f64 {
        let of_word = |word: &Word| {
            self.weight(word) * f64::from(stretched(word.postings.impact.saturation(), self.stretch()))
        };
        CEILING_MARGIN * self.words.iter().map(of_word).fold(0.0, f64::max)
    }
}

impl<'a> Scorer<'a> {
    /// A word that the query repeats has one part.
    pub(super) fn parts(&self) -> Vec<Part<'a>> {
        let mut parts = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let (average, (base, per_token)) = (term.standing.average_length, term.denominator());
            let drift = |impacts: &Impacts| (average / impacts.average) as f32;
            parts.extend(term.words.iter().map(|word| {
                let impacts = term.is_usual().then(|| word.postings.impacts(term.lengths, average)).flatten();
                let impacts = impacts.filter(|impacts| (drift(impacts) - 1.0).abs() <= MOST_DRIFT);
                Part {
                    postings: &word.postings,
                    lengths: term.lengths,
                    weight: term.weight(word) as f32,
                    base: base as f32,
                    per_token: per_token as f32,
                    stretch: impacts.map_or_else(|| term.stretch(), drift),
                    impacts,
                }
            }));
        }
        let identity = |part: &Part| {
            (std::ptr::from_ref(part.postings).addr(), part.base.to_bits(), part.per_token.to_bits())
        };
        parts.sort_unstable_by_key(identity);
        parts.dedup_by(|repeat, kept| {
            let is_same = identity(repeat) == identity(kept);
            kept.weight += if is_same { repeat.weight } else { 0.0 };
            is_same
        });
        parts
    }
}

/// A row that lacks the word gets `without`. Inlined, it would lose its vector instructions.
#[inline(never)]
fn add_impacts(sums: &mut [f32], impacts: &[Impact], weight: f32, without: f32) {
    for (sum, impact) in sums.iter_mut().zip(impacts) {
        *sum += if *impact == Impact::default() { without } else { weight * impact.saturation() };
    }
}

impl Part<'_> {
    /// What it adds for an impact's saturation of one.
    #[inline]
    fn stretched_weight(&self) -> f32 {
        self.weight * self.stretch.max(1.0)
    }

    /// The most that it adds to a sum beyond a row's score.
    pub fn excess(&self) -> f32 {
        self.impacts
            .map_or(0.0, |_| self.stretched_weight() * (1.01 / 255.0 + 1.1 * (self.stretch - 1.0).abs()))
    }

    /// The most that it adds to any row.
    #[inline]
    pub fn bound(&self) -> f32 {
        match self.impacts {
            Some(impacts) => self.stretched_weight() * impacts.greatest.saturation(),
            None => self.weight * stretched(self.postings.impact.saturation(), self.stretch),
        }
    }

    #[inline]
    pub fn bound_in(&self, blocks: Range<usize>) -> f32 {
        match self.impacts {
            Some(impacts) => {
                self.stretched_weight() * Impact::greatest(&impacts.of_blocks[blocks]).saturation()
            }
            None => {
                let impact = self.postings.blocks[blocks].iter().map(|block| block.impact).max();
                self.weight * stretched(impact.unwrap_or_default().saturation(), self.stretch)
            }
        }
    }

    /// A row that lacks the word gets `without`. Inlined, it would lose its vector instructions.
    #[inline(never)]
    fn add_to(&self, sums: &mut [f32], frequencies: &[u32], lengths: &[u32], without: f32) {
        let Self { weight, base, per_token, .. } = *self;
        for ((sum, frequency), length) in sums.iter_mut().zip(frequencies).zip(lengths) {
            // Only signed numbers convert in one instruction, and no row has two billion tokens.
            let (frequency, length) = (*frequency as i32 as f32, *length as i32 as f32);
            let part = weight * frequency / (frequency + base + per_token * length);
            *sum += if frequency == 0.0 { without } else { part };
        }
    }
}

impl Candidates {
    pub fn new() -> Self {
        Self {
            rows: [0; BLOCK],
            sums: [0.0; BLOCK],
            count: 0,
            frequencies: [0; BLOCK],
            lengths: [0; BLOCK],
            impacts: [Impact::default(); BLOCK],
        }
    }

    /// Becomes the rows of one of a word's blocks.
    #[inline]
    pub fn load(&mut self, part: &Part, block: usize) {
        let rows = part.postings.rows(block, &mut self.rows);
        self.count = rows.len();
        let sums = &mut self.sums[..rows.len()];
        sums.fill(0.0);
        if let Some(impacts) = part.impacts {
            return add_impacts(
                sums,
                &impacts.values[part.postings.indexes(block)],
                part.stretched_weight(),
                0.0,
            );
        }
        part.postings.charge(rows.len());
        part.lengths.gather(rows, &mut self.lengths);
        part.add_to(sums, part.postings.frequencies(block, &mut self.frequencies), &self.lengths, 0.0);
    }

    /// Adds a word's part to each sum. With `is_needed`, a row without the word can reach nothing.
    #[inline]
    pub fn add(&mut self, part: &Part, cursor: &mut Cursor, is_needed: bool) {
        let (rows, sums) = (&self.rows[..self.count], &mut self.sums[..self.count]);
        let without = if is_needed { f32::NAN } else { 0.0 };
        match (part.impacts, part.postings.bits(0)) {
            _ if rows.is_empty() => return,
            (Some(impacts), Some(bits)) => impacts.look_up(bits, rows, &mut self.impacts),
            (Some(impacts), None) => {
                self.impacts = [Impact::default(); BLOCK];
                cursor.each_found(rows, |cursor, at, posting| {
                    self.impacts[at] = impacts.values.get(cursor.index(posting)).copied().unwrap_or_default()
                });
            }
            (None, _) => {
                part.postings.charge(LOOKUP_COST * rows.len());
                self.frequencies[..rows.len()].fill(0);
                cursor
                    .each_found(rows, |cursor, at, posting| self.frequencies[at] = cursor.frequency(posting));
                part.lengths.gather(rows, &mut self.lengths);
                return part.add_to(sums, &self.frequencies, &self.lengths, without);
            }
        }
        add_impacts(sums, &self.impacts, part.stretched_weight(), without);
    }

    /// Keeps the rows whose sums reach `least`.
    #[inline]
    pub fn keep(&mut self, least: f32) {
        let mut kept = 0;
        for first in (0..self.count).step_by(32) {
            let own = u32::MAX >> (first + 32).saturating_sub(self.count);
            let mut reaching = own & simd::reaching(&self.sums.as_chunks().0[first / 32], least);
            while reaching != 0 {
                let at = (first + reaching.trailing_zeros() as usize) % BLOCK;
                (self.rows[kept % BLOCK], self.sums[kept % BLOCK]) = (self.rows[at], self.sums[at]);
                kept += 1;
                reaching &= reaching - 1;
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
        self.tuned_ceiling(query, weights, Tuning::NONE)
    }

    fn tuned_ceiling(&self, query: &Query, weights: &Weights, tuning: Tuning) -> f64 {
        let parts = query.parts().iter().map(|part| self.tuned_ceiling(part, weights, tuning.below(query)));
        match query {
            Query::Term(term) => tuning.term(*term, self, weights).ceiling(),
            Query::Phrase(phrase) => {
                phrase.terms().map(|term| tuning.term(term, self, weights).ceiling()).sum()
            }
            Query::Blend(blend) => {
                tuning.blend(blend, self, weights).map(|term| term.words.len() as f64 * term.ceiling()).sum()
            }
            Query::Wildcard(_) => CEILING_MARGIN * tuning.boost,
            Query::Not(_) => 0.0,
            Query::Best(_) => parts.fold(0.0, f64::max),
            _ => parts.sum(),
        }
    }
}
