//! Scans. Each slice of a fragment is narrowed to a set of rows, and only those are fetched.

mod comparison;
mod explain;
mod fetch;
mod filter;
mod plan;
mod prepare;
mod program;
mod rank;
mod read;
mod scalar;
mod split;

use fixedbitset::FixedBitSet;
use roaring::RoaringBitmap;

pub use self::explain::{indexes, warnings};
pub use self::fetch::{Fetcher, addresses_of, arrange, selection};
pub use self::filter::essential;
pub use self::plan::plan;
pub use self::prepare::{collect_statistics, count_rows, expand, on_parts, prepare, rank_rows};
pub use self::program::{Measure, Program, Shape, hidden, ranking};
pub use self::read::{batch, matching_addresses, output_schema, read};
use crate::Result;
use crate::proto::Slice;

/// The rows of a slice that are not deleted, as a set over the whole fragment.
pub async fn live_rows(fetcher: &Fetcher, slice: Slice) -> Result<FixedBitSet> {
    let size = fetcher.snapshot.size(slice.fragment)?.rows;
    let mut rows = FixedBitSet::with_capacity(size as usize);
    let end = slice.end.min(size) as usize;
    let start = end.min(slice.start as usize);
    // `insert_range` is much slower than a fill, so it gets only the ends.
    const BITS: usize = usize::BITS as usize;
    let (first, last) = (start.next_multiple_of(BITS).min(end), (end / BITS * BITS).max(start));
    if let Some(blocks) = rows.as_mut_slice().get_mut(start.div_ceil(BITS)..end / BITS) {
        blocks.fill(usize::MAX);
    }
    rows.insert_range(start..first);
    rows.insert_range(last..end);
    if let Some(deleted) = fetcher.snapshot.deleted(slice.fragment, &fetcher.metrics).await? {
        rows.difference_with(&deleted);
    }
    Ok(rows)
}

pub fn bitmap(rows: &FixedBitSet) -> RoaringBitmap {
    let bytes: Vec<u8> = rows.as_slice().iter().flat_map(|block| block.to_le_bytes()).collect();
    RoaringBitmap::from_lsb0_bytes(0, &bytes)
}

/// `rows` as a set over a fragment of `size` rows.
pub fn bitset(rows: impl IntoIterator<Item = u32>, size: usize) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(size);
    set.extend(rows.into_iter().map(|row| row as usize).filter(|row| *row < size));
    set
}
