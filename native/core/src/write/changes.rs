//! The operations of writes that delete or update rows, or add columns beside their rows.

use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::transaction::{Operation, UpdateMode};
use lance_table::format::Fragment;
use roaring::RoaringTreemap;

use super::columns::Rewritten;
use crate::Result;
use crate::table::Snapshot;

pub struct Changes {
    pub deleted: RoaringTreemap,
    pub new: Vec<Fragment>,
    pub rewritten: Vec<Rewritten>,
}

impl Changes {
    /// The fragments that have lost rows and keep some, and the ids of those that keep none.
    async fn deletions(&self, snapshot: &Snapshot) -> Result<(Vec<Fragment>, Vec<u64>)> {
        let (mut writes, mut emptied) = (Vec::new(), Vec::new());
        for (id, rows) in self.deleted.bitmaps() {
            match rows.len() == u64::from(snapshot.size(id)?.live) {
                true => emptied.push(u64::from(id)),
                false => writes.push(snapshot.without_rows(snapshot.fragment(id)?.clone(), rows.clone())),
            }
        }
        Ok((stream::iter(writes).buffered(32).try_collect().await?, emptied))
    }

    /// `assigned` are the columns of `rewritten`.
    pub async fn operation(self, snapshot: &Snapshot, assigned: &[String]) -> Result<Operation> {
        let (thinned, emptied) = self.deletions(snapshot).await?;
        let is_in_place = !self.rewritten.is_empty();
        if !is_in_place && self.new.is_empty() {
            let predicate = "rows chosen by address".to_string();
            return Ok(Operation::Delete {
                updated_fragments: thinned,
                deleted_fragment_ids: emptied,
                predicate,
            });
        }
        let mut set = snapshot.schema().clone();
        set.fields.retain(|field| is_in_place && assigned.contains(&field.name));
        let mut operation = Rewritten::update(self.rewritten, set.field_ids());
        if let Operation::Update {
            removed_fragment_ids,
            updated_fragments,
            new_fragments,
            fields_for_preserving_frag_bitmap,
            update_mode,
            updated_fragment_offsets,
            ..
        } = &mut operation
        {
            (*removed_fragment_ids, *new_fragments) = (emptied, self.new);
            let rewritten = updated_fragments.len();
            for fragment in thinned {
                match updated_fragments[..rewritten].binary_search_by_key(&fragment.id, |own| own.id) {
                    Ok(at) => updated_fragments[at].deletion_file = fragment.deletion_file,
                    Err(_) => updated_fragments.push(fragment),
                }
            }
            // Any column may have changed, so no index may claim the new fragments.
            *fields_for_preserving_frag_bitmap =
                snapshot.schema().field_ids().into_iter().map(|id| id as u32).collect();
            if !is_in_place {
                (*update_mode, *updated_fragment_offsets) = (Some(UpdateMode::RewriteRows), None);
            }
        }
        Ok(operation)
    }

    /// Only a merge can add columns. It must list every fragment, so an emptied one stays until OPTIMIZE.
    pub async fn merge(&self, snapshot: &Snapshot, widened: &Snapshot) -> Result<Operation> {
        let mut fragments = snapshot.stored_fragments().to_vec();
        for (id, rows) in self.deleted.bitmaps() {
            if let Ok(at) = fragments.binary_search_by_key(&u64::from(id), |own| own.id) {
                fragments[at] = snapshot.without_rows(fragments[at].clone(), rows.clone()).await?;
            }
        }
        fragments.extend(self.new.iter().map(|fragment| Fragment { id: 0, ..fragment.clone() }));
        Ok(Operation::Merge { fragments, schema: widened.schema().clone(), preserves_nullability: true })
    }
}
