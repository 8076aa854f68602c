//! Turns rows in Spark's `UnsafeRow` format into Arrow columns. Every offset is checked.
//!
//! A row is a null bitmap, then eight bytes for each field, then variable-length values. An array
//! is its length, a null bitmap, its elements at their own width, then variable-length values. A
//! variable-length value's slot holds its offset from the container's start, and its size.

use std::sync::Arc;

use arrow::array::ArrayData;
use arrow::array::{
    Array, ArrayRef, BinaryBuilder, BooleanArray, Decimal128Array, ListArray, MapArray, NullArray,
    StringArray, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields};

use crate::{Error, Result};

/// The bytes of one value, or NULL.
type Cell<'a> = Option<&'a [u8]>;

/// Decimals of up to this precision are stored as a `long`.
const COMPACT_DIGITS: u8 = 18;

/// One column for each of `fields`, which must have layout types.
pub fn columns(rows: &[&[u8]], fields: &Fields) -> Result<Vec<ArrayRef>> {
    struct_columns(&rows.iter().copied().map(Some).collect::<Vec<_>>(), fields)
}

/// The same for one of them, if the rows have it.
pub fn named_column(rows: &[&[u8]], fields: &Fields, name: &str) -> Result<Option<ArrayRef>> {
    let rows: Vec<_> = rows.iter().copied().map(Some).collect();
    fields.find(name).map(|(index, _)| field_column(&rows, fields, index)).transpose()
}

fn malformed() -> Error {
    Error::internal("a row's bytes do not fit its schema")
}

fn part(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or_else(malformed)
}

fn word(bytes: &[u8], start: usize) -> Result<u64> {
    Ok(u64::from_le_bytes(part(bytes, start, 8)?.try_into().map_err(|_| malformed())?))
}

fn inline_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Boolean => Some(1),
        DataType::Null => Some(8),
        DataType::Decimal128(precision, _) => (*precision <= COMPACT_DIGITS).then_some(8),
        other => other.primitive_width(),
    }
}

/// Value `index` of a row or an array, whose null bitmap and slot start at the given offsets.
fn cell(
    container: &[u8],
    bitmap: usize,
    index: usize,
    slot: usize,
    width: Option<usize>,
) -> Result<Cell<'_>> {
    if container.get(bitmap + index / 8).ok_or_else(malformed)? >> (index % 8) & 1 == 1 {
        return Ok(None);
    }
    match width {
        Some(width) => part(container, slot, width),
        None => {
            let place = word(container, slot)?;
            part(container, (place >> 32) as usize, place as u32 as usize)
        }
    }
    .map(Some)
}

fn field_column(rows: &[Cell], fields: &Fields, index: usize) -> Result<ArrayRef> {
    let (field, slot) = (&fields[index], fields.len().div_ceil(64) * 8 + 8 * index);
    let (width, mut cells) = (inline_width(field.data_type()), Vec::with_capacity(rows.len()));
    for row in rows {
        cells.push(match row {
            Some(row) => cell(row, 0, index, slot, width)?,
            None => None,
        });
    }
    column(&cells, field.data_type()).map_err(|error| error.context(format!("column '{}'", field.name())))
}

fn struct_columns(rows: &[Cell], fields: &Fields) -> Result<Vec<ArrayRef>> {
    (0..fields.len()).map(|index| field_column(rows, fields, index)).collect()
}

/// The elements of all the arrays, and where each array starts.
fn elements(arrays: &[Cell], data_type: &DataType) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let width = inline_width(data_type);
    let stride = width.unwrap_or(8);
    let mut cells = Vec::new();
    let mut offsets = vec![0];
    for array in arrays {
        if let Some(array) = array {
            let length = word(array, 0)? as usize;
            if length > array.len() {
                return Err(malformed());
            }
            let slots = 8 + length.div_ceil(64) * 8;
            for index in 0..length {
                cells.push(cell(array, 8, index, slots + stride * index, width)?);
            }
        }
        offsets.push(i32::try_from(cells.len()).map_err(|_| malformed())?);
    }
    Ok((OffsetBuffer::new(offsets.into()), column(&cells, data_type)?))
}

fn column(cells: &[Cell], data_type: &DataType) -> Result<ArrayRef> {
    let nulls = || {
        Some(NullBuffer::from_iter(cells.iter().map(Option::is_some))).filter(|nulls| nulls.null_count() > 0)
    };
    Ok(match data_type {
        DataType::Null => Arc::new(NullArray::new(cells.len())),
        DataType::Boolean => {
            Arc::new(cells.iter().map(|cell| cell.map(|byte| byte != [0])).collect::<BooleanArray>())
        }
        DataType::Decimal128(precision, scale) => {
            let values = cells.iter().map(|cell| cell.map(|bytes| decimal(bytes, *precision)).transpose());
            Arc::new(
                values.collect::<Result<Decimal128Array>>()?.with_precision_and_scale(*precision, *scale)?,
            )
        }
        DataType::Binary | DataType::Utf8 => {
            let size: usize = cells.iter().flatten().map(|bytes| bytes.len()).sum();
            i32::try_from(size).map_err(|_| malformed())?;
            let mut values = BinaryBuilder::with_capacity(cells.len(), size);
            cells.iter().for_each(|cell| values.append_option(*cell));
            if data_type == &DataType::Binary {
                return Ok(Arc::new(values.finish()));
            }
            let invalid = "a string is not valid UTF-8; store such values as BINARY, or repair them first";
            Arc::new(StringArray::try_from_binary(values.finish()).map_err(|_| Error::invalid(invalid))?)
        }
        DataType::Struct(fields) => Arc::new(StructArray::try_new_with_length(
            fields.clone(),
            struct_columns(cells, fields)?,
            nulls(),
            cells.len(),
        )?),
        DataType::List(element) => {
            let (offsets, values) = elements(cells, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls())?)
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(fields) = entries.data_type() else { return Err(malformed()) };
            let [key, value] = &fields[..] else { return Err(malformed()) };
            let halves = cells.iter().map(|map| map.map(keys_and_values).transpose().map(Option::unzip));
            let (keys, values): (Vec<Cell>, Vec<Cell>) = halves.collect::<Result<_>>()?;
            let (offsets, keys) = elements(&keys, key.data_type())?;
            let (_, values) = elements(&values, value.data_type())?;
            if keys.logical_null_count() > 0 {
                return Err(malformed());
            }
            let pairs = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls(), false)?)
        }
        _ => {
            let width = data_type.primitive_width().ok_or_else(malformed)?;
            let mut values = MutableBuffer::with_capacity(cells.len() * width);
            for cell in cells {
                match cell {
                    Some(bytes) => values.extend_from_slice(bytes),
                    None => values.extend_zeros(width),
                }
            }
            make_array(
                ArrayData::builder(data_type.clone())
                    .len(cells.len())
                    .nulls(nulls())
                    .add_buffer(values.into())
                    .build()?,
            )
        }
    })
}

/// A map is the size of its array of keys, that array, and an array of values.
fn keys_and_values(map: &[u8]) -> Result<(&[u8], &[u8])> {
    let size = word(map, 0)? as usize;
    map[8..].split_at_checked(size).ok_or_else(malformed)
}

fn decimal(bytes: &[u8], precision: u8) -> Result<i128> {
    if precision <= COMPACT_DIGITS {
        return Ok((word(bytes, 0)? as i64).into());
    }
    // A `BigInteger`: big-endian two's complement, with no padding.
    let padding = 16usize.checked_sub(bytes.len()).ok_or_else(malformed)?;
    let mut padded = [if bytes.first().is_some_and(|byte| *byte >= 0x80) { 0xff } else { 0 }; 16];
    padded[padding..].copy_from_slice(bytes);
    Ok(i128::from_be_bytes(padded))
}
