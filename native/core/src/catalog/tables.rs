//! Finding, dropping and renaming tables.

use lance_namespace::models::{DeregisterTableRequest, DescribeTableResponse, DropTableRequest};

use super::clones::{releasing, require_no_clones};
use super::names::{Object, check_name, no_table, stored};
use super::retries::Length;
use super::{Catalog, connect, turn};
use crate::base::error::{Kind, required};
use crate::proto::{Drop, Name, RenameTable, TableRef};
use crate::table::storage::{files, location};
use crate::table::{DROPPED_REFS, Snapshot, storage};
use crate::{Error, Result};

/// A last part with a slash is a path, whatever the current namespace is.
pub fn path_of(name: &Name) -> Option<&String> {
    Some(&name.location).filter(|own| !own.is_empty()).or(name.parts.last().filter(|last| last.contains('/')))
}

/// Where a table is. For a path, that says nothing of whether it exists.
pub async fn locate(name: &Name) -> Result<TableRef> {
    let catalog = connect(name).await?;
    let Some(path) = path_of(name) else { return Ok(find(&*catalog, name).await?.1) };
    catalog.site().reference(name, catalog.site().typed_location(path, &name.options).await?, None, None)
}

/// A named table, with its name as the catalog spells it.
pub(super) async fn find(catalog: &dyn Catalog, name: &Name) -> Result<(Name, TableRef)> {
    if catalog.site().is_root(&name.parts) || check_name(&name.parts).is_err() {
        return Err(no_table(&name.parts));
    }
    let missing = match catalog.table(name).await {
        Err(error) if error.kind == Kind::NoTable => error,
        found => return Ok((name.clone(), found?)),
    };
    let stored = stored(catalog, name, Object::Table).await?;
    if stored.parts == name.parts {
        return Err(missing);
    }
    let table = catalog.table(&stored).await?;
    Ok((stored, table))
}

pub(super) async fn description(
    catalog: &(impl Catalog + ?Sized),
    name: &Name,
) -> Result<DescribeTableResponse> {
    match catalog.client()?.describe_table(catalog.site().id(&name.parts)).await {
        Err(error) if matches!(error.kind, Kind::NoTable | Kind::NoNamespace) => Err(no_table(&name.parts)),
        described => described,
    }
}

/// The table that the catalog's entry describes.
pub(super) async fn described(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<TableRef> {
    let found = description(catalog, name).await?;
    let uri = location::described(&required(found.location)?)?;
    catalog.site().reference(name, uri, catalog.vended(found.storage_options), found.managed_versioning)
}

pub(super) async fn entry(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<Option<TableRef>> {
    match catalog.table(name).await {
        Err(error) if error.kind == Kind::NoTable => Ok(None),
        found => found.map(Some),
    }
}

pub(super) async fn is_gone(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<bool> {
    Ok(entry(catalog, name).await?.is_none())
}

pub(super) async fn deregister(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<()> {
    let (client, id) = (catalog.client()?, Some(catalog.site().id(&name.parts)));
    let request = DeregisterTableRequest { id, ..Default::default() };
    client
        .retries
        .change(Length::Short, || client.lance.deregister_table(request.clone()), || is_gone(catalog, name))
        .await
}

/// Has the catalog delete the table's files too.
pub(super) async fn purge_entry(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<()> {
    let (client, id) = (catalog.client()?, Some(catalog.site().id(&name.parts)));
    let request = DropTableRequest { id, ..Default::default() };
    client
        .retries
        .change(Length::Long, || client.lance.drop_table(request.clone()), || is_gone(catalog, name))
        .await
}

/// Refuses to delete a folder that is no table's, or that holds another table too.
pub(super) async fn check_purge(table: &TableRef) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
    lance::dataset::validate_dataset_root_for_drop(&store, &folder).await?;
    require_no_clones(table).await?;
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

pub(super) async fn delete_files(table: &TableRef) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
    files::remove_folder(&store, folder).await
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
    releasing(&table, delete_files(&table)).await
}

pub async fn drop_table(request: Drop) -> Result<()> {
    let (name, purge) = (required(request.name)?, request.thorough);
    if path_of(&name).is_some() {
        return drop_path(&name, purge).await;
    }
    let catalog = connect(&name).await?;
    let _turn = turn(&name.parts).await;
    let (name, table) = match find(&*catalog, &name).await {
        Err(error) if error.kind == Kind::NoTable && super::load::names_a_branch(&name).await => {
            return Err(Error::invalid("that is a branch; drop it with ALTER TABLE ... DROP BRANCH"));
        }
        found => found?,
    };
    let dropping = catalog.drop_table(&name, &table, purge);
    if purge { releasing(&table, dropping).await } else { dropping.await }
}

pub async fn rename_table(request: RenameTable) -> Result<()> {
    let name = required(request.name)?;
    connect(&name).await?.rename(&name, &request.new_parts).await
}
