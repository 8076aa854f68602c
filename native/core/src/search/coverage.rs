//! Which segment, if any, answers for each fragment of a column.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance::index::DatasetIndexExt;
use lance::index::scalar::load_segment_params;
use lance_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::inverted::InvertedIndexParams;
use lance_table::format::IndexMetadata;
use prost::Message;
use uuid::Uuid;

use super::analyser::Analyser;
use super::calls::Corpus;
use super::lost::{Place, identifier};
use super::segment::Facts;
use crate::cache::{Key, Weigh};
use crate::error::Kind;
use crate::index::{Method, trusted_segments};
use crate::metrics::Metrics;
use crate::proto::sql_type;
use crate::runtime::runtime;
use crate::table::{Column, Snapshot};
use crate::{Error, Result};

/// Assumed where an old manifest gives no file sizes.
const UNKNOWN_BYTES_PER_ROW: u64 = 200;

/// A segment as one version of the table sees it.
pub struct Covering {
    pub metadata: IndexMetadata,
    /// The live fragments that it still covers, ascending.
    pub fragments: Vec<u32>,
    /// Changes whenever its documents could map to other rows.
    pub key: Key,
    pub(super) facts: Facts,
}

#[derive(Default)]
pub struct Coverage {
    /// Absent if the column has no index with the analyser in question.
    pub index_name: Option<String>,
    pub segments: Vec<Covering>,
    pub covered_rows: u64,
    pub index_bytes: u64,
    by_fragment: BTreeMap<u32, usize>,
}

/// Where a corpus is in one version of a table.
pub struct Source {
    pub column: Column,
    pub coverage: Arc<Coverage>,
}

impl Weigh for Source {
    fn bytes(&self) -> usize {
        512 + self.coverage.bytes()
    }
}

impl Weigh for Coverage {
    fn bytes(&self) -> usize {
        1024 * self.segments.len() + 32 * self.by_fragment.len()
    }
}

impl Weigh for InvertedIndexParams {
    fn bytes(&self) -> usize {
        1024
    }
}

pub fn indexes_list_elements(index: &IndexMetadata) -> bool {
    let details = index
        .index_details
        .as_ref()
        .and_then(|details| InvertedIndexDetails::decode(details.value.as_slice()).ok());
    details.is_some_and(|details| details.document_granularity != 0)
}

/// The segments of the column's full-text index. Of several indexes, Lance uses the first in the manifest.
async fn segments_of(snapshot: &Snapshot, column: &Column) -> Result<Vec<IndexMetadata>> {
    let indexes = trusted_segments(snapshot).await?;
    let stored = column.id.and_then(|id| snapshot.dataset.schema().field_by_id(id));
    let ids: Vec<_> = stored
        .iter()
        .flat_map(|field| std::iter::once(*field).chain(&field.children))
        .map(|field| field.id)
        .collect();
    let on_column = |index: &&IndexMetadata| {
        Method::of(index) == Some(Method::FullText) && index.keyed_field().is_some_and(|id| ids.contains(&id))
    };
    let Some(first) = indexes.iter().filter(on_column).min_by_key(|index| indexes_list_elements(index))
    else {
        return Ok(Vec::new());
    };
    if indexes_list_elements(first) {
        return Err(Error::unsupported(format!(
            "index '{}' takes each element of '{column}' as a document, and searches here take a row as one; add an index with CREATE INDEX",
            first.name
        )));
    }
    Ok(indexes.iter().filter(|index| index.name == first.name).cloned().collect())
}

async fn analyser_in(snapshot: &Snapshot, segments: &[IndexMetadata]) -> Result<Arc<Analyser>> {
    let Some(first) = segments.first() else { return Analyser::parse("") };
    Analyser::of(&*params_of(snapshot, first).await?)
}

async fn params_of(snapshot: &Snapshot, first: &IndexMetadata) -> Result<Arc<InvertedIndexParams>> {
    let read = || async {
        let params = load_segment_params(&snapshot.dataset, first).await;
        params.map_err(|error| {
            Error::from(error).context(format!("cannot read _indices/{}/metadata.lance", first.uuid))
        })
    };
    runtime()?.cache.load(Key::of(first.uuid), &Metrics::default(), read).await
}

/// Where CREATE INDEX would give the column another analyser.
pub async fn place_of(snapshot: &Snapshot, column: &Column, table: String) -> Result<Place> {
    let (index, options) = match segments_of(snapshot, column).await?.first() {
        Some(first) => {
            let params = serde_json::to_value(&*params_of(snapshot, first).await?)?;
            (first.name.clone(), serde_json::from_value(params)?)
        }
        None => (format!("{}_fts", column.path.join("_")), Analyser::parse("")?.params.clone()),
    };
    let column = column.path.iter().map(|name| identifier(name)).collect::<Vec<_>>().join(".");
    Ok(Place { table, index: identifier(&index), column, options })
}

pub async fn analyser_of(snapshot: &Snapshot, column: &Column) -> Result<Arc<Analyser>> {
    analyser_in(snapshot, &segments_of(snapshot, column).await?).await
}

/// The paths of the columns that have a full-text index, in the table's order.
pub async fn indexed_columns(snapshot: &Snapshot) -> Result<Vec<Vec<String>>> {
    let mut pending: Vec<_> = snapshot.fields.iter().rev().map(|field| vec![field.name.clone()]).collect();
    let mut paths = Vec::new();
    while let Some(path) = pending.pop() {
        let column = Column::resolve(snapshot, &path)?;
        if column.leaf.kind() == sql_type::Kind::Struct {
            let children = column.leaf.children().iter().rev();
            pending.extend(children.map(|child| [path.clone(), vec![child.name.clone()]].concat()));
        } else if column.is_text() {
            match analyser_of(snapshot, &column).await {
                Err(error) if error.kind == Kind::Unsupported => {
                    return Err(
                        error.context(format!("name the columns in search_columns, without '{column}'"))
                    );
                }
                Err(error) => return Err(error),
                Ok(_) if segments_of(snapshot, &column).await?.is_empty() => {}
                Ok(_) => paths.push(path),
            }
        }
    }
    Ok(paths)
}

impl Covering {
    pub async fn new(snapshot: &Snapshot, metadata: IndexMetadata) -> Result<Self> {
        let indexes = snapshot.dataset.load_indices().await?;
        let reuse = indexes.iter().find(|index| index.name == FRAG_REUSE_INDEX_NAME);
        // Later kinds of deferred remapping move rows in ways that only Lance can follow.
        let followable = reuse.is_none_or(|reuse| reuse.index_version == 0);
        let unchanged = |id: &u32| {
            followable && snapshot.fragment(*id).is_ok_and(|fragment| fragment.overlays.is_empty())
        };
        let fragments: Vec<u32> = metadata.fragment_bitmap.iter().flatten().filter(unchanged).collect();
        // A stable row id follows its row, so where it points depends on deletions too.
        let stable = snapshot.dataset.manifest.uses_stable_row_ids();
        let places =
            fragments.iter().map(|id| if stable { snapshot.rows_key(*id) } else { snapshot.data_key(*id) });
        let key = Key::of((
            snapshot.access,
            metadata.uuid,
            reuse.map(|reuse| reuse.uuid),
            places.collect::<Result<Vec<_>>>()?,
        ));
        Ok(Self { metadata, fragments, key, facts: Facts::default() })
    }
}

impl Source {
    pub async fn of(snapshot: &Snapshot, corpus: &Corpus) -> Result<Arc<Self>> {
        let find = || async {
            let column = Column::resolve(snapshot, &corpus.path)?;
            if !column.is_text() {
                return Err(Error::invalid(format!(
                    "column '{column}' cannot be searched; it must be STRING or ARRAY<STRING>"
                )));
            }
            let coverage = Arc::new(Coverage::of(snapshot, &column, &corpus.analyser).await?);
            Ok(Self { column, coverage })
        };
        let key = Key::of((snapshot.key, &corpus.path, corpus.analyser.key));
        runtime()?.cache.load(key, &Metrics::default(), find).await
    }
}

impl Coverage {
    /// An index with another analyser is of no use to this search, and counts as none.
    async fn of(snapshot: &Snapshot, column: &Column, analyser: &Analyser) -> Result<Self> {
        let segments = segments_of(snapshot, column).await?;
        let mut coverage = Self::default();
        if analyser_in(snapshot, &segments).await?.key != analyser.key {
            return Ok(coverage);
        }
        for metadata in segments {
            coverage.index_name = Some(metadata.name.clone());
            coverage.add(snapshot, Covering::new(snapshot, metadata).await?)?;
        }
        Ok(coverage)
    }

    pub fn add(&mut self, snapshot: &Snapshot, segment: Covering) -> Result<()> {
        if segment.fragments.is_empty() {
            return Ok(());
        }
        let mut rows = 0;
        for id in &segment.fragments {
            if self.by_fragment.insert(*id, self.segments.len()).is_none() {
                rows += u64::from(snapshot.size(*id)?.live);
            }
        }
        self.covered_rows += rows;
        self.index_bytes += segment.metadata.total_size_bytes().unwrap_or(rows * UNKNOWN_BYTES_PER_ROW);
        self.segments.push(segment);
        Ok(())
    }

    /// An index into `segments`.
    pub fn segment_of(&self, fragment: u32) -> Option<usize> {
        self.by_fragment.get(&fragment).copied()
    }

    pub fn uuids(&self) -> Vec<Uuid> {
        let mut uuids: Vec<_> = self.segments.iter().map(|segment| segment.metadata.uuid).collect();
        uuids.sort_unstable();
        uuids
    }
}
