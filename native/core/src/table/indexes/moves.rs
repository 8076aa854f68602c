//! Where rows are, for indexes that know them by an address from before a compaction.

use lance::index::DatasetIndexInternalExt;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::metrics::NoOpMetricsCollector;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use crate::Result;
use crate::table::Snapshot;

/// Whether a segment is Lance's record of the moves that indexes have yet to follow.
pub fn records_moves(segment: &IndexMetadata) -> bool {
    segment.name == FRAG_REUSE_INDEX_NAME
}

impl Snapshot {
    /// Gives the address that a row has now, or `None` if a compaction has removed it.
    pub async fn moves(&self) -> Result<impl Fn(u64) -> Option<u64> + use<>> {
        let moves = self.dataset.open_frag_reuse_index(&NoOpMetricsCollector).await?;
        Ok(move |address| moves.as_ref().map_or(Some(address), |moves| moves.remap_row_id(address)))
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
