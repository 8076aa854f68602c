//! A batch of a vector column, in single precision.

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, ListArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::Result;
use crate::base::error::required;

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

    /// Appends the vectors that an index takes, and tells `taken` the row of each.
    pub fn append_finite(
        &self,
        dimension: usize,
        normalised: bool,
        values: &mut Vec<f32>,
        mut taken: impl FnMut(usize),
    ) {
        values.reserve(self.lists.len() * dimension);
        for row in 0..self.lists.len() {
            let Some(vector) = self.get(row).filter(|vector| vector.len() == dimension) else { continue };
            let start = values.len();
            values.extend_from_slice(vector);
            if normalised {
                lancet_vector::normalise(&mut values[start..]);
            }
            match values[start..].iter().fold(true, |all, value| all & value.is_finite()) {
                true => taken(row),
                false => values.truncate(start),
            }
        }
    }
}
