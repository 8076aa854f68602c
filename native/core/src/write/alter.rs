//! Changes to a table's columns and properties. None reads or writes data.

use std::collections::BTreeMap;

use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction, UpdateMap, UpdateMapEntry};
use lance_core::datatypes::{Field as StoredField, Schema};

use crate::catalog::Namespace;
use crate::error::required;
use crate::proto::alteration::{Kind, SetProperty};
use crate::proto::sql_type::Kind as Sql;
use crate::proto::{AlterTable, Alteration, Field, TableInfo};
use crate::table::{Column, FILE_FORMAT, STABLE_ROW_IDS, Snapshot, require_writable};
use crate::{Error, Result, types};

const PRIMARY_KEY: &str = "lance-schema:unenforced-primary-key";

pub async fn alter(request: AlterTable) -> Result<TableInfo> {
    let table = required(request.table)?;
    require_writable(&table)?;
    let snapshot = Snapshot::latest(&table).await?;
    let mut schema = snapshot.dataset.schema().clone();
    let mut properties = Vec::new();
    for alteration in &request.alterations {
        match required(alteration.kind.as_ref())? {
            Kind::Property(property) => properties.push(property_change(&snapshot, property)?),
            _ => change_column(&snapshot, alteration, &mut schema)?,
        }
    }
    let mut dataset = snapshot.dataset.clone();
    if properties.len() < request.alterations.len() {
        if schema.fields.is_empty() {
            return Err(Error::invalid("a table must keep at least one column"));
        }
        schema.try_set_field_id(Some(dataset.manifest.max_field_id()))?;
        schema.validate()?;
        let operation = match request
            .alterations
            .iter()
            .any(|alteration| matches!(alteration.kind, Some(Kind::Add(_))))
        {
            // A column that no file has reads as NULL.
            true => Operation::Merge {
                fragments: dataset.fragments().to_vec(),
                schema,
                preserves_nullability: true,
            },
            false => Operation::Project { schema, preserves_nullability: true },
        };
        dataset = CommitBuilder::new(dataset.clone())
            .execute(Transaction::new_from_version(dataset.manifest.version, operation))
            .await?
            .into();
    }
    let update_entries: Vec<_> = properties.into_iter().flatten().collect();
    if !update_entries.is_empty() {
        let operation = Operation::UpdateConfig {
            config_updates: Some(UpdateMap { update_entries, replace: false }),
            table_metadata_updates: None,
            schema_metadata_updates: None,
            field_metadata_updates: Default::default(),
        };
        CommitBuilder::new(dataset.clone())
            .execute(Transaction::new_from_version(dataset.manifest.version, operation))
            .await?;
    }
    Ok(Snapshot::latest(&table).await?.info(false))
}

fn property_change(snapshot: &Snapshot, property: &SetProperty) -> Result<Option<UpdateMapEntry>> {
    let SetProperty { key, value } = property.clone();
    if value.is_some() {
        Namespace::check_property(&key)?;
    }
    let Some(fixed) = [STABLE_ROW_IDS, FILE_FORMAT].into_iter().find(|fixed| key.eq_ignore_ascii_case(fixed))
    else {
        return Ok(Some(UpdateMapEntry { key, value }));
    };
    if snapshot.info(false).properties.get(fixed) == value.as_ref() {
        return Ok(None);
    }
    Err(Error::unsupported(format!(
        "'{fixed}' is fixed when a table is created; copy the table with CREATE TABLE ... AS SELECT to change it"
    )))
}

fn change_column(snapshot: &Snapshot, alteration: &Alteration, schema: &mut Schema) -> Result<()> {
    let names = &required(alteration.column.as_ref())?.names;
    let kind = required(alteration.kind.as_ref())?;
    if let Kind::Add(field) = kind {
        return add_column(snapshot, &names[..names.len().saturating_sub(1)], field, schema);
    }
    let column = match (Column::resolve(snapshot, names), kind) {
        (Err(_), Kind::DropIfExists(true)) => return Ok(()),
        (column, _) => column?,
    };
    let id = column
        .id
        .ok_or_else(|| Error::invalid(format!("'{column}' is a metadata column, and cannot be changed")))?;
    let field = required(schema.field_by_id_mut(id))?;
    match kind {
        Kind::Rename(name) => field.name = name.clone(),
        Kind::Nullable(true) => field.nullable = true,
        Kind::Comment(text) => drop(field.metadata.insert("comment".to_string(), text.clone())),
        Kind::DropIfExists(_) => {
            let parent = field.parent_id;
            let siblings = match schema.field_by_id_mut(parent) {
                Some(parent) if parent.children.len() == 1 => {
                    return Err(Error::invalid(format!(
                        "'{column}' is its struct's last field; drop the struct"
                    )));
                }
                Some(parent) => &mut parent.children,
                None => &mut schema.fields,
            };
            siblings.retain(|field| field.id != id);
        }
        _ => {
            return Err(Error::unsupported(format!(
                "column '{column}' cannot be made NOT NULL after it is created"
            )));
        }
    }
    Ok(())
}

fn add_column(snapshot: &Snapshot, parent: &[String], field: &Field, schema: &mut Schema) -> Result<()> {
    if !field.nullable {
        return Err(Error::invalid(format!(
            "new column '{}' is NULL in the rows that exist, so it cannot be NOT NULL",
            field.name
        )));
    }
    if !parent.is_empty() {
        return Err(Error::unsupported(
            "a field cannot be added inside a struct; add a new column with ADD COLUMNS ... FROM a view",
        ));
    }
    schema.fields.push(StoredField::try_from(new_columns(snapshot, std::slice::from_ref(field))?.field(0))?);
    Ok(())
}

/// The stored types of columns that are added to a table, which its properties may refine.
pub fn new_columns(snapshot: &Snapshot, fields: &[Field]) -> Result<arrow::datatypes::Schema> {
    let taken = |field: &&Field| Column::resolve(snapshot, std::slice::from_ref(&field.name)).is_ok();
    if let Some(field) = fields.iter().find(taken) {
        return Err(Error::invalid(format!("the table already has a column '{}'", field.name)));
    }
    let properties: BTreeMap<_, _> = snapshot.dataset.config().clone().into_iter().collect();
    types::stored_schema(fields, &properties, false)
}

pub async fn set_primary_key(snapshot: &Snapshot, names: &[Vec<String>]) -> Result<String> {
    if !snapshot.dataset.schema().unenforced_primary_key().is_empty() {
        return Err(Error::invalid("the table has a primary key already, and it can be set only once"));
    }
    let mut dataset = snapshot.dataset.as_ref().clone();
    let mut update = dataset.update_field_metadata();
    let mut shown = Vec::new();
    for (names, position) in names.iter().zip(1..) {
        let column = Column::resolve(snapshot, names)?;
        if column.leaf.nullable || matches!(column.leaf.kind(), Sql::Array | Sql::Map | Sql::Struct) {
            return Err(Error::invalid(format!(
                "primary key column '{column}' must be NOT NULL and of a simple type"
            )));
        }
        let position = format!("{position}");
        update = update.update(
            column.lance_path().as_str(),
            [(PRIMARY_KEY, "true"), (&format!("{PRIMARY_KEY}:position"), &position)],
        )?;
        shown.push(column.to_string());
    }
    update.await?;
    Ok(shown.join(", "))
}
