//! What a zone map says of whole fragments.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, UInt64Type};
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::IndexMetadata;

use crate::Result;
use crate::base::error::required;
use crate::proto::Value;
use crate::table::Snapshot;
use crate::types::{convert, extreme};

const FILE: &str = "zonemap.lance";

/// Of one column, over the rows that a fragment had when it was indexed.
#[derive(Clone)]
pub struct Bounds {
    /// Both are NULL if all values are.
    pub least: Value,
    pub greatest: Value,
    pub nulls: u64,
    /// The zones span these.
    pub rows: u64,
}

impl Snapshot {
    /// By fragment, for a column of a discrete type with this layout. It leaves out a fragment whose
    /// zones have a gap, an overlap or a missing bound.
    pub async fn bounds(&self, segment: &IndexMetadata, layout: &DataType) -> Result<HashMap<u32, Bounds>> {
        let store = LanceIndexStore::from_dataset_for_existing(&self.dataset, segment).await?;
        let file = store.open_index_file(FILE).await?;
        let zones = file.read_range(0..file.num_rows(), None).await?;
        let column = |name: &str| required(zones.column_by_name(name));
        let numbers = |name: &str| {
            Result::Ok(cast(column(name)?, &DataType::UInt64)?.as_primitive::<UInt64Type>().values().clone())
        };
        let (least, greatest) = (convert(column("min")?, layout)?, convert(column("max")?, layout)?);
        let (fragments, starts) = (numbers("fragment_id")?, numbers("zone_start")?);
        let (lengths, nulls) = (numbers("zone_length")?, numbers("null_count")?);
        let mut order: Vec<usize> = (0..zones.num_rows()).collect();
        order.sort_by_key(|zone| (fragments[*zone], starts[*zone]));
        let mut found = HashMap::new();
        for own in order.chunk_by(|one, other| fragments[*one] == fragments[*other]) {
            let is_bounded =
                |zone: usize| nulls[zone] == lengths[zone] || least.is_valid(zone) && greatest.is_valid(zone);
            let tile = |end: u64, zone: &usize| {
                (starts[*zone] == end && is_bounded(*zone)).then(|| end + lengths[*zone])
            };
            let Some(rows) = own.iter().try_fold(0, tile) else { continue };
            let picks = UInt32Array::from_iter_values(own.iter().map(|zone| *zone as u32));
            let of = |values: &ArrayRef, greatest| extreme(&take(values, &picks, None)?, greatest);
            let nulls = own.iter().map(|zone| nulls[*zone]).sum();
            let bounds = Bounds { least: of(&least, false)?, greatest: of(&greatest, true)?, nulls, rows };
            found.insert(fragments[own[0]] as u32, bounds);
        }
        Ok(found)
    }
}
