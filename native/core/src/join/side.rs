//! One of a join's two kinds of search, for a batch of queries.

use std::sync::Arc;

use lancet_search::collect::Top;
use roaring::RoaringTreemap;

use super::queries::Queries;
use crate::Result;
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::proto::{JoinSpec, Search, Slice};
use crate::scan::{Contest, Draft, Filter, Program, Ranking, ReadOptions};
use crate::table::Snapshot;

pub enum Asked {
    /// Each query's call.
    Texts(Vec<usize>),
    Vectors(Vec<Option<Vec<f32>>>),
}

pub struct Side {
    pub program: Program,
    pub asked: Asked,
}

/// A bad query string must be told from the thousand beside it.
fn add_text(draft: &mut Draft, function: &str, search: &Search, text: &[u8]) -> Result<usize> {
    let call = draft.searches.add(&Search { query: Some(text.to_vec()), ..search.clone() });
    call.map_err(|error| error.context(format!("{function}, for '{:.200}'", String::from_utf8_lossy(text))))
}

impl Side {
    /// One or two. That of the text comes first.
    pub async fn all(spec: &JoinSpec, queries: &Queries, metrics: &Arc<Metrics>) -> Result<Vec<Self>> {
        let (snapshot, mut drafts) = (Snapshot::open(required(spec.table.as_ref())?).await?, Vec::new());
        if let Some(search) = &spec.search {
            let mut draft = Draft::new(snapshot.clone());
            let function = if spec.job.is_some() { "MATCH_JOIN" } else { "SEARCH_JOIN" };
            let calls = queries
                .texts(search.query())?
                .into_iter()
                .map(|text| add_text(&mut draft, function, search, text));
            drafts.push((Asked::Texts(calls.collect::<Result<_>>()?), draft));
        }
        if let Some(nearest) = &spec.nearest {
            let draft = Draft { nearest: Some(nearest.clone()), ..Draft::new(snapshot) };
            drafts.push((Asked::Vectors(queries.vectors(&nearest.vector)?), draft));
        }
        let mut sides = Vec::new();
        for (asked, draft) in drafts {
            let options = ReadOptions::of(&Default::default(), spec.settings.as_ref())?;
            sides.push(Self { program: draft.finish(options, metrics).await?, asked });
        }
        required(Some(sides).filter(|sides| !sides.is_empty()))
    }

    /// The k best rows of `slices` for each of these queries.
    pub async fn best(
        &self,
        queries: &[usize],
        k: usize,
        slices: &[Slice],
        allowed: Option<&RoaringTreemap>,
    ) -> Result<Vec<Top>> {
        let contest = Contest { allowed, ..Contest::new(&self.program, slices) };
        let blank = |count: usize| -> Vec<_> { (0..count).map(|_| Top::new(k, false)).collect() };
        match &self.asked {
            Asked::Texts(calls) => {
                let (calls, mut tops): (Vec<_>, _) =
                    (queries.iter().map(|query| calls[*query]).collect(), blank(queries.len()));
                let filters: Vec<_> = calls.iter().map(|call| Filter::Search(*call)).collect();
                let rankings = filters.iter().zip(calls.chunks(1)).zip(&mut tops);
                let mut rankings: Vec<_> =
                    rankings.map(|((filter, calls), top)| Ranking { filter, calls, top }).collect();
                contest.by_score(&mut rankings, |_, _| Ok(())).await?;
                Ok(tops)
            }
            Asked::Vectors(vectors) => {
                let nearest = required(self.program.nearest.as_ref())?;
                let present: Vec<_> = queries.iter().filter_map(|query| vectors[*query].as_deref()).collect();
                present.iter().try_for_each(|vector| nearest.check(vector))?;
                let mut tops = blank(present.len());
                if !present.is_empty() {
                    contest.by_distance(&present, &mut tops).await?;
                }
                let mut tops = tops.into_iter();
                let top = |query: &usize| {
                    vectors[*query].as_ref().and_then(|_| tops.next()).unwrap_or(Top::new(k, false))
                };
                Ok(queries.iter().map(top).collect())
            }
        }
    }
}
