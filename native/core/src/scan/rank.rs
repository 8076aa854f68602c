//! The one loop of a top-k. A scan gives it one ranking, and a join one for each of its queries.

use fixedbitset::FixedBitSet;
use lancet_search::collect::Top;
use roaring::RoaringTreemap;

use super::filter::{Evaluator, Filter};
use super::program::Program;
use crate::Result;
use crate::base::error::required;
use crate::proto::Slice;
use crate::search::Searcher;
use crate::table::{address, bitmap, bitset, live_rows};

/// The best of the rows that pass `filter`, by the sum of the scores of `calls`.
pub struct Ranking<'a> {
    pub filter: &'a Filter,
    pub calls: &'a [usize],
    pub top: &'a mut Top,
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

    async fn entrants(&self, slice: Slice) -> Result<FixedBitSet> {
        let mut rows = live_rows(&self.program.fetcher, slice).await?;
        if let Some(allowed) = self.allowed {
            let own = allowed.bitmaps().filter(|(id, _)| *id == slice.fragment).flat_map(|(_, rows)| rows);
            rows.intersect_with(&bitset(own, rows.len()));
        }
        Ok(rows)
    }

    /// After each slice of a ranking, `ranked` sees the rows that passed its filter.
    pub async fn by_score(
        &self,
        rankings: &mut [Ranking<'_>],
        mut ranked: impl FnMut(&FixedBitSet, &Top) -> Result<()>,
    ) -> Result<()> {
        if rankings.len() == 1 {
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
        ranked: &mut impl FnMut(&FixedBitSet, &Top) -> Result<()>,
    ) -> Result<()> {
        searcher.read_ahead(self.slices).await?;
        for slice in self.slices {
            let entrants = self.entrants(*slice).await?;
            if entrants.is_clear() {
                continue;
            }
            let search = searcher.slice(*slice).await?;
            let mut evaluator = Evaluator { program: self.program, search, optimistic: self.optimistic };
            for Ranking { filter, calls, top } in rankings.iter_mut() {
                // Warm slices never wait for anything, and a cancelled call stops only where it waits.
                tokio::task::consume_budget().await;
                let rows = evaluator.rows(filter, true, &entrants).await?;
                evaluator.search.scorer(calls, &rows).await?.rank(&rows, address(slice.fragment, 0), top);
                evaluator.search.forget();
                ranked(&rows, top)?;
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
