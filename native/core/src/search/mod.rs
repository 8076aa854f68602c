//! Full-text search. `docs/fts.md` states what a search means; this module keeps that meaning.
//!
//! `lancet_search` computes, and this module loads what it needs: [`row`] one row's text, and
//! [`Searcher`] postings, from an index segment or, where none covers a fragment, from its text.

mod calls;
mod highlight;
mod options;
mod row;
mod searcher;
mod slice;
mod source;
pub mod statistics;
mod text;

pub use self::calls::Searches;
pub(crate) use self::calls::{Corpus, describe};
pub(crate) use self::highlight::highlight;
pub(crate) use self::options::{SearchOptions, take_search};
pub(crate) use self::row::match_row;
pub(crate) use self::searcher::Searcher;
pub(crate) use self::slice::SliceSearch;
pub(crate) use self::source::indexed_columns;
use crate::Result;
use crate::analysis::{UNKNOWN_ANALYSER, loses_a_word, refuse_lost};
use crate::base::error::required;
use crate::proto::{CheckWords, ColumnPath, FindAnalyser, Search, SearchTraits};
use crate::table::{Column, Snapshot};

/// Refuses a bad call before anything runs.
pub(crate) fn check(search: &Search) -> Result<SearchTraits> {
    if search.columns.iter().all(|column| column.analyser != UNKNOWN_ANALYSER) {
        Searches::checked(search)?;
    }
    Ok(SearchTraits { capped: SearchOptions::of(search)?.is_capped() })
}

/// The analyser of a column's full-text index, or the default one.
pub(crate) async fn find_analyser(request: FindAnalyser) -> Result<String> {
    let table = required(request.table)?;
    // The catalog's server analyses the queries that it answers.
    if table.no_access.is_some() {
        return Ok(UNKNOWN_ANALYSER.to_string());
    }
    let snapshot = Snapshot::open(&table).await?;
    let column = Column::resolve(&snapshot, &required(request.column)?.names)?;
    let analyser = source::analyser_of(&snapshot, &column).await?;
    Ok(analyser.settings.clone())
}

/// Refuses a query with a word that the column's analyser can never find. So does [`check`], but
/// without the names for the statement that mends it.
pub(crate) async fn check_words(request: CheckWords) -> Result<()> {
    let FindAnalyser { table, column } = required(request.column)?;
    let table = required(table)?;
    if table.no_access.is_some() {
        return Ok(());
    }
    let snapshot = Snapshot::open(&table).await?;
    refuse_lost_words(&snapshot, &request.table_name, &required(column)?, &[&request.query]).await
}

pub(crate) async fn refuse_lost_words(
    snapshot: &Snapshot,
    table_name: &str,
    column: &ColumnPath,
    queries: &[&[u8]],
) -> Result<()> {
    let column = Column::resolve(snapshot, &column.names)?;
    let analyser = source::analyser_of(snapshot, &column).await?;
    // The others are refused for what they are.
    let texts = queries.iter().filter(|query| query.len() <= calls::MAX_QUERY_BYTES);
    for text in texts.filter_map(|query| str::from_utf8(query).ok()) {
        if loses_a_word(&analyser, text)? {
            let place = source::place_of(snapshot, &column, table_name.to_string()).await?;
            return refuse_lost(&analyser, text, Some(&place));
        }
        tokio::task::consume_budget().await;
    }
    Ok(())
}
