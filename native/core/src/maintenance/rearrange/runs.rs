//! Puts rows whose places are known in order, through sorted runs on disk. A batch's last column has the places.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::UInt32Type;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::Result;
use crate::base::cancel::checkpoint;
use crate::base::spill::{Spill, SpillReader};

/// A merge holds one piece of each run.
const PIECES_OF_A_RUN: usize = 128;

fn places(batch: &RecordBatch) -> &[u32] {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt32Type>().values()
}

/// Each row of the batches with a place below `end`, by its place.
fn sorted(batches: &[&RecordBatch], end: u32) -> Vec<(usize, usize)> {
    let rows = batches.iter().enumerate().flat_map(|(number, batch)| {
        let own = places(batch).iter().enumerate().take_while(move |(_, place)| **place < end);
        own.map(move |(row, place)| (*place, number, row))
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_unstable();
    rows.into_iter().map(|(_, number, row)| (number, row)).collect()
}

pub struct Runs {
    run_bytes: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    spill: Spill,
    runs: Vec<Range<u64>>,
}

impl Runs {
    pub fn new(run_bytes: usize) -> Self {
        Self { run_bytes, held: Vec::new(), held_bytes: 0, spill: Spill::default(), runs: Vec::new() }
    }

    pub fn add(&mut self, batch: RecordBatch) -> Result<()> {
        self.held_bytes += batch.get_array_memory_size();
        self.held.push(batch);
        if self.held_bytes >= self.run_bytes { self.close_run() } else { Ok(()) }
    }

    fn close_run(&mut self) -> Result<()> {
        let (held, start) = (std::mem::take(&mut self.held), self.spill.size());
        let Some(first) = held.first() else { return Ok(()) };
        let batches: Vec<_> = held.iter().collect();
        let rows = sorted(&batches, u32::MAX);
        let pieces = (PIECES_OF_A_RUN * std::mem::take(&mut self.held_bytes)).div_ceil(self.run_bytes);
        let mut writer = StreamWriter::try_new(&mut self.spill, &first.schema())?;
        for piece in rows.chunks(rows.len().div_ceil(pieces.max(1)).max(1)) {
            checkpoint();
            writer.write(&interleave_record_batch(&batches, piece)?)?;
        }
        writer.finish()?;
        self.runs.push(start..self.spill.size());
        Ok(())
    }

    pub fn merge(mut self) -> Result<Merge> {
        self.close_run()?;
        let (spill, mut heads) = (Arc::new(self.spill), Vec::new());
        for run in self.runs {
            let mut rest = StreamReader::try_new_buffered(SpillReader(spill.clone(), run), None)?;
            heads.extend(rest.next().transpose()?.map(|piece| (piece, rest)));
        }
        Ok(Merge(heads))
    }
}

/// What is left of a piece of each run, and the pieces after it.
pub struct Merge(Vec<(RecordBatch, StreamReader<BufReader<SpillReader>>)>);

impl Merge {
    /// The next rows, whose places are below `end`.
    pub fn next_before(&mut self, end: u32) -> Result<Option<RecordBatch>> {
        // Beyond the piece that ends first, a row may still be on disk.
        let end = self
            .0
            .iter()
            .filter_map(|(piece, _)| places(piece).last())
            .fold(end, |end, last| end.min(last + 1));
        let pieces: Vec<_> = self.0.iter().map(|(piece, _)| piece).collect();
        let rows = sorted(&pieces, end);
        if rows.is_empty() {
            return Ok(None);
        }
        let merged = interleave_record_batch(&pieces, &rows)?;
        for (piece, rest) in &mut self.0 {
            let taken = places(piece).partition_point(|place| *place < end);
            let next = if taken == piece.num_rows() { rest.next().transpose()? } else { None };
            *piece = next.unwrap_or_else(|| piece.slice(taken, piece.num_rows() - taken));
        }
        self.0.retain(|(piece, _)| piece.num_rows() > 0);
        Ok(Some(merged))
    }
}
