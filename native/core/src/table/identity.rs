//! Lance gives a table no id. A table is its place, for as long as the last version seen there stands.

use std::collections::HashMap;

use lance::Dataset;
use lance_io::utils::{read_last_block, read_metadata_offset, read_struct};
use lance_table::format::Manifest;
use object_store::path::Path;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::storage;
use crate::Result;
use crate::base::cache::Key;
use crate::base::runtime::runtime;
use crate::proto::TableRef;

const MAX_REMEMBERED: usize = 50_000;

/// The same for all the names, URIs and credentials that reach one branch of a table.
pub async fn place(table: &TableRef) -> Result<String> {
    let (store, folder) = storage::folder(table).await?;
    let endpoints = table.storage.iter().filter(|(key, _)| key.contains("endpoint"));
    let endpoints: Vec<_> = endpoints.map(|(_, endpoint)| endpoint.trim_end_matches('/')).collect();
    Ok(format!("{:x}", Key::of((&store.store_prefix, endpoints, folder, &table.branch)).0))
}

/// What tells one version from that of the same number in another table.
#[derive(Clone, PartialEq)]
pub struct Mark {
    version: u64,
    written_at: u128,
    manifest: Path,
}

impl Mark {
    pub fn of(dataset: &Dataset) -> Self {
        Self {
            version: dataset.manifest.version,
            written_at: dataset.manifest.timestamp_nanos,
            manifest: dataset.manifest_location().path.clone(),
        }
    }

    /// Whether the version is still in the store of `dataset`. It asks no cache.
    pub async fn stands(&self, dataset: &Dataset) -> Result<bool> {
        // Lance's `read_manifest` would not repeat a download that is cut short.
        let read = async {
            let file = dataset.object_store(None).await?.open(&self.manifest).await?;
            let start = read_metadata_offset(&read_last_block(&*file).await?)?;
            read_struct::<_, Manifest>(&*file, start).await
        };
        match read.await {
            Ok(manifest) => Ok(manifest.timestamp_nanos == self.written_at),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// Empties Lance's caches, and says so, if `dataset` may not be the table last seen at its URI.
pub async fn notice_replacement(table: &TableRef, dataset: &Dataset) -> Result<bool> {
    static NEWEST: Lazy<Mutex<HashMap<Key, Mark>>> = Lazy::new(Mutex::default);
    let (key, mark) = (Key::of((&table.uri, &dataset.manifest.branch)), Mark::of(dataset));
    if NEWEST.lock().len() >= MAX_REMEMBERED {
        runtime()?.forget_tables();
        NEWEST.lock().clear();
    }
    let seen = NEWEST.lock().entry(key).or_insert_with(|| mark.clone()).clone();
    // A damaged manifest proves nothing, and must not keep other versions from opening.
    let replaced = seen != mark && !seen.stands(dataset).await.unwrap_or(false);
    if replaced {
        runtime()?.forget_tables();
    }
    if replaced || mark.version > seen.version {
        NEWEST.lock().insert(key, mark);
    }
    Ok(replaced)
}
