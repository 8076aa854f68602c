//! Indexes of old Lance releases, which could record that a segment covers rows that it never saw.

use std::collections::{HashMap, HashSet};

use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use crate::Result;
use crate::table::Snapshot;

/// Until this release, a compaction widened every segment to the fragments that it made.
const FIRST_SOUND_RELEASE: (u64, u64, u64) = (0, 8, 15);

/// The next commit on such a version has Lance work out every segment's coverage, also a new one's.
pub fn predates_sound_coverage(snapshot: &Snapshot) -> bool {
    snapshot.writer().is_none_or(|writer| {
        writer.lance_lib_version().is_some_and(|own| (own.major, own.minor, own.patch) < FIRST_SOUND_RELEASE)
    })
}

/// The table's segments in the manifest's order. Those of an index whose coverage is in doubt cover
/// nothing here. Lance works it out anew with the next commit.
pub async fn trusted_segments(snapshot: &Snapshot) -> Result<Vec<IndexMetadata>> {
    let mut segments = snapshot.segments().await?.to_vec();
    let is_old = predates_sound_coverage(snapshot);
    let (mut claimed, mut doubtful) = (HashMap::<_, RoaringBitmap>::new(), HashSet::new());
    for segment in &segments {
        let claimed = claimed.entry(&segment.name).or_default();
        if is_old || !covered(snapshot, segment).into_iter().all(|id| claimed.insert(id)) {
            doubtful.insert(segment.name.clone());
        }
    }
    for segment in segments.iter_mut().filter(|segment| doubtful.contains(&segment.name)) {
        segment.fragment_bitmap = Some(RoaringBitmap::new());
    }
    Ok(segments)
}

/// A segment's bitmap can name fragments that are gone.
pub fn covered(snapshot: &Snapshot, segment: &IndexMetadata) -> Vec<u32> {
    segment.fragment_bitmap.iter().flatten().filter(|id| snapshot.has_fragment(*id)).collect()
}
