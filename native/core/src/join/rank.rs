//! Finds each query's best rows in some parts of the table, among those that pass its own filter.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use lancet_search::collect::Top;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::condition::Binder;
use super::queries::Queries;
use super::side::Side;
use super::{allowed, ranked_rows};
use crate::Result;
use crate::base::cancel::checkpoint;
use crate::base::error::required;
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;
use crate::proto::{JoinSpec, Outline, ScanPart, Slice};
use crate::scan::{Filter, evaluate};
use crate::table::{Column, Fetcher, Selection, selection};

/// Most filters that exclude rows exclude fewer, so one ranking without the filter serves them.
const SPARE_ROWS: usize = 16;
/// One read of the columns serves so many different filters. Each may take a bit for each row.
const FILTERS_AT_A_TIME: usize = 64;

fn passing(filter: &Filter, columns: &[(&Column, ArrayRef)], rows: usize) -> Result<BooleanArray> {
    checkpoint();
    let truth = evaluate(filter, columns, rows)?;
    Ok(truth.nulls().map_or(truth.values().clone(), |known| truth.values() & known.inner()).into())
}

/// Visits batches of the columns that `filter` compares.
async fn each_batch<'f>(
    fetcher: &Fetcher,
    filter: &'f Filter,
    rows: Selection,
    mut visit: impl FnMut(&[u64], Vec<(&'f Column, ArrayRef)>) -> Result<()>,
) -> Result<()> {
    let columns = filter.columns();
    let mut batches = fetcher.fetch_values(columns.iter().copied().cloned().collect(), rows).await?;
    while let Some(batch) = batches.try_next().await? {
        visit(&batch.addresses, columns.iter().copied().zip(batch.columns).collect())?;
    }
    Ok(())
}

/// The k best of each query's proposed rows that pass its filter. All filters compare the same columns.
async fn among(fetcher: &Fetcher, filters: &[Filter], proposed: &[Top], k: usize) -> Result<Vec<Top>> {
    let (Some(first), mut addresses, mut batches) = (filters.first(), Vec::new(), Vec::new()) else {
        return Ok(Vec::new());
    };
    let wanted = proposed.iter().fold(RoaringTreemap::new(), |all, top| all | top.addresses());
    each_batch(fetcher, first, selection(&wanted), |own, values| {
        addresses.extend_from_slice(own);
        batches.push(values);
        Ok(())
    })
    .await?;
    let mut columns = Vec::new();
    for (index, (column, _)) in batches.first().into_iter().flatten().enumerate() {
        columns
            .push((*column, concat(&batches.iter().map(|own| own[index].1.as_ref()).collect::<Vec<_>>())?));
    }
    let narrowed = |(filter, proposed): (&Filter, &Top)| {
        let (mut top, ranked) = (Top::new(k, false), proposed.ranked());
        if !ranked.is_empty() {
            let rows = ranked.iter().map(|(_, address)| required(addresses.binary_search(address).ok()));
            let rows = UInt32Array::from(rows.map(|row| Ok(row? as u32)).collect::<Result<Vec<_>>>()?);
            let own = columns.iter().map(|(column, values)| Ok((*column, take(values, &rows, None)?)));
            let passed = passing(filter, &own.collect::<Result<Vec<_>>>()?, ranked.len())?;
            passed.values().set_indices().for_each(|row| top.offer(ranked[row].0, ranked[row].1));
            top.settle();
        }
        Ok(top)
    };
    filters.iter().zip(proposed).map(narrowed).collect()
}

/// The rows of `slices` that pass each of one or more filters.
async fn rows_passing(
    fetcher: &Fetcher,
    filters: &[&Filter],
    slices: &[Slice],
) -> Result<Vec<RoaringTreemap>> {
    let mut found = vec![RoaringTreemap::new(); filters.len()];
    for slice in slices {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(slice.start..slice.end);
        each_batch(fetcher, filters[0], vec![(slice.fragment, rows)], |addresses, values| {
            for (filter, found) in filters.iter().zip(&mut found) {
                let passed = passing(filter, &values, addresses.len())?;
                found.extend(passed.values().set_indices().map(|row| addresses[row]));
            }
            Ok(())
        })
        .await?;
    }
    Ok(found)
}

/// Those of `some` queries whose filters are the same stand together.
fn by_filter(queries: &Queries, some: impl Iterator<Item = usize>) -> Result<Vec<Vec<usize>>> {
    let parameters = queries.parameters();
    let fields = parameters.iter().map(|values| SortField::new(values.data_type().clone()));
    let keys = RowConverter::new(fields.collect())?.convert_columns(&parameters)?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    some.for_each(|query| groups.entry(keys.row(query)).or_default().push(query));
    Ok(groups.into_values().collect())
}

async fn under_own_filters(
    side: &Side,
    (condition, queries): (&Outline, &Queries),
    k: usize,
    slices: &[Slice],
    allowed: Option<&RoaringTreemap>,
) -> Result<Vec<Top>> {
    let (fetcher, all): (_, Vec<_>) = (&side.program.fetcher, (0..queries.count).collect());
    let filter =
        |query: &usize| Binder { snapshot: &fetcher.snapshot, queries, query: *query }.filter(condition);
    let filters = all.iter().map(filter).collect::<Result<Vec<_>>>()?;
    let proposed = side.best(&all, k + SPARE_ROWS, slices, allowed).await?;
    let mut tops = among(fetcher, &filters, &proposed, k).await?;
    let short = all.into_iter().filter(|query| !tops[*query].is_full() && proposed[*query].is_full());
    let rows: usize = slices.iter().map(|slice| (slice.end - slice.start) as usize).sum();
    let at_a_time = (runtime()?.build_bytes() as usize / 4 / (rows / 8).max(1)).clamp(1, FILTERS_AT_A_TIME);
    for groups in by_filter(queries, short)?.chunks(at_a_time) {
        let _held = Reservation::new(groups.len() * rows / 8, "the rows that pass a join's filters")?;
        let own: Vec<_> = groups.iter().map(|group| &filters[group[0]]).collect();
        for (group, mut rows) in groups.iter().zip(rows_passing(fetcher, &own, slices).await?) {
            allowed.into_iter().for_each(|allowed| rows &= allowed);
            for (query, top) in group.iter().zip(side.best(group, k, slices, Some(&rows)).await?) {
                tops[*query] = top;
            }
        }
    }
    Ok(tops)
}

/// For each side, each query's.
pub async fn rank(
    sides: &[Side],
    spec: &JoinSpec,
    queries: &Queries,
    parts: &[ScanPart],
) -> Result<Vec<Top>> {
    let (allowed, k, mut tops) = (allowed(spec)?, ranked_rows(spec), Vec::new());
    let slices: Vec<_> = parts.iter().flat_map(|part| &part.slices).copied().collect();
    for side in sides {
        tops.extend(match &spec.condition {
            Some(condition) => {
                under_own_filters(side, (condition, queries), k, &slices, allowed.as_ref()).await?
            }
            None => side.best(&(0..queries.count).collect::<Vec<_>>(), k, &slices, allowed.as_ref()).await?,
        });
    }
    Ok(tops)
}
