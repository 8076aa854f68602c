//! The rows of an update that sets only some columns. For each fragment, it either writes those
//! columns anew or moves the rows, whichever writes less.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::columns::{Columns, Rewritten};
use super::rows::{Converter, with_unseen_bits};
use crate::base::error::required;
use crate::base::spill::Spill;
use crate::proto::WritePlan;
use crate::table::{Fetcher, Snapshot, fragment_of, selection};
use crate::types::{Records, convert};
use crate::{Error, Result};

/// Fewer rows and bytes than these always move: that conflicts only with changes to the same rows.
const FEW_ROWS: u64 = 16;
const FEW_BYTES: u64 = 1 << 20;
/// Lance gives a blob of this size a file outside the fragment's, where nothing counts it.
const BLOB_BYTES: u64 = 64 << 10;

pub struct Assigned {
    snapshot: Arc<Snapshot>,
    columns: Columns,
    converter: Converter,
}

/// The updated rows of one fragment, as encoded records.
#[derive(Default)]
pub struct Held {
    pub fragment: u32,
    spill: Spill,
    buffers: Vec<Range<u64>>,
    rows: u64,
    /// Of their new values.
    bytes: u64,
}

impl Held {
    pub fn buffers(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.buffers.iter().map(|range| {
            let mut buffer = vec![0; (range.end - range.start) as usize];
            self.spill.read_at(range.start, &mut buffer)?;
            Ok(buffer)
        })
    }
}

impl Assigned {
    /// `None` if the engine sends whole rows.
    pub async fn of(plan: &WritePlan) -> Result<Option<Self>> {
        if plan.assigned.is_empty() {
            return Ok(None);
        }
        let snapshot = Snapshot::open(required(plan.table.as_ref())?).await?;
        let columns = Columns::new(&snapshot, snapshot.clone(), &plan.assigned)?;
        let converter = Converter::new(&plan.fields, columns.schema.clone(), snapshot.is_legacy())?;
        Ok(Some(Self { snapshot, columns, converter }))
    }

    /// Takes the updated rows out of `records`, and gives those of the fragments that are now complete.
    pub fn hold(&self, held: &mut Option<Held>, records: &mut Records) -> Result<Vec<Held>> {
        let (rows, addresses) =
            (std::mem::take(&mut records.updated), std::mem::take(&mut records.updated_addresses));
        let (mut complete, mut rows) = (Vec::new(), rows.into_iter());
        for run in addresses.chunk_by(|one, other| fragment_of(*one) == fragment_of(*other)) {
            let fragment = fragment_of(run[0]);
            if held.as_ref().is_some_and(|held| held.fragment > fragment) {
                return Err(Error::internal("updated rows came in another order"));
            }
            complete.extend(held.take_if(|held| held.fragment != fragment));
            let held = held.get_or_insert_with(|| Held { fragment, ..Held::default() });
            let own = Records {
                updated: rows.by_ref().take(run.len()).collect(),
                updated_addresses: run.to_vec(),
                ..Records::default()
            };
            for values in self.converter.batch(&own.updated)?.columns() {
                held.bytes += values.to_data().get_slice_memory_size()? as u64;
            }
            let (mut buffer, start) = (Vec::new(), held.spill.size());
            own.encode(&mut buffer);
            held.spill.write_all(&buffer)?;
            held.buffers.push(start..held.spill.size());
            held.rows += run.len() as u64;
        }
        Ok(complete)
    }

    pub async fn pays_to_rewrite(&self, held: &Held) -> Result<bool> {
        let (snapshot, stored) = (&self.snapshot, &self.columns.stored);
        let is_set = |name: &String| stored.fields.iter().any(|field| field.name == *name);
        if snapshot.is_legacy() || snapshot.scheme.terms.iter().any(|term| is_set(&term.column.root.name)) {
            return Ok(false);
        }
        let size = snapshot.size(held.fragment)?;
        let (rows, blobs) = (u64::from(size.rows), |set: bool| {
            BLOB_BYTES
                * snapshot.fields.iter().filter(|field| field.is_blob() && is_set(&field.name) == set).count()
                    as u64
        });
        let moving = held.bytes + held.rows * (size.bytes / rows.max(1) + blobs(false));
        if held.rows < FEW_ROWS && moving < FEW_BYTES {
            return Ok(false);
        }
        if 2 * held.rows >= u64::from(size.live) {
            return Ok(true);
        }
        // An index on one of the columns would lose the whole fragment.
        let segments = snapshot.segments().await?;
        if segments.iter().any(|segment| segment.fields.iter().any(|id| stored.field_by_id(*id).is_some())) {
            return Ok(false);
        }
        let old = snapshot.column_bytes(held.fragment, stored).await? + rows * blobs(true);
        Ok(old.max(held.bytes / held.rows * rows) <= moving)
    }

    async fn values(&self, rows: &[&[u8]], addresses: &[u64]) -> Result<RecordBatch> {
        with_unseen_bits(&self.snapshot, addresses, self.converter.batch(rows)?).await
    }

    pub async fn rewrite(&self, held: &Held) -> Result<Rewritten> {
        let mut file = self.columns.open(held.fragment).await?;
        for buffer in held.buffers() {
            let buffer = buffer?;
            let Records { updated, updated_addresses, .. } = Records::parse(&buffer)?;
            file.set(&updated_addresses, self.values(&updated, &updated_addresses).await?.columns()).await?;
        }
        file.finish().await
    }

    /// Whole rows, with their other columns as they are stored. The addresses ascend.
    pub async fn completed(
        &self,
        rows: &[&[u8]],
        addresses: &[u64],
        whole: SchemaRef,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (set, mut done) = (self.values(rows, addresses).await?, 0);
        let others: Fields = whole
            .fields()
            .iter()
            .filter(|field| set.column_by_name(field.name()).is_none())
            .cloned()
            .collect();
        let wanted = RoaringTreemap::from_sorted_iter(addresses.iter().copied()).map_err(Error::internal)?;
        let batches = Fetcher::unmetered(&self.snapshot).fetch_portable(&others, selection(&wanted)).await?;
        let batches = batches.try_filter(|fetched| std::future::ready(!fetched.addresses.is_empty()));
        Ok(batches
            .map(move |fetched| {
                let fetched = fetched?;
                let (set, mut stored) =
                    (set.slice(done, fetched.addresses.len()), fetched.columns.into_iter());
                done += set.num_rows();
                let columns = whole.fields().iter().map(|field| match set.column_by_name(field.name()) {
                    Some(values) => Ok(values.clone()),
                    None => convert(&required(stored.next())?, field.data_type()),
                });
                Ok(RecordBatch::try_new(whole.clone(), columns.collect::<Result<Vec<ArrayRef>>>()?)?)
            })
            .boxed())
    }
}
