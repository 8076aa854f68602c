//! Reads the columns of a batch's winners. A row that wins for several queries is read once.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int32Array, UInt32Array};
use arrow::compute::take;
use futures::TryStreamExt;
use lancet_search::collect::Top;
use roaring::RoaringTreemap;

use crate::Result;
use crate::base::error::required;
use crate::base::port::Port;
use crate::proto::sql_type::Kind;
use crate::proto::{Field, JoinSpec};
use crate::scan::{Measure, Program, batch, output_schema};
use crate::table::selection;

/// Bounds a batch of the result, in which one large row may stand many times.
const BATCH_BYTES: usize = 16 << 20;

struct Win {
    address: u64,
    query: i32,
    merit: f32,
    rank: i32,
}

pub async fn emit(
    program: &Program,
    measure: &Measure,
    spec: &JoinSpec,
    tops: &[Top],
    port: &Port,
) -> Result<()> {
    let mut wins = Vec::new();
    for (top, query) in tops.iter().zip(0..) {
        wins.extend(top.ranked().into_iter().zip(1..).map(|((merit, address), rank)| Win {
            address,
            query,
            merit,
            rank,
        }));
    }
    wins.sort_unstable_by_key(|win| win.address);
    port.metrics.rows_matched.add(wins.len() as u64);
    let added =
        [Field::new("query", Kind::Int), Field::new("measure", Kind::Float), Field::new("rank", Kind::Int)];
    let schema = output_schema(&[&spec.columns[..], &added].concat())?;
    let addresses: RoaringTreemap = wins.iter().map(|win| win.address).collect();
    let mut batches = program.fetcher.fetch(&spec.columns, selection(&addresses)).await?;
    let mut rest = wins.as_slice();
    while let Some(fetched) = batches.try_next().await? {
        let Some(last) = fetched.addresses.last() else { continue };
        let (own, later) = rest.split_at(rest.partition_point(|win| win.address <= *last));
        rest = later;
        let bytes: usize = fetched.columns.iter().map(|column| column.get_buffer_memory_size()).sum();
        let repeats = (BATCH_BYTES / bytes.max(1)).max(1);
        // No row stands more than `repeats` times in one batch.
        let runs: Vec<_> = own.chunk_by(|one, other| one.address == other.address).collect();
        let longest = runs.iter().map(|run| run.len()).max().unwrap_or(0);
        for done in (0..longest).step_by(repeats) {
            let wins: Vec<_> = runs.iter().flat_map(|run| run.iter().skip(done).take(repeats)).collect();
            let row_of = |win: &&Win| {
                required(fetched.addresses.binary_search(&win.address).ok().map(|row| row as u32))
            };
            let rows = UInt32Array::from(wins.iter().map(row_of).collect::<Result<Vec<_>>>()?);
            let mut columns = fetched
                .columns
                .iter()
                .map(|column| Ok(take(column, &rows, None)?))
                .collect::<Result<Vec<_>>>()?;
            columns.extend::<[ArrayRef; 3]>([
                Arc::new(Int32Array::from_iter_values(wins.iter().map(|win| win.query))),
                Arc::new(Float32Array::from_iter_values(wins.iter().map(|win| measure.value(win.merit)))),
                Arc::new(Int32Array::from_iter_values(wins.iter().map(|win| win.rank))),
            ]);
            port.emit(batch(&schema, columns, wins.len())?).await?;
        }
    }
    Ok(())
}
