//! The corpus jobs: MATCH_JOIN, OVERLAP_JOIN, NEAR_DUPLICATES and TERMS.
//!
//! The first two send each batch of queries to each part of the table, as the search join does. The others read
//! each part once, and then pass records through stages of the engine's shuffle.

mod duplicates;
mod matches;
mod overlap;
mod plan;
mod shuffle;
mod sorter;
mod terms;
mod words;

use std::sync::Arc;

use prost::Message;
use roaring::{RoaringBitmap, RoaringTreemap};

pub use self::plan::plan;
use crate::Result;
use crate::analysis::Analyser;
use crate::base::error::required;
use crate::base::memory::Reservation;
use crate::base::port::Port;
use crate::base::runtime::runtime;
use crate::join::allowed;
use crate::proto::corpus_job::Kind as Job;
use crate::proto::corpus_step::Kind;
use crate::proto::{CorpusStep, Empty, JoinBatch, JoinSpec, SearchColumn, Slice, Value, reply, value};
use crate::table::{Column, Fetcher, Selection, Snapshot, selection};

/// Analysing text is far slower than reading it.
const READ_AHEAD_BYTES: u64 = 16 << 20;

fn wants(spec: &JoinSpec, added: &str) -> bool {
    spec.added.iter().any(|field| field.name == added)
}

fn text_of(spec: &JoinSpec) -> Result<&SearchColumn> {
    required(spec.job.as_ref().and_then(|job| job.text.as_ref()))
}

/// Has the cache give way to a pass over text or records. The allocator keeps freed buffers for a second, and
/// those of such a pass come to about this.
fn headroom() -> Result<Reservation> {
    let held = Reservation::granted(runtime()?.build_bytes());
    runtime()?.cache.make_room();
    Ok(held)
}

/// What every step has.
struct Task<'a> {
    step: &'a CorpusStep,
    spec: &'a JoinSpec,
    port: &'a Port,
    fetcher: Fetcher,
    allowed: Option<RoaringTreemap>,
    /// What its buffers may hold together. It passes on or spills whatever does not fit.
    room: usize,
}

impl Task<'_> {
    fn text(&self) -> Result<Column> {
        Column::resolve(&self.fetcher.snapshot, &required(text_of(self.spec)?.path.as_ref())?.names)
    }

    fn analyser(&self) -> Result<Arc<Analyser>> {
        Analyser::parse(&text_of(self.spec)?.analyser)
    }

    /// Deleted ones too.
    fn all_rows(&self) -> Selection {
        let rows = |slice: &Slice| {
            let mut rows = RoaringBitmap::new();
            rows.insert_range(slice.start..slice.end);
            (slice.fragment, rows)
        };
        self.step.slices.iter().map(rows).collect()
    }

    /// Those of them that pass the filter.
    fn rows(&self) -> Selection {
        let all = RoaringTreemap::from_bitmaps(self.all_rows());
        selection(&self.allowed.iter().fold(all, |all, allowed| all & allowed))
    }

    async fn batch(&self) -> Result<JoinBatch> {
        Ok(JoinBatch::decode(self.port.receive().await?.as_slice())?)
    }
}

pub async fn step(step: CorpusStep, port: &Port) -> Result<reply::Kind> {
    let spec = required(step.spec.as_ref())?;
    let snapshot = Snapshot::open(required(spec.table.as_ref())?).await?;
    let fetcher =
        Fetcher { read_ahead_bytes: READ_AHEAD_BYTES, ..Fetcher::new(snapshot, port.metrics.clone()) };
    let room = runtime()?.build_bytes() / 2;
    let _held = Reservation::granted(room);
    let task = &Task { step: &step, spec, port, fetcher, allowed: allowed(spec)?, room: room as usize };
    let count = |count: usize| reply::Kind::Value(Value { kind: Some(value::Kind::Integer(count as i64)) });
    let batch = |batch: JoinBatch| reply::Kind::Opaque(batch.encode_to_vec());
    let done = |()| reply::Kind::Done(Empty {});
    match (required(spec.job.as_ref().and_then(|job| job.kind.as_ref()))?, step.kind()) {
        (Job::Matches(_), Kind::Check) => matches::check(task).await.map(|()| count(0)),
        (Job::Matches(_), _) => Box::pin(matches::find(task)).await.map(done),
        (Job::Overlap(job), Kind::Check) => overlap::count_short(task, job).await.map(count),
        (Job::Overlap(job), Kind::CountRuns) => overlap::count_runs(task, job).await.map(batch),
        (Job::Overlap(job), Kind::MergeRuns) => overlap::merge_runs(task, job).await.map(batch),
        (Job::Overlap(job), _) => overlap::find(task, job).await.map(done),
        (Job::Terms(job), Kind::CountTerms) => Box::pin(terms::count(task, job)).await.map(done),
        (Job::Terms(job), _) => terms::sum(task, job).await.map(done),
        (Job::Duplicates(job), _) => Box::pin(duplicates::step(task, job)).await.map(done),
    }
}
