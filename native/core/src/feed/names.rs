//! Finds the reader's columns in older versions. One that a version lacks is NULL there.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance::dataset::transaction::Operation;
use lance_core::datatypes::Field as StoredField;

use crate::proto::Field;
use crate::table::Snapshot;
use crate::table::history::transaction_at;
use crate::{Error, Result};

pub struct Names {
    last: Arc<Snapshot>,
    pub columns: Vec<Field>,
    /// By field id and old name.
    renamed: tokio::sync::Mutex<BTreeMap<(i32, String), bool>>,
}

fn stored<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a StoredField> {
    snapshot.schema().fields.iter().find(|field| field.name == name)
}

impl Names {
    pub fn new(last: Arc<Snapshot>, columns: Vec<Field>) -> Self {
        Self { last, columns, renamed: Default::default() }
    }

    /// The version's name for each column that it has.
    pub async fn within(&self, snapshot: &Snapshot) -> Result<BTreeMap<String, String>> {
        let mut names = BTreeMap::new();
        for column in &self.columns {
            let id = stored(&self.last, &column.name).map(|field| field.id);
            let name = match snapshot.schema().fields.iter().find(|old| Some(old.id) == id) {
                Some(old) if old.name != column.name && self.was_renamed(snapshot, old).await? => &old.name,
                _ => &column.name,
            };
            let old = snapshot.fields.iter().find(|old| old.name == *name);
            if old.map_or(!column.nullable, |old| !old.reads_as(column)) {
                return Err(Error::invalid(format!(
                    "column '{}' is of another type in version {}, so the changes cannot go across that; end them before the change of type, or start after it",
                    column.name,
                    snapshot.version()
                )));
            }
            names.extend(old.map(|old| (column.name.clone(), old.name.clone())));
        }
        Ok(names)
    }

    /// An overwrite gives old ids to new columns, so the commit that changed the name decides.
    async fn was_renamed(&self, snapshot: &Snapshot, old: &StoredField) -> Result<bool> {
        let (mut known, key) = (self.renamed.lock().await, (old.id, old.name.clone()));
        let mut versions = snapshot.version() + 1..=self.last.version();
        while !known.contains_key(&key)
            && let Some(version) = versions.next()
        {
            let Some(later) = self.last.at(version).await? else { break };
            if later.schema().field_by_id(old.id).is_none_or(|field| field.name != old.name) {
                let operation = transaction_at(&later, version).await?.map(|own| own.operation);
                let files = snapshot.data_files();
                let shares_files = later.data_files().keys().any(|file| files.contains_key(file));
                let is_kept = later.schema().field_by_id(old.id).is_some();
                known.insert(
                    key.clone(),
                    is_kept && (matches!(operation, Some(Operation::Project { .. })) || shares_files),
                );
            }
        }
        Ok(known.get(&key).copied().unwrap_or(false))
    }
}
