//! A batch's queries, out of the engine's rows.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::Float32Type;

use crate::Result;
use crate::base::error::required;
use crate::proto::JoinSpec;
use crate::scan::output_schema;
use crate::types::unsafe_row;

pub struct Queries {
    pub count: usize,
    /// By name.
    inputs: Vec<(String, ArrayRef)>,
}

impl Queries {
    pub fn of(spec: &JoinSpec, rows: &[Vec<u8>]) -> Result<Self> {
        let rows: Vec<_> = rows.iter().map(Vec::as_slice).collect();
        let columns = unsafe_row::columns(&rows, output_schema(&spec.inputs)?.fields())?;
        Ok(Self {
            count: rows.len(),
            inputs: spec.inputs.iter().map(|own| own.name.clone()).zip(columns).collect(),
        })
    }

    /// One query, of which all is NULL. It stands for those that are not known yet.
    pub fn blank(spec: &JoinSpec) -> Result<Self> {
        let inputs = output_schema(&spec.inputs)?;
        let inputs =
            inputs.fields().iter().map(|own| (own.name().clone(), new_null_array(own.data_type(), 1)));
        Ok(Self { count: 1, inputs: inputs.collect() })
    }

    pub fn input(&self, name: &str) -> Option<&ArrayRef> {
        self.inputs.iter().find(|(own, _)| own == name).map(|(_, values)| values)
    }

    /// Those of the filter.
    pub fn parameters(&self) -> Vec<ArrayRef> {
        let own = self.inputs.iter().filter(|(name, _)| name != "__text" && name != "__vector");
        own.map(|(_, values)| values.clone()).collect()
    }

    /// NULL is empty. `constant` serves if the queries have none.
    pub fn texts<'a>(&'a self, constant: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        let Some(texts) = self.input("__text") else { return Ok(vec![constant; self.count]) };
        Ok(required(texts.as_binary_opt::<i32>())?.iter().map(Option::unwrap_or_default).collect())
    }

    /// A NULL number is NaN.
    pub fn vectors(&self, constant: &[f32]) -> Result<Vec<Option<Vec<f32>>>> {
        let Some(vectors) = self.input("__vector") else {
            return Ok(vec![Some(constant.to_vec()); self.count]);
        };
        let numbers = |vector: ArrayRef| {
            let numbers = required(vector.as_primitive_opt::<Float32Type>())?;
            Ok(match numbers.null_count() {
                0 => numbers.values().to_vec(),
                _ => numbers.iter().map(|number| number.unwrap_or(f32::NAN)).collect(),
            })
        };
        required(vectors.as_list_opt::<i32>())?.iter().map(|vector| vector.map(numbers).transpose()).collect()
    }
}
