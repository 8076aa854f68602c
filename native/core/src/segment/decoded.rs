//! A word's postings in a segment, decoded and arranged by fragment.

use std::collections::BTreeMap;
use std::sync::Arc;

use lancet_search::postings::Postings;

use super::rows::{DEAD, Rows};
use crate::base::cache::Weigh;
use crate::table::fragment_of;
use crate::table::indexes::StoredList;

/// For each fragment that has the word, ascending.
pub struct ByFragment(Box<[(u32, Arc<Postings>)]>);

impl Weigh for ByFragment {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, postings)| postings.bytes()).sum()
    }
}

impl ByFragment {
    pub fn get(&self, fragment: u32) -> Option<&Arc<Postings>> {
        Some(&self.0[self.0.binary_search_by_key(&fragment, |(id, _)| *id).ok()?].1)
    }

    /// `lists` has the word's list in each partition.
    pub fn decode<'a>(lists: impl Iterator<Item = Option<&'a StoredList>>, rows: &Rows) -> Self {
        let mut building = BTreeMap::<u32, Postings>::new();
        for (list, addresses) in lists.zip(&rows.addresses) {
            let Some(list) = list else { continue };
            // Documents of one fragment come in runs, so the map is seldom consulted.
            let mut current: Option<(u32, &mut Postings)> = None;
            for (document, frequency, positions) in list.postings() {
                let address = addresses.get(document as usize).copied().unwrap_or(DEAD);
                if address == DEAD {
                    continue;
                }
                let fragment = fragment_of(address);
                let postings = match current {
                    Some((id, postings)) if id == fragment => postings,
                    _ => building.entry(fragment).or_default(),
                };
                postings.push(address as u32, frequency, positions);
                current = Some((fragment, postings));
            }
        }
        let finished = building.into_iter();
        Self(
            finished
                .filter_map(|(id, postings)| Some((id, postings.finish(rows.lengths.get(&id)?))))
                .collect(),
        )
    }
}
