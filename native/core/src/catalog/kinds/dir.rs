//! `impl = dir`: tables in folders under one root, some of them listed in a table of Lance's.

mod dropped;
mod listing;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use lance_namespace::models::{DeregisterTableRequest, RegisterTableRequest};
use prost::Message;

use self::listing::{Directory, Layout, MANIFEST};
use super::Connect;
use crate::base::cache::{Key, Weigh};
use crate::base::error::{Kind, required};
use crate::base::metrics::Metrics;
use crate::base::options::Options;
use crate::base::runtime::runtime;
use crate::catalog::client::{CACHE_BYTES, Client};
use crate::catalog::clones::require_no_clones;
use crate::catalog::declare::{self, Declared, RESERVED_MARKER, claim_file, is_taken, taken};
use crate::catalog::names::{Object, no_table};
use crate::catalog::options::Properties;
use crate::catalog::site::{DEFAULT, Site};
use crate::catalog::tables::{self, check_purge, delete_files, entry};
use crate::catalog::{Catalog, create_namespace};
use crate::proto::{self, CreateNamespace, Name, TableRef};
use crate::table::storage::{self, files, location};
use crate::{Error, Result};

struct Dir {
    site: Site,
    client: Client,
    directory: Directory,
}

pub fn take(options: &mut Options) -> Result<Connect> {
    let root = options.text("root");
    options.flag("inline_optimization_enabled")?;
    options.number("commit_retries", 0..=u32::MAX)?;
    let has_folders = options.flag("dir_listing_enabled")?.unwrap_or(true);
    let migrates = options.flag("dir_listing_to_manifest_migration_enabled")?.unwrap_or(false);
    let layout = Layout {
        has_manifest: options.flag("manifest_enabled")?.unwrap_or(true),
        has_folders,
        entries_first: migrates || !has_folders,
        manages_versions: options.flag("table_version_tracking_enabled")?.unwrap_or(false),
    };
    Ok(Box::new(move |site, properties| connect(site, properties, root, layout).boxed()))
}

async fn connect(
    site: Site,
    mut properties: Properties,
    root: Option<String>,
    layout: Layout,
) -> Result<Arc<dyn Catalog>> {
    let uri = site.typed_location(root.as_deref().unwrap_or("."), &BTreeMap::new()).await?;
    let storage = site.storage(&uri, &BTreeMap::new(), HashMap::new())?;
    properties.retain(|key, _| !key.starts_with("storage."));
    properties.extend(storage.iter().map(|(key, value)| (format!("storage.{key}"), value.clone())));
    properties.insert("root".to_string(), uri.clone());
    // Its calls go to an object store, which has time limits and retries of its own.
    let client = Client::connect("dir", properties, None).await?;
    let directory = Directory { root: TableRef { uri, storage, ..TableRef::default() }, layout };
    Ok(Arc::new(Dir { site, client, directory }))
}

impl Weigh for TableRef {
    fn bytes(&self) -> usize {
        4 * self.encoded_len()
    }
}

impl Dir {
    /// The folder that makes `name` a table, if it is at the root.
    fn root_folder(&self, name: &Name) -> Option<String> {
        self.directory.root_folder(&self.site.id(&name.parts))
    }

    fn in_folder(&self, name: &Name, folder: &str) -> Result<TableRef> {
        let uri = location::child(&self.directory.root.uri, folder);
        self.site.reference(name, uri, None, Some(self.directory.layout.manages_versions))
    }

    /// An entry keeps a location relative to the root.
    fn registered_location(&self, uri: &str) -> Result<String> {
        let directory = &self.directory;
        let inside = location::relative(uri, &directory.root.uri);
        inside.filter(|path| !matches!(path.split('/').next(), Some("" | MANIFEST))).ok_or_else(|| {
            Error::invalid(format!(
                "a dir catalog holds only tables under its root, {}; name any other table by its path",
                storage::printable(&directory.root.uri)
            ))
        })
    }
}

#[async_trait]
impl Catalog for Dir {
    fn site(&self) -> &Site {
        &self.site
    }

    fn client(&self) -> Result<&Client> {
        Ok(&self.client)
    }

    fn cache_bytes(&self) -> usize {
        2 * CACHE_BYTES
    }

    async fn names(&self, parent: &[String], object: Object, declared_too: bool) -> Result<Vec<String>> {
        self.directory.names(parent, object, declared_too, |_| true).await
    }

    async fn spellings(&self, parent: &[String], folded: &str, object: Object) -> Result<Vec<String>> {
        self.directory.names(parent, object, true, |name| name.to_lowercase() == folded).await
    }

    async fn namespace(&self, id: &[String]) -> Result<Option<proto::Properties>> {
        let described = self.client.describe_namespace(id).await?;
        let (None, Some((last, parent))) = (&described, id.split_last()) else { return Ok(described) };
        let implied = self.directory.names(parent, Object::Namespace, true, |name| name == last).await?;
        Ok(implied.first().map(|_| proto::Properties::default()))
    }

    /// `default` is made when it is first needed.
    async fn supply_namespace(&self, name: Name, missing: Error) -> Result<()> {
        if !matches!(&name.parts[..], [only] if only.eq_ignore_ascii_case(DEFAULT)) {
            return Err(missing);
        }
        match create_namespace(CreateNamespace { name: Some(name), ..Default::default() }).await {
            Err(error) if error.kind == Kind::NamespaceExists => Ok(()),
            made => made,
        }
    }

    /// It would only hand back the options that it was given.
    fn vended(&self, _: Option<HashMap<String, String>>) -> Option<HashMap<String, String>> {
        None
    }

    async fn table(&self, name: &Name) -> Result<TableRef> {
        let ask = || tables::described(self, name);
        match self.root_folder(name) {
            Some(_) if self.directory.layout.entries_first => ask().await,
            Some(folder) if self.directory.shows(&folder).await? => self.in_folder(name, &folder),
            Some(_) => Err(no_table(&name.parts)),
            None => {
                let Some(manifest) = self.directory.manifest().await? else {
                    return Err(no_table(&name.parts));
                };
                // Searching it costs more than most searches do, so a place is remembered while it stands.
                let key = Key::of((manifest.key, name.encode_to_vec()));
                Ok(TableRef::clone(&*runtime()?.cache.load(key, &Metrics::default(), ask).await?))
            }
        }
    }

    fn require_writable(&self) -> Result<()> {
        storage::require_hard_links(&self.directory.root.uri)
    }

    async fn declare(&self, name: &Name) -> Result<Declared> {
        let Some(folder) = self.root_folder(name) else { return declare::by_entry(self, name).await };
        let (id, moved) = (self.site.id(&name.parts), self.directory.is_dropped(&folder).await?);
        if moved {
            self.directory.move_aside(&id, &folder, self.unlist(name)).await?;
        }
        match self.client.declare_table(id).await {
            Ok(_) => Ok(Declared::Made(self.in_folder(name, &folder)?)),
            Err(error) if !is_taken(&error) && moved => {
                self.directory.move_back(&folder).await.and(Err(error))
            }
            Err(error) if !is_taken(&error) => Err(error),
            Err(_) if self.directory.layout.entries_first => Ok(Declared::Taken(entry(self, name).await?)),
            Err(_) => Ok(Declared::Taken(Some(self.in_folder(name, &folder)?))),
        }
    }

    async fn register(&self, name: &Name, uri: &str) -> Result<TableRef> {
        let (directory, location) = (&self.directory, self.registered_location(uri)?);
        let Some(folder) = self.root_folder(name).filter(|_| !directory.layout.entries_first) else {
            return declare::register_entry(self, name, uri, location).await;
        };
        if location != folder {
            return Err(Error::invalid(format!(
                "a table at the root of a dir catalog is the folder of its name, {folder}; put it in a namespace to give it another LOCATION"
            )));
        }
        // The folder is what counts, so an entry may be left over, and none is needed.
        directory.set_dropped(&folder, false).await?;
        let request =
            RegisterTableRequest { id: Some(self.site.id(&name.parts)), location, ..Default::default() };
        match self.client.lance.register_table(request).await.map_err(Error::from) {
            Err(error) if !is_taken(&error) && error.kind != Kind::Unsupported => Err(error),
            Err(error) if is_taken(&error) && directory.has_versions(&folder).await? => Err(taken(name)),
            _ => self.in_folder(name, &folder),
        }
    }

    fn keeps_place_for(&self, name: &Name) -> bool {
        self.root_folder(name).is_some()
    }

    async fn withdraw(&self, name: &Name, table: &TableRef, registered: bool) -> Result<()> {
        let Some(folder) = self.root_folder(name) else {
            return declare::withdraw_entry(self, name, table, registered).await;
        };
        self.unlist(name).await?;
        match registered {
            true => self.directory.set_dropped(&folder, true).await,
            false => self.directory.move_back(&folder).await,
        }
    }

    /// A folder at the root is a table with or without an entry.
    async fn unlist(&self, name: &Name) -> Result<()> {
        let Some(folder) = self.root_folder(name) else { return tables::deregister(self, name).await };
        if self.directory.layout.has_manifest {
            let request =
                DeregisterTableRequest { id: Some(self.site.id(&name.parts)), ..Default::default() };
            match self.client.lance.deregister_table(request).await {
                Err(error) if Kind::of(&error) != Kind::NoTable => return Err(error.into()),
                _ => {}
            }
        }
        // Lance escapes the name in this path, so the marker may be in a folder of its own.
        let (store, root) = storage::folder(&self.directory.root).await?;
        files::remove(&store, &root.join(folder.as_str()).join(RESERVED_MARKER)).await
    }

    async fn drop_table(&self, name: &Name, table: &TableRef, purge: bool) -> Result<()> {
        let (directory, id) = (&self.directory, self.site.id(&name.parts));
        let folder = required(location::relative(&table.uri, &directory.root.uri))?;
        if purge {
            if let Some(other) = directory.other_user(&folder, &id).await? {
                return Err(Error::invalid(format!(
                    "the table {other} keeps its files in the same folder; drop one of the two without PURGE first"
                )));
            }
            check_purge(table).await?;
        }
        if directory.root_folder(&id).is_some_and(|own| own == folder) {
            // The next table of this name would move the files.
            require_no_clones(table).await?;
            directory.set_dropped(&folder, true).await?;
        }
        self.unlist(name).await?;
        if purge {
            return delete_files(table).await;
        }
        let (store, claim) = claim_file(table, &id).await?;
        files::remove(&store, &claim).await
    }
}
