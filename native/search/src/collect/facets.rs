//! The number of hits in each group. A group is known by the bytes of its key.

use std::collections::HashMap;

/// What a group takes beside its key, with the map's room to grow.
const GROUP_BYTES: usize = 80;

pub struct Facets {
    counts: HashMap<Box<[u8]>, u64>,
    bytes: usize,
    most_bytes: usize,
}

impl Facets {
    pub fn new(most_bytes: usize) -> Self {
        Self { counts: HashMap::new(), bytes: 0, most_bytes }
    }

    pub fn add(&mut self, key: &[u8]) {
        match self.counts.get_mut(key) {
            Some(count) => *count += 1,
            None => {
                self.bytes += GROUP_BYTES + key.len();
                self.counts.insert(key.into(), 1);
            }
        }
    }

    /// It has many groups, so the caller should take them as partial counts.
    pub fn is_full(&self) -> bool {
        self.bytes > self.most_bytes
    }

    /// The counts so far, by key. Counting then starts anew.
    pub fn take(&mut self) -> Vec<(Box<[u8]>, u64)> {
        self.bytes = 0;
        let mut counts: Vec<_> = self.counts.drain().collect();
        // A task that is run again then gives its rows in the same order.
        counts.sort_unstable();
        counts
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn partial_counts_add_up_and_only_many_groups_need_them() {
        let rng = &mut StdRng::seed_from_u64(3);
        for (groups, is_partial) in [(8, false), (200, true)] {
            let keys: Vec<u8> = (0..2000).map(|_| rng.random_range(0..groups)).collect();
            let (mut facets, mut taken) = (Facets::new(10 * GROUP_BYTES), Vec::new());
            for key in &keys {
                facets.add(&[*key]);
                assert!(facets.bytes <= 12 * GROUP_BYTES);
                if facets.is_full() {
                    taken.extend(facets.take());
                }
            }
            taken.extend(facets.take());
            assert_eq!(taken.len() > groups.into(), is_partial);
            for group in 0..groups {
                let sum: u64 = taken.iter().filter(|(key, _)| **key == [group]).map(|(_, count)| count).sum();
                assert_eq!(sum as usize, keys.iter().filter(|key| **key == group).count());
            }
        }
    }
}
