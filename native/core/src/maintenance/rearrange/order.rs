//! The place of each row in an order. Only the keys are read, one column at a time.

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;

use crate::base::cancel::checkpoint;
use crate::base::error::required;
use crate::base::memory::Reservation;
use crate::proto::SortKey;
use crate::proto::sql_type::Kind;
use crate::table::{Column, Fetcher, Selection, Snapshot};
use crate::types::comparable;
use crate::{Error, Result};

/// With more, each would decide too few bits to be of use.
const MAX_INTERLEAVED: usize = 8;
const WHAT: &str = "the sort keys of OPTIMIZE";

#[derive(Default)]
pub struct Order {
    pub keys: Vec<SortKey>,
    /// A Z-order.
    pub interleaved: bool,
}

/// For each row, how many rows come before its value.
async fn ranks(fetcher: &Fetcher, rows: &Selection, column: &Column, key: &SortKey) -> Result<Vec<u32>> {
    let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
    let mut batches = fetcher.fetch(std::slice::from_ref(&column.root), rows.clone()).await?;
    let (mut sorter, mut held) = (None, Reservation::default());
    while let Some(batch) = batches.try_next().await? {
        let values = comparable(&column.values(required(batch.columns.first())?)?)?;
        let (converter, keys) = match &mut sorter {
            Some(sorter) => sorter,
            none => {
                let converter = RowConverter::new(vec![SortField::new_with_options(
                    values.data_type().clone(),
                    options,
                )])?;
                let keys = converter.empty_rows(0, 0);
                none.insert((converter, keys))
            }
        };
        converter.append(keys, &[values])?;
        held.grow_to(keys.size(), WHAT)?;
    }
    let (_, keys) = required(sorter)?;
    let mut sorted: Vec<u32> = (0..keys.num_rows() as u32).collect();
    sorted.sort_unstable_by_key(|row| keys.row(*row as usize));
    let (mut ranks, mut before) = (vec![0; sorted.len()], 0);
    for tie in sorted.chunk_by(|one, other| keys.row(*one as usize) == keys.row(*other as usize)) {
        tie.iter().for_each(|row| ranks[*row as usize] = before);
        before += tie.len() as u32;
    }
    Ok(ranks)
}

/// Takes a bit of each rank in turn, from the highest. Ranks are spread evenly, whatever the values are.
fn z_value(ranks: &[Vec<u32>], row: usize) -> u64 {
    let bits = (64 / ranks.len()).min(32);
    let mut value = 0;
    for (index, column) in ranks.iter().enumerate() {
        let share = (u64::from(column[row]) << bits) / column.len() as u64;
        for bit in 0..bits {
            value |= (share >> bit & 1) << (bit * ranks.len() + ranks.len() - 1 - index);
        }
    }
    value
}

impl Order {
    pub fn columns(&self, snapshot: &Snapshot) -> Result<Vec<Column>> {
        if self.interleaved && self.keys.len() > MAX_INTERLEAVED {
            return Err(Error::invalid(format!("ZORDER BY takes at most {MAX_INTERLEAVED} columns")));
        }
        let column = |key: &SortKey| {
            let column = Column::resolve(snapshot, &required(key.column.as_ref())?.names)?;
            let has_order = !matches!(
                column.leaf.kind(),
                Kind::Array | Kind::Map | Kind::Struct | Kind::Void | Kind::Unreadable
            );
            if column.id.is_none() || !has_order {
                return Err(Error::invalid(format!(
                    "rows cannot be ordered by '{column}'; name a stored column of a simple type"
                )));
            }
            Ok(column)
        };
        self.keys.iter().map(column).collect()
    }

    /// The numbers of `rows`, by their `partitions` and then in this order. Ties stay as they were.
    pub async fn sort(&self, fetcher: &Fetcher, rows: &Selection, partitions: &[u32]) -> Result<Vec<u32>> {
        let mut columns = Vec::new();
        for (column, key) in self.columns(&fetcher.snapshot)?.iter().zip(&self.keys) {
            columns.push(ranks(fetcher, rows, column, key).await?);
            checkpoint();
        }
        let mut sorted: Vec<u32> = (0..partitions.len() as u32).collect();
        if self.interleaved {
            sorted.sort_by_cached_key(|row| (partitions[*row as usize], z_value(&columns, *row as usize)));
        } else {
            let key = |row: u32| {
                [partitions]
                    .into_iter()
                    .chain(columns.iter().map(Vec::as_slice))
                    .map(move |ranks| ranks[row as usize])
            };
            sorted.sort_by(|one, other| key(*one).cmp(key(*other)));
        }
        Ok(sorted)
    }
}
