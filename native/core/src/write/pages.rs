//! Gives a rare long string a page of its own.
//!
//! Lance compresses a page's strings together, unless one is long. It then runs zstd on each alone,
//! which for the short ones takes twice as long to write, and several times as long to read.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;

use crate::Result;

/// These two are Lance's: the length, and the memory at which a column's page ends.
const LONG_BYTES: usize = 32 << 10;
const PAGE_BYTES: usize = 8 << 20;
/// Long strings are rare if a batch has no more runs of them than this, and so many rows for each.
const MOST_RUNS: usize = 8;
const LEAST_ROWS_PER_RUN: usize = 256;

/// Lance has no call that ends a page, but it counts an array's spare room. Untouched room takes no memory.
fn ending_a_page(strings: &StringArray) -> Result<ArrayRef> {
    let ends = strings.value_offsets();
    let own = &strings.value_data()[ends[0] as usize..ends[strings.len()] as usize];
    let mut values = Vec::with_capacity(own.len().max(PAGE_BYTES + 1));
    values.extend_from_slice(own);
    let ends = OffsetBuffer::from_lengths(strings.offsets().lengths());
    Ok(Arc::new(StringArray::try_new(ends, values.into(), strings.nulls().cloned())?))
}

/// The same rows, in batches that make those pages.
pub fn paged(batch: RecordBatch) -> Result<Vec<RecordBatch>> {
    // The rows before which a column's page should end.
    let mut cuts = Vec::new();
    for (column, values) in batch.columns().iter().enumerate() {
        let Some(strings) = values.as_string_opt::<i32>() else { continue };
        let is_long = |row: usize| row < strings.len() && strings.value_length(row) as usize > LONG_BYTES;
        cuts.extend(
            (1..=strings.len()).filter(|row| is_long(row - 1) != is_long(*row)).map(|row| (row, column)),
        );
    }
    if cuts.is_empty() || cuts.len() > 2 * MOST_RUNS.min(batch.num_rows() / LEAST_ROWS_PER_RUN) {
        return Ok(vec![batch]);
    }
    cuts.sort_unstable();
    let (mut batches, mut start) = (Vec::new(), 0);
    for cuts in cuts.chunk_by(|one, other| one.0 == other.0) {
        let mut columns = batch.slice(start, cuts[0].0 - start).columns().to_vec();
        for (_, column) in cuts {
            columns[*column] = ending_a_page(columns[*column].as_string())?;
        }
        batches.push(RecordBatch::try_new(batch.schema(), columns)?);
        start = cuts[0].0;
    }
    batches.extend((start < batch.num_rows()).then(|| batch.slice(start, batch.num_rows() - start)));
    Ok(batches)
}
