//! Full-text search. `docs/fts.md` states what a search means; this module keeps that meaning.
//!
//! [`matcher`] tests one row's text. [`Searcher`] finds the same rows in postings, which come from
//! an index segment or, where none covers a fragment, from its tokenised text.

mod analyser;
mod coverage;
mod matcher;
mod pattern;
mod phrase;
mod postings;
mod query;
mod score;
mod searcher;
mod segment;
pub mod statistics;
mod text;
mod top;

pub(crate) use self::analyser::Analyser;
pub(crate) use self::coverage::indexes_list_elements;
pub(crate) use self::matcher::match_row;
pub use self::query::Query;
pub(crate) use self::score::Scorer;
pub(crate) use self::searcher::{Searcher, SliceSearch};
pub(crate) use self::segment::Segment;
pub(crate) use self::top::Top;
use crate::Result;
use crate::error::required;
use crate::proto::{FindAnalyser, Search, SearchTraits};
use crate::table::{Column, Snapshot};

/// Refuses a bad call before anything runs.
pub(crate) fn check(search: &Search) -> Result<SearchTraits> {
    let mut query = Query::default();
    query.add(search)?;
    Ok(SearchTraits { capped: query::SearchOptions::of(search)?.is_capped() })
}

/// The analyser of a column's full-text index, or the default one.
pub(crate) async fn find_analyser(request: FindAnalyser) -> Result<String> {
    let snapshot = Snapshot::open(&required(request.table)?).await?;
    let column = Column::resolve(&snapshot, &required(request.column)?.names)?;
    let analyser = coverage::analyser_of(&snapshot, &column).await?;
    Ok(analyser.settings.clone())
}
