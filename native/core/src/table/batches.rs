//! Sizes a read's batches by the stored length of its rows.
//!
//! Lance has a limit in bytes, but starts every fragment from a guess of the length. Its first
//! batches of long text would hold gigabytes.

use std::sync::Arc;

use arrow::datatypes::DataType;
use lance::Dataset;
use lance::dataset::statistics::{DataStatistics, DatasetStatisticsExt, FieldStatistics};
use lance_core::datatypes::Schema;

use super::{Snapshot, load, recreated};
use crate::Result;
use crate::base::cache::Weigh;
use crate::base::metrics::Metrics;
use crate::base::runtime::{BATCH_BYTES, runtime};

pub const DEFAULT_BATCH_ROWS: usize = 8192;
/// Text doubles or more as it is decoded, and Lance takes eight times its stored size to do that.
const STORED_BATCH_BYTES: u64 = BATCH_BYTES / 4;
/// A cancelled build stops only between two batches.
const BUILD_BATCH_ROWS: usize = 2048;
const BUILD_BATCH_BYTES: usize = 4 << 20;
const SAMPLED_ROWS: usize = 16;
/// Lance's guess for a string.
const GUESSED_BYTES: u64 = 64;

impl Weigh for DataStatistics {
    fn bytes(&self) -> usize {
        size_of::<FieldStatistics>() * self.fields.len()
    }
}

fn has_text(column: &Schema) -> bool {
    column.fields_pre_order().any(|field| matches!(field.data_type(), DataType::Utf8 | DataType::LargeUtf8))
}

impl Snapshot {
    /// How many rows of `columns` make a batch, up to `most`. Only a table of long rows pays for a read.
    pub async fn batch_rows(&self, fragments: &[u32], columns: &Schema, most: usize) -> Result<usize> {
        let sizes = fragments.iter().map(|id| self.size(*id)).collect::<Result<Vec<_>>>()?;
        let Some(widest) = sizes.iter().max_by_key(|size| size.bytes / u64::from(size.rows.max(1))) else {
            return Ok(most);
        };
        let fitting = |bytes: u64| {
            let rows = STORED_BATCH_BYTES * u64::from(widest.rows) / bytes.max(1);
            if bytes <= STORED_BATCH_BYTES { most } else { (rows as usize).max(1).min(most) }
        };
        let of_all_columns = fitting(widest.bytes);
        // Blobs lie outside their column's pages, where Lance does not measure them.
        if of_all_columns == most || columns.fields_pre_order().any(|field| field.is_blob()) {
            return Ok(of_all_columns);
        }
        // The read itself reports a damaged file, and names it.
        Ok(self.column_bytes(widest.id, columns).await.map_or(of_all_columns, fitting))
    }

    /// What some columns take of a fragment's files.
    pub async fn column_bytes(&self, fragment: u32, columns: &Schema) -> Result<u64> {
        let stored = self.stored_bytes(fragment).await?;
        let wanted = stored.fields.iter().filter(|field| columns.field_by_id(field.id as i32).is_some());
        Ok(wanted.map(|field| field.bytes_on_disk).sum())
    }

    async fn stored_bytes(&self, fragment: u32) -> Result<Arc<DataStatistics>> {
        // Lance measures only whole tables, so this makes one of the fragment.
        let measure = || async {
            let mut dataset = self.dataset.as_ref().clone();
            Arc::make_mut(&mut dataset.manifest).fragments = Arc::new(vec![self.fragment(fragment)?.clone()]);
            Ok(Arc::new(dataset).calculate_data_stats().await?)
        };
        runtime()?.cache.load(self.data_key(fragment)?, &Metrics::default(), measure).await
    }

    /// The mean length of the first few rows. Text that compresses well is far longer than it is stored.
    async fn decoded_length(&self, fragments: &[u32], column: &Schema, most: usize) -> Result<usize> {
        let Some(first) = fragments.first() else { return Ok(0) };
        let rows = self.size(*first)?.live.min(SAMPLED_ROWS.min(most) as u32);
        let batch = self.file_fragment(*first)?.take(&(0..rows).collect::<Vec<_>>(), column).await?;
        let bytes = batch.columns().iter().map(|values| values.to_data().get_slice_memory_size());
        Ok(bytes.sum::<std::result::Result<usize, _>>()? / batch.num_rows().max(1))
    }

    /// How many rows of a field an index build takes at a time.
    pub async fn build_batch_rows(&self, fragments: &[u32], field: i32) -> Result<usize> {
        let column = self.dataset.schema().project_by_ids(&[field], true);
        let rows = self.batch_rows(fragments, &column, BUILD_BATCH_ROWS).await?;
        if !has_text(&column) {
            return Ok(rows);
        }
        // The build itself reports a damaged file, and names it.
        let length = Box::pin(self.decoded_length(fragments, &column, rows)).await.unwrap_or(0);
        Ok(rows.min(BUILD_BATCH_BYTES / length.max(1)).max(1))
    }

    /// This version, for Lance to index a column. A build takes no number of rows, so it gets the
    /// limit in bytes that Lance's guess turns into that number.
    pub(super) async fn for_build(&self, fragments: &[u32], field: i32) -> Result<Dataset> {
        let rows = self.build_batch_rows(fragments, field).await?;
        if rows == BUILD_BATCH_ROWS && !has_text(&self.dataset.schema().project_by_ids(&[field], true)) {
            return Ok(self.dataset.as_ref().clone());
        }
        let dataset =
            Box::pin(load::with_batch_bytes(&self.table, Some(rows as u64 * GUESSED_BYTES))).await?;
        if load::written_at(&dataset) == self.table.written_at {
            Ok(dataset)
        } else {
            Err(recreated(&self.table))
        }
    }
}
