//! MATCH_JOIN: every pair of a row and a rule, for one batch of rules in one part of the table.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int32Array, Int64Array};
use fixedbitset::FixedBitSet;

use super::{Task, wants};
use crate::Result;
use crate::base::error::required;
use crate::base::memory::{Reservation, with_room};
use crate::join::{Asked, Queries, Side, check_words, explanation, fetch};
use crate::proto::Slice;
use crate::search::{Explanation, Searches, SliceSearch, explanations};
use crate::table::{SCORE, address, bitset, live_rows};

/// The column with the number of pairs that a row stands for.
pub const COUNT: &str = "__count";
/// What a pair takes until it is sent, and what the parts of its score do.
const PAIR_BYTES: usize = 128;
const EXPLAINED_PAIR_BYTES: usize = 8 << 10;

/// A column that the result lacks stays empty.
#[derive(Default)]
struct Pairs {
    addresses: Vec<u64>,
    rules: Vec<i32>,
    scores: Vec<f32>,
    counts: Vec<i64>,
    explanations: Vec<Option<Explanation>>,
}

struct Output<'a> {
    task: &'a Task<'a>,
    searches: &'a Searches,
    pairs: Pairs,
    most: usize,
}

impl Output<'_> {
    async fn send(&mut self) -> Result<()> {
        let (Task { spec, fetcher, port, .. }, mut pairs) = (self.task, std::mem::take(&mut self.pairs));
        let (rows, mut added) = (pairs.rules.len(), Vec::<ArrayRef>::new());
        for field in &spec.added {
            added.push(match field.name.as_str() {
                "_query" => Arc::new(Int32Array::from(std::mem::take(&mut pairs.rules))),
                COUNT => Arc::new(Int64Array::from(std::mem::take(&mut pairs.counts))),
                SCORE => Arc::new(Float32Array::from(std::mem::take(&mut pairs.scores))),
                _ => explanations(self.searches, &pairs.explanations, field)?,
            });
        }
        match rows {
            0 => Ok(()),
            _ if spec.columns.is_empty() => fetch::send(spec, added, rows, port).await,
            _ => fetch::emit(fetcher, spec, pairs.addresses.into_iter(), &added, port).await,
        }
    }

    async fn relieve(&mut self) -> Result<()> {
        tokio::task::consume_budget().await;
        if self.pairs.rules.len() >= self.most { self.send().await } else { Ok(()) }
    }

    /// One row that stands for `count` pairs.
    async fn add_counted(&mut self, address: u64, rule: usize, count: u64) -> Result<()> {
        self.pairs.addresses.push(address);
        self.pairs.rules.push(rule as i32);
        self.pairs.counts.push(count as i64);
        self.relieve().await
    }

    async fn add_each(
        &mut self,
        search: &mut SliceSearch<'_>,
        rule: usize,
        call: usize,
        within: &FixedBitSet,
    ) -> Result<()> {
        let (spec, found) = (self.task.spec, search.matching(call, within).await?);
        let mut left = found.ones().map(|row| row as u32);
        loop {
            let (rows, pairs) = (Vec::from_iter(left.by_ref().take(self.most)), &mut self.pairs);
            if rows.is_empty() {
                return Ok(());
            }
            if wants(spec, SCORE) {
                pairs.scores.extend(search.scorer(&[call], &found).await?.scores(&rows));
            }
            if explanation(spec).is_some() {
                pairs.explanations.extend(search.explain(&[call], &rows).await?.into_iter().map(Some));
            }
            pairs.addresses.extend(rows.iter().map(|row| address(search.slice.fragment, *row)));
            pairs.rules.resize(pairs.addresses.len(), rule as i32);
            self.relieve().await?;
        }
    }
}

/// With each rule's call.
async fn open(task: &Task<'_>) -> Result<(Side, Vec<usize>)> {
    let batch = task.batch().await?;
    let queries = Queries::of(task.spec, &batch.queries)?;
    let mut side = required(Side::all(task.spec, &queries, &task.port.metrics).await?.pop())?;
    batch.statistics.iter().try_for_each(|statistics| side.program.searcher.adopt(statistics))?;
    let Asked::Texts(calls) = &side.asked else { return required(None) };
    let calls = calls.clone();
    Ok((side, calls))
}

/// Refuses a bad rule before any row is sent.
pub async fn check(task: &Task<'_>) -> Result<()> {
    check_words(&open(task).await?.0, task.spec).await
}

/// The live rows that pass the filter.
async fn candidates(task: &Task<'_>, slice: Slice) -> Result<FixedBitSet> {
    let mut rows = live_rows(&task.fetcher, slice).await?;
    if let Some(allowed) = &task.allowed {
        let own = allowed.bitmaps().filter(|(id, _)| *id == slice.fragment).flat_map(|(_, rows)| rows);
        rows.intersect_with(&bitset(own, rows.len()));
    }
    Ok(rows)
}

/// What a row of the result stands for.
#[derive(PartialEq)]
enum Grain {
    Pair,
    /// All the pairs of one rule in this part, or of one row.
    Rule,
    Row,
}

pub async fn find(task: &Task<'_>) -> Result<()> {
    let (spec, slices, (side, calls)) = (task.spec, &task.step.slices, open(task).await?);
    let grain = match wants(spec, COUNT) {
        false => Grain::Pair,
        true if spec.columns.is_empty() => Grain::Rule,
        true => Grain::Row,
    };
    let most = task.room / if explanation(spec).is_some() { EXPLAINED_PAIR_BYTES } else { PAIR_BYTES };
    let searcher = &side.program.searcher;
    let mut output =
        Output { task, searches: &searcher.searches, pairs: Pairs::default(), most: most.max(1) };
    let (items, mut by_rule): (Vec<_>, _) =
        (calls.iter().map(|call| vec![*call]).collect(), vec![0; calls.len()]);
    for (rules, group) in searcher.in_groups(&items, slices).await? {
        with_room(|| group.read_ahead(slices)).await?;
        for slice in slices {
            let within = candidates(task, *slice).await?;
            if within.is_clear() {
                continue;
            }
            let mut search = with_room(|| group.slice(*slice)).await?;
            let rows = if grain == Grain::Row { (slice.end - slice.start) as usize } else { 0 };
            let (_held, mut by_row) =
                (Reservation::new(4 * rows, "the rules of each row")?, vec![0_u32; rows]);
            for (rule, call) in rules.clone().map(|rule| (rule, calls[rule])) {
                tokio::task::consume_budget().await;
                match grain {
                    _ if !search.may_match(call) => {}
                    Grain::Pair => output.add_each(&mut search, rule, call, &within).await?,
                    Grain::Rule => by_rule[rule] += search.count(call, &within).await?,
                    Grain::Row => {
                        let found = search.matching(call, &within).await?;
                        found.ones().for_each(|row| by_row[row - slice.start as usize] += 1);
                    }
                }
                search.forget();
            }
            for (row, count) in (slice.start..).zip(by_row).filter(|(_, count)| *count > 0) {
                output.add_counted(address(slice.fragment, row), 0, count.into()).await?;
            }
        }
    }
    for (rule, count) in by_rule.into_iter().enumerate().filter(|(_, count)| *count > 0) {
        output.add_counted(0, rule, count).await?;
    }
    output.send().await
}
