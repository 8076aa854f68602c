//! HDFS, which Lance lacks, through a client that needs no JVM.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use hdfs_native_object_store::{HdfsObjectStore, HdfsObjectStoreBuilder};
use lance_io::object_store::{ObjectStore as LanceStore, ObjectStoreParams, ObjectStoreProvider};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result,
};
use url::Url;

use super::settings::Settings;

pub const SCHEME: &str = "hdfs";
/// Reads this close are joined into one.
const BLOCK_BYTES: usize = 64 << 10;
const PARALLEL_READS: usize = 16;
const READ_RETRIES: usize = 3;

pub fn is_on_hdfs(uri: &str) -> bool {
    uri.starts_with("hdfs://")
}

/// Those of Hadoop's settings that the client reads. An executor may have no configuration files.
pub fn settings(hadoop: &BTreeMap<String, String>) -> Settings {
    let own = hadoop.iter().filter(|(key, _)| key.starts_with("dfs.") || key.starts_with("hadoop."));
    own.map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[derive(Debug)]
pub struct Provider;

#[async_trait]
impl ObjectStoreProvider for Provider {
    async fn new_store(&self, url: Url, params: &ObjectStoreParams) -> lance::Result<LanceStore> {
        let options = params.storage_options();
        let builder = HdfsObjectStoreBuilder::new().with_url(format!("{SCHEME}://{}", url.authority()));
        let store = Arc::new(Hdfs(builder.with_config(options.cloned().unwrap_or_default()).build()?));
        // A listing is in order only within each folder.
        Ok(LanceStore::new(
            store,
            url,
            Some(BLOCK_BYTES),
            None,
            false,
            false,
            PARALLEL_READS,
            READ_RETRIES,
            options,
        ))
    }
}

/// Never overwrites a manifest. On a store that it does not know, Lance's directory catalog commits with
/// a plain write, and would lose a rival's commit.
#[derive(Debug)]
struct Hdfs(HdfsObjectStore);

impl fmt::Display for Hdfs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Hdfs {
    async fn put_opts(&self, path: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        if path.extension() == Some("manifest") {
            options.mode = PutMode::Create;
        }
        self.0.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.0.rename_opts(from, to, options).await
    }
}
