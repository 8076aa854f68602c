//! The way to a table's files. Reads, writes, builds and clean-ups all come through here.

pub mod files;
pub mod hadoop;
mod hdfs;
pub mod location;
pub mod settings;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use lance_io::object_store::{
    ObjectStore, ObjectStoreParams, ObjectStoreProvider, ObjectStoreRegistry, StorageOptions,
    StorageOptionsAccessor, StorageOptionsProvider,
};
use lance_table::io::commit::external_manifest::{ExternalManifestCommitHandler, ExternalManifestStore};
use lance_table::io::commit::{CommitHandler, ConditionalPutCommitHandler, commit_handler_from_url};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use object_store::path::Path;
use url::Url;

pub use self::hdfs::is_on_hdfs;
pub use self::location::printable;
use crate::base::cache::{Key, Weigh};
use crate::base::error::{self, required};
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::proto::{Name, TableRef};
use crate::{Error, Result};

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

/// Keeps the secrets among some options out of every later error. Stores and servers quote them.
pub fn hide_secrets<'a>(options: impl IntoIterator<Item = (&'a String, &'a String)>) {
    for (key, value) in options {
        let password = Url::parse(value).ok().and_then(|url| url.password().map(str::to_string));
        let secret = settings::is_secret(key).then(|| value.trim().trim_start_matches("Bearer "));
        secret.into_iter().chain(password.as_deref()).for_each(error::hide);
    }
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

/// Keys from options. Left to itself, Lance would send the environment's session token with them.
struct WholeKeys(Option<AwsCredentialProvider>);

impl WholeKeys {
    fn of(options: HashMap<String, String>) -> Self {
        use AmazonS3ConfigKey::{AccessKeyId, SecretAccessKey, Token};
        let is_chosen = ["use_opendal", "aws_provider_scheme"].iter().any(|key| options.contains_key(*key));
        let mut keys = StorageOptions(options).as_s3_options();
        let pair = keys.remove(&AccessKeyId).zip(keys.remove(&SecretAccessKey)).filter(|_| !is_chosen);
        Self(pair.map(|(key_id, secret_key)| {
            let credential = AwsCredential { key_id, secret_key, token: keys.remove(&Token) };
            Arc::new(StaticCredentialProvider::new(credential)) as AwsCredentialProvider
        }))
    }
}

impl Weigh for WholeKeys {
    fn bytes(&self) -> usize {
        4096
    }
}

#[derive(Debug)]
struct S3WithWholeKeys(Arc<dyn ObjectStoreProvider>);

#[async_trait]
impl ObjectStoreProvider for S3WithWholeKeys {
    async fn new_store(&self, url: Url, params: &ObjectStoreParams) -> lance::Result<ObjectStore> {
        let aws_credentials = WholeKeys::of(params.storage_options().cloned().unwrap_or_default()).0;
        self.0.new_store(url, &ObjectStoreParams { aws_credentials, ..params.clone() }).await
    }
}

/// Lance's own, and HDFS.
pub fn stores() -> ObjectStoreRegistry {
    let registry = ObjectStoreRegistry::default();
    registry.insert(hdfs::SCHEME, Arc::new(hdfs::Provider));
    registry
}

/// For a directory catalog, which takes only options and makes its own parameters of them.
pub fn catalog_stores() -> Arc<ObjectStoreRegistry> {
    let registry = stores();
    if let Some(s3) = registry.get_provider("s3") {
        registry.insert("s3", Arc::new(S3WithWholeKeys(s3)));
    }
    Arc::new(registry)
}

pub fn access_key(table: &TableRef) -> Key {
    let origin = table.origin.as_ref().map(prost::Message::encode_to_vec);
    Key::of((&table.uri, &table.storage, origin))
}

/// What a table needs of the catalog that it came from, which is a layer above this one.
#[async_trait]
pub trait Origins: Sync {
    async fn credentials(&self, origin: &Name) -> Result<HashMap<String, String>>;

    /// For a table whose versions the catalog manages.
    async fn versions(&self, origin: &Name, uri: &str) -> Result<Arc<dyn ExternalManifestStore>>;
}

static ORIGINS: OnceLock<&dyn Origins> = OnceLock::new();

pub fn consult(origins: &'static dyn Origins) {
    ORIGINS.get_or_init(|| origins);
}

/// Asks the catalog for fresh credentials, and lays them over the user's own options.
struct Vendor {
    origin: Name,
    uri: String,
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
        let vended = required(ORIGINS.get())?.credentials(&self.origin).await?;
        hide_secrets(&vended);
        Ok(settings::overlay(&self.uri, self.fixed.clone(), vended).into_iter().collect())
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
    hide_secrets(&table.storage);
    let identity = access_key(table);
    let accessor = match &table.origin {
        None if table.storage.is_empty() => None,
        None => Some(Arc::new(StorageOptionsAccessor::with_static_options(
            table.storage.clone().into_iter().collect(),
        ))),
        Some(origin) => {
            let connect = || async {
                let vendor = Vendor {
                    origin: origin.clone(),
                    uri: table.uri.clone(),
                    fixed: table.storage.clone(),
                    identity,
                };
                Ok(StorageOptionsAccessor::with_initial_and_provider(vendor.fetch().await?, Arc::new(vendor)))
            };
            Some(runtime()?.cache.load(identity, &Metrics::default(), connect).await?)
        }
    };
    let mut aws_credentials = None;
    if table.origin.is_none() && table.uri.starts_with("s3:") {
        // Lance shares a store only among those who hold the very same provider.
        let keys = || async { Ok(WholeKeys::of(table.storage.clone().into_iter().collect())) };
        aws_credentials =
            runtime()?.cache.load(Key::of(&table.storage), &Metrics::default(), keys).await?.0.clone();
    }
    Ok(ObjectStoreParams {
        aws_credentials,
        storage_options_accessor: accessor,
        ..ObjectStoreParams::default()
    })
}

/// The table's store, and its folder there.
pub async fn folder(table: &TableRef) -> Result<(Arc<ObjectStore>, Path)> {
    let registry = runtime()?.session().store_registry();
    Ok(ObjectStore::from_uri_and_params(registry, &table.uri, &params(table).await?).await?)
}

/// The same with the folder for new data files, which each branch has of its own.
pub async fn data_folder(table: &TableRef) -> Result<(Arc<ObjectStore>, Path)> {
    let (store, root) = folder(table).await?;
    let data = table.branch.as_ref().map_or("data".to_string(), |branch| format!("tree/{branch}/data"));
    Ok((store, files::inside(&root, &data)?))
}

pub async fn commit_handler(table: &TableRef) -> Result<Arc<dyn CommitHandler>> {
    if !table.managed_versioning {
        // On a store that it does not know, Lance would let rivals overwrite each other.
        if is_on_hdfs(&table.uri) {
            return Ok(Arc::new(ConditionalPutCommitHandler));
        }
        return Ok(commit_handler_from_url(&table.uri, &Some(params(table).await?)).await?);
    }
    let versions = required(ORIGINS.get())?.versions(required(table.origin.as_ref())?, &table.uri).await?;
    Ok(Arc::new(ExternalManifestCommitHandler { external_manifest_store: versions }))
}
