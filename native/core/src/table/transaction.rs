//! The one way to change a table: against the version, the columns and the table that were read.

use std::collections::{BTreeMap, HashMap};
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use lance::Dataset;
use lance::dataset::CommitBuilder;
use lance::dataset::scanner::RowAddrTreeMap;
use lance::dataset::transaction::{self, Operation};
use lance_core::datatypes::Schema;
use lance_file::version::LanceFileVersion;
use lance_table::feature_flags::FLAG_TABLE_CONFIG;
use lance_table::format::{IndexMetadata, Manifest};

use super::commit::Gate;
use super::history::{OPERATION, PARAMETER, operations_since};
use super::identity::Mark;
use super::partitioning::Placed;
use super::{Adopted, Snapshot, load, storage};
use crate::base::error::Kind;
use crate::base::runtime::runtime;
use crate::proto::TableRef;
use crate::{Error, Result};

const MAX_ATTEMPTS: u32 = 40;
/// How often a new table's first commit is sent to a store that reports a rival, but holds none.
const MAX_FIRST_ATTEMPTS: u32 = 10;

/// What others may have committed since the read. Lance itself refuses two changes to one row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Isolation {
    /// Changes to rows, and new nullable columns.
    Append,
    /// Changes to other rows.
    Rows,
    /// Deletions, but no new or updated rows: the change depends on which rows were absent.
    Absence,
    /// No change to any row.
    AllRows,
    /// Nothing at all.
    Exact,
}

/// Gives the indexes of a new version with this schema, from the version before it.
pub type Indexes = fn(Arc<Snapshot>, Schema) -> BoxFuture<'static, Result<Vec<IndexMetadata>>>;

/// Whether these fragments of a rival's version have a row that the change would have replaced.
pub type Contested = Arc<dyn Fn(Arc<Snapshot>, Vec<u32>) -> BoxFuture<'static, Result<bool>> + Send + Sync>;

#[derive(Clone)]
pub struct Transaction {
    pub(super) table: TableRef,
    /// Absent for a new table.
    read: Option<Arc<Snapshot>>,
    isolation: Isolation,
    /// Keys of the table's configuration to set or to remove.
    pub config: BTreeMap<String, Option<String>>,
    /// Keys that no rival may have changed.
    pub read_config: Vec<String>,
    /// For an overwrite, in which Lance drops every index.
    pub indexes: Option<Indexes>,
    /// Rows are in a new order, so no segment follows them to their new fragments.
    pub rearranges: bool,
    /// Narrows `Isolation::Absence` to some rows.
    pub contested: Option<Contested>,
    /// The table's partitioning from now on, and the partitions of some fragments.
    pub placed: Option<Arc<Placed>>,
    /// The rows that are deleted or updated, so that changes to their neighbours do not conflict.
    pub affected_rows: Option<RowAddrTreeMap>,
    /// Of a new or a replaced table.
    pub file_format: Option<LanceFileVersion>,
    /// Of a new table.
    pub stable_row_ids: bool,
    /// What the history shows of this commit.
    pub properties: HashMap<String, String>,
    adopted: Option<Arc<Adopted>>,
}

impl Transaction {
    pub fn creating(table: &TableRef) -> Self {
        Self {
            table: table.clone(),
            read: None,
            isolation: Isolation::Exact,
            config: BTreeMap::new(),
            read_config: Vec::new(),
            indexes: None,
            rearranges: false,
            contested: None,
            placed: None,
            affected_rows: None,
            file_format: None,
            stable_row_ids: false,
            properties: HashMap::new(),
            adopted: None,
        }
    }

    pub fn on(read: &Arc<Snapshot>, isolation: Isolation) -> Self {
        Self { read: Some(read.clone()), isolation, ..Self::creating(&read.table) }
    }

    /// The same change, exactly on top of a later version that `require_mergeable` has accepted.
    pub fn moved_to(&self, latest: &Arc<Snapshot>) -> Self {
        Self {
            table: latest.table.clone(),
            read: Some(latest.clone()),
            isolation: Isolation::Exact,
            ..self.clone()
        }
    }

    /// For a change that Lance does not rebase, and so does not check.
    pub async fn require_mergeable(&self, latest: &Arc<Snapshot>) -> Result<()> {
        let Some(read) = &self.read else { return Ok(()) };
        self.require_read_version().await?;
        let replaces =
            |own: &Operation| matches!(own, Operation::Overwrite { .. } | Operation::Restore { .. });
        if operations_since(read.version(), latest).await?.iter().flatten().any(replaces) {
            return Err(Error::conflict(format!(
                "the table was overwritten after version {}",
                read.version()
            )));
        }
        self.check_rivals(read, latest).await
    }

    /// Names the statement for the history.
    pub fn described(mut self, operation: &str, parameters: &[(&str, String)]) -> Self {
        self.properties.insert(OPERATION.to_string(), operation.to_string());
        self.properties
            .extend(parameters.iter().map(|(name, value)| (format!("{PARAMETER}{name}"), value.clone())));
        self
    }

    /// Commits the content of another branch or table. To other writers it is an overwrite.
    pub async fn adopt(mut self, content: Adopted) -> Result<()> {
        let schema = content.schema().clone();
        self.adopted = Some(Arc::new(content));
        let fragments = Vec::new();
        self.commit(Operation::Overwrite {
            fragments,
            schema,
            config_upsert_values: None,
            initial_bases: None,
        })
        .await
    }

    fn read_version(&self) -> u64 {
        self.read.as_ref().map_or(0, |read| read.version())
    }

    pub async fn commit(&self, operation: Operation) -> Result<()> {
        if let Some(read) = &self.read {
            if !matches!(operation, Operation::Overwrite { .. }) {
                read.require_distinct_ids()?;
            }
            return self.attempt(operation).await;
        }
        for round in 1..=MAX_FIRST_ATTEMPTS {
            match self.attempt(operation.clone()).await {
                Err(error) if matches!(error.kind, Kind::Conflict | Kind::TableExists) => {}
                outcome => return outcome,
            }
            // S3 also reports a conflict with a request that fails in the end.
            match Snapshot::latest(&self.table).await {
                Err(error) if error.kind == Kind::NoTable => pause(round).await,
                opened => {
                    let place = storage::printable(&opened?.table.uri);
                    let message = format!("another writer created the table at {place} first");
                    return Err(Error::new(Kind::TableExists, message));
                }
            }
        }
        Err(Error::conflict("the store kept reporting another writer of the table's first version"))
    }

    /// Commits on top of the version that was read. False if another writer was first.
    pub async fn commit_unless_overtaken(&self, operation: Operation) -> Result<bool> {
        match self.commit(operation).await {
            Err(error)
                if error.kind == Kind::Conflict
                    && Snapshot::latest(&self.table).await?.version() > self.read_version() =>
            {
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// For a change that only Lance can put together. Each commit that it makes is checked.
    pub(super) async fn commit_with<T, F>(&self, change: impl FnOnce(Dataset) -> F) -> Result<T>
    where
        F: Future<Output = lance::Result<T>>,
    {
        self.require_read_version().await?;
        let gate = Gate::new(self).await?;
        let dataset = Box::pin(load::with_commit_handler(&self.table, gate.clone())).await?;
        Box::pin(change(dataset)).await.map_err(|error| gate.cause(error))
    }

    async fn attempt(&self, operation: Operation) -> Result<()> {
        let builder = match &self.read {
            Some(read) => CommitBuilder::new(read.dataset.clone()),
            None => CommitBuilder::new(self.table.uri.as_str())
                .with_store_params(storage::params(&self.table).await?)
                .with_session(runtime()?.session())
                .use_stable_row_ids(self.stable_row_ids),
        };
        let builder = self.file_format.into_iter().fold(builder, CommitBuilder::with_storage_format);
        let builder = self.affected_rows.clone().into_iter().fold(builder, CommitBuilder::with_affected_rows);
        let gate = Gate::new(self).await?;
        let builder = builder.with_commit_handler(gate.clone()).with_skip_auto_cleanup(true);
        let mut transaction = transaction::Transaction::new_from_version(self.read_version(), operation);
        transaction.transaction_properties =
            (!self.properties.is_empty()).then(|| self.properties.clone().into());
        match Box::pin(builder.execute(transaction)).await.map_err(|error| gate.cause(error)) {
            // Lance may have taken another table's history for this one's.
            Err(error) if error.kind == Kind::Conflict => self.require_read_version().await.and(Err(error)),
            outcome => outcome.map(drop),
        }
    }

    async fn require_read_version(&self) -> Result<()> {
        match &self.read {
            Some(read) if !Mark::of(&read.dataset).stands(&read.dataset).await? => {
                Err(Error::conflict(format!(
                    "the table at {} no longer has version {}, which was read: it was vacuumed, or dropped and created again",
                    storage::printable(&self.table.uri),
                    read.version()
                )))
            }
            _ => Ok(()),
        }
    }

    /// Checks and completes the manifest that Lance is about to publish.
    pub(super) async fn admit(
        &self,
        manifest: &mut Manifest,
        indexes: &mut Option<Vec<IndexMetadata>>,
    ) -> Result<()> {
        log::debug!("committing version {} of {}", manifest.version, storage::printable(&self.table.uri));
        self.require_read_version().await?;
        let previous = match &self.read {
            read if manifest.version == self.read_version() + 1 => read.clone(),
            Some(read) if self.isolation != Isolation::Exact => {
                let previous =
                    TableRef { version: manifest.version - 1, written_at: 0, ..self.table.clone() };
                let previous = Snapshot::open(&previous).await?;
                self.check_rivals(read, &previous).await?;
                Some(previous)
            }
            _ => return Err(Error::conflict("another writer committed first")),
        };
        self.adopted.iter().for_each(|content| content.replace(manifest, indexes));
        for (key, value) in self.config.clone() {
            match value {
                Some(value) => manifest.config.insert(key, value),
                None => manifest.config.remove(&key),
            };
        }
        self.placed.iter().try_for_each(|placed| placed.record(manifest))?;
        if !manifest.config.is_empty() {
            manifest.writer_feature_flags |= FLAG_TABLE_CONFIG;
        }
        if let Some(previous) = previous.as_ref().filter(|_| self.rearranges) {
            let before = previous.segments().await?;
            for segment in indexes.iter_mut().flatten() {
                let own = before.iter().find(|old| old.uuid == segment.uuid);
                segment.fragment_bitmap =
                    own.map_or(Some(Default::default()), |old| old.fragment_bitmap.clone());
            }
        }
        if let (Some(carry), Some(previous)) = (self.indexes, previous) {
            *indexes = Some(carry(previous, manifest.schema.clone()).await?).filter(|kept| !kept.is_empty());
        }
        Ok(())
    }

    async fn check_rivals(&self, read: &Snapshot, latest: &Arc<Snapshot>) -> Result<()> {
        use Operation::*;
        let since = |what: &str| Err(Error::conflict(format!("{what} after version {}", read.version())));
        let (before, now) = (&read.dataset.schema().fields, &latest.dataset.schema().fields);
        let only_added = || {
            before.iter().all(|old| now.contains(old))
                && now.iter().all(|new| new.nullable || before.contains(new))
        };
        if before != now && !(self.isolation == Isolation::Append && only_added()) {
            return since("the columns were changed");
        }
        if self
            .read_config
            .iter()
            .any(|key| read.dataset.config().get(key) != latest.dataset.config().get(key))
        {
            return since("another run of the same stream committed");
        }
        let mut rows_came = false;
        for operation in operations_since(read.version(), latest).await? {
            match (operation, self.isolation) {
                (None, _) => return since("VACUUM removed the record of a change"),
                (
                    Some(CreateIndex { .. } | Rewrite { .. } | ReserveFragments { .. } | UpdateConfig { .. }),
                    _,
                )
                | (Some(Delete { .. }), Isolation::Absence)
                | (_, Isolation::Append | Isolation::Rows) => {}
                (Some(Delete { .. }), _) => return since("rows were deleted"),
                _ => rows_came = true,
            }
        }
        if let Some(contested) = self.contested.as_ref().filter(|_| rows_came) {
            let ids = latest.fragments.iter().map(|size| size.id);
            let changed = ids.filter(|id| read.data_key(*id).ok() != latest.data_key(*id).ok());
            rows_came = contested(latest.clone(), changed.collect()).await?;
        }
        if rows_came { since("rows were added or updated") } else { Ok(()) }
    }
}

async fn pause(round: u32) {
    tokio::time::sleep(Duration::from_micros(100) * round * rand::random_range(0..256)).await;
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
        pause(round).await;
    }
    Err(Error::conflict(format!(
        "other writers committed first {MAX_ATTEMPTS} times in a row; nothing was changed, so run the statement again"
    )))
}
