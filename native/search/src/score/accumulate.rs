//! Top-k for many words. Window by window, it adds one word at a time to an array of sums.
//!
//! The common words come last. Once few rows can still reach the cut, those are looked up in them.

use std::ops::Range;

use super::bound::{Candidates, Part};
use super::race::Race;
use crate::interrupt::checkpoint;
use crate::packing::BLOCK;
use crate::postings::Cursor;
use crate::simd;

/// Its sums about fit the processor's second cache. A smaller one decodes more blocks twice, at its ends.
const WINDOW: usize = if cfg!(test) { 1 << 13 } else { 1 << 17 };
/// Adding this many blocks costs about as much as a pass over the sums.
const BLOCKS_PER_PASS: usize = WINDOW / 4096;
/// Looking up a row in the words that are left costs about as much as adding this many postings.
const LOOKUP_COST: usize = 6;
/// The rows that can still reach the cut are counted in one group of this many.
const SAMPLED_ONE_IN: usize = 16;
/// Sums are compared this many at a time.
const GROUP: usize = 32;

/// A word in a window.
struct Stretch {
    part: usize,
    blocks: Range<usize>,
    /// The most that this word and the later ones add.
    rest: f32,
}

struct Window<'p, 'a> {
    parts: &'p [Part<'a>],
    first: u32,
    sums: Vec<f32>,
    candidates: Candidates,
}

fn stretches(parts: &[Part], rows: &Range<u32>) -> Vec<Stretch> {
    let (mut found, mut rest) = (Vec::with_capacity(parts.len()), 0.0);
    for (number, part) in parts.iter().enumerate().rev() {
        let blocks = part.postings.blocks_in(0, rows);
        if !blocks.is_empty() {
            rest += part.bound_in(blocks.clone());
            found.push(Stretch { part: number, blocks, rest });
        }
    }
    found.reverse();
    found
}

pub(super) fn by_windows(race: &mut Race, parts: &mut [Part]) {
    let worth = |part: &Part| part.weight / part.postings.count as f32;
    parts.sort_unstable_by(|one, other| worth(other).total_cmp(&worth(one)));
    let size = race.within.len();
    let mut window = Window { parts, first: 0, sums: Vec::new(), candidates: Candidates::new() };
    for first in (0..size).step_by(WINDOW) {
        let rows = first as u32..size.min(first + WINDOW) as u32;
        let words = stretches(parts, &rows);
        if words.first().is_some_and(|all| all.rest >= race.cut()) {
            window.first = rows.start;
            window.sums.clear();
            window.sums.resize(rows.len().next_multiple_of(GROUP), 0.0);
            window.run(race, &words);
        }
    }
}

/// Adds each row's part to its sum, if it is in the window that starts at `first`.
#[inline(never)]
fn scatter(rows: &[u32], parts: &[f32], first: u32, sums: &mut [f32]) {
    let is_inside = |row: &u32| (row.wrapping_sub(first) as usize) < sums.len();
    let is_whole = rows.first().is_some_and(is_inside) && rows.last().is_some_and(is_inside);
    let below = |limit: usize| rows.partition_point(|row| (*row as usize) < limit);
    let own =
        if is_whole { 0..rows.len() } else { below(first as usize)..below(first as usize + sums.len()) };
    let (Some(rows), Some(parts), Some(last)) =
        (rows.get(own.clone()), parts.get(own), sums.len().checked_sub(1))
    else {
        return;
    };
    let index = |row: u32| last.min(row.wrapping_sub(first) as usize);
    // The rows differ, so a few sums can be read before any is written.
    let ((some_rows, rest), (some_parts, rest_parts)) = (rows.as_chunks::<4>(), parts.as_chunks::<4>());
    for (rows, parts) in some_rows.iter().zip(some_parts) {
        let indexes = rows.map(index);
        let added: [f32; 4] = std::array::from_fn(|at| sums[indexes[at]] + parts[at]);
        indexes.into_iter().zip(added).for_each(|(index, sum)| sums[index] = sum);
    }
    rest.iter().zip(rest_parts).for_each(|(row, part)| sums[index(*row)] += part);
}

impl Window<'_, '_> {
    fn run(&mut self, race: &mut Race, mut words: &[Stretch]) {
        let mut is_primed = false;
        while let [word, later @ ..] = words {
            if word.blocks.len() >= BLOCKS_PER_PASS {
                if !std::mem::replace(&mut is_primed, true) {
                    self.prime(race, words);
                }
                let least = race.cut() - word.rest;
                let sampled = self.sums.as_chunks().0.iter().step_by(SAMPLED_ONE_IN);
                let reaching = || {
                    SAMPLED_ONE_IN
                        * sampled
                            .map(|group| simd::reaching(group, least).count_ones() as usize)
                            .sum::<usize>()
                };
                if least > 0.0 && reaching() * LOOKUP_COST < word.blocks.len() * BLOCK {
                    break;
                }
            }
            self.add(word);
            words = later;
        }
        if !is_primed {
            self.prime(race, words);
        }
        let least = race.cut() - words.first().map_or(0.0, |word| word.rest);
        let mut rows = Vec::new();
        self.each_reaching(least, |row, sum| {
            rows.push((row, sum));
            least
        });
        self.complete(race, &rows, words);
    }

    fn add(&mut self, word: &Stretch) {
        checkpoint();
        for block in word.blocks.clone() {
            self.candidates.load(&self.parts[word.part], block);
            let Candidates { rows, sums, count, .. } = &self.candidates;
            scatter(&rows[..*count], sums, self.first, &mut self.sums);
        }
    }

    /// Visits the rows that have a word and whose sums reach `least`, which each visit may raise.
    fn each_reaching(&self, least: f32, mut visit: impl FnMut(u32, f32) -> f32) {
        let mut least = least.max(f32::MIN_POSITIVE);
        for (group, first) in self.sums.as_chunks::<GROUP>().0.iter().zip((self.first..).step_by(GROUP)) {
            let mut reaching = simd::reaching(group, least);
            while reaching != 0 {
                let at = reaching.trailing_zeros();
                least = least.max(visit(first + at, group[at as usize % GROUP]));
                reaching &= reaching - 1;
            }
        }
    }

    /// Raises the cut early, with the rows that the rare words favour.
    fn prime(&mut self, race: &mut Race, left: &[Stretch]) {
        let (mut best, k, mut least) = (Vec::<(u32, f32)>::new(), race.k(), race.cut());
        let trim = |best: &mut Vec<(u32, f32)>| {
            let last = best.select_nth_unstable_by(k - 1, |one, other| other.1.total_cmp(&one.1)).1.1;
            best.truncate(k);
            last
        };
        self.each_reaching(least, |row, sum| {
            best.extend(race.within.contains(row as usize).then_some((row, sum)));
            if best.len() >= k.saturating_mul(2) {
                least = trim(&mut best).next_up();
            }
            least
        });
        best.sort_unstable_by_key(|(row, _)| *row);
        self.complete(race, &best, left);
    }

    /// Adds the words that are `left` to the sums of ascending rows, and enters those that still reach the cut.
    fn complete(&mut self, race: &mut Race, rows: &[(u32, f32)], left: &[Stretch]) {
        let (mut rows, cut, candidates) = (rows.to_vec(), race.cut(), &mut self.candidates);
        rows.retain(|(row, _)| race.within.contains(*row as usize));
        for (index, word) in left.iter().enumerate() {
            if rows.is_empty() {
                return;
            }
            checkpoint();
            let (part, least) =
                (&self.parts[word.part], cut - left.get(index + 1).map_or(0.0, |next| next.rest));
            let (mut cursor, mut kept) = (Cursor::new(part.postings), 0);
            for start in (0..rows.len()).step_by(BLOCK) {
                candidates.count = BLOCK.min(rows.len() - start);
                for (at, (row, sum)) in rows[start..].iter().take(BLOCK).enumerate() {
                    (candidates.rows[at], candidates.sums[at]) = (*row, *sum);
                }
                candidates.add(part, &mut cursor, false);
                for (row, sum) in candidates.iter() {
                    rows[kept] = (row, sum);
                    kept += usize::from(sum >= least);
                }
            }
            rows.truncate(kept);
        }
        for (row, sum) in rows {
            if sum >= race.cut() {
                race.enter(row, sum);
                race.review();
            }
        }
        race.settle();
    }
}
