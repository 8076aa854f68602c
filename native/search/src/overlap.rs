//! The runs of words that a text shares with any of many queries. A word is its number in the queries' vocabulary.

use std::hash::BuildHasher;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::interrupt::checkpoint;

/// A word that no query has.
pub const UNKNOWN: u32 = u32::MAX;
const NO_PLACE: u32 = u32::MAX;
const FILTER_BITS_PER_WORD: usize = 16;
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Stands for the last few words that it was given: older ones are shifted out.
#[derive(Clone, Copy)]
struct Ending {
    hash: u64,
    shift: u32,
}

impl Ending {
    /// It depends on no more words than these.
    fn of(words: usize) -> Self {
        Self { hash: 0, shift: u64::BITS.div_ceil(words as u32) }
    }

    /// Gives its place among so many bits.
    #[inline]
    fn push(&mut self, word: u32, bits: usize) -> usize {
        let mixed = u64::from(word).wrapping_mul(SPREAD);
        self.hash = self.hash.unbounded_shl(self.shift).wrapping_add(mixed ^ mixed >> 32);
        ((u128::from(self.hash.wrapping_mul(SPREAD)) * bits as u128) >> u64::BITS) as usize
    }
}

/// The queries' words, end to end. A place is an index into them.
struct Queries {
    words: Vec<u32>,
    /// The query of each place.
    owners: Vec<u32>,
    sizes: Vec<u32>,
    run_length: u32,
}

impl Queries {
    fn run(&self, place: u32) -> &[u32] {
        let length = self.sizes[self.owners[place as usize] as usize].min(self.run_length);
        &self.words[place as usize..][..length as usize]
    }
}

/// A run is known by the last place at which it starts.
pub struct Runs {
    queries: Queries,
    runs: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// For each place, the one before at which the same run starts.
    earlier: Vec<u32>,
    /// Those that runs have, ascending.
    lengths: Vec<usize>,
    /// Rules out most of a text by how its runs end. Words decide the rest.
    endings: FixedBitSet,
}

/// A run, and its words in a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub run: u32,
    start: u32,
    end: u32,
}

/// What a text has of one query.
#[derive(Debug, PartialEq)]
pub struct Shared {
    pub query: u32,
    /// The distinct ones.
    pub runs: usize,
    /// The share of the query's words that lie in them.
    pub coverage: f64,
    /// The text's words that do. The ranges ascend, and do not touch.
    pub words: Vec<Range<u32>>,
}

/// Of ranges by ascending start.
fn merged(ranges: impl Iterator<Item = Range<u32>>) -> Vec<Range<u32>> {
    let mut all = Vec::<Range<u32>>::new();
    for range in ranges {
        match all.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => all.push(range),
        }
    }
    all
}

impl Runs {
    /// `words` has `sizes[n]` for each query. One of fewer than `run_length` is a single run, unless it has none.
    pub fn new(words: Vec<u32>, sizes: Vec<u32>, run_length: u32) -> Self {
        let bits = FILTER_BITS_PER_WORD * words.len();
        Self::with_filter(words, sizes, run_length, bits)
    }

    fn with_filter(words: Vec<u32>, sizes: Vec<u32>, run_length: u32, bits: usize) -> Self {
        let owners =
            sizes.iter().zip(0..).flat_map(|(size, query)| std::iter::repeat_n(query, *size as usize));
        let mut lengths: Vec<_> = sizes.iter().map(|size| run_length.min(*size) as usize).collect();
        lengths.retain(|length| *length > 0);
        lengths.sort_unstable();
        lengths.dedup();
        let queries = Queries { owners: owners.collect(), words, sizes, run_length };
        let (mut runs, hasher) =
            (HashTable::with_capacity(queries.words.len()), DefaultHashBuilder::default());
        let (mut earlier, mut endings) =
            (vec![NO_PLACE; queries.words.len()], FixedBitSet::with_capacity(bits));
        let (mut ending, mut first) = (Ending::of(lengths.first().copied().unwrap_or(1)), 0);
        for size in &queries.sizes {
            checkpoint();
            for last in first..first + size {
                let bit = ending.push(queries.words[last as usize], bits);
                let start = (last + 1).checked_sub(run_length.min(*size));
                let Some(place) = start.filter(|place| *place >= first) else { continue };
                endings.insert(bit);
                let hash = |place: &u32| hasher.hash_one(queries.run(*place));
                match runs.entry(hash(&place), |own| queries.run(*own) == queries.run(place), hash) {
                    Entry::Occupied(known) => {
                        earlier[place as usize] = std::mem::replace(known.into_mut(), place)
                    }
                    Entry::Vacant(free) => drop(free.insert(place)),
                }
            }
            first += size;
        }
        Self { queries, runs, hasher, earlier, lengths, endings }
    }

    pub fn bytes(&self) -> usize {
        12 * self.earlier.len()
            + 4 * self.queries.sizes.len()
            + self.runs.allocation_size()
            + self.endings.len() / 8
    }

    /// Fills `hits` with those in a text, sorted.
    pub fn find(&self, text: &[u32], hits: &mut Vec<Hit>) {
        hits.clear();
        let Some(&shortest) = self.lengths.first() else { return };
        let (mut ending, mut known) = (Ending::of(shortest), 0);
        for (word, end) in text.iter().zip(1..) {
            known = if *word == UNKNOWN { 0 } else { known + 1 };
            let bit = ending.push(*word, self.endings.len());
            if known < shortest || !self.endings.contains(bit) {
                continue;
            }
            for length in self.lengths.iter().take_while(|length| **length <= known) {
                let words = &text[end - length..end];
                let run = self.runs.find(self.hasher.hash_one(words), |run| self.queries.run(*run) == words);
                hits.extend(run.map(|run| Hit { run: *run, start: (end - length) as u32, end: end as u32 }));
            }
        }
        hits.sort_unstable();
    }

    /// The queries that have a run of the sorted `hits`.
    pub fn shared(&self, hits: &[Hit]) -> impl Iterator<Item = Shared> + use<'_> {
        let (mut covered, mut places) = (Vec::new(), Vec::new());
        for same in hits.chunk_by(|one, other| one.run == other.run) {
            let before = |place: &u32| Some(self.earlier[*place as usize]).filter(|own| *own != NO_PLACE);
            places
                .extend(std::iter::successors(Some(same[0].run), before).map(|place| (place, covered.len())));
            covered.push(merged(same.iter().map(|hit| hit.start..hit.end)));
        }
        places.sort_unstable();
        let (owner, mut done) = (|(place, _): &(u32, usize)| self.queries.owners[*place as usize], 0);
        std::iter::from_fn(move || {
            let own = places[done..].chunk_by(|one, other| owner(one) == owner(other)).next()?;
            done += own.len();
            let (query, length) = (owner(&own[0]), self.queries.run(own[0].0).len() as u32);
            let inside: usize =
                merged(own.iter().map(|(place, _)| *place..place + length)).iter().map(Range::len).sum();
            let mut runs: Vec<_> = own.iter().map(|(_, run)| *run).collect();
            runs.sort_unstable();
            runs.dedup();
            let mut words: Vec<_> = runs.iter().flat_map(|run| &covered[*run]).cloned().collect();
            words.sort_by_key(|range| range.start);
            let coverage = inside as f64 / f64::from(self.queries.sizes[query as usize]);
            Some(Shared { query, runs: runs.len(), coverage, words: merged(words.into_iter()) })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::prelude::*;

    use super::*;

    /// Whether each word lies in one of the runs.
    fn marks(words: &[u32], runs: &HashSet<&[u32]>, length: usize) -> Vec<bool> {
        let mut marks = vec![false; words.len()];
        for (start, _) in words.windows(length).enumerate().filter(|(_, run)| runs.contains(run)) {
            marks[start..start + length].fill(true);
        }
        marks
    }

    #[test]
    fn shared_runs_are_those_of_plain_sets_however_hashes_collide() {
        let (rng, mut pairs) = (&mut StdRng::seed_from_u64(1), 0);
        for round in 0..240 {
            let (n, letters) = [(1, 30), (3, 4), (7, 2), (64, 1)][round % 4];
            let mut text = |most: usize| -> Vec<u32> {
                (0..rng.random_range(0..most)).map(|_| rng.random_range(0..letters)).collect()
            };
            let queries: Vec<_> = (0..6).map(|_| text(2 * n + 3)).collect();
            let text = [text(2 * n + 9), vec![UNKNOWN], text(2 * n + 9)].concat();
            let sizes = queries.iter().map(|query| query.len() as u32).collect();
            let runs = Runs::with_filter(queries.concat(), sizes, n as u32, [1, 4, 1 << 16][round % 3]);
            let (mut hits, mut expected) = (Vec::new(), Vec::new());
            runs.find(&text, &mut hits);
            let found: Vec<_> = runs.shared(&hits).collect();
            for (words, query) in queries.iter().zip(0..).filter(|(words, _)| !words.is_empty()) {
                let length = n.min(words.len());
                let both =
                    words.windows(length).filter(|run| text.windows(length).any(|own| own == *run)).collect();
                let inside = marks(words, &both, length).iter().filter(|mark| **mark).count();
                let (mut start, mut ranges) = (0, Vec::new());
                for same in marks(&text, &both, length).chunk_by(|one, other| one == other) {
                    ranges.extend(same[0].then_some(start..start + same.len() as u32));
                    start += same.len() as u32;
                }
                let coverage = inside as f64 / words.len() as f64;
                expected.extend((inside > 0).then_some(Shared {
                    query,
                    runs: both.len(),
                    coverage,
                    words: ranges,
                }));
            }
            assert_eq!(found, expected, "{queries:?} in {text:?}");
            pairs += found.len();
        }
        assert!((400..1200).contains(&pairs), "{pairs}");
    }
}
