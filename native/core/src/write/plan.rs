//! Decides what a write is, and checks its schema and options before any task starts.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use lance::dataset::WriteParams;
use lance_arrow::json::lance_json_to_arrow_json;
use lance_file::version::LanceFileVersion;

use crate::catalog::{self, Namespace};
use crate::error::{Kind, required};
use crate::options::Options;
use crate::proto::write_plan::Mode;
use crate::proto::{Name, PlanWrite, StageTable, WritePlan, stage_table};
use crate::table::{FILE_FORMAT, STABLE_ROW_IDS, Snapshot, require_writable, storage};
use crate::{Error, Result, types};

/// What Spark adds to a table's properties for its own use.
const ENGINE_PROPERTIES: [&str; 5] = ["provider", "owner", "location", "external", "is_managed_location"];

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: u64 = 4 << 20;
const MAX_BATCH_BYTES: u64 = 256 << 20;

/// Lance's parameters for a plan's options. Those that a new table takes may be properties too.
pub fn write_params(plan: &WritePlan) -> Result<WriteParams> {
    let mut options = Options::new("write options", &plan.options)?;
    let mut properties = Options::new("table properties", &plan.properties)?;
    options.refuse(
        &["use_queued_write_buffer", "queue_depth"],
        "leave it out, as writing always overlaps with the conversion of rows",
    )?;
    options
        .refuse(&["lance.streaming.dedupe.lookback.versions"], "leave it out, as the look-back is fixed")?;
    let defaults = WriteParams::default();
    let format = |given: &mut Options| {
        given.take(FILE_FORMAT, "a Lance file format such as 2.1, STABLE or LEGACY", |name| {
            name.parse::<LanceFileVersion>().ok()
        })
    };
    Ok(WriteParams {
        max_rows_per_file: options
            .count("max_row_per_file")?
            .or(options.count("max_rows_per_file")?)
            .unwrap_or(defaults.max_rows_per_file),
        max_rows_per_group: options.count("max_rows_per_group")?.unwrap_or(defaults.max_rows_per_group),
        max_bytes_per_file: options
            .bytes("max_bytes_per_file")?
            .map_or(defaults.max_bytes_per_file, |bytes| bytes.max(1) as usize),
        blob_pack_file_size_threshold: options
            .bytes("blob_pack_file_size_threshold")?
            .map(|bytes| bytes as usize),
        data_storage_version: format(&mut options)?.or(format(&mut properties)?),
        enable_stable_row_ids: options
            .flag(STABLE_ROW_IDS)?
            .or(properties.flag(STABLE_ROW_IDS)?)
            .unwrap_or(false),
        auto_cleanup: None,
        ..defaults
    })
}

pub fn stored_schema(plan: &WritePlan) -> Result<Schema> {
    // Looked at only now, because Spark gives a new table's write options after it has staged it.
    let large_types = Options::new("write options", &plan.options)?.flag("use_large_var_types")?;
    if large_types == Some(true) && matches!(plan.mode(), Mode::Create | Mode::Replace) {
        return types::stored_schema(&plan.fields, &plan.properties, true);
    }
    Ok(fb_to_schema(arrow::ipc::root_as_schema(&plan.stored_schema).map_err(Error::internal)?))
}

/// A table's schema as Lance's writer takes it: JSON arrives as text.
pub fn writable_schema(snapshot: &Snapshot) -> Schema {
    let schema = Schema::from(snapshot.dataset.schema());
    Schema::new_with_metadata(
        schema.fields.iter().map(|field| lance_json_to_arrow_json(field)).collect::<Vec<_>>(),
        schema.metadata,
    )
}

/// Adds what follows from the schema and the options.
fn complete(mut plan: WritePlan, schema: &Schema) -> Result<WritePlan> {
    let mut dictionaries = arrow::ipc::writer::DictionaryTracker::new(false);
    plan.stored_schema = IpcSchemaEncoder::new()
        .with_dictionary_tracker(&mut dictionaries)
        .schema_to_fb(schema)
        .finished_data()
        .to_vec();
    plan.fields = schema.fields.iter().map(|field| types::sql_field(field)).collect();
    let mut options = Options::new("write options", &plan.options)?;
    if options.choice("write_mode", &["append", "overwrite"])? == Some("overwrite")
        && plan.mode() == Mode::Append
    {
        plan.set_mode(Mode::Truncate);
    }
    plan.batch_rows = options.count("batch_size")?.unwrap_or(BATCH_ROWS) as u32;
    plan.batch_bytes = options.bytes("max_batch_bytes")?.unwrap_or(BATCH_BYTES).min(MAX_BATCH_BYTES) as u32;
    write_params(&plan)?;
    Ok(plan)
}

fn into_existing(snapshot: &Snapshot, mode: Mode, options: BTreeMap<String, String>) -> Result<WritePlan> {
    let plan =
        WritePlan { table: Some(snapshot.table.clone()), mode: mode.into(), options, ..WritePlan::default() };
    complete(plan, &writable_schema(snapshot))
}

pub async fn plan(request: PlanWrite) -> Result<WritePlan> {
    let mode = request.mode();
    let table = required(request.table)?;
    require_writable(&table)?;
    let plan = into_existing(&*Snapshot::open(&table).await?, mode, request.options)?;
    Ok(WritePlan { serializable: request.serializable, ..plan })
}

async fn existing(located: Result<crate::proto::TableRef>) -> Result<Option<std::sync::Arc<Snapshot>>> {
    match async { Snapshot::latest(&located?).await }.await {
        Err(error) if error.kind == Kind::NoTable => Ok(None),
        opened => opened.map(Some),
    }
}

/// Plans a write that may create or replace its table. Nothing is visible until it commits.
pub async fn stage(request: StageTable) -> Result<WritePlan> {
    use stage_table::Mode::*;
    let name = required(request.name.clone())?;
    let current = existing(catalog::locate(&name).await).await?;
    current.iter().try_for_each(|snapshot| require_writable(&snapshot.table))?;
    let same_columns = |snapshot: &Snapshot| {
        let stored = &snapshot.fields;
        stored.len() == request.fields.len()
            && stored.iter().zip(&request.fields).all(|(old, new)| old.name == new.name && old.same_type(new))
    };
    match (&current, request.mode()) {
        (Some(snapshot), Create) => {
            let place = storage::printable(&snapshot.table.uri);
            Err(Error::new(
                Kind::TableExists,
                format!("a table already exists at {place}; append to it, overwrite it, or drop it first"),
            ))
        }
        (None, Replace) => Err(Error::new(Kind::NoTable, "there is no table to replace")),
        (Some(snapshot), Append) => into_existing(snapshot, Mode::Append, name.options),

        (Some(snapshot), Overwrite) if same_columns(snapshot) => {
            into_existing(snapshot, Mode::Truncate, name.options)
        }
        (Some(snapshot), _) => Ok(WritePlan {
            table: Some(snapshot.table.clone()),
            ..with_new_schema(&request, &name, Mode::Replace).await?
        }),
        (None, _) => {
            let plan = with_new_schema(&request, &name, Mode::Create).await?;
            let location = request.properties.get("location").map(String::as_str);
            let (table, declared) = catalog::declare(&name, location).await?;
            // LOCATION may name a table that is there already. It is then only registered.
            if location.is_some()
                && let Some(snapshot) = existing(Ok(table.clone())).await?
            {
                let plan = into_existing(&snapshot, Mode::Register, name.options.clone())?;
                return Ok(WritePlan { declared: Some(name), ..plan });
            }
            Ok(WritePlan { table: Some(table), declared: declared.then_some(name), ..plan })
        }
    }
}

async fn with_new_schema(request: &StageTable, name: &Name, mode: Mode) -> Result<WritePlan> {
    let mut properties = request.properties.clone();
    properties.retain(|key, _| !ENGINE_PROPERTIES.contains(&key.as_str()) && !key.starts_with("option."));
    properties.keys().try_for_each(|key| Namespace::check_property(key))?;
    let namespace = Namespace::connect(name).await?;
    for key in [STABLE_ROW_IDS, FILE_FORMAT] {
        if let Some(default) =
            namespace.option(key).filter(|_| !properties.keys().any(|given| given.eq_ignore_ascii_case(key)))
        {
            properties.insert(key.to_string(), default.clone());
        }
    }
    let schema = types::stored_schema(&request.fields, &properties, false)?;
    if let Some(field) = schema.fields.iter().find(|field| lance_core::is_system_column(field.name())) {
        return Err(Error::invalid(format!(
            "Lance reserves the column name '{}'; give it another with AS",
            field.name()
        )));
    }
    lance_core::datatypes::Schema::try_from(&schema)?.validate()?;
    complete(
        WritePlan { mode: mode.into(), options: name.options.clone(), properties, ..WritePlan::default() },
        &schema,
    )
}
