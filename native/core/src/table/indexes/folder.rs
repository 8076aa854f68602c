//! The folder of a segment, for files that are not written or read by Lance's index code.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use bytes::Bytes;
use lance_file::reader::FileReader;
use lance_file::version::ConcreteFileVersion;
use lance_file::writer::{FileWriter, FileWriterOptions};
use lance_io::local::to_local_path;
use lance_io::object_store::ObjectStore;
use lance_io::scheduler::{FileScheduler, ScanScheduler, SchedulerConfig};
use lance_io::traits::Writer;
use lance_io::utils::CachedFileSize;
use lance_table::format::{IndexFile, IndexMetadata};
use object_store::path::Path;
use once_cell::sync::OnceCell;
use uuid::Uuid;

use super::open_files::open_files;
use crate::base::cache::Key;
use crate::base::cancel::checkpoint;
use crate::base::error::required;
use crate::table::Snapshot;
use crate::{Error, Result};

/// What a writer holds of all its columns before it makes pages of them.
const PAGE_BYTES: u64 = 8 << 20;

pub struct Folder {
    store: Arc<ObjectStore>,
    path: Path,
    scheduler: OnceCell<Arc<ScanScheduler>>,
}

impl Folder {
    pub async fn of_new(snapshot: &Snapshot, uuid: Uuid) -> Result<Self> {
        Self::at(snapshot, None, snapshot.dataset.indices_dir(), uuid).await
    }

    /// A branch or a shallow clone has segments in another table's folder.
    pub async fn of(snapshot: &Snapshot, segment: &IndexMetadata) -> Result<Self> {
        let Some(id) = segment.base_id else { return Self::of_new(snapshot, segment.uuid).await };
        let base = required(snapshot.dataset.manifest.base_paths.get(&id))?;
        let path = base.extract_path(snapshot.dataset.session().store_registry())?;
        let indexes = if base.is_dataset_root { path.join("_indices") } else { path };
        Self::at(snapshot, Some(id), indexes, segment.uuid).await
    }

    async fn at(snapshot: &Snapshot, base: Option<u32>, indexes: Path, uuid: Uuid) -> Result<Self> {
        let store = snapshot.dataset.object_store(base).await?;
        Ok(Self { store, path: indexes.join(uuid.to_string()), scheduler: OnceCell::new() })
    }

    pub async fn create(&self, name: &str) -> Result<Box<dyn Writer>> {
        Ok(self.store.create(&self.path.clone().join(name)).await?)
    }

    pub async fn put(&self, name: &str, bytes: &[u8]) -> Result<IndexFile> {
        self.store.put(&self.path.clone().join(name), bytes).await?;
        Ok(IndexFile { path: name.to_string(), size_bytes: bytes.len() as u64 })
    }

    pub async fn create_table(
        &self,
        name: &str,
        schema: &Schema,
        version: ConcreteFileVersion,
    ) -> Result<FileWriter> {
        let options = FileWriterOptions { data_cache_bytes: Some(PAGE_BYTES), ..Default::default() };
        Ok(lance_file::versions::create_writer(
            version,
            self.create(name).await?,
            schema.try_into()?,
            options,
        )?)
    }

    async fn open(&self, file: &IndexFile) -> Result<FileScheduler> {
        let new = || ScanScheduler::new(self.store.clone(), SchedulerConfig::max_bandwidth(&self.store));
        let (path, size) = (self.path.clone().join(file.path.as_str()), CachedFileSize::new(file.size_bytes));
        Ok(self.scheduler.get_or_init(new).open_file(&path, &size).await?)
    }

    /// For each column of a Lance file, where the last buffer of each of its pages lies.
    pub async fn last_buffers(&self, file: &IndexFile) -> Result<Vec<Vec<Range<u64>>>> {
        let metadata = FileReader::read_all_metadata(&self.open(file).await?).await?;
        let columns = metadata.column_infos.iter().map(|column| {
            let buffers = column.page_infos.iter().filter_map(|page| page.buffer_offsets_and_sizes.last());
            buffers.map(|(start, size)| *start..start + size).collect()
        });
        Ok(columns.collect())
    }

    /// The ranges are not empty, and may come in any order.
    pub async fn read(&self, file: &IndexFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let read = match ranges {
            [] => Ok(Vec::new()),
            _ if self.store.is_local() => self.read_local(file, ranges),
            _ => Box::pin(self.read_remote(file, ranges)).await,
        };
        read.map_err(|error: Error| error.context(format!("cannot read {}/{}", self.path, file.path)))
    }

    async fn read_remote(&self, file: &IndexFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // Lance joins neighbours into one request, if they ascend.
        let mut sorted = ranges.to_vec();
        sorted.sort_unstable_by_key(|range| range.start);
        sorted.dedup();
        let read = self.open(file).await?.submit_request(sorted.clone(), 0).await?;
        let own =
            |range: &Range<u64>| read.get(sorted.partition_point(|other| other.start < range.start)).cloned();
        ranges.iter().map(|range| required(own(range))).collect()
    }

    /// On this thread: Lance would hand each range to another, which takes ten times as long as the read.
    fn read_local(&self, file: &IndexFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let key = Key::of((&self.path, &file.path));
        let open = match open_files()?.get::<Arc<File>>(key) {
            Some(open) => open,
            None => {
                let open = Arc::new(File::open(to_local_path(&self.path.clone().join(file.path.as_str())))?);
                open_files()?.put(key, open.clone());
                open
            }
        };
        let read = |range: &Range<u64>| {
            checkpoint();
            let mut bytes = vec![0; (range.end - range.start) as usize];
            open.read_exact_at(&mut bytes, range.start)?;
            Ok(bytes.into())
        };
        ranges.iter().map(read).collect()
    }
}
