//! Blobs lie outside their column's pages, where Lance's batches do not count them. So their lengths come first.

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance_core::datatypes::{Field, format_field_path};
use roaring::RoaringTreemap;

use super::{Fetcher, Selection, Snapshot, address, damage, fragment_of, selection};
use crate::Result;
use crate::base::runtime::BATCH_BYTES;

/// What Lance stores of a blob in its column.
const DESCRIPTOR_BYTES: u64 = 16;

#[derive(Default)]
struct Run {
    addresses: RoaringTreemap,
    bytes: u64,
    /// Lance's scanner does not count what it reads of its second kind of blob.
    uncounted: u64,
}

impl Fetcher {
    /// The lengths of a column's blobs in these live rows. It reads none of them.
    pub async fn blob_lengths(&self, column: &str, addresses: &[u64]) -> Result<Vec<Option<u64>>> {
        self.metrics.bytes_read.add(DESCRIPTOR_BYTES * addresses.len() as u64);
        let (snapshot, path) = (&self.snapshot, format_field_path(&[column]));
        match snapshot.dataset.take_blobs_by_addresses(addresses, path).boxed().await {
            Ok(blobs) => Ok(blobs.iter().map(|blob| Some(blob.as_ref()?.size())).collect()),
            Err(error) => {
                let mut fragments: Vec<_> = addresses.iter().map(|address| fragment_of(*address)).collect();
                fragments.dedup();
                Err(damage::in_fragments(snapshot.clone(), fragments, error.into()).await)
            }
        }
    }

    /// Cuts a selection into runs whose blobs make a batch.
    pub(super) fn cut_by_blobs(
        &self,
        columns: Vec<Field>,
        rows: Selection,
    ) -> BoxStream<'static, Result<Selection>> {
        let addresses =
            rows.into_iter().flat_map(|(id, rows)| rows.into_iter().map(move |row| address(id, row)));
        let fetcher = self.clone();
        let cut = move |addresses: Vec<u64>| {
            let (fetcher, columns) = (fetcher.clone(), columns.clone());
            async move { fetcher.runs(&columns, addresses).await.map(|runs| stream::iter(runs).map(Ok)) }
                .boxed()
        };
        let (runs, metrics) =
            (stream::iter(addresses).chunks(self.batch_rows).then(cut).try_flatten(), self.metrics.clone());
        runs.map_ok(move |run: Run| {
            metrics.bytes_read.add(run.uncounted);
            selection(&run.addresses)
        })
        .boxed()
    }

    async fn runs(&self, columns: &[Field], addresses: Vec<u64>) -> Result<Vec<Run>> {
        let (addresses, mut lengths) = (self.snapshot.live_among(addresses).await?, Vec::new());
        for column in columns {
            lengths.push((column.is_blob_v2(), self.blob_lengths(&column.name, &addresses).await?));
        }
        let (mut runs, mut run) = (Vec::new(), Run::default());
        for (row, address) in addresses.into_iter().enumerate() {
            let own = || lengths.iter().map(|(is_v2, lengths)| (*is_v2, lengths[row].unwrap_or(0)));
            let bytes: u64 = own().map(|(_, length)| length).sum();
            if run.bytes + bytes > BATCH_BYTES && !run.addresses.is_empty() {
                runs.push(std::mem::take(&mut run));
            }
            run.addresses.insert(address);
            run.bytes += bytes;
            run.uncounted += own().filter(|(is_v2, _)| *is_v2).map(|(_, length)| length).sum::<u64>();
        }
        runs.push(run);
        Ok(runs)
    }
}

impl Snapshot {
    async fn live_among(&self, addresses: Vec<u64>) -> Result<Vec<u64>> {
        let mut live = Vec::with_capacity(addresses.len());
        for run in addresses.chunk_by(|one, other| fragment_of(*one) == fragment_of(*other)) {
            let deleted = self.deleted(fragment_of(run[0]), &Default::default()).await?;
            live.extend(
                run.iter()
                    .filter(|address| deleted.as_ref().is_none_or(|rows| !rows[**address as u32 as usize])),
            );
        }
        Ok(live)
    }
}
