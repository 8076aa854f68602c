//! The stored type of a new column: its layout, refined by markers and table properties.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema};

use super::{
    BLOB, COMMENT, DATE64, EXTENSION, FIXED_BINARY, FIXED_LIST, FLOAT16, JSON, LARGE_BINARY, LARGE_TEXT,
    layout, map_of,
};
use crate::proto::Field;
use crate::proto::sql_type::Kind;
use crate::{Error, Result};

/// Properties `<column>.lance.<key>` that Lance reads from field metadata.
const ENCODING_KEYS: [&str; 5] =
    ["compression", "compression-level", "structural-encoding", "rle-threshold", "bss"];

pub fn stored_schema(
    fields: &[Field],
    properties: &BTreeMap<String, String>,
    large_types: bool,
) -> Result<Schema> {
    let declare = |field: &Field| {
        let marked = with_properties(field, properties)?;
        stored_field(&marked, &field.name, false, large_types)
            .map_err(|error| error.context(format!("column '{}'", field.name)))
    };
    Ok(Schema::new(fields.iter().map(declare).collect::<Result<Vec<_>>>()?))
}

/// Turns the properties that name this column into markers.
fn with_properties(field: &Field, properties: &BTreeMap<String, String>) -> Result<Field> {
    let mut field = field.clone();
    let prefix = format!("{}.", field.name.to_lowercase());
    for (key, value) in properties {
        let lower = key.to_lowercase();
        let (marker, value) = match lower.strip_prefix(&prefix) {
            Some(marker @ (FIXED_LIST | FLOAT16 | FIXED_BINARY | JSON)) => {
                (marker.to_string(), value.as_str())
            }
            Some("arrow.large_var_char") => (LARGE_TEXT.to_string(), value.as_str()),
            Some("lance.encoding") if value.trim().eq_ignore_ascii_case("blob") => (BLOB.to_string(), "true"),
            Some("lance.encoding") => {
                return Err(Error::invalid(format!("property '{key}' must be 'blob', not '{value}'")));
            }
            Some(other) => match other.strip_prefix("lance.").filter(|key| ENCODING_KEYS.contains(key)) {
                Some(key) => (format!("lance-encoding:{key}"), value.as_str()),
                None => continue,
            },
            None => continue,
        };
        field.metadata.insert(marker, value.trim().to_string());
    }
    Ok(field)
}

fn stored_field(field: &Field, name: &str, parent_nullable: bool, large: bool) -> Result<ArrowField> {
    let marked =
        |marker: &str| field.metadata.get(marker).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let size = |marker: &str| {
        let parse = |value: &String| {
            let size = value.parse::<i32>().ok().filter(|size| *size > 0);
            size.ok_or_else(|| {
                Error::invalid(format!("'{marker}' must be a positive whole number, not '{value}'"))
            })
        };
        field.metadata.get(marker).map(parse).transpose()
    };
    for (marker, kind) in [(FIXED_LIST, Kind::Array), (FIXED_BINARY, Kind::Binary), (BLOB, Kind::Binary)] {
        if field.metadata.contains_key(marker) && field.kind() != kind {
            return Err(Error::invalid(format!(
                "'{marker}' needs type {}, not {}",
                kind.as_str_name(),
                field.kind().as_str_name()
            )));
        }
    }
    let nullable = field.nullable || parent_nullable;
    let kept = field.metadata.iter().filter(|(key, _)| *key == COMMENT || key.starts_with("lance-encoding:"));
    let mut metadata: HashMap<_, _> = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    let child = |index: usize, name: &str| stored_field(field.child(index)?, name, false, large);
    let data_type = match field.kind() {
        Kind::String if marked(JSON) => {
            metadata.insert(EXTENSION.to_string(), "arrow.json".to_string());
            DataType::Utf8
        }
        Kind::String if large || marked(LARGE_TEXT) => DataType::LargeUtf8,
        Kind::Binary => match size(FIXED_BINARY)? {
            Some(width) => DataType::FixedSizeBinary(width),
            None if large || marked(LARGE_BINARY) || marked(BLOB) => DataType::LargeBinary,
            None => DataType::Binary,
        },
        Kind::Date if marked(DATE64) => DataType::Date64,
        Kind::Array => {
            let element = child(0, "item")?;
            match size(FIXED_LIST)? {
                Some(size) if marked(FLOAT16) => DataType::new_fixed_size_list(DataType::Float16, size, true),
                Some(size) => DataType::FixedSizeList(Arc::new(element.with_nullable(true)), size),
                None => DataType::List(Arc::new(element)),
            }
        }
        Kind::Map => map_of(child(0, "key")?, child(1, "value")?),
        Kind::Struct => DataType::Struct(
            field
                .children()
                .iter()
                .map(|child| stored_field(child, &child.name, nullable, large))
                .collect::<Result<_>>()?,
        ),
        _ => layout(field)?,
    };
    Ok(ArrowField::new(name, data_type, nullable).with_metadata(metadata))
}
