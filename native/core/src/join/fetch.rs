//! Reads the columns of a batch's winners. A row that wins for several queries is read once.

use arrow::array::UInt32Array;
use arrow::compute::take;
use futures::TryStreamExt;
use lancet_search::collect::Top;
use roaring::RoaringTreemap;

use super::side::Side;
use super::wins;
use crate::Result;
use crate::base::error::required;
use crate::base::port::Port;
use crate::proto::{JoinSpec, ScanPart};
use crate::scan::{batch, output_schema};
use crate::table::selection;

/// Bounds a batch of the result, in which one large row may stand many times.
const BATCH_BYTES: usize = 16 << 20;

/// `side` is the first.
pub async fn emit(side: &Side, spec: &JoinSpec, tops: &[Top], parts: &[ScanPart], port: &Port) -> Result<()> {
    let wins = wins::wins(spec, tops);
    port.metrics.rows_matched.add(wins.len() as u64);
    let added = wins::added(side, spec, &wins, parts).await?;
    let schema = output_schema(&[&spec.columns[..], &spec.added].concat())?;
    let wins: Vec<_> = wins.iter().map(|win| win.address).zip(0_u32..).collect();
    let addresses: RoaringTreemap = wins.iter().map(|(address, _)| address).collect();
    let mut batches = side.program.fetcher.fetch(&spec.columns, selection(&addresses)).await?;
    let mut rest = wins.as_slice();
    while let Some(fetched) = batches.try_next().await? {
        let Some(last) = fetched.addresses.last() else { continue };
        let (own, later) = rest.split_at(rest.partition_point(|(address, _)| address <= last));
        rest = later;
        let bytes: usize = fetched.columns.iter().map(|column| column.get_buffer_memory_size()).sum();
        let repeats = (BATCH_BYTES / bytes.max(1)).max(1);
        // No row stands more than `repeats` times in one batch.
        let runs: Vec<_> = own.chunk_by(|one, other| one.0 == other.0).collect();
        let longest = runs.iter().map(|run| run.len()).max().unwrap_or(0);
        for done in (0..longest).step_by(repeats) {
            let wins = runs.iter().flat_map(|run| run.iter().skip(done).take(repeats));
            let (addresses, numbers): (Vec<_>, Vec<_>) = wins.copied().unzip();
            let row_of =
                |address| required(fetched.addresses.binary_search(address).ok().map(|row| row as u32));
            let rows = UInt32Array::from(addresses.iter().map(row_of).collect::<Result<Vec<_>>>()?);
            let numbers = UInt32Array::from(numbers);
            let stored = fetched.columns.iter().map(|column| take(column, &rows, None));
            let columns = stored.chain(added.iter().map(|column| take(column, &numbers, None)));
            port.emit(batch(&schema, columns.collect::<arrow::error::Result<_>>()?, rows.len())?).await?;
        }
    }
    Ok(())
}
