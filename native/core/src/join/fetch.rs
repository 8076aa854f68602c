//! Reads the columns of a join's rows. A row that stands there several times is read once.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use crate::Result;
use crate::base::error::required;
use crate::base::port::Port;
use crate::proto::{Field, JoinSpec};
use crate::scan::{batch, output_schema};
use crate::table::{Fetched, Fetcher, selection};

/// Bounds a batch of the result, in which one large row may stand many times.
const BATCH_BYTES: usize = 16 << 20;

/// Some of the wanted rows: their indexes among those, and their columns.
pub type Piece = (UInt32Array, Vec<ArrayRef>);

pub fn taken(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(take(column, rows, None)?)).collect()
}

/// `wanted` are ascending addresses of `fetched`, each with its index.
fn pieces(fetched: Fetched, wanted: Vec<(u64, u32)>) -> impl Iterator<Item = Result<Piece>> {
    let bytes: usize = fetched.columns.iter().map(|column| column.get_buffer_memory_size()).sum();
    // No row stands more than `repeats` times in one piece.
    let repeats = (BATCH_BYTES / bytes.max(1)).max(1);
    let (mut runs, mut start) = (Vec::new(), 0);
    for same in wanted.chunk_by(|one, other| one.0 == other.0) {
        runs.push((fetched.addresses.binary_search(&same[0].0).ok(), start..start + same.len()));
        start += same.len();
    }
    std::iter::from_fn(move || {
        runs.retain(|(_, left)| !left.is_empty());
        let (mut rows, mut indexes) = (Vec::new(), Vec::new());
        for (row, left) in &mut runs {
            let Some(row) = *row else { return Some(required(None)) };
            indexes.extend(left.take(repeats).map(|at| wanted[at].1));
            rows.resize(indexes.len(), row as u32);
        }
        (!rows.is_empty()).then(|| Ok((indexes.into(), taken(&fetched.columns, &rows.into())?)))
    })
}

/// The `addresses` of live rows may repeat, and come in any order.
pub async fn repeated(
    fetcher: &Fetcher,
    fields: &[Field],
    addresses: impl Iterator<Item = u64>,
) -> Result<BoxStream<'static, Result<Piece>>> {
    let mut wanted: Vec<_> = addresses.zip(0_u32..).collect();
    wanted.sort_unstable();
    let rows: RoaringTreemap = wanted.chunk_by(|one, other| one.0 == other.0).map(|same| same[0].0).collect();
    let mut done = 0;
    let batches = fetcher.fetch(fields, selection(&rows)).await?.map_ok(move |fetched| {
        let count = wanted[done..].partition_point(|(address, _)| Some(address) <= fetched.addresses.last());
        done += count;
        stream::iter(pieces(fetched, wanted[done - count..done].to_vec()))
    });
    Ok(batches.try_flatten().boxed())
}

/// Sends columns that are in the order of the spec's.
pub async fn send(spec: &JoinSpec, columns: Vec<ArrayRef>, rows: usize, port: &Port) -> Result<()> {
    let schema = output_schema(&[&spec.columns[..], &spec.partners, &spec.added].concat())?;
    port.metrics.rows_matched.add(rows as u64);
    port.emit(batch(&schema, columns, rows)?).await
}

/// Sends the row at each address, with the `added` values at its index.
pub async fn emit(
    fetcher: &Fetcher,
    spec: &JoinSpec,
    addresses: impl Iterator<Item = u64>,
    added: &[ArrayRef],
    port: &Port,
) -> Result<()> {
    let mut pieces = repeated(fetcher, &spec.columns, addresses).await?;
    while let Some((indexes, stored)) = pieces.try_next().await? {
        send(spec, [stored, taken(added, &indexes)?].concat(), indexes.len(), port).await?;
    }
    Ok(())
}
