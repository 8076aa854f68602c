//! The versions of a table, and what each did.

use futures::{StreamExt, TryStreamExt};
use lance::dataset::Version;
use lance::dataset::cleanup::{CleanupPolicy, RemovalStats};
use lance::dataset::transaction::{Operation, Transaction};

use super::Snapshot;
use crate::Result;

impl Snapshot {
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
        Err(
            lance::Error::DatasetNotFound { .. }
            | lance::Error::NotFound { .. }
            | lance::Error::VersionNotFound { .. },
        ) => Ok(None),
        read => Ok(read?),
    }
}
