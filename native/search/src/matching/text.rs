//! Whether one row matches a query, from its text.

use std::collections::{HashMap, HashSet};

use crate::interrupt::checkpoint;
use crate::spelling::Initials;
use crate::{Pattern, Query, Term, Token, Weights, phrase};

const FEW_TERMS: usize = 64;

/// Made once for a query, and asked about many rows.
pub struct TextMatcher {
    query: Query,
    row: Row,
}

/// What is known of the row in question.
struct Row {
    fields: Vec<Field>,
    /// For each term of the query from left to right, its place among its field's.
    places: Vec<usize>,
    scratch: Vec<u32>,
}

#[derive(Default)]
struct Field {
    is_read: bool,
    terms: Vec<Sought>,
}

struct Sought {
    pattern: Pattern,
    kept: Option<HashSet<String>>,
    /// All of them for a phrase, and else the first.
    positions: Vec<u32>,
}

impl TextMatcher {
    /// A query with a capped pattern needs `weights`, which say what words that keeps.
    pub fn new<'a>(query: Query, pattern: impl Fn(Term) -> &'a Pattern, weights: Option<&Weights>) -> Self {
        let (mut fields, mut known) = (Vec::<Field>::new(), HashMap::new());
        let place = |term: Term| {
            *known.entry(term).or_insert_with(|| {
                fields.resize_with(fields.len().max(term.field + 1), Field::default);
                let kept = weights.and_then(|weights| weights.kept(term).cloned());
                fields[term.field].terms.push(Sought {
                    pattern: pattern(term).clone(),
                    kept,
                    positions: Vec::new(),
                });
                fields[term.field].terms.len() - 1
            })
        };
        let places = query.terms().into_iter().map(place).collect();
        Self { query, row: Row { fields, places, scratch: Vec::new() } }
    }

    /// A token that starts otherwise cannot change whether a row matches.
    pub fn initials(&self, field: usize) -> Initials {
        let terms = self.row.fields.get(field).into_iter().flat_map(|field| &field.terms);
        let of = |Sought { pattern, .. }: &Sought| match pattern.text.bytes().next() {
            Some(first) if pattern.distance == 0 || pattern.prefix > 0 => Initials::of(first),
            _ => Initials::ALL,
        };
        terms.map(of).fold(Initials::NONE, |all, own| all | own)
    }

    /// `read` visits the row's tokens in a field. It is called only for the fields that decide.
    pub fn matches(&mut self, mut read: impl FnMut(usize, &mut dyn FnMut(Token))) -> bool {
        self.row.fields.iter_mut().for_each(|field| field.is_read = false);
        self.row.satisfies(&self.query, &mut 0, &mut read)
    }
}

impl Row {
    fn read(&mut self, number: usize, read: &mut impl FnMut(usize, &mut dyn FnMut(Token))) {
        let Field { is_read, terms } = &mut self.fields[number];
        if std::mem::replace(is_read, true) {
            return;
        }
        terms.iter_mut().for_each(|term| term.positions.clear());
        // For a few exact terms, the tokenizer's own checks come often enough.
        let is_costly = terms.len() > FEW_TERMS || terms.iter().any(|term| term.pattern.distance > 0);
        read(number, &mut |token| {
            if is_costly {
                checkpoint();
            }
            for Sought { pattern, kept, positions } in terms.iter_mut() {
                if (pattern.needs_positions || positions.is_empty())
                    && pattern.edits(token.text).is_some()
                    && kept.as_ref().is_none_or(|kept| kept.contains(token.text))
                {
                    positions.push(token.position);
                }
            }
        });
    }

    /// `passed` counts the terms to the left of `query`, and then its own too.
    fn satisfies(
        &mut self,
        query: &Query,
        passed: &mut usize,
        read: &mut impl FnMut(usize, &mut dyn FnMut(Token)),
    ) -> bool {
        let first = *passed;
        match query {
            Query::Term(term) => {
                self.read(term.field, read);
                *passed += 1;
                !self.fields[term.field].terms[self.places[first]].positions.is_empty()
            }
            Query::Phrase(phrase) => {
                self.read(phrase.field, read);
                *passed += phrase.terms.len();
                let sought = &self.fields[phrase.field].terms;
                let terms = phrase.terms.iter().zip(&self.places[first..]);
                let terms =
                    terms.map(|((position, _), place)| (*position, sought[*place].positions.iter().copied()));
                phrase::occurs(terms, phrase.slop, &mut self.scratch)
            }
            Query::All(parts) => !parts.is_empty() && !self.some_part_is(false, parts, passed, read),
            Query::Any(parts) | Query::Best(parts) => self.some_part_is(true, parts, passed, read),
            Query::Boost(_, query) => self.satisfies(query, passed, read),
        }
    }

    fn some_part_is(
        &mut self,
        wanted: bool,
        parts: &[Query],
        passed: &mut usize,
        read: &mut impl FnMut(usize, &mut dyn FnMut(Token)),
    ) -> bool {
        let mut parts = parts.iter();
        let found = parts.any(|part| self.satisfies(part, passed, read) == wanted);
        for skipped in parts {
            skipped.each_leaf(&mut |leaf| {
                *passed += if let Query::Phrase(phrase) = leaf { phrase.terms.len() } else { 1 }
            });
        }
        found
    }
}
