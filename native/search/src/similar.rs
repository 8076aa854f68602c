//! Which texts have nearly the same runs of words.
//!
//! Two sets that reach a threshold share one of their rarest few runs, so each set joins the [`Bucket`] of only
//! those. A bucket proposes pairs and misses none, and [`Set::similarity`] decides.

use std::collections::VecDeque;

use twox_hash::{XxHash3_64, XxHash3_128};

use crate::interrupt::checkpoint;

pub type Word = [u8; 16];

pub fn word(term: &str) -> Word {
    XxHash3_128::oneshot(term.as_bytes()).to_le_bytes()
}

/// A text's distinct runs, as ascending hashes.
pub struct Set(Vec<u128>);

/// Has a bit for each odd number of tokens there. Two sets differ in at least as many tokens as bits.
fn parity(tokens: impl Iterator<Item = u64>) -> u128 {
    tokens.fold(0, |bits, token| bits ^ 1 << (token % 128))
}

impl Set {
    /// A text with fewer words than `length` is one run.
    pub fn of(words: &[Word], length: usize) -> Self {
        let runs = words.windows(length.min(words.len()).max(1));
        let mut runs: Vec<_> = runs.map(|run| XxHash3_128::oneshot(run.as_flattened())).collect();
        runs.sort_unstable();
        runs.dedup();
        runs.shrink_to_fit();
        Self(runs)
    }

    pub fn size(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn digest(&self) -> u128 {
        self.0.iter().fold(0, |sum, run| sum.wrapping_add(*run))
    }

    /// Half of each hash, to travel light. They stay distinct, so a collision can only propose a pair too many.
    pub fn tokens(&self) -> impl Iterator<Item = u64> {
        let by_half = self.0.chunk_by(|one, other| one >> 64 == other >> 64);
        by_half.flat_map(|same| (0..same.len() as u64).map(|nth| ((same[0] >> 64) as u64).wrapping_add(nth)))
    }

    /// Jaccard's.
    pub fn similarity(&self, other: &Self) -> f64 {
        let (mut left, mut right, mut both) = (0, 0, 0);
        while let (Some(one), Some(two)) = (self.0.get(left), other.0.get(right)) {
            both += usize::from(one == two);
            (left, right) = (left + usize::from(one <= two), right + usize::from(two <= one));
        }
        both as f64 / (self.0.len() + other.0.len() - both) as f64
    }

    /// The tokens of its MinHash buckets: one for each band of `hashes` values.
    pub fn bands(&self, bands: usize, hashes: usize) -> Vec<u64> {
        let mut least = vec![u32::MAX; bands * hashes];
        for run in &self.0 {
            let (first, step) = (*run as u32, (run >> 32) as u32 | 1);
            for (least, nth) in least.iter_mut().zip(0_u32..) {
                let hash = first.wrapping_add(step.wrapping_mul(nth));
                *least = (hash ^ hash >> 15).wrapping_mul(0x85eb_ca6b).min(*least);
            }
        }
        let least: Vec<_> = least.into_iter().map(u32::to_le_bytes).collect();
        let token = |(band, nth): (&[[u8; 4]], u64)| XxHash3_64::oneshot_with_seed(nth, band.as_flattened());
        least.chunks(hashes).zip(0..).map(token).collect()
    }

    /// Itself in such a bucket.
    pub fn member(&self, address: u64, threshold: f64) -> Member {
        let whole = Member::new(address, self.size(), 0, parity(self.tokens()));
        Member { most: whole.largest_partner(self.size(), threshold), ..whole }
    }
}

/// A set in one bucket.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Member {
    pub address: u64,
    pub size: u32,
    /// The size of the largest set that it can pair with, if they share no earlier token.
    pub most: u32,
    /// The token before this one, or zero. Two members with the same have met in its bucket.
    pub before: u64,
    /// How many of its tokens no other set has.
    pub own: u32,
    /// Of the others.
    pub parity: u128,
}

/// The share of two sizes' sum that similar sets have in common. It errs low, so that rounding loses no pair.
fn least_overlap(threshold: f64) -> f64 {
    threshold / (1.0 + threshold) * (1.0 - 1e-12)
}

/// Tells each of a set's members which token came before.
pub fn chained(members: impl Iterator<Item = (u64, Member)>) -> Vec<(u64, Member)> {
    let mut last = 0;
    members
        .map(|(token, member)| (token, Member { before: std::mem::replace(&mut last, token), ..member }))
        .collect()
}

impl Member {
    fn new(address: u64, size: u32, own: u32, parity: u128) -> Self {
        Self { address, size, most: 0, before: 0, own, parity }
    }

    fn largest_partner(&self, overlap: u32, threshold: f64) -> u32 {
        (f64::from(overlap) / least_overlap(threshold) - f64::from(self.size)) as u32
    }

    /// The buckets of a set. `shared` are the tokens that other sets have too, in one order for all sets.
    pub fn prefix(address: u64, size: u32, shared: &[u64], threshold: f64) -> Vec<(u64, Self)> {
        let count = shared.len() as u32;
        let whole = Self::new(address, size, size.saturating_sub(count), parity(shared.iter().copied()));
        let members = shared.iter().zip((1..=count).rev()).map_while(|(token, left)| {
            let most = whole.largest_partner(left, threshold);
            (most >= left).then_some((*token, Self { most, ..whole }))
        });
        chained(members)
    }
}

/// The members so far that a later one may still pair with. Boilerplate alone keeps none here.
#[derive(Default)]
pub struct Bucket(VecDeque<Member>);

impl Bucket {
    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<Member>()
    }

    /// Visits the earlier members that this one may be similar to. Members must come by ascending size.
    pub fn meet(&mut self, member: Member, threshold: f64, mut visit: impl FnMut(&Member)) {
        checkpoint();
        let small = self.0.partition_point(|other| other.size <= member.most);
        let (most_apart, mut spent) = (1.0 - 2.0 * least_overlap(threshold), small);
        for index in (0..small).rev() {
            let other = self.0[index];
            if other.most < member.size {
                continue;
            }
            spent -= 1;
            self.0[spent] = other;
            let apart = f64::from(member.own)
                + f64::from(other.own)
                + f64::from((member.parity ^ other.parity).count_ones());
            let have_met = member.before != 0 && member.before == other.before;
            if !have_met && apart <= most_apart * (f64::from(member.size) + f64::from(other.size)) {
                visit(&other);
            }
        }
        self.0.drain(..spent);
        self.0.extend((member.most >= member.size).then_some(member));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::prelude::*;

    use super::*;

    fn set(words: impl IntoIterator<Item = u32>) -> Set {
        Set::of(&words.into_iter().map(|own| word(&own.to_string())).collect::<Vec<_>>(), 1)
    }

    /// With repeats.
    fn proposed(mut members: Vec<(u64, Member)>, threshold: f64) -> Vec<(u64, u64)> {
        members.sort_by_key(|(token, member)| (*token, member.size));
        let mut pairs = Vec::new();
        for same in members.chunk_by(|one, other| one.0 == other.0) {
            let mut bucket = Bucket::default();
            for (_, one) in same {
                let pair = |other: &Member| (one.address.min(other.address), one.address.max(other.address));
                bucket.meet(*one, threshold, |other| pairs.push(pair(other)));
            }
        }
        pairs
    }

    fn by_prefixes(sets: &[Set], threshold: f64) -> Vec<(u64, u64)> {
        let mut counts = BTreeMap::<u64, usize>::new();
        sets.iter().flat_map(Set::tokens).for_each(|token| *counts.entry(token).or_default() += 1);
        let prefix = |(set, address): (&Set, u64)| {
            let mut shared: Vec<_> = set.tokens().filter(|token| counts[token] > 1).collect();
            shared.sort_by_key(|token| (counts[token], *token));
            Member::prefix(address, set.size(), &shared, threshold)
        };
        proposed(sets.iter().zip(0..).flat_map(prefix).collect(), threshold)
    }

    #[test]
    fn prefixes_miss_no_pair_at_the_edge_or_where_tokens_collide() {
        let rng = &mut StdRng::seed_from_u64(2);
        for (tenths, collides) in
            [1, 3, 5, 6, 7, 8, 9, 10].into_iter().flat_map(|own| [(own, false), (own, true)])
        {
            let mut words = |row: u32| -> BTreeSet<u32> {
                let own = (0..rng.random_range(0..2)).map(|nth| 1000 + 2 * row + nth);
                (0..2 + row % 12).filter(|_| rng.random_bool(0.85)).chain(own).chain([99]).collect()
            };
            let words: Vec<_> = (0..120).map(&mut words).collect();
            let mut sets: Vec<_> = words.iter().map(|own| set(own.iter().copied())).collect();
            for Set(runs) in sets.iter_mut().filter(|_| collides) {
                runs.iter_mut().for_each(|run| *run &= 7 << 125 | u128::from(u64::MAX));
                runs.sort_unstable();
            }
            let (threshold, mut similar) = (tenths as f64 / 10.0, 0);
            let found = BTreeSet::from_iter(by_prefixes(&sets, threshold));
            for (one, other) in (0..words.len()).flat_map(|other| (0..other).map(move |one| (one, other))) {
                let (both, any) = ((&words[one] & &words[other]).len(), (&words[one] | &words[other]).len());
                let is_similar = 10 * both >= tenths * any;
                assert_eq!(sets[one].similarity(&sets[other]) >= threshold, is_similar);
                assert!(!is_similar || found.contains(&(one as u64, other as u64)), "{both} of {any}");
                similar += usize::from(is_similar);
            }
            assert!(similar > 0);
        }
    }

    #[test]
    fn boilerplate_proposes_nothing_and_a_long_pair_comes_once() {
        let boilerplate: Vec<_> = (1..500).map(|row| set((0..96).chain(100 * row..100 * row + 15))).collect();
        assert_eq!(by_prefixes(&boilerplate, 0.8), []);
        assert_eq!(by_prefixes(&[set(0..5000), set(10..5010)], 0.8), [(0, 1)]);
    }

    #[test]
    fn bands_find_the_share_of_pairs_that_their_number_predicts() {
        // Each pair has 80 of 100 words in common.
        let sets = (0..2000).map(|row| set((0..90).map(move |nth| row / 2 * 100 + row % 2 * 10 + nth)));
        let members = sets.zip(0..).flat_map(|(set, address)| {
            chained(set.bands(8, 8).into_iter().map(|token| (token, set.member(address, 0.8))))
        });
        let recall = BTreeSet::from_iter(proposed(members.collect(), 0.8)).len() as f64 / 1000.0;
        assert!((recall - (1.0 - (1.0 - 0.8_f64.powi(8)).powi(8))).abs() < 0.04, "{recall}");
    }
}
