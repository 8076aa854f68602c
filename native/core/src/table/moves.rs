//! Where rows are, for indexes that know them by a stable id or by an address from before a compaction.

use lance::dataset::rowids::load_row_id_sequence;
use lance::index::DatasetIndexInternalExt;
use lance_index::metrics::NoOpMetricsCollector;
use roaring::RoaringBitmap;

use super::{Snapshot, address};
use crate::Result;
use crate::cache::Weigh;
use crate::metrics::Metrics;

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
    pub async fn stable_ids(&self, fragments: &[u32], metrics: &Metrics) -> Result<StableIds> {
        let mut ids = Vec::new();
        for &fragment in fragments {
            let sequence = load_row_id_sequence(&self.dataset, self.fragment(fragment)?).await?;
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

    /// Lance's plain compaction of a fragment that a deferred one made loses that fragment's entries
    /// in the segments built before. Returns the version of the last such deferred compaction.
    pub async fn last_broken_remap(&self) -> Result<Option<u64>> {
        let Some(moves) = self.dataset.open_frag_reuse_index(&NoOpMetricsCollector).await? else {
            return Ok(None);
        };
        let versions = &moves.details.versions;
        let groups = versions.iter().flat_map(|version| &version.groups);
        let moved_on: RoaringBitmap =
            groups.flat_map(|group| &group.old_frags).map(|fragment| fragment.id as u32).collect();
        let vanished = |id: u32| !self.has_fragment(id) && !moved_on.contains(id);
        let broken = versions.iter().filter(|version| {
            version
                .groups
                .iter()
                .flat_map(|group| &group.new_frags)
                .any(|fragment| vanished(fragment.id as u32))
        });
        Ok(broken.map(|version| version.dataset_version).max())
    }
}
