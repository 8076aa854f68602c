//! The rows of a fragment that may enter a top-k. Only they get exact scores.

use fixedbitset::FixedBitSet;

use super::Scorer;
use crate::collect::Top;
use crate::interrupt::checkpoint;

/// Rows whose sums are only bounds wait until there are this many to score together.
const SCORED_AT_A_TIME: usize = 32;
/// More rows than this do not wait, even if they tie.
const MOST_WAITING: usize = 4096;

pub(super) struct Race<'r, 'a> {
    pub scorer: &'r mut Scorer<'a>,
    pub within: &'a FixedBitSet,
    first_address: u64,
    top: &'r mut Top,
    /// The most that a row's sum exceeds its score. Absent where the sum is only a bound.
    excess: Option<f32>,
    /// A little below one: it covers the rounding of sums.
    slack: f32,
    /// The most that a row scores beside its words.
    lift: f32,
    waiting: Vec<(u32, f32)>,
    /// k of the waiting rows score no less.
    floor: f32,
    entered: FixedBitSet,
    /// With this many waiting, it is time to raise the cut.
    crowd: usize,
}

impl<'r, 'a> Race<'r, 'a> {
    pub fn new(
        scorer: &'r mut Scorer<'a>,
        first_address: u64,
        top: &'r mut Top,
        excess: Option<f32>,
    ) -> Self {
        let words: usize = scorer.terms.iter().map(|term| term.words.len()).sum();
        Self {
            slack: (1.0 - (64 + 2 * words) as f32 * f32::EPSILON).max(0.5),
            lift: scorer.root.lift() as f32,
            crowd: if excess.is_some() { top.k() } else { SCORED_AT_A_TIME.max(words) },
            within: scorer.within,
            scorer,
            first_address,
            top,
            excess,
            waiting: Vec::new(),
            floor: f32::NEG_INFINITY,
            entered: FixedBitSet::new(),
        }
    }

    pub fn k(&self) -> usize {
        self.top.k()
    }

    /// A row whose sum is lower cannot win.
    #[inline]
    pub fn cut(&self) -> f32 {
        self.top.cut().max(self.floor) * self.slack - self.lift
    }

    /// A row that comes again is ignored, so it must come first with its whole sum.
    #[inline]
    pub fn enter(&mut self, row: u32, sum: f32) {
        if self.within.contains(row as usize) {
            self.entered.grow(self.within.len());
            if !self.entered.put(row as usize) {
                self.waiting.push((row, sum));
            }
        }
    }

    /// Raises the cut, if enough rows have entered to be worth it.
    #[inline]
    pub fn review(&mut self) {
        if self.waiting.len() < self.crowd {
            return;
        }
        if self.excess.is_none() {
            return self.settle();
        }
        self.trim();
        if self.waiting.len() > MOST_WAITING.max(self.k().saturating_mul(2)) {
            self.settle();
        }
        self.crowd = self.k().max(self.waiting.len() + self.waiting.len() / 4 + 1);
    }

    fn trim(&mut self) {
        if let Some(excess) = self.excess
            && self.waiting.len() >= self.k()
        {
            let last = self.k() - 1;
            let sum = self.waiting.select_nth_unstable_by(last, |one, other| other.1.total_cmp(&one.1)).1.1;
            self.floor = self.floor.max(sum * self.slack - excess);
        }
        let cut = self.cut();
        self.waiting.retain(|(_, sum)| *sum >= cut);
    }

    /// Offers the top the waiting rows.
    pub fn settle(&mut self) {
        self.trim();
        let mut rows: Vec<_> = self.waiting.drain(..).map(|(row, _)| row).collect();
        rows.sort_unstable();
        self.offer(&rows);
    }

    fn offer(&mut self, rows: &[u32]) {
        if rows.is_empty() {
            return;
        }
        checkpoint();
        for (row, score) in rows.iter().zip(self.scorer.scores(rows)) {
            self.top.offer(score, self.first_address + u64::from(*row));
        }
        self.top.settle();
    }

    /// Offers the top every row that has not entered.
    pub fn score_the_rest(&mut self) {
        const AT_A_TIME: usize = 1 << 16;
        let (mut rest, mut rows) = (self.within.clone(), Vec::new());
        rest.difference_with(&self.entered);
        let mut rest = rest.ones().map(|row| row as u32).peekable();
        while rest.peek().is_some() {
            rows.clear();
            rows.extend(rest.by_ref().take(AT_A_TIME));
            self.offer(&rows);
        }
    }
}
