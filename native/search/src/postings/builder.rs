//! Makes a word's postings from rows, and from blocks that are packed already.

use std::sync::Arc;

use super::{Block, DENSE_ONE_IN, Dense, Impact, Lengths, Postings, impacts};
use crate::packing::{BLOCK, Packed, pack, pack_ascending, put_all};

/// Give positions for every row or for none.
#[derive(Default)]
pub struct Builder {
    /// These three are not in a block yet.
    rows: Vec<u32>,
    frequencies: Vec<u32>,
    gaps: Vec<u32>,
    last_position: u32,
    blocks: Vec<Block>,
    data: Vec<u8>,
    positions: Vec<u8>,
}

fn greatest_impact(rows: &[u32], frequencies: &[u32], lengths: &Lengths) -> Impact {
    Impact::greatest(impacts::of_block(
        rows,
        frequencies,
        lengths,
        lengths.average,
        &mut [Impact::default(); BLOCK],
    ))
}

fn postings_in(blocks: &[Block]) -> u32 {
    blocks.last().map_or(0, |last| last.index + u32::from(last.count))
}

impl Builder {
    /// Adds a row, in any order.
    pub fn push(&mut self, row: u32, frequency: u32, positions: Option<impl Iterator<Item = u32>>) {
        self.rows.push(row);
        self.frequencies.push(frequency);
        if let Some(positions) = positions {
            let (end, mut last) = (self.gaps.len() + frequency as usize, 0);
            self.gaps.extend(
                positions.map(|position| position.wrapping_sub(std::mem::replace(&mut last, position))),
            );
            self.gaps.resize(end, 0);
        }
    }

    /// Adds rows, with the gaps between the positions in each.
    pub(crate) fn extend(&mut self, rows: impl Iterator<Item = u32>, frequencies: &[u32], gaps: &[u32]) {
        self.rows.extend(rows);
        self.frequencies.extend_from_slice(frequencies);
        self.gaps.extend_from_slice(gaps);
    }

    /// Adds one occurrence. Rows must come in order.
    pub(super) fn push_occurrence(&mut self, row: u32, position: Option<u32>) {
        match self.frequencies.last_mut() {
            Some(frequency) if self.rows.last() == Some(&row) => {
                *frequency += 1;
                self.gaps.extend(position.map(|position| position.wrapping_sub(self.last_position)));
            }
            _ => self.push(row, 1, position.map(std::iter::once)),
        }
        self.last_position = position.unwrap_or(0);
    }

    /// Adds a full block as it is. Its rows follow all that came before, and precede all that come later.
    pub(crate) fn adopt(
        &mut self,
        first: u32,
        [rows, frequencies]: [Packed; 2],
        positions: &[u8],
        impact: Option<Impact>,
        lengths: &Lengths,
    ) {
        self.pack(lengths);
        let impact = impact.unwrap_or_else(|| {
            let mut values = [[0; BLOCK]; 2];
            rows.unpack_ascending(first, &mut values[0]);
            frequencies.unpack(&mut values[1]);
            greatest_impact(&values[0], &values[1], lengths)
        });
        let (data, count) = (self.data.len(), BLOCK as u8);
        self.blocks.push(Block {
            first,
            index: postings_in(&self.blocks),
            data,
            positions: self.positions.len(),
            count,
            impact,
        });
        self.data.extend_from_slice(rows.bytes());
        self.data.extend_from_slice(frequencies.bytes());
        self.positions.extend_from_slice(positions);
    }

    fn sort(&mut self) {
        let mut start = 0;
        let entry = |(row, frequency): (u32, u32)| {
            let own = if self.gaps.is_empty() { 0 } else { frequency as usize };
            start += own;
            (row, frequency, start - own..start)
        };
        let mut entries: Vec<_> = self.rows.drain(..).zip(self.frequencies.drain(..)).map(entry).collect();
        entries.sort_by_key(|(row, ..)| *row);
        let gaps = std::mem::take(&mut self.gaps);
        entries
            .into_iter()
            .for_each(|(row, frequency, own)| self.extend([row].into_iter(), &[frequency], &gaps[own]));
    }

    fn pack(&mut self, lengths: &Lengths) {
        if self.rows.is_empty() {
            return;
        }
        if !self.rows.is_sorted() {
            self.sort();
        }
        let mut gaps = &self.gaps[..];
        for (rows, frequencies) in self.rows.chunks(BLOCK).zip(self.frequencies.chunks(BLOCK)) {
            self.blocks.push(Block {
                first: rows[0],
                index: postings_in(&self.blocks),
                data: self.data.len(),
                positions: self.positions.len(),
                count: rows.len() as u8,
                impact: greatest_impact(rows, frequencies, lengths),
            });
            if let (Some(rows), Some(frequencies)) = (rows.as_array(), frequencies.as_array()) {
                pack_ascending(rows, &mut self.data);
                pack(frequencies, &mut self.data);
            } else {
                self.data.reserve(8 * rows.len());
                self.data.extend(rows.iter().flat_map(|row| row.to_le_bytes()));
                self.data.extend(frequencies.iter().flat_map(|frequency| frequency.to_le_bytes()));
            }
            let count = frequencies.iter().map(|frequency| *frequency as usize).sum();
            put_all(gaps.split_off(..count).unwrap_or_default(), &mut self.positions);
        }
        self.rows.clear();
        self.frequencies.clear();
        self.gaps.clear();
    }

    /// It is empty afterwards, and keeps its room for another word.
    pub fn finish(&mut self, lengths: &Lengths) -> Arc<Postings> {
        self.pack(lengths);
        let count = postings_in(&self.blocks) as usize;
        let rows = lengths.rows().end as usize;
        let postings = Postings {
            count,
            impact: self.blocks.iter().map(|block| block.impact).max().unwrap_or_default(),
            dense: (count * DENSE_ONE_IN >= rows).then(|| Box::new(Dense { rows, ..Dense::default() })),
            blocks: self.blocks[..].into(),
            data: self.data[..].into(),
            positions: self.positions[..].into(),
            ..Postings::default()
        };
        self.blocks.clear();
        self.data.clear();
        self.positions.clear();
        Arc::new(postings)
    }

    /// Of the rows that are not in a block yet.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + 4 * (self.rows.capacity() + self.frequencies.capacity() + self.gaps.capacity())
    }
}
