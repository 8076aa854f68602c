//! The rules for phrases, on positions.

use std::collections::{HashMap, HashSet};

use crate::{Order, Phrase};

/// Finds the terms of a phrase in any order.
#[derive(Default)]
pub struct Proximity {
    terms: Vec<Slot>,
    /// Those of one term after those of the other.
    positions: Vec<u32>,
}

struct Slot {
    offset: i64,
    /// The last earlier term with the same pattern, whose position it cannot share.
    twin: Option<usize>,
    /// The positions that are left to it.
    next: usize,
    end: usize,
}

impl Proximity {
    pub fn new(phrase: &Phrase) -> Self {
        let mut last = HashMap::new();
        let slot = |(number, (offset, pattern)): (usize, &(u32, usize))| Slot {
            offset: (*offset).into(),
            twin: last.insert(*pattern, number),
            next: 0,
            end: 0,
        };
        Self { terms: phrase.terms.iter().enumerate().map(slot).collect(), positions: Vec::new() }
    }

    /// Takes each term's ascending positions in a row.
    #[inline]
    pub fn load(&mut self, terms: impl Iterator<Item = impl Iterator<Item = u32>>) {
        self.positions.clear();
        for (slot, found) in self.terms.iter_mut().zip(terms) {
            slot.next = self.positions.len();
            self.positions.extend(found);
            slot.end = self.positions.len();
        }
    }

    /// Moves on to the first occurrence in which no term is shifted by less than `least`.
    #[inline]
    pub fn find(&mut self, mut least: i64, slop: u32) -> bool {
        let mut number = 0;
        while let Some(slot) = self.terms.get(number) {
            let taken = slot.twin.map_or(-1, |twin| self.positions[self.terms[twin].next].into());
            let (slot, positions) = (&mut self.terms[number], &self.positions);
            let first = (least + slot.offset).max(taken + 1);
            let left = &positions[slot.next..slot.end];
            let Some(skipped) = left.iter().position(|at| i64::from(*at) >= first) else { return false };
            slot.next += skipped;
            let needed = i64::from(left[skipped]) - slot.offset - i64::from(slop);
            // Each term has the first position that it can, so a later window is the only way on.
            (number, least) = if needed > least { (0, needed) } else { (number + 1, least) };
        }
        !self.terms.is_empty()
    }

    pub const START: i64 = i64::MIN / 2;
}

/// Positions that are part of an occurrence of the phrase. `found` has each term's.
pub fn members(phrase: &Phrase, found: Vec<Vec<u32>>) -> HashSet<u32> {
    let slop = match phrase.order {
        Order::Kept(slop) => {
            return members_in_order(phrase.terms.iter().map(|(at, _)| *at).zip(found).collect(), slop);
        }
        Order::Free(slop) => slop,
    };
    let (mut near, mut members, mut least) = (Proximity::new(phrase), HashSet::new(), Proximity::START);
    near.load(found.into_iter().map(Vec::into_iter));
    while near.find(least, slop) {
        let chosen = near.terms.iter().map(|slot| (near.positions[slot.next], slot.offset));
        members.extend(chosen.clone().map(|(at, _)| at));
        least = chosen.map(|(at, offset)| i64::from(at) - offset + 1).min().unwrap_or(least);
    }
    members
}

/// `terms` is as for [`occurs`].
fn members_in_order(mut terms: Vec<(u32, Vec<u32>)>, slop: u32) -> HashSet<u32> {
    let any_within = |found: &[u32], least: i64, most: i64| {
        found.get(found.partition_point(|at| i64::from(*at) < least)).is_some_and(|at| i64::from(*at) <= most)
    };
    let slop = i64::from(slop);
    // A position stays if the phrase can reach it from its start, and go on from it to its end.
    let forwards = (1..terms.len()).map(|later| (later, true));
    for (later, forwards) in forwards.chain((1..terms.len()).rev().map(|later| (later, false))) {
        let Ok([earlier, later]) = terms.get_disjoint_mut([later - 1, later]) else { continue };
        let gap = i64::from(later.0.saturating_sub(earlier.0));
        if forwards {
            later.1.retain(|at| any_within(&earlier.1, i64::from(*at) - gap - slop, i64::from(*at) - gap));
        } else {
            earlier.1.retain(|at| any_within(&later.1, i64::from(*at) + gap, i64::from(*at) + gap + slop));
        }
    }
    terms.into_iter().flat_map(|(_, found)| found).collect()
}

/// Whether the terms occur in order, with at most `slop` extra positions in each gap.
///
/// Each item is a term's position in the query and its ascending positions in the document.
/// `reached` is scratch space.
#[inline]
pub fn occurs(
    mut terms: impl Iterator<Item = (u32, impl Iterator<Item = u32>)>,
    slop: u32,
    reached: &mut Vec<u32>,
) -> bool {
    let Some((mut previous, first)) = terms.next() else { return false };
    reached.clear();
    reached.extend(first);
    for (position, found) in terms {
        let gap = position.saturating_sub(previous);
        previous = position;
        let ends = reached.len();
        let mut end = 0;
        for at in found {
            let Some(latest) = at.checked_sub(gap) else { continue };
            while end < ends && reached[end] < latest.saturating_sub(slop) {
                end += 1;
            }
            if end < ends && reached[end] <= latest {
                reached.push(at);
            }
        }
        reached.drain(..ends);
        if reached.is_empty() {
            return false;
        }
    }
    !reached.is_empty()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_rule_is_that_of_trying_every_choice_of_positions() {
        let rng = &mut StdRng::seed_from_u64(7);
        let mut occurred = 0;
        for _ in 0..2000 {
            let slop = rng.random_range(0..3);
            let terms = [0, 1, 3]
                .map(|position| (position, (0..12).filter(|_| rng.random_bool(0.3)).collect::<Vec<u32>>()));
            let follows = |one: u32, other: u32, gap: u32| (one + gap..=one + gap + slop).contains(&other);
            let mut expected = HashSet::new();
            for &first in &terms[0].1 {
                for &second in terms[1].1.iter().filter(|second| follows(first, **second, 1)) {
                    for &third in terms[2].1.iter().filter(|third| follows(second, **third, 2)) {
                        expected.extend([first, second, third]);
                    }
                }
            }
            let lists = terms.iter().map(|(position, found)| (*position, found.iter().copied()));
            assert_eq!(occurs(lists, slop, &mut Vec::new()), !expected.is_empty(), "{terms:?} {slop}");
            assert_eq!(members_in_order(terms.to_vec(), slop), expected, "{terms:?} {slop}");
            occurred += usize::from(!expected.is_empty());
        }
        assert!((400..1600).contains(&occurred));
    }
}
