//! Which rows a scan takes and what it computes of them, resolved against one version of a table.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use futures::future::try_join_all;

use super::filter::{Evaluator, Filter};
use super::options::ReadOptions;
use super::prune::Truths;
use super::spec::hidden;
use crate::Result;
use crate::base::metrics::Metrics;
use crate::nearest::{Nearest, flipped};
use crate::partition::Proved;
use crate::proto::{self, Field, ScanSpec, Slice, hidden_column};
use crate::search::{Searcher, Searches};
use crate::segment::Source;
use crate::table::{Fetcher, FragmentSize, Selection, Snapshot, bitmap, live_rows};

/// What rows are ranked by.
#[derive(Clone, PartialEq)]
pub enum Measure {
    /// The sum of these calls.
    Score(Vec<usize>),
    /// That of the program's vector search.
    Distance,
}

impl Measure {
    /// What users see of the merit that a row was ranked by.
    pub fn value(&self, merit: f32) -> f32 {
        if *self == Self::Distance { flipped(merit) } else { merit }
    }
}

pub enum Output {
    Stored(Field),
    Predicate(Filter),
    Measure(Measure),
    /// Of the sum of these calls, in this type.
    Explanation(Vec<usize>, Field),
    /// References to the blobs of this column.
    Blob(String),
}

/// A program that can still take searches.
pub struct Draft {
    pub snapshot: Arc<Snapshot>,
    pub searches: Searches,
    pub nearest: Option<proto::Nearest>,
    pub filter: Filter,
    pub outputs: Vec<Output>,
}

impl Draft {
    /// Every row, and no column.
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        let filter = Filter::Constant(Some(true));
        Self { snapshot, searches: Searches::default(), nearest: None, filter, outputs: Vec::new() }
    }

    /// `kind` is a score or a distance.
    pub fn measure(&mut self, kind: &hidden_column::Kind) -> Result<Measure> {
        let hidden_column::Kind::Score(score) = kind else { return Ok(Measure::Distance) };
        self.calls(score).map(Measure::Score)
    }

    fn calls(&mut self, score: &hidden_column::Score) -> Result<Vec<usize>> {
        score.searches.iter().map(|search| self.searches.add(search)).collect()
    }

    /// For a result that has the scan's own columns.
    pub fn output_columns(&mut self, spec: &ScanSpec) -> Result<()> {
        for field in &spec.columns {
            let output = match hidden(spec, &field.name) {
                Some(hidden_column::Kind::Predicate(predicate)) => {
                    Output::Predicate(Filter::new(predicate, &self.snapshot, &mut self.searches)?.grouped())
                }
                Some(hidden_column::Kind::Explanation(score)) => {
                    Output::Explanation(self.calls(score)?, field.clone())
                }
                Some(hidden_column::Kind::Blob(column)) => Output::Blob(column.clone()),
                Some(kind) => Output::Measure(self.measure(kind)?),
                None => Output::Stored(field.clone()),
            };
            self.outputs.push(output);
        }
        Ok(())
    }

    pub async fn finish(self, options: ReadOptions, metrics: &Arc<Metrics>) -> Result<Program> {
        let Self { snapshot, searches, nearest, filter, outputs } = self;
        let nearest = match nearest {
            Some(request) => Some(Box::pin(Nearest::new(&snapshot, &request)).await?),
            None => None,
        };
        let (mut proved, mut truths) = (None, Vec::new());
        if !snapshot.scheme.is_empty() {
            truths = filter.truths(&snapshot.scheme, proved.insert(Proved::of(&snapshot).await?));
        }
        let fetcher = Fetcher { batch_rows: options.batch_rows, ..Fetcher::new(snapshot, metrics.clone()) };
        let searcher = Searcher::new(searches, fetcher.clone()).await?;
        Ok(Program {
            fetcher,
            searcher,
            nearest,
            filter,
            outputs,
            options,
            proved,
            truths,
            slices: Vec::new(),
        })
    }
}

pub struct Program {
    pub fetcher: Fetcher,
    pub searcher: Searcher,
    pub nearest: Option<Nearest>,
    pub filter: Filter,
    pub outputs: Vec<Output>,
    pub options: ReadOptions,
    /// Absent for a table without partitions.
    pub proved: Option<Arc<Proved>>,
    /// Of the filter, in each of those partitions.
    truths: Vec<Truths>,
    /// What this task reads. Empty on the driver.
    pub slices: Vec<Slice>,
}

impl Program {
    /// The searched columns, with the one that ranks by distance first.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.nearest
            .iter()
            .map(|nearest| &nearest.source)
            .chain(self.searcher.sources.iter().map(Arc::as_ref))
    }

    pub fn has_search(&self) -> bool {
        self.sources().next().is_some()
    }

    pub fn has_filter(&self) -> bool {
        !matches!(self.filter, Filter::Constant(Some(true)))
    }

    /// Whether the filter takes all of a fragment's rows, or none, if its partition decides that.
    pub fn verdict(&self, fragment: u32) -> Option<bool> {
        if !self.has_filter() {
            return Some(true);
        }
        self.truths[self.proved.as_ref()?.number(fragment)?].verdict(true)
    }

    /// The fragments in which a row may pass the filter.
    pub fn candidates(&self) -> Vec<FragmentSize> {
        let live = self.fetcher.snapshot.fragments.iter().filter(|size| size.live > 0);
        live.filter(|size| self.verdict(size.id) != Some(false)).copied().collect()
    }

    /// Whether the filter reads stored values in a fragment.
    pub fn compares(&self, fragment: u32) -> bool {
        self.filter.scalars().iter().any(|scalar| scalar.verdict(self, fragment, true).is_none())
    }

    pub fn stored_fields(&self) -> Vec<Field> {
        self.outputs
            .iter()
            .filter_map(|output| if let Output::Stored(field) = output { Some(field.clone()) } else { None })
            .collect()
    }

    pub async fn evaluator(&self, slice: Slice) -> Result<Evaluator<'_>> {
        // Warm slices never wait for anything, and a cancelled call stops only where it waits.
        tokio::task::consume_budget().await;
        Ok(Evaluator { program: self, search: self.searcher.slice(slice).await?, optimistic: false })
    }

    /// The rows of a slice that pass the filter.
    pub async fn select(&self, slice: Slice) -> Result<(Evaluator<'_>, FixedBitSet)> {
        let mut evaluator = self.evaluator(slice).await?;
        let rows = evaluator.rows(&self.filter, true, &live_rows(&self.fetcher, slice).await?).await?;
        self.fetcher.metrics.rows_matched.add(rows.count_ones(..) as u64);
        Ok((evaluator, rows))
    }

    /// The same for several slices side by side, ready to be fetched.
    pub async fn selection(&self, slices: &[Slice]) -> Result<Selection> {
        let passing = async |slice: Slice| Result::Ok((slice.fragment, bitmap(&self.select(slice).await?.1)));
        try_join_all(slices.iter().copied().map(passing)).await
    }
}
