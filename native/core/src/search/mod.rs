//! Full-text search. `docs/fts.md` states what a search means; this module keeps that meaning.
//!
//! `lancet_search` computes, and this module loads what it needs: [`row`] one row's text, and
//! [`Searcher`] postings, from an index segment or, where none covers a fragment, from its text.

mod boolean;
mod calls;
mod columns;
mod explain;
mod highlight;
mod leaves;
mod options;
mod row;
mod searcher;
mod slice;
mod source;
pub mod statistics;
mod synonyms;
mod text;

pub use self::calls::Searches;
pub(crate) use self::calls::{Corpus, describe};
pub(crate) use self::explain::{Explanation, explanations};
pub(crate) use self::highlight::highlight;
pub(crate) use self::options::function;
pub(crate) use self::options::{SearchOptions, take_search};
pub(crate) use self::row::match_row;
pub(crate) use self::searcher::Searcher;
pub(crate) use self::slice::SliceSearch;
pub(crate) use self::source::indexed_columns;
use crate::Result;
use crate::analysis::{UNKNOWN_ANALYSER, loses_a_word, refuse_lost};
use crate::base::error::required;
use crate::proto::search_traits::Missing;
use crate::proto::{CheckWords, FindAnalyser, Search, SearchColumn, SearchTraits};
use crate::table::{Column, Snapshot};

/// Refuses a bad call before anything runs.
pub(crate) fn check(search: &Search) -> Result<SearchTraits> {
    let missing = missing_columns(search)?;
    let is_known = |column: &SearchColumn| column.analyser != UNKNOWN_ANALYSER;
    if missing.is_empty() && search.columns.iter().all(is_known) {
        Searches::checked(search)?;
    }
    Ok(SearchTraits { capped: SearchOptions::of(search)?.is_capped(), missing })
}

/// Those that a query string or its options name, and the search lacks.
pub(crate) fn missing_columns(search: &Search) -> Result<Vec<Missing>> {
    let options = SearchOptions::of(search)?;
    let (text, syntax) = calls::parsed(search).map_err(|error| error.context(function(search.kind())))?;
    Ok(columns::missing(search, &options, syntax.as_ref().map(|syntax| (text, syntax))))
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
    // Another text is refused for what it is.
    let text = str::from_utf8(&request.query).ok().filter(|text| text.len() <= calls::MAX_QUERY_BYTES);
    refuse_in(&snapshot, &request.table_name, &required(column)?.names, text.into_iter()).await
}

/// The same for all the searches of a table.
pub(crate) async fn refuse_lost_words(
    snapshot: &Snapshot,
    table_name: &str,
    searches: &Searches,
) -> Result<()> {
    for (number, corpus) in searches.corpora.iter().enumerate() {
        let typed = searches.calls.iter().flat_map(|call| &call.typed);
        let texts: Vec<_> = typed.filter(|(own, _)| *own == number).map(|(_, text)| text.as_str()).collect();
        refuse_in(snapshot, table_name, &corpus.path, texts.into_iter()).await?;
    }
    Ok(())
}

async fn refuse_in(
    snapshot: &Snapshot,
    table_name: &str,
    column: &[String],
    texts: impl Iterator<Item = &str>,
) -> Result<()> {
    let column = Column::resolve(snapshot, column)?;
    let analyser = source::analyser_of(snapshot, &column).await?;
    for text in texts {
        if loses_a_word(&analyser, text)? {
            let place = source::place_of(snapshot, &column, table_name.to_string()).await?;
            return refuse_lost(&analyser, text, Some(&place));
        }
        tokio::task::consume_budget().await;
    }
    Ok(())
}
