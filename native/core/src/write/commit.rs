//! Commits what the tasks wrote, checking for conflicts from the version that was read.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::CommitBuilder;
use lance::dataset::scanner::RowAddrTreeMap;
use lance::dataset::transaction::{Operation, Transaction, UpdateMode};
use lance_table::format::Fragment;
use roaring::RoaringTreemap;

use super::plan::write_params;
use super::task::Sink;
use super::{new_fragments, operations};
use crate::error::{Kind, required};
use crate::proto::alteration::{self, SetProperty};
use crate::proto::write_plan::Mode;
use crate::proto::{AlterTable, Alteration, Epoch, FinishWrite, TableRef, WritePlan};
use crate::runtime::runtime;
use crate::table::commit::{commit_after, on_latest, operations_since, transaction_at};
use crate::table::{FILE_FORMAT, STABLE_ROW_IDS, Snapshot, storage};
use crate::{Error, Result, catalog, scan};

const QUERY_ID: &str = "lance.streaming.queryId";
const EPOCH_ID: &str = "lance.streaming.epochId";
/// How many versions back a restarted stream looks for its last epoch.
const REPLAY_LOOKBACK: u64 = 10_000;

pub async fn commit(request: FinishWrite) -> Result<()> {
    // On its own task, so that cancelling the call cannot stop it half way.
    tokio::spawn(async move {
        let outcome = Box::pin(try_commit(&request)).await;
        // After any other failure the commit may have landed, so its files stay.
        if outcome
            .as_ref()
            .is_err_and(|error| matches!(error.kind, Kind::Conflict | Kind::TableExists | Kind::Invalid))
        {
            let _ = abort(request).await;
        }
        outcome
    })
    .await?
}

/// Deletes the files of a write that is known not to have committed.
pub async fn abort(request: FinishWrite) -> Result<()> {
    let plan = required(request.plan)?;
    let table = required(plan.table.as_ref())?;
    let (store, folder) = storage::folder(table).await?;
    for file in new_fragments(&operations(&request.written)?).iter().flat_map(|fragment| &fragment.files) {
        if let Err(error) = store.delete(&folder.clone().join("data").join(file.path.as_str())).await {
            log::warn!("an unused data file stays until VACUUM: {error}");
        }
    }
    match &plan.declared {
        Some(name) => catalog::undeclare(name, table, plan.mode() == Mode::Register).await,
        None => Ok(()),
    }
}

async fn try_commit(request: &FinishWrite) -> Result<()> {
    let plan = required(request.plan.as_ref())?;
    let table = required(plan.table.as_ref())?;
    let operations = operations(&request.written)?;
    let fragments = new_fragments(&operations);
    match plan.mode() {
        Mode::Register => return Ok(()),
        Mode::Create => {
            return create(plan, table, with_new_schema(plan, &operations, fragments).await?).await;
        }
        _ => {}
    }
    // Each epoch of a stream builds on the latest version, however old its plan is.
    let snapshot = if request.epoch.is_some() {
        Snapshot::latest(table).await?
    } else {
        Snapshot::open_for_commit(table).await?
    };
    if let Some(epoch) = &request.epoch
        && is_committed(epoch, &snapshot).await?
    {
        return abort(request.clone()).await;
    }
    let mut deleted = RoaringTreemap::new();
    for written in &request.written {
        deleted |= RoaringTreemap::deserialize_from(written.deleted.as_slice())?;
    }
    if !request.replace_where.is_empty() {
        deleted |= scan::matching_addresses(&snapshot.table, request.replace_where.clone()).await?;
    }
    let operation = match plan.mode() {
        Mode::Replace => with_new_schema(plan, &operations, fragments).await?,
        Mode::Truncate => Operation::Overwrite {
            fragments,
            schema: snapshot.dataset.schema().clone(),
            config_upsert_values: None,
            initial_bases: None,
        },
        _ if !deleted.is_empty() => delete_and_insert(&snapshot, &deleted, fragments).await?,
        _ if !fragments.is_empty() => Operation::Append { fragments },
        _ => return Ok(()),
    };
    let mut transaction = Transaction::new_from_version(snapshot.version(), operation);
    let epoch = request.epoch.as_ref();
    let properties = epoch.map(|epoch| {
        [(QUERY_ID.to_string(), epoch.query_id.clone()), (EPOCH_ID.to_string(), epoch.number.to_string())]
    });
    transaction.transaction_properties = properties.map(|properties| Arc::new(properties.into()));
    let format = write_params(plan)?.data_storage_version.filter(|_| plan.mode() == Mode::Replace);
    let builder = || {
        let builder = CommitBuilder::new(snapshot.dataset.clone());
        let builder = format.into_iter().fold(builder, CommitBuilder::with_storage_format);
        if deleted.is_empty() {
            builder
        } else {
            builder.with_affected_rows(RowAddrTreeMap::from(deleted.clone()))
        }
    };
    let committed = if plan.serializable || !request.replace_where.is_empty() {
        commit_if_no_rows_came(&snapshot, &transaction, builder).await
    } else {
        builder().execute(transaction).await.map(drop).map_err(Error::from)
    };
    committed.map_err(super::explain_conflict)?;
    if plan.mode() == Mode::Replace {
        forget_properties(&snapshot, plan).await;
    }
    Ok(())
}

/// Lance's overwrite can only add properties. The rows are committed, so this must not fail the write.
async fn forget_properties(replaced: &Snapshot, plan: &WritePlan) {
    let old = replaced.dataset.config().keys().filter(|key| !plan.properties.contains_key(*key));
    let unset = |key: &String| Alteration {
        column: None,
        kind: Some(alteration::Kind::Property(SetProperty { key: key.clone(), value: None })),
    };
    let alterations: Vec<_> = old.map(unset).collect();
    if !alterations.is_empty()
        && let Err(error) = super::alter(AlterTable { table: plan.table.clone(), alterations }).await
    {
        log::warn!("the replaced table's properties remain: {error}");
    }
}

/// For a write that depends on which rows were absent.
async fn commit_if_no_rows_came(
    read: &Snapshot,
    transaction: &Transaction,
    builder: impl Fn() -> CommitBuilder<'static>,
) -> Result<()> {
    let builder = &builder;
    on_latest(&read.table, |latest| async move {
        use Operation::*;
        let harmless = |operation: &Option<Operation>| {
            matches!(
                operation,
                Some(
                    CreateIndex { .. }
                        | Rewrite { .. }
                        | ReserveFragments { .. }
                        | UpdateConfig { .. }
                        | Delete { .. }
                )
            )
        };
        if !operations_since(read.version(), &latest).await?.iter().all(harmless) {
            return Err(Error::conflict(format!(
                "rows were added or updated after version {}",
                read.version()
            )));
        }
        Ok(commit_after(latest.version(), &read.table, builder(), transaction.clone()).await?.then_some(()))
    })
    .await
}

/// The schema, with its field ids, is the one that Lance's writer chose in every task.
async fn with_new_schema(
    plan: &WritePlan,
    operations: &[Operation],
    fragments: Vec<Fragment>,
) -> Result<Operation> {
    let sample = match operations.first() {
        Some(operation) => operation.clone(),
        None => Sink::open(plan)?.finish().await?.operation,
    };
    let Operation::Overwrite { schema, .. } = sample else { return required(None) };
    let mut config: HashMap<_, _> = plan.properties.clone().into_iter().collect();
    config
        .retain(|key, _| !key.eq_ignore_ascii_case(STABLE_ROW_IDS) && !key.eq_ignore_ascii_case(FILE_FORMAT));
    Ok(Operation::Overwrite {
        fragments,
        schema,
        config_upsert_values: Some(config).filter(|config| !config.is_empty()),
        initial_bases: None,
    })
}

async fn create(plan: &WritePlan, table: &TableRef, operation: Operation) -> Result<()> {
    let params = write_params(plan)?;
    let builder = CommitBuilder::new(table.uri.as_str())
        .with_store_params(storage::params(table).await?)
        .with_session(runtime()?.session())
        .use_stable_row_ids(params.enable_stable_row_ids)
        .with_storage_format(params.data_storage_version.unwrap_or_default());
    if commit_after(0, table, builder, Transaction::new_from_version(0, operation)).await? {
        return Ok(());
    }
    Err(Error::new(
        Kind::TableExists,
        format!("another writer created the table at {} first", storage::printable(&table.uri)),
    ))
}

async fn delete_and_insert(
    snapshot: &Snapshot,
    deleted: &RoaringTreemap,
    new_fragments: Vec<Fragment>,
) -> Result<Operation> {
    let writes = deleted.bitmaps().map(|(id, rows)| async move {
        Result::Ok((id, snapshot.file_fragment(id)?.extend_deletions(rows.clone()).await?))
    });
    let outcomes: Vec<_> = stream::iter(writes.collect::<Vec<_>>()).buffered(32).try_collect().await?;
    let emptied = outcomes.iter().filter(|(_, rest)| rest.is_none()).map(|(id, _)| u64::from(*id)).collect();
    let updated_fragments =
        outcomes.iter().filter_map(|(_, rest)| Some(rest.as_ref()?.metadata().clone())).collect();
    if new_fragments.is_empty() {
        return Ok(Operation::Delete {
            updated_fragments,
            deleted_fragment_ids: emptied,
            predicate: "rows chosen by address".to_string(),
        });
    }
    Ok(Operation::Update {
        removed_fragment_ids: emptied,
        updated_fragments,
        new_fragments,
        fields_modified: Vec::new(),
        compacted_sstables: Vec::new(),
        // Any column may have changed, so no index may claim the new fragments.
        fields_for_preserving_frag_bitmap: snapshot
            .dataset
            .schema()
            .fields_pre_order()
            .map(|field| field.id as u32)
            .collect(),
        update_mode: Some(UpdateMode::RewriteRows),
        inserted_rows_filter: None,
        updated_fragment_offsets: None,
    })
}

async fn is_committed(epoch: &Epoch, latest: &Snapshot) -> Result<bool> {
    let mut versions: Vec<_> =
        latest.dataset.version_refs().await?.iter().map(|version| version.version).collect();
    versions.sort_unstable();
    let reads = versions
        .into_iter()
        .rev()
        .take(REPLAY_LOOKBACK as usize)
        .map(|version| transaction_at(latest, version));
    let mut transactions = stream::iter(reads.collect::<Vec<_>>()).buffered(16);
    while let Some(transaction) = transactions.try_next().await? {
        let properties =
            transaction.and_then(|transaction| transaction.transaction_properties).unwrap_or_default();
        if properties.get(QUERY_ID) == Some(&epoch.query_id) {
            return Ok(properties
                .get(EPOCH_ID)
                .and_then(|last| last.parse::<i64>().ok())
                .is_some_and(|last| last >= epoch.number));
        }
    }
    Ok(false)
}
