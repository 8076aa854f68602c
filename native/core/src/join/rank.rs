//! Finds each query's best rows in some parts of the table.

use lancet_search::collect::Top;

use super::allowed;
use crate::Result;
use crate::base::error::required;
use crate::proto::join_batch::Query;
use crate::proto::{JoinSpec, ScanPart};
use crate::scan::{Contest, Filter, Measure, Program, Ranking};

pub async fn rank(
    program: &Program,
    measure: &Measure,
    spec: &JoinSpec,
    queries: &[Query],
    parts: &[ScanPart],
) -> Result<Vec<Top>> {
    let mut tops: Vec<_> = queries.iter().map(|_| Top::new(spec.k as usize, false)).collect();
    let allowed = allowed(spec)?;
    let slices: Vec<_> = parts.iter().flat_map(|part| &part.slices).copied().collect();
    let contest = Contest { allowed: allowed.as_ref(), ..Contest::new(program, &slices) };
    let Measure::Score(calls) = measure else {
        let (nearest, vectors) =
            (required(program.nearest.as_ref())?, queries.iter().map(|query| &query.vector[..]));
        vectors.clone().try_for_each(|vector| nearest.check(vector))?;
        contest.by_distance(&vectors.collect::<Vec<_>>(), &mut tops).await?;
        return Ok(tops);
    };
    let filters: Vec<_> = calls.iter().map(|call| Filter::Search(*call)).collect();
    let rankings = filters.iter().zip(calls.chunks(1)).zip(&mut tops);
    let mut rankings: Vec<_> =
        rankings.map(|((filter, calls), top)| Ranking { filter, calls, top }).collect();
    contest.by_score(&mut rankings, |_, _| Ok(())).await?;
    Ok(tops)
}
