//! Looks up ascending rows in postings. It decodes a block's rows, frequencies and positions as each is first needed.

use fixedbitset::FixedBitSet;

use super::Postings;
use crate::packing::{BLOCK, Values, take_all};
use crate::phrase;
use crate::simd::count_below;

const GROUPS: usize = 8;
const GROUP: usize = BLOCK / GROUPS;

pub(crate) struct Cursor<'a> {
    postings: &'a Postings,
    bits: Option<&'a FixedBitSet>,
    block: usize,
    /// Rows from here on are in a later block than `rows`.
    end: u32,
    /// A block that is not full is padded with the greatest number.
    rows: Values,
    /// The last row of each group.
    lasts: [u32; GROUPS],
    frequencies: Values,
    has_frequencies: bool,
    gaps: Vec<u32>,
    /// A posting, and where its gaps start. Absent until the block's gaps are decoded.
    placed: Option<(usize, usize)>,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(postings: &'a Postings) -> Self {
        Self {
            postings,
            bits: postings.bits(0),
            block: 0,
            end: postings.blocks.first().map_or(u32::MAX, |block| block.first),
            rows: [u32::MAX; BLOCK],
            lasts: [u32::MAX; GROUPS],
            frequencies: [0; BLOCK],
            has_frequencies: false,
            gaps: Vec::new(),
            placed: None,
        }
    }

    fn advance(&mut self, row: u32) {
        if self.postings.blocks.is_empty() {
            return;
        }
        self.block = self.postings.seek(self.block, row);
        self.end = self.postings.end_of(self.block);
        let count = self.postings.rows(self.block, &mut self.rows).len();
        self.rows[count..].fill(u32::MAX);
        self.lasts = std::array::from_fn(|group| self.rows[group * GROUP + GROUP - 1]);
        (self.has_frequencies, self.placed) = (false, None);
        self.bits = self.bits.or_else(|| self.postings.bits(BLOCK));
    }

    /// The row's posting in its block, if it has the word.
    #[inline]
    pub fn find(&mut self, row: u32) -> Option<usize> {
        if self.bits.is_some_and(|bits| !bits.contains(row as usize)) {
            return None;
        }
        if row >= self.end {
            self.advance(row);
        }
        let group = count_below(&self.lasts, row).min(GROUPS - 1);
        let halves = &self.rows.as_chunks().0[2 * group..];
        let posting = (group * GROUP + count_below(&halves[0], row) + count_below(&halves[1], row)) % BLOCK;
        (self.rows[posting] == row).then_some(posting)
    }

    #[inline]
    pub fn has(&mut self, row: u32) -> bool {
        match self.bits {
            Some(bits) => bits.contains(row as usize),
            None => self.find(row).is_some(),
        }
    }

    /// Of the posting that was found last.
    #[inline]
    pub fn frequency(&mut self, posting: usize) -> u32 {
        if !self.has_frequencies {
            self.postings.frequencies(self.block, &mut self.frequencies);
            self.has_frequencies = true;
        }
        self.frequencies[posting]
    }

    /// For each of `rows`, zero if it lacks the word.
    #[inline]
    pub fn frequencies_of(&mut self, rows: &[u32], frequencies: &mut [u32]) {
        for (frequency, row) in frequencies.iter_mut().zip(rows) {
            *frequency = self.find(*row).map_or(0, |posting| self.frequency(posting));
        }
    }

    fn decode_gaps(&mut self) -> (usize, usize) {
        let frequencies = &self.frequencies[..self.postings.blocks[self.block].count.into()];
        let count = frequencies.iter().map(|frequency| *frequency as usize).sum();
        if take_all(self.postings.positions(self.block), count, &mut self.gaps).is_none() {
            self.gaps.clear();
        }
        (0, 0)
    }

    /// Of the posting that was found last.
    #[inline]
    pub fn positions(&mut self, posting: usize) -> impl Iterator<Item = u32> {
        let frequency = self.frequency(posting) as usize;
        let (earlier, start) = self.placed.unwrap_or_else(|| self.decode_gaps());
        let between = self.frequencies.get(earlier..posting).unwrap_or_default();
        let start =
            start + between.iter().fold(0_u32, |sum, frequency| sum.wrapping_add(*frequency)) as usize;
        self.placed = Some((posting, start));
        let mut position = 0_u32;
        self.gaps.get(start..start + frequency).unwrap_or_default().iter().map(move |gap| {
            position = position.wrapping_add(*gap);
            position
        })
    }
}

/// Tells which of ascending rows have a phrase.
pub(crate) struct PhraseCursor<'a> {
    /// Each term's position in the query.
    terms: Vec<(u32, Cursor<'a>)>,
    slop: u32,
    scratch: Vec<u32>,
}

impl<'a> PhraseCursor<'a> {
    pub fn new(terms: impl Iterator<Item = (u32, &'a Postings)>, slop: u32) -> Self {
        let terms = terms.map(|(position, postings)| (position, Cursor::new(postings))).collect();
        Self { terms, slop, scratch: Vec::new() }
    }

    #[inline]
    pub fn has(&mut self, row: u32) -> bool {
        let terms = self.terms.iter_mut().map(|(position, cursor)| {
            (*position, cursor.find(row).map(|posting| cursor.positions(posting)).into_iter().flatten())
        });
        phrase::occurs(terms, self.slop, &mut self.scratch)
    }
}
