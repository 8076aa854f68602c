//! Where one word occurs in one fragment: in row order, and packed in blocks that are decoded as they are visited.

mod builder;
mod cursor;
mod impacts;
pub mod intersection;
mod invert;
mod lengths;
pub(crate) mod phrase;
mod rows;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;

pub use self::builder::Builder;
pub(crate) use self::cursor::Cursor;
pub(crate) use self::impacts::Impacts;
pub use self::invert::{Chunk, Inverter};
pub use self::lengths::Lengths;
pub(crate) use self::phrase::PhraseCursor;
pub use self::rows::RowSet;
use crate::Bm25;
use crate::packing::{BLOCK, Packed, Values};

/// What impacts assume.
pub(crate) const K1: f64 = Bm25::DEFAULT.k1;
pub(crate) const B: f64 = Bm25::DEFAULT.b;
const MAX_IMPACT: f32 = u8::MAX as f32;

/// A word in at least one row of this many gets a bitset, once decoding it has cost as much as making one.
const DENSE_ONE_IN: usize = 32;
/// What a word's postings take whatever their number, with the least that each list allocates.
const WORD_BYTES: usize = size_of::<Postings>() + 64;

/// About what a word's postings take in a segment.
pub fn estimated_bytes(documents: u64, fragments: u64, with_positions: bool) -> u64 {
    // A fragment begins and ends with a block that is not full, and those are not packed.
    let plain = documents.min(fragments * BLOCK as u64);
    (4 + 2 * u64::from(with_positions)) * documents + 5 * plain + documents.min(fragments) * WORD_BYTES as u64
}

/// The most that a saturation becomes if what its denominator adds to the frequency shrinks by `ratio`.
pub(crate) fn stretched(saturation: f32, ratio: f32) -> f32 {
    let ratio = ratio.clamp(1.0, 1e20);
    saturation * ratio / (1.0 + saturation * (ratio - 1.0))
}

/// A saturation under the average of some [`Lengths`], rounded up to 1/255.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Impact(u8);

impl Impact {
    /// It is never zero.
    #[inline]
    pub fn of(saturation: f32) -> Self {
        // Beside 2^23 a float has room for whole numbers only, so its last byte is the nearest one.
        // Unlike a cast, this takes vector instructions.
        const WHOLE: f32 = (1 << 23) as f32;
        Self(((saturation * MAX_IMPACT + 0.501).min(MAX_IMPACT) + WHOLE).to_bits() as u8)
    }

    #[inline]
    pub fn greatest(impacts: &[Self]) -> Self {
        Self(impacts.iter().fold(0, |greatest, impact| greatest.max(impact.0)))
    }

    #[inline]
    pub fn saturation(self) -> f32 {
        f32::from(self.0) * (1.0 / MAX_IMPACT)
    }
}

/// A full one has the gaps between its rows and then their frequencies, both packed. Any other has
/// its rows and then their frequencies, in four bytes each.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub first: u32,
    /// The postings before it.
    index: u32,
    /// Where its bytes start in `data`, and in `positions`.
    data: usize,
    positions: usize,
    count: u8,
    /// The greatest of its rows.
    pub impact: Impact,
}

#[derive(Debug, Default)]
pub struct Postings {
    pub(crate) blocks: Box<[Block]>,
    data: Box<[u8]>,
    /// For each block, the gaps between the positions in each of its rows.
    positions: Box<[u8]>,
    pub(crate) count: usize,
    /// The greatest of its blocks.
    pub(crate) impact: Impact,
    dense: Option<Box<Dense>>,
    /// The postings that were ranked for want of `impacts`.
    ranked: AtomicUsize,
    impacts: OnceLock<Box<Impacts>>,
}

#[derive(Debug, Default)]
struct Dense {
    rows: usize,
    /// The postings that were decoded for want of `bits`.
    decoded: AtomicUsize,
    bits: OnceLock<FixedBitSet>,
}

fn read_plain(bytes: &[u8], values: &mut [u32]) {
    values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, bytes)| *value = u32::from_le_bytes(*bytes));
}

impl Postings {
    /// No row of a block is at or past this one.
    #[inline]
    pub(crate) fn end_of(&self, block: usize) -> u32 {
        self.blocks.get(block + 1).map_or(u32::MAX, |next| next.first)
    }

    /// The last block, from `from` on, that does not start after `row`. Failing that, `from`.
    #[inline]
    pub(crate) fn seek(&self, mut from: usize, row: u32) -> usize {
        while self.blocks.get(from + 16).is_some_and(|far| far.first <= row) {
            from += 16;
        }
        from + self.blocks.iter().skip(from + 1).take_while(|block| block.first <= row).count()
    }

    /// The blocks, from `from` on, that may have some of `rows`.
    #[inline]
    pub(crate) fn blocks_in(&self, from: usize, rows: &Range<u32>) -> Range<usize> {
        let start = self.seek(from, rows.start);
        start..start + self.blocks.iter().skip(start).take_while(|block| block.first < rows.end).count()
    }

    #[inline]
    pub(crate) fn rows<'v>(&self, block: usize, rows: &'v mut Values) -> &'v mut [u32] {
        let Block { first, data, count, .. } = self.blocks[block];
        let (mut data, count) = (&self.data[data..], usize::from(count));
        if count < BLOCK {
            read_plain(data, &mut rows[..count]);
        } else if let Some(gaps) = Packed::take(&mut data) {
            gaps.unpack_ascending(first, rows);
        }
        &mut rows[..count]
    }

    #[inline]
    pub(crate) fn frequencies<'v>(&self, block: usize, frequencies: &'v mut Values) -> &'v [u32] {
        let Block { data, count, .. } = self.blocks[block];
        let (mut data, count) = (&self.data[data..], usize::from(count));
        if count < BLOCK {
            read_plain(&data[4 * count..], &mut frequencies[..count]);
        } else if let Some(packed) = Packed::take(&mut data).and_then(|_| Packed::take(&mut data)) {
            packed.unpack(frequencies);
        }
        &frequencies[..count]
    }

    fn positions(&self, block: usize) -> &[u8] {
        let end = self.blocks.get(block + 1).map_or(self.positions.len(), |next| next.positions);
        &self.positions[self.blocks[block].positions..end]
    }

    /// Its rows, if they are many and often wanted. Without them, the caller will decode so many postings.
    pub(crate) fn bits(&self, decoded: usize) -> Option<&FixedBitSet> {
        let dense = self.dense.as_ref()?;
        dense.bits.get().or_else(|| {
            let make = || {
                let mut bits = FixedBitSet::with_capacity(dense.rows);
                self.insert_into(&mut bits);
                bits
            };
            (dense.decoded.fetch_add(decoded, Relaxed) + decoded > self.count)
                .then(|| dense.bits.get_or_init(make))
        })
    }

    fn insert_into(&self, set: &mut FixedBitSet) {
        let (mut rows, size) = ([0; BLOCK], set.len());
        for block in 0..self.blocks.len() {
            let rows = self.rows(block, &mut rows).iter().map(|row| *row as usize);
            rows.filter(|row| *row < size).for_each(|row| set.insert(row));
        }
    }

    pub(crate) fn add_to(&self, set: &mut FixedBitSet) {
        match self.bits(self.count) {
            Some(bits) => set.union_with(bits),
            None => self.insert_into(set),
        }
    }

    /// How many of its rows are not among the ascending `dead`.
    pub(crate) fn count_without(&self, dead: &[u32]) -> u64 {
        let mut count = self.count as u64;
        self.each_among(dead, |_, _| count -= 1);
        count
    }

    /// Visits each of the ascending `rows` that has the word, with its index there and its frequency.
    /// It walks the shorter of the two lists.
    pub(crate) fn each_among(&self, rows: &[u32], mut visit: impl FnMut(usize, u32)) {
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return };
        if self.count >= rows.len() {
            let mut cursor = Cursor::new(self);
            for (at, row) in rows.iter().enumerate() {
                if let Some(posting) = cursor.find(*row) {
                    visit(at, cursor.frequency(posting));
                }
            }
            return;
        }
        let (mut own, mut frequencies) = ([0; BLOCK], [0; BLOCK]);
        for block in self.blocks_in(0, &(*first..last.saturating_add(1))) {
            for (row, frequency) in
                self.rows(block, &mut own).iter().zip(self.frequencies(block, &mut frequencies))
            {
                rows.binary_search(row).into_iter().for_each(|at| visit(at, *frequency));
            }
        }
    }

    /// Those of several words as one, with their positions.
    pub(crate) fn union(words: &[Word], lengths: &Lengths) -> Arc<Self> {
        let mut rows = FixedBitSet::with_capacity(lengths.rows().end as usize);
        words.iter().for_each(|word| word.postings.insert_into(&mut rows));
        let mut cursors: Vec<_> = words.iter().map(|word| Cursor::new(&word.postings)).collect();
        let (mut builder, mut found) = (Builder::default(), Vec::new());
        for row in rows.ones().map(|row| row as u32) {
            cursors.iter_mut().for_each(|cursor| found.extend(phrase::positions(cursor.gaps(row))));
            found.sort_unstable();
            builder.push(row, found.len() as u32, Some(found.drain(..)));
        }
        builder.finish(lengths)
    }

    /// With the bitset and the impacts that it may get.
    pub fn bytes(&self) -> usize {
        let dense = self.dense.as_ref().map_or(0, |dense| size_of::<Dense>() + dense.rows / 8);
        WORD_BYTES
            + size_of_val(&*self.blocks)
            + self.data.len()
            + self.positions.len()
            + dense
            + self.impact_bytes()
    }
}

/// One word that a pattern stands for.
#[derive(Debug, Clone)]
pub struct Word {
    pub text: Arc<str>,
    pub edits: u8,
    pub postings: Arc<Postings>,
}

/// Everything that a field has to say about some rows of a fragment.
#[derive(Clone)]
pub struct Words {
    pub lengths: Arc<Lengths>,
    /// For each of the field's patterns, the words that occur.
    pub by_pattern: Vec<Vec<Word>>,
    /// The wildcards that occur, by ascending pattern, each with its rows.
    pub wildcards: Vec<(usize, Arc<RowSet>)>,
    pub has_positions: bool,
}

#[cfg(test)]
pub(crate) mod tests {
    use rand::prelude::*;

    use super::*;

    const ROWS: u32 = 12_293;

    /// Each row's frequency and positions follow from its number.
    pub fn positions_of(row: u32) -> Vec<u32> {
        (0..1 + row % 7).map(|nth| row % 50 + nth * (1 + row % 200)).collect()
    }

    /// With positions, given in any order.
    pub fn random(rng: &mut StdRng, share: f64) -> (Vec<u32>, Arc<Postings>) {
        let rows: Vec<_> = (0..ROWS).filter(|_| rng.random_bool(share)).collect();
        let (mut shuffled, mut builder) = (rows.clone(), Builder::default());
        shuffled.shuffle(rng);
        for row in shuffled {
            builder.push(row, 1 + row % 7, Some(positions_of(row).into_iter()));
        }
        (rows, builder.finish(&Lengths::new(0, &(0..ROWS).map(|row| 7 + row % 90).collect::<Vec<_>>())))
    }

    #[test]
    fn each_way_to_look_up_rows_agrees_at_every_density() {
        let rng = &mut StdRng::seed_from_u64(4);
        for share in [0.0, 0.0005, 0.02, 0.05, 1.0] {
            let (rows, postings) = random(rng, share);
            // A dense word gets its bitset on the way.
            for asked in [0.001, 0.3, 1.0, 1.0, 0.3, 0.001] {
                let asked: Vec<_> = (0..ROWS).filter(|_| rng.random_bool(asked)).collect();
                let expected: Vec<_> = (asked.iter().enumerate())
                    .filter(|(_, row)| rows.binary_search(row).is_ok())
                    .map(|(at, row)| (at, 1 + row % 7))
                    .collect();
                let mut visited = Vec::new();
                postings.each_among(&asked, |at, frequency| visited.push((at, frequency)));
                assert_eq!(visited, expected);
                assert_eq!(postings.count_without(&asked) as usize, rows.len() - expected.len());
                let mut set = FixedBitSet::with_capacity(ROWS as usize);
                postings.add_to(&mut set);
                assert!(set.ones().eq(rows.iter().map(|row| *row as usize)));
                let mut cursor = Cursor::new(&postings);
                for (at, _) in expected {
                    assert!(phrase::positions(cursor.gaps(asked[at])).eq(positions_of(asked[at])));
                }
            }
            assert_eq!(postings.bits(0).is_some(), share > 0.04);
        }
    }

    #[test]
    fn a_common_word_takes_under_three_bytes_a_row() {
        let mut builder = Builder::default();
        (0..ROWS).step_by(3).for_each(|row| builder.push(row, 1 + row % 4, None::<std::iter::Empty<u32>>));
        let postings = builder.finish(&Lengths::new(0, &[9; ROWS as usize]));
        assert!(postings.bytes() < 3 * postings.count, "{}", postings.bytes());
    }
}
