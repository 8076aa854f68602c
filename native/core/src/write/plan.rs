//! Plans a write to a table that exists, and checks its columns and options before any task starts.

use arrow::datatypes::Schema;
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use lance_arrow::json::lance_json_to_arrow_json;
use lance_file::version::LanceFileVersion;

use super::options::{Layout, WriteOptions};
use crate::base::error::required;
use crate::proto::write_plan::Mode;
use crate::proto::{Field, Name, PlanWrite, WritePlan};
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

pub async fn plan(request: PlanWrite) -> Result<WritePlan> {
    let target = required(request.target.as_ref())?;
    let name = &target.name_with_options()?;
    let options = WriteOptions::parse(name)?;
    let table = catalog::resolve(target).await?;
    require_writable(&table)?;
    catalog::require_same_place(name, &table, options.path.as_deref()).await?;
    let plan = into_existing(&*Snapshot::open(&table).await?, name, request.mode())?;
    if options.overwrite_schema == Some(true) && plan.mode() != Mode::Append {
        return Err(Error::unsupported(
            "this write keeps the table's columns, so it cannot take 'overwriteSchema'; use writeTo(table).replace()",
        ));
    }
    Ok(WritePlan { fields: sent_fields(&request, &plan.fields)?, ..plan })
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
    let is_needed = |column: &&Field| !column.nullable || request.mode() == Mode::Change;
    match columns.iter().filter(is_needed).find(|column| !sent.contains(column)) {
        Some(column) if !sent.is_empty() => {
            Err(Error::invalid(format!("the rows lack column '{}'; {advice}", column.name)))
        }
        _ => Ok(sent),
    }
}
