//! Maps a segment's documents to the rows of the fragments that it still covers.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use lancet_search::postings::Lengths;

use super::Covering;
use crate::Result;
use crate::base::cache::Weigh;
use crate::base::memory::Reservation;
use crate::base::metrics::Metrics;
use crate::table::indexes::Files;
use crate::table::{Snapshot, fragment_of};

/// The address of a document whose row has gone or moved out of the segment.
pub const DEAD: u64 = u64::MAX;

/// A document's id and length, as read and as kept.
const MAPPING_BYTES: usize = 24;

pub struct Rows {
    /// For each partition, each document's row address.
    pub addresses: Vec<Vec<u64>>,
    /// For each fragment that the segment can be trusted for.
    pub lengths: BTreeMap<u32, Arc<Lengths>>,
    pub all_mapped: bool,
    pub any_mapped: bool,
}

impl Weigh for Rows {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        let documents: usize = self.addresses.iter().map(Vec::len).sum();
        8 * documents + self.lengths.values().map(|lengths| 64 + 4 * lengths.rows().len()).sum::<usize>()
    }
}

impl Rows {
    pub async fn map(
        snapshot: &Snapshot,
        covering: &Covering,
        files: &Files,
        metrics: &Metrics,
    ) -> Result<Self> {
        let count: usize = files.partitions.iter().map(|partition| partition.document_count()).sum();
        let _held = Reservation::new(MAPPING_BYTES * count, "the rows of an index segment")?;
        let documents =
            try_join_all(files.partitions.iter().map(|partition| partition.documents(metrics))).await?;
        let stable = match snapshot.has_stable_row_ids() {
            true => Some(snapshot.stable_ids(&covering.fragments, metrics).await?),
            false => None,
        };
        let moved = snapshot.moves().await?;
        let locate = |id: u64| stable.as_ref().map_or_else(|| moved(id), |ids| ids.address(id));
        let mut lengths = BTreeMap::new();
        for id in &covering.fragments {
            lengths.insert(*id, vec![0; snapshot.size(*id)?.rows as usize]);
        }
        // Lance's merges can keep a row's old document beside its new one, and nothing tells which
        // is which. Such a fragment is searched as text.
        let mut doubtful: HashSet<u32> = files.retired.iter().filter(|id| lengths.contains_key(id)).collect();
        let (mut all_mapped, mut any_mapped) = (true, false);
        // Lance's plain compaction after a deferred one leaves documents at an address that is gone,
        // although their rows live on in a later fragment that the segment claims.
        let mut stranded_in = u32::MAX;
        let mut place = |id: u64, tokens: u32| {
            let address = locate(id)?;
            if address != id && !snapshot.has_fragment(fragment_of(address)) {
                stranded_in = stranded_in.min(fragment_of(address));
            }
            let length = lengths.get_mut(&fragment_of(address))?.get_mut(address as u32 as usize)?;
            if std::mem::replace(length, tokens) != 0 {
                doubtful.insert(fragment_of(address));
            }
            Some(address)
        };
        let mut addresses = Vec::with_capacity(documents.len());
        for (ids, tokens) in &documents {
            let placed = ids
                .values()
                .iter()
                .zip(tokens.values())
                .map(|(id, tokens)| place(*id, *tokens).unwrap_or(DEAD));
            let placed: Vec<u64> = placed.collect();
            all_mapped &= !placed.contains(&DEAD);
            any_mapped |= placed.iter().any(|address| *address != DEAD);
            addresses.push(placed);
        }
        doubtful.extend(lengths.keys().filter(|id| **id > stranded_in));
        let trusted = lengths.into_iter().filter(|(id, _)| !doubtful.contains(id));
        let lengths = trusted.map(|(id, values)| (id, Arc::new(Lengths::new(0, values)))).collect();
        Ok(Self { addresses, lengths, all_mapped: all_mapped && doubtful.is_empty(), any_mapped })
    }
}
