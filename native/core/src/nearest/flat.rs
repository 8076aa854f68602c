//! Searches an `ivf_flat` segment for a whole batch. Each partition is read once, for all the queries that probe it.

use futures::{StreamExt, TryStreamExt, stream};
use lance_linalg::distance::DistanceType;
use lancet_search::collect::Top;

use super::exact::Askers;
use super::{Nearest, distance};
use crate::Result;
use crate::base::cache::Key;
use crate::base::cancel::checkpoint;
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::segment::Covering;
use crate::table::indexes::FlatReader;

/// Partitions that are read ahead of the one that is searched.
const READ_AHEAD: usize = 8;

pub struct Probe<'a> {
    pub nearest: &'a Nearest,
    pub segment: &'a Covering,
    pub reader: FlatReader,
    pub nprobes: usize,
    pub metrics: &'a Metrics,
}

impl Probe<'_> {
    /// For each partition, the queries that probe it.
    fn askers(&self, queries: &[&[f32]], dimension: usize) -> Vec<Vec<usize>> {
        let centroids = self.reader.centroids.chunks_exact(dimension);
        let (mut askers, mut ranked) = (vec![Vec::new(); centroids.len()], Vec::new());
        // The centroids of cosine are those of normalised vectors under l2.
        let is_cosine = self.nearest.distance == DistanceType::Cosine;
        let kind = if is_cosine { DistanceType::L2 } else { self.nearest.distance };
        for (number, query) in queries.iter().enumerate() {
            checkpoint();
            let mut query = query.to_vec();
            if is_cosine {
                lancet_vector::normalise(&mut query);
            }
            ranked.clear();
            ranked.extend(
                centroids.clone().map(|centroid| distance::between(kind, &query, centroid)).zip(0_usize..),
            );
            if self.nprobes < ranked.len() {
                ranked.select_nth_unstable_by(self.nprobes, |one, other| {
                    one.0.total_cmp(&other.0).then(one.1.cmp(&other.1))
                });
            }
            ranked.iter().take(self.nprobes).for_each(|(_, partition)| askers[*partition].push(number));
        }
        askers
    }

    /// For each query, up to `count` addresses. `address` gives that of a row id, if the row may be found.
    pub async fn propose(
        &self,
        queries: &[&[f32]],
        count: usize,
        address: impl Fn(u64) -> Option<u64>,
    ) -> Result<Vec<Vec<u64>>> {
        let dimension = queries.first().map_or(1, |query| query.len());
        let askers = self.askers(queries, dimension);
        let mut tops: Vec<_> = queries.iter().map(|_| Top::new(count, false)).collect();
        let load = |partition: usize| async move {
            let read = || async {
                let rows = self.reader.partition(partition).await?;
                self.metrics.bytes_read.add((8 * rows.ids.len() + 4 * rows.vectors.len()) as u64);
                Ok(rows)
            };
            Result::Ok((
                partition,
                runtime()?.cache.load(Key::of((self.segment.key, partition)), self.metrics, read).await?,
            ))
        };
        let probed: Vec<_> = (0..askers.len()).filter(|partition| !askers[*partition].is_empty()).collect();
        let mut partitions = stream::iter(probed).map(load).buffered(READ_AHEAD);
        while let Some((partition, rows)) = partitions.try_next().await? {
            let found = rows.ids.iter().zip(rows.vectors.chunks(dimension));
            let (addresses, vectors): (Vec<_>, Vec<_>) =
                found.filter_map(|(id, vector)| Some((address(*id)?, vector))).unzip();
            Askers::new(self.nearest, queries, &askers[partition], &tops)
                .measure(&addresses, &vectors, &mut tops)?;
            tokio::task::consume_budget().await;
        }
        let addresses = |mut top: Top| {
            top.settle();
            top.ranked().into_iter().map(|(_, address)| address).collect()
        };
        Ok(tops.into_iter().map(addresses).collect())
    }
}
