//! Top-k for a few words. Each leads in turn, weightiest first, and its rows are looked up in the later ones.
//!
//! A rare word sets a high cut early, and the common ones then seldom lead or are decoded.

use super::bound::{Candidates, Part};
use super::race::Race;
use crate::interrupt::checkpoint;
use crate::postings::{Cursor, PhraseCursor};

struct Follower<'p, 'a> {
    part: &'p Part<'a>,
    cursor: Cursor<'a>,
    /// Its first block beside the leader's current one.
    block: usize,
    /// The most that this word and the later ones add there.
    rest: f32,
}

/// For rows that have any of the words.
pub(super) fn by_turns(race: &mut Race, parts: &mut [Part]) {
    parts.sort_unstable_by(|one, other| other.bound().total_cmp(&one.bound()));
    // A row with an earlier word has had its turn.
    for leader in 0..parts.len() {
        if parts[leader..].iter().map(Part::bound).sum::<f32>() < race.cut() {
            break;
        }
        lead(race, &parts[leader..], false, None);
    }
}

/// For rows that have all the words, and the phrase if there is one.
pub(super) fn by_rarest(race: &mut Race, parts: &mut [Part], phrase: Option<PhraseCursor>) {
    parts.sort_unstable_by_key(|part| part.postings.count);
    lead(race, parts, true, phrase);
}

fn lead(race: &mut Race, parts: &[Part], needs_all: bool, mut phrase: Option<PhraseCursor>) {
    let Some((leader, others)) = parts.split_first() else { return };
    checkpoint();
    let follower = |part| Follower { part, cursor: Cursor::new(part.postings), block: 0, rest: 0.0 };
    let mut followers: Vec<_> = others.iter().map(follower).collect();
    let most: f32 = others.iter().map(Part::bound).sum();
    let mut candidates = Candidates::new();
    for (number, block) in leader.postings.blocks.iter().enumerate() {
        let (cut, own) = (race.cut(), leader.bound_in(number..number + 1));
        if own + most < cut {
            continue;
        }
        let (rows, mut rest) = (block.first..leader.postings.end_of(number), 0.0);
        for follower in followers.iter_mut().rev() {
            let blocks = follower.part.postings.blocks_in(follower.block, &rows);
            follower.block = blocks.start.max(blocks.end.saturating_sub(1));
            rest += follower.part.bound_in(blocks);
            follower.rest = rest;
        }
        if own + rest < cut {
            continue;
        }
        candidates.load(leader, number);
        for Follower { part, cursor, rest, .. } in &mut followers {
            candidates.keep(cut - *rest);
            candidates.add(part, cursor, needs_all);
        }
        candidates.keep(cut);
        for (row, sum) in candidates.iter() {
            if sum >= race.cut() && phrase.as_mut().is_none_or(|phrase| phrase.has(row)) {
                race.enter(row, sum);
            }
        }
        race.review();
    }
}
