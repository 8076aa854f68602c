//! Scans. Each slice of a fragment is narrowed to a set of rows, and only those are fetched.

mod collect;
mod comparison;
mod embedded;
mod explain;
mod fetch;
mod filter;
mod options;
mod plan;
mod prepare;
mod program;
mod rank;
mod read;
mod scalar;
mod sort;
mod spec;
mod split;

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use roaring::RoaringBitmap;

use self::collect::Collector;
pub use self::collect::{Ranked, absorb, can_count_groups, winners};
pub use self::embedded::TableSearch;
pub use self::explain::{indexes, warnings};
pub use self::fetch::{Fetcher, addresses_of, arrange, selection};
pub use self::filter::{Filter, essential};
pub use self::options::ReadOptions;
pub use self::prepare::{collect_part, collect_statistics, expand};
pub use self::program::{Draft, Measure, Program};
pub use self::rank::{Contest, Ranking};
pub use self::read::{batch, matching_addresses, output_schema, read};
pub use self::spec::{hidden, ranking, searches_of};
use crate::Result;
use crate::error::required;
use crate::metrics::Metrics;
use crate::proto::{ReadScan, ScanSpec, Slice, hidden_column};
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

/// The rows of a slice that are not deleted, as a set over the whole fragment.
pub async fn live_rows(fetcher: &Fetcher, slice: Slice) -> Result<FixedBitSet> {
    let size = fetcher.snapshot.size(slice.fragment)?.rows;
    let mut rows = FixedBitSet::with_capacity(size as usize);
    let end = slice.end.min(size) as usize;
    let start = end.min(slice.start as usize);
    // `insert_range` is much slower than a fill, so it gets only the ends.
    const BITS: usize = usize::BITS as usize;
    let (first, last) = (start.next_multiple_of(BITS).min(end), (end / BITS * BITS).max(start));
    if let Some(blocks) = rows.as_mut_slice().get_mut(start.div_ceil(BITS)..end / BITS) {
        blocks.fill(usize::MAX);
    }
    rows.insert_range(start..first);
    rows.insert_range(last..end);
    if let Some(deleted) = fetcher.snapshot.deleted(slice.fragment, &fetcher.metrics).await? {
        rows.difference_with(&deleted);
    }
    Ok(rows)
}

pub fn bitmap(rows: &FixedBitSet) -> RoaringBitmap {
    let bytes: Vec<u8> = rows.as_slice().iter().flat_map(|block| block.to_le_bytes()).collect();
    RoaringBitmap::from_lsb0_bytes(0, &bytes)
}

/// `rows` as a set over a fragment of `size` rows.
pub fn bitset(rows: impl IntoIterator<Item = u32>, size: usize) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(size);
    set.extend(rows.into_iter().map(|row| row as usize).filter(|row| *row < size));
    set
}
