//! Each posting's saturation in a byte, for a word that is ranked again and again.
//!
//! With them a ranking decodes no frequency and looks up no length.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use fixedbitset::FixedBitSet;

use super::{B, Impact, K1, Lengths, Postings};
use crate::packing::BLOCK;

/// For a word in fewer rows they would save next to nothing.
const LEAST_ROWS: usize = 16;
const BITS: usize = usize::BITS as usize;

#[derive(Debug)]
pub(crate) struct Impacts {
    /// The length that they assume.
    pub average: f64,
    pub values: Box<[Impact]>,
    /// The greatest of each block, and of all.
    pub of_blocks: Box<[Impact]>,
    pub greatest: Impact,
    /// For a word with a bitset, the postings before each of the bitset's words.
    ranks: Box<[u32]>,
}

/// Those of a block's rows, under an average length.
pub(super) fn of_block<'i>(
    rows: &[u32],
    frequencies: &[u32],
    lengths: &Lengths,
    average: f64,
    impacts: &'i mut [Impact; BLOCK],
) -> &'i [Impact] {
    let mut own = [0; BLOCK];
    lengths.gather(rows, &mut own);
    let (base, per_token) = ((K1 * (1.0 - B)) as f32, (K1 * B / average) as f32);
    for ((impact, frequency), length) in impacts.iter_mut().zip(frequencies).zip(&own) {
        // Only signed numbers convert in one instruction, and no row has two billion tokens.
        let (frequency, length) = (*frequency as i32 as f32, *length as i32 as f32);
        *impact = Impact::of(frequency / (frequency + base + per_token * length));
    }
    &impacts[..rows.len()]
}

impl Impacts {
    /// For each of `rows`, zero if it lacks the word. `bits` are the word's.
    #[inline]
    pub fn look_up(&self, bits: &FixedBitSet, rows: &[u32], impacts: &mut [Impact]) {
        let words = bits.as_slice();
        for (impact, row) in impacts.iter_mut().zip(rows) {
            let (at, bit) = (*row as usize / BITS, *row as usize % BITS);
            let (word, before) = (words.get(at).unwrap_or(&0), self.ranks.get(at).unwrap_or(&0));
            let posting = *before as usize + (word & ((1 << bit) - 1)).count_ones() as usize;
            *impact = Impact(self.values.get(posting).map_or(0, |impact| impact.0) * (word >> bit & 1) as u8);
        }
    }
}

impl Postings {
    /// The indexes of a block's postings.
    #[inline]
    pub(crate) fn indexes(&self, block: usize) -> Range<usize> {
        let block = &self.blocks[block];
        block.index as usize..block.index as usize + usize::from(block.count)
    }

    /// Notes that a ranking has worked out the saturations of so many postings, for want of impacts.
    #[inline]
    pub(crate) fn charge(&self, postings: usize) {
        self.ranked.fetch_add(postings, Relaxed);
    }

    /// They are made, under this average, once rankings have spent as much without them.
    #[inline]
    pub(crate) fn impacts(&self, lengths: &Lengths, average: f64) -> Option<&Impacts> {
        let is_due = || self.count >= LEAST_ROWS && self.ranked.load(Relaxed) > self.count;
        let made = self
            .impacts
            .get()
            .or_else(|| is_due().then(|| self.impacts.get_or_init(|| self.make_impacts(lengths, average))));
        made.map(|impacts| &**impacts)
    }

    #[cold]
    fn make_impacts(&self, lengths: &Lengths, average: f64) -> Box<Impacts> {
        let (mut rows, mut frequencies, mut own) = ([0; BLOCK], [0; BLOCK], [Impact::default(); BLOCK]);
        let mut values = Vec::with_capacity(self.count);
        let block = |block: usize| {
            let own = of_block(
                self.rows(block, &mut rows),
                self.frequencies(block, &mut frequencies),
                lengths,
                average,
                &mut own,
            );
            values.extend_from_slice(own);
            Impact::greatest(own)
        };
        let of_blocks: Box<_> = (0..self.blocks.len()).map(block).collect();
        let words = self.bits(self.count + 1).map_or(&[][..], FixedBitSet::as_slice).iter();
        let ranks = words
            .scan(0, |before, word| Some(std::mem::replace(before, *before + word.count_ones())))
            .collect();
        Box::new(Impacts {
            average,
            greatest: Impact::greatest(&of_blocks),
            values: values.into(),
            of_blocks,
            ranks,
        })
    }

    /// What they take, or will.
    pub(super) fn impact_bytes(&self) -> usize {
        let ranks = self.dense.as_ref().map_or(0, |dense| 4 * dense.rows / BITS);
        if self.count < LEAST_ROWS {
            0
        } else {
            size_of::<Impacts>() + self.count + self.blocks.len() + ranks
        }
    }
}
