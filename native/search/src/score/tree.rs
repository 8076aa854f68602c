//! A query made ready to score a fragment: its boosts are in the weights of its terms' words.

use std::cell::OnceCell;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::postings::{Lengths, Word};
use crate::statistics::Standing;
use crate::{Blend, Bm25, Matcher, Phrase, Query, Term, Weights};

pub(super) struct WeightedTerm<'a> {
    pub field: usize,
    pub words: &'a [Word],
    pub lengths: &'a Lengths,
    pub standing: Standing,
    pub tuning: Tuning,
    /// How many times its field's tokens count.
    pub factor: f64,
    /// Other fields add to its rows' lengths.
    pub shares_length: bool,
}

impl WeightedTerm<'_> {
    /// A word's score, for a saturation of one.
    pub fn weight(&self, word: &Word) -> f64 {
        self.tuning.boost * self.standing.idf * (self.tuning.bm25.k1 + 1.0) / f64::from(1 + word.edits)
    }

    /// The frequency and the length are multiplied by their factors already.
    pub fn score(&self, word: &Word, frequency: f64, length: f64) -> f64 {
        self.weight(word) * self.tuning.bm25.saturation(frequency, length, self.standing.average_length)
    }

    pub fn length(&self, row: u32) -> f64 {
        self.factor * f64::from(self.lengths.get(row))
    }
}

/// What the nodes above a term say of its score.
#[derive(Clone, Copy)]
pub(super) struct Tuning {
    pub boost: f64,
    pub bm25: Bm25,
}

#[derive(Clone, Copy)]
pub(super) enum Combine {
    Sum,
    Max,
}

pub(super) enum Node<'a> {
    /// An index into the scorer's terms.
    Term(usize),
    /// Those of its terms that the fragment has.
    Blend(&'a Blend, Range<usize>),
    /// Every match has the same score.
    Flat { query: &'a Query, score: f64, rows: OnceCell<FixedBitSet> },
    Group {
        parts: Vec<Node<'a>>,
        combine: Combine,
        /// How many parts a row must match.
        needed: usize,
        phrase: Option<&'a Phrase>,
    },
}

impl Node<'_> {
    pub fn group(combine: Combine, needed: usize, mut parts: Vec<Self>) -> Self {
        let only = if needed == 1 && parts.len() == 1 { parts.pop() } else { None };
        only.unwrap_or(Self::Group { parts, combine, needed, phrase: None })
    }

    /// The most that its flat parts add to a row.
    pub fn lift(&self) -> f64 {
        match self {
            Self::Flat { score, .. } => *score,
            Self::Group { parts, .. } => parts.iter().map(Self::lift).sum(),
            _ => 0.0,
        }
    }
}

impl Tuning {
    pub const NONE: Self = Self { boost: 1.0, bm25: Bm25::DEFAULT };

    /// That of the parts of `query`.
    pub fn below(self, query: &Query) -> Self {
        match query {
            Query::Boost(factor, _) => Self { boost: self.boost * factor, ..self },
            Query::Tuned(bm25, _) => Self { bm25: *bm25, ..self },
            _ => self,
        }
    }

    pub fn term<'a>(self, term: Term, matcher: &'a Matcher, weights: &Weights) -> WeightedTerm<'a> {
        WeightedTerm {
            field: term.field,
            words: matcher.words(term),
            lengths: &matcher.field(term.field).lengths,
            standing: weights.of_term(term),
            tuning: self,
            factor: 1.0,
            shares_length: false,
        }
    }

    /// Its terms that the fragment has. The sum of their scores bounds its own.
    pub fn blend<'a>(
        self,
        blend: &Blend,
        matcher: &'a Matcher,
        weights: &Weights,
    ) -> impl Iterator<Item = WeightedTerm<'a>> {
        let (standing, shares_length) = (weights.of_blend(blend), blend.fields.len() > 1);
        blend.terms.iter().filter(|term| !matcher.words(**term).is_empty()).map(move |term| WeightedTerm {
            factor: blend.fields.iter().find(|(field, _)| *field == term.field).map_or(1.0, |own| own.1),
            standing,
            shares_length,
            ..self.term(*term, matcher, weights)
        })
    }
}

pub(super) struct Compiler<'a, 'w> {
    pub matcher: &'a Matcher,
    pub weights: &'w Weights,
    pub terms: Vec<WeightedTerm<'a>>,
}

impl<'a> Compiler<'a, '_> {
    fn term(&mut self, term: Term, tuning: Tuning) -> Node<'a> {
        self.terms.push(tuning.term(term, self.matcher, self.weights));
        Node::Term(self.terms.len() - 1)
    }

    pub fn node(&mut self, query: &'a Query, tuning: Tuning) -> Node<'a> {
        let flat = |score| Node::Flat { query, score, rows: OnceCell::new() };
        let (combine, needed) = match query {
            _ if !query.scores() => return flat(0.0),
            Query::Wildcard(_) => return flat(tuning.boost),
            Query::Term(term) => return self.term(*term, tuning),
            Query::Blend(blend) => {
                let first = self.terms.len();
                self.terms.extend(tuning.blend(blend, self.matcher, self.weights));
                return match &self.terms[first..] {
                    [only] if only.words.len() == 1 && !only.shares_length => Node::Term(first),
                    _ => Node::Blend(blend, first..self.terms.len()),
                };
            }
            Query::Phrase(phrase) => {
                let parts = phrase.terms().map(|term| self.term(term, tuning)).collect();
                let needed = phrase.terms.len();
                return Node::Group { parts, combine: Combine::Sum, needed, phrase: Some(phrase) };
            }
            Query::All(parts) => (Combine::Sum, parts.len()),
            Query::AtLeast(needed, _) => (Combine::Sum, *needed),
            Query::Best(_) => (Combine::Max, 1),
            _ => (Combine::Sum, 1),
        };
        let tuning = tuning.below(query);
        Node::group(combine, needed, query.parts().iter().map(|part| self.node(part, tuning)).collect())
    }
}
