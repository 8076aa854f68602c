//! The rows that a batch's queries get, with their measures and ranks.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int32Array};
use lancet_search::collect::Top;

use super::fetch;
use super::side::{Asked, Side};
use crate::Result;
use crate::base::error::required;
use crate::base::port::Port;
use crate::nearest::flipped;
use crate::proto::{Field, Fusion, JoinSpec, ScanPart};
use crate::search::explanations;
use crate::table::{DISTANCE, RELEVANCE, SCORE, fragment_of};

#[derive(Clone, Copy, Default)]
struct Win {
    address: u64,
    query: usize,
    rank: i32,
    score: Option<f32>,
    distance: Option<f32>,
    relevance: f64,
}

/// Best first. The sum is made as HYBRID_SEARCH's plan makes it, so that the two agree on ties.
fn fused(fusion: &Fusion, by_score: &Top, by_distance: &Top) -> Vec<Win> {
    let mut wins = HashMap::<u64, Win>::new();
    for (rank, (merit, address)) in by_distance.ranked().into_iter().enumerate() {
        let relevance = fusion.vector_weight / (rank as f64 + fusion.rrf_k);
        wins.insert(address, Win { address, distance: Some(flipped(merit)), relevance, ..Win::default() });
    }
    for (rank, (score, address)) in by_score.ranked().into_iter().enumerate() {
        let win = wins.entry(address).or_insert(Win { address, ..Win::default() });
        win.score = Some(score);
        win.relevance += fusion.text_weight / (rank as f64 + fusion.rrf_k);
    }
    let mut wins: Vec<_> = wins.into_values().collect();
    wins.sort_unstable_by(|one, other| {
        (other.relevance as f32).total_cmp(&(one.relevance as f32)).then(one.address.cmp(&other.address))
    });
    wins
}

/// By ascending address. `tops` has each query's, for each side.
fn wins(spec: &JoinSpec, tops: &[Top]) -> Vec<Win> {
    let (count, mut wins) = (tops.len() / (1 + usize::from(spec.fusion.is_some())), Vec::new());
    let alone = |(merit, address)| match spec.search {
        Some(_) => Win { address, score: Some(merit), ..Win::default() },
        None => Win { address, distance: Some(flipped(merit)), ..Win::default() },
    };
    for query in 0..count {
        let own = match &spec.fusion {
            Some(fusion) => fused(fusion, &tops[query], &tops[count + query]),
            None => tops[query].ranked().into_iter().map(alone).collect(),
        };
        wins.extend(own.into_iter().zip(1..=spec.k as i32).map(|(win, rank)| Win { query, rank, ..win }));
    }
    wins.sort_unstable_by_key(|win| win.address);
    wins
}

async fn explained(side: &Side, wins: &[Win], parts: &[ScanPart], field: &Field) -> Result<ArrayRef> {
    let Asked::Texts(calls) = &side.asked else { return required(None) };
    let slices: Vec<_> = parts.iter().flat_map(|part| &part.slices).copied().collect();
    let (items, mut rows): (Vec<_>, _) =
        (calls.iter().map(|call| vec![*call]).collect(), vec![None; wins.len()]);
    for (queries, searcher) in side.program.searcher.in_groups(&items, &slices).await? {
        for slice in &slices {
            let first = |row: u32| {
                wins.partition_point(|win| {
                    (fragment_of(win.address), win.address as u32) < (slice.fragment, row)
                })
            };
            let mut own: Vec<_> = (first(slice.start)..first(slice.end)).collect();
            own.retain(|win| wins[*win].score.is_some() && queries.contains(&wins[*win].query));
            if own.is_empty() {
                continue;
            }
            own.sort_by_key(|win| wins[*win].query);
            let mut search = searcher.slice(*slice).await?;
            for own in own.chunk_by(|one, other| wins[*one].query == wins[*other].query).collect::<Vec<_>>() {
                let offsets: Vec<_> = own.iter().map(|win| wins[*win].address as u32).collect();
                let found = search.explain(&items[wins[own[0]].query], &offsets).await?;
                own.iter().zip(found).for_each(|(win, explanation)| rows[*win] = Some(explanation));
            }
        }
    }
    explanations(&side.program.searcher.searches, &rows, field)
}

/// The added column with the parts of the score, if the engine wants them.
pub fn explanation(spec: &JoinSpec) -> Option<&Field> {
    spec.added.iter().find(|field| field.name == "parts")
}

/// Sends the winners. `side` is the first.
pub async fn emit(side: &Side, spec: &JoinSpec, tops: &[Top], parts: &[ScanPart], port: &Port) -> Result<()> {
    let wins = &wins(spec, tops);
    let measure = |of: fn(&Win) -> Option<f32>| Arc::new(wins.iter().map(of).collect::<Float32Array>());
    let number = |of: fn(&Win) -> i32| Arc::new(Int32Array::from_iter_values(wins.iter().map(of)));
    let mut columns = Vec::<ArrayRef>::new();
    for field in &spec.added {
        columns.push(match field.name.as_str() {
            "_query" => number(|win| win.query as i32),
            "_rank" => number(|win| win.rank),
            SCORE => measure(|win| win.score),
            DISTANCE => measure(|win| win.distance),
            RELEVANCE => measure(|win| Some(win.relevance as f32)),
            _ => Box::pin(explained(side, wins, parts, field)).await?,
        });
    }
    fetch::emit(&side.program.fetcher, spec, wins.iter().map(|win| win.address), &columns, port).await
}
