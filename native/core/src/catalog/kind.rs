//! What differs between kinds of catalog. Each default is what Lance's namespace protocol says, so
//! a kind that has a `LanceNamespace` overrides only where it departs from that.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;

use super::client::Client;
use super::declare::{self, Declared};
use super::names::Object;
use super::server::QueryService;
use super::site::Site;
use super::{namespaces, tables};
use crate::proto::{Name, Properties, TableRef};
use crate::{Error, Result};

/// A `Name` here is spelt exactly as the catalog holds it, unless a method says otherwise.
#[async_trait]
pub trait Catalog: Send + Sync {
    fn site(&self) -> &Site;

    fn client(&self) -> Result<&Client>;

    /// What its client may come to cache.
    fn cache_bytes(&self) -> usize {
        0
    }

    /// Present if a server elsewhere may answer queries, with its own access to the files.
    fn query_service(&self) -> Option<&QueryService> {
        None
    }

    /// What a namespace shows to a user, who may have typed it in any letter case.
    async fn list(&self, name: &Name, object: Object) -> Result<Vec<String>> {
        let (name, _) = namespaces::find(self, name).await?;
        self.names(&self.site().id(&name.parts), object, false).await
    }

    /// Tables with no version yet count only if `declared_too`.
    async fn names(&self, parent: &[String], object: Object, declared_too: bool) -> Result<Vec<String>> {
        self.client()?.names(parent, object, declared_too).await
    }

    /// The names in `parent` that are `folded` in lower case.
    async fn spellings(&self, parent: &[String], folded: &str, object: Object) -> Result<Vec<String>> {
        self.client()?.spellings(parent, folded, object).await
    }

    /// Its properties, if it is there.
    async fn namespace(&self, id: &[String]) -> Result<Option<Properties>> {
        self.client()?.describe_namespace(id).await
    }

    async fn create_namespace(&self, id: &[String], properties: BTreeMap<String, String>) -> Result<()> {
        namespaces::create_entry(self, id, properties).await
    }

    /// Refuses a CASCADE before it has dropped anything.
    async fn require_droppable(&self, _: &[String]) -> Result<()> {
        Ok(())
    }

    /// Unless it holds something.
    async fn drop_namespace(&self, id: &[String]) -> Result<()> {
        namespaces::drop_entry(self, id).await
    }

    /// For a new table, whose namespace is `missing`.
    async fn supply_namespace(&self, _: Name, missing: Error) -> Result<()> {
        Err(missing)
    }

    /// Those of a reply's storage options that count.
    fn vended(&self, options: Option<HashMap<String, String>>) -> Option<HashMap<String, String>> {
        options
    }

    async fn table(&self, name: &Name) -> Result<TableRef> {
        tables::described(self, name).await
    }

    /// Fresh ones, as storage options.
    async fn credentials(&self, name: &Name) -> Result<HashMap<String, String>> {
        Ok(tables::description(self, name).await?.storage_options.unwrap_or_default())
    }

    /// Refuses at once where no new table could be committed.
    fn require_writable(&self) -> Result<()> {
        self.client().map(drop)
    }

    /// Tries once to reserve a name, and a place of the catalog's choice.
    async fn declare(&self, name: &Name) -> Result<Declared> {
        declare::by_entry(self, name).await
    }

    /// Gives a name to the place `uri`.
    async fn register(&self, name: &Name, uri: &str) -> Result<TableRef> {
        declare::register_entry(self, name, uri, uri.to_string()).await
    }

    /// Whether a name has its place, and something to withdraw there, even if no table shows.
    fn keeps_place_for(&self, _: &Name) -> bool {
        false
    }

    /// Undoes `declare`, or `register`.
    async fn withdraw(&self, name: &Name, table: &TableRef, registered: bool) -> Result<()> {
        declare::withdraw_entry(self, name, table, registered).await
    }

    /// Removes a name's entry, and no file of its table.
    async fn unlist(&self, name: &Name) -> Result<()> {
        tables::deregister(self, name).await
    }

    async fn drop_table(&self, name: &Name, table: &TableRef, purge: bool) -> Result<()> {
        // Only the server may be able to reach the files.
        if purge
            && let Err(refusal) = super::clones::require_no_clones(table).await
            && refusal.kind == crate::base::error::Kind::Invalid
        {
            return Err(refusal);
        }
        if purge { tables::purge_entry(self, name).await } else { self.unlist(name).await }
    }

    /// Both names may be in any letter case.
    async fn rename(&self, _: &Name, _new_parts: &[String]) -> Result<()> {
        Err(Error::unsupported(
            "a dir catalog cannot rename a table; copy it with CREATE TABLE ... AS SELECT",
        ))
    }
}
