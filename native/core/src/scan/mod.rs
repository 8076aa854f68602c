//! Scans. Each slice of a fragment is narrowed to a set of rows, and only those are fetched.

mod blobs;
mod collect;
mod comparison;
mod embedded;
mod explain;
mod filter;
mod grouping;
mod options;
mod plan;
mod prepare;
mod program;
mod prune;
mod rank;
mod read;
mod scalar;
mod sort;
mod spec;
mod split;

use std::sync::Arc;

pub use self::blobs::read_blobs;
use self::collect::Collector;
pub use self::collect::{Ranked, absorb, can_aggregate, winners};
pub use self::comparison::Comparison;
pub use self::embedded::TableSearch;
pub use self::explain::{indexes, warnings};
pub use self::filter::{Filter, essential};
pub use self::options::ReadOptions;
pub use self::prepare::{collect_part, collect_statistics, expand};
pub use self::program::{Draft, Measure, Program};
pub use self::rank::{Contest, Ranking};
pub use self::read::{batch, matching_addresses, output_schema, read};
pub use self::scalar::evaluate;
pub use self::spec::{hidden, only_counts, ranking, searches_of};
pub use self::split::{OPEN_BYTES, part_bytes};
use crate::Result;
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::proto::{ReadScan, ScanSpec, hidden_column};
use crate::table::Snapshot;

/// A `ScanSpec`, resolved. The driver and every task make the same.
pub struct Scan<'a> {
    pub spec: &'a ScanSpec,
    pub program: Program,
    collector: Box<dyn Collector>,
}

impl<'a> Scan<'a> {
    pub async fn open(spec: &'a ScanSpec, metrics: &Arc<Metrics>) -> Result<Self> {
        let mut draft = Draft::new(Snapshot::open(required(spec.table.as_ref())?).await?);
        let options = ReadOptions::of(&spec.options, spec.settings.as_ref())?;
        draft.filter = Filter::all_of(&spec.filters, &draft.snapshot, &mut draft.searches)?;
        let collector = collect::collector(spec, &mut draft)?;
        for column in &spec.hidden {
            if let Some(hidden_column::Kind::Distance(request)) = &column.kind {
                draft.nearest = Some(request.clone());
            }
        }
        Ok(Self { spec, program: draft.finish(options, metrics).await?, collector })
    }

    pub async fn for_task(task: &'a ReadScan, metrics: &Arc<Metrics>) -> Result<Self> {
        let mut scan = Self::open(required(task.spec.as_ref())?, metrics).await?;
        if let Some(statistics) = task.prepared.as_ref().and_then(|prepared| prepared.statistics.as_ref()) {
            scan.program.searcher.adopt(statistics)?;
        }
        scan.program.slices = task.part.as_ref().map(|part| part.slices.clone()).unwrap_or_default();
        Ok(scan)
    }

    /// Its result, if that is a top-k which the driver puts together.
    pub fn gathered_ranking(&self) -> Option<&Ranked> {
        let ranked = (&*self.collector as &dyn std::any::Any).downcast_ref::<Ranked>();
        ranked.filter(|ranked| ranked.is_gathered(&self.program))
    }
}
