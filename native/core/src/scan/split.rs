//! Cuts a table into the parts that tasks read.

use std::collections::BTreeMap;

use super::program::Program;
use crate::base::cache::Key;
use crate::base::settings::Settings;
use crate::proto::sql_type::Kind;
use crate::proto::{Field, ScanPart, Slice};
use crate::table::{FragmentSize, Snapshot};

/// Less than this is not worth a task of its own.
const MIN_TASK_BYTES: u64 = 4 << 20;
/// What opening a fragment costs, counted as bytes.
pub const OPEN_BYTES: u64 = 128 << 10;
/// Text is tokenised in slices of this stored size, which fit the cache.
const TEXT_SLICE_BYTES: u64 = 16 << 20;

/// A guess at a value's size. The manifest has sizes of files, not of columns.
pub fn width(field: &Field) -> f64 {
    let children = || field.children().iter().map(width).sum::<f64>();
    match field.kind() {
        Kind::String | Kind::Binary => 64.0,
        Kind::Array | Kind::Map => 16.0 * children(),
        Kind::Struct => children(),
        Kind::Boolean | Kind::Tinyint | Kind::Void => 1.0,
        Kind::Smallint | Kind::Int | Kind::Float | Kind::Date => 4.0,
        _ => 8.0,
    }
}

/// The share of the stored bytes that these fields are likely to hold.
pub fn share<'a>(snapshot: &Snapshot, fields: impl IntoIterator<Item = &'a Field>) -> f64 {
    (fields.into_iter().map(width).sum::<f64>() / snapshot.fields.iter().map(width).sum::<f64>().max(1.0))
        .min(1.0)
}

/// What each part should read of so many bytes.
pub fn part_bytes(total: u64, settings: &Settings) -> u64 {
    total.div_ceil(settings.parallelism as u64).max(MIN_TASK_BYTES).min(settings.task_bytes)
}

fn whole(size: &FragmentSize) -> Slice {
    Slice { fragment: size.id, start: 0, end: size.rows }
}

/// Splits large fragments and packs small ones, in order, into parts of about `target` bytes.
fn pack(fragments: &[FragmentSize], share: f64, target: u64, affinity: Option<u64>) -> Vec<ScanPart> {
    let mut parts: Vec<ScanPart> = Vec::new();
    let mut filled = 0;
    for size in fragments {
        let bytes = (size.bytes as f64 * share) as u64;
        let pieces = ((bytes + target / 2) / target).clamp(1, size.rows.max(1).into());
        let edge = |piece: u64| (u64::from(size.rows) * piece / pieces) as u32;
        for piece in 0..pieces {
            let slice = Slice { fragment: size.id, start: edge(piece), end: edge(piece + 1) };
            let cost = bytes / pieces + OPEN_BYTES;
            match parts.last_mut() {
                Some(part) if piece == 0 && filled + cost / 2 <= target => {
                    part.slices.push(slice);
                    filled += cost;
                }
                _ => {
                    let affinity = affinity.unwrap_or(Key::of((size.id, piece)).0 as u64);
                    parts.push(ScanPart { slices: vec![slice], affinity, ..ScanPart::default() });
                    filled = cost;
                }
            }
        }
    }
    parts
}

/// Parts for reading `share` of the bytes of `live`.
///
/// With a search, a part lies within one segment of each searched column, or else is all uncovered.
/// Uncovered parts are the same whatever `share` is, so that the steps of a query share tokens.
pub fn parts(program: &Program, live: &[FragmentSize], share: f64) -> Vec<ScanPart> {
    let snapshot = &program.fetcher.snapshot;
    let settings = &program.options.settings;
    let total: u64 = live.iter().map(|size| (size.bytes as f64 * share) as u64 + OPEN_BYTES).sum();
    let target = part_bytes(total, settings);
    if !program.has_search() {
        return pack(live, share, target, Some(0));
    }
    let sources: Vec<_> = program.sources().collect();
    let live_bytes: u64 = live.iter().map(|size| size.bytes).sum();
    let mut groups = BTreeMap::<Option<Vec<usize>>, Vec<FragmentSize>>::new();
    for size in live {
        groups
            .entry(sources.iter().map(|source| source.coverage.segment_of(size.id)).collect())
            .or_default()
            .push(*size);
    }
    let text_share = self::share(snapshot, sources.iter().map(|source| &source.column.root));
    // Vectors are not kept, and each part of a join starts without a cut, so fewer parts are better.
    let even = live_bytes as f64 * text_share / settings.parallelism as f64;
    let slice_bytes = if program.searcher.sources.is_empty() {
        TEXT_SLICE_BYTES.max(even as u64)
    } else {
        TEXT_SLICE_BYTES
    };
    let mut parts = Vec::new();
    for (segments, fragments) in groups {
        let Some(segments) = segments else {
            parts.extend(pack(&fragments, text_share, slice_bytes.min(settings.task_bytes), None));
            continue;
        };
        let affinity = sources[0].coverage.segments[segments[0]].metadata.uuid.as_u64_pair().0;
        let bytes: f64 = fragments.iter().map(|size| size.bytes as f64 * share).sum();
        if bytes <= target as f64 {
            parts.push(ScanPart {
                slices: fragments.iter().map(whole).collect(),
                affinity,
                ..ScanPart::default()
            });
        } else {
            parts.extend(pack(&fragments, share, target, Some(affinity)));
        }
    }
    parts
}

/// Parts for reading the program's columns of the share of rows that pass its filter.
pub fn for_reading(program: &Program, live: &[FragmentSize], selectivity: f64) -> Vec<ScanPart> {
    let share = share(&program.fetcher.snapshot, &program.stored_fields()) + program.filter_share();
    parts(program, live, if program.has_search() { share * selectivity } else { share.min(1.0) })
}

/// Parts that give exactly the live rows `skip..end` of a table without a filter.
pub fn window(snapshot: &Snapshot, mut skip: u64, end: Option<u64>) -> Vec<ScanPart> {
    let mut left = end.map_or(u64::MAX, |end| end.saturating_sub(skip));
    let mut parts = Vec::new();
    for size in &snapshot.fragments {
        let take = u64::from(size.live).saturating_sub(skip).min(left);
        if take > 0 {
            parts.push(ScanPart { slices: vec![whole(size)], skip, take: Some(take), ..ScanPart::default() });
        }
        left -= take;
        skip = skip.saturating_sub(size.live.into());
    }
    parts
}
