//! The search join: the best rows of a table for each of many queries.
//!
//! Queries travel in batches. A batch has a [`Side`] for its texts or its vectors, or both. Its searches share
//! their statistics and postings, and it goes through the steps of a ranked scan: count, rank and fetch.

mod condition;
pub mod fetch;
mod plan;
mod queries;
mod rank;
mod side;
mod wins;

use lancet_search::collect::Top;
use prost::Message;
use roaring::RoaringTreemap;

pub use self::plan::{BATCH_BYTES, Planner, plan, texts_in_a_batch};
pub use self::queries::Queries;
pub use self::side::{Asked, Side};
pub use self::wins::explanation;
use crate::base::cache::Key;
use crate::base::error::required;
use crate::base::memory::with_room;
use crate::base::port::Port;
use crate::proto::join_batch::Share;
use crate::proto::join_step::Kind;
use crate::proto::{Empty, JoinBatch, JoinSpec, JoinStep, Winners, reply};
use crate::scan;
use crate::search::refuse_lost_words;
use crate::types::Records;
use crate::{Error, Result};

/// How many rows each side ranks for a query.
fn ranked_rows(spec: &JoinSpec) -> usize {
    spec.fusion.map_or(spec.k, |fusion| fusion.candidates) as usize
}

/// Refuses a batch with a word that can never be found. It runs once for each batch.
pub async fn check_words(Side { program, .. }: &Side, spec: &JoinSpec) -> Result<()> {
    refuse_lost_words(&program.fetcher.snapshot, &spec.table_name, &program.searcher.searches).await
}

fn serialised(rows: &RoaringTreemap) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rows.serialized_size());
    rows.serialize_into(&mut bytes)?;
    Ok(bytes)
}

/// The rows that pass the join's filter, if it has one.
pub fn allowed(spec: &JoinSpec) -> Result<Option<RoaringTreemap>> {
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

/// The best of each ranking, among those of all the lists.
fn merged<'a>(spec: &JoinSpec, lists: impl Iterator<Item = &'a Vec<Winners>>) -> Result<Vec<Top>> {
    let mut tops = Vec::new();
    for list in lists {
        tops.resize_with(list.len(), || Top::new(ranked_rows(spec), false));
        tops.iter_mut().zip(list).try_for_each(|(top, winners)| scan::absorb(top, winners))?;
    }
    Ok(tops)
}

fn winners(tops: &[Top]) -> Result<Vec<Winners>> {
    tops.iter().map(scan::winners).collect()
}

pub async fn step(step: JoinStep, port: &Port) -> Result<reply::Kind> {
    let mut batch = JoinBatch::decode(port.receive().await?.as_slice())?;
    let spec = required(step.spec.as_ref())?;
    let (queries, fingerprint) = (Queries::of(spec, &batch.queries)?, Key::of(&batch.queries).0 as u64);
    let open = || async {
        let mut sides = Side::all(spec, &queries, &port.metrics).await?;
        batch.statistics.iter().try_for_each(|statistics| sides[0].program.searcher.adopt(statistics))?;
        Result::Ok(sides)
    };
    let mut share = Share { fingerprint, ..Share::default() };
    match step.kind() {
        Kind::Count => {
            let slices = &required(step.parts.first())?.slices;
            let count = || async { open().await?[0].program.searcher.statistics(slices).await };
            share.statistics = Some(with_room(count).await?);
        }
        Kind::Rank => {
            let search = || async { rank::rank(&open().await?, spec, &queries, &step.parts).await };
            share.winners = winners(&with_room(search).await?)?;
        }
        Kind::Merge => {
            let shares = std::mem::take(&mut batch.shares);
            if shares.iter().any(|share| share.fingerprint != fingerprint) {
                return Err(Error::conflict(
                    "the queries changed while they were searched; store them in a table first",
                ));
            }
            if spec.search.is_some() && batch.statistics.is_none() {
                let counts = shares.into_iter().filter_map(|share| share.statistics).collect();
                let text = &open().await?[0];
                check_words(text, spec).await?;
                batch.statistics = Some(text.program.searcher.combine(counts));
            } else {
                batch.winners = winners(&merged(spec, shares.iter().map(|share| &share.winners))?)?;
                if wins::explanation(spec).is_none() {
                    (batch.statistics, batch.queries) = (None, Vec::new());
                }
            }
            return Ok(reply::Kind::Opaque(batch.encode_to_vec()));
        }
        Kind::Fetch => {
            let tops = merged(spec, std::iter::once(&batch.winners))?;
            wins::emit(&open().await?[0], spec, &tops, &step.parts, port).await?;
            return Ok(reply::Kind::Done(Empty {}));
        }
        Kind::Whole => {
            let search = || async {
                let mut sides = open().await?;
                if spec.search.is_some() {
                    check_words(&sides[0], spec).await?;
                    sides[0].program.searcher.count_all(&step.parts).await?;
                }
                Ok((rank::rank(&sides, spec, &queries, &step.parts).await?, sides))
            };
            let (tops, sides) = with_room(search).await?;
            wins::emit(&sides[0], spec, &tops, &step.parts, port).await?;
            return Ok(reply::Kind::Done(Empty {}));
        }
        Kind::Unspecified => return required(None),
    }
    Ok(reply::Kind::Opaque(JoinBatch { shares: vec![share], ..JoinBatch::default() }.encode_to_vec()))
}
