//! Commits built segments on top of the very version that they were checked against.
//!
//! Lance's own commit is not safe with either handle: the building one misses a column rewritten
//! in place, and a reopened one brings a dropped index back.

use std::collections::HashSet;
use std::sync::Arc;

use lance::dataset::transaction::Operation;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use super::Index;
use super::definition::refuse_rival;
use crate::base::error::required;
use crate::segment::{covered, predates_sound_coverage};
use crate::table::history::operations_since;
use crate::table::indexes::Definition;
use crate::table::{Isolation, Snapshot, Transaction, on_latest};
use crate::{Error, Result};

pub struct Change<'a> {
    /// The version that was built on, and the index as it was then. A new one has no segments.
    pub base: &'a Index,
    pub name: &'a str,
    pub definition: &'a Definition,
    pub built: Vec<IndexMetadata>,
    /// Drop every segment that the index has. Otherwise only those that the new ones supersede.
    pub replaces_all: bool,
}

#[derive(Debug, Default)]
pub struct Achieved {
    pub fragments: u64,
    /// Those of `fragments` that the index did not cover before.
    pub newly_covered: u64,
    pub segments: u64,
    pub warnings: Vec<String>,
}

impl Change<'_> {
    /// `None` if a rival changed the same segments in a way that calls for a new plan.
    pub async fn commit(&self) -> Result<Option<Achieved>> {
        on_latest(&self.base.snapshot.table, |latest| Box::pin(self.attempt(latest))).await
    }

    async fn attempt(&self, latest: Arc<Snapshot>) -> Result<Option<Option<Achieved>>> {
        // Lance would work out the new segments' coverage too, and panics on full-text ones.
        if predates_sound_coverage(&latest) {
            return swap_segments(&latest, Vec::new(), Vec::new()).await.map(|_| None);
        }
        self.definition.column(&latest)?;
        if self.replaces_all {
            refuse_rival(&latest, self.name, self.definition).await?;
        }
        let current = Index::find(&latest, &self.base.name).await?;
        self.check_identity(current.as_ref()).await?;
        let current = current.map(|index| index.segments).unwrap_or_default();
        let (new_indices, planned) = (self.still_valid(&latest).await?, fragments_of(&self.built));
        let achieved = fragments_of(&new_indices);
        let Some(removed_indices) = self.superseded(&latest, &current, &achieved, &planned) else {
            return Ok(Some(None));
        };
        if achieved.is_empty() && !planned.is_empty() {
            return Err(Error::conflict(format!(
                "every fragment that index '{}' was built on was compacted, rewritten or deleted meanwhile; nothing was committed, so run the statement again",
                self.name
            )));
        }
        let lost = planned.len() - achieved.len();
        let warning = format!(
            "index '{}' leaves out {lost} fragments that were compacted, rewritten or deleted during its build; REFRESH INDEX covers their rows",
            self.name
        );
        let outcome = Achieved {
            fragments: achieved.len(),
            newly_covered: achieved.difference_len(&fragments_of(&current)),
            segments: new_indices.len() as u64,
            warnings: (lost > 0).then_some(warning).into_iter().collect(),
        };
        Ok(swap_segments(&latest, new_indices, removed_indices).await?.then_some(Some(outcome)))
    }

    /// Fails unless the index is still the one that was planned on.
    async fn check_identity(&self, current: Option<&Index>) -> Result<()> {
        let changed = |how: &str| {
            Err(Error::conflict(format!(
                "index '{}' was {how} during this build; nothing was committed",
                self.name
            )))
        };
        let before: HashSet<_> = self.base.segments.iter().map(|segment| segment.uuid).collect();
        let current = match (current, before.is_empty()) {
            (None, true) => return Ok(()),
            (None, false) => return changed("dropped"),
            (Some(_), true) => return changed("created by someone else"),
            (Some(current), false) => current,
        };
        if current.segments.iter().any(|segment| before.contains(&segment.uuid)) {
            return Ok(());
        }
        // Compaction and a rival refresh also give new segments, but never leave the index without.
        let named =
            |segments: &[IndexMetadata]| segments.iter().any(|segment| segment.name == self.base.name);
        let drops = |operation: &Operation| match operation {
            Operation::CreateIndex { new_indices, removed_indices } => {
                named(removed_indices) && !named(new_indices)
            }
            other => matches!(other, Operation::Overwrite { .. }),
        };
        let was_dropped = operations_since(self.base.snapshot.version(), &current.snapshot)
            .await?
            .iter()
            .flatten()
            .any(drops);
        if was_dropped || Definition::of(current).await.ok() != Definition::of(self.base).await.ok() {
            return changed("created anew");
        }
        Ok(())
    }

    /// The built segments, covering only fragments whose indexed values are still what was read, and to
    /// which no restore has brought rows back.
    async fn still_valid(&self, latest: &Snapshot) -> Result<Vec<IndexMetadata>> {
        let base = &self.base.snapshot;
        let ids = base.schema().project_by_ids(&[self.definition.field_id], true).field_ids();
        let leaves: Vec<_> = ids
            .into_iter()
            .filter(|id| {
                base.schema()
                    .field_by_id(*id)
                    .is_some_and(|field| field.children.is_empty() || *id == self.definition.field_id)
            })
            .collect();
        let values = |snapshot: &Snapshot, id: u32| {
            let fragment = snapshot.fragment(id).ok()?;
            let files =
                fragment.files.iter().filter(|file| file.fields.iter().any(|field| leaves.contains(field)));
            Some((files.map(|file| file.path.clone()).collect::<Vec<_>>(), fragment.overlays.clone()))
        };
        let mut segments = Vec::new();
        for segment in &self.built {
            let planned = required(segment.fragment_bitmap.as_ref())?;
            let mut valid = RoaringBitmap::new();
            for id in planned.iter().filter(|id| values(latest, *id) == values(base, *id)) {
                if !has_regained_rows(base, latest, id).await? {
                    valid.insert(id);
                }
            }
            if planned.is_empty() || !valid.is_empty() {
                segments.push(IndexMetadata {
                    name: self.name.to_string(),
                    fragment_bitmap: Some(valid),
                    ..segment.clone()
                });
            }
        }
        Ok(segments)
    }

    /// The segments to remove. `None` if one would be half replaced: plain Lance would then find
    /// the same rows twice.
    fn superseded(
        &self,
        latest: &Snapshot,
        current: &[IndexMetadata],
        achieved: &RoaringBitmap,
        planned: &RoaringBitmap,
    ) -> Option<Vec<IndexMetadata>> {
        if self.replaces_all {
            return Some(current.to_vec());
        }
        let rebuilt =
            self.base.segments.iter().filter(|segment| {
                covered(&self.base.snapshot, segment).iter().any(|id| planned.contains(*id))
            });
        let rebuilt: HashSet<_> = rebuilt.map(|segment| segment.uuid).collect();
        if current.iter().filter(|segment| rebuilt.contains(&segment.uuid)).count() < rebuilt.len() {
            return None;
        }
        let mut removed = Vec::new();
        for segment in current {
            let fragments = covered(latest, segment);
            match fragments.iter().filter(|id| achieved.contains(**id)).count() {
                replaced if replaced == fragments.len() => removed.push(segment.clone()),
                0 if !rebuilt.contains(&segment.uuid) => {}
                _ => return None,
            }
        }
        Some(removed)
    }
}

async fn has_regained_rows(base: &Snapshot, latest: &Snapshot, id: u32) -> Result<bool> {
    if base.rows_key(id)? == latest.rows_key(id)? {
        return Ok(false);
    }
    let uncounted = Default::default();
    let (before, now) = (base.deleted(id, &uncounted).await?, latest.deleted(id, &uncounted).await?);
    Ok(before.is_some_and(|before| now.is_none_or(|now| !before.is_subset(&now))))
}

/// Commits on top of `checked` and no later version. False if another writer was first.
pub async fn swap_segments(
    checked: &Arc<Snapshot>,
    new_indices: Vec<IndexMetadata>,
    removed_indices: Vec<IndexMetadata>,
) -> Result<bool> {
    let operation = Operation::CreateIndex { new_indices, removed_indices };
    Transaction::on(checked, Isolation::Exact).commit_unless_overtaken(operation).await
}

fn fragments_of(segments: &[IndexMetadata]) -> RoaringBitmap {
    segments.iter().flat_map(|segment| segment.fragment_bitmap.iter().flatten()).collect()
}
