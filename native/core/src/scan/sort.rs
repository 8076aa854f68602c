//! The k first rows by stored columns, found before any of their other columns are read.

use std::collections::BinaryHeap;

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::program::Program;
use super::spec::names;
use crate::Result;
use crate::base::memory::Reservation;
use crate::proto::SortKey;
use crate::proto::sql_type::Kind;
use crate::table::{Column, SCORE, Snapshot};
use crate::types::{comparable, layout};

pub const WHAT: &str = "the first rows of a sorted query";

/// `None` unless each key is a stored column that can be sorted here.
pub fn stored_keys(order: &[SortKey], snapshot: &Snapshot) -> Option<Vec<(Column, SortKey)>> {
    let key = |key: &SortKey| {
        let column = Column::resolve(snapshot, names(key)).ok()?;
        let sortable = !matches!(
            column.leaf.kind(),
            Kind::Array | Kind::Map | Kind::Struct | Kind::Void | Kind::Unreadable
        );
        (sortable && !(column.id.is_none() && column.leaf.name == SCORE)).then(|| (column, key.clone()))
    };
    order.iter().map(key).collect()
}

pub struct First<'a> {
    program: &'a Program,
    k: usize,
    keys: &'a [(Column, SortKey)],
    converter: RowConverter,
    rows: BinaryHeap<(Vec<u8>, u64)>,
    key_bytes: usize,
    held: Reservation,
}

impl<'a> First<'a> {
    pub fn new(program: &'a Program, k: usize, keys: &'a [(Column, SortKey)]) -> Result<Self> {
        let sort_field = |(column, key): &(Column, SortKey)| {
            let data_type =
                comparable(&arrow::array::new_empty_array(&layout(&column.leaf)?))?.data_type().clone();
            Ok(SortField::new_with_options(
                data_type,
                SortOptions { descending: key.descending, nulls_first: key.nulls_first },
            ))
        };
        let converter = RowConverter::new(keys.iter().map(sort_field).collect::<Result<_>>()?)?;
        Ok(Self {
            program,
            k,
            keys,
            converter,
            rows: BinaryHeap::new(),
            key_bytes: 0,
            held: Reservation::default(),
        })
    }

    pub async fn offer(&mut self, selection: Vec<(u32, RoaringBitmap)>) -> Result<()> {
        let Self { program, k, keys, converter, rows, key_bytes, held } = self;
        let roots: Vec<_> = keys.iter().map(|(column, _)| column.root.clone()).collect();
        let mut batches = program.fetcher.fetch(&roots, selection).await?;
        while let Some(batch) = batches.try_next().await? {
            let values =
                keys.iter().zip(&batch.columns).map(|((column, _), root)| comparable(&column.values(root)?));
            let converted = converter.convert_columns(&values.collect::<Result<Vec<_>>>()?)?;
            for (row, address) in converted.iter().zip(&batch.addresses) {
                if rows.len() < *k || rows.peek().is_some_and(|(last, _)| row.data() < last.as_slice()) {
                    rows.push((row.data().to_vec(), *address));
                    *key_bytes += row.data().len();
                }
                if rows.len() > *k {
                    *key_bytes -= rows.pop().map_or(0, |(key, _)| key.len());
                }
            }
            held.grow_to(*key_bytes + size_of::<(Vec<u8>, u64)>() * rows.capacity(), WHAT)?;
        }
        Ok(())
    }

    pub fn addresses(self) -> RoaringTreemap {
        self.rows.into_iter().map(|(_, address)| address).collect()
    }
}
