//! Tells which of ascending rows have a phrase, by their positions.

use super::{Cursor, Postings};
use crate::phrase;

pub(crate) struct PhraseCursor<'a> {
    /// Each term's position in the query. In an exact phrase, the rarest term comes first.
    terms: Vec<(u32, Cursor<'a>)>,
    /// Absent for an exact phrase.
    slop: Option<u32>,
    scratch: Vec<u32>,
    /// Where the phrase may still start in the row.
    starts: Vec<i64>,
}

pub(crate) fn positions(gaps: &[u32]) -> impl Iterator<Item = u32> {
    let mut position = 0_u32;
    gaps.iter().map(move |gap| {
        position = position.wrapping_add(*gap);
        position
    })
}

impl<'a> PhraseCursor<'a> {
    pub fn new(terms: impl Iterator<Item = (u32, &'a Postings)>, slop: u32) -> Self {
        let mut terms: Vec<_> = terms.collect();
        let is_exact = slop == 0 && terms.is_sorted_by_key(|(position, _)| *position);
        if is_exact {
            terms.sort_by_key(|(_, postings)| postings.count);
        }
        let terms = terms.into_iter().map(|(position, postings)| (position, Cursor::new(postings))).collect();
        Self { terms, slop: (!is_exact).then_some(slop), scratch: Vec::new(), starts: Vec::new() }
    }

    #[inline]
    pub fn has(&mut self, row: u32) -> bool {
        let Some(slop) = self.slop else { return self.has_exactly(row) };
        let terms = self.terms.iter_mut().map(|(position, cursor)| (*position, positions(cursor.gaps(row))));
        phrase::occurs(terms, slop, &mut self.scratch)
    }

    /// Most rows fail at the second term, and the commonest one's positions then stay packed.
    #[inline]
    fn has_exactly(&mut self, row: u32) -> bool {
        let [(offset, rarest), others @ ..] = &mut self.terms[..] else { return false };
        let gaps = rarest.gaps(row);
        if let [only] = gaps {
            let start = i64::from(*only) - i64::from(*offset);
            return others.iter_mut().all(|(offset, cursor)| {
                let wanted = start + i64::from(*offset);
                positions(cursor.gaps(row))
                    .fold(false, |found, position| found | (i64::from(position) == wanted))
            });
        }
        self.starts.clear();
        self.starts.extend(positions(gaps).map(|position| i64::from(position) - i64::from(*offset)));
        others.iter_mut().all(|(offset, cursor)| {
            let mut own =
                positions(cursor.gaps(row)).map(|position| i64::from(position) - i64::from(*offset));
            let mut reached = i64::MIN;
            self.starts.retain(|start| {
                while reached < *start {
                    reached = own.next().unwrap_or(i64::MAX);
                }
                reached == *start
            });
            !self.starts.is_empty()
        })
    }
}
