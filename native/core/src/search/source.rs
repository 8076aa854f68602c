//! The full-text index of a column, and the analyser that it gives the column.

use std::sync::Arc;

use lance_table::format::IndexMetadata;

use super::calls::Corpus;
use crate::analysis::{Analyser, Place, identifier};
use crate::base::cache::Key;
use crate::base::error::Kind;
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::proto::sql_type;
use crate::segment::{Coverage, Covering, Source, trusted_segments};
use crate::table::indexes::{Method, TextOptions, indexes_list_elements};
use crate::table::{Column, Snapshot};
use crate::{Error, Result};

/// The segments of the column's full-text index. Of several indexes, Lance uses the first in the manifest.
async fn segments_of(snapshot: &Snapshot, column: &Column) -> Result<Vec<IndexMetadata>> {
    let indexes = trusted_segments(snapshot).await?;
    let stored = column.id.and_then(|id| snapshot.schema().field_by_id(id));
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

async fn params_of(snapshot: &Snapshot, first: &IndexMetadata) -> Result<Arc<TextOptions>> {
    let read = || async {
        let params = TextOptions::of_segment(snapshot, first).await;
        params.map_err(|error| error.context(format!("cannot read _indices/{}/metadata.lance", first.uuid)))
    };
    runtime()?.cache.load(Key::of(first.uuid), &Metrics::default(), read).await
}

/// Where CREATE INDEX would give the column another analyser.
pub async fn place_of(snapshot: &Snapshot, column: &Column, table: String) -> Result<Place> {
    let (index, options) = match segments_of(snapshot, column).await?.first() {
        Some(first) => (first.name.clone(), params_of(snapshot, first).await?.params()?),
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

pub async fn source_of(snapshot: &Snapshot, corpus: &Corpus) -> Result<Arc<Source>> {
    let find = || async {
        let column = Column::resolve(snapshot, &corpus.path)?;
        if !column.is_text() {
            return Err(Error::invalid(format!(
                "column '{column}' cannot be searched; it must be STRING or ARRAY<STRING>"
            )));
        }
        let coverage = Arc::new(coverage_of(snapshot, &column, &corpus.analyser).await?);
        Ok(Source { column, coverage })
    };
    let key = Key::of((snapshot.key, &corpus.path, corpus.analyser.key));
    runtime()?.cache.load(key, &Metrics::default(), find).await
}

/// An index with another analyser is of no use to this search, and counts as none.
async fn coverage_of(snapshot: &Snapshot, column: &Column, analyser: &Analyser) -> Result<Coverage> {
    let segments = segments_of(snapshot, column).await?;
    let mut coverage = Coverage::default();
    if analyser_in(snapshot, &segments).await?.key != analyser.key {
        return Ok(coverage);
    }
    for metadata in segments {
        coverage.index_name = Some(metadata.name.clone());
        coverage.add(snapshot, Covering::new(snapshot, metadata).await?)?;
    }
    Ok(coverage)
}
