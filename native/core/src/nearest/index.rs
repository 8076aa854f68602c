//! Asks one segment of a vector index for candidates.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array, UInt8Array};
use arrow::datatypes::UInt64Type;
use futures::{StreamExt, TryStreamExt, stream};
use lance_linalg::distance::DistanceType;
use lance_select::{RowAddrMask, RowAddrTreeMap};
use roaring::RoaringTreemap;

use super::Nearest;
use super::flat::Probe;
use crate::base::cache::Key;
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::segment::{Coverage, Covering, trusted_segments};
use crate::table::indexes::FlatReader;
use crate::table::indexes::vector::{distance_of, partitions};
use crate::table::{Column, Fetcher, Snapshot, StableIds};
use crate::{Error, Result, proto};

/// Queries of a batch that are asked at once, so that their reads overlap.
const CONCURRENT_QUERIES: usize = 4;

/// Without `nprobes`, a search looks at no fewer rows than a partition of Lance's default size holds.
const LEAST_PROBED_ROWS: u64 = 8192;

/// The distance of the column's first index that suits the search, and what that index covers.
pub async fn coverage(
    snapshot: &Snapshot,
    column: &Column,
    request: &proto::Nearest,
) -> Result<(Option<&'static str>, Arc<Coverage>)> {
    let indexes = trusted_segments(snapshot).await?;
    let suitable = indexes.iter().filter(|segment| {
        let suits = |own: &str| request.distance_type.as_ref().is_none_or(|wanted| wanted == own);
        segment.keyed_field() == column.id && distance_of(segment).is_some_and(suits)
    });
    let first = suitable.clone().min_by_key(|segment| &segment.name);
    if let Some((one, other)) =
        first.zip(suitable.clone().find(|other| distance_of(other) != first.and_then(distance_of)))
    {
        return Err(Error::invalid(format!(
            "the indexes '{}' and '{}' of '{column}' have different distances; choose one with distance_type",
            one.name, other.name
        )));
    }
    let name = first.map(|segment| &segment.name).filter(|_| !request.bypass_index);
    let find = || async {
        let mut coverage = Coverage::default();
        coverage.index_name = name.cloned();
        let broken = snapshot.last_broken_remap().await?;
        for segment in indexes.iter().filter(|segment| Some(&segment.name) == name) {
            if broken.is_none_or(|version| segment.dataset_version > version) {
                coverage.add(snapshot, Covering::new(snapshot, segment.clone()).await?)?;
            }
        }
        Ok(coverage)
    };
    let coverage = runtime()?.cache.load(Key::of((snapshot.key, name)), &Metrics::default(), find).await?;
    Ok((first.and_then(distance_of), coverage))
}

/// `rows` as the index knows them.
fn mask(rows: &RoaringTreemap, stable: Option<&StableIds>) -> RowAddrMask {
    let mut ids = RowAddrTreeMap::new();
    match stable {
        Some(stable) => {
            ids.extend(stable.0.iter().filter(|(_, address)| rows.contains(*address)).map(|(id, _)| *id))
        }
        None => rows.bitmaps().for_each(|(fragment, rows)| ids.insert_bitmap(fragment, rows.clone())),
    }
    RowAddrMask::from_allowed(ids)
}

/// For each query, the addresses of up to `count` of `rows`. A doubled entry may give one twice.
pub async fn propose(
    nearest: &Nearest,
    fetcher: &Fetcher,
    segment: usize,
    rows: &RoaringTreemap,
    queries: &[&[f32]],
    count: usize,
) -> Result<Vec<Vec<u64>>> {
    let (snapshot, metrics) = (&fetcher.snapshot, &fetcher.metrics);
    let segment = &nearest.source.coverage.segments[segment];
    metrics.segments_searched.add(1);
    let stable = match snapshot.has_stable_row_ids() {
        true => Some(
            runtime()?
                .cache
                .load(segment.key, metrics, || snapshot.stable_ids(&segment.fragments, metrics))
                .await?,
        ),
        false => None,
    };
    let column = nearest.source.column.lance_path();
    let naming = |error: Error| error.context(format!("cannot search _indices/{}", segment.metadata.uuid));
    let stable = stable.as_deref();
    let address = |id: u64| {
        stable.map_or(Some(id), |stable| stable.address(id)).filter(|address| rows.contains(*address))
    };
    // Without `nprobes`, Lance decides for each query how far to look.
    if let Some(nprobes) = nearest.request.nprobes
        && let Some(reader) = FlatReader::open(snapshot, &column, &segment.metadata).await.map_err(naming)?
    {
        let probe = Probe { nearest, segment, reader, nprobes: nprobes as usize, metrics };
        return probe.propose(queries, count, address).await.map_err(naming);
    }
    let partitions = partitions(snapshot, &column, &segment.metadata).await.map_err(naming)? as u64;
    let least_probes = (partitions * LEAST_PROBED_ROWS).div_ceil(nearest.source.coverage.covered_rows.max(1));
    let probing = Probing { count, least_probes: least_probes.clamp(1, partitions.max(1)) as usize };
    let mask = &mask(rows, stable);
    let ask = |query: usize| async move {
        let ids = ask(nearest, fetcher, segment, mask, queries[query], probing).await.map_err(naming)?;
        Ok::<_, Error>(ids.into_iter().filter_map(address).collect())
    };
    stream::iter(0..queries.len()).map(ask).buffered(CONCURRENT_QUERIES).try_collect().await
}

#[derive(Clone, Copy)]
struct Probing {
    count: usize,
    least_probes: usize,
}

async fn ask(
    nearest: &Nearest,
    fetcher: &Fetcher,
    segment: &Covering,
    mask: &RowAddrMask,
    query: &[f32],
    Probing { count, least_probes }: Probing,
) -> Result<Vec<u64>> {
    let key: ArrayRef = match nearest.distance {
        DistanceType::Cosine if query.iter().all(|value| *value == 0.0) => return Ok(Vec::new()),
        DistanceType::Hamming => {
            Arc::new(UInt8Array::from_iter_values(query.iter().map(|value| *value as u8)))
        }
        _ => Arc::new(Float32Array::from(query.to_vec())),
    };
    let request = &nearest.request;
    let mut scanner = fetcher.unrestricted_scanner();
    scanner.nearest(&nearest.source.column.lance_path(), &key, count)?.distance_metric(nearest.distance);
    scanner
        .with_index_segments(vec![segment.metadata.uuid])?
        .prefilter(true)
        .with_row_id_prefilter(mask.clone());
    scanner.distance_range(request.lower_bound, request.upper_bound).target_parallelism(1);
    match request.nprobes {
        Some(nprobes) => scanner.nprobes(nprobes as usize),
        None => scanner.minimum_nprobes(least_probes),
    };
    if let Some(ef) = request.ef {
        scanner.ef(count.max(ef as usize));
    }
    let found =
        scanner.disable_scoring_autoprojection().empty_project()?.with_row_id().try_into_batch().await?;
    let ids = found.column_by_name(lance_core::ROW_ID).and_then(|ids| ids.as_primitive_opt::<UInt64Type>());
    Ok(required(ids)?.values().to_vec())
}
