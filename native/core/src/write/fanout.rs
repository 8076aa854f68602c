//! Sorts a task's rows into partitions, in whatever order they come. Beyond its memory, they wait on disk.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use arrow::array::new_null_array;
use arrow::datatypes::Fields;

use super::rows::layouts;
use crate::Result;
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;
use crate::base::spill::Spill;
use crate::proto::WritePlan;
use crate::table::partitioning::{Partition, Scheme, Term};
use crate::types::{Records, convert, layout, unsafe_row};

const MAX_HELD_BYTES: u64 = 64 << 20;

/// Encoded records. Each piece is about a batch at most.
#[derive(Default)]
struct Waiting {
    spilled: Vec<Range<u64>>,
    held: Vec<u8>,
}

impl Waiting {
    /// Gives the bytes that it has freed.
    fn spill(&mut self, spill: &mut Spill) -> Result<usize> {
        let (start, held) = (spill.size(), std::mem::take(&mut self.held));
        spill.write_all(&held)?;
        self.spilled.extend((!held.is_empty()).then(|| start..spill.size()));
        Ok(held.len())
    }
}

pub struct Fanout {
    scheme: Scheme,
    sent: Fields,
    batch_bytes: usize,
    waiting: BTreeMap<Partition, Waiting>,
    spill: Spill,
    held: usize,
    room: Reservation,
}

impl Fanout {
    pub fn new(plan: &WritePlan, scheme: Scheme) -> Result<Self> {
        Ok(Self {
            scheme,
            sent: layouts(&plan.fields)?,
            batch_bytes: plan.batch_bytes as usize,
            waiting: BTreeMap::new(),
            spill: Spill::default(),
            held: 0,
            room: Reservation::granted(MAX_HELD_BYTES.min(runtime()?.build_bytes())),
        })
    }

    /// The inserted and updated rows, by partition.
    pub fn split<'a>(&self, records: &Records<'a>) -> Result<Vec<(Partition, Records<'a>)>> {
        let rows = [&records.inserted[..], &records.updated[..]].concat();
        let values = |Term { column, .. }: &Term| {
            let layout = layout(&column.root)?;
            column.values(&match unsafe_row::named_column(&rows, &self.sent, &column.root.name)? {
                Some(sent) => convert(&sent, &layout)?,
                None => new_null_array(&layout, rows.len()),
            })
        };
        let columns = self.scheme.terms.iter().map(values).collect::<Result<Vec<_>>>()?;
        let pick = |(partition, picked): (Partition, Vec<u32>)| {
            let mut own = Records::default();
            for row in picked.into_iter().map(|row| row as usize) {
                match row.checked_sub(records.inserted.len()) {
                    None => own.inserted.push(rows[row]),
                    Some(update) => {
                        own.updated.push(rows[row]);
                        own.updated_addresses.push(records.updated_addresses[update]);
                    }
                }
            }
            (partition, own)
        };
        Ok(self.scheme.split(&columns)?.into_iter().map(pick).collect())
    }

    pub fn hold(&mut self, partition: Partition, records: &Records) -> Result<()> {
        let waiting = self.waiting.entry(partition).or_default();
        let before = waiting.held.len();
        records.encode(&mut waiting.held);
        self.held += waiting.held.len() - before;
        if waiting.held.len() >= self.batch_bytes {
            self.held -= waiting.spill(&mut self.spill)?;
        }
        // A vector may take twice its length.
        if 2 * self.held as u64 > self.room.bytes() {
            for waiting in self.waiting.values_mut() {
                self.held -= waiting.spill(&mut self.spill)?;
            }
        }
        Ok(())
    }

    /// A partition whose rows still wait, and those in buffers of about a batch.
    pub fn pop(&mut self) -> Option<(Partition, impl Iterator<Item = Result<Vec<u8>>>)> {
        let (partition, Waiting { spilled, mut held }) = self.waiting.pop_first()?;
        let (mut pieces, spill, most) = (spilled.into_iter(), &self.spill, self.batch_bytes);
        let next = move || {
            let mut buffer = Vec::new();
            for piece in pieces.by_ref() {
                let start = buffer.len();
                buffer.resize(start + (piece.end - piece.start) as usize, 0);
                if let Err(error) = spill.read_at(piece.start, &mut buffer[start..]) {
                    return Some(Err(error.into()));
                }
                if buffer.len() >= most {
                    return Some(Ok(buffer));
                }
            }
            buffer.append(&mut held);
            (!buffer.is_empty()).then_some(Ok(buffer))
        };
        Some((partition, std::iter::from_fn(next)))
    }
}
