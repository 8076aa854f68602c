//! Looks up ascending rows in postings. It decodes a block's rows, frequencies and positions as each is first needed.

use fixedbitset::FixedBitSet;

use super::Postings;
use crate::packing::{BLOCK, Values, take_all};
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
    /// Where each posting's gaps start, and where the last end. Empty until the block's gaps are decoded.
    starts: Vec<u32>,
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
            starts: Vec::new(),
        }
    }

    #[inline(never)]
    fn advance(&mut self, row: u32) {
        if self.postings.blocks.is_empty() {
            return;
        }
        self.block = self.postings.seek(self.block, row);
        self.end = self.postings.end_of(self.block);
        let count = self.postings.rows(self.block, &mut self.rows).len();
        self.rows[count..].fill(u32::MAX);
        self.lasts = std::array::from_fn(|group| self.rows[group * GROUP + GROUP - 1]);
        self.has_frequencies = false;
        self.starts.clear();
        self.bits = self.bits.or_else(|| self.postings.bits(BLOCK));
    }

    /// The row's posting in its block, if it has the word.
    #[inline(always)]
    fn search(&mut self, row: u32) -> Option<usize> {
        if row >= self.end {
            self.advance(row);
        }
        let group = count_below(&self.lasts, row).min(GROUPS - 1);
        let halves = &self.rows.as_chunks().0[2 * group..];
        let posting = (group * GROUP + count_below(&halves[0], row) + count_below(&halves[1], row)) % BLOCK;
        (self.rows[posting] == row).then_some(posting)
    }

    /// The same, but a bitset may spare it the block.
    #[inline]
    pub fn find(&mut self, row: u32) -> Option<usize> {
        if self.bits.is_some_and(|bits| !bits.contains(row as usize)) { None } else { self.search(row) }
    }

    #[inline]
    pub fn has(&mut self, row: u32) -> bool {
        match self.bits {
            Some(bits) => bits.contains(row as usize),
            None => self.search(row).is_some(),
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

    /// Visits each of `rows` that has the word, with its index there and its posting in its block.
    /// They are a block's worth at most.
    #[inline]
    pub fn each_found(&mut self, rows: &[u32], mut visit: impl FnMut(&mut Self, usize, usize)) {
        let (mut likely, mut count) = ([0_u8; BLOCK], 0);
        // Without a branch, which the processor could not predict here.
        for (at, row) in rows.iter().enumerate() {
            likely[count % BLOCK] = at as u8;
            count += usize::from(self.bits.is_none_or(|bits| bits.contains(*row as usize)));
        }
        for at in likely[..count].iter().map(|at| usize::from(*at)) {
            if let Some(posting) = self.search(rows[at]) {
                visit(self, at, posting);
            }
        }
    }

    /// Of the posting that was found last, among all of the word's.
    #[inline]
    pub fn index(&self, posting: usize) -> usize {
        self.postings.indexes(self.block).start + posting
    }

    #[inline(never)]
    fn decode_gaps(&mut self) {
        self.frequency(0);
        let mut count = 0_u32;
        self.starts.push(0);
        self.starts.extend(self.frequencies[..self.postings.blocks[self.block].count.into()].iter().map(
            |frequency| {
                count = count.saturating_add(*frequency);
                count
            },
        ));
        if take_all(self.postings.positions(self.block), count as usize, &mut self.gaps).is_none() {
            self.gaps.clear();
        }
    }

    /// The gaps between the word's positions in a row. None if the row lacks it.
    #[inline(always)]
    pub fn gaps(&mut self, row: u32) -> &[u32] {
        let Some(posting) = self.search(row) else { return &[] };
        if self.starts.is_empty() {
            self.decode_gaps();
        }
        let Some([start, end]) = self.starts.get(posting..posting + 2) else { return &[] };
        self.gaps.get(*start as usize..*end as usize).unwrap_or_default()
    }
}
