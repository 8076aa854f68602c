//! Writes a full-text segment in Lance's format, from lists that are encoded already.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Float32Array, LargeBinaryArray, ListArray, RecordBatch, UInt32Array, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, SchemaRef};
use fst::MapBuilder;
use lance_file::version::ConcreteFileVersion;
use lance_file::writer::FileWriter;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::inverted::builder::inverted_list_schema_for_version_with_block_size;
use lance_index::scalar::inverted::{
    self as layout, InvertedIndexParams, InvertedListFormatVersion, TokenSetFormat,
};
use lance_table::format::{IndexFile, IndexMetadata};
use lancet_search::packing::BLOCK;
use lancet_search::stored::{Columns, Items, Scoring};
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::TextOptions;
use super::folder::Folder;
use super::guide::{Documents, GuideWriter};
use crate::base::error::required;
use crate::table::Snapshot;
use crate::{Error, Result};

const FORMAT: InvertedListFormatVersion = InvertedListFormatVersion::V2;
/// Only this version stores byte strings as they are, so that a guide can point at them.
const POSTINGS_VERSION: ConcreteFileVersion = ConcreteFileVersion::V2_0;
/// In that version's file: the columns of the blocks, of the positions, and of their starts.
const STREAM_COLUMNS: [usize; 3] = [1, 6, 8];
/// Lance keeps this name private.
const TOTAL_TOKENS_KEY: &str = "total_tokens";
const DOCUMENTS_AT_A_TIME: usize = 1 << 16;

pub struct TextWriter {
    uuid: Uuid,
    folder: Folder,
    version: ConcreteFileVersion,
    params: InvertedIndexParams,
    schema: SchemaRef,
    guide: GuideWriter,
    files: Vec<IndexFile>,
    partitions: u64,
    open: Option<OpenPartition>,
}

struct OpenPartition {
    postings: FileWriter,
    dictionary: MapBuilder<Vec<u8>>,
    words: u32,
    word_bytes: u64,
}

fn binary(items: Items) -> Result<ArrayRef> {
    let ends = OffsetBuffer::new([0].into_iter().chain(items.ends).map(|end| end as i64).collect());
    Ok(Arc::new(LargeBinaryArray::try_new(ends, items.bytes.into(), None)?))
}

fn list(values: ArrayRef, counts: &OffsetBuffer<i32>) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, counts.clone(), values, None)?))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, false)))?)
}

impl TextOptions {
    /// Whether they ask for the format that [`TextWriter`] writes. An index of pylance's may have another.
    pub fn has_default_format(&self) -> bool {
        self.0.posting_block_size() == BLOCK
            && self.0.resolved_format_version() == FORMAT
            && !self.0.get_document_granularity().is_list_element()
    }
}

impl TextWriter {
    pub async fn new(snapshot: &Snapshot, options: &TextOptions) -> Result<Self> {
        let uuid = Uuid::new_v4();
        let folder = Folder::of_new(snapshot, uuid).await?;
        Ok(Self {
            uuid,
            version: snapshot.index_file_version(),
            params: options.0.clone().lance_tokenizer("text".to_string()),
            schema: inverted_list_schema_for_version_with_block_size(options.has_positions(), FORMAT, BLOCK),
            guide: GuideWriter::new(&folder).await?,
            folder,
            files: Vec::new(),
            partitions: 0,
            open: None,
        })
    }

    fn name(&self, file: &str) -> String {
        format!("part_{}_{file}", self.partitions)
    }

    /// The next words of a partition, in byte order.
    pub async fn add(&mut self, words: &[Vec<u8>], columns: Columns) -> Result<()> {
        let name = self.name(layout::INVERT_LIST_FILE);
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let postings = self.folder.create_table(&name, &self.schema, POSTINGS_VERSION).await?;
                none.insert(OpenPartition {
                    postings,
                    dictionary: MapBuilder::memory(),
                    words: 0,
                    word_bytes: 0,
                })
            }
        };
        for word in words {
            open.dictionary.insert(word, open.words.into()).map_err(Error::internal)?;
            (open.words, open.word_bytes) = (open.words + 1, open.word_bytes + word.len() as u64);
        }
        self.guide.add(words, &columns).await?;
        let (blocks, impacts) = (
            OffsetBuffer::from_lengths(columns.block_counts()),
            OffsetBuffer::from_lengths(columns.impact_counts()),
        );
        let mut arrays = vec![
            list(binary(columns.blocks)?, &blocks)?,
            Arc::new(Float32Array::from(columns.max_scores)),
            Arc::new(UInt32Array::from(columns.documents)),
            list(binary(columns.impacts)?, &impacts)?,
        ];
        if self.params.has_positions() {
            arrays.extend([
                binary(columns.positions)?,
                list(Arc::new(UInt32Array::from(columns.position_starts)), &blocks)?,
            ]);
        }
        Ok(open.postings.write_batch(&RecordBatch::try_new(self.schema.clone(), arrays)?).await?)
    }

    /// `batches` has at least one.
    async fn write_file(
        &mut self,
        name: String,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
        metadata: HashMap<String, String>,
    ) -> Result<()> {
        let first = required(batches.next())??;
        let mut writer = self.folder.create_table(&name, &first.schema(), self.version).await?;
        for batch in [Ok(first)].into_iter().chain(batches) {
            writer.write_batch(&batch?).await?;
        }
        metadata.into_iter().for_each(|(key, value)| writer.add_schema_metadata(key, value));
        self.files.push(IndexFile { path: name, size_bytes: writer.finish().await?.size_bytes });
        Ok(())
    }

    /// It has had a word.
    pub async fn end_partition(&mut self, documents: Documents, scoring: Scoring) -> Result<()> {
        let OpenPartition { mut postings, dictionary, words, word_bytes } = required(self.open.take())?;
        let postings = IndexFile {
            path: self.name(layout::INVERT_LIST_FILE),
            size_bytes: postings.finish().await?.size_bytes,
        };
        let dictionary = dictionary.into_inner().map_err(Error::internal)?;
        let tokens = batch([
            (layout::TOKEN_FST_BYTES_COL, binary(Items { ends: vec![dictionary.len()], bytes: dictionary })?),
            (layout::TOKEN_NEXT_ID_COL, Arc::new(UInt32Array::from(vec![words]))),
            (layout::TOKEN_TOTAL_LENGTH_COL, Arc::new(UInt64Array::from(vec![word_bytes]))),
        ]);
        self.write_file(self.name(layout::TOKENS_FILE), [tokens].into_iter(), HashMap::new()).await?;
        let mut left = documents.iter();
        let batches = (0..documents.count).step_by(DOCUMENTS_AT_A_TIME).map(move |_| {
            let (ids, lengths): (Vec<_>, Vec<_>) = left.by_ref().take(DOCUMENTS_AT_A_TIME).unzip();
            batch([
                (lance_core::ROW_ID, Arc::new(UInt64Array::from(ids))),
                (layout::NUM_TOKEN_COL, Arc::new(UInt32Array::from(lengths))),
            ])
        });
        let total = HashMap::from([(TOTAL_TOKENS_KEY.to_string(), scoring.tokens.to_string())]);
        self.write_file(self.name(layout::DOCS_FILE), batches, total).await?;
        let buffers = self.folder.last_buffers(&postings).await?;
        let pages: Vec<_> =
            STREAM_COLUMNS.iter().filter_map(|column| Some(&buffers.get(*column)?[..])).collect();
        self.guide.end_partition(documents, scoring, &pages).await?;
        self.files.push(postings);
        self.partitions += 1;
        Ok(())
    }

    /// An uncommitted segment, which covers nothing until the caller says what.
    pub async fn finish(mut self, field: i32) -> Result<IndexMetadata> {
        let (params, mut none_retired) = (serde_json::to_string(&self.params)?, Vec::new());
        // The formats and codecs are named as in the file of postings.
        let mut metadata = self.schema.metadata.clone();
        metadata.insert("params".to_string(), params.clone());
        metadata
            .insert("partitions".to_string(), serde_json::to_string(&Vec::from_iter(0..self.partitions))?);
        metadata.insert(layout::TOKEN_SET_FORMAT_KEY.to_string(), TokenSetFormat::Fst.to_string());
        RoaringBitmap::new().serialize_into(&mut none_retired)?;
        let retired =
            batch([(layout::DELETED_FRAGMENTS_COL, Arc::new(BinaryArray::from(vec![&none_retired[..]])))]);
        self.write_file(layout::METADATA_FILE.to_string(), [retired].into_iter(), metadata).await?;
        self.files.extend(self.guide.finish(&self.folder, self.uuid, params).await?);
        let details = prost_types::Any::from_msg(&InvertedIndexDetails::try_from(&self.params)?);
        Ok(IndexMetadata {
            uuid: self.uuid,
            fields: vec![field],
            covering_fields: Vec::new(),
            name: self.uuid.to_string(),
            dataset_version: 0,
            fragment_bitmap: Some(RoaringBitmap::new()),
            index_details: Some(Arc::new(details.map_err(Error::internal)?)),
            index_version: FORMAT.index_version() as i32,
            created_at: Some(chrono::Utc::now()),
            base_id: None,
            files: Some(self.files),
        })
    }
}
