//! Searches on the caller's thread, for a program that has no engine around it.

use std::future::Future;
use std::sync::Arc;

use lancet_search::collect::Top;

use super::collect::count_rows;
use super::{Contest, Draft, Filter, Program, Ranking, ReadOptions};
use crate::Result;
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::proto::{ColumnPath, FindAnalyser, ScanPart, Search, SearchColumn, TableRef};
use crate::search::find_analyser;
use crate::table::Snapshot;

/// The latest version of a table, open for searching. The library must have been configured.
pub struct TableSearch {
    snapshot: Arc<Snapshot>,
    columns: Vec<SearchColumn>,
    options: ReadOptions,
    metrics: Arc<Metrics>,
    parts: Vec<ScanPart>,
}

fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.tokio.block_on(work)
}

impl TableSearch {
    pub fn open(table: TableRef, names: &[&str]) -> Result<Self> {
        wait(async {
            let (snapshot, mut columns) = (Snapshot::open(&table).await?, Vec::new());
            for name in names.iter().map(ToString::to_string) {
                let path = Some(ColumnPath { names: vec![name.clone()] });
                let analyser =
                    find_analyser(FindAnalyser { table: Some(snapshot.table.clone()), column: path.clone() })
                        .await?;
                columns.push(SearchColumn { path, analyser, name });
            }
            let options = ReadOptions::of(&Default::default(), None)?;
            let mut open = Self { snapshot, columns, options, metrics: Arc::default(), parts: Vec::new() };
            open.parts = open.program(Search::default()).await?.search_parts();
            Ok(open)
        })
    }

    async fn program(&self, search: Search) -> Result<Program> {
        let mut draft = Draft::new(self.snapshot.clone());
        draft.filter =
            Filter::Search(draft.searches.add(&Search { columns: self.columns.clone(), ..search })?);
        draft.finish(self.options.clone(), &self.metrics).await
    }

    /// The number of rows that match. `search` needs no columns.
    pub fn count(&self, search: Search) -> Result<u64> {
        wait(async {
            let (program, mut count) = (self.program(search).await?, 0);
            for part in &self.parts {
                count += count_rows(&program, &part.slices).await?;
            }
            Ok(count)
        })
    }

    /// The scores and addresses of the best rows, best first.
    pub fn top(&self, search: Search, k: usize) -> Result<Vec<(f32, u64)>> {
        wait(async {
            let (mut program, mut top) = (self.program(search).await?, Top::new(k, false));
            program.searcher.count_all(&self.parts).await?;
            let rankings = &mut [Ranking { filter: &program.filter, calls: &[0], top: &mut top }];
            let slices: Vec<_> = self.parts.iter().flat_map(|part| &part.slices).copied().collect();
            Contest::new(&program, &slices).by_score(rankings, |_, _| Ok(())).await?;
            Ok(top.ranked())
        })
    }
}
