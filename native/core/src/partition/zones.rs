//! The bounds of a column in each fragment that a zone map covers.

use std::collections::HashMap;
use std::sync::Arc;

use prost::Message;

use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::metrics::Metrics;
use crate::base::runtime::{overlapped, runtime};
use crate::segment::{covered, trusted_segments};
use crate::table::indexes::{Bounds, Method};
use crate::table::{Column, Snapshot};
use crate::types::layout;

/// The bounds hold for every live row. They are exact in a fragment without deletions.
#[derive(Default)]
pub struct Zones(HashMap<u32, Bounds>);

impl Weigh for Zones {
    fn bytes(&self) -> usize {
        self.0.values().map(|own| 128 + own.least.encoded_len() + own.greatest.encoded_len()).sum()
    }
}

impl Zones {
    pub async fn of(snapshot: &Snapshot, column: &Column) -> Result<Arc<Self>> {
        let load = || Box::pin(Self::load(snapshot, column));
        runtime()?.cache.load(Key::of((snapshot.key, &column.path)), &Metrics::default(), load).await
    }

    async fn load(snapshot: &Snapshot, column: &Column) -> Result<Self> {
        let Some(id) = column.id_in(snapshot.schema()).filter(|_| column.leaf.is_discrete()) else {
            return Ok(Self::default());
        };
        let (layout, mut segments) = (&layout(&column.leaf)?, trusted_segments(snapshot).await?);
        segments.retain(|own| own.keyed_field() == Some(id) && Method::of(own) == Some(Method::ZoneMap));
        // The stored values answer for a segment that cannot be read.
        let reads = segments
            .iter()
            .map(|own| async move { Ok(snapshot.bounds(own, layout).await.unwrap_or_default()) });
        let mut zones = HashMap::new();
        for (segment, mut bounds) in segments.iter().zip(overlapped(reads.collect()).await?) {
            for id in covered(snapshot, segment) {
                let (rows, is_plain) = (snapshot.size(id)?.rows, snapshot.fragment(id)?.overlays.is_empty());
                zones.extend(
                    bounds.remove_entry(&id).filter(|(_, own)| is_plain && own.rows == u64::from(rows)),
                );
            }
        }
        Ok(Self(zones))
    }

    pub fn get(&self, fragment: u32) -> Option<&Bounds> {
        self.0.get(&fragment)
    }
}
