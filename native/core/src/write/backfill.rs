//! ADD COLUMNS FROM and UPDATE COLUMNS FROM: new column files beside the old ones, so that rows
//! keep their addresses.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchIterator};
use arrow::datatypes::{DataType, Field as ArrowField, Schema, UInt64Type};
use lance::dataset::transaction::{self, Operation, UpdateMode, UpdatedFragmentOffsets};
use lance_table::format::Fragment;

use super::alter::new_columns;
use super::plan::writable_schema;
use super::rows::Converter;
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::base::port::Port;
use crate::proto::sql_type::Kind;
use crate::proto::{BackfillTask, Field, Written, request, tasks};
use crate::table::{Isolation, ROW_ADDRESS, Snapshot, Transaction, fragment_of};
use crate::types::{Records, find_field};
use crate::{Error, Result, replies};

pub struct Backfill<'a> {
    pub add: bool,
    pub columns: &'a [String],
    pub view: &'a [String],
    pub view_fields: &'a [Field],
}

fn stored_columns(snapshot: &Snapshot, columns: &[Field], add: bool) -> Result<Vec<ArrowField>> {
    if add {
        return Ok(new_columns(snapshot, columns)?
            .fields
            .iter()
            .map(|field| field.as_ref().clone())
            .collect());
    }
    let schema = writable_schema(snapshot);
    columns.iter().map(|column| Ok(schema.field_with_name(&column.name)?.clone())).collect()
}

pub async fn backfill(snapshot: &Arc<Snapshot>, what: Backfill<'_>, port: &Port) -> Result<()> {
    let view = what.view.join(".");
    let in_view = |name: &str| {
        find_field(what.view_fields, name).map_err(|error| error.context(format!("view {view}")))
    };
    in_view(ROW_ADDRESS).map_err(|_| {
        Error::invalid(format!("view {view} must have the table's _rowaddr among its columns"))
    })?;
    let column = |name: &String| {
        let given = in_view(name)?;
        Ok(if what.add {
            Field { nullable: true, ..given.clone() }
        } else {
            find_field(&snapshot.fields, name)?.clone()
        })
    };
    let columns = what.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    let stored = stored_columns(snapshot, &columns, what.add)?;
    let source = tasks::Source { view: what.view.to_vec(), columns: columns.clone() };
    let task = BackfillTask { table: Some(snapshot.table.clone()), columns, add: what.add };
    let written = port
        .run_over(source, format!("Lancet: write columns from {view}"), request::Kind::Backfill(task))
        .await?;
    let operations = super::operations(&replies!(Written, written)?)?;
    let operation =
        if what.add { all_added(snapshot, operations, &stored)? } else { all_updated(operations) };
    if !matches!(&operation, Operation::Update { updated_fragments, .. } if updated_fragments.is_empty()) {
        Transaction::on(snapshot, Isolation::Rows)
            .commit(operation)
            .await
            .map_err(super::explain_conflict)?;
    }
    Ok(())
}

fn all_added(snapshot: &Snapshot, operations: Vec<Operation>, stored: &[ArrowField]) -> Result<Operation> {
    let mut schema = snapshot.schema().merge(&Schema::new(stored.to_vec()))?;
    schema.try_set_field_id(Some(snapshot.max_field_id()))?;
    let mut changed = HashMap::new();
    for operation in operations {
        if let Operation::Merge { fragments, schema: written, .. } = operation {
            changed.extend(fragments.into_iter().map(|fragment| (fragment.id, fragment)));
            schema = written;
        }
    }
    let fragments = snapshot
        .stored_fragments()
        .iter()
        .map(|fragment| changed.remove(&fragment.id).unwrap_or_else(|| fragment.clone()));
    Ok(Operation::Merge { fragments: fragments.collect(), schema, preserves_nullability: true })
}

fn rewrite(
    updated_fragments: Vec<Fragment>,
    fields_modified: Vec<u32>,
    offsets: UpdatedFragmentOffsets,
) -> Operation {
    Operation::Update {
        removed_fragment_ids: Vec::new(),
        updated_fragments,
        new_fragments: Vec::new(),
        fields_modified,
        compacted_sstables: Vec::new(),
        fields_for_preserving_frag_bitmap: Vec::new(),
        update_mode: Some(UpdateMode::RewriteColumns),
        inserted_rows_filter: None,
        updated_fragment_offsets: Some(offsets),
    }
}

fn all_updated(operations: Vec<Operation>) -> Operation {
    let (mut fragments, mut fields, mut offsets) = (Vec::new(), Vec::new(), HashMap::new());
    for operation in operations {
        if let Operation::Update { updated_fragments, fields_modified, updated_fragment_offsets, .. } =
            operation
        {
            fragments.extend(updated_fragments);
            fields = fields_modified;
            offsets.extend(updated_fragment_offsets.into_iter().flat_map(|offsets| offsets.0));
        }
    }
    rewrite(fragments, fields, UpdatedFragmentOffsets(offsets))
}

/// Writes the columns of each fragment whose rows it is fed. It holds one fragment's at a time.
pub async fn backfill_rows(task: BackfillTask, port: &Port) -> Result<Written> {
    let snapshot = Snapshot::open(required(task.table.as_ref())?).await?;
    let fields = [vec![Field::new(ROW_ADDRESS, Kind::Bigint)], task.columns.clone()].concat();
    let stored = [
        vec![ArrowField::new(ROW_ADDRESS, DataType::UInt64, false)],
        stored_columns(&snapshot, &task.columns, task.add)?,
    ]
    .concat();
    let converter = Converter::new(&fields, Arc::new(Schema::new(stored)), snapshot.is_legacy())?;
    let mut written = Written::default();
    let (mut pending, mut last) = (Vec::new(), None);
    loop {
        let buffer = port.receive().await?;
        let batch = converter.batch(&Records::parse(&buffer)?.inserted)?;
        let addresses = batch.column(0).as_primitive::<UInt64Type>().values();
        let mut start = 0;
        for run in addresses.chunk_by(|one, other| fragment_of(*one) == fragment_of(*other)) {
            if let Some(fragment) = last.map(fragment_of).filter(|fragment| *fragment != fragment_of(run[0]))
            {
                written
                    .transactions
                    .push(write_columns(&snapshot, fragment, std::mem::take(&mut pending), task.add).await?);
            }
            for address in run {
                if last.replace(*address) == Some(*address) {
                    return Err(Error::invalid(format!(
                        "the view has two rows for _rowaddr {address}; it must have at most one"
                    )));
                }
            }
            pending.push(batch.slice(start, run.len()));
            start += run.len();
        }
        if buffer.is_empty() {
            break;
        }
    }
    if let Some(address) = last {
        written.transactions.push(write_columns(&snapshot, fragment_of(address), pending, task.add).await?);
    }
    Ok(written)
}

async fn write_columns(
    snapshot: &Snapshot,
    id: u32,
    batches: Vec<RecordBatch>,
    add: bool,
) -> Result<Vec<u8>> {
    let stale = || {
        Error::invalid(
            "the view's _rowaddr values are out of date or of another table: rows were updated, deleted or compacted since; make the view again",
        )
    };
    let mut fragment = snapshot.file_fragment(id).map_err(|_| stale())?;
    let (size, deleted) = (snapshot.size(id)?.rows, snapshot.deleted(id, &Metrics::default()).await?);
    let is_live =
        |row: u32| row < size && deleted.as_ref().is_none_or(|deleted| !deleted.contains(row as usize));
    let mut addresses =
        batches.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values());
    if !addresses.all(|address| is_live(*address as u32)) {
        return Err(stale());
    }
    let schema = required(batches.first())?.schema();
    let rows = RecordBatchIterator::new(batches.into_iter().map(Ok), schema);
    let operation = if add {
        let (fragment, schema) = Box::pin(fragment.merge_columns(rows, ROW_ADDRESS, ROW_ADDRESS)).await?;
        Operation::Merge { fragments: vec![fragment], schema, preserves_nullability: true }
    } else {
        let updated = Box::pin(fragment.update_columns_with_offsets(rows, ROW_ADDRESS, ROW_ADDRESS)).await?;
        super::require_readable(snapshot, std::slice::from_ref(&updated.fragment)).await?;
        rewrite(
            vec![updated.fragment],
            updated.fields_modified,
            UpdatedFragmentOffsets([(id.into(), updated.matched_offsets)].into()),
        )
    };
    super::encode(&transaction::Transaction::new_from_version(snapshot.version(), operation))
}
