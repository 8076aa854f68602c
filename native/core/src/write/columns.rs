//! A new file for some columns of a fragment, beside its other files. Rows keep their addresses.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt};
use lance::dataset::transaction::{Operation, Transaction, UpdateMode, UpdatedFragmentOffsets};
use lance_arrow::json::convert_json_columns;
use lance_table::format::{DataFile, Fragment};
use roaring::RoaringBitmap;
use tokio::task::JoinSet;

use super::plan::writable_schema;
use crate::base::error::required;
use crate::base::runtime::BATCH_BYTES;
use crate::proto::{Slice, Written};
use crate::table::{DEFAULT_BATCH_ROWS, Fetcher, Snapshot, bitmap, live_rows};
use crate::types::{convert, portable_type, sql_field};
use crate::{Error, Result};

/// In a data file's list of fields, for one that a newer file has.
const TOMBSTONE: i32 = -2;

/// Some columns of `target`, which may be `read` with a schema that is not committed yet.
pub struct Columns {
    read: Fetcher,
    pub target: Arc<Snapshot>,
    pub stored: lance_core::datatypes::Schema,
    pub schema: SchemaRef,
}

impl Columns {
    pub fn new(read: &Arc<Snapshot>, target: Arc<Snapshot>, names: &[String]) -> Result<Self> {
        let (all, mut stored) = (writable_schema(&target), target.schema().clone());
        stored.fields.retain(|field| names.contains(&field.name));
        let fields: Fields =
            all.fields.iter().filter(|field| names.contains(field.name())).cloned().collect();
        Ok(Self { read: Fetcher::unmetered(read), target, stored, schema: Arc::new(Schema::new(fields)) })
    }

    pub async fn open(&self, fragment: u32) -> Result<ColumnFile<'_>> {
        let (snapshot, (batches, receiver)) = (&self.read.snapshot, mpsc::channel(0));
        let rows = snapshot.size(fragment)?.rows;
        let live = bitmap(&live_rows(&self.read, Slice { fragment, start: 0, end: rows }).await?);
        let is_new =
            self.schema.fields().iter().all(|new| snapshot.fields.iter().all(|old| old.name != *new.name()));
        let fillers = self.fillers(fragment, live.min()).await?;
        let (files, stored, mut writer) =
            (self.target.file_fragment(fragment)?, self.stored.clone(), JoinSet::new());
        writer.spawn(async move { Ok(Box::pin(files.write_columns(receiver.map(Ok), &stored)).await?.1) });
        let kept = if is_new { RoaringBitmap::new() } else { live };
        Ok(ColumnFile {
            columns: self,
            fragment,
            rows,
            kept,
            fillers,
            set: RoaringBitmap::new(),
            next: 0,
            batches,
            writer,
        })
    }

    /// For each column, one value for the rows that have none: deleted ones, and all of a new column.
    async fn fillers(&self, fragment: u32, live: Option<u32>) -> Result<Vec<ArrayRef>> {
        let mut fillers = Vec::new();
        for field in self.schema.fields() {
            fillers.push(if field.is_nullable() {
                new_null_array(&portable_type(field)?, 1)
            } else if sql_field(field).is_blob() {
                Arc::new(BinaryArray::from_iter_values([b""]))
            } else {
                let row = vec![(fragment, live.into_iter().collect())];
                let mut batches = self.read.fetch_portable(&[field.clone()].into(), row).await?;
                required(required(batches.try_next().await?)?.columns.pop())?
            });
        }
        Ok(fillers)
    }
}

/// It holds a batch at a time. Dropping it cancels the writer.
pub struct ColumnFile<'a> {
    columns: &'a Columns,
    pub fragment: u32,
    rows: u32,
    /// The rows that keep their old values unless they are set.
    kept: RoaringBitmap,
    fillers: Vec<ArrayRef>,
    set: RoaringBitmap,
    /// The first row that is not written yet.
    next: u32,
    batches: mpsc::Sender<RecordBatch>,
    writer: JoinSet<Result<DataFile>>,
}

impl ColumnFile<'_> {
    /// Gives rows of the fragment their values. The addresses ascend, also from call to call.
    pub async fn set(&mut self, addresses: &[u64], values: &[ArrayRef]) -> Result<()> {
        let rows = RoaringBitmap::from_sorted_iter(addresses.iter().map(|address| *address as u32)).ok();
        let rows = rows.filter(|rows| rows.min().is_none_or(|first| first >= self.next));
        let rows = rows.ok_or_else(|| Error::internal("updated rows came in another order"))?;
        let values =
            values.iter().zip(&self.fillers).map(|(values, filler)| convert(values, filler.data_type()));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.set |= &rows;
        self.write_until(rows.max().map_or(self.next, |last| last + 1), &rows, &values).await
    }

    async fn write_until(&mut self, end: u32, rows: &RoaringBitmap, new: &[ArrayRef]) -> Result<()> {
        const NEW: usize = 0;
        const OLD: usize = 1;
        const FILLER: usize = 2;
        let kept: RoaringBitmap =
            self.kept.range(self.next..end).filter(|row| !rows.contains(*row)).collect();
        let mut batches = match kept.is_empty() {
            true => futures::stream::empty().boxed(),
            false => {
                self.columns
                    .read
                    .fetch_portable(self.columns.schema.fields(), vec![(self.fragment, kept.clone())])
                    .await?
            }
        };
        let filler_bytes = self.fillers.iter().map(|filler| filler.to_data().get_slice_memory_size());
        let filler_bytes = filler_bytes.sum::<std::result::Result<usize, _>>()?;
        let most = (BATCH_BYTES as usize / filler_bytes.max(1)).clamp(1, DEFAULT_BATCH_ROWS);
        let (mut old, mut unused, mut picks, mut taken) = (self.fillers.clone(), 0..0, Vec::new(), 0);
        for row in std::mem::replace(&mut self.next, end)..end {
            while picks.len() >= most || kept.contains(row) && unused.is_empty() {
                self.send([new, &old], std::mem::take(&mut picks)).await?;
                if kept.contains(row) && unused.is_empty() {
                    let fetched = required(batches.try_next().await?)?;
                    (unused, old) = (0..fetched.addresses.len(), fetched.columns);
                }
            }
            picks.push(if rows.contains(row) {
                taken += 1;
                (NEW, taken - 1)
            } else if kept.contains(row) {
                (OLD, required(unused.next())?)
            } else {
                (FILLER, 0)
            });
        }
        self.send([new, &old], picks).await
    }

    async fn send(&mut self, [new, old]: [&[ArrayRef]; 2], picks: Vec<(usize, usize)>) -> Result<()> {
        if picks.is_empty() {
            return Ok(());
        }
        let mut columns = Vec::new();
        for (at, field) in self.columns.schema.fields().iter().enumerate() {
            let values = interleave(&[&new[at], &old[at], &self.fillers[at]], &picks)?;
            columns.push(convert(&values, field.data_type())?);
        }
        let batch = convert_json_columns(&RecordBatch::try_new(self.columns.schema.clone(), columns)?)?;
        if self.batches.send(batch).await.is_err() {
            required(self.writer.join_next().await)???;
            return Err(Error::internal("the writer stopped before the last row"));
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Rewritten> {
        self.write_until(self.rows, &RoaringBitmap::new(), &self.fillers.clone()).await?;
        self.batches.close_channel();
        let (file, target) = (required(self.writer.join_next().await)???, &self.columns.target);
        let mut fragment = target.fragment(self.fragment)?.clone();
        for old in &mut fragment.files {
            old.fields =
                old.fields.iter().map(|id| if file.fields.contains(id) { TOMBSTONE } else { *id }).collect();
        }
        fragment.files.retain(|old| old.fields.iter().any(|id| *id != TOMBSTONE));
        fragment.files.push(file);
        super::require_readable(target, std::slice::from_ref(&fragment)).await?;
        Ok(Rewritten { fragment, rows: self.set })
    }
}

/// A fragment whose last file is new.
pub struct Rewritten {
    pub fragment: Fragment,
    /// Those that were given values.
    pub rows: RoaringBitmap,
}

impl Rewritten {
    pub fn encode(self) -> Result<Vec<u8>> {
        super::encode(&Transaction::new_from_version(0, Self::update(vec![self], Vec::new())))
    }

    pub fn all(written: &[Written]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for bytes in written.iter().flat_map(|task| &task.rewritten) {
            let Operation::Update { updated_fragments, updated_fragment_offsets, .. } = super::decode(bytes)?
            else {
                return required(None);
            };
            let rows = updated_fragment_offsets
                .and_then(|offsets| offsets.0.into_values().next())
                .unwrap_or_default();
            all.push(Self { fragment: required(updated_fragments.into_iter().next())?, rows });
        }
        all.sort_by_key(|own| own.fragment.id);
        if all.windows(2).any(|pair| pair[0].fragment.id == pair[1].fragment.id) {
            return Err(Error::internal("two tasks got updated rows of one fragment"));
        }
        Ok(all)
    }

    /// Indexes on the fields `modified` lose these fragments, and the others keep them.
    pub fn update(all: Vec<Self>, modified: Vec<i32>) -> Operation {
        let offsets = all.iter().map(|own| (own.fragment.id, own.rows.clone())).collect();
        Operation::Update {
            removed_fragment_ids: Vec::new(),
            updated_fragments: all.into_iter().map(|own| own.fragment).collect(),
            new_fragments: Vec::new(),
            fields_modified: modified.into_iter().map(|id| id as u32).collect(),
            compacted_sstables: Vec::new(),
            fields_for_preserving_frag_bitmap: Vec::new(),
            update_mode: Some(UpdateMode::RewriteColumns),
            inserted_rows_filter: None,
            updated_fragment_offsets: Some(UpdatedFragmentOffsets(offsets)),
        }
    }

    /// Every fragment of `read`, with these in place of their old selves.
    pub fn merge(all: Vec<Self>, read: &Snapshot, schema: lance_core::datatypes::Schema) -> Operation {
        let mut fragments = read.stored_fragments().to_vec();
        for own in all {
            if let Ok(at) = fragments.binary_search_by_key(&own.fragment.id, |old| old.id) {
                fragments[at] = own.fragment;
            }
        }
        Operation::Merge { fragments, schema, preserves_nullability: true }
    }
}
