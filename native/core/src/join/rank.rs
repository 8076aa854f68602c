//! Finds each query's best rows in some parts of the table.

use roaring::RoaringTreemap;

use super::allowed;
use crate::Result;
use crate::error::required;
use crate::proto::join_batch::Query;
use crate::proto::{JoinSpec, ScanPart};
use crate::scan::{Measure, Program, Shape, bitmap, bitset, live_rows};
use crate::search::Top;

pub async fn rank(
    program: &Program,
    spec: &JoinSpec,
    queries: &[Query],
    parts: &[ScanPart],
) -> Result<Vec<Top>> {
    let Shape::Ranked { k, measure, .. } = &program.shape else { return required(None) };
    let mut tops: Vec<_> = queries.iter().map(|_| Top::new(*k, false)).collect();
    let allowed = allowed(spec)?;
    let mut with_vectors = RoaringTreemap::new();
    let slices: Vec<_> = parts.iter().flat_map(|part| &part.slices).copied().collect();
    program.searcher.read_ahead(&slices).await?;
    for slice in &slices {
        let mut rows = live_rows(&program.fetcher, *slice).await?;
        if let Some(allowed) = &allowed {
            let own = allowed.bitmaps().filter(|(id, _)| *id == slice.fragment).flat_map(|(_, rows)| rows);
            rows.intersect_with(&bitset(own, rows.len()));
        }
        match measure {
            _ if rows.is_clear() => {}
            Measure::Distance => {
                with_vectors |= RoaringTreemap::from_bitmaps([(slice.fragment, bitmap(&rows))])
            }
            Measure::Score(leaves) => {
                let mut search = program.searcher.slice(*slice).await?;
                for (leaf, top) in leaves.iter().zip(&mut tops) {
                    tokio::task::consume_budget().await;
                    search.rank(*leaf, &rows, top).await?;
                }
            }
        }
    }
    if let Some(nearest) = &program.nearest {
        let vectors: Vec<_> = queries.iter().map(|query| query.vector.as_slice()).collect();
        vectors.iter().try_for_each(|vector| nearest.check(vector))?;
        nearest.rank(&program.fetcher, &with_vectors, &vectors, &mut tops).await?;
    }
    Ok(tops)
}
