//! The rows of a fragment that match a query, from its postings.

use std::collections::HashMap;
use std::sync::LazyLock;

use fixedbitset::FixedBitSet;

use crate::postings::{PhraseCursor, Postings, Word, Words, intersection};
use crate::{Phrase, Query, Term};

/// Row sets have a bit for every row of the fragment.
///
/// Where a field has no positions, only its text can tell a phrase. Before each question, the caller
/// then reads the rows that [`Self::unchecked`] names, and gives [`Self::record`] the outcome.
pub struct Matcher {
    fields: Vec<Words>,
    /// What the text has told of phrases.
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

    /// Of its lists of words, without their postings.
    pub fn bytes(&self) -> usize {
        let patterns = self.fields.iter().flat_map(|field| &field.by_pattern);
        patterns.map(|words| size_of::<Vec<Word>>() + size_of::<Word>() * words.capacity()).sum()
    }

    pub fn field(&self, field: usize) -> &Words {
        &self.fields[field]
    }

    pub(crate) fn words(&self, term: Term) -> &[Word] {
        &self.fields[term.field].by_pattern[term.pattern]
    }

    /// The rows of `within` that match.
    pub fn rows(&self, query: &Query, within: &FixedBitSet) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(within.len());
        self.add(query, within, &mut found);
        // These two look only at rows of `within`.
        if !matches!(query.unboosted(), Query::All(_) | Query::Phrase(_)) {
            found.intersect_with(within);
        }
        found
    }

    /// How many they are.
    pub fn count(&self, query: &Query, within: &FixedBitSet) -> usize {
        match query.unboosted() {
            Query::Phrase(phrase) => self.with_phrase(phrase, within).len(),
            _ => self.rows(query, within).count_ones(..),
        }
    }

    /// Adds to `found` every row of `within` that matches, and maybe other rows that do.
    fn add(&self, query: &Query, within: &FixedBitSet, found: &mut FixedBitSet) {
        match query {
            Query::Term(term) => self.words(*term).iter().for_each(|word| word.postings.add_to(found)),
            Query::Phrase(phrase) => {
                found.extend(self.with_phrase(phrase, within).into_iter().map(|row| row as usize))
            }
            Query::All(parts) if parts.is_empty() => {}
            Query::All(parts) => match query.conjunction().and_then(|terms| self.lists(terms.into_iter())) {
                Some(lists) => each_with_all(lists, within, |row| found.insert(row as usize)),
                None => found.union_with(&self.with_all(parts, within)),
            },
            Query::Any(parts) | Query::Best(parts) => {
                parts.iter().for_each(|part| self.add(part, within, found))
            }
            Query::Boost(_, query) => self.add(query, within, found),
        }
    }

    fn with_all(&self, parts: &[Query], within: &FixedBitSet) -> FixedBitSet {
        let mut rows = within.clone();
        let mut with_part = FixedBitSet::with_capacity(within.len());
        for part in parts {
            with_part.clear();
            self.add(part, &rows, &mut with_part);
            rows.intersect_with(&with_part);
        }
        rows
    }

    /// `None` if a term has several words.
    fn lists(&self, terms: impl Iterator<Item = Term>) -> Option<Vec<&Postings>> {
        terms.map(|term| self.only_word(term)).collect()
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
    fn open_rows(&self, phrase: &Phrase, within: &FixedBitSet) -> Vec<u32> {
        let mut rows = Vec::new();
        each_with_all(self.lists(phrase.terms()).unwrap_or_default(), within, |row| rows.push(row));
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
    pub fn unchecked<'q>(&self, query: &'q Query, within: &FixedBitSet) -> Vec<(&'q Phrase, Vec<u32>)> {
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
    pub(crate) fn with_phrase(&self, phrase: &Phrase, within: &FixedBitSet) -> Vec<u32> {
        if let Some(mut cursor) = self.phrase_cursor(phrase) {
            let mut rows = self.open_rows(phrase, within);
            rows.retain(|row| cursor.has(*row));
            return rows;
        }
        debug_assert!(self.open_rows(phrase, within).is_empty(), "a phrase was not checked in the text");
        self.found_in_text(phrase).iter().copied().filter(|row| within.contains(*row as usize)).collect()
    }

    /// Ascending.
    pub(crate) fn found_in_text(&self, phrase: &Phrase) -> &[u32] {
        self.phrases.get(phrase).map_or(&[], |checked| &checked.found)
    }

    /// `None` if the field has no positions.
    pub(crate) fn phrase_cursor(&self, phrase: &Phrase) -> Option<PhraseCursor<'_>> {
        let lists = self.lists(phrase.terms()).filter(|_| self.fields[phrase.field].has_positions)?;
        Some(PhraseCursor::new(phrase.terms.iter().map(|(position, _)| *position).zip(lists), phrase.slop))
    }
}

/// Visits the rows of `within` that have all the words, ascending.
fn each_with_all(mut lists: Vec<&Postings>, within: &FixedBitSet, mut visit: impl FnMut(u32)) {
    match intersection::dense(&lists) {
        Some(mut common) => {
            common.intersect_with(within);
            common.ones().for_each(|row| visit(row as u32));
        }
        None => intersection::each(&mut lists, |rows| {
            rows.iter().filter(|row| within.contains(**row as usize)).for_each(|row| visit(*row))
        }),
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
