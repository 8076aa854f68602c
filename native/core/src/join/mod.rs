//! The search join: the best rows of a table for each of many queries.
//!
//! Queries travel in batches. A batch is one [`Program`], whose searches share their statistics and
//! postings, and it goes through the steps of a ranked scan: count, rank and fetch.

mod fetch;
mod plan;
mod rank;

use std::sync::Arc;

use lancet_search::collect::Top;
use prost::Message;
use roaring::RoaringTreemap;

pub use self::plan::plan;
use crate::base::cache::Key;
use crate::base::error::required;
use crate::base::memory::with_room;
use crate::base::metrics::Metrics;
use crate::base::port::Port;
use crate::proto::join_batch::{Query, Share};
use crate::proto::join_step::Kind;
use crate::proto::{Empty, JoinBatch, JoinSpec, JoinStep, Search, Winners, reply};
use crate::scan::{self, Draft, Measure, Program, ReadOptions};
use crate::search::refuse_lost_words;
use crate::table::Snapshot;
use crate::types::Records;
use crate::{Error, Result};

/// A program with all of `queries`, and what it ranks by. A score's calls are in their order.
async fn program(spec: &JoinSpec, queries: &[Query], metrics: &Arc<Metrics>) -> Result<(Program, Measure)> {
    let mut draft = Draft::new(Snapshot::open(required(spec.table.as_ref())?).await?);
    let measure = match &spec.search {
        Some(search) => {
            let add = |query: &Query| {
                draft.searches.add(&Search { query: Some(query.text.clone()), ..search.clone() })
            };
            Measure::Score(queries.iter().map(add).collect::<Result<_>>()?)
        }
        None => {
            draft.nearest = Some(required(spec.nearest.clone())?);
            Measure::Distance
        }
    };
    Ok((draft.finish(ReadOptions::of(&Default::default(), spec.settings.as_ref())?, metrics).await?, measure))
}

/// Refuses a batch with a word that can never be found. It runs once for each batch.
async fn check_words(program: &Program, spec: &JoinSpec, queries: &[Query]) -> Result<()> {
    let texts: Vec<_> = queries.iter().map(|query| query.text.as_slice()).collect();
    for column in spec.search.iter().flat_map(|search| &search.columns) {
        let path = required(column.path.as_ref())?;
        refuse_lost_words(&program.fetcher.snapshot, &spec.table_name, path, &texts).await?;
    }
    Ok(())
}

fn serialised(rows: &RoaringTreemap) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes)?;
    Ok(bytes)
}

/// The rows that pass the join's filter, if it has one.
fn allowed(spec: &JoinSpec) -> Result<Option<RoaringTreemap>> {
    let mut rows = RoaringTreemap::new();
    for bytes in &spec.allowed {
        rows |= RoaringTreemap::deserialize_from(bytes.as_slice())?;
    }
    Ok(spec.filtered.then_some(rows))
}

/// Turns the addresses that it is fed into a bitmap for [`JoinSpec::allowed`].
pub async fn collect_addresses(port: &Port) -> Result<Vec<u8>> {
    let mut rows = RoaringTreemap::new();
    loop {
        let buffer = port.receive().await?;
        if buffer.is_empty() {
            rows.optimize();
            return serialised(&rows);
        }
        rows.extend(Records::parse(&buffer)?.deleted);
    }
}

fn fingerprint(queries: &[Query]) -> u64 {
    Key::of(queries.iter().map(Message::encode_to_vec).collect::<Vec<_>>()).0 as u64
}

/// The best k of each query, among those of all the lists.
fn merged<'a>(
    spec: &JoinSpec,
    queries: usize,
    lists: impl Iterator<Item = &'a Vec<Winners>>,
) -> Result<Vec<Top>> {
    let mut tops: Vec<_> = (0..queries).map(|_| Top::new(spec.k as usize, false)).collect();
    for list in lists {
        tops.iter_mut().zip(list).try_for_each(|(top, winners)| scan::absorb(top, winners))?;
    }
    Ok(tops)
}

fn winners(tops: &[Top]) -> Result<Vec<Winners>> {
    tops.iter().map(scan::winners).collect()
}

pub async fn step(step: JoinStep, port: &Port) -> Result<reply::Kind> {
    let mut batch = JoinBatch::decode(port.receive().await?.as_slice())?;
    let (spec, queries) = (required(step.spec.as_ref())?, &batch.queries);
    let open = || program(spec, queries, &port.metrics);
    let mut share = Share::default();
    match step.kind() {
        Kind::Count => {
            let slices = &required(step.parts.first())?.slices;
            share.statistics =
                Some(with_room(|| async { open().await?.0.searcher.statistics(slices).await }).await?);
        }
        Kind::Rank => {
            let search = || async {
                let (mut program, measure) = open().await?;
                batch.statistics.iter().try_for_each(|statistics| program.searcher.adopt(statistics))?;
                rank::rank(&program, &measure, spec, queries, &step.parts).await
            };
            share.winners = winners(&with_room(search).await?)?;
        }
        Kind::Merge => {
            let (shares, own) = (std::mem::take(&mut batch.shares), fingerprint(queries));
            if shares.iter().any(|share| share.fingerprint != own) {
                return Err(Error::conflict(
                    "the queries changed while they were searched; store them in a table first",
                ));
            }
            if spec.search.is_some() && batch.statistics.is_none() {
                let counts = shares.into_iter().filter_map(|share| share.statistics).collect();
                let (program, _) = open().await?;
                check_words(&program, spec, queries).await?;
                batch.statistics = Some(program.searcher.combine(counts));
            } else {
                batch.winners =
                    winners(&merged(spec, queries.len(), shares.iter().map(|share| &share.winners))?)?;
                (batch.statistics, batch.queries) = (None, Vec::new());
            }
            return Ok(reply::Kind::Opaque(batch.encode_to_vec()));
        }
        Kind::Fetch => {
            let tops = merged(spec, batch.winners.len(), std::iter::once(&batch.winners))?;
            let (program, measure) = open().await?;
            fetch::emit(&program, &measure, spec, &tops, port).await?;
            return Ok(reply::Kind::Done(Empty {}));
        }
        Kind::Whole => {
            let search = || async {
                let (mut program, measure) = open().await?;
                check_words(&program, spec, queries).await?;
                if spec.search.is_some() {
                    program.searcher.count_all(&step.parts).await?;
                }
                Ok((rank::rank(&program, &measure, spec, queries, &step.parts).await?, program, measure))
            };
            let (tops, program, measure) = with_room(search).await?;
            fetch::emit(&program, &measure, spec, &tops, port).await?;
            return Ok(reply::Kind::Done(Empty {}));
        }
        Kind::Unspecified => return required(None),
    }
    share.fingerprint = fingerprint(queries);
    Ok(reply::Kind::Opaque(JoinBatch { shares: vec![share], ..JoinBatch::default() }.encode_to_vec()))
}
