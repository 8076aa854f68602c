//! A search as a tree. Matching, scoring and highlighting each walk it.

use std::collections::BTreeSet;

/// A pattern in a field. The caller numbers the fields, and the patterns of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Term {
    pub field: usize,
    pub pattern: usize,
}

/// How the terms of a phrase must stand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Order {
    /// As in the query, with at most so many extra positions in each gap.
    Kept(u32),
    /// In any order. Their shifts from their places in the query differ by at most so much.
    Free(u32),
}

/// Terms that are not fuzzy, close to each other.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Phrase {
    pub field: usize,
    /// Each term's position in the query, ascending, and its pattern.
    pub terms: Vec<(u32, usize)>,
    pub order: Order,
    /// Postings only propose rows for it, even with positions.
    pub needs_text: bool,
}

/// Terms that count as one: synonyms, or a word in several fields, as in BM25F.
#[derive(Debug, Clone, PartialEq)]
pub struct Blend {
    /// None is fuzzy.
    pub terms: Vec<Term>,
    /// The fields of the terms, each with the number of times that its tokens count.
    pub fields: Vec<(usize, f64)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bm25 {
    pub k1: f64,
    pub b: f64,
}

/// Which rows match, and what they score. A group without parts matches no row.
#[derive(Debug, Clone, PartialEq)]
pub enum Query {
    /// Scores by the best of the words that it stands for.
    Term(Term),
    /// Scores the sum of its terms.
    Phrase(Phrase),
    /// Needs a term, and scores by the sum of their frequencies.
    Blend(Blend),
    /// Scores one.
    Wildcard(Term),
    /// The field is not NULL. Scores nothing.
    HasText(usize),
    /// Needs every part, and scores their sum.
    All(Vec<Query>),
    /// Needs a part, and scores the sum of those that match.
    Any(Vec<Query>),
    /// The same with so many parts. With zero, it matches every row.
    AtLeast(usize, Vec<Query>),
    /// Needs a part, and scores as the best one.
    Best(Vec<Query>),
    /// All other rows, also those with NULL. Scores nothing.
    Not(Box<Query>),
    /// The factor is not negative.
    Boost(f64, Box<Query>),
    Tuned(Bm25, Box<Query>),
}

impl Bm25 {
    pub const DEFAULT: Self = Self { k1: 1.2, b: 0.75 };

    /// The factor for a term's frequency in a row, without `k1 + 1`. It is at most one.
    pub(crate) fn saturation(self, frequency: f64, length: f64, average_length: f64) -> f64 {
        frequency / (frequency + self.k1 * (1.0 - self.b + self.b * length / average_length))
    }
}

impl Phrase {
    pub fn terms(&self) -> impl Iterator<Item = Term> {
        self.terms.iter().map(|(_, pattern)| Term { field: self.field, pattern: *pattern })
    }
}

impl Query {
    /// `group` of `parts`, or the only part itself. Fast paths look for the plain form.
    pub fn of(group: fn(Vec<Self>) -> Self, parts: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(parts).map_or_else(group, |[only]| only)
    }

    /// All of `parts`, without the tests for NULL that another part makes needless.
    pub fn all(parts: Vec<Self>) -> Self {
        let fields: BTreeSet<_> = parts.iter().filter_map(Self::only_field).collect();
        let is_needless = |test: &Self| {
            let tests = if let Self::Any(tests) = test { &tests[..] } else { std::slice::from_ref(test) };
            tests.iter().any(|test| matches!(test, Self::HasText(field) if fields.contains(field)))
        };
        let flat = parts.into_iter().flat_map(|part| match part {
            Self::All(inner) if !inner.is_empty() => inner,
            other => vec![other],
        });
        Self::of(Self::All, flat.filter(|part| !is_needless(part)).collect())
    }

    /// A field in which every match has a token.
    fn only_field(&self) -> Option<usize> {
        let mut fields = self.parts().iter().map(Self::only_field);
        match self {
            Self::Term(term) | Self::Wildcard(term) => Some(term.field),
            Self::Phrase(phrase) => Some(phrase.field),
            Self::Not(_) | Self::AtLeast(0, _) => None,
            Self::All(_) => fields.flatten().next(),
            _ => fields.next()?.filter(|first| fields.all(|other| other == Some(*first))),
        }
    }

    pub fn at_least(needed: usize, parts: Vec<Self>) -> Self {
        match needed {
            1 => Self::of(Self::Any, parts),
            2.. if needed == parts.len() => Self::all(parts),
            _ => Self::AtLeast(needed, parts),
        }
    }

    pub fn boosted(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { Self::Boost(factor, Box::new(self)) }
    }

    pub fn tuned(self, bm25: Bm25) -> Self {
        if bm25 == Bm25::DEFAULT { self } else { Self::Tuned(bm25, Box::new(self)) }
    }

    /// The rows for which a search of these fields is false: it is NULL where all of them are.
    pub fn denied(self, fields: impl Iterator<Item = usize>) -> Self {
        Self::All(vec![Self::Not(Box::new(self)), Self::of(Self::Any, fields.map(Self::HasText).collect())])
    }

    /// The same rows, whatever they score.
    pub fn unboosted(&self) -> &Self {
        if let Self::Boost(_, query) | Self::Tuned(_, query) = self { query.unboosted() } else { self }
    }

    pub fn parts(&self) -> &[Self] {
        match self {
            Self::All(parts) | Self::Any(parts) | Self::AtLeast(_, parts) | Self::Best(parts) => parts,
            Self::Not(query) | Self::Boost(_, query) | Self::Tuned(_, query) => std::slice::from_ref(query),
            _ => &[],
        }
    }

    /// From left to right, with repeats.
    pub fn each_term(&self, visit: &mut impl FnMut(Term)) {
        match self {
            Self::Term(term) | Self::Wildcard(term) => visit(*term),
            Self::Phrase(phrase) => phrase.terms().for_each(visit),
            Self::Blend(blend) => blend.terms.iter().copied().for_each(visit),
            _ => self.parts().iter().for_each(|part| part.each_term(visit)),
        }
    }

    /// The same, as a list.
    pub fn terms(&self) -> Vec<Term> {
        let mut terms = Vec::new();
        self.each_term(&mut |term| terms.push(term));
        terms
    }

    /// Whether its form allows any row a score.
    pub fn scores(&self) -> bool {
        match self {
            Self::Term(_) | Self::Phrase(_) | Self::Blend(_) | Self::Wildcard(_) => true,
            Self::Not(_) => false,
            _ => self.parts().iter().any(Self::scores),
        }
    }

    /// Its terms, if it matches exactly the rows that have all of them.
    pub fn conjunction(&self) -> Option<Vec<Term>> {
        let term = |part: &Self| if let Self::Term(term) = part.unboosted() { Some(*term) } else { None };
        match self.unboosted() {
            Self::All(parts) if !parts.is_empty() => parts.iter().map(term).collect(),
            other => term(other).map(|term| vec![term]),
        }
    }

    /// The most rows that can match, from the most that have each term. Any unit will do.
    /// It is infinite where the terms do not tell.
    pub fn most_rows(&self, with_term: &impl Fn(Term) -> f64) -> f64 {
        let parts = self.parts().iter().map(|part| part.most_rows(with_term));
        match self {
            Self::Term(term) => with_term(*term),
            Self::Phrase(phrase) => phrase.terms().map(with_term).reduce(f64::min).unwrap_or(0.0),
            Self::Blend(blend) => blend.terms.iter().copied().map(with_term).sum(),
            Self::Wildcard(_) | Self::HasText(_) | Self::Not(_) | Self::AtLeast(0, _) => f64::INFINITY,
            Self::All(_) => parts.reduce(f64::min).unwrap_or(0.0),
            _ => parts.sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(pattern: usize) -> Query {
        Query::Term(Term { field: 0, pattern })
    }

    #[test]
    fn only_terms_that_are_all_needed_make_a_conjunction() {
        let patterns = |query: Query| Some(query.conjunction()?.iter().map(|term| term.pattern).collect());
        assert_eq!(patterns(Query::of(Query::Any, vec![term(3)]).boosted(2.0)), Some(vec![3]));
        assert_eq!(patterns(Query::All(vec![term(1), term(2).boosted(0.0)])), Some(vec![1, 2]));
        assert_eq!(patterns(Query::All(Vec::new())), None);
        assert_eq!(patterns(Query::Any(vec![term(1), term(2)])), None);
        assert_eq!(patterns(Query::All(vec![term(1), Query::Any(vec![term(2), term(3)])])), None);
        assert_eq!(patterns(crate::model::phrase(vec![(0, 1), (1, 2)], Order::Kept(0))), None);
    }

    #[test]
    fn an_estimate_takes_the_rarest_of_needed_parts_and_adds_up_the_others() {
        let query = Query::Any(vec![Query::All(vec![term(5), term(2)]), term(10), Query::All(Vec::new())]);
        assert_eq!(query.most_rows(&|term| term.pattern as f64), 12.0);
    }
}
