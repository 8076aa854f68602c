//! A connection to a catalog, made from its options and kept for the process.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lance::session::Session;
use lance_namespace::LanceNamespace;
use lance_namespace::models::{DescribeTableRequest, DescribeTableResponse};
use lance_namespace_impls::ConnectBuilder;
use prost::Message;

use super::client::{Client, Length};
use super::directory::Directory;
use super::names::Object;
use super::options::{CatalogOptions, Implementation};
use super::path_of;
use crate::base::cache::{Key, Weigh};
use crate::base::error::{Kind, required};
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::proto::{Catalog, Name, TableRef};
use crate::table::storage::settings::{self, Settings};
use crate::table::storage::{self, hadoop, location};
use crate::{Error, Result};

/// What the root is called in a catalog without namespaces.
pub const DEFAULT: &str = "default";
/// For the versions of a directory catalog's own table.
const CACHE_BYTES: usize = 256 << 10;

pub struct Namespace {
    catalog: Catalog,
    client: Option<Arc<Client>>,
    pub single_level: bool,
    /// The server turned out to have no `queryTable`.
    pub cannot_query: AtomicBool,
    parent: Vec<String>,
}

impl Weigh for Namespace {
    fn bytes(&self) -> usize {
        (64 << 10) + if self.is_directory() { 2 * CACHE_BYTES } else { 0 }
    }
}

impl Namespace {
    /// Whether an object store or Lance knows the option, with or without `storage.` before it.
    pub fn is_storage_option(key: &str) -> bool {
        settings::is_key(key)
    }

    /// Refuses a credential as a property, which every reader can see.
    pub fn check_property(name: &str) -> Result<()> {
        let key = name.trim().to_lowercase();
        let key = key.trim_start_matches("option.").trim_start_matches("spark.hadoop.");
        let of_a_store = ["aws_", "azure_", "google_", "s3_", "oss_", "fs.", "headers."];
        let of_a_store = settings::is_key(key) || of_a_store.iter().any(|prefix| key.starts_with(prefix));
        if key.starts_with("storage.") || of_a_store && settings::is_secret(key) {
            return Err(Error::invalid(format!(
                "'{name}' is a storage option, and every reader could see it as a property; set it on the catalog"
            )));
        }
        Ok(())
    }

    /// For a path it reaches neither the catalog's server nor its root.
    pub async fn connect(name: &Name) -> Result<Arc<Self>> {
        let (catalog, for_paths) = (required(name.catalog.as_ref())?, path_of(name).is_some());
        let key = Key::of((catalog.encode_to_vec(), for_paths));
        runtime()?.cache.load(key, &Metrics::default(), || Self::new(catalog, for_paths)).await
    }

    async fn new(catalog: &Catalog, for_paths: bool) -> Result<Self> {
        storage::hide_secrets(catalog.options.iter().chain(&catalog.hadoop));
        let CatalogOptions { implementation, single_level, parent, mut properties } =
            CatalogOptions::of(catalog, for_paths)?;
        let mut namespace = Self {
            catalog: catalog.clone(),
            client: None,
            cannot_query: AtomicBool::new(false),
            single_level,
            parent,
        };
        let (kind, directory, patience) = match implementation {
            Implementation::PathsOnly => return Ok(namespace),
            Implementation::Rest(patience) => ("rest", None, Some(patience)),
            Implementation::Directory(layout) => {
                let uri = namespace
                    .typed_location(namespace.option("root").map_or(".", String::as_str), &BTreeMap::new())
                    .await?;
                let storage = namespace.storage(&uri, &BTreeMap::new(), HashMap::new())?;
                properties.retain(|key, _| !key.starts_with("storage."));
                properties
                    .extend(storage.iter().map(|(key, value)| (format!("storage.{key}"), value.clone())));
                properties.insert("root".to_string(), uri.clone());
                (
                    "dir",
                    Some(Directory { root: TableRef { uri, storage, ..TableRef::default() }, layout }),
                    None,
                )
            }
        };
        let session = Arc::new(Session::new(CACHE_BYTES, CACHE_BYTES, storage::catalog_stores()));
        let lance = ConnectBuilder::new(kind).properties(properties).session(session).connect().await?;
        let (fixed_parts, case_sensitive) = (namespace.parent.len(), catalog.case_sensitive);
        let client = Client { lance, patience, directory, fixed_parts, case_sensitive };
        if client.directory.is_none() && !namespace.single_level {
            let doing = format!("cannot reach the catalog '{}'", catalog.name);
            namespace.single_level =
                client.is_flat(&namespace.parent).await.map_err(|error| error.context(doing))?;
        }
        namespace.client = Some(Arc::new(client));
        Ok(namespace)
    }

    pub fn is_paths_only(&self) -> bool {
        self.client.is_none()
    }

    pub fn connection(&self) -> Result<&Arc<Client>> {
        let name = &self.catalog.name;
        self.client.as_ref().ok_or_else(|| {
            Error::invalid(format!("catalog '{name}' has only tables by path; set spark.sql.catalog.{name}.impl to dir or rest to have named ones"))
        })
    }

    pub fn client(&self) -> Result<&dyn LanceNamespace> {
        Ok(self.connection()?.as_ref())
    }

    pub fn is_directory(&self) -> bool {
        self.directory().is_some()
    }

    pub(super) fn directory(&self) -> Option<&Directory> {
        self.client.as_ref()?.directory.as_ref()
    }

    /// The name as the namespace knows it.
    pub fn id(&self, parts: &[String]) -> Vec<String> {
        let in_default =
            self.single_level && parts.first().is_some_and(|first| first.eq_ignore_ascii_case(DEFAULT));
        [&self.parent, &parts[usize::from(in_default)..]].concat()
    }

    /// The name in the letter case that the catalog holds it in, as far as it does.
    pub(super) async fn stored(&self, name: &Name, object: Object) -> Result<Name> {
        let id = self.connection()?.stored_id(&self.id(&name.parts), object).await?;
        let own = &id[self.parent.len()..];
        Ok(Name { parts: [&name.parts[..name.parts.len() - own.len()], own].concat(), ..name.clone() })
    }

    /// Names become folder names and are joined with `$`, so some cannot be stored.
    pub fn check_name(&self, parts: &[String]) -> Result<()> {
        let unfit = |c: char| ['$', '/', '\\'].contains(&c) || c.is_ascii_control();
        match parts.iter().find(|part| part.trim_matches('.').is_empty() || part.contains(unfit)) {
            Some(part) => Err(Error::invalid(format!(
                "'{part}' cannot name a table or a namespace; leave out $, / and \\"
            ))),
            None => Ok(()),
        }
    }

    /// The storage options for a location. Each source wins over those before it: Hadoop's settings,
    /// the catalog's options, those of the read or write, and what the catalog's server vends.
    pub(super) fn storage(
        &self,
        uri: &str,
        options: &BTreeMap<String, String>,
        vended: HashMap<String, String>,
    ) -> Result<Settings> {
        let own = settings::overlay(
            uri,
            settings::among(uri, &self.catalog.options)?,
            settings::among(uri, options)?,
        );
        let own = hadoop::fill_in(uri, &self.catalog.hadoop, own)?;
        let expires = vended.contains_key(settings::EXPIRY);
        let all = settings::overlay(uri, own.clone(), vended);
        settings::require_whole(uri, &all)?;
        // Those that expire are fetched where they are used, and must not tell one reference from another.
        Ok(if expires { own } else { all })
    }

    /// Refuses a location whose escapes, such as `%20`, may be meant as Lance's own tools read them.
    pub(super) async fn typed_location(
        &self,
        typed: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<String> {
        let uri = location::typed(typed, self.catalog.hadoop.get("fs.defaultFS").map(String::as_str))?;
        let Some(twin) = location::unescaped_twin(&uri) else { return Ok(uri) };
        let storage = self.storage(&uri, options, HashMap::new())?;
        let is_there = |uri: &str| {
            let place = TableRef { uri: uri.to_string(), storage: storage.clone(), ..TableRef::default() };
            async move {
                let (store, folder) = storage::folder(&place).await?;
                Result::Ok(!store.read_dir(folder).await?.is_empty())
            }
        };
        if is_there(&uri).await? || !is_there(&twin).await? {
            return Ok(uri);
        }
        Err(Error::invalid(format!(
            "nothing is at '{typed}', whose % is taken as it stands; if you mean '{}', write that",
            storage::printable(&twin)
        )))
    }

    pub fn option(&self, key: &str) -> Option<&String> {
        self.catalog.options.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// Of exactly this name.
    pub async fn describe_table(&self, parts: &[String]) -> Result<DescribeTableResponse> {
        let request = DescribeTableRequest {
            id: Some(self.id(parts)),
            vend_credentials: Some(true),
            ..Default::default()
        };
        let client = self.connection()?;
        let described = client.ask(Length::Short, || client.lance.describe_table(request.clone())).await;
        described.map_err(|error| match Error::from(error) {
            error if matches!(error.kind, Kind::NoTable | Kind::NoNamespace) => no_table(parts),
            error => error,
        })
    }
}

pub(super) fn no_table(parts: &[String]) -> Error {
    Error::new(Kind::NoTable, format!("there is no table {}", parts.join(".")))
}
