//! Where one word occurs in one fragment, decoded and in row order.

pub mod intersection;
mod invert;

use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub use self::invert::{Chunk, Inverter};

pub(crate) const K1: f64 = 1.2;
const B: f64 = 0.75;
pub(crate) const MAX_IMPACT: f32 = u8::MAX as f32;

/// A word in at least one row of this many also gets a bitset.
const DENSE_ONE_IN: usize = 64;

/// Rows whose scores are bounded together. Their bounds stay in the processor's first cache.
pub(crate) const WINDOW: usize = 4096;
/// A word with this many rows in an average window also gets a table of its windows.
const TABLED_PER_WINDOW: usize = 4;
const PEAKS: usize = 16;
/// A row's number, frequency and impact.
pub const POSTING_BYTES: usize = 9;
/// What a word's postings take whatever their number, with the least that each list allocates.
pub const WORD_BYTES: usize = size_of::<Postings>() + 96;

/// BM25's factor for a term's frequency in a row, without `k1 + 1`. It is below one.
pub(crate) fn saturation(frequency: u32, length: u32, average_length: f64) -> f64 {
    let frequency = f64::from(frequency);
    frequency / (frequency + K1 * (1.0 - B + B * f64::from(length) / average_length))
}

/// The number of tokens in each of a run of rows. Deleted rows may be among them.
#[derive(Debug, Default)]
pub struct Lengths {
    start: u32,
    values: Vec<u32>,
    /// Rows that have tokens.
    pub documents: u64,
    pub tokens: u64,
}

impl Lengths {
    pub fn new(start: u32, values: Vec<u32>) -> Self {
        let documents = values.iter().filter(|length| **length > 0).count() as u64;
        let tokens = values.iter().map(|length| u64::from(*length)).sum();
        Self { start, values, documents, tokens }
    }

    #[inline]
    pub fn get(&self, row: u32) -> u32 {
        self.values.get(row.wrapping_sub(self.start) as usize).copied().unwrap_or(0)
    }

    pub fn rows(&self) -> Range<u32> {
        self.start..self.start + self.values.len() as u32
    }

    pub fn average(&self) -> f64 {
        self.tokens.max(1) as f64 / self.documents.max(1) as f64
    }
}

#[derive(Debug, Default)]
pub struct Postings {
    pub(crate) rows: Vec<u32>,
    pub(crate) frequencies: Vec<u32>,
    /// Each row's `saturation` under the average of its own `Lengths`, rounded up to 1/255.
    pub(crate) impacts: Vec<u8>,
    /// Where each row's positions start. Empty without positions.
    starts: Vec<usize>,
    positions: Vec<u32>,
    bits: Option<FixedBitSet>,
    /// For each window, the index of its first row and its greatest impact. One more ends the last.
    windows: Vec<(u32, u8)>,
    /// The few rows with the greatest impacts.
    pub(crate) peaks: Vec<u32>,
}

impl Postings {
    /// Adds a row, in any order. Give positions for every row or for none.
    pub fn push(&mut self, row: u32, frequency: u32, positions: Option<impl Iterator<Item = u32>>) {
        self.rows.push(row);
        self.frequencies.push(frequency);
        if let Some(positions) = positions {
            self.starts.push(self.positions.len());
            self.positions.extend(positions);
        }
    }

    /// Adds one occurrence. Rows must come in order.
    fn push_occurrence(&mut self, row: u32, position: Option<u32>) {
        match self.frequencies.last_mut() {
            Some(frequency) if self.rows.last() == Some(&row) => {
                *frequency += 1;
                self.positions.extend(position);
            }
            _ => self.push(row, 1, position.map(std::iter::once)),
        }
    }

    pub fn finish(mut self, lengths: &Lengths) -> Arc<Self> {
        if !self.rows.is_sorted() {
            let mut order: Vec<_> = (0..self.rows.len()).collect();
            order.sort_by_key(|index| self.rows[*index]);
            let mut sorted = Self::default();
            for index in order {
                let positions = (!self.starts.is_empty()).then(|| self.positions(index).iter().copied());
                sorted.push(self.rows[index], self.frequencies[index], positions);
            }
            self = sorted;
        }
        let average = lengths.average();
        let impact = |(row, frequency): (&u32, &u32)| {
            // Truncation plus one rounds up, and the cast saturates.
            (saturation(*frequency, lengths.get(*row), average) * f64::from(MAX_IMPACT) + 1.0) as u8
        };
        self.impacts = self.rows.iter().zip(&self.frequencies).map(impact).collect();
        let end = lengths.rows().end as usize;
        if self.rows.len() * DENSE_ONE_IN >= end {
            let mut bits = FixedBitSet::with_capacity(end);
            self.add_to(&mut bits);
            self.bits = Some(bits);
        }
        let windows = end.div_ceil(WINDOW);
        if self.rows.len() >= windows * TABLED_PER_WINDOW {
            let mut from = 0;
            let entry = |window: usize| {
                let (span, impact) = self.window(window, from);
                from = span.end;
                (span.start as u32, impact)
            };
            self.windows = (0..=windows).map(entry).collect();
        }
        self.peaks = self.find_peaks();
        self.rows.shrink_to_fit();
        self.frequencies.shrink_to_fit();
        self.starts.shrink_to_fit();
        self.positions.shrink_to_fit();
        Arc::new(self)
    }

    fn find_peaks(&self) -> Vec<u32> {
        if self.rows.len() <= PEAKS {
            return self.rows.clone();
        }
        let mut counts = [0; 256];
        self.impacts.iter().for_each(|impact| counts[usize::from(*impact)] += 1);
        let (mut least, mut above) = (u8::MAX, 0);
        while above + counts[usize::from(least)] < PEAKS {
            above += counts[usize::from(least)];
            least -= 1;
        }
        let with = |wanted: std::cmp::Ordering| {
            self.rows.iter().zip(&self.impacts).filter(move |(_, impact)| (**impact).cmp(&least) == wanted)
        };
        with(std::cmp::Ordering::Greater)
            .chain(with(std::cmp::Ordering::Equal))
            .take(PEAKS)
            .map(|(row, _)| *row)
            .collect()
    }

    /// The indexes of a window's rows, which are not before `from`, and their greatest impact.
    pub(crate) fn window(&self, window: usize, from: usize) -> (Range<usize>, u8) {
        if let Some([(start, impact), (end, _)]) = self.windows.get(window..window + 2) {
            return (*start as usize..*end as usize, *impact);
        }
        let first = u32::try_from(window * WINDOW).unwrap_or(u32::MAX);
        let start = self.seek(from, first);
        let end = self.seek(start, first.saturating_add(WINDOW as u32));
        (start..end, self.impacts[start..end].iter().fold(0, |best, impact| best.max(*impact)))
    }

    /// Its rows, if they are many.
    fn bits(&self) -> Option<&FixedBitSet> {
        self.bits.as_ref()
    }

    /// The index of `row`, if it has the word. `cursor` remembers the place, for later rows.
    pub(crate) fn find(&self, cursor: &mut usize, row: u32) -> Option<usize> {
        if self.bits.as_ref().is_some_and(|bits| !bits.contains(row as usize)) {
            return None;
        }
        let from = self.windows.get(row as usize / WINDOW).map_or(0, |(start, _)| *start as usize);
        *cursor = self.seek(from.max(*cursor), row);
        (self.rows.get(*cursor) == Some(&row)).then_some(*cursor)
    }

    /// Visits each of the ascending `rows` that has the word, with its index there and here. It
    /// walks the shorter of the two lists.
    pub(crate) fn each_among(&self, rows: &[u32], mut visit: impl FnMut(usize, usize)) {
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return };
        let mut start = self.seek(0, *first);
        let end = self.seek(start, last.saturating_add(1));
        if end - start >= rows.len() {
            for (at, row) in rows.iter().enumerate() {
                self.find(&mut start, *row).into_iter().for_each(|posting| visit(at, posting));
            }
            return;
        }
        for posting in start..end {
            rows.binary_search(&self.rows[posting]).into_iter().for_each(|at| visit(at, posting));
        }
    }

    pub(crate) fn positions(&self, index: usize) -> &[u32] {
        let Some(start) = self.starts.get(index) else { return &[] };
        &self.positions[*start..self.starts.get(index + 1).copied().unwrap_or(self.positions.len())]
    }

    pub(crate) fn add_to(&self, set: &mut FixedBitSet) {
        match &self.bits {
            Some(bits) => set.union_with(bits),
            None => self.rows.iter().for_each(|row| set.insert(*row as usize)),
        }
    }

    /// How many of its rows are in `set`.
    pub(crate) fn count_in(&self, set: &FixedBitSet) -> u64 {
        match &self.bits {
            Some(bits) => bits.intersection_count(set) as u64,
            None => self.rows.iter().filter(|row| set.contains(**row as usize)).count() as u64,
        }
    }

    /// The first index, from `from` on, whose row is not before `row`.
    fn seek(&self, from: usize, row: u32) -> usize {
        let rest = &self.rows[from..];
        let mut reach = 1;
        while reach <= rest.len() && rest[reach - 1] < row {
            reach *= 2;
        }
        let passed = reach / 2;
        from + passed + rest[passed..(reach - 1).min(rest.len())].partition_point(|known| *known < row)
    }

    pub fn bytes(&self) -> usize {
        let bits = self.bits.as_ref().map_or(0, |bits| bits.len() / 8);
        let guides = 8 * self.windows.len() + 4 * self.peaks.len();
        WORD_BYTES
            + guides
            + POSTING_BYTES * self.rows.len()
            + 8 * self.starts.len()
            + 4 * self.positions.len()
            + bits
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
    pub has_positions: bool,
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const ROWS: u32 = 3 * WINDOW as u32 + 5;

    /// With positions, given in any order. Each row's frequency and position follow from its number.
    pub fn random(rng: &mut StdRng, share: f64) -> (Vec<u32>, Arc<Postings>) {
        let rows: Vec<_> = (0..ROWS).filter(|_| rng.random_bool(share)).collect();
        let (mut shuffled, mut postings) = (rows.clone(), Postings::default());
        shuffled.shuffle(rng);
        shuffled.into_iter().for_each(|row| postings.push(row, 1 + row % 7, Some([row / 2].into_iter())));
        (rows, postings.finish(&Lengths::new(0, (0..ROWS).map(|row| 7 + row % 90).collect())))
    }

    #[test]
    fn each_way_to_look_up_rows_agrees_at_every_density() {
        let rng = &mut StdRng::seed_from_u64(4);
        for share in [0.0, 0.0005, 0.005, 0.05, 1.0] {
            let (rows, postings) = random(rng, share);
            assert_eq!(postings.rows, rows);
            for asked in [0.001, 0.5].map(|share| random(rng, share).0) {
                let pairs = asked.iter().enumerate();
                let expected: Vec<_> =
                    pairs.filter_map(|(at, row)| Some((at, rows.binary_search(row).ok()?))).collect();
                let (mut cursor, mut visited) = (0, Vec::new());
                let found = asked
                    .iter()
                    .enumerate()
                    .filter_map(|(at, row)| Some((at, postings.find(&mut cursor, *row)?)));
                assert_eq!(found.collect::<Vec<_>>(), expected);
                postings.each_among(&asked, |at, posting| visited.push((at, posting)));
                assert_eq!(visited, expected);
                let set = asked.iter().map(|row| *row as usize).collect();
                assert_eq!(postings.count_in(&set), expected.len() as u64);
            }
            for (index, row) in rows.iter().enumerate() {
                assert_eq!(
                    (postings.frequencies[index], postings.positions(index)),
                    (1 + row % 7, &[row / 2][..])
                );
            }
        }
    }
}
