//! The number of tokens in each of a run of rows. Deleted rows may be among them.

use std::ops::Range;
use std::sync::OnceLock;

use fixedbitset::FixedBitSet;

/// Stands for a length that is in the table of long rows.
const LONG: u16 = u16::MAX;

#[derive(Debug)]
pub struct Lengths {
    start: u32,
    values: Vec<u16>,
    /// Rows and their lengths, ascending.
    long: Vec<(u32, u32)>,
    /// Rows that have tokens.
    pub documents: u64,
    pub tokens: u64,
    /// What the impacts of these rows' postings assume. The nearer to the table's, the tighter their bounds.
    pub average: f64,
    with_tokens: OnceLock<FixedBitSet>,
}

impl Lengths {
    pub fn new(start: u32, lengths: &[u32]) -> Self {
        let documents = lengths.iter().filter(|length| **length > 0).count() as u64;
        let tokens: u64 = lengths.iter().map(|length| u64::from(*length)).sum();
        Self {
            start,
            values: lengths.iter().map(|length| (*length).min(LONG.into()) as u16).collect(),
            long: (start..)
                .zip(lengths.iter().copied())
                .filter(|(_, length)| *length >= LONG.into())
                .collect(),
            documents,
            tokens,
            average: tokens.max(1) as f64 / documents.max(1) as f64,
            with_tokens: OnceLock::new(),
        }
    }

    #[inline]
    pub fn get(&self, row: u32) -> u32 {
        match self.values.get(row.wrapping_sub(self.start) as usize).copied().unwrap_or(0) {
            LONG => self.long[self.long.partition_point(|(long, _)| *long < row)].1,
            length => length.into(),
        }
    }

    /// [`Self::get`] for each of some of its rows.
    #[inline]
    pub(crate) fn gather(&self, rows: &[u32], lengths: &mut [u32]) {
        if self.values.is_empty() {
            return lengths.fill(0);
        }
        let (start, values) = (self.start, &self.values[..]);
        let last = (values.len() - 1) as u32;
        // In three passes, of which the first and the last take vector instructions.
        lengths.iter_mut().zip(rows).for_each(|(index, row)| *index = last.min(row.wrapping_sub(start)));
        let lengths = lengths.get_mut(..rows.len()).unwrap_or_default();
        for length in lengths.iter_mut() {
            // SAFETY: the first pass made each of these an index that is at most `last`.
            *length = unsafe { *values.get_unchecked(*length as usize) }.into();
        }
        if !self.long.is_empty()
            && lengths.iter().fold(0, |longest, length| longest.max(*length)) == LONG.into()
        {
            lengths.iter_mut().zip(rows).for_each(|(length, row)| *length = self.get(*row));
        }
    }

    /// The rows that have tokens.
    pub fn with_tokens(&self) -> &FixedBitSet {
        self.with_tokens.get_or_init(|| {
            let mut rows = FixedBitSet::with_capacity(self.rows().end as usize);
            rows.extend(
                (self.start as usize..).zip(&self.values).filter(|(_, own)| **own > 0).map(|own| own.0),
            );
            rows
        })
    }

    pub fn rows(&self) -> Range<u32> {
        self.start..self.start + self.values.len() as u32
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.values.len() + 8 * self.long.len() + self.rows().end as usize / 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_rows_keep_their_exact_lengths() {
        for values in [[3, 0, 65_534, 9], [70_000, 0, 65_535, 9]] {
            let (lengths, mut gathered) = (Lengths::new(5, &values), [0; 4]);
            lengths.gather(&[5, 6, 7, 8], &mut gathered);
            assert_eq!((gathered, [5, 6, 7, 8].map(|row| lengths.get(row))), (values, values));
            assert_eq!((lengths.get(4), lengths.get(9), lengths.documents), (0, 0, 3));
        }
    }
}
