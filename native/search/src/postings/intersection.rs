//! The rows of a fragment that have all of some words.

use fixedbitset::FixedBitSet;

use super::{Cursor, Postings};
use crate::packing::BLOCK;

/// Looking a row up in a decoded block costs about as much as decoding this many postings.
const LOOKUP_COST: usize = 2;

/// Visits those rows, ascending and a few at a time. It finds them from the rarest word's.
pub(crate) fn each(lists: &mut [&Postings], mut visit: impl FnMut(&[u32])) {
    lists.sort_unstable_by_key(|list| list.count);
    let Some((rarest, others)) = lists.split_first() else { return };
    let mut cursors: Vec<_> = others.iter().map(|list| Cursor::new(list)).collect();
    let mut decoded = [0; BLOCK];
    for block in 0..rarest.blocks.len() {
        let mut rows = rarest.rows(block, &mut decoded);
        for cursor in &mut cursors {
            // Without a branch, which the processor could not predict here.
            let mut kept = 0;
            for index in 0..rows.len() {
                let row = rows[index];
                rows[kept] = row;
                kept += usize::from(cursor.has(row));
            }
            rows = &mut rows[..kept];
        }
        visit(rows);
    }
}

/// The same rows as a set, if every word has a bitset or is worth one.
pub(crate) fn dense(lists: &[&Postings]) -> Option<FixedBitSet> {
    let rarest = lists.iter().min_by_key(|list| list.count)?;
    let work = (1 + LOOKUP_COST) * rarest.count;
    let mut common = rarest.bits(work)?.clone();
    for list in lists {
        common.intersect_with(list.bits(work)?);
    }
    Some(common)
}

/// How many rows have all the words, deleted ones included.
pub fn count(lists: &mut [&Postings]) -> usize {
    if let Some(common) = dense(lists) {
        return common.count_ones(..);
    }
    let mut count = 0;
    each(lists, |rows| count += rows.len());
    count
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::postings::tests::random;

    #[test]
    fn counts_are_exact_for_any_mix_of_lists_and_bitsets() {
        let rng = &mut StdRng::seed_from_u64(5);
        for shares in
            [&[0.01, 0.012][..], &[0.01, 0.5], &[0.3, 0.5], &[0.3, 0.5, 0.9, 0.9], &[0.9, 0.01, 0.014]]
        {
            let mut found = 0;
            for _ in 0..4 {
                let words: Vec<_> = shares.iter().map(|share| random(rng, *share)).collect();
                let in_all = |row: &&u32| words.iter().all(|(rows, _)| rows.binary_search(row).is_ok());
                let expected = words[0].0.iter().filter(in_all).count();
                let mut lists: Vec<_> = words.iter().map(|(_, postings)| &**postings).collect();
                // Later rounds have the bitsets that earlier ones made.
                for _ in 0..3 {
                    assert_eq!(count(&mut lists), expected, "{shares:?}");
                }
                found += expected;
            }
            assert!(found > 0, "{shares:?}");
        }
    }
}
