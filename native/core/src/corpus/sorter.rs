//! Sorts records by their keys and then their bytes, in bounded memory.
//!
//! A record is a key of sixteen bytes, the length of its bytes in four, and those. Both numbers are little-endian.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;

use crate::Result;
use crate::base::error::required;
use crate::base::spill::{Spill, SpillReader};

const HEADER_BYTES: usize = 20;
const READ_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=64 << 10;
/// Longer runs are no faster, and a cancelled call waits for one.
const MAX_RUN_BYTES: usize = 12 << 20;

pub fn write_record(into: &mut impl Write, key: u128, bytes: &[u8]) -> Result<()> {
    into.write_all(&key.to_le_bytes())?;
    into.write_all(&(bytes.len() as u32).to_le_bytes())?;
    Ok(into.write_all(bytes)?)
}

/// Gives the key, unless the records have ended.
pub fn read_record(from: &mut impl BufRead, bytes: &mut Vec<u8>) -> Result<Option<u128>> {
    if from.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut header = [0; HEADER_BYTES];
    from.read_exact(&mut header)?;
    let header = &mut &header[..];
    let key = header.try_get_u128_le()?;
    bytes.resize(header.try_get_u32_le()? as usize, 0);
    from.read_exact(bytes)?;
    Ok(Some(key))
}

/// The halves of a key, which need less padding than the whole, and where the record's bytes are.
type Entry = (u64, u64, Range<u32>);

pub struct Sorter {
    room: usize,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    spill: Spill,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(room: usize) -> Self {
        let (entries, bytes, spill, runs) = Default::default();
        Self { room, entries, bytes, spill, runs }
    }

    pub fn add_all(&mut self, mut records: &[u8]) -> Result<()> {
        while !records.is_empty() {
            let (key, length) = (records.try_get_u128_le()?, records.try_get_u32_le()?);
            let start = self.bytes.len() as u32;
            self.bytes.extend_from_slice(required(records.split_off(..length as usize))?);
            self.entries.push(((key >> 64) as u64, key as u64, start..start + length));
            // A vector may have twice the room that it uses.
            if size_of_val(&self.entries[..]) + self.bytes.len() > MAX_RUN_BYTES.min(self.room / 2) {
                self.end_run()?;
            }
        }
        Ok(())
    }

    fn end_run(&mut self) -> Result<()> {
        let bytes = |(_, _, place): &Entry| &self.bytes[place.start as usize..place.end as usize];
        let key = |(high, low, _): &Entry| u128::from(*high) << 64 | u128::from(*low);
        self.entries.sort_unstable_by_key(key);
        for same in self.entries.chunk_by_mut(|one, other| key(one) == key(other)) {
            same.sort_unstable_by_key(bytes);
        }
        let (start, mut run) = (self.spill.size(), BufWriter::new(&mut self.spill));
        self.entries.iter().try_for_each(|entry| write_record(&mut run, key(entry), bytes(entry)))?;
        run.flush()?;
        drop(run);
        self.runs.push(start..self.spill.size());
        self.entries.clear();
        self.bytes.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        self.end_run()?;
        let each = (self.room / 4 / self.runs.len()).clamp(*READ_BYTES.start(), *READ_BYTES.end());
        let (spill, mut sorted) = (Arc::new(self.spill), Sorted::default());
        for run in self.runs {
            let (mut run, mut bytes) =
                (BufReader::with_capacity(each, SpillReader(spill.clone(), run)), Vec::new());
            let first = read_record(&mut run, &mut bytes)?;
            sorted.heads.extend(first.map(|key| Reverse((key, bytes, sorted.runs.len()))));
            sorted.runs.push(run);
        }
        Ok(sorted)
    }
}

#[derive(Default)]
pub struct Sorted {
    runs: Vec<BufReader<SpillReader>>,
    /// The next record of each run, and the run's number.
    heads: BinaryHeap<Reverse<(u128, Vec<u8>, usize)>>,
    last: Vec<u8>,
}

impl Sorted {
    /// That of the next record.
    pub fn key(&self) -> Option<u128> {
        self.heads.peek().map(|Reverse((key, ..))| *key)
    }

    /// The next record, if its key passes.
    pub fn next_if(&mut self, passes: impl FnOnce(u128) -> bool) -> Result<Option<(u128, &[u8])>> {
        let Some(mut head) = self.heads.peek_mut().filter(|head| passes(head.0.0)) else { return Ok(None) };
        let Reverse((key, bytes, run)) = &mut *head;
        let own = *key;
        std::mem::swap(bytes, &mut self.last);
        match read_record(&mut self.runs[*run], bytes)? {
            Some(next) => *key = next,
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some((own, &self.last)))
    }
}
