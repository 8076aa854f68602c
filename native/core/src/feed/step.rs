//! What one commit did, as far as two manifests tell.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lance::dataset::transaction::{Operation, Transaction};
use lance_core::datatypes::Field as StoredField;
use lance_table::format::Fragment;

use super::names::Names;
use crate::proto::step::Side;
use crate::proto::{Field, Slice, Step};
use crate::table::Snapshot;
use crate::table::history::{OPERATION, STORE_VECTORS, property};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Inserts,
    Deletes,
    Both,
}

pub struct PlannedPiece {
    pub slice: Slice,
    pub compared: Vec<Field>,
    pub effect: Effect,
    /// A guess at what the whole slice reads.
    pub bytes: u64,
}

impl PlannedPiece {
    pub fn rows(&self) -> u64 {
        u64::from(self.slice.end - self.slice.start)
    }
}

pub struct Planned {
    /// Without pieces.
    pub step: Step,
    pub version: u64,
    pub written_at: u64,
    /// By fragment id.
    pub pieces: Vec<PlannedPiece>,
}

/// Whether a fragment's id means the same rows in both versions. Old releases used ids again after an overwrite.
pub fn is_shared(before: &Snapshot, after: &Snapshot, id: u32, replaces: bool) -> bool {
    let (Ok(old), Ok(new)) = (before.fragment(id), after.fragment(id)) else { return false };
    let has_old_file = || new.files.iter().any(|file| old.files.iter().any(|own| own.path == file.path));
    before.size(id).map(|size| size.rows).ok() == after.size(id).map(|size| size.rows).ok()
        && (!replaces || has_old_file())
}

/// Where a column's values lie in a fragment: for each of its fields, its path in the column and a file.
fn sources<'a>(
    field: &'a StoredField,
    path: &[&'a str],
    fragment: &'a Fragment,
) -> Vec<(Vec<&'a str>, i32, &'a str)> {
    let files = fragment.referenced_lance_files().filter(|file| file.fields.contains(&field.id));
    let own = files.map(|file| (path.to_vec(), field.id, file.path.as_str()));
    own.chain(
        field.children.iter().flat_map(|child| sources(child, &[path, &[&child.name]].concat(), fragment)),
    )
    .collect()
}

struct Version {
    snapshot: Arc<Snapshot>,
    names: BTreeMap<String, String>,
}

impl Version {
    fn side(&self) -> Side {
        Side {
            version: self.snapshot.version(),
            written_at: self.snapshot.table.written_at,
            names: self.names.clone(),
        }
    }

    fn sources(&self, column: &Field, id: u32) -> Vec<(Vec<&str>, i32, &str)> {
        let stored =
            self.snapshot.schema().fields.iter().find(|own| self.names.get(&column.name) == Some(&own.name));
        stored
            .zip(self.snapshot.fragment(id).ok())
            .map_or(Vec::new(), |(field, fragment)| sources(field, &[], fragment))
    }
}

impl Planned {
    pub async fn of(
        before: Option<Arc<Snapshot>>,
        after: Arc<Snapshot>,
        transaction: Option<Transaction>,
        names: &Names,
    ) -> Result<Self> {
        let (version, written_at) = (after.version(), after.table.written_at);
        let operation = transaction
            .as_ref()
            .map(|own| &own.operation)
            .filter(|own| !matches!(own, Operation::Unknown { .. }));
        let only_moves = matches!(operation, Some(Operation::Rewrite { .. }))
            || transaction.as_ref().and_then(|own| property(own, OPERATION)) == Some(STORE_VECTORS);
        if before.is_some() && only_moves {
            return Ok(Self { step: Step::default(), version, written_at, pieces: Vec::new() });
        }
        let replaces =
            matches!(operation, None | Some(Operation::Overwrite { .. } | Operation::Restore { .. }));
        let after = Version { names: names.within(&after).await?, snapshot: after };
        let before = match before {
            Some(snapshot) => Some(Version { names: names.within(&snapshot).await?, snapshot }),
            None => None,
        };
        let ids: BTreeSet<_> =
            before.iter().chain([&after]).flat_map(|own| own.snapshot.fragment_ids()).collect();
        let mut pieces: Vec<_> = ids
            .into_iter()
            .filter_map(|id| piece(before.as_ref(), &after, id, replaces, &names.columns))
            .collect();
        // A restore may bring some rows of a fragment back as it takes others.
        if matches!(operation, Some(Operation::Restore { .. })) {
            let stay = pieces.iter_mut().filter(|own| {
                own.effect == Effect::Deletes && after.snapshot.has_fragment(own.slice.fragment)
            });
            stay.for_each(|own| own.effect = Effect::Both);
        }
        let does = |other: Effect| pieces.iter().any(|piece| piece.effect != other);
        if operation.is_none() && does(Effect::Inserts) && does(Effect::Deletes) {
            return Err(Error::invalid(format!(
                "version {version} does not record whether it changed rows or only compacted them; the first usable version is {} or a later one",
                version + 1
            )));
        }
        let step = Step {
            before: before.map(|own| own.side()),
            after: Some(after.side()),
            pieces: Vec::new(),
            replaces,
        };
        Ok(Self { step, version, written_at, pieces })
    }

    pub fn only(&self, effect: Effect) -> bool {
        self.pieces.iter().all(|piece| piece.effect == effect)
    }
}

/// `None` if the commit left this fragment as it was.
fn piece(
    before: Option<&Version>,
    after: &Version,
    id: u32,
    replaces: bool,
    columns: &[Field],
) -> Option<PlannedPiece> {
    let size = |own: &Version| own.snapshot.size(id).ok();
    let (old, new) = (before.and_then(size), size(after));
    let (rows, bytes) =
        old.iter().chain(&new).fold((0, 0), |(rows, bytes), size| (size.rows.max(rows), bytes + size.bytes));
    let slice = Slice { fragment: id, start: 0, end: rows };
    let (old_rows, new_rows) = (old.map_or(0, |size| size.live), new.map_or(0, |size| size.live));
    let Some(before) = before.filter(|before| is_shared(&before.snapshot, &after.snapshot, id, replaces))
    else {
        let effect = match (old_rows, new_rows) {
            (0, 0) => return None,
            (0, _) => Effect::Inserts,
            (_, 0) => Effect::Deletes,
            _ => Effect::Both,
        };
        return Some(PlannedPiece { slice, compared: Vec::new(), effect, bytes });
    };
    let compared: Vec<_> = columns
        .iter()
        .filter(|column| before.sources(column, id) != after.sources(column, id))
        .cloned()
        .collect();
    let deletions = |own: &Version| Some(own.snapshot.fragment(id).ok()?.deletion_file.as_ref()?.id);
    if !compared.is_empty() {
        return Some(PlannedPiece { slice, compared, effect: Effect::Both, bytes });
    }
    let effect = if new_rows > old_rows { Effect::Both } else { Effect::Deletes };
    let bytes = bytes / u64::from(rows.max(1)) / 2 * u64::from(old_rows.abs_diff(new_rows));
    (deletions(before) != deletions(after) || old_rows != new_rows).then_some(PlannedPiece {
        slice,
        compared,
        effect,
        bytes,
    })
}
