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
use crate::proto::join_plan::Round;
use crate::proto::join_step::Kind;
use crate::proto::{JoinPlan, JoinSpec, JoinStep, Request, ScanPart, request};
use crate::scan::{Program, indexes, output_schema, warnings};

const BATCH_QUERIES: std::ops::RangeInclusive<u64> = 32..=1024;
/// A batch of vectors reads nearly all of the index or the table, so a larger one pays.
const BATCH_VECTORS: u64 = 2048;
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

pub async fn plan(mut spec: JoinSpec, port: &Port) -> Result<JoinPlan> {
    output_schema(&spec.columns)?;
    let queries = &Queries::blank(&spec)?;
    let sides = Side::all(&spec, queries, &port.metrics).await?;
    let program = &sides[0].program;
    if let Some(condition) = &spec.condition {
        Binder { snapshot: &program.fetcher.snapshot, queries, query: 0 }.filter(condition)?;
    }
    let (parts, allowed) = (program.search_parts(), allowed(&spec)?);
    spec.allowed.clear();
    let request = |kind: Kind, parts: &[ScanPart]| -> Result<Vec<u8>> {
        let mut spec = spec.clone();
        if let (Some(allowed), Kind::Rank | Kind::Whole) = (&allowed, kind) {
            let is_own =
                |id: u32| parts.iter().flat_map(|part| &part.slices).any(|slice| slice.fragment == id);
            let own = allowed.bitmaps().filter(|(id, _)| is_own(*id)).map(|(id, rows)| (id, rows.clone()));
            spec.allowed = vec![serialised(&RoaringTreemap::from_bitmaps(own))?];
        }
        let step = JoinStep { kind: kind.into(), spec: Some(spec), parts: parts.to_vec() };
        Ok(Request { kind: Some(request::Kind::JoinStep(step)) }.encode_to_vec())
    };
    let round = |kind: Kind| -> Result<Round> {
        Ok(Round {
            scatter: parts.chunks(1).map(|part| request(kind, part)).collect::<Result<_>>()?,
            affinities: parts.iter().map(|part| part.affinity).collect(),
            gather: request(Kind::Merge, &[])?,
        })
    };
    // An index that is small enough for the driver fits every executor, so one task can take a batch through all steps.
    let whole =
        parts.len() < 2 || sides.iter().all(|side| side.program.route_for_any_words() == Route::Driver);
    let (rounds, fetch, route) = if whole {
        (Vec::new(), request(Kind::Whole, &parts)?, "split by queries".to_string())
    } else {
        let kinds = [Kind::Count, Kind::Rank].into_iter().skip(usize::from(spec.search.is_none()));
        let route = format!("split by queries and {} parts of the table", parts.len());
        let explained = if wins::explanation(&spec).is_some() { &parts[..] } else { &[] };
        (kinds.map(round).collect::<Result<_>>()?, request(Kind::Fetch, explained)?, route)
    };
    let searchers = if whole { 1 } else { parts.len() as u64 };
    let task_rows = parts.iter().map(|part| uncovered_rows(program, part)).max().unwrap_or(0);
    let affordable = runtime()?.build_bytes() / (task_rows / ROWS_PER_POSTING_BYTE).max(1);
    let of_text = affordable.clamp(*BATCH_QUERIES.start(), *BATCH_QUERIES.end());
    let winners = if wins::explanation(&spec).is_some() { MAX_EXPLAINED_WINNERS } else { MAX_BATCH_WINNERS };
    let batch_queries = (if spec.search.is_some() { of_text } else { BATCH_VECTORS })
        .min(winners / ((ranked_rows(&spec) * sides.len()).max(1) as u64 * searchers))
        .max(1);
    let mut facts = vec![format!("version: {}", program.fetcher.snapshot.version())];
    facts.extend(sides.iter().flat_map(|side| indexes(&side.program)));
    facts.extend(spec.condition.as_ref().map(|_| "filter: for each query".to_string()));
    facts.push(format!("limit: top {} for each query, route: {route}", spec.k));
    Ok(JoinPlan {
        description: facts.join(", "),
        warnings: warnings(program),
        batch_queries: batch_queries as u32,
        rounds,
        fetch,
    })
}
