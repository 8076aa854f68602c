//! A search as a tree. Matching, scoring and highlighting each walk it.

/// A pattern in a field. The caller numbers the fields, and the patterns of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Term {
    pub field: usize,
    pub pattern: usize,
}

/// Two or more exact terms in order, with at most `slop` extra positions in each gap.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Phrase {
    pub field: usize,
    /// Each term's position in the query, and its pattern.
    pub terms: Vec<(u32, usize)>,
    pub slop: u32,
}

/// Which rows match, and what they score. A group without parts matches no row.
#[derive(Debug, Clone, PartialEq)]
pub enum Query {
    /// Scores by the best of the words that it stands for.
    Term(Term),
    /// Scores the sum of its terms.
    Phrase(Phrase),
    /// Needs every part, and scores their sum.
    All(Vec<Query>),
    /// Needs a part, and scores the sum of those that match.
    Any(Vec<Query>),
    /// Needs a part, and scores as the best one.
    Best(Vec<Query>),
    /// The factor is not negative.
    Boost(f64, Box<Query>),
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

    pub fn boosted(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { Self::Boost(factor, Box::new(self)) }
    }

    /// The same rows, whatever they score.
    pub fn unboosted(&self) -> &Self {
        if let Self::Boost(_, query) = self { query.unboosted() } else { self }
    }

    /// Visits the terms and the phrases, from left to right.
    pub fn each_leaf<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Term(_) | Self::Phrase(_) => visit(self),
            Self::All(parts) | Self::Any(parts) | Self::Best(parts) => {
                parts.iter().for_each(|part| part.each_leaf(visit))
            }
            Self::Boost(_, query) => query.each_leaf(visit),
        }
    }

    /// From left to right, with repeats.
    pub fn terms(&self) -> Vec<Term> {
        let mut terms = Vec::new();
        self.each_leaf(&mut |leaf| match leaf {
            Self::Term(term) => terms.push(*term),
            Self::Phrase(phrase) => terms.extend(phrase.terms()),
            _ => {}
        });
        terms
    }

    pub fn phrases(&self) -> Vec<&Phrase> {
        let mut phrases = Vec::new();
        self.each_leaf(&mut |leaf| {
            phrases.extend(if let Self::Phrase(own) = leaf { Some(own) } else { None })
        });
        phrases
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
    pub fn most_rows(&self, with_term: &impl Fn(Term) -> f64) -> f64 {
        match self {
            Self::Term(term) => with_term(*term),
            Self::Phrase(phrase) => phrase.terms().map(with_term).reduce(f64::min).unwrap_or(0.0),
            Self::All(parts) => {
                parts.iter().map(|part| part.most_rows(with_term)).reduce(f64::min).unwrap_or(0.0)
            }
            Self::Any(parts) | Self::Best(parts) => parts.iter().map(|part| part.most_rows(with_term)).sum(),
            Self::Boost(_, query) => query.most_rows(with_term),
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
        assert_eq!(patterns(Query::Phrase(Phrase { field: 0, terms: vec![(0, 1), (1, 2)], slop: 0 })), None);
    }

    #[test]
    fn an_estimate_takes_the_rarest_of_needed_parts_and_adds_up_the_others() {
        let query = Query::Any(vec![Query::All(vec![term(5), term(2)]), term(10), Query::All(Vec::new())]);
        assert_eq!(query.most_rows(&|term| term.pattern as f64), 12.0);
    }
}
