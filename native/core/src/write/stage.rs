//! Plans a write that may create or replace its table. Nothing is visible until it commits.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use futures::{FutureExt, TryFutureExt};

use super::options::{Layout, WriteOptions};
use super::plan::{has_format, into_existing, into_widened, outline, require_layout, writable_schema};
use super::properties;
use crate::base::error::{Kind, required};
use crate::base::options::Options;
use crate::catalog;
use crate::proto::write_plan::Mode;
use crate::proto::{Field, Name, StageTable, TableRef, WritePlan, stage_table};
use crate::table::partitioning::Scheme;
use crate::table::{FILE_FORMAT, OWN_CONFIG, STABLE_ROW_IDS, Snapshot, require_writable, storage};
use crate::{Error, Result, types};

/// Starts the names of the columns that a scan computes.
const HIDDEN: &str = "__lancet_";

async fn existing(located: Result<TableRef>, pinned: &[TableRef]) -> Result<Option<Arc<Snapshot>>> {
    let latest = async {
        let table = located?;
        Snapshot::latest(&table).or_else(|error| catalog::explain_missing(&table, error).map(Err)).await
    };
    match Box::pin(latest).await {
        Err(error) if error.kind == Kind::NoTable => Ok(None),
        latest => Snapshot::open(&catalog::as_pinned(latest?.table.clone(), pinned)).await.map(Some),
    }
}

fn same_columns(snapshot: &Snapshot, fields: &[Field]) -> bool {
    snapshot.fields.len() == fields.len()
        && snapshot.fields.iter().zip(fields).all(|(old, new)| old.name == new.name && old.same_type(new))
}

/// What the statement or its options ask for, of a table with these columns.
fn asked_scheme(request: &StageTable, fields: &[Field]) -> Result<Scheme> {
    let options = WriteOptions::parse(required(request.name.as_ref())?)?;
    Scheme::new(
        fields,
        if request.partitioning.is_empty() { &options.partitioning } else { &request.partitioning },
    )
}

/// Whether the table is partitioned as asked, or nothing is asked.
fn keeps_scheme(request: &StageTable, snapshot: &Snapshot) -> bool {
    let asked = asked_scheme(request, &snapshot.fields);
    asked.is_ok_and(|asked| asked.is_empty() || asked.messages() == snapshot.scheme.messages())
}

pub async fn stage(request: StageTable) -> Result<WritePlan> {
    use stage_table::Mode::*;
    let name = required(request.name.as_ref())?;
    let options = WriteOptions::parse(name)?;
    let location = request.properties.get("location").map(String::as_str);
    // The engine's own catalog has found the name free, and there may be a table to register.
    if request.mode() == Create && location.is_some() && !name.location.is_empty() {
        return Box::pin(create(&request, location)).await;
    }
    let Some(snapshot) = existing(catalog::locate_branch(name).await, &request.pinned).await? else {
        return match request.mode() {
            Replace => Err(Error::new(Kind::NoTable, "there is no table to replace")),
            _ => Box::pin(create(&request, location)).await,
        };
    };
    require_writable(&snapshot.table)?;
    if request.mode() != Create {
        options.require_replace_where_taken()?;
        catalog::require_same_place(name, &snapshot.table, location).await?;
    }
    let keeps_columns = same_columns(&snapshot, &request.fields);
    let keeps_scheme = keeps_scheme(&request, &snapshot);
    // Spark's setting concerns only a write with partitions.
    let has_partitions =
        !snapshot.scheme.is_empty() || !keeps_scheme || snapshot.scheme.require_known().is_err();
    let is_dynamic = request.mode() == Overwrite
        && has_partitions
        && options.only_written_partitions.unwrap_or(request.overwrites_dynamically);
    if !keeps_scheme && (request.mode() == Append || is_dynamic) {
        return Err(Error::invalid(format!(
            "the table is partitioned by {}, not by {}; leave out partitionBy, or overwrite the whole table",
            snapshot.scheme,
            asked_scheme(&request, &snapshot.fields)?
        )));
    }
    let merges = options.merge_schema && options.overwrite_schema != Some(true);
    let mode = match request.mode() {
        // The commit finds the table there, and lets it be.
        Create if options.if_not_exists => Mode::Create,
        Create => {
            let place = storage::printable(&snapshot.table.uri);
            return Err(Error::new(
                Kind::TableExists,
                format!("a table already exists at {place}; append to it, overwrite it, or drop it first"),
            ));
        }
        Append => return into_widened(&snapshot, name, Mode::Append, &request.fields),
        Overwrite if is_dynamic && (keeps_columns || options.overwrite_schema != Some(true)) => {
            return into_widened(&snapshot, name, Mode::OverwritePartitions, &request.fields);
        }
        Overwrite if merges && keeps_scheme => {
            return into_widened(&snapshot, name, Mode::Truncate, &request.fields);
        }
        _ if merges && !keeps_columns => {
            return Err(Error::invalid(
                "this write replaces the table and its columns; leave out 'mergeSchema', or use writeTo(table).overwrite(condition)",
            ));
        }
        Overwrite if keeps_columns && keeps_scheme && has_format(&snapshot, options.layout.file_format) => {
            return into_existing(&snapshot, name, Mode::Truncate);
        }
        _ if is_dynamic
            || options.only_written_partitions == Some(true)
            || options.overwrite_schema == Some(false) && !keeps_columns =>
        {
            return Err(Error::invalid(
                "this write replaces the table and its columns; leave out 'overwriteSchema' and 'partitionOverwriteMode', or use insertInto",
            ));
        }
        _ => Mode::Replace,
    };
    let replaced = (mode == Mode::Replace).then_some(&*snapshot);
    Ok(WritePlan { table: Some(snapshot.table.clone()), ..with_new_schema(&request, replaced).await? })
}

async fn create(request: &StageTable, location: Option<&str>) -> Result<WritePlan> {
    let name = required(request.name.as_ref())?;
    let branch = Options::new("write options", &name.options)?.text("branch");
    if let Some(branch) = branch.filter(|branch| branch.trim() != catalog::MAIN_BRANCH) {
        return Err(Error::invalid(format!(
            "a new table has no branch '{branch}'; create the table, and then the branch"
        )));
    }
    let plan = with_new_schema(request, None).await?;
    let (table, declared) = catalog::declare(name, location).await?;
    let declared = declared.then(|| name.clone());
    // LOCATION may name a table that is there already. It is then only registered.
    if location.is_some()
        && let Some(snapshot) = existing(Ok(table.clone()), &[]).await?
    {
        let registered = require_as_declared(request, &snapshot);
        if registered.is_err() && declared.is_some() {
            catalog::undeclare(name, &table, true).await?;
        }
        return registered
            .and_then(|()| Ok(WritePlan { declared, ..into_existing(&snapshot, name, Mode::Register)? }));
    }
    Ok(WritePlan { table: Some(table), declared, ..plan })
}

/// Registering changes nothing in a table, so the statement must not say anything else of it.
fn require_as_declared(request: &StageTable, snapshot: &Snapshot) -> Result<()> {
    let given = properties::of_new_table(&request.properties, &request.fields)?;
    require_layout(snapshot, layout_in(&given)?)?;
    let is_stored = |field: &Field| {
        types::find_field(&snapshot.fields, &field.name).is_ok_and(|stored| {
            let default = field.metadata.get(types::CURRENT_DEFAULT);
            stored.same_type_in_any_case(field)
                && (default.is_none() || default == stored.metadata.get(types::CURRENT_DEFAULT))
        })
    };
    let fields = &request.fields;
    let is_set = |(key, value): (&String, &String)| {
        properties::is_fixed(key) || snapshot.config().get(key) == Some(value)
    };
    if (fields.is_empty() || fields.len() == snapshot.fields.len() && fields.iter().all(is_stored))
        && given.iter().all(is_set)
        && keeps_scheme(request, snapshot)
    {
        return Ok(());
    }
    Err(Error::invalid(
        "the Lance table at that LOCATION has other columns, partitions or properties; leave them out to register it, and then use ALTER TABLE",
    ))
}

fn layout_in(properties: &BTreeMap<String, String>) -> Result<Layout> {
    let fixed = properties.iter().filter(|(key, _)| properties::is_fixed(key));
    Layout::take(&mut Options::new("table properties", fixed)?)
}

fn catalog_layout(name: &Name) -> Result<Layout> {
    let options = &required(name.catalog.as_ref())?.options;
    let given = |key: &str| options.iter().find(|(own, _)| own.eq_ignore_ascii_case(key));
    let default = |key: &str| Some((key.to_string(), given(key)?.1.clone()));
    layout_in(&[STABLE_ROW_IDS, FILE_FORMAT].into_iter().filter_map(default).collect())
}

pub fn require_free_name(name: &str) -> Result<()> {
    if lance_core::is_system_column(&name.to_lowercase()) || name.to_lowercase().starts_with(HIDDEN) {
        return Err(Error::invalid(format!("Lance reserves the column name '{name}'; give it another")));
    }
    Ok(())
}

async fn with_new_schema(request: &StageTable, replaced: Option<&Snapshot>) -> Result<WritePlan> {
    let name = required(request.name.as_ref())?;
    let options = WriteOptions::parse(name)?;
    let mut properties = properties::of_new_table(&request.properties, &request.fields)?;
    let asked = options.layout.or(layout_in(&properties)?);
    let layout = asked.or(catalog_layout(name)?);
    properties.retain(|key, _| !properties::is_fixed(key));
    request.fields.iter().try_for_each(|field| require_free_name(&field.name))?;
    // As in Delta, that option replaces the columns and leaves the rest.
    for (key, value) in
        replaced.iter().filter(|_| options.overwrite_schema == Some(true)).flat_map(|old| old.config())
    {
        if !key.starts_with(OWN_CONFIG) {
            properties.entry(key.clone()).or_insert(value.clone());
        }
    }

    let mut schema = types::stored_schema(&request.fields, &properties, options.large_types)?;
    let mut file_format = layout.file_format.unwrap_or_default().resolve();
    if let Some(replaced) = replaced {
        require_layout(replaced, Layout { file_format: None, ..asked })?;
        file_format = layout.file_format.map_or(replaced.file_format(), |format| format.resolve());
        schema = with_kept_types(&schema, &request.fields, replaced, file_format == replaced.file_format());
    }
    // A query's columns bring along the defaults of the tables that they are from.
    if request.declares_columns {
        schema = with_defaults(&schema, &request.fields);
    }
    lance_core::datatypes::Schema::try_from(&schema)?.validate()?;
    let plan = outline(name, if replaced.is_some() { Mode::Replace } else { Mode::Create }, &schema)?;
    // A table that is only registered need not list its columns, so `require_as_declared` checks its terms.
    let scheme =
        if plan.fields.is_empty() { Scheme::default() } else { asked_scheme(request, &plan.fields)? };
    Ok(WritePlan {
        partitioning: scheme.messages(),
        properties,
        file_format: file_format.to_string(),
        stable_row_ids: layout.stable_row_ids.unwrap_or(false),
        ..plan
    })
}

fn with_defaults(declared: &Schema, fields: &[Field]) -> Schema {
    let column = |(declared, field): (&FieldRef, &Field)| {
        let mut column = declared.as_ref().clone();
        let default =
            field.metadata.get(types::CURRENT_DEFAULT).map(|text| (types::DEFAULT.to_string(), text.clone()));
        column.metadata_mut().extend(default);
        column
    };
    Schema::new(declared.fields.iter().zip(fields).map(column).collect::<Vec<_>>())
}

/// A frame cannot say that its arrays are vectors. So a column that asks for no stored type stays a
/// vector if it was one, and keeps any stored type if the columns and the format stay the same.
fn with_kept_types(declared: &Schema, fields: &[Field], replaced: &Snapshot, same_format: bool) -> Schema {
    let (old, keeps_all) = (writable_schema(replaced), same_format && same_columns(replaced, fields));
    let column = |(declared, field): (&FieldRef, &Field)| {
        let markers = types::sql_field(declared).metadata;
        let is_plain = markers.keys().chain(declared.metadata().keys()).all(|key| key == types::COMMENT);
        let kept = old.field_with_name(&field.name).ok().filter(|old| {
            let is_vector = matches!(old.data_type(), DataType::FixedSizeList(..));
            is_plain && (keeps_all || is_vector) && types::sql_field(old).same_type(field)
        });
        kept.map_or(declared.clone(), |old| Arc::new(types::kept_field(old, field)))
    };
    Schema::new(declared.fields.iter().zip(fields).map(column).collect::<Vec<_>>())
}
