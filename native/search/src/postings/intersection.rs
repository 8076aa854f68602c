//! The rows of a fragment that have all of some words.

use super::Postings;

/// Rows that are compared at once, in two vector instructions.
const BLOCK: usize = 16;

/// Makes `rows` those rows, ascending, found from the rarest word's. `None` if no word is rare.
pub(crate) fn few(lists: &mut [&Postings], rows: &mut Vec<u32>) -> Option<()> {
    lists.sort_unstable_by_key(|list| list.rows.len());
    let (rarest, others) = lists.split_first().filter(|(rarest, _)| rarest.bits().is_none())?;
    rows.clone_from(&rarest.rows);
    // A bitset answers faster than a list, and so goes first.
    for bits in others.iter().filter_map(|list| list.bits()) {
        sift(rows, |row| bits.contains(row as usize));
    }
    for list in others.iter().filter(|list| list.bits().is_none()) {
        keep_listed(rows, &list.rows);
    }
    Some(())
}

/// How many rows have two or more words, deleted ones included.
pub fn count(lists: &mut [&Postings], scratch: &mut Vec<u32>) -> Option<usize> {
    if few(lists, scratch).is_some() {
        return Some(scratch.len());
    }
    match lists {
        [one, other] => Some(one.bits()?.intersection_count(other.bits()?)),
        [first, middle @ .., last] => {
            let mut common = first.bits()?.clone();
            for list in middle {
                common.intersect_with(list.bits()?);
            }
            Some(common.intersection_count(last.bits()?))
        }
        _ => None,
    }
}

/// Both ascend.
fn keep_listed(rows: &mut Vec<u32>, mut listed: &[u32]) {
    sift(rows, |row| {
        while listed.len() > BLOCK && listed[BLOCK - 1] < row {
            listed = &listed[BLOCK..];
        }
        match listed.first_chunk::<BLOCK>() {
            Some(block) => block.iter().map(|known| u32::from(*known == row)).sum::<u32>() > 0,
            None => listed.contains(&row),
        }
    });
}

/// `Vec::retain` without a branch, which the processor could not predict here.
fn sift(rows: &mut Vec<u32>, mut keeps: impl FnMut(u32) -> bool) {
    let mut kept = 0;
    for index in 0..rows.len() {
        let row = rows[index];
        rows[kept] = row;
        kept += usize::from(keeps(row));
    }
    rows.truncate(kept);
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
                assert_eq!(count(&mut lists, &mut Vec::new()), Some(expected), "{shares:?}");
                found += expected;
            }
            assert!(found > 0, "{shares:?}");
        }
    }
}
