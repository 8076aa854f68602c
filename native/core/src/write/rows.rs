//! Turns the rows that the engine feeds to a write into batches.

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field as ArrowField, Fields, SchemaRef};

use crate::Result;
use crate::proto::Field;
use crate::types::{convert_exactly, layout, require_storable, unsafe_row};

pub fn layouts(fields: &[Field]) -> Result<Fields> {
    fields.iter().map(|field| Ok(ArrowField::new(&field.name, layout(field)?, true))).collect()
}

/// Turns rows of SQL types into batches of stored types. A column that the rows lack gets NULL.
pub struct Converter {
    layouts: Fields,
    schema: SchemaRef,
    legacy: bool,
}

impl Converter {
    pub fn new(fields: &[Field], schema: SchemaRef, legacy: bool) -> Result<Self> {
        Ok(Self { layouts: layouts(fields)?, schema, legacy })
    }

    pub fn batch(&self, rows: &[&[u8]]) -> Result<RecordBatch> {
        let columns = unsafe_row::columns(rows, &self.layouts)?;
        let store = |field: &ArrowField| {
            let stored = match self.layouts.find(field.name()) {
                Some((index, _)) => convert_exactly(&columns[index], field.data_type())?,
                None => new_null_array(field.data_type(), rows.len()),
            };
            require_storable(field, &stored, self.legacy).map(|()| stored)
        };
        let stored = self.schema.fields().iter().map(|field| {
            store(field)
                .map_err(|error| error.context(format!("a value does not fit column '{}'", field.name())))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), stored.collect::<Result<_>>()?, &options)?)
    }
}
