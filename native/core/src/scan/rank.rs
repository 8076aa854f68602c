//! Finds a part's best rows, before any of their other columns are read.

use std::collections::{BinaryHeap, HashMap};

use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::comparison::comparable;
use super::program::{Measure, Program};
use super::{bitmap, bitset, live_rows};
use crate::Result;
use crate::error::required;
use crate::proto::SortKey;
use crate::search::{Scorer, Top};
use crate::table::{Column, address};
use crate::types::layout;

/// Each round checks this many times more candidates than the last.
const GROWTH: usize = 8;
/// Past this many candidates, reading the filter's columns in bulk is cheaper.
const MAX_CANDIDATES: usize = 8192;

pub async fn best(program: &Program, k: usize, measure: &Measure, keep_tie: bool) -> Result<Top> {
    program.searcher.read_ahead(&program.slices).await?;
    if let Measure::Score(leaves) = measure {
        return by_score(program, k, leaves, keep_tie).await;
    }
    let mut rows = RoaringTreemap::new();
    for slice in &program.slices {
        rows |= RoaringTreemap::from_bitmaps([(slice.fragment, bitmap(&program.select(*slice).await?.1))]);
    }
    let (nearest, mut top) = (required(program.nearest.as_ref())?, Top::new(k, keep_tie));
    nearest.rank(&program.fetcher, &rows, &[&nearest.request.vector], std::slice::from_mut(&mut top)).await?;
    Ok(top)
}

async fn by_score(program: &Program, k: usize, leaves: &[usize], keep_tie: bool) -> Result<Top> {
    let mut candidates = k.saturating_mul(GROWTH);
    while !program.filter.comparisons().is_empty() && candidates <= MAX_CANDIDATES {
        if let Some(top) = among_best(program, candidates, Top::new(k, keep_tie), leaves).await? {
            return Ok(top);
        }
        candidates *= GROWTH;
    }
    let mut top = Top::new(k, keep_tie);
    for slice in &program.slices {
        let (mut evaluator, rows) = program.select(*slice).await?;
        Scorer::new(&mut evaluator.search, leaves, &rows).await?.rank(&rows, &mut top);
    }
    Ok(top)
}

/// Ranks without the comparisons, and applies them to the best `count` only. That is the answer if
/// it fills `top`, or if there were no more rows.
async fn among_best(program: &Program, count: usize, mut top: Top, leaves: &[usize]) -> Result<Option<Top>> {
    let mut best = Top::new(count, true);
    for slice in &program.slices {
        let mut evaluator = program.evaluator(*slice).await?;
        evaluator.optimistic = true;
        let rows = evaluator.rows(&program.filter, true, &live_rows(&program.fetcher, *slice).await?).await?;
        Scorer::new(&mut evaluator.search, leaves, &rows).await?.rank(&rows, &mut best);
    }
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

pub async fn by_columns(program: &Program, k: usize, keys: &[(Column, SortKey)]) -> Result<RoaringTreemap> {
    let sort_field = |(column, key): &(Column, SortKey)| {
        let data_type =
            comparable(&arrow::array::new_empty_array(&layout(&column.leaf)?))?.data_type().clone();
        Ok(SortField::new_with_options(
            data_type,
            SortOptions { descending: key.descending, nulls_first: key.nulls_first },
        ))
    };
    let converter = RowConverter::new(keys.iter().map(sort_field).collect::<Result<_>>()?)?;
    let roots: Vec<_> = keys.iter().map(|(column, _)| column.root.clone()).collect();
    let mut first = BinaryHeap::<(Vec<u8>, u64)>::new();
    for slice in &program.slices {
        let (_, rows) = program.select(*slice).await?;
        let mut batches = program.fetcher.fetch(&roots, vec![(slice.fragment, bitmap(&rows))]).await?;
        while let Some(batch) = batches.try_next().await? {
            let values =
                keys.iter().zip(&batch.columns).map(|((column, _), root)| comparable(&column.values(root)?));
            for (row, address) in
                converter.convert_columns(&values.collect::<Result<Vec<_>>>()?)?.iter().zip(&batch.addresses)
            {
                if first.len() < k || first.peek().is_some_and(|(last, _)| row.data() < last.as_slice()) {
                    first.push((row.data().to_vec(), *address));
                }
                if first.len() > k {
                    first.pop();
                }
            }
        }
    }
    Ok(first.into_iter().map(|(_, address)| address).collect())
}
