//! Turns a word's stored lists into postings by fragment. A block whose documents are rows in a run stays packed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hashbrown::HashMap;

use super::Scoring;
use crate::packing::{BLOCK, Packed, take_all, take_varint};
use crate::postings::{Builder, Impact, Lengths, Postings, stretched};

/// Documents that follow each other, and are rows that do.
#[derive(Debug, Clone, Copy)]
struct Span {
    document: u32,
    end: u32,
    fragment: u32,
    row: u32,
}

/// Adds the bits in `range` to those of `target` from `start` on, a word at a time.
fn copy_bits(source: &FixedBitSet, mut range: Range<usize>, target: &mut FixedBitSet, mut start: usize) {
    const BITS: usize = usize::BITS as usize;
    target.grow(start + range.len());
    let (source, target) = (source.as_slice(), target.as_mut_slice());
    while !range.is_empty() {
        let (at, shift) = (range.start / BITS, range.start % BITS);
        let next = source.get(at + 1).map_or(0, |next| next << 1 << (BITS - 1 - shift));
        let count = range.len().min(BITS - start % BITS);
        target[start / BITS] |=
            ((source[at] >> shift | next) & usize::MAX >> (BITS - count)) << (start % BITS);
        (range.start, start) = (range.start + count, start + count);
    }
}

/// Which row each document of a segment is. A document in no span is dead.
#[derive(Default)]
pub struct Layout {
    partitions: Vec<Vec<Span>>,
    /// For each fragment that the segment can be trusted for.
    pub lengths: BTreeMap<u32, Arc<Lengths>>,
    /// Each fragment's rows ascend from document to document, and from partition to partition.
    is_ordered: bool,
}

impl Layout {
    pub fn add_partition(&mut self) {
        self.partitions.push(Vec::new());
    }

    /// The documents of the last partition, in order.
    #[inline]
    pub fn add(&mut self, document: u32, fragment: u32, row: u32) {
        let Some(spans) = self.partitions.last_mut() else { return };
        match spans.last_mut() {
            Some(last)
                if (last.end, last.fragment, last.row + (last.end - last.document))
                    == (document, fragment, row) =>
            {
                last.end += 1
            }
            _ => spans.push(Span { document, end: document + 1, fragment, row }),
        }
    }

    /// The documents of other fragments than these become dead.
    pub fn finish(&mut self, fragments: Vec<(u32, Lengths)>) {
        let total =
            |count: fn(&Lengths) -> u64| fragments.iter().map(|(_, own)| count(own)).sum::<u64>().max(1);
        let average = total(|own| own.tokens) as f64 / total(|own| own.documents) as f64;
        for (id, mut lengths) in fragments {
            lengths.average = average;
            self.lengths.insert(id, Arc::new(lengths));
        }
        for spans in &mut self.partitions {
            spans.retain(|span| self.lengths.contains_key(&span.fragment));
            spans.shrink_to_fit();
        }
        let mut last_rows = HashMap::new();
        let follows =
            |span: &Span| last_rows.insert(span.fragment, span.row).is_none_or(|last| last < span.row);
        self.is_ordered = self.partitions.iter().flatten().all(follows);
    }

    /// For each fragment that has any, ascending, the rows of each partition's `documents`.
    pub fn rows_of(&self, documents: &[FixedBitSet]) -> Vec<(u32, FixedBitSet)> {
        let mut fragments = BTreeMap::new();
        for (spans, documents) in self.partitions.iter().zip(documents) {
            for span in spans {
                let own = span.document as usize..documents.len().min(span.end as usize);
                let Some(lengths) = self.lengths.get(&span.fragment) else { continue };
                if !own.is_empty() && documents.contains_any_in_range(own.clone()) {
                    let size = lengths.rows().end as usize;
                    let rows =
                        fragments.entry(span.fragment).or_insert_with(|| FixedBitSet::with_capacity(size));
                    copy_bits(documents, own, rows, span.row as usize);
                }
            }
        }
        fragments.into_iter().collect()
    }

    /// For each partition, an empty set with room for its live documents.
    pub fn no_documents(&self) -> Vec<FixedBitSet> {
        let ends = self.partitions.iter().map(|spans| spans.last().map_or(0, |last| last.end as usize));
        ends.map(FixedBitSet::with_capacity).collect()
    }

    pub fn bytes(&self) -> usize {
        let spans: usize = self.partitions.iter().map(Vec::len).sum();
        size_of::<Span>() * spans + self.lengths.values().map(|lengths| lengths.bytes()).sum::<usize>()
    }
}

/// A word's list in one partition.
#[derive(Clone, Copy)]
pub struct StoredList<'a> {
    pub documents: u32,
    pub blocks: &'a [u8],
    /// The bytes, and where each block's start.
    pub positions: Option<(&'a [u8], &'a [u32])>,
    /// Present if the blocks' scores are known to be bounds under it. Releases of Lance differ in that.
    pub scoring: Option<Scoring>,
}

impl<'a> StoredList<'a> {
    /// Visits its documents. `None` if it is damaged.
    pub fn each_document(&self, mut visit: impl FnMut(u32)) -> Option<()> {
        let (mut bytes, mut documents, mut last) = (self.blocks, [0; BLOCK], 0_u32);
        for _ in 0..self.documents as usize / BLOCK {
            let (_score, first) = (take_u32(&mut bytes)?, take_u32(&mut bytes)?);
            Packed::take(&mut bytes)?.unpack_ascending(first, &mut documents);
            Packed::take(&mut bytes)?;
            documents.into_iter().for_each(&mut visit);
        }
        bytes = bytes.get(4..).unwrap_or_default();
        for _ in 0..self.documents as usize % BLOCK {
            last = last.wrapping_add(take_varint(&mut bytes)? as u32);
            visit(last);
        }
        Some(())
    }

    fn positions_of(&self, block: usize) -> Option<&'a [u8]> {
        let Some((bytes, starts)) = self.positions else { return Some(&[]) };
        bytes
            .get(*starts.get(block)? as usize..starts.get(block + 1).map_or(bytes.len(), |end| *end as usize))
    }
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?))
}

/// Drops the spans that end before `document`.
#[inline]
fn skip_to(spans: &mut &[Span], document: u32) {
    let mut reach = 1;
    while spans.get(reach - 1).is_some_and(|span| span.end <= document) {
        reach *= 2;
    }
    let near = &spans[reach / 2..spans.len().min(reach - 1)];
    *spans = &spans[reach / 2 + near.partition_point(|span| span.end <= document)..];
}

/// The builders of the fragments that have the word so far, by id, and emptied ones.
#[derive(Default)]
struct Builders {
    open: Vec<(u32, Builder)>,
    spare: Vec<Builder>,
}

impl Builders {
    #[inline]
    fn of(&mut self, fragment: u32) -> &mut Builder {
        let at = self.open.binary_search_by_key(&fragment, |(id, _)| *id).unwrap_or_else(|at| {
            self.open.insert(at, (fragment, self.spare.pop().unwrap_or_default()));
            at
        });
        &mut self.open[at].1
    }
}

/// It takes one word at a time, and that word's partitions in order.
pub struct Placer<'a> {
    layout: &'a Layout,
    builders: Builders,
    gaps: Vec<u32>,
}

impl<'a> Placer<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, builders: Builders::default(), gaps: Vec::new() }
    }

    /// `None` if the list is damaged.
    pub fn add(&mut self, partition: usize, list: StoredList) -> Option<()> {
        let (mut spans, mut bytes) = (&self.layout.partitions.get(partition)?[..], list.blocks);
        let (full, rest) = (list.documents as usize / BLOCK, list.documents as usize % BLOCK);
        let stored = list.scoring.map(|scoring| (scoring.weight(list.documents), scoring.average_length()));
        // A word in nearly every document has a weight that is all rounding.
        let stored = stored.filter(|(weight, _)| weight.is_normal());
        let (mut documents, mut frequencies) = ([0; BLOCK], [0; BLOCK]);
        for block in 0..full {
            let (score, first) = (f32::from_bits(take_u32(&mut bytes)?), take_u32(&mut bytes)?);
            let packed = [Packed::take(&mut bytes)?, Packed::take(&mut bytes)?];
            let positions = list.positions_of(block)?;
            let end = if block + 1 < full { take_u32(&mut bytes.get(4..)?)? } else { u32::MAX };
            skip_to(&mut spans, first);
            match spans
                .first()
                .filter(|span| self.layout.is_ordered && span.document <= first && end <= span.end)
            {
                Some(span) => {
                    let lengths = self.layout.lengths.get(&span.fragment)?;
                    let impact = |(weight, average): (f32, f32)| {
                        Impact::of(stretched(score / weight, lengths.average as f32 / average))
                    };
                    let row = span.row + (first - span.document);
                    self.builders.of(span.fragment).adopt(
                        row,
                        packed,
                        positions,
                        stored.map(impact),
                        lengths,
                    );
                }
                None => {
                    packed[0].unpack_ascending(first, &mut documents);
                    packed[1].unpack(&mut frequencies);
                    self.scatter(&mut spans, &documents, &frequencies, list.positions.map(|_| positions))?;
                }
            }
        }
        if rest > 0 {
            take_u32(&mut bytes)?;
            let mut last = 0_u32;
            for document in &mut documents[..rest] {
                last = last.wrapping_add(take_varint(&mut bytes)? as u32);
                *document = last;
            }
            for frequency in &mut frequencies[..rest] {
                *frequency = take_varint(&mut bytes)? as u32;
            }
            let positions = list.positions.and(Some(list.positions_of(full)?));
            self.scatter(&mut spans, &documents[..rest], &frequencies[..rest], positions)?;
        }
        bytes.is_empty().then_some(())
    }

    /// Gives each document of a decoded block to its fragment.
    fn scatter(
        &mut self,
        spans: &mut &[Span],
        mut documents: &[u32],
        mut frequencies: &[u32],
        positions: Option<&[u8]>,
    ) -> Option<()> {
        let occurrences =
            |frequencies: &[u32]| positions.map_or(0, |_| frequencies.iter().map(|own| *own as usize).sum());
        take_all(positions.unwrap_or_default(), occurrences(frequencies), &mut self.gaps)?;
        let mut gaps = &self.gaps[..];
        while let Some(first) = documents.first() {
            skip_to(spans, *first);
            let Some(span) = spans.first() else { break };
            let own = if *first < span.document { *first..span.document } else { *first..span.end };
            let count = documents.iter().take_while(|document| own.contains(document)).count();
            let (taken, frequencies) = (documents.split_off(..count)?, frequencies.split_off(..count)?);
            let gaps = gaps.split_off(..occurrences(frequencies))?;
            if own.start >= span.document {
                let rows = taken.iter().map(|document| span.row + (document - span.document));
                self.builders.of(span.fragment).extend(rows, frequencies, gaps);
            }
        }
        Some(())
    }

    /// Adds one posting of a list in another format, in any order.
    pub fn push(
        &mut self,
        partition: usize,
        document: u32,
        frequency: u32,
        positions: Option<impl Iterator<Item = u32>>,
    ) {
        let spans = self.layout.partitions.get(partition).map_or(&[][..], Vec::as_slice);
        let span = spans.get(spans.partition_point(|span| span.end <= document));
        if let Some(span) = span.filter(|span| span.document <= document) {
            self.builders.of(span.fragment).push(span.row + (document - span.document), frequency, positions);
        }
    }

    /// The word's postings in each fragment that has it, ascending.
    pub fn finish(&mut self) -> Vec<(u32, Arc<Postings>)> {
        let Builders { open, spare } = &mut self.builders;
        let mut placed = Vec::with_capacity(open.len());
        for (fragment, mut builder) in open.drain(..) {
            placed.extend(
                self.layout.lengths.get(&fragment).map(|lengths| (fragment, builder.finish(lengths))),
            );
            spare.push(builder);
        }
        placed
    }
}
