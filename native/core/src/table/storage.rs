//! The way to a table's files. Reads, writes, builds and clean-ups all come through here.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::ErrorKind;
use std::sync::Arc;

use async_trait::async_trait;
use lance::io::commit::namespace_manifest::LanceNamespaceExternalManifestStore;
use lance_io::object_store::{
    ObjectStore, ObjectStoreParams, StorageOptionsAccessor, StorageOptionsProvider,
};
use lance_table::io::commit::external_manifest::ExternalManifestCommitHandler;
use lance_table::io::commit::{CommitHandler, commit_handler_from_url};
use object_store::path::Path;
use url::Url;

use crate::cache::{Key, Weigh};
use crate::catalog::Namespace;
use crate::error::required;
use crate::metrics::Metrics;
use crate::proto::{Name, TableRef};
use crate::runtime::runtime;
use crate::{Error, Result};

/// Marks vended credentials that must be renewed.
pub const EXPIRY: &str = "expires_at_millis";

/// Lance's storage key for each Hadoop one, and the other spellings that Lance accepts.
const S3A_KEYS: [(&str, &str, &[&str]); 5] = [
    ("fs.s3a.endpoint", "endpoint", &["endpoint_url"]),
    ("fs.s3a.endpoint.region", "region", &["default_region"]),
    ("fs.s3a.access.key", "access_key_id", &[]),
    ("fs.s3a.secret.key", "secret_access_key", &["access_key_id"]),
    ("fs.s3a.session.token", "session_token", &["token", "access_key_id"]),
];

/// Makes a location mean the same on every machine, in a scheme that Lance knows.
pub fn normalise(location: &str) -> Result<String> {
    let location = location.trim();
    let location = if location.len() > 1 { location.trim_end_matches('/') } else { location };
    match location.split_once(':') {
        Some(("s3a" | "s3n", rest)) => Ok(format!("s3:{rest}")),
        Some(("file", rest)) if !rest.starts_with("//") => Ok(rest.to_string()),
        Some((_, rest)) if rest.starts_with('/') => Ok(location.to_string()),
        _ if location.is_empty() => Err(Error::invalid("the path is empty")),
        _ => Ok(std::path::absolute(location)?.to_string_lossy().into_owned()),
    }
}

/// A location without its password and query, which may be secrets.
pub fn printable(uri: &str) -> String {
    match Url::parse(uri) {
        Ok(mut url) if url.password().is_some() || url.query().is_some() => {
            let _ = url.set_password(None);
            url.set_query(None);
            url.to_string()
        }
        _ => uri.to_string(),
    }
}

/// On a file system Lance commits by a hard link, which many mounts of object storage lack. It
/// would find that out only after all the work.
pub fn require_hard_links(uri: &str) -> Result<()> {
    let path = Url::parse(uri)
        .map_or(Some(uri.into()), |url| url.to_file_path().ok().filter(|_| url.scheme() == "file"));
    let Some(folder) = path.iter().flat_map(|path| path.ancestors()).find(|path| path.is_dir()) else {
        return Ok(());
    };
    let file = folder.join(format!(".lancet-{}", uuid::Uuid::new_v4()));
    // The write itself will say best why it cannot make a file.
    if std::fs::write(&file, b"").is_err() {
        return Ok(());
    }
    let link = file.with_extension("link");
    let linked = std::fs::hard_link(&file, &link);
    let _ = (std::fs::remove_file(link), std::fs::remove_file(file));
    match linked {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) => {
            Err(Error::unsupported(format!(
                "the file system of {} has no hard links, which a safe commit needs ({error}); use another, or name mounted object storage by its own URI, such as s3://",
                folder.display()
            )))
        }
        _ => Ok(()),
    }
}

/// Fills in, from Hadoop's S3A settings, what `storage` leaves unsaid about an S3 location.
pub fn add_hadoop_settings(
    uri: &str,
    hadoop: &BTreeMap<String, String>,
    storage: &mut BTreeMap<String, String>,
) {
    let Some(rest) = uri.strip_prefix("s3://") else { return };
    let bucket = format!("fs.s3a.bucket.{}.", rest.split('/').next().unwrap_or_default());
    let setting = |key: &str| {
        hadoop.get(&key.replace("fs.s3a.", &bucket)).or(hadoop.get(key)).filter(|value| !value.is_empty())
    };
    let given: Vec<_> = storage.keys().map(|key| key.trim_start_matches("aws_").to_string()).collect();
    for (hadoop_key, key, rivals) in S3A_KEYS {
        let Some(value) = setting(hadoop_key) else { continue };
        if given.iter().any(|name| name == key || rivals.contains(&name.as_str())) {
            continue;
        }
        let mut value = value.clone();
        if key == "endpoint" {
            if !value.contains("://") {
                let plain = setting("fs.s3a.connection.ssl.enabled").is_some_and(|on| on == "false");
                value = format!("{}://{value}", if plain { "http" } else { "https" });
            }
            if value.starts_with("http://") && !given.iter().any(|name| name == "allow_http") {
                storage.insert("allow_http".to_string(), "true".to_string());
            }
        }
        storage.insert(key.to_string(), value);
    }
}

pub fn access_key(table: &TableRef) -> Key {
    let origin = table.origin.as_ref().map(prost::Message::encode_to_vec);
    Key::of((&table.uri, &table.storage, origin))
}

/// Asks the catalog for fresh credentials, and lays them over the user's own options.
struct Vendor {
    origin: Name,
    fixed: BTreeMap<String, String>,
    identity: Key,
}

impl fmt::Debug for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "credentials of {}", self.origin.parts.join("."))
    }
}

impl Vendor {
    async fn fetch(&self) -> Result<HashMap<String, String>> {
        let namespace = Namespace::connect(&self.origin).await?;
        let vended = namespace.describe_table(&self.origin.parts).await?.storage_options;
        Ok(self.fixed.clone().into_iter().chain(vended.unwrap_or_default()).collect())
    }
}

#[async_trait]
impl StorageOptionsProvider for Vendor {
    async fn fetch_storage_options(&self) -> lance::Result<Option<HashMap<String, String>>> {
        self.fetch().await.map(Some).map_err(|error| lance::Error::io(error.message))
    }

    fn provider_id(&self) -> String {
        format!("lancet-{:x}", self.identity.0)
    }
}

impl Weigh for StorageOptionsAccessor {
    fn bytes(&self) -> usize {
        4096
    }
}

pub async fn params(table: &TableRef) -> Result<ObjectStoreParams> {
    let identity = access_key(table);
    let accessor = match &table.origin {
        None if table.storage.is_empty() => None,
        None => Some(Arc::new(StorageOptionsAccessor::with_static_options(
            table.storage.clone().into_iter().collect(),
        ))),
        Some(origin) => {
            let connect = || async {
                let vendor = Vendor { origin: origin.clone(), fixed: table.storage.clone(), identity };
                Ok(StorageOptionsAccessor::with_initial_and_provider(vendor.fetch().await?, Arc::new(vendor)))
            };
            Some(runtime()?.cache.load(identity, &Metrics::default(), connect).await?)
        }
    };
    Ok(ObjectStoreParams { storage_options_accessor: accessor, ..ObjectStoreParams::default() })
}

/// The table's store, and its folder there.
pub async fn folder(table: &TableRef) -> Result<(Arc<ObjectStore>, Path)> {
    let registry = runtime()?.session().store_registry();
    Ok(ObjectStore::from_uri_and_params(registry, &table.uri, &params(table).await?).await?)
}

pub async fn commit_handler(table: &TableRef) -> Result<Arc<dyn CommitHandler>> {
    if !table.managed_versioning {
        return Ok(commit_handler_from_url(&table.uri, &Some(params(table).await?)).await?);
    }
    let origin = required(table.origin.as_ref())?;
    let namespace = Namespace::connect(origin).await?;
    let store = LanceNamespaceExternalManifestStore::for_table_uri(
        namespace.client()?.clone(),
        namespace.id(&origin.parts),
        &table.uri,
    )?;
    Ok(Arc::new(ExternalManifestCommitHandler { external_manifest_store: Arc::new(store) }))
}
