//! Any metastore as a catalog. It touches no entry that is not marked as Lance's.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Answer, Common, Entry, LOCATION, Metastore, Pairs};
use crate::base::error::{Kind, required};
use crate::catalog::Catalog;
use crate::catalog::client::Client;
use crate::catalog::declare::{Declared, is_taken, registered};
use crate::catalog::names::{Object, check_name, no_table, stored_id};
use crate::catalog::protocol::all_pages;
use crate::catalog::retries::{Length, Retries};
use crate::catalog::site::Site;
use crate::catalog::tables::{check_purge, entry, find};
use crate::proto::{Name, Properties, TableRef};
use crate::table::storage::{self, files, location, settings};
use crate::{Error, Result};

/// Where a listing does not say which entries are Lance's, so many are loaded at once.
const LOADS_AT_A_TIME: usize = 8;

struct Registry {
    site: Site,
    store: Box<dyn Metastore>,
    retries: Retries,
    root: Option<String>,
}

pub fn connected(site: Site, store: impl Metastore, common: Common) -> Arc<dyn Catalog> {
    Arc::new(Registry {
        site,
        store: Box::new(store),
        retries: Retries(Some(common.patience)),
        root: common.root,
    })
}

fn is_missing(error: &Error) -> bool {
    matches!(error.kind, Kind::NoTable | Kind::NoNamespace)
}

fn is_denied(error: &Error) -> bool {
    error.message.contains("Permission denied")
}

fn of_namespace(error: Error) -> Error {
    match error.kind {
        Kind::NoTable => Error::new(Kind::NoNamespace, error),
        Kind::TableExists => Error::new(Kind::NamespaceExists, error),
        _ => error,
    }
}

impl Registry {
    async fn ask<T, F: Future<Output = Answer<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        Ok(self.retries.ask(Length::Short, call).await?)
    }

    /// A table's namespace and name, if a table can have this id.
    fn split<'a>(&self, id: &'a [String]) -> Option<(&'a [String], &'a str)> {
        let (name, namespace) = id.split_last()?;
        self.store.depth().contains(&namespace.len()).then_some((namespace, name))
    }

    fn misnamed(&self, id: &[String], what: &str, more: usize) -> Error {
        let (depth, given) = (self.store.depth(), id.join("."));
        let form = if *depth.start() == 1 {
            "a database"
        } else {
            "one of the server's catalogs and a namespace in it"
        };
        let least = if depth.start() == depth.end() { "" } else { "at least " };
        Error::invalid(format!(
            "{given} cannot name a {what} here: that takes {least}{} parts, from {form} on, of which the option 'parent' may give the first",
            depth.start() + more
        ))
    }

    /// Of any format.
    async fn lookup(&self, id: &[String]) -> Result<Option<Entry>> {
        let Some((namespace, name)) = self.split(id) else { return Ok(None) };
        match self.ask(|| self.store.table(namespace, name)).await {
            Err(error) if is_missing(&error) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn own_entry(&self, name: &Name) -> Result<Entry> {
        match self.lookup(&self.site.id(&name.parts)).await? {
            None => Err(no_table(&name.parts)),
            Some(entry) if entry.is_lance => Ok(entry),
            Some(_) => Err(Error::unsupported(format!(
                "{} is not a Lance table, and Lancet leaves it alone; use the catalog of its own format, or another name",
                name.parts.join(".")
            ))),
        }
    }

    async fn vended_for(&self, name: &Name, entry: &Entry) -> Result<HashMap<String, String>> {
        let id = self.site.id(&name.parts);
        let (namespace, table) = required(self.split(&id))?;
        let vended = self.ask(|| self.store.credentials(namespace, table, entry)).await?;
        storage::hide_secrets(&vended);
        Ok(vended)
    }

    /// Of any format.
    async fn entries(&self, namespace: &[String]) -> Result<Vec<(String, Option<bool>)>> {
        if !self.store.depth().contains(&namespace.len()) {
            return Ok(Vec::new());
        }
        let page = |token: Option<String>| async move {
            self.ask(|| self.store.tables(namespace, token.clone())).await
        };
        all_pages(page).await.map_err(of_namespace)
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        if parent.len() >= *self.store.depth().end() {
            return Ok(Vec::new());
        }
        let page = |token: Option<String>| async move {
            self.ask(|| self.store.namespaces(parent, token.clone())).await
        };
        all_pages(page).await.map_err(of_namespace)
    }

    /// Each with whether it is Lance's.
    async fn told_apart(&self, namespace: &[String]) -> Result<Vec<(String, bool)>> {
        let tell = |(name, is_lance): (String, Option<bool>)| async move {
            let id = [namespace, std::slice::from_ref(&name)].concat();
            Result::Ok(match is_lance {
                Some(is_lance) => Some((name, is_lance)),
                None => match self.lookup(&id).await {
                    // A user may list a table, and have no right to it.
                    Err(error) if is_denied(&error) => Some((name, false)),
                    found => found?.map(|entry| (name, entry.is_lance)),
                },
            })
        };
        let told = stream::iter(self.entries(namespace).await?).map(tell).buffered(LOADS_AT_A_TIME).boxed();
        Ok(told.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// A dropped or renamed table keeps its folder, so each new one gets a folder that no other has had.
    async fn new_location(&self, name: &Name) -> Result<String> {
        let id = self.site.id(&name.parts);
        let (namespace, table) = self.split(&id).ok_or_else(|| self.misnamed(&id, "table", 1))?;
        let plain = |text: &str| {
            text.replace(|letter: char| !letter.is_alphanumeric() && !"_-./".contains(letter), "_")
        };
        let own = self.namespace(namespace).await?.and_then(|mut found| found.entries.remove(LOCATION));
        let folder = match (&self.root, own) {
            (root, Some(own)) if root.is_none() || self.store.prefers_namespace_location() => {
                location::described(&own)?
            }
            (Some(root), _) => {
                let root = self.site.typed_location(root, &BTreeMap::new()).await?;
                location::child(&root, &plain(&self.store.folder(namespace)))
            }
            _ => {
                return Err(Error::invalid(format!(
                    "the namespace has no location for new tables; set spark.sql.catalog.{}.root, or give a LOCATION",
                    self.site.catalog.name
                )));
            }
        };
        let unique = &uuid::Uuid::new_v4().simple().to_string()[..8];
        Ok(location::child(&folder, &format!("{}-{unique}.lance", plain(table))))
    }

    async fn enter(&self, name: &Name, uri: &str) -> Result<()> {
        let (id, shared) = (self.site.id(&name.parts), location::shared(uri)?);
        let (namespace, table) = self.split(&id).ok_or_else(|| self.misnamed(&id, "table", 1))?;
        storage::require_hard_links(uri)?;
        let is_ours = || async {
            let location = self.lookup(&id).await?.and_then(|entry| entry.location);
            Ok(location
                .is_some_and(|own| location::described(&own).is_ok_and(|own| location::same(&own, uri))))
        };
        self.retries
            .change(Length::Short, || self.store.create_table(namespace, table, &shared), is_ours)
            .await
    }
}

#[async_trait]
impl Catalog for Registry {
    fn site(&self) -> &Site {
        &self.site
    }

    fn client(&self) -> Result<&Client> {
        Err(Error::unsupported(
            "this catalog keeps only names, and cannot search; set spark.lancet.search.backend to auto",
        ))
    }

    fn require_writable(&self) -> Result<()> {
        Ok(())
    }

    async fn names(&self, parent: &[String], object: Object, _: bool) -> Result<Vec<String>> {
        if object == Object::Namespace {
            return self.namespaces(parent).await;
        }
        Ok(self
            .told_apart(parent)
            .await?
            .into_iter()
            .filter(|(_, is_lance)| *is_lance)
            .map(|(name, _)| name)
            .collect())
    }

    async fn spellings(&self, parent: &[String], folded: &str, object: Object) -> Result<Vec<String>> {
        let names = match object {
            Object::Namespace => self.namespaces(parent).await,
            Object::Table => {
                self.entries(parent).await.map(|all| all.into_iter().map(|(name, _)| name).collect())
            }
        };
        match names {
            // A user may have the right to a table, and none to list its namespace.
            Err(error) if is_missing(&error) || is_denied(&error) => Ok(Vec::new()),
            names => Ok(names?.into_iter().filter(|name| name.to_lowercase() == folded).collect()),
        }
    }

    async fn namespace(&self, id: &[String]) -> Result<Option<Properties>> {
        if id.len() > *self.store.depth().end() {
            return Ok(None);
        }
        match self.ask(|| self.store.namespace(id)).await {
            Err(error) if is_missing(&error) => Ok(None),
            found => Ok(Some(Properties { entries: found? })),
        }
    }

    async fn create_namespace(&self, id: &[String], mut properties: Pairs) -> Result<()> {
        if !self.store.depth().contains(&id.len()) {
            return Err(self.misnamed(id, "new namespace", 0));
        }
        if let Some(typed) = properties.get_mut(LOCATION) {
            if self.root.is_some() && !self.store.prefers_namespace_location() {
                return Err(Error::unsupported(
                    "this catalog puts new tables under its option 'root'; leave out that or the LOCATION",
                ));
            }
            *typed = location::shared(&self.site.typed_location(typed, &BTreeMap::new()).await?)?;
        }
        let exists = || async { Ok(self.namespace(id).await?.is_some()) };
        self.retries
            .change(Length::Short, || self.store.create_namespace(id, &properties), exists)
            .await
            .map_err(of_namespace)
    }

    async fn require_droppable(&self, id: &[String]) -> Result<()> {
        if !self.store.depth().contains(&id.len()) {
            return Err(self.misnamed(id, "namespace to drop", 0));
        }
        match self.told_apart(id).await?.into_iter().find(|(_, is_lance)| !is_lance) {
            Some((name, _)) => Err(Error::unsupported(format!(
                "{}.{name} is not a Lance table, so nothing was dropped; drop it through the catalog of its own format first",
                id.join(".")
            ))),
            None => Ok(()),
        }
    }

    async fn drop_namespace(&self, id: &[String]) -> Result<()> {
        // Glue would drop the tables with it.
        if !self.entries(id).await?.is_empty() || !self.namespaces(id).await?.is_empty() {
            return Err(Error::new(Kind::NamespaceNotEmpty, "the namespace is not empty"));
        }
        let is_gone = || async { Ok(self.namespace(id).await?.is_none()) };
        self.retries
            .change(Length::Short, || self.store.drop_namespace(id), is_gone)
            .await
            .map_err(of_namespace)
    }

    async fn table(&self, name: &Name) -> Result<TableRef> {
        let entry = self.own_entry(name).await?;
        let lacking =
            || Error::invalid(format!("the catalog's entry of {} has no location", name.parts.join(".")));
        let uri = location::described(entry.location.as_ref().ok_or_else(lacking)?)?;
        let vended = if location::is_local(&uri) { None } else { Some(self.vended_for(name, &entry).await?) };
        self.site.reference(name, uri, vended, None)
    }

    async fn credentials(&self, name: &Name) -> Result<HashMap<String, String>> {
        self.vended_for(name, &self.own_entry(name).await?).await
    }

    async fn declare(&self, name: &Name) -> Result<Declared> {
        match self.enter(name, &self.new_location(name).await?).await {
            Err(error) if is_taken(&error) => entry(self, name).await.map(Declared::Taken),
            Err(error) => Err(error),
            Ok(()) => self.table(name).await.map(Declared::Made),
        }
    }

    async fn register(&self, name: &Name, uri: &str) -> Result<TableRef> {
        registered(self, name, uri, self.enter(name, uri).await).await
    }

    async fn unlist(&self, name: &Name) -> Result<()> {
        let (id, _) = (self.site.id(&name.parts), self.own_entry(name).await?);
        let (namespace, table) = required(self.split(&id))?;
        let is_gone = || async { Ok(self.lookup(&id).await?.is_none()) };
        self.retries.change(Length::Short, || self.store.drop_table(namespace, table), is_gone).await
    }

    async fn drop_table(&self, name: &Name, table: &TableRef, purge: bool) -> Result<()> {
        if !purge {
            return self.unlist(name).await;
        }
        check_purge(table).await?;
        // Credentials are vended only while the entry is there, so these cannot be renewed.
        let mut table = table.clone();
        if table.origin.take().is_some() {
            table.storage = settings::overlay(&table.uri, table.storage, self.credentials(name).await?);
        }
        let (store, folder) = storage::folder(&table).await?;
        self.unlist(name).await?;
        files::remove_folder(&store, folder).await
    }

    async fn rename(&self, name: &Name, new_parts: &[String]) -> Result<()> {
        check_name(new_parts)?;
        let (name, _) = find(self, name).await?;
        let (id, new_id) =
            (self.site.id(&name.parts), stored_id(self, &self.site.id(new_parts), Object::Table).await?);
        let to = self.split(&new_id).ok_or_else(|| self.misnamed(&new_id, "table", 1))?;
        if self.lookup(&new_id).await?.is_some() {
            return Err(Error::new(Kind::TableExists, format!("the name {} is taken", new_parts.join("."))));
        }
        if self.namespace(to.0).await?.is_none() {
            return Err(Error::new(Kind::NoNamespace, format!("there is no namespace {}", to.0.join("."))));
        }
        let (from, is_gone) =
            (required(self.split(&id))?, || async { Ok(self.lookup(&id).await?.is_none()) });
        self.retries.change(Length::Short, || self.store.rename_table(from, to), is_gone).await
    }
}
