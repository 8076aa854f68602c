//! Which segment, if any, answers for each fragment of a column.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance_table::format::IndexMetadata;
use uuid::Uuid;

use super::Facts;
use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::table::indexes::{opening_bytes, records_moves};
use crate::table::{Column, Snapshot};

/// Assumed where an old manifest gives no file sizes.
const UNKNOWN_BYTES_PER_ROW: u64 = 200;

/// A segment as one version of the table sees it.
pub struct Covering {
    pub metadata: IndexMetadata,
    /// The live fragments that it still covers, ascending.
    pub fragments: Vec<u32>,
    /// Changes whenever its documents could map to other rows.
    pub key: Key,
    pub(super) facts: Facts,
}

#[derive(Default)]
pub struct Coverage {
    /// Absent if the column has no index with the analyser in question.
    pub index_name: Option<String>,
    pub segments: Vec<Covering>,
    pub covered_rows: u64,
    pub index_bytes: u64,
    /// What a search reads of a full-text index whatever its words.
    pub opening_bytes: u64,
    by_fragment: BTreeMap<u32, usize>,
}

/// A searched column and its index, in one version of a table.
pub struct Source {
    pub column: Column,
    pub coverage: Arc<Coverage>,
}

impl Weigh for Source {
    fn bytes(&self) -> usize {
        512 + self.coverage.bytes()
    }
}

impl Weigh for Coverage {
    fn bytes(&self) -> usize {
        1024 * self.segments.len() + 32 * self.by_fragment.len()
    }
}

impl Covering {
    pub async fn new(snapshot: &Snapshot, metadata: IndexMetadata) -> Result<Self> {
        let indexes = snapshot.segments().await?;
        let reuse = indexes.iter().find(|index| records_moves(index));
        // Later kinds of deferred remapping move rows in ways that only Lance can follow.
        let followable = reuse.is_none_or(|reuse| reuse.index_version == 0);
        let unchanged = |id: &u32| {
            followable && snapshot.fragment(*id).is_ok_and(|fragment| fragment.overlays.is_empty())
        };
        let fragments: Vec<u32> = metadata.fragment_bitmap.iter().flatten().filter(unchanged).collect();
        // A stable row id follows its row, so where it points depends on deletions too.
        let stable = snapshot.has_stable_row_ids();
        let places =
            fragments.iter().map(|id| if stable { snapshot.rows_key(*id) } else { snapshot.data_key(*id) });
        let key = Key::of((
            snapshot.access,
            metadata.uuid,
            reuse.map(|reuse| reuse.uuid),
            places.collect::<Result<Vec<_>>>()?,
        ));
        Ok(Self { metadata, fragments, key, facts: Facts::default() })
    }
}

impl Coverage {
    pub fn add(&mut self, snapshot: &Snapshot, segment: Covering) -> Result<()> {
        if segment.fragments.is_empty() {
            return Ok(());
        }
        let mut rows = 0;
        for id in &segment.fragments {
            if self.by_fragment.insert(*id, self.segments.len()).is_none() {
                rows += u64::from(snapshot.size(*id)?.live);
            }
        }
        self.covered_rows += rows;
        let bytes = segment.metadata.total_size_bytes().unwrap_or(rows * UNKNOWN_BYTES_PER_ROW);
        self.index_bytes += bytes;
        self.opening_bytes += opening_bytes(&segment.metadata).unwrap_or(bytes);
        self.segments.push(segment);
        Ok(())
    }

    /// An index into `segments`.
    pub fn segment_of(&self, fragment: u32) -> Option<usize> {
        self.by_fragment.get(&fragment).copied()
    }

    pub fn uuids(&self) -> Vec<Uuid> {
        let mut uuids: Vec<_> = self.segments.iter().map(|segment| segment.metadata.uuid).collect();
        uuids.sort_unstable();
        uuids
    }
}

/// Truncated to two places, so that 100 means every row.
pub fn percent(part: u64, whole: u64) -> Option<f64> {
    (u128::from(part) * 10_000).checked_div(whole.into()).map(|hundredths| hundredths as f64 / 100.0)
}
