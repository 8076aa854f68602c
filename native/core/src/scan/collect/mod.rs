//! The kinds of result that a scan can have. All that is particular to one is in its file.

mod aggregates;
mod calendar;
mod count;
mod facets;
mod keys;
mod ranked;
mod rows;
mod sorted;

use std::any::Any;

use async_trait::async_trait;

pub(super) use self::count::count_rows;
pub use self::ranked::{Ranked, absorb, winners};
use super::prepare::{Job, Work};
use super::program::{Draft, Program};
use super::read::{Chosen, Reader};
use super::{only_counts, split};
use crate::proto::{ScanPart, ScanSpec};
use crate::{Error, Result};

/// The defaults suit a result that each task makes of its own part.
#[async_trait]
pub trait Collector: Any + Send + Sync {
    /// For EXPLAIN.
    fn describe(&self, program: &Program) -> Vec<String>;

    /// The rows that it is likely to return, if so many pass the filter in so many parts.
    fn rows(&self, passing: u64, parts: u64) -> u64;

    fn parts(&self, program: &Program, selectivity: f64) -> Vec<ScanPart> {
        split::for_reading(program, &program.candidates(), selectivity)
    }

    /// Whether it needs scores even if no column shows them.
    fn needs_scores(&self) -> bool {
        false
    }

    /// Preparation finds the whole answer, and the one part only fetches it.
    fn is_gathered(&self, _: &Program) -> bool {
        false
    }

    /// Preparation finds the whole answer if that turns out to be small.
    fn tries_to_gather(&self, _: &Program) -> bool {
        false
    }

    /// The tasks that it takes.
    async fn work(&self, program: &Program) -> Result<Work> {
        Ok(program.work(&program.candidates(), 0.0))
    }

    /// Finds that answer, on the driver. `None` if it only tried.
    async fn gather(&self, _: &Job<'_>) -> Result<Option<Vec<u8>>> {
        Err(Error::internal("this kind of result is not gathered"))
    }

    /// One task's share of it, for [`Job::collect`].
    async fn collect(&self, _: &Program) -> Result<Vec<u8>> {
        Err(Error::internal("this kind of result is not gathered"))
    }

    /// What takes much memory before a part's first row is sent. It runs again if memory is short.
    async fn choose(&self, program: &Program, _gathered: Option<&[u8]>) -> Result<Option<Chosen>> {
        if program.has_search() {
            program.searcher.read_ahead(program.slices.get(..1).unwrap_or_default()).await?;
        }
        Ok(None)
    }

    /// Sends a part's rows.
    async fn read(&self, reader: Reader<'_>) -> Result<()> {
        reader.send_rows().await
    }
}

/// Whether a scan can have its `facets` or its `aggregates`.
pub fn can_aggregate(spec: &ScanSpec) -> bool {
    if spec.facets.is_empty() { aggregates::can_aggregate(spec) } else { facets::can_count_groups(spec) }
}

/// The engine sorts and limits again, so an order that cannot be used is simply not used.
pub fn collector(spec: &ScanSpec, draft: &mut Draft) -> Result<Box<dyn Collector>> {
    if !spec.facets.is_empty() {
        return Ok(Box::new(facets::Grouped::of(spec, draft)?));
    }
    if only_counts(spec) {
        return Ok(Box::new(count::Count));
    }
    if spec.count {
        return Ok(Box::new(aggregates::Aggregates::of(spec, draft)?));
    }
    draft.output_columns(spec)?;
    if let Some(ranked) = Ranked::of(spec, draft)? {
        return Ok(Box::new(ranked));
    }
    Ok(match sorted::Sorted::of(spec, draft) {
        Some(sorted) => Box::new(sorted),
        None => Box::new(rows::Rows::of(spec)),
    })
}
