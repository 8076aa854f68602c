//! The rows of a fragment that match a query, from its postings.

use std::collections::HashMap;
use std::sync::LazyLock;

use fixedbitset::FixedBitSet;

use crate::postings::{Postings, Word, Words, intersection};
use crate::{Phrase, Query, Term, phrase};

/// Row sets have a bit for every row of the fragment.
///
/// Where a field has no positions, only its text can tell a phrase. Before each question, the caller
/// then reads the rows that [`Self::unchecked`] names, and gives [`Self::record`] the outcome.
pub struct Matcher {
    fields: Vec<Words>,
    /// Filtering and scoring both ask for a phrase, mostly about the same rows.
    phrases: HashMap<Phrase, Checked>,
}

/// The rows that were checked for a phrase, and those of them that have it. Both ascend.
#[derive(Default)]
struct Checked {
    rows: Vec<u32>,
    found: Vec<u32>,
}

impl Matcher {
    pub fn new(fields: Vec<Words>) -> Self {
        Self { fields, phrases: HashMap::new() }
    }

    pub fn field(&self, field: usize) -> &Words {
        &self.fields[field]
    }

    pub(crate) fn words(&self, term: Term) -> &[Word] {
        &self.fields[term.field].by_pattern[term.pattern]
    }

    /// The rows of `within` that match.
    pub fn rows(&mut self, query: &Query, within: &FixedBitSet) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(within.len());
        self.add(query, within, &mut found);
        // These two look only at rows of `within`.
        if !matches!(query.unboosted(), Query::All(_) | Query::Phrase(_)) {
            found.intersect_with(within);
        }
        found
    }

    /// How many they are. Where it can, it makes no set of them.
    pub fn count(&mut self, query: &Query, within: &FixedBitSet) -> usize {
        let few = match query.unboosted() {
            Query::Phrase(phrase) => Some(self.with_phrase(phrase, within)),
            _ => query.conjunction().and_then(|terms| self.few_with_all(terms.into_iter(), within)),
        };
        few.map_or_else(|| self.rows(query, within).count_ones(..), |rows| rows.len())
    }

    /// Adds to `found` every row of `within` that matches, and maybe other rows that do.
    fn add(&mut self, query: &Query, within: &FixedBitSet, found: &mut FixedBitSet) {
        match query {
            Query::Term(term) => self.words(*term).iter().for_each(|word| word.postings.add_to(found)),
            Query::Phrase(phrase) => {
                found.extend(self.with_phrase(phrase, within).into_iter().map(|row| row as usize))
            }
            Query::All(parts) if parts.is_empty() => {}
            Query::All(parts) => {
                match query.conjunction().and_then(|terms| self.few_with_all(terms.into_iter(), within)) {
                    Some(rows) => found.extend(rows.into_iter().map(|row| row as usize)),
                    None => found.union_with(&self.with_all(parts, within)),
                }
            }
            Query::Any(parts) | Query::Best(parts) => {
                parts.iter().for_each(|part| self.add(part, within, found))
            }
            Query::Boost(_, query) => self.add(query, within, found),
        }
    }

    fn with_all(&mut self, parts: &[Query], within: &FixedBitSet) -> FixedBitSet {
        let mut rows = within.clone();
        let mut with_part = FixedBitSet::with_capacity(within.len());
        for part in parts {
            with_part.clear();
            self.add(part, &rows, &mut with_part);
            rows.intersect_with(&with_part);
        }
        rows
    }

    /// The same for terms, from the rarest word's rows. `None` if a term has several words, or none is rare.
    fn few_with_all(&self, terms: impl Iterator<Item = Term>, within: &FixedBitSet) -> Option<Vec<u32>> {
        let mut lists = terms.map(|term| self.only_word(term)).collect::<Option<Vec<_>>>()?;
        let mut rows = Vec::new();
        intersection::few(&mut lists, &mut rows)?;
        rows.retain(|row| within.contains(*row as usize));
        Some(rows)
    }

    fn only_word(&self, term: Term) -> Option<&Postings> {
        static ABSENT: LazyLock<Postings> = LazyLock::new(Postings::default);
        match self.words(term) {
            [] => Some(&ABSENT),
            [word] => Some(&word.postings),
            _ => None,
        }
    }

    /// The rows of `within` that have all of a phrase's terms and were not checked yet, ascending.
    fn open_rows(&mut self, phrase: &Phrase, within: &FixedBitSet) -> Vec<u32> {
        let mut rows = self.few_with_all(phrase.terms(), within).unwrap_or_else(|| {
            let terms: Vec<_> = phrase.terms().map(Query::Term).collect();
            self.with_all(&terms, within).ones().map(|row| row as u32).collect()
        });
        if let Some(checked) = self.phrases.get(phrase) {
            let mut known = checked.rows.iter().peekable();
            rows.retain(|row| {
                while known.next_if(|known| *known < row).is_some() {}
                known.peek() != Some(&row)
            });
        }
        rows
    }

    /// The phrases of `query` that only the text can tell in `within`, each with the rows to read.
    pub fn unchecked<'q>(&mut self, query: &'q Query, within: &FixedBitSet) -> Vec<(&'q Phrase, Vec<u32>)> {
        let mut unchecked = Vec::new();
        if self.fields.iter().all(|field| field.has_positions) {
            return unchecked;
        }
        for phrase in query.phrases() {
            if !self.fields[phrase.field].has_positions {
                unchecked.push((phrase, self.open_rows(phrase, within)));
            }
        }
        unchecked.retain(|(_, rows)| !rows.is_empty());
        unchecked
    }

    /// Notes that of `rows`, those in `found` have the phrase. Both ascend.
    pub fn record(&mut self, phrase: &Phrase, rows: Vec<u32>, found: Vec<u32>) {
        let checked = self.phrases.entry(phrase.clone()).or_default();
        merge(&mut checked.rows, rows);
        merge(&mut checked.found, found);
    }

    /// Frees what is known of phrases, between queries that share none.
    pub fn forget_phrases(&mut self) {
        self.phrases.clear();
    }

    /// The rows of `within` that have the phrase, ascending.
    pub(crate) fn with_phrase(&mut self, phrase: &Phrase, within: &FixedBitSet) -> Vec<u32> {
        if self.fields[phrase.field].has_positions {
            let rows = self.open_rows(phrase, within);
            let found = self.by_positions(phrase, &rows);
            self.record(phrase, rows, found);
        }
        debug_assert!(self.open_rows(phrase, within).is_empty(), "a phrase was not checked in the text");
        let found = self.phrases.get(phrase).map_or(&[][..], |checked| &checked.found);
        found.iter().copied().filter(|row| within.contains(*row as usize)).collect()
    }

    fn by_positions(&self, phrase: &Phrase, rows: &[u32]) -> Vec<u32> {
        let words = &self.fields[phrase.field].by_pattern;
        let cursor =
            |(position, pattern): &(u32, usize)| Some((*position, &*words[*pattern].first()?.postings, 0));
        let mut cursors: Vec<_> = phrase.terms.iter().filter_map(cursor).collect();
        let (mut rows, mut scratch) = (rows.to_vec(), Vec::new());
        rows.retain(|row| {
            let terms = cursors.iter_mut().map(|(position, postings, cursor)| {
                (*position, postings.find(cursor, *row).map_or(&[][..], |index| postings.positions(index)))
            });
            phrase::occurs(terms, phrase.slop, &mut scratch)
        });
        rows
    }
}

/// Of ascending rows.
fn merge(rows: &mut Vec<u32>, more: Vec<u32>) {
    if rows.is_empty() {
        *rows = more;
    } else if !more.is_empty() {
        rows.extend(more);
        // The stable sort merges two runs in one pass.
        rows.sort();
        rows.dedup();
    }
}
