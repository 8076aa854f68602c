//! Plans a scan: its parts, its route and its size. Nothing is searched, so EXPLAIN may call it.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use lancet_search::Pattern;

use super::filter::Filter;
use super::prepare::Work;
use super::program::Program;
use super::{Scan, explain, grouping, split};
use crate::Result;
use crate::base::port::Route;
use crate::base::settings::Execution;
use crate::proto::comparison::Operator;
use crate::proto::{Field, ScanPart, ScanPlan};
use crate::search::Corpus;
use crate::segment::{Coverage, Source};
use crate::table::FragmentSize;
use crate::types::layout;

/// Tokenising a stored byte costs about this many times what searching an indexed one does.
const TEXT_COST: f64 = 32.0;
/// Stored bytes are compressed.
const EXPANSION: f64 = 2.0;
/// What a word takes for each row of the table if every row has it, and with its positions.
const WORD_BYTES_PER_ROW: u64 = 1;
const PLACED_BYTES_PER_ROW: u64 = 3;
/// A row's length, in the cache.
const LENGTH_BYTES: u64 = 2;

impl Program {
    /// Where statistics, counts and gathered top-k run. It reads no dictionary, so each word is taken to be common.
    pub fn route(&self) -> Route {
        self.route_reading(0.0)
    }

    /// The same for a step that also reads this share of its rows' bytes.
    pub(super) fn route_reading(&self, share: f64) -> Route {
        self.route_over(&self.candidates(), share)
    }

    fn route_over(&self, fragments: &[FragmentSize], share: f64) -> Route {
        let of_text = |(source, corpus): (&Arc<Source>, &Corpus)| {
            let Coverage { index_bytes, opening_bytes, covered_rows, .. } = *source.coverage;
            let each = |pattern: &Pattern| {
                if pattern.needs_positions { PLACED_BYTES_PER_ROW } else { WORD_BYTES_PER_ROW }
            };
            match corpus
                .patterns
                .iter()
                .any(|pattern| pattern.distance > 0 || pattern.is_wildcard() && pattern.prefix == 0)
            {
                true => index_bytes,
                false => index_bytes.min(
                    opening_bytes
                        + covered_rows * (LENGTH_BYTES + corpus.patterns.iter().map(each).sum::<u64>()),
                ),
            }
        };
        let text = self.searcher.sources.iter().zip(&self.searcher.searches.corpora).map(of_text);
        let index_bytes = text.chain(self.nearest.iter().map(|own| own.source.coverage.index_bytes)).sum();
        let (compares, filter_share) = (self.filter.scalars(), self.filter_share());
        let read = fragments.iter().map(|size| {
            let is_compared = compares.iter().any(|scalar| scalar.verdict(self, size.id, true).is_none());
            size.bytes as f64 * (share + if is_compared { filter_share } else { 0.0 })
        });
        self.route_at(index_bytes, read.sum())
    }

    /// The same for queries that are not known yet, and together may read all of each index.
    pub fn route_for_any_words(&self) -> Route {
        self.route_at(self.sources().map(|source| source.coverage.index_bytes).sum(), 0.0)
    }

    fn route_at(&self, index_bytes: u64, stored_bytes: f64) -> Route {
        let snapshot = &self.fetcher.snapshot;
        let mut cost = index_bytes as f64 + stored_bytes;
        for source in self.sources() {
            let uncovered =
                snapshot.fragments.iter().filter(|size| source.coverage.segment_of(size.id).is_none());
            let text = uncovered.map(|size| size.bytes as f64).sum::<f64>()
                * split::share(snapshot, [&source.column.root]);
            cost += TEXT_COST * text;
        }
        match self.options.settings.execution {
            Execution::Driver => Route::Driver,
            Execution::Auto if cost <= self.options.settings.driver_max_bytes as f64 => Route::Driver,
            _ => Route::Distributed,
        }
    }

    pub(super) fn filter_share(&self) -> f64 {
        split::share(
            &self.fetcher.snapshot,
            self.filter.comparisons().iter().map(|comparison| &comparison.column.root),
        )
    }

    /// Parts for work that returns next to nothing: one for each segment.
    pub fn search_parts(&self) -> Vec<ScanPart> {
        self.work(&self.candidates(), 0.0).parts
    }

    /// Parts for work that reads these columns of every row.
    pub fn reading_parts(&self, fields: &[Field]) -> Vec<ScanPart> {
        split::parts(self, &self.candidates(), split::share(&self.fetcher.snapshot, fields))
    }

    /// The work of [`Self::search_parts`] on some fragments. It also reads this share of the bytes of the rows that pass.
    pub fn work(&self, fragments: &[FragmentSize], share: f64) -> Work {
        let read = if self.has_search() { 0.0 } else { (share + self.filter_share()).min(1.0) };
        Work { parts: split::parts(self, fragments, read), route: self.route_over(fragments, share) }
    }
}

impl Scan<'_> {
    /// `delegate` names another route that will be tried first.
    pub async fn plan(&self, delegate: Option<&str>) -> Result<ScanPlan> {
        let Self { spec, program, collector } = self;
        let (snapshot, stored) = (&program.fetcher.snapshot, program.stored_fields());
        for field in &stored {
            layout(field).map_err(|error| error.context(format!("cannot read column '{}'", field.name)))?;
        }
        let gathered = collector.is_gathered(program);
        let tentative = collector.tries_to_gather(program);
        let selectivity = if gathered { 1.0 } else { selectivity(program, &program.filter).await? };
        let cut = grouping::grouped(spec, program, selectivity)?.unwrap_or_else(|| ScanPlan {
            parts: if gathered { vec![ScanPart::default()] } else { collector.parts(program, selectivity) },
            prunable: program.proved.is_some(),
            ..ScanPlan::default()
        });
        let candidates: u64 = program.candidates().iter().map(|size| u64::from(size.live)).sum();
        let passing = candidates.min((snapshot.live_rows() as f64 * selectivity).ceil() as u64);
        let rows = collector.rows(passing, cut.parts.len() as u64);
        let (bytes, physical_rows) = snapshot
            .fragments
            .iter()
            .fold((0, 0), |(bytes, rows), size| (bytes + size.bytes, rows + u64::from(size.rows)));
        let row_bytes = EXPANSION * split::share(snapshot, &stored) * bytes as f64
            / physical_rows.max(1) as f64
            + 8.0 * (1 + spec.columns.len()) as f64;
        Ok(ScanPlan {
            description: explain::describe(self, cut.parts.len(), delegate).await?,
            warnings: explain::warnings(program),
            estimated_rows: rows,
            estimated_bytes: (rows as f64 * row_bytes) as u64,
            needs_preparation: gathered || tentative || self.needs_statistics(),
            gathered,
            tentative,
            ..cut
        })
    }
}

/// The share of rows likely to pass. An unknown share counts as all, because an engine that
/// broadcasts a table on too low a guess runs out of memory.
fn selectivity<'a>(program: &'a Program, filter: &'a Filter) -> BoxFuture<'a, Result<f64>> {
    async move {
        let mut shares = Vec::new();
        for operand in filter.operands() {
            shares.push(selectivity(program, operand).await?);
        }
        Ok(match filter {
            Filter::Search(call) if program.route() == Route::Driver => {
                program.searcher.selectivity(*call).await?.unwrap_or(1.0)
            }
            Filter::Constant(value) => f64::from(u8::from(*value == Some(true))),
            Filter::All(_) | Filter::Scalar(_) => shares.into_iter().fold(1.0, f64::min),
            Filter::Any(_) => shares.into_iter().sum::<f64>().min(1.0),
            Filter::Comparison(comparison)
                if comparison.operator == Operator::In && comparison.values.is_empty() =>
            {
                0.0
            }
            _ => 1.0,
        })
    }
    .boxed()
}
