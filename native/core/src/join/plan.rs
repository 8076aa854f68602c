//! Plans a join: who searches which part of the table, and how many queries make a batch.

use prost::Message;
use roaring::RoaringTreemap;

use super::condition::Binder;
use super::queries::Queries;
use super::side::Side;
use super::{allowed, ranked_rows, serialised, wins};
use crate::Result;
use crate::base::port::{Port, Route};
use crate::base::runtime::runtime;
use crate::proto::join_plan::{Round, Scatter};
use crate::proto::join_step::Kind;
use crate::proto::{JoinPlan, JoinSpec, JoinStep, Request, ScanPart, request};
use crate::scan::{Program, indexes, output_schema, warnings};

const BATCH_QUERIES: std::ops::RangeInclusive<u64> = 32..=1024;
/// A batch of vectors reads nearly all of the index or the table, so a larger one pays.
const BATCH_VECTORS: u64 = 2048;
/// Of the rows of a batch's queries.
pub const BATCH_BYTES: u64 = 8 << 20;
/// The winners that one batch may bring together from all parts.
const MAX_BATCH_WINNERS: u64 = 1 << 20;
const MAX_EXPLAINED_WINNERS: u64 = 1 << 14;
/// One more query of natural text adds about a byte of postings for this many rows. That matters only
/// for uncovered rows: for the others, a task cuts its batch into groups that fit.
const ROWS_PER_POSTING_BYTE: u64 = 8;

fn uncovered_rows(program: &Program, part: &ScanPart) -> u64 {
    let is_uncovered =
        |id: u32| program.searcher.sources.iter().any(|source| source.coverage.segment_of(id).is_none());
    let slices = part.slices.iter().filter(|slice| is_uncovered(slice.fragment));
    slices.map(|slice| u64::from(slice.end - slice.start)).sum()
}

/// How many queries of natural text a task on any of `parts` can take at once.
pub fn texts_in_a_batch(program: &Program, parts: &[ScanPart]) -> Result<u64> {
    let task_rows = parts.iter().map(|part| uncovered_rows(program, part)).max().unwrap_or(0);
    let affordable = runtime()?.build_bytes() / (task_rows / ROWS_PER_POSTING_BYTE).max(1);
    Ok(affordable.clamp(*BATCH_QUERIES.start(), *BATCH_QUERIES.end()))
}

/// Makes the requests of a join's steps.
pub struct Planner {
    pub spec: JoinSpec,
    pub allowed: Option<RoaringTreemap>,
}

impl Planner {
    pub fn new(spec: JoinSpec) -> Result<Self> {
        Ok(Self { allowed: allowed(&spec)?, spec: JoinSpec { allowed: Vec::new(), ..spec } })
    }

    /// With the allowed rows of these parts' fragments, and no others.
    pub fn spec_for(&self, parts: &[ScanPart]) -> Result<JoinSpec> {
        let is_own = |id: u32| parts.iter().flat_map(|part| &part.slices).any(|slice| slice.fragment == id);
        let own = |allowed: &RoaringTreemap| {
            let own = allowed.bitmaps().filter(|(id, _)| is_own(*id)).map(|(id, rows)| (id, rows.clone()));
            serialised(&RoaringTreemap::from_bitmaps(own))
        };
        Ok(JoinSpec { allowed: self.allowed.iter().map(own).collect::<Result<_>>()?, ..self.spec.clone() })
    }

    fn request(&self, kind: Kind, parts: &[ScanPart]) -> Result<Vec<u8>> {
        let spec = self.spec_for(if matches!(kind, Kind::Rank | Kind::Whole) { parts } else { &[] })?;
        let step = JoinStep { kind: kind.into(), spec: Some(spec), parts: parts.to_vec() };
        Ok(Request { kind: Some(request::Kind::JoinStep(step)) }.encode_to_vec())
    }

    pub fn round(&self, kind: Kind, parts: &[ScanPart]) -> Result<Round> {
        let scatter = Scatter {
            requests: parts.chunks(1).map(|part| self.request(kind, part)).collect::<Result<_>>()?,
            affinities: parts.iter().map(|part| part.affinity).collect(),
        };
        Ok(Round { scatter: Some(scatter), gather: self.request(Kind::Merge, &[])? })
    }
}

pub async fn plan(spec: JoinSpec, port: &Port) -> Result<JoinPlan> {
    output_schema(&spec.columns)?;
    let queries = &Queries::blank(&spec)?;
    let sides = Side::all(&spec, queries, &port.metrics).await?;
    let program = &sides[0].program;
    if let Some(condition) = &spec.condition {
        Binder { snapshot: &program.fetcher.snapshot, queries, query: 0 }.filter(condition)?;
    }
    let (parts, planner) = (program.search_parts(), Planner::new(spec)?);
    let spec = &planner.spec;
    // An index that is small enough for the driver fits every executor, so one task can take a batch through all steps.
    let whole =
        parts.len() < 2 || sides.iter().all(|side| side.program.route_for_any_words() == Route::Driver);
    let (rounds, fetch, route) = if whole {
        (Vec::new(), planner.request(Kind::Whole, &parts)?, "split by queries".to_string())
    } else {
        let kinds = [Kind::Count, Kind::Rank].into_iter().skip(usize::from(spec.search.is_none()));
        let route = format!("split by queries and {} parts of the table", parts.len());
        let explained = if wins::explanation(spec).is_some() { &parts[..] } else { &[] };
        let rounds = kinds.map(|kind| planner.round(kind, &parts)).collect::<Result<_>>()?;
        (rounds, planner.request(Kind::Fetch, explained)?, route)
    };
    let searchers = if whole { 1 } else { parts.len() as u64 };
    let of_text = texts_in_a_batch(program, &parts)?;
    let winners = if wins::explanation(spec).is_some() { MAX_EXPLAINED_WINNERS } else { MAX_BATCH_WINNERS };
    let batch_queries = (if spec.search.is_some() { of_text } else { BATCH_VECTORS })
        .min(winners / ((ranked_rows(spec) * sides.len()).max(1) as u64 * searchers))
        .max(1);
    let mut facts = vec![format!("version: {}", program.fetcher.snapshot.version())];
    facts.extend(sides.iter().flat_map(|side| indexes(&side.program)));
    facts.extend(spec.condition.as_ref().map(|_| "filter: for each query".to_string()));
    facts.push(format!("limit: top {} for each query, route: {route}", spec.k));
    Ok(JoinPlan {
        description: facts.join(", "),
        warnings: warnings(program),
        batch_queries: batch_queries as u32,
        batch_bytes: BATCH_BYTES,
        rounds,
        fetch: Some(Scatter { requests: vec![fetch], affinities: vec![0] }),
        ..JoinPlan::default()
    })
}
