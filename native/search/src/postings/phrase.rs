//! Tells which of ascending rows have a phrase, by their positions.

use super::{Cursor, Postings};
use crate::phrase::{self, Proximity};
use crate::{Order, Phrase};

pub(crate) struct PhraseCursor<'a> {
    /// Each term's position in the query. In an exact phrase, the rarest term comes first.
    terms: Vec<(u32, Cursor<'a>)>,
    order: Order,
    proximity: Proximity,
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
    /// `lists` has the postings of each of the phrase's terms.
    pub fn new(phrase: &Phrase, lists: Vec<&'a Postings>) -> Self {
        let mut terms: Vec<_> = phrase.terms.iter().map(|(position, _)| *position).zip(lists).collect();
        let mut proximity = Proximity::default();
        match phrase.order {
            Order::Kept(0) => terms.sort_by_key(|(_, postings)| postings.count),
            Order::Kept(_) => {}
            Order::Free(_) => proximity = Proximity::new(phrase),
        }
        let terms = terms.into_iter().map(|(position, postings)| (position, Cursor::new(postings))).collect();
        Self { terms, order: phrase.order, proximity, scratch: Vec::new(), starts: Vec::new() }
    }

    #[inline]
    pub fn has(&mut self, row: u32) -> bool {
        let terms = self.terms.iter_mut().map(|(position, cursor)| (*position, positions(cursor.gaps(row))));
        match self.order {
            Order::Kept(0) => self.has_exactly(row),
            Order::Kept(slop) => phrase::occurs(terms, slop, &mut self.scratch),
            Order::Free(slop) => {
                self.proximity.load(terms.map(|(_, found)| found));
                self.proximity.find(Proximity::START, slop)
            }
        }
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
