//! Finding, dropping and renaming tables.

use std::collections::HashMap;

use lance_namespace::models::{DeregisterTableRequest, DropTableRequest, RenameTableRequest};
use prost::Message;

use super::client::Length;
use super::declare::{RESERVED_MARKER, claim_file};
use super::directory::Directory;
use super::names::Object;
use super::namespace::no_table;
use super::{Namespace, turn};
use crate::base::cache::{Key, Weigh};
use crate::base::error::{Kind, required};
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::proto::{Drop, Name, RenameTable, TableRef};
use crate::table::storage::{files, location, settings};
use crate::table::{DROPPED_REFS, Snapshot, storage};
use crate::{Error, Result};

/// A last part with a slash is a path, whatever the current namespace is.
pub fn path_of(name: &Name) -> Option<&String> {
    name.parts.last().filter(|last| last.contains('/'))
}

pub(super) fn reference(
    namespace: &Namespace,
    name: &Name,
    uri: String,
    vended: Option<HashMap<String, String>>,
    managed: Option<bool>,
) -> Result<TableRef> {
    let vended = vended.filter(|_| !namespace.is_directory()).unwrap_or_default();
    let expires = vended.contains_key(settings::EXPIRY);
    let storage = namespace.storage(&uri, &name.options, vended)?;
    let managed_versioning = managed.unwrap_or(false);
    let origin =
        (expires || managed_versioning).then(|| Name { options: Default::default(), ..name.clone() });
    Ok(TableRef { uri, storage, origin, managed_versioning, ..TableRef::default() })
}

/// The directory and the folder that make `name` a table, if it is at a directory catalog's root.
pub(super) fn root_folder<'a>(namespace: &'a Namespace, name: &Name) -> Option<(&'a Directory, String)> {
    let directory = namespace.directory()?;
    Some((directory, directory.root_folder(&namespace.id(&name.parts))?))
}

pub(super) fn in_folder(
    namespace: &Namespace,
    name: &Name,
    directory: &Directory,
    folder: &str,
) -> Result<TableRef> {
    let uri = location::child(&directory.root.uri, folder);
    reference(namespace, name, uri, None, Some(directory.layout.manages_versions))
}

/// Where a table is. For a path, that says nothing of whether it exists.
pub async fn locate(name: &Name) -> Result<TableRef> {
    let namespace = Namespace::connect(name).await?;
    match path_of(name) {
        Some(path) => {
            reference(&namespace, name, namespace.typed_location(path, &name.options).await?, None, None)
        }
        None => Ok(Box::pin(find(&namespace, name)).await?.1),
    }
}

/// A named table, with its name as the catalog spells it.
pub(super) async fn find(namespace: &Namespace, name: &Name) -> Result<(Name, TableRef)> {
    let is_root = namespace.id(&name.parts) == namespace.id(&[]);
    if namespace.is_paths_only() || is_root || namespace.check_name(&name.parts).is_err() {
        return Err(no_table(&name.parts));
    }
    let missing = match find_exactly(namespace, name).await {
        Err(error) if error.kind == Kind::NoTable => error,
        found => return Ok((name.clone(), found?)),
    };
    let stored = namespace.stored(name, Object::Table).await?;
    if stored.parts == name.parts {
        return Err(missing);
    }
    let table = find_exactly(namespace, &stored).await?;
    Ok((stored, table))
}

pub(super) async fn find_exactly(namespace: &Namespace, name: &Name) -> Result<TableRef> {
    let ask = || async {
        let found = namespace.describe_table(&name.parts).await?;
        let uri = location::described(&required(found.location)?)?;
        reference(namespace, name, uri, found.storage_options, found.managed_versioning)
    };
    match (root_folder(namespace, name), namespace.directory()) {
        (Some((directory, _)), _) if directory.layout.entries_first => ask().await,
        (Some((directory, folder)), _) => match directory.shows(&folder).await? {
            true => in_folder(namespace, name, directory, &folder),
            false => Err(no_table(&name.parts)),
        },
        (None, Some(directory)) => {
            let Some(manifest) = directory.manifest().await? else { return Err(no_table(&name.parts)) };
            // Searching it costs more than most searches do, so a place is remembered while it stands.
            let key = Key::of((manifest.key, name.encode_to_vec()));
            Ok(TableRef::clone(&*runtime()?.cache.load(key, &Metrics::default(), ask).await?))
        }
        (None, None) => ask().await,
    }
}

impl Weigh for TableRef {
    fn bytes(&self) -> usize {
        4 * self.encoded_len()
    }
}

pub(super) async fn entry(namespace: &Namespace, name: &Name) -> Result<Option<TableRef>> {
    match find_exactly(namespace, name).await {
        Err(error) if error.kind == Kind::NoTable => Ok(None),
        found => found.map(Some),
    }
}

async fn is_gone(namespace: &Namespace, name: &Name) -> Result<bool> {
    Ok(entry(namespace, name).await?.is_none())
}

/// Removes a name's entry. A folder at the root is a table with or without one.
pub(super) async fn unlist(namespace: &Namespace, name: &Name) -> Result<()> {
    let client = namespace.connection()?;
    let request = DeregisterTableRequest { id: Some(namespace.id(&name.parts)), ..Default::default() };
    let call = || client.lance.deregister_table(request.clone());
    let Some((directory, folder)) = root_folder(namespace, name) else {
        return client.change(Length::Short, call, || is_gone(namespace, name)).await;
    };
    if directory.layout.has_manifest {
        call()
            .await
            .map(drop)
            .or_else(|error| if Kind::of(&error) == Kind::NoTable { Ok(()) } else { Err(error) })?;
    }
    // Lance escapes the name in this path, so the marker may be in a folder of its own.
    let (store, root) = storage::folder(&directory.root).await?;
    files::remove(&store, &root.join(folder.as_str()).join(RESERVED_MARKER)).await
}

/// Refuses to delete a folder that is no table's, or that holds another table too.
async fn check_purge(table: &TableRef) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
    lance::dataset::validate_dataset_root_for_drop(&store, &folder).await?;
    let files = files::list(&store, &folder).await?;
    let is_branch = |inner: &&str| matches!(inner.split('/').next(), Some("tree" | DROPPED_REFS));
    let mut inner = files.iter().filter_map(|file| Some(file.split_once("/_versions/")?.0));
    match inner.find(|inner| !is_branch(inner)) {
        Some(inner) => Err(Error::invalid(format!(
            "the table's folder holds another table, {}; move or purge that one first",
            storage::printable(&location::child(&table.uri, inner))
        ))),
        None => Ok(()),
    }
}

async fn delete_files(table: &TableRef) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
    Ok(store.remove_dir_all(folder).await?)
}

async fn drop_path(name: &Name, purge: bool) -> Result<()> {
    let table = locate(name).await?;
    Snapshot::latest(&table).await?;
    if !purge {
        return Err(Error::invalid(
            "a table that is named by its path is nothing but its files; to delete them for good, add PURGE",
        ));
    }
    check_purge(&table).await?;
    delete_files(&table).await
}

pub async fn drop_table(request: Drop) -> Result<()> {
    let (name, purge) = (required(request.name)?, request.thorough);
    if path_of(&name).is_some() {
        return drop_path(&name, purge).await;
    }
    let namespace = Namespace::connect(&name).await?;
    let _turn = turn(&name.parts).await;
    let (name, table) = find(&namespace, &name).await?;
    let (client, id) = (namespace.connection()?, namespace.id(&name.parts));
    let Some(directory) = namespace.directory() else {
        if !purge {
            return unlist(&namespace, &name).await;
        }
        let request = DropTableRequest { id: Some(id), ..Default::default() };
        let call = || client.lance.drop_table(request.clone());
        return client.change(Length::Long, call, || is_gone(&namespace, &name)).await;
    };
    let folder = required(location::relative(&table.uri, &directory.root.uri))?;
    if purge {
        if let Some(other) = directory.other_user(&folder, &id).await? {
            return Err(Error::invalid(format!(
                "the table {other} keeps its files in the same folder; drop one of the two without PURGE first"
            )));
        }
        check_purge(&table).await?;
    }
    if directory.root_folder(&id).is_some_and(|own| own == folder) {
        directory.set_dropped(&folder, true).await?;
    }
    unlist(&namespace, &name).await?;
    if purge {
        return delete_files(&table).await;
    }
    let (store, claim) = claim_file(&table, &id).await?;
    files::remove(&store, &claim).await
}

pub async fn rename_table(request: RenameTable) -> Result<()> {
    let name = required(request.name)?;
    let namespace = Namespace::connect(&name).await?;
    if path_of(&name).is_some() || namespace.is_directory() {
        return Err(Error::unsupported(
            "only a rest catalog can rename a table; copy it with CREATE TABLE ... AS SELECT",
        ));
    }
    namespace.check_name(&request.new_parts)?;
    let (name, _) = find(&namespace, &name).await?;
    let (client, id) = (namespace.connection()?, namespace.id(&name.parts));
    let typed = namespace.id(&request.new_parts);
    let mut new_id = client.stored_id(&typed, Object::Table).await?;
    // A table may take its own name in another letter case.
    let new_table_name = required(if new_id == id { typed.last() } else { new_id.last() })?.clone();
    new_id.pop();
    let request = RenameTableRequest {
        id: Some(id),
        new_table_name,
        new_namespace_id: Some(new_id),
        ..Default::default()
    };
    let call = || client.lance.rename_table(request.clone());
    client.change(Length::Short, call, || is_gone(&namespace, &name)).await
}
