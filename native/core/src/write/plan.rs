//! Plans a write to a table that exists, and checks its columns and options before any task starts.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use lance_arrow::json::lance_json_to_arrow_json;
use lance_file::version::LanceFileVersion;

use super::evolve::widened;
use super::options::{Layout, WriteOptions};
use crate::base::error::required;
use crate::proto::write_plan::Mode;
use crate::proto::{Field, Name, PlanWrite, TableInfo, WritePlan};
use crate::table::partitioning::Scheme;
use crate::table::{FILE_FORMAT, STABLE_ROW_IDS, Snapshot, require_writable};
use crate::{Error, Result, catalog, types};

pub fn stored_schema(plan: &WritePlan) -> Result<Schema> {
    Ok(fb_to_schema(arrow::ipc::root_as_schema(&plan.stored_schema).map_err(Error::internal)?))
}

pub fn file_format(plan: &WritePlan) -> Result<LanceFileVersion> {
    Ok(plan.file_format.parse()?)
}

/// `None` for a table without partitions.
pub fn scheme(plan: &WritePlan) -> Result<Option<Scheme>> {
    let fields: Vec<_> = stored_schema(plan)?.fields.iter().map(|field| types::sql_field(field)).collect();
    Ok(Some(Scheme::new(&fields, &plan.partitioning)?).filter(|scheme| !scheme.is_empty()))
}

/// A table's schema as Lance's writer takes it: JSON arrives as text.
pub fn writable_schema(snapshot: &Snapshot) -> Schema {
    let schema = Schema::from(snapshot.schema());
    Schema::new_with_metadata(
        schema.fields.iter().map(|field| lance_json_to_arrow_json(field)).collect::<Vec<_>>(),
        schema.metadata,
    )
}

/// Whether a table is in the format that was asked for. STABLE meant another number in each release.
pub fn has_format(snapshot: &Snapshot, wanted: Option<LanceFileVersion>) -> bool {
    match wanted {
        Some(LanceFileVersion::Stable) => !snapshot.is_legacy(),
        wanted => wanted.is_none_or(|wanted| wanted.resolve() == snapshot.file_format()),
    }
}

pub fn require_layout(snapshot: &Snapshot, wanted: Layout) -> Result<()> {
    let stable = snapshot.has_stable_row_ids();
    let (name, own) = match wanted.stable_row_ids {
        Some(wanted) if wanted != stable => (STABLE_ROW_IDS, stable.to_string()),
        _ if !has_format(snapshot, wanted.file_format) => (FILE_FORMAT, snapshot.file_format().to_string()),
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!(
        "'{name}' is fixed when a table is created, and this one has {own}; leave it out, or copy the table with CREATE TABLE ... AS SELECT"
    )))
}

/// What follows from the name's options and the stored schema. The engine sends every column.
pub fn outline(name: &Name, mode: Mode, schema: &Schema) -> Result<WritePlan> {
    let options = WriteOptions::parse(name)?;
    let mut dictionaries = arrow::ipc::writer::DictionaryTracker::new(false);
    let encoded = IpcSchemaEncoder::new().with_dictionary_tracker(&mut dictionaries).schema_to_fb(schema);
    Ok(WritePlan {
        mode: mode.into(),
        fields: schema.fields.iter().map(|field| types::sql_field(field)).collect(),
        stored_schema: encoded.finished_data().to_vec(),
        options: name.options.clone(),
        name: Some(name.clone()),
        batch_rows: options.batch_rows,
        batch_bytes: options.batch_bytes,
        ..WritePlan::default()
    })
}

pub fn into_existing(snapshot: &Snapshot, name: &Name, mode: Mode) -> Result<WritePlan> {
    let options = WriteOptions::parse(name)?;
    require_layout(snapshot, options.layout)?;
    options.require_replace_where_taken()?;
    let asked = Scheme::new(&snapshot.fields, &options.partitioning)?;
    if options.checks_rows && !asked.is_empty() && asked.messages() != snapshot.scheme.messages() {
        return Err(Error::invalid(format!(
            "the table is partitioned by {}, not by {asked}; leave out partitionBy",
            snapshot.scheme
        )));
    }
    let mode = match mode {
        Mode::Append if options.overwrite => Mode::Truncate,
        mode => mode,
    };
    let mode = match mode {
        Mode::Truncate if options.only_written_partitions == Some(true) => Mode::OverwritePartitions,
        Mode::OverwritePartitions if options.only_written_partitions == Some(false) => {
            return Err(Error::invalid(
                "this write replaces only the partitions that get rows, so 'partitionOverwriteMode' cannot be static; set spark.sql.sources.partitionOverwriteMode to static, or use writeTo(table).overwrite(condition)",
            ));
        }
        mode => mode,
    };
    if mode == Mode::OverwritePartitions {
        snapshot.scheme.require_known()?;
    }
    Ok(WritePlan {
        table: Some(snapshot.table.clone()),
        file_format: snapshot.file_format().to_string(),
        stable_row_ids: snapshot.has_stable_row_ids(),
        partitioning: snapshot.scheme.messages(),
        ..outline(name, mode, &writable_schema(snapshot))?
    })
}

/// The same for rows with these fields, whose new columns the option `mergeSchema` adds.
pub fn into_widened(snapshot: &Snapshot, name: &Name, mode: Mode, fields: &[Field]) -> Result<WritePlan> {
    let wider = if WriteOptions::parse(name)?.merge_schema { widened(snapshot, fields)? } else { None };
    Ok(WritePlan {
        adds_columns: wider.is_some(),
        ..into_existing(wider.as_deref().unwrap_or(snapshot), name, mode)?
    })
}

/// The version that a plan writes to, with the columns that it adds.
pub async fn target(plan: &WritePlan) -> Result<Arc<Snapshot>> {
    let snapshot = Snapshot::open(required(plan.table.as_ref())?).await?;
    if plan.adds_columns { required(widened(&snapshot, &plan.fields)?) } else { Ok(snapshot) }
}

/// The columns that the engine is to match the rows to.
pub async fn merge_schema(request: PlanWrite) -> Result<TableInfo> {
    let (target, mut fields) = (required(request.target.as_ref())?, request.fields.clone());
    let table = catalog::resolve(target).await?;
    let snapshot = Snapshot::open(&table).await?;
    if request.by_position {
        fields.iter_mut().zip(&snapshot.fields).for_each(|(sent, column)| sent.name = column.name.clone());
    }
    let merges = WriteOptions::parse(&target.name_with_options()?)?.merge_schema;
    let wider = if merges { widened(&snapshot, &fields)? } else { None };
    Ok(wider.unwrap_or(snapshot).info(table.historical))
}

pub async fn plan(request: PlanWrite) -> Result<WritePlan> {
    let target = required(request.target.as_ref())?;
    let name = &target.name_with_options()?;
    let options = WriteOptions::parse(name)?;
    let table = catalog::resolve(target).await?;
    require_writable(&table)?;
    catalog::require_same_place(name, &table, options.path.as_deref()).await?;
    let plan = into_widened(&*Snapshot::open(&table).await?, name, request.mode(), &request.fields)?;
    if options.overwrite_schema == Some(true) && plan.mode() != Mode::Append {
        return Err(Error::unsupported(
            "this write keeps the table's columns, so it cannot take 'overwriteSchema'; use writeTo(table).replace()",
        ));
    }
    let mut fields = sent_fields(&request, &plan.fields)?;
    let PlanWrite { assigned, replace_where, .. } = request;
    for field in fields.iter_mut().filter(|field| !assigned.is_empty() && !assigned.contains(&field.name)) {
        field.nullable = true;
    }
    Ok(WritePlan { fields, assigned, replace_where, ..plan })
}

/// The table's own field for each that the engine sends. The other columns get NULL.
fn sent_fields(request: &PlanWrite, columns: &[Field]) -> Result<Vec<Field>> {
    let advice =
        "select and cast the columns to match, or make the DataFrame or view again if the table has changed";
    let mut sent: Vec<Field> = Vec::new();
    for field in &request.fields {
        let column = types::find_field(columns, &field.name)
            .map_err(|error| Error::invalid(format!("the rows do not fit the table ({error}); {advice}")))?;
        types::layout(column)?;
        if !column.same_type_in_any_case(field) || sent.contains(column) {
            return Err(Error::invalid(format!(
                "the rows have column '{}' twice, or in another type than the table; {advice}",
                field.name
            )));
        }
        sent.push(column.clone());
    }
    // An update writes whole rows, so it would erase a column that it does not know.
    // Only the engine can work out a default.
    let is_needed = |column: &&Field| {
        !column.nullable
            || request.mode() == Mode::Change
            || column.metadata.contains_key(types::CURRENT_DEFAULT)
    };
    match columns.iter().filter(is_needed).find(|column| !sent.contains(column)) {
        Some(column) if !sent.is_empty() => {
            Err(Error::invalid(format!("the rows lack column '{}'; {advice}", column.name)))
        }
        _ => Ok(sent),
    }
}
