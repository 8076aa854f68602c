//! Maps a segment's documents to the rows of the fragments that it still covers.

use std::collections::HashSet;

use lancet_search::postings::Lengths;
use lancet_search::stored::Layout;

use super::Covering;
use crate::Result;
use crate::base::cache::Weigh;
use crate::base::memory::Reservation;
use crate::base::metrics::Metrics;
use crate::table::indexes::{DocumentSink, TextReader};
use crate::table::{Snapshot, fragment_of};

/// A row's length, as it is gathered and as it is kept.
const MAPPING_BYTES: usize = 6;
/// A stable row id and its address.
const STABLE_ID_BYTES: usize = 16;

pub struct Rows {
    pub layout: Layout,
    pub all_mapped: bool,
    pub any_mapped: bool,
}

impl Weigh for Rows {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.layout.bytes()
    }
}

struct Mapping<'a, L> {
    snapshot: &'a Snapshot,
    /// Gives a row id's address.
    locate: L,
    /// Ascending, and the length of each row of each.
    fragments: &'a [u32],
    lengths: Vec<Vec<u32>>,
    rows: Rows,
    /// Lance's merges can keep a row's old document beside its new one, and nothing tells which
    /// is which. Such a fragment is searched as text.
    doubtful: HashSet<u32>,
    /// Lance's plain compaction after a deferred one leaves documents at an address that is gone,
    /// although their rows live on in a later fragment that the segment claims.
    stranded_in: u32,
}

impl<L: Fn(u64) -> Option<u64>> Mapping<'_, L> {
    /// `None` for a document whose row has gone or moved out of the segment. `slot` is that of the last fragment.
    fn place(&mut self, id: u64, tokens: u32, slot: &mut usize) -> Option<(u32, u32)> {
        let address = (self.locate)(id)?;
        let (fragment, row) = (fragment_of(address), address as u32);
        if self.fragments.get(*slot) != Some(&fragment) {
            if address != id && !self.snapshot.has_fragment(fragment) {
                self.stranded_in = self.stranded_in.min(fragment);
            }
            *slot = self.fragments.binary_search(&fragment).ok()?;
        }
        if std::mem::replace(self.lengths[*slot].get_mut(row as usize)?, tokens) != 0 {
            self.doubtful.insert(fragment);
        }
        Some((fragment, row))
    }
}

impl<L: Fn(u64) -> Option<u64>> DocumentSink for Mapping<'_, L> {
    fn add_partition(&mut self, documents: impl Iterator<Item = (u64, u32)>) {
        let mut slot = 0;
        self.rows.layout.add_partition();
        for ((id, tokens), document) in documents.zip(0..) {
            match self.place(id, tokens, &mut slot) {
                Some((fragment, row)) => {
                    self.rows.layout.add(document, fragment, row);
                    self.rows.any_mapped = true;
                }
                None => self.rows.all_mapped = false,
            }
        }
    }
}

impl Rows {
    pub async fn map(
        snapshot: &Snapshot,
        covering: &Covering,
        reader: &TextReader<'_>,
        metrics: &Metrics,
    ) -> Result<Self> {
        let (fragments, has_stable_ids) = (&covering.fragments[..], snapshot.has_stable_row_ids());
        let sizes =
            fragments.iter().map(|id| Ok(snapshot.size(*id)?.rows as usize)).collect::<Result<Vec<_>>>()?;
        let each = MAPPING_BYTES + usize::from(has_stable_ids) * STABLE_ID_BYTES;
        let _held = Reservation::new(each * sizes.iter().sum::<usize>(), "the rows of an index segment")?;
        let stable = match has_stable_ids {
            true => Some(snapshot.stable_ids(fragments, metrics).await?),
            false => None,
        };
        let moved = snapshot.moves().await?;
        let mut mapping = Mapping {
            snapshot,
            locate: |id: u64| stable.as_ref().map_or_else(|| moved(id), |ids| ids.address(id)),
            fragments,
            lengths: sizes.into_iter().map(|size| vec![0; size]).collect(),
            rows: Self { layout: Layout::default(), all_mapped: true, any_mapped: false },
            doubtful: HashSet::new(),
            stranded_in: u32::MAX,
        };
        let retired = reader.documents(&mut mapping).await?;
        let Mapping { lengths, mut rows, doubtful, stranded_in, .. } = mapping;
        let is_trusted = |id: &u32| !doubtful.contains(id) && !retired.contains(*id) && *id <= stranded_in;
        let trusted = fragments.iter().zip(lengths).filter(|(id, _)| is_trusted(id));
        rows.layout.finish(trusted.map(|(id, lengths)| (*id, Lengths::new(0, &lengths))).collect());
        rows.all_mapped &= fragments.iter().all(is_trusted);
        Ok(rows)
    }
}
