//! A connection to a catalog, made from its options and kept for the process.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lance_namespace::LanceNamespace;
use lance_namespace::models::{DescribeTableRequest, DescribeTableResponse, ListNamespacesRequest};
use lance_namespace_impls::ConnectBuilder;
use prost::Message;

use crate::cache::{Key, Weigh};
use crate::error::{Kind, required};
use crate::metrics::Metrics;
use crate::options::Options;
use crate::proto::{Catalog, Name};
use crate::runtime::runtime;
use crate::settings::CACHE_ADVICE;
use crate::table::storage;
use crate::{Error, Result};

/// What the root is called in a catalog without namespaces.
pub const DEFAULT: &str = "default";

/// Storage keys may be given without `storage.`. These keys tell them from all other options.
const STORAGE_PREFIXES: [&str; 7] = ["storage.", "aws_", "azure_", "google_", "client_", "s3_", "oss_"];
const STORAGE_KEYS: [&str; 24] = [
    "access_key",
    "access_key_id",
    "account_key",
    "account_name",
    "allow_http",
    "allow_invalid_certificates",
    "bearer_token",
    "conditional_put",
    "connect_timeout",
    "download_retry_count",
    "endpoint",
    "endpoint_url",
    "proxy_url",
    "region",
    "sas_key",
    "sas_token",
    "secret_access_key",
    "service_account",
    "service_account_key",
    "session_token",
    "skip_signature",
    "tenant_id",
    "timeout",
    "virtual_hosted_style_request",
];

pub struct Namespace {
    catalog: Catalog,
    client: Option<Arc<dyn LanceNamespace>>,
    pub is_directory: bool,
    pub single_level: bool,
    /// The server turned out to have no `queryTable`.
    pub cannot_query: AtomicBool,
    parent: Vec<String>,
}

impl Weigh for Namespace {
    fn bytes(&self) -> usize {
        64 << 10
    }
}

fn storage_options(options: &BTreeMap<String, String>) -> impl Iterator<Item = (String, String)> {
    let options = options.iter().filter(|(key, _)| Namespace::is_storage_option(key));
    options.map(|(key, value)| (key.to_lowercase().trim_start_matches("storage.").to_string(), value.clone()))
}

impl Namespace {
    fn is_storage_option(key: &str) -> bool {
        let key = key.to_lowercase();
        STORAGE_KEYS.contains(&key.as_str()) || STORAGE_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    }

    /// Refuses a credential as a table property, which every reader can see.
    pub fn check_property(name: &str) -> Result<()> {
        let key = name.to_lowercase();
        let credential =
            ["key", "key_id", "token", "secret", "service_account"].iter().any(|word| key.ends_with(word));
        if key.starts_with("storage.") || credential && Self::is_storage_option(&key) {
            return Err(Error::invalid(format!(
                "'{name}' is a storage option, and every reader could see it as a property; set it on the catalog"
            )));
        }
        Ok(())
    }

    pub async fn connect(name: &Name) -> Result<Arc<Self>> {
        let catalog = required(name.catalog.as_ref())?;
        let key = Key::of(catalog.encode_to_vec());
        runtime()?.cache.load(key, &Metrics::default(), || Self::new(catalog)).await
    }

    async fn new(catalog: &Catalog) -> Result<Self> {
        let mut options = Options::new(format!("catalog '{}'", catalog.name), &catalog.options)?;
        options.refuse(&["index_cache_backend", "metadata_cache_backend"], CACHE_ADVICE)?;
        let delimiter =
            options.text("parent_delimiter").filter(|text| !text.is_empty()).unwrap_or(".".to_string());
        let parent = options.text("parent").unwrap_or_default();
        let mut namespace = Self {
            catalog: catalog.clone(),
            client: None,
            is_directory: false,
            cannot_query: AtomicBool::new(false),
            single_level: options.flag("single_level_ns")?.unwrap_or(false),
            parent: parent.split(&delimiter).filter(|part| !part.is_empty()).map(str::to_string).collect(),
        };
        let allowed = "dir or rest (Glue, Hive and other Java namespaces are not supported; reach them through a REST server)";
        let known = |name: &str| ["dir", "rest"].into_iter().find(|known| *known == name);
        let Some(implementation) = options.take("impl", allowed, known)? else { return Ok(namespace) };
        let mut properties: HashMap<_, _> =
            catalog.options.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect();
        if implementation == "dir" {
            let root = namespace.root()?;
            let storage = namespace.storage(&root, &BTreeMap::new());
            properties.extend(storage.into_iter().map(|(key, value)| (format!("storage.{key}"), value)));
            properties.insert("root".to_string(), root);
            namespace.is_directory = true;
        }
        let client = ConnectBuilder::new(implementation)
            .properties(properties)
            .session(runtime()?.session())
            .connect()
            .await?;
        if !namespace.is_directory && !namespace.single_level {
            let listing = client
                .list_namespaces(ListNamespacesRequest {
                    id: Some(namespace.parent.clone()),
                    ..Default::default()
                })
                .await;
            namespace.single_level = listing.is_err_and(|error| Error::from(error).kind == Kind::Unsupported);
        }
        namespace.client = Some(client);
        Ok(namespace)
    }

    pub fn is_paths_only(&self) -> bool {
        self.client.is_none()
    }

    pub fn client(&self) -> Result<&Arc<dyn LanceNamespace>> {
        let name = &self.catalog.name;
        self.client.as_ref().ok_or_else(|| {
            Error::invalid(format!("catalog '{name}' has only tables by path; set spark.sql.catalog.{name}.impl to dir or rest to have named ones"))
        })
    }

    /// The name as the namespace knows it.
    pub fn id(&self, parts: &[String]) -> Vec<String> {
        let in_default =
            self.single_level && parts.first().is_some_and(|first| first.eq_ignore_ascii_case(DEFAULT));
        [&self.parent, &parts[usize::from(in_default)..]].concat()
    }

    /// Names become folder names and are joined with `$`, so some cannot be stored.
    pub fn check_name(&self, parts: &[String]) -> Result<()> {
        match parts
            .iter()
            .find(|part| part.trim_matches('.').is_empty() || part.contains(['$', '/', '\\', '\0']))
        {
            Some(part) => Err(Error::invalid(format!(
                "'{part}' cannot name a table or a namespace; leave out $, / and \\"
            ))),
            None => Ok(()),
        }
    }

    /// The user's storage options for a location. Those of the read or write win.
    pub fn storage(&self, uri: &str, options: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut storage = storage_options(&self.catalog.options).chain(storage_options(options)).collect();
        storage::add_hadoop_settings(uri, &self.catalog.hadoop, &mut storage);
        storage
    }

    /// Of a directory catalog.
    pub fn root(&self) -> Result<String> {
        storage::normalise(self.option("root").map_or(".", String::as_str))
    }

    pub fn option(&self, key: &str) -> Option<&String> {
        self.catalog.options.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    pub async fn describe_table(&self, parts: &[String]) -> Result<DescribeTableResponse> {
        let request = DescribeTableRequest {
            id: Some(self.id(parts)),
            vend_credentials: Some(true),
            ..Default::default()
        };
        self.client()?.describe_table(request).await.map_err(|error| match Error::from(error) {
            error if error.kind == Kind::NoNamespace => Error::new(Kind::NoTable, error),
            error => error,
        })
    }
}
