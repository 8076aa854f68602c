//! Commits what the tasks wrote, checking for conflicts from the version that was read.

use std::sync::Arc;

use lance::dataset::transaction::Operation;
use lance_table::format::{DataFile, Fragment};
use object_store::path::Path;
use roaring::RoaringTreemap;

use super::changes::Changes;
use super::columns::Rewritten;
use super::files::Sink;
use super::options::WriteOptions;
use super::plan::{file_format, scheme, target};
use super::replaced::Replaced;
use super::{epoch, new_fragments, operations, placed};
use crate::base::error::{Kind, required};
use crate::base::runtime::overlapped;
use crate::proto::write_plan::Mode;
use crate::proto::{FinishWrite, TableRef, WritePlan};
use crate::table::history::USER_METADATA;
use crate::table::partitioning::Placed;
use crate::table::{Isolation, OWN_CONFIG, Snapshot, Transaction, on_latest, storage};
use crate::{Error, Result, catalog, index};

pub async fn commit(request: FinishWrite) -> Result<()> {
    // On its own task, so that cancelling the call cannot stop it half way.
    tokio::spawn(async move {
        let tolerant = WriteOptions::of(required(request.plan.as_ref())?)?.if_not_exists;
        match Box::pin(try_commit(&request)).await {
            // After any other failure the commit may have landed, so its files stay.
            Err(error) if matches!(error.kind, Kind::Conflict | Kind::TableExists | Kind::Invalid) => {
                let _ = abort(request).await;
                if tolerant && error.kind == Kind::TableExists {
                    Ok(())
                } else {
                    Err(super::explain_conflict(error))
                }
            }
            outcome => outcome,
        }
    })
    .await?
}

/// Deletes the files of a write that is known not to have committed.
pub async fn abort(request: FinishWrite) -> Result<()> {
    let plan = required(request.plan)?;
    let table = required(plan.table.as_ref())?;
    let (store, folder) = storage::data_folder(table).await?;
    let (new, rewritten) = (new_fragments(&operations(&request.written)?), Rewritten::all(&request.written)?);
    let columns = rewritten.iter().filter_map(|own| own.fragment.files.last());
    for file in new.iter().flat_map(|fragment| &fragment.files).chain(columns) {
        if let Err(error) = store.delete(&data_path(&folder, file)).await {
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
    let placed = match scheme(plan)? {
        Some(scheme) => Some(Arc::new(Placed { scheme, fragments: placed(&request.written)? })),
        None => (plan.mode() == Mode::Replace).then(Arc::default),
    };
    catalog::require_named(required(plan.name.as_ref())?, table).await?;
    match plan.mode() {
        Mode::Register => return Ok(()),
        Mode::Create => {
            require_files(table, &fragments).await?;
            let mut transaction = described(Transaction::creating(table), request)?;
            (transaction.file_format, transaction.stable_row_ids, transaction.placed) =
                (Some(file_format(plan)?), plan.stable_row_ids, placed);
            return transaction.commit(with_new_schema(plan, &operations, fragments).await?).await;
        }
        _ => {}
    }
    let snapshot = Snapshot::open(table).await?;
    if let Some(epoch) = &request.epoch
        && epoch::is_committed(epoch, &snapshot).await?
    {
        return abort(request.clone()).await;
    }

    let mut deleted = RoaringTreemap::new();
    for written in &request.written {
        deleted |= RoaringTreemap::deserialize_from(written.deleted.as_slice())?;
    }
    let (replaced, serializable) = (Replaced::by(request), WriteOptions::of(plan)?.serializable);
    if let Some(replaced) = replaced.clone() {
        deleted |= replaced.rows(snapshot.clone(), snapshot.fragment_ids()).await?;
    }
    let isolation = match plan.mode() {
        _ if replaced.is_some() => Isolation::Absence,
        Mode::Replace | Mode::Truncate | Mode::OverwritePartitions => Isolation::AllRows,
        _ if serializable => Isolation::Absence,
        Mode::Append => Isolation::Append,
        _ => Isolation::Rows,
    };
    let mut transaction = described(Transaction::on(&snapshot, isolation), request)?;
    request.epoch.iter().for_each(|epoch| epoch::record(epoch, &mut transaction));
    transaction.contested = replaced.filter(|_| !serializable).map(Replaced::contested);
    transaction.placed = placed;
    let changes = Changes { deleted, new: fragments, rewritten: Rewritten::all(&request.written)? };
    let operation = match plan.mode() {
        Mode::Replace => {
            // Lance's overwrite can only add properties.
            let keys = snapshot.config().keys();
            let old = keys.filter(|key| !plan.properties.contains_key(*key) && !key.starts_with(OWN_CONFIG));
            transaction.config.extend(old.map(|key| (key.clone(), None)));
            transaction.file_format = Some(file_format(plan)?);
            with_new_schema(plan, &operations, changes.new).await?
        }
        Mode::OverwritePartitions if changes.new.is_empty() && changes.deleted.is_empty() => return Ok(()),
        _ if isolation == Isolation::AllRows => Operation::Overwrite {
            fragments: changes.new,
            schema: target(plan).await?.schema().clone(),
            config_upsert_values: None,
            initial_bases: None,
        },
        _ if plan.adds_columns && isolation == Isolation::Append => {
            return Box::pin(append_with_columns(request, transaction, &changes)).await;
        }
        _ if plan.adds_columns => changes.merge(&snapshot, &*target(plan).await?).await?,
        _ if !changes.deleted.is_empty() || !changes.rewritten.is_empty() => {
            // A column's new file would lose a rival's change to any row of its fragment.
            transaction.affected_rows = changes.rewritten.is_empty().then(|| changes.deleted.clone().into());
            changes.operation(&snapshot, &plan.assigned).await?
        }
        _ if !changes.new.is_empty() => Operation::Append { fragments: changes.new },
        _ => return Ok(()),
    };
    if isolation == Isolation::AllRows {
        transaction.indexes = Some(index::carry::definitions);
    }
    transaction.commit(operation).await
}

/// A new table has no version that would show that a rival made it and purged it meanwhile.
async fn require_files(table: &TableRef, fragments: &[Fragment]) -> Result<()> {
    let (store, folder) = storage::data_folder(table).await?;
    let exists = |file: &DataFile| {
        let (store, path) = (&store, data_path(&folder, file));
        async move { Ok(store.exists(&path).await?) }
    };
    let found =
        overlapped(fragments.iter().flat_map(|fragment| &fragment.files).map(exists).collect()).await?;
    if found.contains(&false) {
        return Err(Error::conflict("the new table's files were deleted or moved"));
    }
    Ok(())
}

fn data_path(folder: &Path, file: &DataFile) -> Path {
    folder.clone().join(file.path.as_str())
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
    Ok(Operation::Overwrite {
        fragments,
        schema,
        config_upsert_values: (!plan.properties.is_empty())
            .then(|| plan.properties.clone().into_iter().collect()),
        initial_bases: None,
    })
}

/// Lance cannot move an append that adds columns past other commits, so it is put on each latest version.
async fn append_with_columns(request: &FinishWrite, read: Transaction, changes: &Changes) -> Result<()> {
    let plan = required(request.plan.as_ref())?;
    let (snapshot, widened) = (Snapshot::open(required(plan.table.as_ref())?).await?, target(plan).await?);
    let (snapshot, widened, read) = (&snapshot, &widened, &read);
    on_latest(&snapshot.table, |latest| async move {
        read.require_mergeable(&latest).await?;
        if latest.schema() != snapshot.schema() || latest.max_field_id() != snapshot.max_field_id() {
            return Err(Error::conflict(format!(
                "the columns were changed after version {}",
                snapshot.version()
            )));
        }
        let operation = changes.merge(&latest, widened).await?;
        Ok(read.moved_to(&latest).commit_unless_overtaken(operation).await?.then_some(()))
    })
    .await
}

/// With Delta's names for the statement and its parameters.
fn described(transaction: Transaction, request: &FinishWrite) -> Result<Transaction> {
    let plan = required(request.plan.as_ref())?;
    let (options, mut parameters) = (WriteOptions::of(plan)?, Vec::new());
    let has_query = !request.written.is_empty();
    let operation = match (plan.mode(), &request.epoch) {
        (_, Some(epoch)) => {
            parameters.extend([("queryId", epoch.query_id.clone()), ("epochId", epoch.number.to_string())]);
            "STREAMING UPDATE"
        }
        (Mode::Create, _) if has_query => "CREATE TABLE AS SELECT",
        (Mode::Create, _) => "CREATE TABLE",
        (Mode::Replace, _) if has_query => "REPLACE TABLE AS SELECT",
        (Mode::Replace, _) => "REPLACE TABLE",
        (mode, _) => {
            let appends = mode == Mode::Append && plan.replace_where.is_empty();
            let mode = ("mode", if appends { "Append" } else { "Overwrite" }.to_string());
            parameters.extend(options.command.is_none().then_some(mode));
            options.command.as_deref().unwrap_or("WRITE")
        }
    };
    parameters.extend(options.replace_where.clone().map(|text| ("predicate", text)));
    let mut transaction = transaction.described(operation, &parameters);
    transaction.properties.extend(options.user_metadata.map(|text| (USER_METADATA.to_string(), text)));
    Ok(transaction)
}
