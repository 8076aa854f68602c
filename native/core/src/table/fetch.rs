//! Reads chosen columns of chosen rows, in address order and in their layouts.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field as ArrowField, Fields, UInt64Type};
use futures::future::ready;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::dataset::fragment::FragReadConfig;
use lance::dataset::scanner::{RowAddrTreeMap, Scanner};
use lance::dataset::{ProjectionRequest, TakeBuilder};
use lance_core::datatypes::{BlobHandling, Field as StoredField, Schema};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::{Column, FRAGMENT_ID, ROW_ADDRESS, SCORE, Snapshot, address, damage, fragment_of};
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::base::runtime::{BATCH_BYTES, READ_AHEAD_BYTES};
use crate::proto::Field;
use crate::proto::sql_type::Kind;
use crate::types::{convert, layout, portable_type, sql_field};
use crate::{Error, Result};

/// Picking out a row costs about as much as reading this many stored bytes in order.
const PICKING_BYTES: u64 = 16 << 10;
/// With more than one row in so many wanted, reading them all beats picking them out: the first
/// for long rows, and the last for short ones.
const DENSE_ONE_IN: RangeInclusive<u64> = 8..=32;

#[derive(Clone)]
pub struct Fetcher {
    pub snapshot: Arc<Snapshot>,
    pub metrics: Arc<Metrics>,
    pub batch_rows: usize,
    pub read_ahead_bytes: u64,
}

pub struct Fetched {
    pub addresses: ScalarBuffer<u64>,
    pub columns: Vec<ArrayRef>,
}

pub type Batches = BoxStream<'static, Result<Fetched>>;
type Layouts = Vec<(String, DataType)>;

/// Offsets of rows in each of some fragments.
pub type Selection = Vec<(u32, RoaringBitmap)>;

pub fn selection(addresses: &RoaringTreemap) -> Selection {
    addresses.bitmaps().map(|(fragment, rows)| (fragment, rows.clone())).collect()
}

impl Fetcher {
    pub fn new(snapshot: Arc<Snapshot>, metrics: Arc<Metrics>) -> Self {
        Self { snapshot, metrics, batch_rows: super::DEFAULT_BATCH_ROWS, read_ahead_bytes: READ_AHEAD_BYTES }
    }

    /// For reads that no query's metrics show.
    pub fn unmetered(snapshot: &Arc<Snapshot>) -> Self {
        Self::new(snapshot.clone(), Arc::default())
    }

    /// A Lance scanner of these fragments, whose reads count in the metrics.
    pub fn scanner(&self, fragments: impl Iterator<Item = u32>) -> Result<Scanner> {
        let fragments = fragments.map(|id| self.snapshot.fragment(id).cloned()).collect::<Result<_>>()?;
        let mut scanner = self.unrestricted_scanner();
        scanner.with_fragments(fragments);
        Ok(scanner)
    }

    pub fn unrestricted_scanner(&self) -> Scanner {
        let metrics = self.metrics.clone();
        let mut scanner = self.snapshot.scanner();
        scanner.scan_stats_callback(Arc::new(move |counts| metrics.bytes_read.add(counts.bytes_read as u64)));
        scanner
    }

    /// Deleted rows are skipped, unless the fields need no read: then they must not be selected.
    pub async fn fetch(&self, fields: &[Field], selection: Selection) -> Result<Batches> {
        let layouts = fields.iter().map(|field| Ok((field.name.clone(), layout(field)?)));
        self.fetch_as(fields, layouts.collect::<Result<_>>()?, selection).await
    }

    /// The same for columns that may lie inside structs.
    pub async fn fetch_values(&self, columns: Vec<Column>, selection: Selection) -> Result<Batches> {
        let roots: Vec<_> = columns.iter().map(|column| column.root.clone()).collect();
        let inside = move |Fetched { addresses, columns: roots }| {
            let values = columns.iter().zip(&roots).map(|(column, root)| column.values(root));
            ready(values.collect::<Result<_>>().map(|columns| Fetched { addresses, columns }))
        };
        Ok(self.fetch(&roots, selection).await?.and_then(inside).boxed())
    }

    /// The same for values that are written again, with all that SQL does not show of them.
    pub async fn fetch_portable(&self, columns: &Fields, selection: Selection) -> Result<Batches> {
        let layouts = columns.iter().map(|column| Ok((column.name().clone(), portable_type(column)?)));
        let fields: Vec<_> = columns.iter().map(|column| sql_field(column)).collect();
        self.fetch_as(&fields, layouts.collect::<Result<_>>()?, selection).await
    }

    async fn fetch_as(&self, fields: &[Field], layouts: Layouts, selection: Selection) -> Result<Batches> {
        let projection = self.projection(fields)?;
        let blobs = projection.fields.iter().filter(|column| column.is_blob() && !self.snapshot.is_legacy());
        let blobs: Vec<_> = blobs.cloned().collect();
        if blobs.is_empty() {
            return self.read(projection, layouts, selection).await;
        }
        let (fetcher, batches) = (self.clone(), self.cut_by_blobs(blobs, selection));
        let read = move |rows: Selection| {
            let (fetcher, projection, layouts) = (fetcher.clone(), projection.clone(), layouts.clone());
            async move { fetcher.read(projection, layouts, rows).await }.boxed()
        };
        Ok(batches.and_then(read).try_flatten().boxed())
    }

    async fn read(&self, projection: Schema, layouts: Layouts, mut selection: Selection) -> Result<Batches> {
        selection.retain(|(_, rows)| !rows.is_empty());
        if selection.is_empty() || projection.fields.is_empty() {
            let addresses = selection
                .into_iter()
                .flat_map(|(fragment, rows)| rows.into_iter().map(move |row| address(fragment, row)));
            let batches = stream::iter(addresses).chunks(self.batch_rows);
            return Ok(batches.map(move |addresses| arrange(None, addresses.into(), &layouts)).boxed());
        }
        let (snapshot, ids) =
            (self.snapshot.clone(), selection.iter().map(|(id, _)| *id).collect::<Vec<_>>());
        let has_blobs = projection.fields_pre_order().any(|field| field.is_blob());
        let dense_one_in = |id: u32| {
            if has_blobs {
                return 1;
            }
            let skipped = self
                .snapshot
                .size(id)
                .map_or(0, |size| PICKING_BYTES * u64::from(size.rows) / size.bytes.max(1));
            skipped.clamp(*DENSE_ONE_IN.start(), *DENSE_ONE_IN.end())
        };
        let most_read =
            selection.iter().map(|(id, rows)| rows.len() * dense_one_in(*id)).sum::<u64>() as usize;
        let batch_rows = snapshot.batch_rows(&ids, &projection, self.batch_rows.min(most_read)).await?;
        let mut scanner = self.scanner(ids.iter().copied())?;
        let explain =
            move |error: lance::Error| damage::in_fragments(snapshot.clone(), ids.clone(), error.into());
        if self.snapshot.is_legacy() {
            let batches = self.take_legacy(projection, selection, batch_rows)?;
            let batches = batches.or_else(move |error| explain(error).map(Err::<RecordBatch, Error>));
            return Ok(batches
                .and_then(move |batch| {
                    ready(
                        addresses_of(&batch).and_then(|addresses| arrange(Some(&batch), addresses, &layouts)),
                    )
                })
                .boxed());
        }
        scanner.blob_handling(BlobHandling::AllBinary).project_with_schema(&projection)?.with_row_address();
        scanner.batch_size(batch_rows).batch_size_bytes(BATCH_BYTES).io_buffer_size(self.read_ahead_bytes);
        scanner.batch_readahead(2).fragment_readahead(8).scan_in_order(true).target_parallelism(1);
        let mut asked = RowAddrTreeMap::new();
        let mut surplus = HashMap::new();
        let mut everything = true;
        for (fragment, rows) in selection {
            let mut span = RoaringBitmap::new();
            span.insert_range(required(rows.min())?..=required(rows.max())?);
            let size = self.snapshot.size(fragment)?;
            everything &= span.len() == u64::from(size.rows);
            if rows.len() * dense_one_in(fragment) < span.len() {
                everything = false;
                asked.insert_bitmap(fragment, rows);
                continue;
            }
            if rows.len() < span.len() {
                surplus.insert(fragment, rows);
            }
            asked.insert_bitmap(fragment, span);
        }
        if !everything {
            scanner.with_physical_row_addr_prefilter(asked);
        }
        let batches = match scanner.try_into_stream().await {
            Ok(batches) => batches.or_else(move |error| explain(error).map(Err::<RecordBatch, Error>)),
            Err(error) => return Err(explain(error).await),
        };
        let batches = batches.map(move |batch| {
            let batch = without_surplus(batch?, &surplus)?;
            arrange(Some(&batch), addresses_of(&batch)?, &layouts)
        });
        Ok(batches.boxed())
    }

    /// Lance's scanner cannot pick rows out of files in the legacy format, but a fragment's reader can.
    fn take_legacy(
        &self,
        mut projection: Schema,
        selection: Selection,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, lance::Result<RecordBatch>>> {
        let stored = self.snapshot.dataset.schema();
        let computed: Vec<_> = projection
            .fields
            .extract_if(.., |field| stored.fields.iter().all(|own| own.name != field.name))
            .map(|field| field.name)
            .collect();
        let mut reads = Vec::new();
        for (id, rows) in selection {
            let (fragment, projection) = (self.snapshot.file_fragment(id)?, projection.clone());
            let wants = |name: &str| computed.iter().any(|own| own == name);
            let config = FragReadConfig::default()
                .with_row_address(true)
                .with_row_id(wants(lance_core::ROW_ID))
                .with_row_created_at_version(wants(lance_core::ROW_CREATED_AT_VERSION))
                .with_row_last_updated_at_version(wants(lance_core::ROW_LAST_UPDATED_AT_VERSION));
            let take = async move {
                let reader = Arc::new(fragment.open(&projection, config).await?);
                let take = move |rows: Vec<u32>| {
                    let reader = reader.clone();
                    async move { reader.take_as_batch(&rows, None).await }.boxed()
                };
                lance::Result::Ok(stream::iter(rows).chunks(batch_rows).then(take))
            };
            reads.push(take.boxed());
        }
        Ok(stream::iter(reads).then(|read| read).try_flatten().boxed())
    }

    /// The stored fields behind `fields`, and the metadata columns that only Lance can compute.
    fn projection(&self, fields: &[Field]) -> Result<Schema> {
        let stored = self.snapshot.dataset.schema();
        let mut ids = Vec::new();
        let mut computed = Vec::new();
        for field in fields {
            match stored.fields.iter().find(|stored| stored.name == field.name) {
                Some(stored) => leaf_ids(field, stored, &mut ids)?,
                None if field.name == ROW_ADDRESS || field.name == FRAGMENT_ID => {}
                None if lance_core::is_system_column(&field.name) => {
                    computed.push(ArrowField::new(&field.name, DataType::UInt64, true))
                }
                None => return Err(missing(&field.name)),
            }
        }
        let mut projection = stored.project_by_ids(&ids, true);
        for field in computed {
            if projection.field(field.name()).is_none() {
                projection.fields.push(StoredField::try_from(&field)?);
            }
        }
        Ok(projection)
    }
}

impl Snapshot {
    /// Stored values as they are, in the order of `addresses`.
    pub async fn take(&self, addresses: Vec<u64>, columns: Schema) -> Result<RecordBatch> {
        let projection =
            ProjectionRequest::from_schema(columns).into_projection_plan(self.dataset.clone())?;
        let take =
            TakeBuilder::try_new_from_addresses(self.dataset.clone(), addresses, Arc::new(projection))?;
        Ok(Box::pin(take.execute()).await?)
    }

    /// A Lance scanner of the whole table.
    pub fn scanner(&self) -> Scanner {
        self.dataset.scan()
    }
}

fn missing(name: &str) -> Error {
    if name == SCORE {
        return Error::invalid(
            "_score needs a search in the WHERE clause, and io.lancet.spark.LancetExtensions in spark.sql.extensions or a call of Lancet.attach",
        );
    }
    Error::conflict(format!("the table no longer has a column '{name}'; load the table again"))
}

fn leaf_ids(wanted: &Field, stored: &StoredField, ids: &mut Vec<i32>) -> Result<()> {
    match (wanted.kind(), stored.data_type(), stored.children.first()) {
        (Kind::Struct, _, Some(first)) if wanted.children().is_empty() => ids.push(first.id),
        (Kind::Struct, _, Some(_)) => {
            for child in wanted.children() {
                leaf_ids(child, stored.child(&child.name).ok_or_else(|| missing(&child.name))?, ids)?;
            }
        }
        (Kind::Array, DataType::List(_) | DataType::LargeList(_), Some(element)) => {
            leaf_ids(wanted.child(0)?, element, ids)?
        }
        _ => ids.push(stored.id),
    }
    Ok(())
}

pub fn addresses_of(batch: &RecordBatch) -> Result<ScalarBuffer<u64>> {
    let addresses =
        batch.column_by_name(ROW_ADDRESS).and_then(|column| column.as_primitive_opt::<UInt64Type>());
    Ok(required(addresses)?.values().clone())
}

fn without_surplus(batch: RecordBatch, wanted: &HashMap<u32, RoaringBitmap>) -> Result<RecordBatch> {
    if wanted.is_empty() {
        return Ok(batch);
    }
    let mut keep = Vec::with_capacity(batch.num_rows());
    for run in addresses_of(&batch)?.chunk_by(|one, other| fragment_of(*one) == fragment_of(*other)) {
        let rows = wanted.get(&fragment_of(run[0]));
        keep.extend(run.iter().map(|address| rows.is_none_or(|rows| rows.contains(*address as u32))));
    }
    Ok(filter_record_batch(&batch, &BooleanArray::from(keep))?)
}

/// The columns named in `layouts`, out of a batch of stored values.
pub fn arrange(
    batch: Option<&RecordBatch>,
    addresses: ScalarBuffer<u64>,
    layouts: &[(String, DataType)],
) -> Result<Fetched> {
    let column = |(name, layout): &(String, DataType)| -> Result<ArrayRef> {
        match batch.and_then(|batch| batch.column_by_name(name)) {
            _ if name == ROW_ADDRESS => Ok(Arc::new(Int64Array::new(addresses.inner().clone().into(), None))),
            Some(stored) => {
                convert(stored, layout).map_err(|error| error.context(format!("cannot read column '{name}'")))
            }
            None if name == FRAGMENT_ID => Ok(Arc::new(Int32Array::from_iter_values(
                addresses.iter().map(|address| fragment_of(*address) as i32),
            ))),
            None => Err(missing(name)),
        }
    };
    Ok(Fetched { columns: layouts.iter().map(column).collect::<Result<_>>()?, addresses })
}
