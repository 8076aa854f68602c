//! The columns of a table that a write adds some to.

use std::sync::Arc;

use lance_core::datatypes::Field as StoredField;

use super::alter::new_columns;
use crate::proto::Field;
use crate::proto::sql_type::Kind;
use crate::table::Snapshot;
use crate::{Error, Result, types};

/// With those columns of `sent`, and fields of its structs, that it lacks. `None` if it has them all.
pub fn widened(snapshot: &Snapshot, sent: &[Field]) -> Result<Option<Arc<Snapshot>>> {
    let mut schema = snapshot.schema().clone();
    widen(snapshot, &mut schema.fields, sent, true)?;
    if schema.fields_pre_order().count() == snapshot.schema().fields_pre_order().count() {
        return Ok(None);
    }
    if snapshot.is_legacy() {
        return Err(Error::unsupported(
            "the LEGACY file format cannot store the NULLs of a new column; add it with ADD COLUMNS ... FROM",
        ));
    }
    schema.try_set_field_id(Some(snapshot.max_field_id()))?;
    schema.validate()?;
    Ok(Some(snapshot.with_schema(schema)))
}

fn widen(snapshot: &Snapshot, stored: &mut Vec<StoredField>, sent: &[Field], is_top: bool) -> Result<()> {
    for field in sent {
        let same = stored.iter_mut().filter(|own| own.name.to_lowercase() == field.name.to_lowercase());
        match same.min_by_key(|own| own.name != field.name) {
            Some(own) if own.logical_type.is_struct() && field.kind() == Kind::Struct && !own.is_blob() => {
                widen(snapshot, &mut own.children, field.children(), false)?
            }
            Some(_) => {}
            None => stored.push(new_field(snapshot, field, is_top)?),
        }
    }
    Ok(())
}

fn new_field(snapshot: &Snapshot, field: &Field, is_top: bool) -> Result<StoredField> {
    if field.kind() == Kind::Void {
        return Err(Error::invalid(format!("new column '{}' has no type; cast its NULL to one", field.name)));
    }
    let schema = match is_top {
        true => new_columns(snapshot, &[field.relaxed()])?,
        false if snapshot.is_recent() => {
            types::stored_schema(&[field.relaxed()], &Default::default(), false)?
        }
        false => {
            return Err(Error::unsupported(format!(
                "only from file format 2.2 on can field '{}' be added inside a struct; copy the table with CREATE TABLE ... AS SELECT",
                field.name
            )));
        }
    };
    let mut stored = StoredField::try_from(schema.field(0))?;
    if snapshot.is_recent() {
        stored.promote_blob_v2()?;
    }
    Ok(stored)
}
