//! The catalog entry of a new table. Writers that race to create one table share the entry, and the
//! first commit decides.

use std::sync::Arc;
use std::time::Duration;

use lance_io::object_store::ObjectStore;
use lance_namespace::models::RegisterTableRequest;
use object_store::path::Path;

use super::names::{Object, check_name, stored};
use super::retries::Length;
use super::tables::{entry, find};
use super::{Catalog, connect, locate, namespaces, path_of, turn};
use crate::base::cache::Key;
use crate::base::error::{Kind, required};
use crate::proto::{Name, TableRef};
use crate::table::storage::{files, location};
use crate::table::{Snapshot, storage};
use crate::{Error, Result};

/// Lance's mark of a folder that was declared.
pub const RESERVED_MARKER: &str = ".lance-reserved";
/// The first of these words in the claim file stands: a rival's, or that of the entry's failed maker.
const SHARED: &str = "shared";
const WITHDRAWN: &str = "withdrawn";
const TRIES: u32 = 40;
const PAUSE: Duration = Duration::from_millis(100);

/// What a try to reserve a name gave.
pub enum Declared {
    Made(TableRef),
    /// By a write that died, or one that still runs. It has the entry, if that could be found.
    Taken(Option<TableRef>),
}

pub fn is_taken(error: &Error) -> bool {
    matches!(error.kind, Kind::TableExists | Kind::Conflict)
}

pub async fn claim_file(table: &TableRef, id: &[String]) -> Result<(Arc<ObjectStore>, Path)> {
    let (store, folder) = storage::folder(table).await?;
    let name = format!(".lancet-claim-{:08x}", Key::of_bytes(id.join("$").as_bytes()).0 as u32);
    Ok((store, folder.join(name)))
}

/// Makes a catalog entry for a new table. Returns where it goes, and whether an entry was made.
pub async fn declare(name: &Name, location: Option<&str>) -> Result<(TableRef, bool)> {
    let catalog = connect(name).await?;
    let location = match location {
        Some(typed) => Some(catalog.site().typed_location(typed, &name.options).await?),
        None => None,
    };
    if path_of(name).is_some() {
        let table = locate(name).await?;
        if location.is_some_and(|location| !location::same(&location, &table.uri)) {
            return Err(Error::invalid(
                "the table is named by one path, and LOCATION gives another; leave it out",
            ));
        }
        storage::require_hard_links(&table.uri)?;
        return Ok((table, false));
    }
    catalog.require_writable()?;
    check_name(&name.parts)?;
    let name = name.clone();
    // On its own task, so that cancelling the call cannot stop it while a dropped table is moving.
    tokio::spawn(async move {
        let _turn = turn(&name.parts).await;
        let name = stored(&*catalog, &name, Object::Table).await?;
        let (_, parent) = required(name.parts.split_last())?;
        let parent = Name { parts: parent.to_vec(), ..name.clone() };
        match namespaces::find(&*catalog, &parent).await {
            Err(error) if error.kind == Kind::NoNamespace => catalog.supply_namespace(parent, error).await?,
            found => drop(found?),
        }
        match location {
            Some(uri) => Ok((catalog.register(&name, &uri).await?, true)),
            None => Box::pin(reserve(&*catalog, &name)).await,
        }
    })
    .await?
}

pub async fn by_entry(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<Declared> {
    match catalog.client()?.declare_table(catalog.site().id(&name.parts)).await {
        Ok(made) => {
            let (uri, vended) =
                (location::described(&required(made.location)?)?, catalog.vended(made.storage_options));
            catalog.site().reference(name, uri, vended, made.managed_versioning).map(Declared::Made)
        }
        Err(error) if is_taken(&error) => entry(catalog, name).await.map(Declared::Taken),
        Err(error) => Err(error),
    }
}

async fn reserve(catalog: &dyn Catalog, name: &Name) -> Result<(TableRef, bool)> {
    let id = catalog.site().id(&name.parts);
    for tries in 1..=TRIES {
        let table = match catalog.declare(name).await? {
            Declared::Made(table) => return Ok((table, true)),
            Declared::Taken(table) => table,
        };
        if let Some(table) = table {
            let (store, claim) = claim_file(&table, &id).await?;
            // The maker died while it withdrew.
            if tries == TRIES {
                files::remove(&store, &claim).await?;
            }
            if files::settle(&store, &claim, SHARED).await?
                && entry(catalog, name).await?.is_some_and(|now| now.uri == table.uri)
            {
                return Ok((table, false));
            }
        } else if catalog
            .names(&id[..id.len() - 1], Object::Namespace, true)
            .await
            .is_ok_and(|names| names.iter().any(|other| Some(other) == id.last()))
        {
            return Err(Error::invalid(format!(
                "{} names a namespace; choose another name",
                name.parts.join(".")
            )));
        }
        tokio::time::sleep(PAUSE).await;
    }
    Err(Error::conflict(format!(
        "other statements keep changing the entry of {}; try again",
        name.parts.join(".")
    )))
}

/// `location` is `uri` as the entry keeps it.
pub async fn register_entry(
    catalog: &(impl Catalog + ?Sized),
    name: &Name,
    uri: &str,
    location: String,
) -> Result<TableRef> {
    let (client, id) = (catalog.client()?, Some(catalog.site().id(&name.parts)));
    let request = RegisterTableRequest { id, location, ..Default::default() };
    let is_ours =
        || async { Ok(entry(catalog, name).await?.is_some_and(|now| location::same(&now.uri, uri))) };
    let outcome =
        client.retries.change(Length::Short, || client.lance.register_table(request.clone()), is_ours).await;
    registered(catalog, name, uri, outcome).await
}

/// The table, after a try to give its name to `uri`.
pub async fn registered(
    catalog: &(impl Catalog + ?Sized),
    name: &Name,
    uri: &str,
    outcome: Result<()>,
) -> Result<TableRef> {
    match outcome {
        Err(error) if is_taken(&error) => {
            let Some(other) = entry(catalog, name).await? else { return Err(Error::invalid(error)) };
            if location::same(&other.uri, uri) || Snapshot::latest(&other).await.is_ok() {
                return Err(taken(name));
            }
            Err(Error::conflict(format!(
                "a CREATE of {} with another location is running, or has died; if it died, create the table without LOCATION and drop it",
                name.parts.join(".")
            )))
        }
        registered => registered.and(catalog.table(name).await),
    }
}

pub fn taken(name: &Name) -> Error {
    Error::new(Kind::TableExists, format!("another writer created the table {} first", name.parts.join(".")))
}

/// Removes the entry made for a table whose first write failed, unless a rival has come to share it.
/// An entry that only `registered` an existing table goes although the table has versions.
pub async fn undeclare(name: &Name, table: &TableRef, registered: bool) -> Result<()> {
    let (name, table) = (name.clone(), table.clone());
    tokio::spawn(async move { Box::pin(withdraw(&name, &table, registered)).await }).await?
}

async fn withdraw(name: &Name, table: &TableRef, registered: bool) -> Result<()> {
    let catalog = connect(name).await?;
    let _turn = turn(&name.parts).await;
    let name = match find(&*catalog, name).await {
        Ok((stored, now)) if location::same(&now.uri, &table.uri) => stored,
        Err(error) if error.kind == Kind::NoTable && catalog.keeps_place_for(name) => name.clone(),
        Err(error) if error.kind != Kind::NoTable => return Err(error),
        _ => return Ok(()),
    };
    match Snapshot::latest(table).await {
        Ok(_) if !registered => return Ok(()),
        Err(error) if error.kind != Kind::NoTable => return Err(error),
        _ => {}
    }
    let (store, claim) = claim_file(table, &catalog.site().id(&name.parts)).await?;
    if !files::settle(&store, &claim, WITHDRAWN).await? {
        return Ok(());
    }
    let outcome = catalog.withdraw(&name, table, registered).await;
    files::remove(&store, &claim).await.and(outcome)
}

pub async fn withdraw_entry(
    catalog: &(impl Catalog + ?Sized),
    name: &Name,
    table: &TableRef,
    registered: bool,
) -> Result<()> {
    catalog.unlist(name).await?;
    if registered {
        return Ok(());
    }
    let (store, folder) = storage::folder(table).await?;
    files::remove(&store, &folder.join(RESERVED_MARKER)).await
}
