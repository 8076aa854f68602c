//! Whether one row matches a query, from its text.

use std::collections::{HashMap, HashSet};
use std::ops::BitOr;

use crate::interrupt::checkpoint;
use crate::phrase::Proximity;
use crate::spelling::Initials;
use crate::{Order, Pattern, Query, Term, Token, Weights, phrase};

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
    /// Absent until it is read.
    has_text: Option<bool>,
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
        let of = |Sought { pattern, .. }: &Sought| {
            let forms = pattern.forms().map(|form| match form.bytes().next() {
                Some(first) if pattern.is_listed() || pattern.prefix > 0 => Initials::of(first),
                _ => Initials::ALL,
            });
            forms.fold(Initials::NONE, BitOr::bitor)
        };
        terms.map(of).fold(Initials::NONE, BitOr::bitor)
    }

    /// `read` visits the row's tokens in a field, and is false for NULL. It is called only for the
    /// fields that decide.
    pub fn matches(&mut self, mut read: impl FnMut(usize, &mut dyn FnMut(Token)) -> bool) -> bool {
        self.row.fields.iter_mut().for_each(|field| field.has_text = None);
        self.row.satisfies(&self.query, &mut 0, &mut read)
    }
}

impl Row {
    /// False for NULL.
    fn read(&mut self, number: usize, read: &mut impl FnMut(usize, &mut dyn FnMut(Token)) -> bool) -> bool {
        self.fields.resize_with(self.fields.len().max(number + 1), Field::default);
        let Field { has_text, terms } = &mut self.fields[number];
        *has_text.get_or_insert_with(|| {
            terms.iter_mut().for_each(|term| term.positions.clear());
            // For a few exact terms, the tokenizer's own checks come often enough.
            let is_costly = terms.len() > FEW_TERMS || terms.iter().any(|term| !term.pattern.is_listed());
            read(number, &mut |token| {
                if is_costly {
                    checkpoint();
                }
                for Sought { pattern, kept, positions } in terms.iter_mut() {
                    if (pattern.needs_positions || positions.is_empty())
                        && pattern.accepts(&token)
                        && kept.as_ref().is_none_or(|kept| kept.contains(token.text))
                    {
                        positions.push(token.position);
                    }
                }
            })
        })
    }

    /// `passed` counts the terms to the left of `query`, and then its own too.
    fn satisfies(
        &mut self,
        query: &Query,
        passed: &mut usize,
        read: &mut impl FnMut(usize, &mut dyn FnMut(Token)) -> bool,
    ) -> bool {
        let first = *passed;
        let mut has_any = |terms: &[Term]| {
            *passed += terms.len();
            terms.iter().zip(first..).any(|(term, number)| {
                self.read(term.field, read);
                !self.fields[term.field].terms[self.places[number]].positions.is_empty()
            })
        };
        match query {
            Query::Term(term) | Query::Wildcard(term) => has_any(&[*term]),
            Query::Blend(blend) => has_any(&blend.terms),
            Query::HasText(field) => self.read(*field, read),
            Query::Phrase(phrase) => {
                self.read(phrase.field, read);
                *passed += phrase.terms.len();
                let sought = &self.fields[phrase.field].terms;
                let found = self.places[first..*passed].iter();
                let found = found.map(|place| sought[*place].positions.iter().copied());
                match phrase.order {
                    Order::Kept(slop) => {
                        let offsets = phrase.terms.iter().map(|(offset, _)| *offset);
                        phrase::occurs(offsets.zip(found), slop, &mut self.scratch)
                    }
                    Order::Free(_) if found.clone().any(|own| own.len() == 0) => false,
                    Order::Free(slop) => {
                        let mut near = Proximity::new(phrase);
                        near.load(found);
                        near.find(Proximity::START, slop)
                    }
                }
            }
            Query::All(parts) => self.has_parts(parts.len().max(1), parts, passed, read),
            Query::Any(parts) | Query::Best(parts) => self.has_parts(1, parts, passed, read),
            Query::AtLeast(needed, parts) => self.has_parts(*needed, parts, passed, read),
            Query::Not(query) => !self.satisfies(query, passed, read),
            Query::Boost(_, query) | Query::Tuned(_, query) => self.satisfies(query, passed, read),
        }
    }

    fn has_parts(
        &mut self,
        mut needed: usize,
        parts: &[Query],
        passed: &mut usize,
        read: &mut impl FnMut(usize, &mut dyn FnMut(Token)) -> bool,
    ) -> bool {
        for (number, part) in parts.iter().enumerate() {
            if needed == 0 || needed > parts.len() - number {
                part.each_term(&mut |_| *passed += 1);
            } else {
                needed -= usize::from(self.satisfies(part, passed, read));
            }
        }
        needed == 0
    }
}
