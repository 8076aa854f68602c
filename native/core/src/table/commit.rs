//! Commits that land on one chosen version or not at all.

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction};
use lance_io::object_store::ObjectStore;
use lance_table::format::{self, IndexMetadata, Manifest};
use lance_table::io::commit::{
    CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
};
use object_store::path::Path;

use super::{Snapshot, storage};
use crate::error::Kind;
use crate::proto::TableRef;
use crate::{Error, Result};

const MAX_ATTEMPTS: u32 = 40;

/// Commits `transaction` as the next version after `checked`. False if another writer was first.
pub async fn commit_after(
    checked: u64,
    table: &TableRef,
    builder: CommitBuilder<'_>,
    transaction: Transaction,
) -> Result<bool> {
    let inner = storage::commit_handler(table).await?;
    log::debug!("committing version {} of {}", checked + 1, storage::printable(&table.uri));
    let handler = Arc::new(OnlyVersion { inner, version: checked + 1, overtaken: AtomicBool::new(false) });
    match Box::pin(builder.with_commit_handler(handler.clone()).execute(transaction))
        .await
        .map_err(Error::from)
    {
        Ok(_) => Ok(true),
        Err(_) if handler.overtaken.load(Ordering::Relaxed) => Ok(false),
        Err(error)
            if matches!(error.kind, Kind::Conflict | Kind::TableExists)
                && Snapshot::latest(table).await?.version() > checked =>
        {
            Ok(false)
        }
        Err(error) => Err(error),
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

/// Calls `attempt` with the latest version, again and again, until it gives an outcome.
pub async fn on_latest<T, F>(table: &TableRef, mut attempt: impl FnMut(Arc<Snapshot>) -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    for round in 1..=MAX_ATTEMPTS {
        if let Some(outcome) = attempt(Snapshot::latest(table).await?).await? {
            return Ok(outcome);
        }
        let jitter = u32::from(uuid::Uuid::new_v4().as_bytes()[0]);
        tokio::time::sleep(Duration::from_micros(100) * round * jitter).await;
    }
    Err(Error::conflict(format!(
        "other writers committed first {MAX_ATTEMPTS} times in a row; nothing was changed, so run the statement again"
    )))
}

/// Lance rebases a commit even when told not to retry. This handler refuses the rebased one.
#[derive(Debug)]
struct OnlyVersion {
    inner: Arc<dyn CommitHandler>,
    version: u64,
    overtaken: AtomicBool,
}

#[async_trait]
impl CommitHandler for OnlyVersion {
    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base: &Path,
        store: &ObjectStore,
        writer: ManifestWriter,
        naming: ManifestNamingScheme,
        transaction: Option<format::Transaction>,
    ) -> std::result::Result<ManifestLocation, CommitError> {
        if manifest.version != self.version {
            self.overtaken.store(true, Ordering::Relaxed);
            return Err(CommitError::OtherError(lance::Error::invalid_input(
                "another writer committed first",
            )));
        }
        self.inner.commit(manifest, indices, base, store, writer, naming, transaction).await
    }

    fn is_version_not_found_definitive(&self) -> bool {
        self.overtaken.load(Ordering::Relaxed) || self.inner.is_version_not_found_definitive()
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        self.inner.propagate_commit_error_after_success()
    }

    async fn resolve_latest_location(
        &self,
        base: &Path,
        store: &ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        self.inner.resolve_latest_location(base, store).await
    }

    async fn resolve_version_location(
        &self,
        base: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        self.inner.resolve_version_location(base, version, store).await
    }

    async fn version_exists(
        &self,
        base: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
        naming: ManifestNamingScheme,
    ) -> lance::Result<bool> {
        self.inner.version_exists(base, version, store, naming).await
    }

    fn list_manifest_locations<'a>(
        &self,
        base: &Path,
        store: &'a ObjectStore,
        descending: bool,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        self.inner.list_manifest_locations(base, store, descending)
    }

    fn list_manifest_locations_since<'a>(
        &self,
        base: &Path,
        store: &'a ObjectStore,
        since: u64,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        self.inner.list_manifest_locations_since(base, store, since)
    }
}
