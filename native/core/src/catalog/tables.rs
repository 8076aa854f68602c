//! Finding, declaring and dropping tables.

use std::collections::HashMap;
use std::sync::Arc;

use lance_namespace::models::{
    DeclareTableRequest, DeregisterTableRequest, DropTableRequest, RegisterTableRequest, RenameTableRequest,
};
use prost::Message;

use super::Namespace;
use crate::cache::{Key, Weigh};
use crate::error::{Kind, required};
use crate::metrics::Metrics;
use crate::options::Options;
use crate::proto::{Drop, LoadTable, Name, RenameTable, TableInfo, TableRef};
use crate::runtime::runtime;
use crate::table::{Snapshot, storage};
use crate::{Error, Result, remote};

const BRANCH_PREFIX: &str = "branch_";
const LISTING: &str = "__manifest";
/// Hides a folder at the root of a directory catalog, where any folder `<name>.lance` is a table.
const DROPPED_MARKER: &str = ".lance-deregistered";

/// A last part with a slash is a path, whatever the current namespace is.
pub fn path_of(name: &Name) -> Option<&String> {
    name.parts.last().filter(|last| last.contains('/'))
}

fn reference(
    namespace: &Namespace,
    name: &Name,
    location: &str,
    vended: Option<HashMap<String, String>>,
    managed: Option<bool>,
) -> Result<TableRef> {
    let uri = storage::normalise(location)?;
    let mut storage = namespace.storage(&uri, &name.options);
    let vended = vended.unwrap_or_default();
    let expires = vended.contains_key(storage::EXPIRY);
    if !expires && !namespace.is_directory {
        storage.extend(vended);
    }
    let managed_versioning = managed.unwrap_or(false);
    let origin =
        (expires || managed_versioning).then(|| Name { options: Default::default(), ..name.clone() });
    Ok(TableRef { uri, storage, origin, managed_versioning, ..TableRef::default() })
}

/// Where a table is. For a path, that says nothing of whether it exists.
pub async fn locate(name: &Name) -> Result<TableRef> {
    let namespace = Namespace::connect(name).await?;
    if let Some(path) = path_of(name) {
        return reference(&namespace, name, path, None, None);
    }
    if namespace.is_paths_only() || namespace.check_name(&name.parts).is_err() {
        return Err(Error::new(Kind::NoTable, format!("there is no table {}", name.parts.join("."))));
    }
    let ask = || async {
        let found = namespace.describe_table(&name.parts).await?;
        let location = required(found.location)?;
        reference(&namespace, name, &location, found.storage_options, found.managed_versioning)
    };
    let Some(listing) = listing(&namespace, name).await else { return ask().await };
    let key = Key::of((listing.key, name.encode_to_vec()));
    Ok(TableRef::clone(&*runtime()?.cache.load(key, &Metrics::default(), ask).await?))
}

impl Weigh for TableRef {
    fn bytes(&self) -> usize {
        4 * self.encoded_len()
    }
}

/// The latest version of a directory catalog's own table, if that alone says where `name` is.
/// Searching it costs more than most searches do, so a place is remembered for as long as it stands.
async fn listing(namespace: &Namespace, name: &Name) -> Option<Arc<Snapshot>> {
    if !namespace.is_directory || namespace.id(&name.parts).len() < 2 {
        return None;
    }
    let uri = format!("{}/{LISTING}", namespace.root().ok()?);
    let storage = namespace.storage(&uri, &Default::default());
    Snapshot::latest(&TableRef { uri, storage, ..TableRef::default() }).await.ok()
}

/// Also finds `table.branch_<name>`, unless a real table has that name.
async fn locate_branch(name: &Name) -> Result<TableRef> {
    let located = locate(name).await;
    let branch =
        name.parts.split_last().and_then(|(last, table)| Some((last.strip_prefix(BRANCH_PREFIX)?, table)));
    match (located, branch) {
        (Err(error), Some((branch, table))) if error.kind == Kind::NoTable && !table.is_empty() => {
            let table = locate(&Name { parts: table.to_vec(), ..name.clone() }).await?;
            Ok(TableRef { branch: Some(branch.to_string()), ..table })
        }
        (located, _) => located,
    }
}

pub async fn load_table(request: LoadTable) -> Result<TableInfo> {
    let name = required(request.name)?;
    let mut options = Options::new("read options", &name.options)?;
    let mut table = locate_branch(&name).await?;
    let version = request.version.or(options.text("version")).or(options.text("versionAsOf"));
    let branch = options.text("branch");
    if version.is_some() && (branch.is_some() || request.timestamp_micros.is_some()) {
        return Err(options.error("give 'version' alone, not both it and 'branch' or 'timestampAsOf'"));
    }
    table.branch = branch.or(table.branch);
    table.historical = version.is_some() || request.timestamp_micros.is_some() || table.branch.is_some();
    let latest = match remote::open(&table).await {
        Err(cause) if request.timestamp_micros.is_none() => {
            return Box::pin(remote::describe(&name, table, version.as_deref(), cause)).await;
        }
        opened => opened?,
    };
    let snapshot = match (version, request.timestamp_micros) {
        (Some(version), _) => at_version(&latest, &table, version.trim()).await?,
        (None, Some(micros)) => at_time(&latest, &table, micros).await?,
        (None, None) => latest,
    };
    Ok(snapshot.info(table.historical))
}

async fn at_version(latest: &Snapshot, table: &TableRef, version: &str) -> Result<Arc<Snapshot>> {
    match version.parse::<i64>() {
        Ok(number) if number < 1 => {
            Err(Error::invalid(format!("there is no version {number}; versions start at 1")))
        }
        Ok(number) => Snapshot::open(&TableRef { version: number as u64, ..table.clone() }).await,
        Err(_) => {
            let tag = latest.dataset.tags().get(version).await?;
            Snapshot::open(&TableRef { version: tag.version, branch: tag.branch, ..table.clone() }).await
        }
    }
}

async fn at_time(latest: &Snapshot, table: &TableRef, micros: i64) -> Result<Arc<Snapshot>> {
    let versions = latest.dataset.versions().await?;
    let then = versions
        .iter()
        .filter(|version| version.timestamp.timestamp_micros() <= micros)
        .map(|version| version.version)
        .max();
    let Some(version) = then else {
        let oldest = required(versions.iter().map(|version| version.timestamp).min())?;
        return Err(Error::invalid(format!(
            "the table has no version that early; its oldest is from {oldest}"
        )));
    };
    Snapshot::open(&TableRef { version, ..table.clone() }).await
}

/// Makes a catalog entry for a new table. Returns where it goes, and whether an entry was made.
pub async fn declare(name: &Name, location: Option<&str>) -> Result<(TableRef, bool)> {
    if path_of(name).is_some() {
        let table = locate(name).await?;
        storage::require_hard_links(&table.uri)?;
        return Ok((table, false));
    }
    let namespace = Namespace::connect(name).await?;
    let client = namespace.client()?;
    if namespace.is_directory {
        storage::require_hard_links(&namespace.root()?)?;
    }
    namespace.check_name(&name.parts)?;
    let (_, parent) = required(name.parts.split_last())?;
    super::describe_namespace(Name { parts: parent.to_vec(), ..name.clone() }).await?;
    let id = Some(namespace.id(&name.parts));
    if let Some(folder) = root_folder(&namespace, name)? {
        let (store, path) = storage::folder(&folder).await?;
        let marker = path.join(DROPPED_MARKER);
        // The name has only this one place, so a dropped table is either taken back or removed.
        match (store.exists(&marker).await?, location.map(storage::normalise).transpose()?) {
            (true, None) => delete_files(&folder).await?,
            (true, Some(location)) if location.trim_start_matches("file://") == folder.uri => {
                store.delete(&marker).await?
            }
            _ => {}
        }
    }
    if let Some(location) = location {
        let location = registered_location(&namespace, location)?;
        client.register_table(RegisterTableRequest { id, location, ..Default::default() }).await?;
        return Ok((locate(name).await?, true));
    }
    match client
        .declare_table(DeclareTableRequest { id, vend_credentials: Some(true), ..Default::default() })
        .await
        .map_err(Error::from)
    {
        Ok(made) => Ok((
            reference(
                &namespace,
                name,
                &required(made.location)?,
                made.storage_options,
                made.managed_versioning,
            )?,
            true,
        )),
        // Left by a write that died, or made by one that still runs. The first commit decides.
        Err(error) if error.kind == Kind::TableExists => Ok((locate(name).await?, false)),
        Err(error) => Err(error),
    }
}

/// Where a table at the root of a directory catalog is. `None` for any other name.
fn root_folder(namespace: &Namespace, name: &Name) -> Result<Option<TableRef>> {
    match &namespace.id(&name.parts)[..] {
        [table] if namespace.is_directory => {
            reference(namespace, name, &format!("{}/{table}.lance", namespace.root()?), None, None).map(Some)
        }
        _ => Ok(None),
    }
}

/// A directory catalog keeps locations relative to its root.
fn registered_location(namespace: &Namespace, location: &str) -> Result<String> {
    let location = storage::normalise(location)?;
    if !namespace.is_directory {
        return Ok(location);
    }
    let root = namespace.root()?;
    let plain = |uri: &str| uri.trim_start_matches("file://").to_string();
    let inside = plain(&location).strip_prefix(&format!("{}/", plain(&root))).map(str::to_string);
    inside.ok_or_else(|| {
        Error::invalid(format!(
            "a dir catalog holds only tables under its root, {}; name any other table by its path",
            storage::printable(&root)
        ))
    })
}

/// Removes the entry made for a table whose first write failed, unless another writer filled it.
/// An entry that only `registered` an existing table always goes.
pub async fn undeclare(name: &Name, table: &TableRef, registered: bool) -> Result<()> {
    match Snapshot::latest(table).await {
        Ok(_) if registered => deregister(&*Namespace::connect(name).await?, name).await,
        Err(error) if error.kind == Kind::NoTable => {
            deregister(&*Namespace::connect(name).await?, name).await?;
            let (store, folder) = storage::folder(table).await?;
            // Only the marker goes: a rival's files may be on their way to a commit.
            let _ = store.delete(&folder.join(".lance-reserved")).await;
            Ok(())
        }
        other => other.map(drop),
    }
}

async fn deregister(namespace: &Namespace, name: &Name) -> Result<()> {
    let request = DeregisterTableRequest { id: Some(namespace.id(&name.parts)), ..Default::default() };
    namespace.client()?.deregister_table(request).await?;
    Ok(())
}

async fn delete_files(table: &TableRef) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
    lance::dataset::validate_dataset_root_for_drop(&store, &folder).await?;
    Ok(store.remove_dir_all(folder).await?)
}

pub async fn drop_table(request: Drop) -> Result<()> {
    let name = required(request.name)?;
    let table = locate(&name).await?;
    if path_of(&name).is_some() {
        Snapshot::latest(&table).await?;
        return delete_files(&table).await;
    }
    let namespace = Namespace::connect(&name).await?;
    let removed = match request.thorough {
        true => namespace
            .client()?
            .drop_table(DropTableRequest { id: Some(namespace.id(&name.parts)), ..Default::default() })
            .await
            .map(drop)
            .map_err(Error::from),
        false => deregister(&namespace, &name).await,
    };
    // A folder at the root is a table with or without an entry in the catalog's manifest.
    if root_folder(&namespace, &name)?.is_none() {
        return removed;
    }
    match (removed, request.thorough) {
        (Err(error), _) if error.kind != Kind::NoTable => Err(error),
        (Ok(()), true) => Ok(()),
        (Err(_), true) => delete_files(&table).await,
        (_, false) => {
            let (store, folder) = storage::folder(&table).await?;
            Ok(store.put(&folder.join(DROPPED_MARKER), b"").await.map(drop)?)
        }
    }
}

pub async fn rename_table(request: RenameTable) -> Result<()> {
    let name = required(request.name)?;
    let namespace = Namespace::connect(&name).await?;
    if path_of(&name).is_some() || namespace.is_directory {
        return Err(Error::unsupported(
            "only a rest catalog can rename a table; copy it with CREATE TABLE ... AS SELECT",
        ));
    }
    namespace.check_name(&request.new_parts)?;
    let mut new_id = namespace.id(&request.new_parts);
    let new_table_name = required(new_id.pop())?;
    let id = Some(namespace.id(&name.parts));
    namespace
        .client()?
        .rename_table(RenameTableRequest {
            id,
            new_table_name,
            new_namespace_id: Some(new_id),
            ..Default::default()
        })
        .await?;
    Ok(())
}
