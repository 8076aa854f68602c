//! The files of an `ivf_flat` segment of single-precision vectors: each partition's row ids and vectors.

use std::sync::Arc;

use arrow::array::{AsArray, FixedSizeListArray, Float32Array, RecordBatch, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, Float32Type, Schema, SchemaRef, UInt64Type};
use lance::index::DatasetIndexInternalExt;
use lance::index::vector::ivf::v2::IvfFlatIndex;
use lance_file::writer::FileWriter;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::flat::index::{FlatIndex, FlatMetadata};
use lance_index::vector::flat::storage::FLAT_COLUMN;
use lance_index::vector::ivf::storage::{IVF_METADATA_KEY, IvfModel};
use lance_index::vector::shared::{SupportedIvfIndexType, write_unified_ivf_and_index_metadata};
use lance_index::vector::storage::{STORAGE_METADATA_KEY, VectorStore};
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_index::vector::{DISTANCE_TYPE_KEY, VectorIndex};
use lance_index::{INDEX_AUXILIARY_FILE_NAME, INDEX_FILE_NAME, pb};
use lance_table::format::{IndexFile, IndexMetadata};
use prost::Message;

use super::Definition;
use super::folder::Folder;
use super::vector::Model;
use crate::Result;
use crate::base::cache::Weigh;
use crate::base::error::required;
use crate::table::Snapshot;

/// Some rows of a partition. Under cosine the vectors are normalised.
pub struct FlatRows {
    pub ids: ScalarBuffer<u64>,
    /// End to end.
    pub vectors: ScalarBuffer<f32>,
}

impl Weigh for FlatRows {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.ids.inner().capacity() + self.vectors.inner().capacity()
    }
}

pub struct FlatReader {
    index: Arc<dyn VectorIndex>,
    /// End to end.
    pub centroids: ScalarBuffer<f32>,
}

impl FlatReader {
    /// `None` for any other kind of segment.
    pub async fn open(snapshot: &Snapshot, column: &str, segment: &IndexMetadata) -> Result<Option<Self>> {
        let index = snapshot.dataset.open_vector_index(column, &segment.uuid, &NoOpMetricsCollector).await?;
        let centroids = index.as_any().downcast_ref::<IvfFlatIndex>().and_then(|flat| {
            Some(
                flat.ivf_model()
                    .centroids_array()?
                    .values()
                    .as_primitive_opt::<Float32Type>()?
                    .values()
                    .clone(),
            )
        });
        let is_single = |field: &lance_core::datatypes::Field| matches!(field.data_type(), DataType::FixedSizeList(element, _) if *element.data_type() == DataType::Float32);
        let stored = segment.keyed_field().and_then(|id| snapshot.schema().field_by_id(id));
        Ok(centroids.filter(|_| stored.is_some_and(is_single)).map(|centroids| Self { index, centroids }))
    }

    /// Its ids follow deferred compactions.
    pub async fn partition(&self, number: usize) -> Result<FlatRows> {
        let flat = required(self.index.as_any().downcast_ref::<IvfFlatIndex>())?;
        let storage = flat.load_partition_storage(number, None).await?;
        let batch = arrow::compute::concat_batches(storage.schema(), &Vec::from_iter(storage.to_batches()?))?;
        let ids =
            batch.column_by_name(lance_core::ROW_ID).and_then(|ids| ids.as_primitive_opt::<UInt64Type>());
        let vectors = batch.column_by_name(FLAT_COLUMN).and_then(|vectors| vectors.as_fixed_size_list_opt());
        let vectors = vectors.and_then(|vectors| vectors.values().as_primitive_opt::<Float32Type>());
        Ok(FlatRows { ids: required(ids)?.values().clone(), vectors: required(vectors)?.values().clone() })
    }
}

pub struct FlatWriter {
    segment: IndexMetadata,
    folder: Folder,
    schema: SchemaRef,
    dimension: usize,
    rows: FileWriter,
    sizes: Vec<u32>,
}

fn vectors(values: ScalarBuffer<f32>, dimension: usize) -> Result<FixedSizeListArray> {
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    Ok(FixedSizeListArray::try_new(item, dimension as i32, Arc::new(Float32Array::new(values, None)), None)?)
}

impl FlatWriter {
    pub async fn new(snapshot: &Snapshot, definition: &Definition, model: &Model) -> Result<Self> {
        // Lance makes the record of a deferred segment with the same options, and no file.
        let segment = Box::pin(definition.build(snapshot, &Model::default(), None, 0)).await?;
        let (folder, (dimension, _)) =
            (Folder::of_new(snapshot, segment.uuid).await?, definition.shape(snapshot)?);
        let flat = Field::new_fixed_size_list(
            FLAT_COLUMN,
            Field::new_list_field(DataType::Float32, true),
            dimension as i32,
            true,
        );
        let schema = Arc::new(Schema::new(vec![lance_core::ROW_ID_FIELD.clone(), flat]));
        let rows =
            folder.create_table(INDEX_AUXILIARY_FILE_NAME, &schema, snapshot.index_file_version()).await?;
        Ok(Self {
            segment,
            folder,
            schema,
            dimension,
            rows,
            sizes: vec![0; model.centroids.len() / dimension],
        })
    }

    /// Partitions come in order.
    pub async fn add(&mut self, partition: usize, rows: FlatRows) -> Result<()> {
        if rows.ids.is_empty() {
            return Ok(());
        }
        self.sizes[partition] += rows.ids.len() as u32;
        let (ids, vectors) = (UInt64Array::new(rows.ids, None), vectors(rows.vectors, self.dimension)?);
        let batch = RecordBatch::try_new(self.schema.clone(), vec![Arc::new(ids), Arc::new(vectors)])?;
        Ok(self.rows.write_batch(&batch).await?)
    }

    /// An uncommitted segment, which covers nothing until the caller says what.
    pub async fn finish(
        mut self,
        snapshot: &Snapshot,
        definition: &Definition,
        model: &Model,
    ) -> Result<IndexMetadata> {
        let (distance, mut stored) = (definition.distance()?, IvfModel::empty());
        let mut searched = IvfModel::new(vectors(model.centroids.clone().into(), self.dimension)?, None);
        for size in &self.sizes {
            stored.add_partition(*size);
            // A flat partition has no graph.
            searched.add_partition(0);
        }
        let buffer = self.rows.add_global_buffer(pb::Ivf::try_from(&stored)?.encode_to_vec().into()).await?;
        let quantiser = serde_json::to_string(&FlatMetadata { dim: self.dimension })?;
        self.rows.add_schema_metadata(DISTANCE_TYPE_KEY, distance.to_string());
        self.rows.add_schema_metadata(IVF_METADATA_KEY, buffer.to_string());
        self.rows.add_schema_metadata(STORAGE_METADATA_KEY, serde_json::to_string(&[quantiser])?);
        let mut index = self
            .folder
            .create_table(INDEX_FILE_NAME, &FlatIndex::schema(), snapshot.index_file_version())
            .await?;
        write_unified_ivf_and_index_metadata(&mut index, &searched, distance, SupportedIvfIndexType::IvfFlat)
            .await?;
        index.add_schema_metadata(
            FlatIndex::metadata_key(),
            serde_json::to_string(&vec![""; self.sizes.len()])?,
        );
        let mut files = Vec::new();
        for (name, mut writer) in [(INDEX_AUXILIARY_FILE_NAME, self.rows), (INDEX_FILE_NAME, index)] {
            files.push(IndexFile { path: name.to_string(), size_bytes: writer.finish().await?.size_bytes });
        }
        Ok(IndexMetadata { files: Some(files), ..self.segment })
    }
}
