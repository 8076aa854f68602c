//! Stored vectors, and the distances between them.

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, ListArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lance_linalg::distance::DistanceType;

use crate::base::error::required;
use crate::table::{Column, Snapshot};
use crate::{Error, Result};

/// The length that a column's type gives its vectors, and whether they hold unsigned bytes.
pub fn shape(snapshot: &Snapshot, column: &Column) -> Result<(Option<usize>, bool)> {
    let stored = column.id.and_then(|id| snapshot.schema().field_by_id(id));
    let (element, dimension) = match stored.map(|field| field.data_type()) {
        Some(DataType::FixedSizeList(element, size)) => (element.data_type().clone(), Some(size as usize)),
        Some(DataType::List(element) | DataType::LargeList(element)) => (element.data_type().clone(), None),
        _ => (DataType::Null, None),
    };
    if !element.is_floating() && element != DataType::UInt8 {
        return Err(Error::invalid(format!(
            "column '{column}' holds no vectors; it must be ARRAY<FLOAT> or ARRAY<DOUBLE>"
        )));
    }
    Ok((dimension, element == DataType::UInt8))
}

/// As Lance defines them: l2 is squared, and dot is one minus the product.
pub fn between(kind: DistanceType, one: &[f32], other: &[f32]) -> f32 {
    match kind {
        DistanceType::Hamming => {
            one.iter().zip(other).map(|(one, other)| (*one as u8 ^ *other as u8).count_ones()).sum::<u32>()
                as f32
        }
        _ => kind.func::<f32>()(one, other),
    }
}

/// A batch of a vector column, in single precision.
pub struct Vectors {
    lists: ListArray,
    values: Float32Array,
}

impl Vectors {
    pub fn of(column: &ArrayRef) -> Result<Self> {
        let lists = required(column.as_list_opt::<i32>())?.clone();
        Ok(Self { values: cast(lists.values(), &DataType::Float32)?.as_primitive().clone(), lists })
    }

    /// `None` for a vector that is NULL or empty, or that holds a NULL.
    pub fn get(&self, row: usize) -> Option<&[f32]> {
        let span = self.lists.value_offsets()[row] as usize..self.lists.value_offsets()[row + 1] as usize;
        let whole = self.values.null_count() == 0 || span.clone().all(|index| self.values.is_valid(index));
        (self.lists.is_valid(row) && whole && !span.is_empty()).then(|| &self.values.values()[span])
    }
}
