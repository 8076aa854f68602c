//! Values that Lance would take, although they break a declared length or would not come back as they are.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, make_array};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, TimeUnit};
use serde_json::Value;

use super::{MAX_CHARACTERS, convert, is_json, layout, sql_field};
use crate::base::error::required;
use crate::{Error, Result};

fn children(data_type: &DataType) -> &[FieldRef] {
    use DataType::*;
    match data_type {
        List(child) | LargeList(child) | FixedSizeList(child, _) | Map(child, _) => {
            std::slice::from_ref(child)
        }
        Struct(fields) => fields,
        _ => &[],
    }
}

fn contains(data_type: &DataType, wanted: fn(&DataType) -> bool) -> bool {
    wanted(data_type) || children(data_type).iter().any(|child| contains(child.data_type(), wanted))
}

/// Visits an array and every array inside it.
fn each_part(
    field: &ArrowField,
    array: &ArrayRef,
    visit: &mut impl FnMut(&ArrowField, &ArrayRef) -> Result<()>,
) -> Result<()> {
    visit(field, array)?;
    let data = array.to_data();
    let mut parts = children(field.data_type()).iter().zip(data.child_data());
    parts.try_for_each(|(field, part)| each_part(field, &make_array(part.clone()), visit))
}

/// `legacy` is for Lance's first file format.
pub fn require_storable(field: &ArrowField, array: &ArrayRef, legacy: bool) -> Result<()> {
    each_part(field, array, &mut |field, array| {
        if is_json(field) {
            let texts = convert(array, &DataType::Utf8)?;
            texts.as_string::<i32>().iter().flatten().try_for_each(require_json)?;
        }
        if let Some(limit) = field.metadata().get(MAX_CHARACTERS).and_then(|limit| limit.parse().ok()) {
            let texts = convert(array, &DataType::Utf8)?;
            texts.as_string::<i32>().iter().flatten().try_for_each(|text| require_length(text, limit))?;
        }
        if legacy { require_legacy(array) } else { Ok(()) }
    })
}

fn require_length(text: &str, limit: usize) -> Result<()> {
    match text.chars().count() {
        length if length > limit => Err(Error::invalid(format!(
            "it has {length} characters, and the declared length is {limit}; shorten it, or copy the table to one with STRING"
        ))),
        _ => Ok(()),
    }
}

/// That format has no validity bits. It takes empty text for NULL, and has one dictionary for the table.
fn require_legacy(array: &ArrayRef) -> Result<()> {
    use DataType::*;
    let lost = match array.data_type() {
        Utf8 | LargeUtf8 | Binary | LargeBinary => {
            let bytes = convert(array, &LargeBinary)?;
            bytes.as_binary::<i64>().iter().flatten().any(<[u8]>::is_empty).then_some("an empty value")
        }
        Dictionary(..) => Some("new values of a dictionary"),
        _ => (array.null_count() > 0).then_some("NULL in this type"),
    };
    lost.map_or(Ok(()), |lost| {
        Err(Error::invalid(format!(
            "the LEGACY file format cannot store {lost}; copy the table with CREATE TABLE ... AS SELECT, which uses today's format"
        )))
    })
}

/// Lance's parser mends broken JSON by guessing, and rounds whole numbers beyond 64 bits.
fn require_json(text: &str) -> Result<()> {
    fn has_huge_number(value: &Value) -> bool {
        match value {
            Value::Number(number) => {
                number.is_f64() && number.as_f64().is_some_and(|x| x.abs() >= i64::MAX as f64)
            }
            Value::Array(items) => items.iter().any(has_huge_number),
            Value::Object(members) => members.values().any(has_huge_number),
            _ => false,
        }
    }
    const DIGITS_OF_64_BITS: usize = 19;
    let value =
        serde_json::from_str(text).map_err(|error| Error::invalid(format!("it is not JSON: {error}")))?;
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit());
    if has_huge_number(&value) && numbers.any(|digits| digits.len() >= DIGITS_OF_64_BITS) {
        return Err(Error::invalid("its JSON has a whole number beyond 64 bits; put that in quotes"));
    }
    Ok(())
}

/// How many entries a dictionary's keys can tell apart, if data can well have more.
fn key_capacity(data_type: &DataType) -> Option<usize> {
    let DataType::Dictionary(key, _) = data_type else { return None };
    let bits = 8 * key.primitive_width()? - usize::from(key.is_signed_integer());
    (bits <= 16).then(|| 1 << bits)
}

/// The type in which a stored column's values are moved about whole: without dictionaries, and a blob as its bytes.
pub fn portable_type(field: &ArrowField) -> Result<DataType> {
    match super::is_blob(field)
        || contains(field.data_type(), |part| matches!(part, DataType::Dictionary(..)))
    {
        true => super::layout(&super::sql_field(field)),
        false => Ok(field.data_type().clone()),
    }
}

pub fn has_narrow_keys(data_type: &DataType) -> bool {
    contains(data_type, |part| key_capacity(part).is_some())
}

/// The entries and the capacity of each dictionary with narrow keys. Lance joins the dictionaries of a
/// page without checking that the keys can still count them, and it gives NULL an entry.
pub fn dictionary_loads(field: &ArrowField, array: &ArrayRef) -> Result<Vec<(usize, usize)>> {
    let mut loads = Vec::new();
    each_part(field, array, &mut |field, array| {
        let entries = || array.as_any_dictionary().values().len() + 1;
        loads.extend(key_capacity(field.data_type()).map(|capacity| (entries(), capacity)));
        Ok(())
    })?;
    Ok(loads)
}

/// Whether a stored value can have more to it than SQL shows.
pub fn is_finer_than_sql(data_type: &DataType) -> bool {
    use DataType::*;
    contains(data_type, |part| {
        matches!(part, Timestamp(TimeUnit::Nanosecond, _) | Duration(TimeUnit::Nanosecond) | Date64)
    })
}

/// `new`, but with the value of `old` wherever SQL shows the two alike. Both have the stored type.
pub fn with_old_bits(field: &ArrowField, new: &ArrayRef, old: &ArrayRef) -> Result<ArrayRef> {
    if !is_finer_than_sql(field.data_type()) {
        return Ok(new.clone());
    }
    if let (Some(new), Some(old)) = (new.as_struct_opt(), old.as_struct_opt()) {
        let member = |(field, new): (&FieldRef, &ArrayRef)| {
            with_old_bits(field, new, required(old.column_by_name(field.name()))?)
        };
        let members = new.fields().iter().zip(new.columns()).map(member).collect::<Result<_>>()?;
        return Ok(Arc::new(StructArray::try_new(new.fields().clone(), members, new.nulls().cloned())?));
    }
    let (old, shown) = (convert(old, field.data_type())?, layout(&sql_field(field))?);
    let (before, after) = (convert(&old, &shown)?, convert(new, &shown)?);
    let alike: Vec<_> = (0..new.len()).map(|row| *before.slice(row, 1) == *after.slice(row, 1)).collect();
    Ok(zip(&BooleanArray::from(alike), &old, new)?)
}
