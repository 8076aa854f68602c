//! Sets of a fragment's rows, and what Lance knows of a row beside its values.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use lance::dataset::rowids::{RowVersionKind, load_row_id_sequence, load_row_version_sequence};
use lance_table::format::Fragment;
use lance_table::io::deletion::write_deletion_file;
use lance_table::rowids::RowIdSequence;
use roaring::RoaringBitmap;

use super::{Fetcher, Snapshot, address};
use crate::Result;
use crate::base::cache::Weigh;
use crate::base::metrics::Metrics;
use crate::proto::Slice;

/// The rows of a slice that are not deleted, as a set over the whole fragment.
pub async fn live_rows(fetcher: &Fetcher, slice: Slice) -> Result<FixedBitSet> {
    let size = fetcher.snapshot.size(slice.fragment)?.rows;
    let mut rows = FixedBitSet::with_capacity(size as usize);
    let end = slice.end.min(size) as usize;
    let start = end.min(slice.start as usize);
    // `insert_range` is much slower than a fill, so it gets only the ends.
    const BITS: usize = usize::BITS as usize;
    let (first, last) = (start.next_multiple_of(BITS).min(end), (end / BITS * BITS).max(start));
    if let Some(blocks) = rows.as_mut_slice().get_mut(start.div_ceil(BITS)..end / BITS) {
        blocks.fill(usize::MAX);
    }
    rows.insert_range(start..first);
    rows.insert_range(last..end);
    if let Some(deleted) = fetcher.snapshot.deleted(slice.fragment, &fetcher.metrics).await? {
        rows.difference_with(&deleted);
    }
    Ok(rows)
}

pub fn bitmap(rows: &FixedBitSet) -> RoaringBitmap {
    let bytes: Vec<u8> = rows.as_slice().iter().flat_map(|block| block.to_le_bytes()).collect();
    RoaringBitmap::from_lsb0_bytes(0, &bytes)
}

/// `rows` as a set over a fragment of `size` rows.
pub fn bitset(rows: impl IntoIterator<Item = u32>, size: usize) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(size);
    set.extend(rows.into_iter().map(|row| row as usize).filter(|row| *row < size));
    set
}

/// The stable id and the address of live rows, by id.
pub struct StableIds(pub Vec<(u64, u64)>);

impl StableIds {
    pub fn address(&self, id: u64) -> Option<u64> {
        self.0.binary_search_by_key(&id, |(id, _)| *id).ok().map(|index| self.0[index].1)
    }
}

impl Weigh for StableIds {
    fn bytes(&self) -> usize {
        16 * self.0.len()
    }
}

impl Snapshot {
    /// The stable ids of a fragment's rows, deleted ones included.
    pub async fn row_ids(&self, fragment: u32) -> Result<Arc<RowIdSequence>> {
        Ok(load_row_id_sequence(&self.dataset, self.fragment(fragment)?).await?)
    }

    /// A fragment with these rows deleted too. Unlike Lance's own call, it may leave none.
    pub async fn without_rows(&self, mut fragment: Fragment, mut rows: RoaringBitmap) -> Result<Fragment> {
        rows.extend(
            self.deleted(fragment.id as u32, &Metrics::default()).await?.iter().flat_map(|old| bitmap(old)),
        );
        let (store, folder) = (self.dataset.object_store(None).await?, self.dataset.branch_location().path);
        fragment.deletion_file =
            write_deletion_file(&folder, fragment.id, self.version(), &rows.into_iter().collect(), &store)
                .await?;
        Ok(fragment)
    }

    pub async fn stable_ids(&self, fragments: &[u32], metrics: &Metrics) -> Result<StableIds> {
        let mut ids = Vec::new();
        for &fragment in fragments {
            let sequence = self.row_ids(fragment).await?;
            let deleted = self.deleted(fragment, metrics).await?;
            let live = sequence
                .iter()
                .enumerate()
                .filter(|(offset, _)| deleted.as_ref().is_none_or(|deleted| !deleted.contains(*offset)));
            ids.extend(live.map(|(offset, id)| (id, address(fragment, offset as u32))));
        }
        ids.sort_unstable();
        Ok(StableIds(ids))
    }

    /// Whether some row of a fragment may have been in the table by `version`.
    pub async fn has_rows_from(&self, fragment: u32, version: u64) -> Result<bool> {
        let created =
            load_row_version_sequence(&self.dataset, self.fragment(fragment)?, RowVersionKind::CreatedAt)
                .await?;
        Ok(created.is_none_or(|created| created.runs.iter().any(|run| run.version <= version)))
    }
}
