//! From a table as a plan knows it, which may be long ago, to the version that a statement works on.

use super::changes::STREAM_OPTIONS;
use super::{load_table, locate, locate_branch, unreachable};
use crate::base::error::{Kind, required};
use crate::base::options::Options;
use crate::proto::{Field, LoadTable, Name, ResolveTable, TableRef};
use crate::table::storage::settings::{self, COMMON_KEYS};
use crate::table::{Snapshot, place};
use crate::{Error, Result};

/// What a scan understands or refuses itself, and `catalog`, which only says where a path's options are.
const READ_OPTIONS: [&str; 22] = [
    "readChangeFeed",
    "readChangeData",
    "startingVersion",
    "startingTimestamp",
    "endingVersion",
    "endingTimestamp",
    "version",
    "versionAsOf",
    "timestampAsOf",
    "branch",
    "batch_size",
    "pushDownFilters",
    "topN_push_down",
    "use_scalar_index",
    "fts.distributed_topn",
    "catalog",
    "executor_credential_refresh",
    "nearest",
    "fullTextQuery",
    "index_cache_size",
    "metadata_cache_size",
    "block_size",
];

impl ResolveTable {
    /// The name with this read's or write's options. Of those that it was loaded with, storage keys remain.
    pub fn name_with_options(&self) -> Result<Name> {
        let mut name = required(self.name.clone())?;
        name.options.retain(|key, _| settings::is_key(key));
        name.options.extend(self.options.clone());
        Ok(name)
    }
}

pub async fn resolve_read(request: ResolveTable) -> Result<TableRef> {
    let name = &request.name_with_options()?;
    let mut options = own_options("read options", name)?;
    READ_OPTIONS.into_iter().chain(STREAM_OPTIONS).for_each(|known| drop(options.text(known)));
    let path = options.text("path");
    options.finish_among(&COMMON_KEYS)?;
    let table = resolve(&request).await?;
    require_same_place(name, &table, path.as_deref()).await?;
    Ok(table)
}

/// The options of a read or a write, without those that are the object store's.
pub fn own_options(owner: &str, name: &Name) -> Result<Options> {
    Options::new(owner, name.options.iter().filter(|(key, _)| !settings::is_key(key)))
}

/// The version that the statement has pinned already, or else the latest, of what the name means now.
pub async fn resolve(request: &ResolveTable) -> Result<TableRef> {
    let loaded = required(request.table.as_ref())?;
    let table = if loaded.historical {
        loaded.clone()
    } else if loaded.no_access.is_some() {
        as_pinned(unreachable::refresh(loaded.clone()).await?, &request.pinned)
    } else {
        let load = LoadTable { name: Some(request.name_with_options()?), ..LoadTable::default() };
        as_pinned(required(load_table(load).await?.table)?, &request.pinned)
    };
    let fields = match table.no_access {
        Some(_) => unreachable::fields(&table).await?,
        None => Snapshot::open(&table).await?.fields.clone(),
    };
    require_fit(&request.fields, &fields)?;
    Ok(table)
}

pub fn as_pinned(latest: TableRef, pinned: &[TableRef]) -> TableRef {
    match pinned.iter().find(|pinned| pinned.place == latest.place) {
        Some(pinned) => TableRef { version: pinned.version, written_at: pinned.written_at, ..latest },
        None => latest,
    }
}

/// A column that is gone fails only the reads that want it. One that changed would be misread.
fn require_fit(known: &[Field], current: &[Field]) -> Result<()> {
    let changed = |known: &&Field| current.iter().any(|now| now.name == known.name && !now.reads_as(known));
    match known.iter().find(changed) {
        Some(field) => Err(Error::conflict(format!(
            "the type of column '{}' has changed since this DataFrame or view was made; make it again",
            field.name
        ))),
        None => Ok(()),
    }
}

/// Refuses a `path` or a LOCATION that is not where the named table is.
pub async fn require_same_place(name: &Name, table: &TableRef, path: Option<&str>) -> Result<()> {
    let Some(path) = path.filter(|_| table.no_access.is_none()) else { return Ok(()) };
    let path = if path.contains('/') { path.to_string() } else { format!("./{path}") };
    let uri = locate(&Name { location: path, ..name.clone() }).await?.uri;
    if uri == table.uri || place(&TableRef { uri, ..table.clone() }).await? == place(table).await? {
        return Ok(());
    }
    Err(Error::invalid("the table is not at that path or LOCATION, and cannot move; leave it out"))
}

/// Refuses to commit to a table that its name no longer leads to: nobody would see the rows.
pub async fn require_named(name: &Name, table: &TableRef) -> Result<()> {
    match locate_branch(name).await {
        Ok(now) if place(&now).await? == place(table).await? => Ok(()),
        Err(error) if error.kind != Kind::NoTable => Err(error),
        _ => Err(Error::conflict("the table was dropped, or dropped and created again")),
    }
}
