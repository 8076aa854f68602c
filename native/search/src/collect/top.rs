//! The k best rows by score. Ties go to the lowest address, or are all kept for a later sort key.

use std::collections::HashMap;

use roaring::RoaringTreemap;

pub struct Top {
    k: usize,
    keep_tie: bool,
    /// Rows that score above the cut. Fewer than k, once settled.
    above: Vec<(f32, u64)>,
    tie: RoaringTreemap,
    cut: f32,
}

impl Top {
    pub fn new(k: usize, keep_tie: bool) -> Self {
        Self { k: k.max(1), keep_tie, above: Vec::new(), tie: RoaringTreemap::new(), cut: f32::NEG_INFINITY }
    }

    pub fn k(&self) -> usize {
        self.k
    }

    /// The k-th best score so far. No lower one can win.
    pub fn cut(&self) -> f32 {
        self.cut
    }

    /// Whether a row that ties with the cut loses to those at lower addresses.
    pub fn breaks_ties(&self) -> bool {
        !self.keep_tie
    }

    pub fn is_full(&self) -> bool {
        self.cut > f32::NEG_INFINITY
    }

    #[inline]
    pub fn offer(&mut self, score: f32, address: u64) {
        if score > self.cut {
            self.above.push((score, address));
        } else if score == self.cut {
            self.tie.insert(address);
        }
    }

    /// Offers ascending rows of one score, and settles. Returns how many it looked at.
    pub fn offer_tied(&mut self, score: f32, addresses: impl Iterator<Item = u64>) -> usize {
        let rivals = if self.keep_tie { usize::MAX } else { self.k };
        let count = addresses.take(rivals).inspect(|address| self.offer_and_trim(score, *address)).count();
        self.settle();
        count
    }

    /// For a long run of offers with no other occasion to settle.
    #[inline]
    pub fn offer_and_trim(&mut self, score: f32, address: u64) {
        self.offer(score, address);
        if self.above.len() >= self.k.saturating_mul(2) {
            self.settle();
        }
    }

    /// Raises the cut, and drops the rows below it.
    pub fn settle(&mut self) {
        if self.above.len() >= self.k {
            let cut =
                self.above.select_nth_unstable_by(self.k - 1, |one, other| other.0.total_cmp(&one.0)).1.0;
            self.tie =
                self.above.iter().filter(|(score, _)| *score == cut).map(|(_, address)| address).collect();
            self.above.retain(|(score, _)| *score > cut);
            self.cut = cut;
        }
        let room = self.k - self.above.len();
        if !self.keep_tie && self.tie.len() > room as u64 {
            self.tie = self.tie.iter().take(room).collect();
        }
    }

    /// The rows at the cut, and how many of them can win. It must be settled.
    pub fn tie(&self) -> (&RoaringTreemap, usize) {
        (&self.tie, self.k - self.above.len())
    }

    /// Keeps only these of the rows at the cut.
    pub fn narrow_tie(&mut self, rows: RoaringTreemap) {
        self.tie &= rows;
    }

    /// Roughly the memory held, with that of the copies which are made to return the rows.
    pub fn bytes(&self) -> usize {
        48 * self.above.len()
    }

    pub fn addresses(&self) -> RoaringTreemap {
        let mut addresses = self.tie.clone();
        addresses.extend(self.above.iter().map(|(_, address)| address));
        addresses
    }

    /// The rows, best first.
    pub fn ranked(&self) -> Vec<(f32, u64)> {
        let mut rows = self.above.clone();
        rows.sort_unstable_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
        rows.extend(self.tie.iter().map(|address| (self.cut, address)));
        rows
    }

    /// The score of any of the rows, by its address.
    pub fn scores(&self) -> impl Fn(u64) -> f32 + Send + Sync + use<> {
        let above: HashMap<_, _> = self.above.iter().map(|(score, address)| (*address, *score)).collect();
        let cut = self.cut;
        move |address| above.get(&address).copied().unwrap_or(cut)
    }

    /// The rows that score above the cut, in no order.
    pub fn above(&self) -> &[(f32, u64)] {
        &self.above
    }

    /// Takes in the rows of another part of the table: those above its cut, and its tie at `cut`.
    pub fn absorb(&mut self, above: impl Iterator<Item = (f32, u64)>, tie: RoaringTreemap, cut: f32) {
        above.for_each(|(score, address)| self.offer(score, address));
        self.settle();
        // A tie can be huge. Its first k rows settle the cut, and the rest join as a bitmap.
        tie.iter().take(self.k).for_each(|address| self.offer(cut, address));
        self.settle();
        if self.keep_tie && cut == self.cut {
            self.tie |= tie;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn parts_merge_into_the_head_of_a_full_sort() {
        let rng = &mut StdRng::seed_from_u64(8);
        for round in 0..300 {
            let (k, keep_tie, scores) = (rng.random_range(1..30), round % 2 == 0, rng.random_range(1..12));
            let mut rows: Vec<_> =
                (0..rng.random_range(0..200)).map(|row| (rng.random_range(0..scores) as f32, row)).collect();
            rows.shuffle(rng);
            let mut top = Top::new(k, keep_tie);
            for rows in rows.chunks(rng.random_range(1..90)) {
                let mut part = Top::new(k, keep_tie);
                rows.iter().for_each(|(score, address)| part.offer_and_trim(*score, *address));
                part.settle();
                top.absorb(part.above().iter().copied(), part.tie().0.clone(), part.cut());
            }
            rows.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
            let tied = |row: &&(f32, u64)| keep_tie && row.0 == rows[k - 1].0;
            rows.truncate(k + rows.iter().skip(k).take_while(tied).count());
            assert_eq!(top.ranked(), rows);
            assert!(rows.iter().all(|(score, address)| top.scores()(*address) == *score));
        }
    }
}
