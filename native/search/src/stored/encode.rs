//! Encodes the lists of a partition's words into the columns of Lance's file of postings.

use super::Scoring;
use crate::packing::{BLOCK, Values, pack, pack_ascending, put_all, put_varint};
use crate::postings::{B, K1};

/// A list has an entry of impacts for each block, and after those one for each so many blocks.
const BLOCKS_PER_GROUP: usize = 32;
/// Frequencies below this are so common that a table finds their shortest documents.
const TABLED: usize = 16;

/// Byte strings, end to end.
#[derive(Debug, Default, PartialEq)]
pub struct Items {
    pub bytes: Vec<u8>,
    pub ends: Vec<usize>,
}

impl Items {
    fn end(&mut self) {
        self.ends.push(self.bytes.len());
    }
}

/// The lists of some words.
#[derive(Debug, Default, PartialEq)]
pub struct Columns {
    /// These three have a value for each word.
    pub documents: Vec<u32>,
    pub max_scores: Vec<f32>,
    pub positions: Items,
    /// These two have one for each block. A start is within its word's positions.
    pub blocks: Items,
    pub position_starts: Vec<u32>,
    pub impacts: Items,
}

impl Columns {
    /// Of each word.
    pub fn block_counts(&self) -> impl Iterator<Item = usize> {
        self.documents.iter().map(|documents| (*documents as usize).div_ceil(BLOCK))
    }

    /// Of each word.
    pub fn impact_counts(&self) -> impl Iterator<Item = usize> {
        self.block_counts().map(|blocks| blocks + blocks.div_ceil(BLOCKS_PER_GROUP))
    }

    pub fn bytes(&self) -> usize {
        let items = [&self.positions, &self.blocks, &self.impacts];
        items.iter().map(|items| items.bytes.len() + 16 * items.ends.len()).sum()
    }
}

/// Leaves of pairs of a frequency and a length those that no other beats in both, ascending.
fn keep_frontier(pairs: &mut Vec<(u32, u32)>) {
    pairs.sort_unstable_by_key(|(frequency, length)| (!frequency, *length));
    let mut shortest = u32::MAX;
    pairs.retain(|(_, length)| {
        let is_shorter = *length < shortest;
        shortest = shortest.min(*length);
        is_shorter
    });
    pairs.reverse();
}

/// A length in a byte, rounded down to its four leading bits.
fn length_code(length: u32) -> u8 {
    match length.checked_ilog2().and_then(|log| log.checked_sub(3)) {
        Some(dropped) => ((dropped << 3) + (length >> dropped)) as u8,
        None => length as u8,
    }
}

/// An entry is the last document, the number of pairs, and each pair as steps from the one before.
fn put_impacts(last: u32, frontier: &[(u32, u32)], out: &mut Items) {
    let same_code = |one: &(u32, u32), other: &(u32, u32)| length_code(one.1) == length_code(other.1);
    let pairs = frontier.chunk_by(same_code).filter_map(<[_]>::last);
    put_varint(&mut out.bytes, last.into());
    put_varint(&mut out.bytes, pairs.clone().count() as u64);
    let mut before = (0, 0);
    for (frequency, code) in pairs.map(|(frequency, length)| (*frequency, length_code(*length))) {
        let step = Some(code - before.1).filter(|step| *step != 1);
        put_varint(&mut out.bytes, u64::from(frequency - before.0 - 1) << 1 | u64::from(step.is_some()));
        out.bytes.extend(step);
        before = (frequency, code);
    }
    out.end();
}

pub struct Encoder {
    /// Of each document.
    lengths: Vec<u32>,
    pub scoring: Scoring,
    with_positions: bool,
    columns: Columns,
    weight: f32,
    max_score: f32,
    /// The open block.
    documents: Values,
    frequencies: Values,
    count: usize,
    gaps: Vec<u32>,
    frontier: Vec<(u32, u32)>,
    /// The open group: its blocks, its last document and its blocks' frontiers.
    group: (usize, u32, Vec<(u32, u32)>),
    group_impacts: Items,
}

impl Encoder {
    pub fn new(lengths: Vec<u32>, with_positions: bool) -> Self {
        let tokens = lengths.iter().map(|length| u64::from(*length)).sum();
        Self {
            scoring: Scoring { documents: lengths.len() as u32, tokens },
            lengths,
            with_positions,
            columns: Columns::default(),
            weight: 0.0,
            max_score: 0.0,
            documents: [0; BLOCK],
            frequencies: [0; BLOCK],
            count: 0,
            gaps: Vec::new(),
            frontier: Vec::new(),
            group: Default::default(),
            group_impacts: Items::default(),
        }
    }

    /// Of the words since the last [`Self::take`].
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    pub fn take(&mut self) -> Columns {
        std::mem::take(&mut self.columns)
    }

    pub(super) fn begin(&mut self, documents: u32) {
        self.columns.documents.push(documents);
        (self.weight, self.max_score) = (self.scoring.weight(documents), f32::MIN);
    }

    /// With the word's first position there.
    #[inline]
    pub(super) fn add_document(&mut self, document: u32, position: u32) {
        if self.count == BLOCK {
            self.close_block();
        }
        (self.documents[self.count], self.frequencies[self.count]) = (document, 0);
        self.count += 1;
        self.add_occurrence(position);
    }

    #[inline]
    pub(super) fn add_occurrence(&mut self, gap: u32) {
        self.frequencies[self.count.wrapping_sub(1) % BLOCK] += 1;
        if self.with_positions {
            self.gaps.push(gap);
        }
    }

    pub(super) fn end(&mut self) {
        self.close_block();
        self.close_group();
        let Columns { impacts, max_scores, positions, .. } = &mut self.columns;
        impacts.ends.extend(self.group_impacts.ends.drain(..).map(|end| impacts.bytes.len() + end));
        impacts.bytes.append(&mut self.group_impacts.bytes);
        max_scores.push(self.max_score);
        positions.end();
    }

    /// Finds the open block's frontier, and returns its greatest score.
    fn measure_block(&mut self) -> f32 {
        let mut shortest = [u32::MAX; TABLED];
        self.frontier.clear();
        for (document, frequency) in self.documents[..self.count].iter().zip(&self.frequencies) {
            let length = self.lengths[*document as usize];
            match shortest.get_mut(*frequency as usize) {
                Some(shortest) => *shortest = length.min(*shortest),
                None => self.frontier.push((*frequency, length)),
            }
        }
        self.frontier.extend((0..).zip(shortest).filter(|(_, length)| *length < u32::MAX));
        keep_frontier(&mut self.frontier);
        let (k1, b, average) = (K1 as f32, B as f32, self.scoring.average_length());
        let saturation = |(frequency, length): &(u32, u32)| {
            *frequency as f32 / (*frequency as f32 + k1 * (1.0 - b + b * *length as f32 / average))
        };
        self.frontier.iter().map(saturation).fold(0.0, f32::max) * self.weight
    }

    fn close_block(&mut self) {
        let score = self.measure_block();
        self.max_score = self.max_score.max(score);
        let Columns { blocks, impacts, positions, position_starts, .. } = &mut self.columns;
        let (documents, out) = (&self.documents[..self.count], &mut blocks.bytes);
        out.extend(score.to_le_bytes());
        if self.count == BLOCK {
            out.extend(documents[0].to_le_bytes());
            pack_ascending(&self.documents, out);
            pack(&self.frequencies, out);
        } else {
            let before = std::iter::once(&0).chain(documents);
            documents
                .iter()
                .zip(before)
                .for_each(|(document, before)| put_varint(out, (document - before).into()));
            put_all(&self.frequencies[..self.count], out);
        }
        blocks.end();
        position_starts.push((positions.bytes.len() - positions.ends.last().unwrap_or(&0)) as u32);
        put_all(&self.gaps, &mut positions.bytes);
        let last = documents.last().copied().unwrap_or(0);
        put_impacts(last, &self.frontier, impacts);
        (self.group.0, self.group.1) = (self.group.0 + 1, last);
        self.group.2.extend(&self.frontier);
        if self.group.0 == BLOCKS_PER_GROUP {
            self.close_group();
        }
        self.count = 0;
        self.gaps.clear();
    }

    fn close_group(&mut self) {
        let (blocks, last, pairs) = &mut self.group;
        if std::mem::take(blocks) > 0 {
            keep_frontier(pairs);
            put_impacts(*last, pairs, &mut self.group_impacts);
            pairs.clear();
        }
    }
}
