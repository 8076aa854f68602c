//! The stable id and the versions that a row keeps when it is written anew.

use std::collections::HashMap;

use lance::dataset::rowids::{RowLineage, RowVersionKind, load_row_version_sequence, place_row_lineage};
use lance_table::format::{Fragment, RowDatasetVersionSequence};
use lance_table::rowids::RowIdSequence;

use super::{Snapshot, fragment_of};
use crate::Result;
use crate::base::error::required;

impl Snapshot {
    /// The id, the version of creation and that of the last update, each for all of a fragment's rows.
    async fn lineage(&self, id: u32) -> Result<[Vec<u64>; 3]> {
        let versions = async |kind| {
            let stored = load_row_version_sequence(&self.dataset, self.fragment(id)?, kind).await?;
            let rows = self.size(id)?.rows as usize;
            // Lance reads a fragment without any so.
            Result::Ok(stored.map_or_else(|| vec![1; rows], |stored| stored.versions().collect()))
        };
        let ids = self.row_ids(id).await?.iter().collect();
        Ok([ids, versions(RowVersionKind::CreatedAt).await?, versions(RowVersionKind::LastUpdatedAt).await?])
    }

    /// `fragments` hold, in order, the unchanged rows that this version has at `addresses`.
    pub async fn carry_lineage(&self, mut addresses: &[u64], fragments: Vec<&mut Fragment>) -> Result<()> {
        let mut old = HashMap::new();
        for id in addresses.iter().map(|address| fragment_of(*address)) {
            if let std::collections::hash_map::Entry::Vacant(entry) = old.entry(id) {
                entry.insert(self.lineage(id).await?);
            }
        }
        for fragment in fragments {
            let own = required(addresses.split_off(..required(fragment.physical_rows)?))?;
            let column = |which: usize| -> Result<Vec<u64>> {
                let of =
                    |address: &u64| old[&fragment_of(*address)][which].get(*address as u32 as usize).copied();
                required(own.iter().map(of).collect())
            };
            let lineage = RowLineage {
                row_ids: RowIdSequence::try_from_iter(column(0)?)?,
                created_at: RowDatasetVersionSequence::from_versions(&column(1)?),
                last_updated_at: RowDatasetVersionSequence::from_versions(&column(2)?),
            };
            Box::pin(place_row_lineage(&self.dataset, &lineage)).await?.apply(fragment);
        }
        Ok(())
    }
}
