//! Reads the files of a full-text segment through Lance, whoever wrote them.

use std::future::Future;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{UInt32Type, UInt64Type};
use lance::dataset::index::LanceIndexStoreExt;
use lance_core::datatypes::Schema;
use lance_index::scalar::inverted::{
    self as layout, InvertedIndexParams, PostingList, TokenSet, TokenSetFormat,
};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use super::TextOptions;
use super::list::{List, Lists};
use super::open_files::open_files;
use crate::base::cache::{Key, Weigh};
use crate::base::error::Kind;
use crate::base::memory::Reservation;
use crate::base::metrics::Metrics;
use crate::base::runtime::overlapped;
use crate::table::Snapshot;
use crate::{Error, Result};

const POSITION_COLUMNS: [&str; 3] =
    [layout::COMPRESSED_POSITION_COL, layout::POSITION_BLOCK_OFFSET_COL, layout::POSITION_COL];

#[derive(Default)]
pub struct Files {
    /// Absent if we do not know the layout.
    pub options: Option<TextOptions>,
    pub partitions: Vec<Partition>,
    /// Fragments whose postings Lance marked as stale and did not remove.
    pub retired: RoaringBitmap,
}

pub struct Partition {
    /// A word's value is its row in `postings`.
    pub dictionary: fst::Map<Vec<u8>>,
    postings: File,
    documents: File,
}

/// A word's row in a batch of postings.
struct Entry {
    index: usize,
    documents: u32,
}

struct File {
    handle: Handle,
    schema: Schema,
    rows: usize,
    path: String,
}

enum Handle {
    Open(Arc<dyn IndexReader>),
    /// A local reader holds a descriptor, so it waits among the process's few open files.
    Parked {
        store: Arc<LanceIndexStore>,
        name: String,
        key: Key,
    },
}

struct Folder<'a> {
    store: Arc<LanceIndexStore>,
    segment: &'a IndexMetadata,
    /// Identifies the table, if it is on a local disk.
    local: Option<Key>,
}

impl Weigh for Files {
    fn bytes(&self) -> usize {
        self.partitions.iter().map(|partition| partition.dictionary.as_fst().size() + (16 << 10)).sum()
    }
}

async fn naming<T>(path: &str, read: impl Future<Output = lance::Result<T>>) -> Result<T> {
    read.await.map_err(|error| Error::from(error).context(format!("cannot read {path}")))
}

impl File {
    async fn open(store: &LanceIndexStore, segment: &IndexMetadata, name: &str) -> Result<Self> {
        let path = format!("_indices/{}/{name}", segment.uuid);
        let reader = naming(&path, store.open_index_file(name)).await?;
        Ok(Self {
            schema: reader.schema().clone(),
            rows: reader.num_rows(),
            handle: Handle::Open(reader),
            path,
        })
    }

    /// Opens a file that the cache will keep.
    async fn open_to_keep(folder: &Folder<'_>, name: String) -> Result<Self> {
        let file = Self::open(&folder.store, folder.segment, &name).await?;
        let Some(table) = folder.local else { return Ok(file) };
        let key = Key::of((table, &file.path));
        open_files()?.put(key, file.reader().await?);
        Ok(Self { handle: Handle::Parked { store: folder.store.clone(), name, key }, ..file })
    }

    async fn reader(&self) -> Result<Arc<dyn IndexReader>> {
        let (store, name, key) = match &self.handle {
            Handle::Open(reader) => return Ok(reader.clone()),
            Handle::Parked { store, name, key } => (store, name, *key),
        };
        if let Some(reader) = open_files()?.get(key) {
            return Ok(reader);
        }
        let reader = naming(&self.path, store.open_index_file(name)).await?;
        open_files()?.put(key, reader.clone());
        Ok(reader)
    }

    async fn read(&self, rows: std::ops::Range<usize>, columns: &[&str]) -> Result<RecordBatch> {
        naming(&self.path, self.reader().await?.read_range(rows, Some(columns))).await
    }

    fn has(&self, column: &str) -> bool {
        self.schema.field(column).is_some()
    }

    fn damaged(&self) -> Error {
        Error::new(
            Kind::Storage,
            format!("{} is damaged; build the index again with CREATE INDEX", self.path),
        )
    }

    fn numbers<T: arrow::datatypes::ArrowPrimitiveType>(
        &self,
        batch: &RecordBatch,
        column: &str,
    ) -> Result<arrow::array::PrimitiveArray<T>> {
        batch
            .column_by_name(column)
            .and_then(|values| values.as_primitive_opt())
            .cloned()
            .ok_or_else(|| self.damaged())
    }
}

impl Files {
    pub async fn open(snapshot: &Snapshot, segment: &IndexMetadata, metrics: &Metrics) -> Result<Self> {
        let store = LanceIndexStore::from_dataset_for_existing(&snapshot.dataset, segment).await?;
        let metadata = match File::open(&store, segment, layout::METADATA_FILE).await {
            Ok(file) => file,
            // The oldest layout has no metadata file and no partitions.
            Err(_) if store.open_index_file(layout::TOKENS_FILE).await.is_ok() => return Ok(Self::default()),
            Err(error) => return Err(error),
        };
        let settings = &metadata.schema.metadata;
        let setting = |key: &str| settings.get(key).ok_or_else(|| metadata.damaged());
        let params: InvertedIndexParams = serde_json::from_str(setting("params")?)?;
        let ids: Vec<u64> = serde_json::from_str(setting("partitions")?)?;
        let format = settings
            .get(layout::TOKEN_SET_FORMAT_KEY)
            .map_or(Ok(TokenSetFormat::Arrow), |name| TokenSetFormat::from_str(name));
        let (Ok(format), 0..=3) = (format, segment.index_version) else { return Ok(Self::default()) };
        let mut retired = RoaringBitmap::new();
        if metadata.rows > 0 && metadata.has(layout::DELETED_FRAGMENTS_COL) {
            let batch = metadata.read(0..1, &[layout::DELETED_FRAGMENTS_COL]).await?;
            let bytes = batch.column(0).as_binary_opt::<i32>().ok_or_else(|| metadata.damaged())?;
            retired = RoaringBitmap::deserialize_from(bytes.value(0))?;
        }
        let local = snapshot.dataset.object_store(None).await?.is_local().then_some(snapshot.access);
        let folder = Folder { store: Arc::new(store), segment, local };
        let opening = ids.iter().map(|id| Partition::open(&folder, *id, format)).collect();
        let (partitions, _held): (Vec<_>, Vec<_>) = overlapped(opening).await?.into_iter().unzip();
        let known = |partition: &Partition| {
            partition.postings.has(layout::POSTING_COL) && partition.postings.has(layout::LENGTH_COL)
        };
        let options = partitions.iter().all(known).then_some(TextOptions(params));
        let files = Self { options, partitions, retired };
        metrics
            .bytes_read
            .add(files.partitions.iter().map(|partition| partition.dictionary.as_fst().size() as u64).sum());
        Ok(files)
    }
}

impl Partition {
    async fn open(folder: &Folder<'_>, id: u64, format: TokenSetFormat) -> Result<(Self, Reservation)> {
        let name = |file: &str| format!("part_{id}_{file}");
        let tokens = name(layout::TOKENS_FILE);
        let (tokens, postings, documents) = futures::try_join!(
            File::open(&folder.store, folder.segment, &tokens),
            File::open_to_keep(folder, name(layout::INVERT_LIST_FILE)),
            File::open_to_keep(folder, name(layout::DOCS_FILE))
        )?;
        let batch = naming(&tokens.path, TokenSet::load(tokens.reader().await?, format))
            .await?
            .to_batch(TokenSetFormat::Fst)?;
        let bytes = batch
            .column_by_name(layout::TOKEN_FST_BYTES_COL)
            .and_then(|column| column.as_binary_opt::<i64>());
        let dictionary = bytes
            .and_then(|bytes| fst::Map::new(bytes.value(0).to_vec()).ok())
            .ok_or_else(|| tokens.damaged())?;
        let held = Reservation::new(dictionary.as_fst().size(), "the dictionary of an index segment")?;
        Ok((Self { dictionary, postings, documents }, held))
    }

    pub fn document_count(&self) -> usize {
        self.documents.rows
    }

    /// Each document's row id and number of tokens.
    pub async fn documents(&self, metrics: &Metrics) -> Result<(UInt64Array, UInt32Array)> {
        let file = &self.documents;
        if file.rows == 0 {
            return Ok((UInt64Array::new_null(0), UInt32Array::new_null(0)));
        }
        let batch = file.read(0..file.rows, &[lance_core::ROW_ID, layout::NUM_TOKEN_COL]).await?;
        metrics.bytes_read.add(batch.get_array_memory_size() as u64);
        Ok((
            file.numbers::<UInt64Type>(&batch, lance_core::ROW_ID)?,
            file.numbers::<UInt32Type>(&batch, layout::NUM_TOKEN_COL)?,
        ))
    }

    /// One read for all the words, and where each word is in it.
    async fn read_words(
        &self,
        words: &[&str],
        columns: &[&str],
    ) -> Result<(RecordBatch, Vec<Option<Entry>>)> {
        let rows: Vec<_> =
            words.iter().map(|word| self.dictionary.get(word).map(|row| row as usize)).collect();
        let mut sorted: Vec<_> = rows.iter().flatten().copied().collect();
        sorted.sort_unstable();
        sorted.dedup();
        let file = &self.postings;
        let ranges: Vec<_> = sorted.iter().map(|row| *row..row + 1).collect();
        let batch = naming(&file.path, file.reader().await?.read_ranges(&ranges, Some(columns))).await?;
        let lengths = file.numbers::<UInt32Type>(&batch, layout::LENGTH_COL)?;
        if lengths.len() != sorted.len() {
            return Err(file.damaged());
        }
        let entry = |row: Option<usize>| {
            let index = sorted.binary_search(&row?).ok()?;
            Some(Entry { index, documents: lengths.value(index) }).filter(|entry| entry.documents > 0)
        };
        Ok((batch, rows.into_iter().map(entry).collect()))
    }

    pub async fn frequencies(&self, words: &[&str]) -> Result<Vec<u64>> {
        let (_, entries) = self.read_words(words, &[layout::LENGTH_COL]).await?;
        Ok(entries.into_iter().map(|entry| entry.map_or(0, |entry| entry.documents.into())).collect())
    }

    pub async fn posting_lists(
        &self,
        words: &[&str],
        with_positions: bool,
        metrics: &Metrics,
    ) -> Result<Lists> {
        let mut columns = vec![layout::POSTING_COL, layout::LENGTH_COL];
        columns.extend(POSITION_COLUMNS.iter().filter(|column| with_positions && self.postings.has(column)));
        let (batch, entries) = self.read_words(words, &columns).await?;
        if batch.num_rows() > 0 {
            metrics.bytes_read.add(batch.get_array_memory_size() as u64);
        }
        // The decoder takes its codec from schema metadata, which a projected read drops.
        let schema = batch.schema().as_ref().clone().with_metadata(self.postings.schema.metadata.clone());
        let batch = RecordBatch::try_new(Arc::new(schema), batch.columns().to_vec())?;
        let list = |entry: Entry| {
            PostingList::from_batch(&batch.slice(entry.index, 1), Some(0.0), Some(entry.documents))
                .map(|list| List::Read(Box::new(list)))
        };
        let by_word =
            entries.into_iter().map(|entry| Ok(entry.map(list).transpose()?)).collect::<Result<_>>()?;
        Ok(Lists { by_word, _held: Reservation::default() })
    }
}
