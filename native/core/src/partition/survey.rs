//! The partitions of a fragment's live rows. Only a fragment without a proof is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::Proved;
use crate::Result;
use crate::base::runtime::{runtime, spawned};
use crate::proto::Slice;
use crate::table::partitioning::Partition;
use crate::table::{Fetcher, Snapshot, bitmap, live_rows};

/// A fragment, and the partitions that it has live rows of.
pub type Holding = (u32, Vec<Partition>);

async fn live(fetcher: &Fetcher, fragment: u32) -> Result<RoaringBitmap> {
    let mut rows = bitmap(&live_rows(fetcher, Slice { fragment, start: 0, end: u32::MAX }).await?);
    rows.optimize();
    Ok(rows)
}

impl Proved {
    /// The one partition of a fragment, if that is known without a read. A table without partitions is one.
    fn only_partition(&self, snapshot: &Snapshot, id: u32) -> Option<Partition> {
        self.partition(id).cloned().or_else(|| snapshot.scheme.is_empty().then(Partition::default))
    }

    /// The live rows of a fragment, by partition.
    pub async fn rows(
        &self,
        snapshot: &Arc<Snapshot>,
        id: u32,
    ) -> Result<BTreeMap<Partition, RoaringBitmap>> {
        let (fetcher, scheme) = (Fetcher::unmetered(snapshot), &snapshot.scheme);
        let live = live(&fetcher, id).await?;
        if let Some(partition) = self.only_partition(snapshot, id) {
            return Ok((!live.is_empty()).then_some((partition, live)).into_iter().collect());
        }
        let roots: Vec<_> = scheme.terms.iter().map(|term| term.column.root.clone()).collect();
        let (mut batches, mut found) = (fetcher.fetch(&roots, vec![(id, live)]).await?, BTreeMap::new());
        while let Some(batch) = batches.try_next().await? {
            let columns =
                scheme.terms.iter().zip(&batch.columns).map(|(term, root)| term.column.values(root));
            for (partition, rows) in scheme.split(&columns.collect::<Result<Vec<_>>>()?)? {
                let own: &mut RoaringBitmap = found.entry(partition).or_default();
                own.extend(rows.into_iter().map(|row| batch.addresses[row as usize] as u32));
            }
        }
        Ok(found)
    }
}

/// What `keep` makes of the rows of each fragment, in order.
async fn each<T: Send + 'static>(
    snapshot: &Arc<Snapshot>,
    fragments: Vec<u32>,
    keep: impl Fn(BTreeMap<Partition, RoaringBitmap>) -> T + Clone + Send + 'static,
) -> Result<Vec<(u32, T)>> {
    let (snapshot, proved) = (snapshot.clone(), Proved::of(snapshot).await?);
    let read = move |id| {
        let (snapshot, proved, keep) = (snapshot.clone(), proved.clone(), keep.clone());
        spawned(async move { proved.rows(&snapshot, id).await.map(|rows| (id, keep(rows))) })
    };
    stream::iter(fragments).map(read).buffered(4 * runtime()?.cores).boxed().try_collect().await
}

/// For each of `fragments`, in order.
pub async fn survey(snapshot: &Arc<Snapshot>, fragments: Vec<u32>) -> Result<Vec<Holding>> {
    let (proved, mut holdings, mut unproved) = (Proved::of(snapshot).await?, Vec::new(), Vec::new());
    for id in fragments {
        match proved.only_partition(snapshot, id) {
            Some(partition) if snapshot.size(id)?.live > 0 => holdings.push((id, vec![partition])),
            _ => unproved.push(id),
        }
    }
    holdings.extend(each(snapshot, unproved, |rows| rows.into_keys().collect()).await?);
    holdings.sort_unstable();
    Ok(holdings)
}

/// The live rows of `fragments` that lie in one of `partitions`.
pub async fn rows_in(
    snapshot: &Arc<Snapshot>,
    mut fragments: Vec<u32>,
    partitions: Arc<BTreeSet<Partition>>,
) -> Result<RoaringTreemap> {
    let proved = Proved::of(snapshot).await?;
    fragments.retain(|id| proved.partition(*id).is_none_or(|own| partitions.contains(own)));
    let wanted = move |rows: BTreeMap<Partition, RoaringBitmap>| {
        let rows = rows.into_iter().filter(|(partition, _)| partitions.contains(partition));
        rows.fold(RoaringBitmap::new(), |all, (_, own)| all | own)
    };
    let found = each(snapshot, fragments, wanted).await?;
    Ok(RoaringTreemap::from_bitmaps(found.into_iter().filter(|(_, rows)| !rows.is_empty())))
}
