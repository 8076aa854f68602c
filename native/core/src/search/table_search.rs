//! Searches of one column on the caller's thread, for a program that has no engine around it.

use std::future::Future;

use super::{Query, Searcher, Top, find_analyser};
use crate::Result;
use crate::proto::{
    ColumnPath, FindAnalyser, Predicate, ScanPart, ScanSpec, Search, SearchColumn, TableRef, predicate,
};
use crate::runtime::runtime;
use crate::scan::{Fetcher, Program, live_rows};

/// The latest version of a table, open for searching. The library must have been configured.
pub struct TableSearch {
    fetcher: Fetcher,
    column: SearchColumn,
    parts: Vec<ScanPart>,
}

fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.tokio.block_on(work)
}

impl TableSearch {
    pub fn open(table: TableRef, column: &str) -> Result<Self> {
        wait(async {
            let (table, path) = (Some(table), Some(ColumnPath { names: vec![column.to_string()] }));
            let analyser = find_analyser(FindAnalyser { table: table.clone(), column: path.clone() }).await?;
            let column = SearchColumn { path, analyser };
            let search =
                Search { columns: vec![column.clone()], query: Some(Vec::new()), ..Search::default() };
            let filters = vec![Predicate { kind: Some(predicate::Kind::Search(search)) }];
            let program =
                Program::for_driver(&ScanSpec { table, filters, ..ScanSpec::default() }, &Default::default())
                    .await?;
            Ok(Self { parts: program.search_parts(), fetcher: program.fetcher, column })
        })
    }

    async fn searcher(&self, search: Search) -> Result<Searcher> {
        let mut query = Query::default();
        query.add(&Search { columns: vec![self.column.clone()], ..search })?;
        Searcher::new(query, self.fetcher.clone(), None).await
    }

    /// The number of rows that match. `search` needs no columns.
    pub fn count(&self, search: Search) -> Result<u64> {
        wait(async {
            let (searcher, mut count) = (self.searcher(search).await?, 0);
            for part in &self.parts {
                count += searcher.count(0, &part.slices).await?;
            }
            Ok(count)
        })
    }

    /// The scores and addresses of the best rows, best first.
    pub fn top(&self, search: Search, k: usize) -> Result<Vec<(f32, u64)>> {
        wait(async {
            let (mut searcher, mut top) = (self.searcher(search).await?, Top::new(k, false));
            searcher.count_all(&self.parts).await?;
            for slice in self.parts.iter().flat_map(|part| &part.slices) {
                searcher
                    .slice(*slice)
                    .await?
                    .rank(0, &live_rows(&self.fetcher, *slice).await?, &mut top)
                    .await?;
            }
            Ok(top.ranked())
        })
    }
}
