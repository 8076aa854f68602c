//! The k best rows by score or by distance, found before any of their other columns are read.

use std::collections::HashMap;

use async_trait::async_trait;
use lancet_search::collect::Top;
use prost::Message;
use roaring::RoaringTreemap;

use super::Collector;
use crate::Result;
use crate::base::error::required;
use crate::base::memory::Reservation;
use crate::proto::{Prepared, ScanPart, ScanSpec, SortKey, Winners};
use crate::scan::prepare::Job;
use crate::scan::program::{Draft, Measure, Output, Program};
use crate::scan::rank::{Contest, Ranking};
use crate::scan::read::{Chosen, Merits};
use crate::scan::sort::{First, WHAT, stored_keys};
use crate::scan::spec::ranking;
use crate::table::{Column, SCORE, address, bitset, selection};

/// A larger top-k is not merged on the driver: each task returns its own best rows.
const MAX_GATHERED_ROWS: usize = 10_000;
/// Each round checks this many times more candidates than the last.
const GROWTH: usize = 8;
/// Past this many candidates, reading the filter's columns in bulk is cheaper.
const MAX_CANDIDATES: usize = 8192;
/// Fetching this many tied rows that cannot win is cheaper than first reading their sort keys.
const SURPLUS_TIED: u64 = 16;

pub struct Ranked {
    pub k: usize,
    pub measure: Measure,
    /// The tie at the cut is kept for a later sort key.
    keep_tie: bool,
    /// The stored columns that order that tie. Empty unless all later sort keys are such.
    tie_keys: Vec<(Column, SortKey)>,
}

pub fn winners(top: &Top) -> Result<Winners> {
    let (scores, addresses) = top.above().iter().copied().unzip();
    let mut tie = Vec::new();
    top.tie().0.serialize_into(&mut tie)?;
    Ok(Winners { addresses, scores, tie, tie_score: top.cut() })
}

pub fn absorb(top: &mut Top, winners: &Winners) -> Result<()> {
    let above = winners.scores.iter().copied().zip(winners.addresses.iter().copied());
    top.absorb(above, RoaringTreemap::deserialize_from(winners.tie.as_slice())?, winners.tie_score);
    Ok(())
}

impl Ranked {
    pub(super) fn of(spec: &ScanSpec, draft: &mut Draft) -> Result<Option<Self>> {
        let Some((k, (kind, by_address))) = spec.limit.zip(ranking(spec)) else { return Ok(None) };
        let tie_keys =
            stored_keys(&spec.order[1..], &draft.snapshot).filter(|_| !by_address).unwrap_or_default();
        Ok(Some(Self { k: k as usize, measure: draft.measure(kind)?, keep_tie: !by_address, tie_keys }))
    }

    /// With no rows yet.
    pub fn top(&self) -> Top {
        Top::new(self.k, self.keep_tie)
    }

    /// For winners that were found elsewhere.
    pub fn prepared(top: &Top) -> Result<Prepared> {
        Ok(Prepared { statistics: None, gathered: Some(winners(top)?.encode_to_vec()) })
    }

    /// Those of the task's part.
    async fn best(&self, program: &Program) -> Result<Top> {
        let mut top = self.top();
        match &self.measure {
            Measure::Score(calls) => top = self.by_score(program, calls).await?,
            Measure::Distance => {
                let (contest, vector) = (
                    Contest::new(program, &program.slices),
                    &required(program.nearest.as_ref())?.request.vector,
                );
                let passed = contest.by_distance(&[vector], std::slice::from_mut(&mut top)).await?;
                program.fetcher.metrics.rows_matched.add(passed);
            }
        }
        self.break_tie(program, &mut top).await.map(|()| top)
    }

    /// Leaves of the tie at the cut only the rows that the later sort keys put first. It reads those keys alone.
    async fn break_tie(&self, program: &Program, top: &mut Top) -> Result<()> {
        let (tie, room) = top.tie();
        if !self.tie_keys.is_empty() && tie.len() > room as u64 + SURPLUS_TIED {
            let mut first = First::new(program, room, &self.tie_keys)?;
            Box::pin(first.offer(selection(tie))).await?;
            top.narrow_tie(first.addresses());
        }
        Ok(())
    }

    async fn by_score(&self, program: &Program, calls: &[usize]) -> Result<Top> {
        let mut candidates = self.k.saturating_mul(GROWTH);
        let compares = program.slices.iter().any(|slice| program.compares(slice.fragment));
        while compares && candidates <= MAX_CANDIDATES {
            if let Some(top) = Box::pin(self.among_best(program, candidates, calls)).await? {
                return Ok(top);
            }
            candidates *= GROWTH;
        }
        let (mut top, mut held) = (self.top(), Reservation::default());
        let rankings = &mut [Ranking { filter: &program.filter, calls, top: &mut top }];
        let contest = Contest::new(program, &program.slices);
        contest
            .by_score(rankings, |rows, top| {
                program.fetcher.metrics.rows_matched.add(rows as u64);
                held.grow_to(top.bytes(), WHAT)
            })
            .await?;
        Ok(top)
    }

    /// Ranks without the comparisons, and applies them to the best `count` only. That is the answer if
    /// it has k rows, or if there were no more.
    async fn among_best(&self, program: &Program, count: usize, calls: &[usize]) -> Result<Option<Top>> {
        let (mut best, mut top) = (Top::new(count, true), self.top());
        let contest = Contest { optimistic: true, ..Contest::new(program, &program.slices) };
        contest
            .by_score(&mut [Ranking { filter: &program.filter, calls, top: &mut best }], |_, _| Ok(()))
            .await?;
        let (addresses, score) = (best.addresses(), best.scores());
        let by_fragment: HashMap<_, _> = addresses.bitmaps().collect();
        let mut passed = 0;
        for slice in &program.slices {
            let Some(rows) = by_fragment.get(&slice.fragment) else { continue };
            let rows = bitset(
                rows.range(slice.start..slice.end),
                program.fetcher.snapshot.size(slice.fragment)?.rows as usize,
            );
            for row in program.evaluator(*slice).await?.rows(&program.filter, true, &rows).await?.ones() {
                let address = address(slice.fragment, row as u32);
                top.offer(score(address), address);
                passed += 1;
            }
            top.settle();
        }
        let complete = top.is_full() || !best.is_full();
        program.fetcher.metrics.rows_matched.add(if complete { passed } else { 0 });
        Ok(complete.then_some(top))
    }
}

#[async_trait]
impl Collector for Ranked {
    fn describe(&self, program: &Program) -> Vec<String> {
        let measure = program.nearest.as_ref().map_or(SCORE.to_string(), ToString::to_string);
        vec![format!("limit: top {} by {measure}{}", self.k, if self.keep_tie { " with ties" } else { "" })]
    }

    fn rows(&self, passing: u64, parts: u64) -> u64 {
        passing.min(parts.saturating_mul(self.k as u64))
    }

    fn parts(&self, program: &Program, _: f64) -> Vec<ScanPart> {
        program.search_parts()
    }

    fn needs_scores(&self) -> bool {
        self.measure != Measure::Distance
    }

    fn is_gathered(&self, program: &Program) -> bool {
        let is_known = |output: &Output| match output {
            Output::Stored(_) | Output::Blob(_) => true,
            Output::Measure(own) => *own == self.measure,
            Output::Predicate(_) | Output::Explanation(..) => false,
        };
        self.k <= MAX_GATHERED_ROWS && program.outputs.iter().all(is_known)
    }

    async fn gather(&self, job: &Job<'_>) -> Result<Option<Vec<u8>>> {
        let measure = if job.scan.program.nearest.is_some() { "distance" } else { "score" };
        let mut top = self.top();
        for part in job.collect(&format!("top {} by {measure}", self.k)).await? {
            absorb(&mut top, &Winners::decode(&part[..])?)?;
        }
        Ok(Some(winners(&top)?.encode_to_vec()))
    }

    async fn collect(&self, program: &Program) -> Result<Vec<u8>> {
        Ok(winners(&self.best(program).await?)?.encode_to_vec())
    }

    async fn choose(&self, program: &Program, gathered: Option<&[u8]>) -> Result<Option<Chosen>> {
        let mut top = self.top();
        match gathered {
            Some(winners) => {
                absorb(&mut top, &Winners::decode(winners)?)?;
                self.break_tie(program, &mut top).await?;
            }
            None => top = self.best(program).await?,
        }
        let merits = Merits { measure: self.measure.clone(), of: Box::new(top.scores()) };
        Ok(Some(Chosen { addresses: top.addresses(), merits: Some(merits) }))
    }
}
