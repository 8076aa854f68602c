//! Plans a corpus job: its parts of the table, and its steps.

use std::collections::HashMap;

use prost::Message;

use super::{duplicates, matches, terms, text_of, wants};
use crate::Result;
use crate::base::cache::Key;
use crate::base::error::required;
use crate::base::port::Port;
use crate::base::runtime::runtime;
use crate::join::{BATCH_BYTES, Planner, Queries, Side, explanation, texts_in_a_batch};
use crate::proto::corpus_job::{Duplicates, Kind as Job, Overlap, Terms};
use crate::proto::corpus_step::Kind;
use crate::proto::join_plan::{Round, Scatter, Stage};
use crate::proto::{CorpusStep, JoinPlan, JoinSpec, Request, ScanPart, Slice, join_step, request};
use crate::scan::{Draft, Program, ReadOptions, indexes, output_schema, warnings};
use crate::search::SearchOptions;
use crate::table::{Column, SCORE, Snapshot};

/// The engine keeps a number for each lane of each task.
const MAX_LANES: usize = 2000;
/// The pool has so many bytes for each of a batch's. The runs of natural text take about six.
const POOL_PER_QUERY_BYTE: u64 = 48;
const MAX_OVERLAP_BATCH_BYTES: u64 = 64 << 20;

struct Steps<'a> {
    planner: &'a Planner,
    lanes: u32,
}

impl Steps<'_> {
    fn request(&self, kind: Kind, part: &[ScanPart], number: u32) -> Result<Vec<u8>> {
        let slices = part.iter().flat_map(|part| &part.slices).copied().collect();
        let spec = Some(self.planner.spec_for(part)?);
        let step = CorpusStep { kind: kind.into(), spec, slices, lanes: self.lanes, part: number };
        Ok(Request { kind: Some(request::Kind::CorpusStep(step)) }.encode_to_vec())
    }

    fn scatter(&self, kind: Kind, parts: &[ScanPart]) -> Result<Option<Scatter>> {
        let requests = parts.chunks(1).zip(0..).map(|(part, number)| self.request(kind, part, number));
        // Without one, every task would want the executor that holds the queries.
        let spread = |(part, number): (&ScanPart, u32)| match part.affinity {
            _ if parts.len() == 1 => 0,
            0 => Key::of(number).0 as u64,
            own => own,
        };
        let affinities = parts.iter().zip(0..).map(spread).collect();
        Ok(Some(Scatter { requests: requests.collect::<Result<_>>()?, affinities }))
    }
}

/// Those with a row that passes the filter.
fn passing(planner: &Planner, mut parts: Vec<ScanPart>) -> Vec<ScanPart> {
    if let Some(allowed) = &planner.allowed {
        let rows: HashMap<_, _> = allowed.bitmaps().collect();
        let has_rows = |slice: &Slice| {
            rows.get(&slice.fragment).is_some_and(|rows| rows.range_cardinality(slice.start..slice.end) > 0)
        };
        parts.retain(|part| part.slices.iter().any(has_rows));
    }
    parts
}

fn described(function: &str, program: &Program, facts: impl IntoIterator<Item = String>) -> String {
    let all = [function.to_string(), format!("version: {}", program.fetcher.snapshot.version())];
    all.into_iter().chain(indexes(program)).chain(facts).collect::<Vec<_>>().join(", ")
}

/// A program without a search, and parts for reading its text.
async fn reading(spec: &JoinSpec, port: &Port) -> Result<(Program, Vec<ScanPart>)> {
    let snapshot = Snapshot::open(required(spec.table.as_ref())?).await?;
    let text = Column::resolve(&snapshot, &required(text_of(spec)?.path.as_ref())?.names)?;
    let options = ReadOptions::of(&Default::default(), spec.settings.as_ref())?;
    let program = Draft::new(snapshot).finish(options, &port.metrics).await?;
    let parts = program.reading_parts(&[text.root]);
    Ok((program, parts))
}

async fn of_matches(planner: &Planner, port: &Port) -> Result<JoinPlan> {
    let (spec, steps) = (&planner.spec, Steps { planner, lanes: 0 });
    let program = &Side::all(spec, &Queries::blank(spec)?, &port.metrics).await?[0].program;
    let (whole, parts) = (program.search_parts(), passing(planner, program.reading_parts(&spec.columns)));
    let is_scored = wants(spec, SCORE) || explanation(spec).is_some();
    let needs_statistics = is_scored || SearchOptions::of(required(spec.search.as_ref())?)?.is_capped();
    let round =
        (needs_statistics && !parts.is_empty()).then(|| planner.round(join_step::Kind::Count, &whole));
    let facts = [(is_scored, "scored"), (wants(spec, matches::COUNT), "counted in the postings")];
    let facts = facts.into_iter().filter(|(holds, _)| *holds).map(|(_, fact)| fact.to_string());
    Ok(JoinPlan {
        description: described("MATCH_JOIN", program, facts),
        warnings: warnings(program),
        batch_queries: texts_in_a_batch(program, &parts)? as u32,
        batch_bytes: BATCH_BYTES,
        check: steps.request(Kind::Check, &[], 0)?,
        rounds: round.transpose()?.into_iter().collect(),
        fetch: steps.scatter(Kind::Match, &parts)?,
        ..JoinPlan::default()
    })
}

async fn of_overlap(planner: &Planner, job: &Overlap, port: &Port) -> Result<JoinPlan> {
    let ((program, whole), steps) = (reading(&planner.spec, port).await?, Steps { planner, lanes: 0 });
    let (parts, mut rounds) = (passing(planner, whole.clone()), Vec::new());
    if job.max_frequency.is_some() && !parts.is_empty() {
        let gather = steps.request(Kind::MergeRuns, &[], 0)?;
        rounds.push(Round { scatter: steps.scatter(Kind::CountRuns, &whole)?, gather });
    }
    Ok(JoinPlan {
        description: described("OVERLAP_JOIN", &program, [format!("runs of {} words", job.run_length)]),
        batch_queries: i32::MAX as u32,
        batch_bytes: (runtime()?.pool_bytes / POOL_PER_QUERY_BYTE).min(MAX_OVERLAP_BATCH_BYTES),
        check: steps.request(Kind::Check, &[], 0)?,
        check_warning: format!(
            "OVERLAP_JOIN does not look for {{count}} of the queries, which have fewer than {} words; lower min_length to find them",
            job.min_length
        ),
        rounds,
        fetch: steps.scatter(Kind::Overlap, &parts)?,
        ..JoinPlan::default()
    })
}

/// `first` runs on each of `parts`, and the `stages` follow.
fn staged(
    planner: &Planner,
    program: &Program,
    parts: &[ScanPart],
    first: Kind,
    stages: &[Kind],
) -> Result<JoinPlan> {
    let lanes = parts.len().clamp(1, MAX_LANES.max(program.options.settings.parallelism)) as u32;
    let steps = Steps { planner, lanes };
    let stage = |kind: &Kind| Ok(Stage { number: *kind as u32, request: steps.request(*kind, &[], 0)? });
    let stages = stages.iter().map(stage).collect::<Result<_>>()?;
    Ok(JoinPlan { fetch: steps.scatter(first, parts)?, stages, lanes, ..JoinPlan::default() })
}

async fn of_duplicates(planner: &Planner, job: &Duplicates, port: &Port) -> Result<JoinPlan> {
    let (program, parts) = reading(&planner.spec, port).await?;
    let method = match job.bands {
        0 => "method: exact".to_string(),
        bands => format!("method: minhash ({bands} bands of {})", job.band_hashes),
    };
    let plan = staged(planner, &program, &passing(planner, parts), Kind::Digest, &duplicates::stages(job))?;
    Ok(JoinPlan { description: described("NEAR_DUPLICATES", &program, [method]), ..plan })
}

async fn of_terms(planner: &Planner, job: &Terms, port: &Port) -> Result<JoinPlan> {
    let (spec, (mut program, mut parts)) = (&planner.spec, reading(&planner.spec, port).await?);
    let needs = terms::Needs::of(spec);
    if needs.dictionary {
        program = terms::with_index(spec, port).await?;
        parts = program.search_parts();
    } else {
        parts = passing(planner, parts);
    }
    let prefix =
        (!job.prefix.is_empty()).then(|| format!("prefix: {}", String::from_utf8_lossy(&job.prefix)));
    let plan = staged(planner, &program, &parts, Kind::CountTerms, &[Kind::SumTerms])?;
    Ok(JoinPlan { description: described("TERMS", &program, prefix), ..plan })
}

pub async fn plan(spec: JoinSpec, port: &Port) -> Result<JoinPlan> {
    output_schema(&[&spec.columns[..], &spec.partners].concat())?;
    let planner = &Planner::new(spec)?;
    match required(planner.spec.job.as_ref().and_then(|job| job.kind.as_ref()))? {
        Job::Matches(_) => of_matches(planner, port).await,
        Job::Overlap(job) => of_overlap(planner, job, port).await,
        Job::Duplicates(job) => of_duplicates(planner, job, port).await,
        Job::Terms(job) => of_terms(planner, job, port).await,
    }
}
