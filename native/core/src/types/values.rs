//! Single values, as messages hold them, to and from arrays of their layout.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
};
use arrow::compute::{SortOptions, cast, sort_to_indices};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};

use super::convert;
use crate::proto::Value;
use crate::proto::value::Kind;
use crate::{Error, Result};

/// Values whose Arrow order and equality are Spark's: one NaN, one zero, and text as bytes.
pub fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float32 => Arc::new(
            values
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            values
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        DataType::Utf8 => Arc::new(BinaryArray::from(values.as_string::<i32>().clone())),
        _ => values.clone(),
    })
}

/// The `comparable` form of values of a layout. It holds text that is not UTF-8 too.
pub fn comparable_array(values: &[&Value], layout: &DataType) -> Result<ArrayRef> {
    use Kind::*;
    fn all<'a, T, A: FromIterator<Option<T>>>(
        values: &[&'a Value],
        read: impl Fn(&'a Kind) -> Option<T>,
    ) -> Result<A> {
        let one = |kind| read(kind).ok_or_else(|| Error::internal("a value is not of its column's type"));
        values.iter().map(|value| value.kind.as_ref().map(one).transpose()).collect()
    }
    let array: ArrayRef =
        match layout {
            DataType::Boolean => Arc::new(all::<_, BooleanArray>(values, |value| {
                if let Boolean(flag) = value { Some(*flag) } else { None }
            })?),
            DataType::Utf8 | DataType::Binary => Arc::new(all::<_, BinaryArray>(values, |value| {
                if let Binary(bytes) = value { Some(bytes) } else { None }
            })?),
            DataType::Float32 | DataType::Float64 => cast(
                &all::<_, Float64Array>(values, |value| {
                    if let Floating(number) = value { Some(*number) } else { None }
                })?,
                layout,
            )?,
            DataType::Decimal128(precision, scale) => {
                let unscaled: Decimal128Array = all(values, |value| {
                    if let Decimal(digits) = value { digits.parse::<i128>().ok() } else { None }
                })?;
                Arc::new(unscaled.with_precision_and_scale(*precision, *scale)?)
            }
            _ => {
                let integers: Int64Array =
                    all(values, |value| if let Integer(number) = value { Some(*number) } else { None })?;
                if layout == &DataType::Date32 {
                    cast(&cast(&integers, &DataType::Int32)?, layout)?
                } else {
                    cast(&integers, layout)?
                }
            }
        };
    comparable(&array)
}

pub fn array(values: &[&Value], layout: &DataType) -> Result<ArrayRef> {
    convert(&comparable_array(values, layout)?, layout)
}

/// Of a discrete type.
pub fn value_at(values: &ArrayRef, row: usize) -> Result<Value> {
    if values.is_null(row) {
        return Ok(Value::default());
    }
    let kind = match values.data_type() {
        DataType::Boolean => Kind::Boolean(values.as_boolean().value(row)),
        DataType::Utf8 => Kind::Binary(values.as_string::<i32>().value(row).into()),
        DataType::Binary => Kind::Binary(values.as_binary::<i32>().value(row).into()),
        DataType::Decimal128(..) => {
            Kind::Decimal(values.as_primitive::<Decimal128Type>().value(row).to_string())
        }
        _ => {
            Kind::Integer(cast(&values.slice(row, 1), &DataType::Int64)?.as_primitive::<Int64Type>().value(0))
        }
    };
    Ok(Value { kind: Some(kind) })
}

/// The least or the greatest of values of a discrete type. NULL if there is none.
pub fn extreme(values: &ArrayRef, greatest: bool) -> Result<Value> {
    let first =
        sort_to_indices(values, Some(SortOptions { descending: greatest, nulls_first: false }), Some(1))?;
    first.values().first().map_or(Ok(Value::default()), |row| value_at(values, *row as usize))
}
