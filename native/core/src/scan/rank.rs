//! The one loop of a top-k. A scan gives it one ranking, and a join one for each of its queries.

use fixedbitset::FixedBitSet;
use lancet_search::Query;
use lancet_search::collect::Top;
use roaring::RoaringTreemap;

use super::filter::{Evaluator, Filter};
use super::program::Program;
use crate::Result;
use crate::base::error::required;
use crate::base::runtime::runtime;
use crate::proto::Slice;
use crate::search::Searcher;
use crate::table::{address, bitmap, bitset, live_rows};

/// The best of the rows that pass `filter`, by the sum of the scores of `calls`.
pub struct Ranking<'a> {
    pub filter: &'a Filter,
    pub calls: &'a [usize],
    pub top: &'a mut Top,
}

/// The slices that are open together take no more than this part of a task's memory.
const HEAT_ONE_IN: usize = 4;

impl Ranking<'_> {
    /// All matches of a wildcard tie, so the first k win and the later slices need not be read.
    fn wants_first_matches(&self, searcher: &Searcher) -> bool {
        let is_wildcard =
            |call: usize| matches!(searcher.searches.calls[call].query.unboosted(), Query::Wildcard(_));
        self.top.breaks_ties()
            && matches!(self.filter, Filter::Search(call) if self.calls == [*call] && is_wildcard(*call))
    }

    /// The most promising slice goes first. Its cut then rules out most of the others unseen.
    async fn run(
        &mut self,
        contest: &Contest<'_>,
        heat: &mut [(Evaluator<'_>, Option<FixedBitSet>)],
        ranked: &mut impl FnMut(usize, &Top) -> Result<()>,
    ) -> Result<()> {
        let ceilings =
            heat.iter().enumerate().map(|(index, (slice, _))| Ok((slice.search.ceiling(self.calls)?, index)));
        let mut order = ceilings.collect::<Result<Vec<_>>>()?;
        order.sort_by(|one, other| other.0.total_cmp(&one.0));
        for (ceiling, index) in order {
            // Warm slices never wait for anything, and a cancelled call stops only where it waits.
            tokio::task::consume_budget().await;
            if (ceiling as f32) < self.top.cut() {
                break;
            }
            let (evaluator, entrants) = &mut heat[index];
            if matches!(self.filter, Filter::Search(call) if !evaluator.search.may_match(*call)) {
                continue;
            }
            let entrants = match entrants {
                Some(entrants) => entrants,
                none => none.insert(contest.entrants(evaluator.search.slice).await?),
            };
            let passed = match self.filter {
                Filter::Search(call) if self.calls == [*call] => {
                    evaluator.search.rank(*call, entrants, self.top).await?
                }
                filter => {
                    let rows = evaluator.rows(filter, true, entrants).await?;
                    let first = address(evaluator.search.slice.fragment, 0);
                    evaluator.search.scorer(self.calls, &rows).await?.rank(first, self.top);
                    rows.count_ones(..)
                }
            };
            evaluator.search.forget();
            ranked(passed, self.top)?;
        }
        Ok(())
    }
}

/// The rows that compete.
#[derive(Clone, Copy)]
pub struct Contest<'a> {
    pub program: &'a Program,
    pub slices: &'a [Slice],
    /// Absent for all live rows.
    pub allowed: Option<&'a RoaringTreemap>,
    /// A filter's comparisons let every row through.
    pub optimistic: bool,
}

impl<'a> Contest<'a> {
    pub fn new(program: &'a Program, slices: &'a [Slice]) -> Self {
        Self { program, slices, allowed: None, optimistic: false }
    }

    async fn evaluator<'s>(&'s self, searcher: &'s Searcher, slice: Slice) -> Result<Evaluator<'s>> {
        Ok(Evaluator {
            program: self.program,
            search: searcher.slice(slice).await?,
            optimistic: self.optimistic,
        })
    }

    async fn entrants(&self, slice: Slice) -> Result<FixedBitSet> {
        let mut rows = live_rows(&self.program.fetcher, slice).await?;
        if let Some(allowed) = self.allowed {
            let own = allowed.bitmaps().filter(|(id, _)| *id == slice.fragment).flat_map(|(_, rows)| rows);
            rows.intersect_with(&bitset(own, rows.len()));
        }
        Ok(rows)
    }

    /// After each slice of a ranking, `ranked` is told how many rows it saw pass the filter.
    pub async fn by_score(
        &self,
        rankings: &mut [Ranking<'_>],
        mut ranked: impl FnMut(usize, &Top) -> Result<()>,
    ) -> Result<()> {
        // A join's program has the searches of a whole batch, and no filter.
        if rankings.len() == 1 && self.program.searcher.searches.calls.len() <= 1 || self.program.has_filter()
        {
            return self.run(&self.program.searcher, rankings, &mut ranked).await;
        }
        let calls: Vec<_> = rankings.iter().map(|own| [&own.filter.calls(), own.calls].concat()).collect();
        for (group, searcher) in Box::pin(self.program.searcher.in_groups(&calls, self.slices)).await? {
            self.run(&searcher, &mut rankings[group], &mut ranked).await?;
        }
        Ok(())
    }

    async fn run(
        &self,
        searcher: &Searcher,
        rankings: &mut [Ranking<'_>],
        ranked: &mut impl FnMut(usize, &Top) -> Result<()>,
    ) -> Result<()> {
        let is_ascending = self.slices.is_sorted_by_key(|slice| (slice.fragment, slice.start));
        if let [only] = rankings
            && is_ascending
            && only.wants_first_matches(searcher)
        {
            for slice in self.slices {
                if !only.top.is_full() {
                    let heat = &mut [(self.evaluator(searcher, *slice).await?, None)];
                    Box::pin(only.run(self, heat, ranked)).await?;
                }
            }
            return Ok(());
        }
        searcher.read_ahead(self.slices).await?;
        let (mut heat, mut room) = (Vec::new(), runtime()?.build_bytes() as usize / HEAT_ONE_IN);
        for (index, slice) in self.slices.iter().enumerate() {
            // Without a join's filter, only a slice that is ranked needs them.
            let entrants = match self.allowed {
                Some(_) => Some(self.entrants(*slice).await?),
                None => None,
            };
            if !entrants.as_ref().is_some_and(FixedBitSet::is_clear) {
                let evaluator = self.evaluator(searcher, *slice).await?;
                let rows = self.program.fetcher.snapshot.size(slice.fragment)?.rows as usize;
                room = evaluator.search.bytes().map_or(0, |bytes| room.saturating_sub(bytes + rows / 8));
                heat.push((evaluator, entrants));
            }
            if room == 0 || index + 1 == self.slices.len() {
                for ranking in rankings.iter_mut() {
                    ranking.run(self, &mut heat, ranked).await?;
                }
                heat.clear();
                room = runtime()?.build_bytes() as usize / HEAT_ONE_IN;
            }
        }
        Ok(())
    }

    /// Gives each vector's top the nearest rows that pass the program's filter. Returns how many passed.
    pub async fn by_distance(&self, vectors: &[&[f32]], tops: &mut [Top]) -> Result<u64> {
        let (program, mut rows) = (self.program, RoaringTreemap::new());
        program.searcher.read_ahead(self.slices).await?;
        for slice in self.slices {
            let entrants = self.entrants(*slice).await?;
            let passed =
                bitmap(&program.evaluator(*slice).await?.rows(&program.filter, true, &entrants).await?);
            rows |= RoaringTreemap::from_bitmaps((!passed.is_empty()).then_some((slice.fragment, passed)));
        }
        required(program.nearest.as_ref())?.rank(&program.fetcher, &rows, vectors, tops).await?;
        Ok(rows.len())
    }
}
