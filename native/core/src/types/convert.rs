//! Converts between a stored Arrow type and a layout, in either direction.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::kernels::numeric::mul;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Float16Type, Float32Type, Int64Type, TimeUnit};

use crate::base::error::required;
use crate::{Error, Result};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// What becomes of a time that is finer than its new type.
#[derive(Clone, Copy, PartialEq)]
enum Excess {
    RoundDown,
    Refuse,
}

/// A value that does not fit is an error, never a NULL. Struct fields are matched by name.
pub fn convert(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    to_type(array, target, Excess::RoundDown)
}

/// For values that are written: a time that would be rounded is an error too.
pub fn convert_exactly(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    to_type(array, target, Excess::Refuse)
}

fn to_type(array: &ArrayRef, target: &DataType, excess: Excess) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), target) {
        (source, _) if source == target => Ok(array.clone()),
        (Null, _) | (_, Null) => Ok(new_null_array(target, array.len())),
        (Dictionary(_, values), _) => to_type(&cast(array, values)?, target, excess),
        (_, Dictionary(_, values)) => cast(&to_type(array, values, excess)?, target),
        (Struct(_), Struct(fields)) => Ok(Arc::new(convert_struct(array.as_struct(), fields, excess)?)),
        (Binary | LargeBinary, Struct(fields)) => blob(array, fields),
        (Struct(_), Binary) => cast(required(array.as_struct().column_by_name("data"))?, target),
        (
            List(from) | LargeList(from) | FixedSizeList(from, _),
            List(to) | LargeList(to) | FixedSizeList(to, _),
        ) => convert_list(array, from, to, target, excess),
        (Map(..), Map(entries, sorted)) => convert_map(array.as_map(), entries, *sorted, excess),
        (Float32, Float16) => to_half(array),
        (source, _) => match (nanos_per_tick(source), nanos_per_tick(target)) {
            (Some(from), Some(to)) if source.is_temporal() || target.is_temporal() => {
                rescale(array, from, to, target, excess)
            }
            _ => cast(array, target),
        },
    }
}

fn cast(array: &dyn Array, target: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Rounding is what half precision is for, but Arrow also turns a large number into infinity.
fn to_half(array: &ArrayRef) -> Result<ArrayRef> {
    let halves = cast(array, &DataType::Float16)?;
    let mut pairs = array
        .as_primitive::<Float32Type>()
        .values()
        .iter()
        .zip(halves.as_primitive::<Float16Type>().values());
    match pairs.find(|(whole, half)| whole.is_finite() && half.is_infinite()) {
        Some((whole, _)) => {
            Err(Error::invalid(format!("{whole} is beyond half precision, which ends at 65504")))
        }
        None => Ok(halves.clone()),
    }
}

fn convert_struct(array: &StructArray, fields: &Fields, excess: Excess) -> Result<StructArray> {
    // An older version of a table may lack a field.
    let column = |field: &FieldRef| match array.column_by_name(field.name()) {
        Some(values) => to_type(values, field.data_type(), excess),
        None => Ok(new_null_array(field.data_type(), array.len())),
    };
    let columns = fields.iter().map(column).collect::<Result<_>>()?;
    Ok(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
}

/// Lance takes a blob as a struct whose `data` holds the bytes.
fn blob(bytes: &ArrayRef, fields: &Fields) -> Result<ArrayRef> {
    let column = |field: &FieldRef| match field.name().as_str() {
        "data" => cast(bytes, field.data_type()),
        _ => Ok(new_null_array(field.data_type(), bytes.len())),
    };
    let columns = fields.iter().map(column).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields.clone(), columns, bytes.nulls().cloned())?))
}

fn convert_list(
    array: &ArrayRef,
    from: &FieldRef,
    to: &FieldRef,
    target: &DataType,
    excess: Excess,
) -> Result<ArrayRef> {
    let list = cast(array, &DataType::List(Arc::new(from.as_ref().clone().with_nullable(true))))?;
    let (_, offsets, values, nulls) = list.as_list::<i32>().clone().into_parts();
    let element = Arc::new(Field::new_list_field(to.data_type().clone(), true));
    cast(&ListArray::try_new(element, offsets, to_type(&values, to.data_type(), excess)?, nulls)?, target)
}

fn convert_map(map: &MapArray, entries: &FieldRef, sorted: bool, excess: Excess) -> Result<ArrayRef> {
    let DataType::Struct(fields) = entries.data_type() else {
        return Err(Error::internal("a map's entries are not a struct"));
    };
    let pairs = map.entries().columns().iter().zip(fields);
    let columns =
        pairs.map(|(column, field)| to_type(column, field.data_type(), excess)).collect::<Result<_>>()?;
    let pairs = StructArray::try_new(fields.clone(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(
        entries.clone(),
        map.offsets().clone(),
        pairs,
        map.nulls().cloned(),
        sorted,
    )?))
}

fn nanos_per_tick(data_type: &DataType) -> Option<i64> {
    use DataType::*;
    Some(match data_type {
        Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        },
        Date32 => NANOS_PER_DAY,
        Date64 => 1_000_000,
        // The layout of a time of day.
        Int64 => 1,
        _ => return None,
    })
}

/// Arrow's own cast rounds towards zero, which moves a time before 1970 forwards.
fn rescale(array: &ArrayRef, from: i64, to: i64, target: &DataType, excess: Excess) -> Result<ArrayRef> {
    let ticks = cast(array, &DataType::Int64)?;
    if excess == Excess::Refuse {
        let is_time = matches!(target, DataType::Time32(_) | DataType::Time64(_));
        for tick in ticks.as_primitive::<Int64Type>().iter().flatten() {
            if from < to && tick % (to / from) != 0 {
                return Err(Error::invalid(format!(
                    "it is finer than the stored type, {target}; round it first, as date_trunc does"
                )));
            }
            if is_time && !(0..NANOS_PER_DAY).contains(&tick) {
                return Err(Error::invalid(format!("{tick} nanoseconds are not a time of day")));
            }
        }
    }
    let ticks: ArrayRef = if from >= to {
        mul(&ticks, &Int64Array::new_scalar(from / to))?
    } else {
        Arc::new(ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|tick| tick.div_euclid(to / from)))
    };
    match target {
        DataType::Date32 | DataType::Time32(_) => cast(&cast(&ticks, &DataType::Int32)?, target),
        _ => cast(&ticks, target),
    }
}
