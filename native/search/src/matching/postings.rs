//! The rows of a fragment that match a query, from its postings.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use fixedbitset::FixedBitSet;

use crate::postings::{PhraseCursor, Postings, Word, Words, intersection};
use crate::{Phrase, Query, Term};

/// Row sets have a bit for every row of the fragment.
///
/// Only the text can tell a phrase where a field has no positions, and NULL from a text without tokens.
/// Before each question, the caller reads the rows that [`Self::unchecked`] names, and gives
/// [`Self::record`] the outcome.
pub struct Matcher {
    fields: Vec<Words>,
    /// What the text has told of phrases, and of each field's rows without tokens.
    phrases: HashMap<Phrase, Checked>,
    texts: HashMap<usize, Checked>,
    /// For a term of a phrase that has several words here, their postings as one.
    unions: OnceLock<HashMap<Term, OnceLock<Arc<Postings>>>>,
}

/// The rows that were checked for a leaf, and those of them that match it. Both ascend.
#[derive(Default)]
struct Checked {
    rows: Vec<u32>,
    found: Vec<u32>,
}

impl Matcher {
    pub fn new(fields: Vec<Words>) -> Self {
        Self { fields, phrases: HashMap::new(), texts: HashMap::new(), unions: OnceLock::new() }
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

    fn add_term(&self, term: Term, found: &mut FixedBitSet) {
        self.words(term).iter().for_each(|word| word.postings.add_to(found))
    }

    /// Adds to `found` every row of `within` that matches, and maybe rows outside it.
    fn add(&self, query: &Query, within: &FixedBitSet, found: &mut FixedBitSet) {
        match query {
            Query::Term(term) => self.add_term(*term, found),
            Query::Blend(blend) => blend.terms.iter().for_each(|term| self.add_term(*term, found)),
            Query::Wildcard(term) => {
                let wildcards = &self.fields[term.field].wildcards;
                if let Ok(at) = wildcards.binary_search_by_key(&term.pattern, |(pattern, _)| *pattern) {
                    wildcards[at].1.add_to(found);
                }
            }
            Query::Phrase(phrase) => {
                found.extend(self.with_phrase(phrase, within).into_iter().map(|row| row as usize))
            }
            Query::HasText(field) => {
                found.union_with(self.fields[*field].lengths.with_tokens());
                found
                    .extend(self.texts.get(field).iter().flat_map(|own| &own.found).map(|row| *row as usize));
            }
            Query::All(parts) if parts.is_empty() => {}
            Query::All(parts) => match query.conjunction().and_then(|terms| self.lists(terms.into_iter())) {
                Some(lists) => each_with_all(lists, within, |row| found.insert(row as usize)),
                None => found.union_with(&self.with_all(parts.iter(), within)),
            },
            Query::AtLeast(needed, parts) => found.union_with(&self.with_at_least(*needed, parts, within)),
            Query::Not(query) => {
                let mut others = self.rows(query, within);
                others.symmetric_difference_with(within);
                found.union_with(&others);
            }
            Query::Any(_) | Query::Best(_) | Query::Boost(..) | Query::Tuned(..) => {
                query.parts().iter().for_each(|part| self.add(part, within, found))
            }
        }
    }

    /// The parts with phrases come last, when the fewest rows are left.
    fn with_all<'q>(&self, parts: impl Iterator<Item = &'q Query>, within: &FixedBitSet) -> FixedBitSet {
        fn has_phrase(query: &Query) -> bool {
            matches!(query, Query::Phrase(_)) || query.parts().iter().any(has_phrase)
        }
        let (last, first): (Vec<_>, Vec<_>) = parts.partition(|part| has_phrase(part));
        let mut rows = within.clone();
        let mut with_part = FixedBitSet::with_capacity(within.len());
        for part in first.into_iter().chain(last) {
            with_part.clear();
            self.add(part, &rows, &mut with_part);
            rows.intersect_with(&with_part);
        }
        rows
    }

    fn with_at_least(&self, needed: usize, parts: &[Query], within: &FixedBitSet) -> FixedBitSet {
        if needed == 0 {
            return within.clone();
        }
        let (mut counts, mut rows) = (vec![0_u32; within.len()], FixedBitSet::with_capacity(within.len()));
        for part in parts {
            for row in self.rows(part, within).ones() {
                counts[row] += 1;
                rows.set(row, counts[row] as usize >= needed);
            }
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

    /// The postings of a term of a phrase.
    fn placed(&self, term: Term) -> Option<&Postings> {
        self.only_word(term).or_else(|| {
            let unions = self.unions.get_or_init(|| {
                let terms = self.fields.iter().enumerate().flat_map(|(field, words)| {
                    (0..words.by_pattern.len()).map(move |pattern| Term { field, pattern })
                });
                terms.filter(|term| self.words(*term).len() > 1).map(|term| (term, OnceLock::new())).collect()
            });
            let union = || Postings::union(self.words(term), &self.fields[term.field].lengths);
            Some(unions.get(&term)?.get_or_init(union))
        })
    }

    /// The rows of `within` that have all of a phrase's terms, ascending.
    fn with_terms(&self, phrase: &Phrase, within: &FixedBitSet) -> Vec<u32> {
        let mut rows = Vec::new();
        match self.lists(phrase.terms()) {
            Some(lists) => each_with_all(lists, within, |row| rows.push(row)),
            None => {
                let terms: Vec<_> = phrase.terms().map(Query::Term).collect();
                rows.extend(self.with_all(terms.iter(), within).ones().map(|row| row as u32));
            }
        }
        rows
    }

    pub(crate) fn is_told_by_text(&self, phrase: &Phrase) -> bool {
        phrase.needs_text || !self.fields[phrase.field].has_positions
    }

    fn needs_text(&self, query: &Query) -> bool {
        match query {
            Query::Phrase(phrase) => self.is_told_by_text(phrase),
            Query::HasText(_) => true,
            _ => query.parts().iter().any(|part| self.needs_text(part)),
        }
    }

    /// The leaves of `query` that only the text can tell in `within`, each with the rows to read.
    /// It leaves out the rows that a needed part beside the leaf rules out.
    pub fn unchecked<'q>(&self, query: &'q Query, within: &FixedBitSet) -> Vec<(&'q Query, Vec<u32>)> {
        let in_parts = |rows| query.parts().iter().flat_map(|part| self.unchecked(part, rows)).collect();
        let (mut rows, checked) = match query {
            _ if !self.needs_text(query) => return Vec::new(),
            Query::Phrase(phrase) => (self.with_terms(phrase, within), self.phrases.get(phrase)),
            Query::HasText(field) => {
                let mut rows = within.clone();
                rows.difference_with(self.fields[*field].lengths.with_tokens());
                (rows.ones().map(|row| row as u32).collect(), self.texts.get(field))
            }
            Query::All(parts) => {
                let narrows = |part: &&Query| !matches!(part, Query::Not(_)) && !self.needs_text(part);
                return in_parts(&self.with_all(parts.iter().filter(narrows), within));
            }
            _ => return in_parts(within),
        };
        let mut known = checked.iter().flat_map(|checked| &checked.rows).peekable();
        rows.retain(|row| {
            while known.next_if(|known| *known < row).is_some() {}
            known.peek() != Some(&row)
        });
        if rows.is_empty() { Vec::new() } else { vec![(query, rows)] }
    }

    /// Notes that of `rows`, those in `found` match the leaf. Both ascend.
    pub fn record(&mut self, leaf: &Query, rows: Vec<u32>, found: Vec<u32>) {
        let checked = match leaf {
            Query::Phrase(phrase) => self.phrases.entry(phrase.clone()).or_default(),
            Query::HasText(field) => self.texts.entry(*field).or_default(),
            _ => return,
        };
        merge(&mut checked.rows, rows);
        merge(&mut checked.found, found);
    }

    /// Frees what is known of phrases, between queries that share none.
    pub fn forget_phrases(&mut self) {
        self.phrases.clear();
        self.unions.take();
    }

    /// The rows of `within` that have the phrase, ascending.
    fn with_phrase(&self, phrase: &Phrase, within: &FixedBitSet) -> Vec<u32> {
        if let Some(mut cursor) = self.phrase_cursor(phrase) {
            let mut rows = self.with_terms(phrase, within);
            rows.retain(|row| cursor.has(*row));
            return rows;
        }
        self.found_in_text(phrase).iter().copied().filter(|row| within.contains(*row as usize)).collect()
    }

    /// Ascending.
    fn found_in_text(&self, phrase: &Phrase) -> &[u32] {
        self.phrases.get(phrase).map_or(&[], |checked| &checked.found)
    }

    /// Tells which of ascending rows have the phrase.
    pub(crate) fn phrase_test<'a>(&'a self, phrase: &Phrase) -> impl FnMut(u32) -> bool + use<'a> {
        let mut cursor = self.phrase_cursor(phrase);
        let found = if cursor.is_none() { self.found_in_text(phrase) } else { &[] };
        move |row| match &mut cursor {
            Some(cursor) => cursor.has(row),
            None => found.binary_search(&row).is_ok(),
        }
    }

    /// `None` if only the text can tell.
    pub(crate) fn phrase_cursor(&self, phrase: &Phrase) -> Option<PhraseCursor<'_>> {
        if self.is_told_by_text(phrase) {
            return None;
        }
        Some(PhraseCursor::new(phrase, phrase.terms().map(|term| self.placed(term)).collect::<Option<_>>()?))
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
