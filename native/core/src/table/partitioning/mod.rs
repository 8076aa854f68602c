//! PARTITIONED BY. A partition is a set of fragments of the one dataset.
//!
//! Lance knows nothing of it, and other writers may mix partitions. So the scheme says only how
//! Lancet cuts fragments, and the ledger says what each is known to hold.

mod ledger;
mod scheme;
mod transform;

use std::collections::HashMap;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, SortField};
use prost::Message;

pub use self::ledger::Placed;
pub use self::scheme::{Scheme, Term};
pub use self::transform::Transform;
use crate::Result;
use crate::proto::{Value, Values};
use crate::types::value_at;

/// The value of each term, as an encoded `Values`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition(pub Vec<u8>);

impl Partition {
    pub fn of(values: Vec<Value>) -> Self {
        Self(Values { values }.encode_to_vec())
    }

    pub fn values(&self) -> Result<Vec<Value>> {
        Ok(Values::decode(self.0.as_slice())?.values)
    }
}

impl Scheme {
    /// The rows of each partition, given the values of each term's column.
    pub fn split(&self, columns: &[ArrayRef]) -> Result<Vec<(Partition, Vec<u32>)>> {
        let keys = self.terms.iter().zip(columns).map(|(term, values)| term.transform.apply(values));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
        let (mut numbers, mut groups) = (HashMap::new(), Vec::<(Partition, Vec<u32>)>::new());
        let mut current = 0;
        for (row, key) in rows.iter().enumerate() {
            if row == 0 || key != rows.row(row - 1) {
                current = *numbers.entry(key).or_insert(groups.len());
            }
            if current == groups.len() {
                let values = keys.iter().map(|key| value_at(key, row)).collect::<Result<_>>()?;
                groups.push((Partition::of(values), Vec::new()));
            }
            groups[current].1.push(row as u32);
        }
        Ok(groups)
    }
}
