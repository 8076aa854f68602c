//! The number of hits in each group. A group is known by the bytes of its key.

use fixedbitset::FixedBitSet;
use hashbrown::HashMap;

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

    pub fn add(&mut self, key: &[u8], hits: u64) {
        match self.counts.get_mut(key) {
            Some(count) => *count += hits,
            None => {
                self.bytes += GROUP_BYTES + key.len();
                self.counts.insert(key.into(), hits);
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

/// The group of each row of a fragment, as a small number.
pub struct Codes {
    numbers: HashMap<Box<[u8]>, u16>,
    key_bytes: usize,
    codes: Vec<u16>,
}

impl Codes {
    pub fn new(rows: usize) -> Self {
        Self { numbers: HashMap::new(), key_bytes: 0, codes: vec![0; rows] }
    }

    /// `None` once the groups take more than `most_bytes`, or have no numbers left.
    pub fn set(&mut self, row: u32, key: &[u8], most_bytes: usize) -> Option<()> {
        let number = match self.numbers.get(key) {
            Some(number) => *number,
            None => {
                self.key_bytes =
                    Some(self.key_bytes + GROUP_BYTES + key.len()).filter(|bytes| *bytes <= most_bytes)?;
                let number = u16::try_from(self.numbers.len()).ok()?;
                *self.numbers.entry(key.into()).or_insert(number)
            }
        };
        self.codes.get_mut(row as usize).map(|code| *code = number)
    }

    /// Each of `hits` must have been set.
    pub fn count(&self, hits: &FixedBitSet, facets: &mut Facets) {
        let mut counts = vec![0_u32; self.numbers.len().max(1)];
        hits.ones().filter_map(|row| self.codes.get(row)).for_each(|code| counts[usize::from(*code)] += 1);
        let counted = self.numbers.iter().map(|(key, number)| (key, counts[usize::from(*number)]));
        counted.filter(|(_, count)| *count > 0).for_each(|(key, count)| facets.add(key, count.into()));
    }

    pub fn bytes(&self) -> usize {
        self.key_bytes + 2 * self.codes.len()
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
                facets.add(&[*key], 1);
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
