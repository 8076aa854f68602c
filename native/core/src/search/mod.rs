//! Full-text search. `docs/fts.md` states what a search means; this module keeps that meaning.
//!
//! `lancet_search` computes, and this module loads what it needs: [`row`] one row's text, and
//! [`Searcher`] postings, from an index segment or, where none covers a fragment, from its text.

mod analyser;
mod calls;
mod coverage;
mod defaults;
mod highlight;
mod lost;
mod options;
mod row;
mod searcher;
mod segment;
mod slice;
pub mod statistics;
mod text;
mod tokens;

pub(crate) use self::analyser::Analyser;
use self::analyser::UNKNOWN_ANALYSER;
pub use self::calls::Searches;
pub(crate) use self::calls::describe;
pub(crate) use self::coverage::{Coverage, Covering, Source, indexed_columns, indexes_list_elements};
pub(crate) use self::defaults::{complete, stop_list};
pub(crate) use self::lost::identifier;
pub(crate) use self::options::{SearchOptions, take_search};
pub(crate) use self::row::match_row;
pub(crate) use self::searcher::Searcher;
pub(crate) use self::segment::Segment;
pub(crate) use self::slice::SliceSearch;
use crate::Result;
use crate::error::required;
use crate::proto::{
    AnalyseRow, CheckWords, ColumnPath, FindAnalyser, Search, SearchTraits, Value, analyse_row,
};
use crate::table::{Column, Snapshot};

pub(crate) fn analyse_row(request: &AnalyseRow) -> Result<Value> {
    match request.kind() {
        analyse_row::Kind::Highlight => highlight::highlight(request),
        analyse_row::Kind::Tokenize => tokens::tokenize(request),
        analyse_row::Kind::Unspecified => required(None),
    }
}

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
    let analyser = coverage::analyser_of(&snapshot, &column).await?;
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
    let analyser = coverage::analyser_of(snapshot, &column).await?;
    // The others are refused for what they are.
    let texts = queries.iter().filter(|query| query.len() <= calls::MAX_QUERY_BYTES);
    for text in texts.filter_map(|query| str::from_utf8(query).ok()) {
        if lost::loses_a_word(&analyser, text)? {
            let place = coverage::place_of(snapshot, &column, table_name.to_string()).await?;
            return lost::refuse_lost(&analyser, text, Some(&place));
        }
        tokio::task::consume_budget().await;
    }
    Ok(())
}
