//! Commits what the tasks wrote, checking for conflicts from the version that was read.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::transaction::{Operation, UpdateMode};
use lance_table::format::{DataFile, Fragment};
use object_store::path::Path;
use roaring::RoaringTreemap;

use super::files::Sink;
use super::options::WriteOptions;
use super::plan::{file_format, scheme};
use super::replaced::Replaced;
use super::{epoch, new_fragments, operations, placed};
use crate::base::error::{Kind, required};
use crate::base::runtime::overlapped;
use crate::proto::write_plan::Mode;
use crate::proto::{FinishWrite, TableRef, WritePlan};
use crate::table::partitioning::Placed;
use crate::table::{Isolation, OWN_CONFIG, Snapshot, Transaction, storage};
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
    let (store, folder) = storage::folder(table).await?;
    for file in new_fragments(&operations(&request.written)?).iter().flat_map(|fragment| &fragment.files) {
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
            let mut transaction = Transaction::creating(table);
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
    let mut transaction = Transaction::on(&snapshot, isolation);
    transaction.contested = replaced.filter(|_| !serializable).map(Replaced::contested);
    transaction.placed = placed;
    let operation = match plan.mode() {
        Mode::Replace => {
            // Lance's overwrite can only add properties.
            let keys = snapshot.config().keys();
            let old = keys.filter(|key| !plan.properties.contains_key(*key) && !key.starts_with(OWN_CONFIG));
            transaction.config.extend(old.map(|key| (key.clone(), None)));
            transaction.file_format = Some(file_format(plan)?);
            with_new_schema(plan, &operations, fragments).await?
        }
        Mode::OverwritePartitions if fragments.is_empty() && deleted.is_empty() => return Ok(()),
        _ if isolation == Isolation::AllRows => Operation::Overwrite {
            fragments,
            schema: snapshot.schema().clone(),
            config_upsert_values: None,
            initial_bases: None,
        },
        _ if !deleted.is_empty() => {
            transaction.affected_rows = Some(deleted.clone().into());
            delete_and_insert(&snapshot, &deleted, fragments).await?
        }
        _ if !fragments.is_empty() => Operation::Append { fragments },
        _ => return Ok(()),
    };
    if isolation == Isolation::AllRows {
        transaction.indexes = Some(index::carry::definitions);
    }
    request.epoch.iter().for_each(|epoch| epoch::record(epoch, &mut transaction));
    transaction.commit(operation).await
}

/// A new table has no version that would show that a rival made it and purged it meanwhile.
async fn require_files(table: &TableRef, fragments: &[Fragment]) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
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
    folder.clone().join("data").join(file.path.as_str())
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

async fn delete_and_insert(
    snapshot: &Snapshot,
    deleted: &RoaringTreemap,
    new_fragments: Vec<Fragment>,
) -> Result<Operation> {
    let writes = deleted.bitmaps().map(|(id, rows)| async move {
        if rows.len() == u64::from(snapshot.size(id)?.live) {
            return Ok((id, None));
        }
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
            .schema()
            .fields_pre_order()
            .map(|field| field.id as u32)
            .collect(),
        update_mode: Some(UpdateMode::RewriteRows),
        inserted_rows_filter: None,
        updated_fragment_offsets: None,
    })
}
