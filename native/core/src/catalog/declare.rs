//! The catalog entry of a new table. Writers that race to create one table share the entry, and the
//! first commit decides.

use std::sync::Arc;
use std::time::Duration;

use lance_io::object_store::ObjectStore;
use lance_namespace::models::{DeclareTableRequest, RegisterTableRequest};
use object_store::path::Path;

use super::client::Length;
use super::directory::MANIFEST;
use super::names::Object;
use super::tables::{entry, find, find_exactly, in_folder, reference, root_folder, unlist};
use super::{Namespace, locate, path_of, require_namespace, turn};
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

pub async fn claim_file(table: &TableRef, id: &[String]) -> Result<(Arc<ObjectStore>, Path)> {
    let (store, folder) = storage::folder(table).await?;
    let name = format!(".lancet-claim-{:08x}", Key::of_bytes(id.join("$").as_bytes()).0 as u32);
    Ok((store, folder.join(name)))
}

/// Makes a catalog entry for a new table. Returns where it goes, and whether an entry was made.
pub async fn declare(name: &Name, location: Option<&str>) -> Result<(TableRef, bool)> {
    let namespace = Namespace::connect(name).await?;
    let location = match location {
        Some(typed) => Some(namespace.typed_location(typed, &name.options).await?),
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
    if let Some(directory) = &namespace.connection()?.directory {
        storage::require_hard_links(&directory.root.uri)?;
    }
    namespace.check_name(&name.parts)?;
    let name = name.clone();
    // On its own task, so that cancelling the call cannot stop it while a dropped table is moving.
    tokio::spawn(async move {
        let _turn = turn(&name.parts).await;
        let name = namespace.stored(&name, Object::Table).await?;
        let (_, parent) = required(name.parts.split_last())?;
        require_namespace(&namespace, Name { parts: parent.to_vec(), ..name.clone() }).await?;
        match location {
            Some(uri) => Ok((Box::pin(register(&namespace, &name, &uri)).await?, true)),
            None => Box::pin(reserve(&namespace, &name)).await,
        }
    })
    .await?
}

async fn reserve(namespace: &Namespace, name: &Name) -> Result<(TableRef, bool)> {
    let (client, id) = (namespace.connection()?, namespace.id(&name.parts));
    let request =
        DeclareTableRequest { id: Some(id.clone()), vend_credentials: Some(true), ..Default::default() };
    let at_root = root_folder(namespace, name);
    for tries in 1..=TRIES {
        let mut moved = false;
        if let Some((directory, folder)) = &at_root {
            moved = directory.is_dropped(folder).await?;
            if moved {
                directory.move_aside(&id, folder, unlist(namespace, name)).await?;
            }
        }
        // A second request finds the entry of the first, and shares it.
        let declared = client.ask(Length::Short, || client.lance.declare_table(request.clone())).await;
        let table = match (declared.map_err(Error::from), &at_root) {
            (Ok(_), Some((directory, folder))) => {
                return Ok((in_folder(namespace, name, directory, folder)?, true));
            }
            (Ok(made), None) => {
                let uri = location::described(&required(made.location)?)?;
                return Ok((
                    reference(namespace, name, uri, made.storage_options, made.managed_versioning)?,
                    true,
                ));
            }
            (Err(error), _) if !matches!(error.kind, Kind::TableExists | Kind::Conflict) => {
                if let Some((directory, folder)) = at_root.as_ref().filter(|_| moved) {
                    directory.move_back(folder).await?;
                }
                return Err(error);
            }
            // Left by a write that died, or made by one that still runs.
            (Err(_), Some((directory, folder))) if !directory.layout.entries_first => {
                Some(in_folder(namespace, name, directory, folder)?)
            }
            (Err(_), _) => entry(namespace, name).await?,
        };
        if let Some(table) = table {
            let (store, claim) = claim_file(&table, &id).await?;
            // The maker died while it withdrew.
            if tries == TRIES {
                files::remove(&store, &claim).await?;
            }
            if files::settle(&store, &claim, SHARED).await?
                && entry(namespace, name).await?.is_some_and(|now| now.uri == table.uri)
            {
                return Ok((table, false));
            }
        } else if client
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

/// A directory catalog keeps locations relative to its root.
fn registered_location(namespace: &Namespace, uri: &str) -> Result<String> {
    let Some(directory) = namespace.directory() else { return Ok(uri.to_string()) };
    let inside = location::relative(uri, &directory.root.uri);
    inside.filter(|path| !matches!(path.split('/').next(), Some("" | MANIFEST))).ok_or_else(|| {
        Error::invalid(format!(
            "a dir catalog holds only tables under its root, {}; name any other table by its path",
            storage::printable(&directory.root.uri)
        ))
    })
}

async fn register(namespace: &Namespace, name: &Name, uri: &str) -> Result<TableRef> {
    let (client, location) = (namespace.connection()?, registered_location(namespace, uri)?);
    let id = Some(namespace.id(&name.parts));
    let request = RegisterTableRequest { id, location, ..Default::default() };
    if let Some((directory, folder)) = root_folder(namespace, name)
        && !directory.layout.entries_first
    {
        if request.location != folder {
            return Err(Error::invalid(format!(
                "a table at the root of a dir catalog is the folder of its name, {folder}; put it in a namespace to give it another LOCATION"
            )));
        }
        // The folder is what counts, so an entry may be left over, and none is needed.
        directory.set_dropped(&folder, false).await?;
        return match client.lance.register_table(request).await.map_err(Error::from) {
            Err(error) if !matches!(error.kind, Kind::TableExists | Kind::Conflict | Kind::Unsupported) => {
                Err(error)
            }
            Err(error) if error.kind != Kind::Unsupported && directory.has_versions(&folder).await? => {
                Err(taken(name))
            }
            _ => in_folder(namespace, name, directory, &folder),
        };
    }
    let is_ours =
        || async { Ok(entry(namespace, name).await?.is_some_and(|now| location::same(&now.uri, uri))) };
    match client.change(Length::Short, || client.lance.register_table(request.clone()), is_ours).await {
        Err(error) if matches!(error.kind, Kind::TableExists | Kind::Conflict) => {
            let Some(other) = entry(namespace, name).await? else { return Err(Error::invalid(error)) };
            if location::same(&other.uri, uri) || Snapshot::latest(&other).await.is_ok() {
                return Err(taken(name));
            }
            Err(Error::conflict(format!(
                "a CREATE of {} with another location is running, or has died; if it died, create the table without LOCATION and drop it",
                name.parts.join(".")
            )))
        }
        registered => registered.and(find_exactly(namespace, name).await),
    }
}

fn taken(name: &Name) -> Error {
    Error::new(Kind::TableExists, format!("another writer created the table {} first", name.parts.join(".")))
}

/// Removes the entry made for a table whose first write failed, unless a rival has come to share it.
/// An entry that only `registered` an existing table goes although the table has versions.
pub async fn undeclare(name: &Name, table: &TableRef, registered: bool) -> Result<()> {
    let (name, table) = (name.clone(), table.clone());
    tokio::spawn(async move { Box::pin(withdraw(&name, &table, registered)).await }).await?
}

async fn withdraw(name: &Name, table: &TableRef, registered: bool) -> Result<()> {
    let namespace = Namespace::connect(name).await?;
    let _turn = turn(&name.parts).await;
    let name = match find(&namespace, name).await {
        Ok((stored, now)) if location::same(&now.uri, &table.uri) => stored,
        Err(error) if error.kind == Kind::NoTable && root_folder(&namespace, name).is_some() => name.clone(),
        Err(error) if error.kind != Kind::NoTable => return Err(error),
        _ => return Ok(()),
    };
    match Snapshot::latest(table).await {
        Ok(_) if !registered => return Ok(()),
        Err(error) if error.kind != Kind::NoTable => return Err(error),
        _ => {}
    }
    let (store, claim) = claim_file(table, &namespace.id(&name.parts)).await?;
    if !files::settle(&store, &claim, WITHDRAWN).await? {
        return Ok(());
    }
    let withdrawn = async {
        unlist(&namespace, &name).await?;
        match root_folder(&namespace, &name) {
            Some((directory, folder)) if registered => directory.set_dropped(&folder, true).await,
            Some((directory, folder)) => directory.move_back(&folder).await,
            None if registered => Ok(()),
            None => files::remove(&store, &storage::folder(table).await?.1.join(RESERVED_MARKER)).await,
        }
    };
    let outcome = withdrawn.await;
    files::remove(&store, &claim).await.and(outcome)
}
