//! The versions of a table, and what each did.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use lance::dataset::Version;
use lance::dataset::cleanup::{CleanupPolicy, RemovalStats};
use lance::dataset::transaction::{Operation, Transaction};

use lance_table::io::deletion::relative_deletion_file_path;

use super::load::in_id_order;
use super::{Snapshot, storage};
use crate::Result;

// Properties of the transactions that Lancet commits.
pub const OPERATION: &str = "lancet.operation";
pub const PARAMETER: &str = "lancet.parameter.";
pub const USER_METADATA: &str = "lancet.userMetadata";
/// The operation that stores an ARRAY column as a vector. Like a compaction, it changes no value.
pub const STORE_VECTORS: &str = "STORE AS VECTOR";

pub fn property<'a>(transaction: &'a Transaction, key: &str) -> Option<&'a str> {
    transaction.transaction_properties.as_ref()?.get(key).map(String::as_str)
}

fn is_missing(error: &lance::Error) -> bool {
    use lance::Error::*;
    matches!(error, DatasetNotFound { .. } | NotFound { .. } | VersionNotFound { .. })
}

impl Snapshot {
    /// Another version of the same branch. `None` if it has been vacuumed, or never was.
    pub async fn at(&self, version: u64) -> Result<Option<Arc<Self>>> {
        match Box::pin(self.dataset.checkout_version(version)).await {
            Err(error) if is_missing(&error) => Ok(None),
            dataset => Self::of(in_id_order(dataset?), &self.table).await.map(Some),
        }
    }

    /// What made this version. The oldest releases of Lance did not say.
    pub async fn transaction(&self) -> Result<Option<Transaction>> {
        transaction_at(self, self.version()).await
    }

    pub fn committed_micros(&self) -> u64 {
        self.table.written_at / 1000
    }

    /// The size of each data file, by its name. Old manifests have no sizes.
    pub fn data_files(&self) -> BTreeMap<&str, u64> {
        let files = self.stored_fragments().iter().flat_map(|fragment| fragment.referenced_lance_files());
        files.map(|file| (file.path.as_str(), file.file_size_bytes.get().map_or(0, u64::from))).collect()
    }

    /// The data and deletion files in the branch's own folder, by their paths from there.
    pub fn own_files(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for fragment in self.stored_fragments() {
            let data = fragment.referenced_lance_files().filter(|file| file.base_id.is_none());
            paths.extend(data.map(|file| format!("data/{}", file.path)));
            let deletions = fragment.deletion_file.iter().filter(|file| file.base_id.is_none());
            paths.extend(deletions.map(|file| relative_deletion_file_path(fragment.id, file)));
        }
        paths
    }

    pub async fn has_file(&self, path: &str) -> Result<bool> {
        let path = storage::files::inside(&self.dataset.branch_location().path, path)?;
        Ok(self.dataset.object_store(None).await?.exists(&path).await?)
    }

    /// It reads every manifest.
    pub async fn versions(&self) -> Result<Vec<Version>> {
        // It fails if a VACUUM removes a version between the listing and the reading.
        let mut versions = self.dataset.versions().await;
        for _ in 0..3 {
            if versions.as_ref().is_err_and(lance::Error::is_not_found) {
                versions = self.dataset.versions().await;
            }
        }
        Ok(versions?)
    }

    /// Ascending.
    pub async fn version_numbers(&self) -> Result<Vec<u64>> {
        Ok(self.dataset.version_refs().await?.iter().map(|version| version.version).collect())
    }

    /// The greatest id that a fragment had been given by `version`. It fails if that is vacuumed.
    pub async fn last_fragment_at(&self, version: u64) -> Result<Option<u32>> {
        Ok(self.dataset.checkout_version(version).await?.manifest.max_fragment_id)
    }

    /// Deletes versions, and the files that only they use.
    pub async fn clean_up(&self, policy: CleanupPolicy, dry_run: bool) -> Result<RemovalStats> {
        let cleanup = self.dataset.cleanup(policy);
        Ok(if dry_run {
            Box::pin(cleanup.explain()).await?.stats
        } else {
            Box::pin(cleanup.execute()).await?
        })
    }
}

/// What was done after `version`, up to `latest`. An entry is `None` if it has been vacuumed.
pub async fn operations_since(version: u64, latest: &Snapshot) -> Result<Vec<Option<Operation>>> {
    let reads = (version + 1..=latest.version()).map(|version| async move {
        Ok(transaction_at(latest, version).await?.map(|transaction| transaction.operation))
    });
    futures::stream::iter(reads.collect::<Vec<_>>()).buffered(16).try_collect().await
}

pub async fn transaction_at(latest: &Snapshot, version: u64) -> Result<Option<Transaction>> {
    match latest.dataset.read_transaction_by_version(version).await {
        Err(error) if is_missing(&error) => Ok(None),
        read => Ok(read?),
    }
}
