//! References that stand for blobs while the engine filters, joins and shuffles their rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, UInt32Array, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::read::{batch, output_schema};
use crate::Result;
use crate::base::error::required;
use crate::base::port::Port;
use crate::base::runtime::BATCH_BYTES;
use crate::proto::ReadBlobs;
use crate::table::{Fetcher, Snapshot, address, selection};
use crate::types::find_field;

pub async fn references(
    fetcher: &Fetcher,
    column: &str,
    fragment: u32,
    rows: &RoaringBitmap,
) -> Result<ArrayRef> {
    let addresses: Vec<_> = rows.iter().map(|row| address(fragment, row)).collect();
    let mut lengths = Vec::new();
    if fetcher.snapshot.is_legacy() {
        // That format stores them like any other bytes.
        let field = find_field(&fetcher.snapshot.fields, column)?;
        let mut batches = fetcher.fetch(std::slice::from_ref(field), vec![(fragment, rows.clone())]).await?;
        while let Some(fetched) = batches.try_next().await? {
            let values = required(fetched.columns.first())?.as_binary::<i32>();
            lengths.extend(values.iter().map(|bytes| Some(bytes?.len() as u64)));
        }
    } else {
        lengths = fetcher.blob_lengths(column, &addresses).await?;
    }
    let reference =
        |(address, length): (u64, Option<u64>)| Some([address.to_le_bytes(), length?.to_le_bytes()].concat());
    Ok(Arc::new(addresses.into_iter().zip(lengths).map(reference).collect::<BinaryArray>()))
}

/// The address and the length. `None` for NULL.
fn parse(reference: &[u8]) -> Option<(u64, u64)> {
    Some((u64::from_le_bytes(*reference.first_chunk()?), u64::from_le_bytes(*reference.last_chunk()?)))
}

/// Sends the blobs in the order of their references.
pub async fn read_blobs(request: ReadBlobs, port: &Port) -> Result<()> {
    let snapshot = Snapshot::open(required(request.table.as_ref())?).await?;
    let fields = [find_field(&snapshot.fields, &request.column)?.clone()];
    let (schema, fetcher) = (output_schema(&fields)?, Fetcher::new(snapshot.clone(), port.metrics.clone()));
    let references: Vec<_> = request.references.iter().map(|reference| parse(reference)).collect();
    let mut rest = &references[..];
    while !rest.is_empty() {
        let totals = rest.iter().scan(0, |bytes, own| {
            *bytes += own.map_or(0, |(_, length)| length);
            Some(*bytes)
        });
        let run;
        (run, rest) = rest.split_at(totals.take_while(|bytes| *bytes <= BATCH_BYTES).count().max(1));
        let addresses: RoaringTreemap = run.iter().flatten().map(|(address, _)| *address).collect();
        let mut read = vec![new_null_array(&DataType::Binary, 1)];
        let mut batches = fetcher.fetch(&fields, selection(&addresses)).await?;
        while let Some(fetched) = batches.try_next().await? {
            read.extend(fetched.columns);
        }
        let places = run.iter().map(|own| own.map_or(0, |(address, _)| addresses.rank(address) as u32));
        let all = concat(&read.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        drop(read);
        port.emit(batch(
            &schema,
            vec![take(&all, &UInt32Array::from_iter_values(places), None)?],
            run.len(),
        )?)
        .await?;
    }
    Ok(())
}
