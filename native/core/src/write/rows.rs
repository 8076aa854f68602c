//! Turns the rows that the engine feeds to a write into batches.

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field as ArrowField, Fields, SchemaRef};

use crate::Result;
use crate::proto::Field;
use crate::table::Snapshot;
use crate::types::{convert_exactly, is_finer_than_sql, layout, require_storable, unsafe_row, with_old_bits};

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

/// The engine sends back whole values, in which times have lost what is finer than SQL. Where it has left
/// a value as it was, this puts the stored one back.
pub async fn with_unseen_bits(
    snapshot: &Snapshot,
    addresses: &[u64],
    batch: RecordBatch,
) -> Result<RecordBatch> {
    let stored = snapshot.schema();
    let finer = stored
        .fields
        .iter()
        .filter(|field| is_finer_than_sql(&field.data_type()) && batch.column_by_name(&field.name).is_some());
    let ids: Vec<_> = finer.map(|field| field.id).collect();
    if ids.is_empty() {
        return Ok(batch);
    }
    let (old, schema) =
        (snapshot.take(addresses.to_vec(), stored.project_by_ids(&ids, true)).await?, batch.schema());
    let columns = schema.fields().iter().zip(batch.columns()).map(|(field, new)| {
        old.column_by_name(field.name()).map_or(Ok(new.clone()), |old| with_old_bits(field, new, old))
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
