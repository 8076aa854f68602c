//! BM25 under a whole table's statistics. A row gets the same bits whichever way it is reached.

mod accumulate;
mod bound;
mod lead;
mod prune;
mod race;

use crate::interrupt::checkpoint;
use crate::postings::{K1, Lengths, Postings, saturation};
use crate::{Matcher, Phrase, Query, Term, Weights};

/// Fuzzy terms can have a million of these, so it is kept small.
struct WeightedWord<'a> {
    postings: &'a Postings,
    /// Its score, for a saturation of one.
    weight: f64,
}

struct WeightedTerm<'a> {
    words: Vec<WeightedWord<'a>>,
    lengths: &'a Lengths,
    /// In the whole table.
    average_length: f64,
}

#[derive(Clone, Copy)]
enum Combine {
    Sum,
    Max,
}

/// A query with its boosts moved into the weights of its terms' words.
enum Node<'a> {
    /// An index into the scorer's terms.
    Term(usize),
    Group {
        parts: Vec<Node<'a>>,
        combine: Combine,
        /// How many parts a row must match.
        needed: usize,
        phrase: Option<&'a Phrase>,
    },
}

impl Node<'_> {
    fn group(combine: Combine, needs_all: bool, parts: Vec<Self>) -> Self {
        let needed = if needs_all { parts.len() } else { 1 };
        let group = |parts| Self::Group { parts, combine, needed, phrase: None };
        <[Self; 1]>::try_from(parts).map_or_else(group, |[only]| only)
    }
}

/// What the parts of one group have given each row of a batch. It is all zero between uses.
#[derive(Default)]
struct Tally {
    /// A score, and the number of parts that gave to it.
    cells: Vec<(f64, usize)>,
    /// The cells that are not zero, so that a group costs what its postings do.
    touched: Vec<usize>,
}

impl Tally {
    fn add(&mut self, combine: Combine, at: usize, score: f64) {
        let (total, parts) = &mut self.cells[at];
        if *parts == 0 {
            self.touched.push(at);
        }
        *parts += 1;
        *total = match combine {
            Combine::Sum => *total + score,
            Combine::Max => total.max(score),
        };
    }

    fn drain(&mut self, mut visit: impl FnMut(usize, f64, usize)) {
        for at in self.touched.drain(..) {
            let (score, parts) = std::mem::take(&mut self.cells[at]);
            visit(at, score, parts);
        }
    }
}

/// Scores the rows of one fragment.
pub struct Scorer<'a> {
    matcher: &'a Matcher,
    root: Node<'a>,
    terms: Vec<WeightedTerm<'a>>,
    /// One for each level of the tree that has been reached.
    tallies: Vec<Tally>,
    /// How many scores it has worked out, which is what pruning saves.
    scored: usize,
}

struct Compiler<'a, 'w> {
    matcher: &'a Matcher,
    weights: &'w Weights,
    terms: Vec<WeightedTerm<'a>>,
}

impl<'a> Compiler<'a, '_> {
    fn term(&mut self, term: Term, boost: f64) -> Node<'a> {
        let weight = boost * self.weights.idf(term) * (K1 + 1.0);
        let words = self.matcher.words(term).iter();
        self.terms.push(WeightedTerm {
            words: words
                .map(|word| WeightedWord {
                    postings: &word.postings,
                    weight: weight / f64::from(1 + word.edits),
                })
                .collect(),
            lengths: &self.matcher.field(term.field).lengths,
            average_length: self.weights.average_length(term.field),
        });
        Node::Term(self.terms.len() - 1)
    }

    fn node(&mut self, query: &'a Query, boost: f64) -> Node<'a> {
        let mut nodes = |parts: &'a [Query]| parts.iter().map(|part| self.node(part, boost)).collect();
        match query {
            Query::All(parts) => Node::group(Combine::Sum, true, nodes(parts)),
            Query::Any(parts) => Node::group(Combine::Sum, false, nodes(parts)),
            Query::Best(parts) => Node::group(Combine::Max, false, nodes(parts)),
            Query::Boost(factor, query) => self.node(query, boost * factor),
            Query::Term(term) => self.term(*term, boost),
            Query::Phrase(phrase) => Node::Group {
                parts: phrase.terms().map(|term| self.term(term, boost)).collect(),
                combine: Combine::Sum,
                needed: phrase.terms.len(),
                phrase: Some(phrase),
            },
        }
    }
}

impl<'a> Scorer<'a> {
    /// Scores by the sum of `queries`. It is valid for the rows of which `matcher` can be asked.
    pub fn new(matcher: &'a Matcher, queries: &[&'a Query], weights: &Weights) -> Self {
        let mut compiler = Compiler { matcher, weights, terms: Vec::new() };
        let root =
            Node::group(Combine::Sum, false, queries.iter().map(|query| compiler.node(query, 1.0)).collect());
        Self { matcher, root, terms: compiler.terms, tallies: Vec::new(), scored: 0 }
    }

    /// The scores of ascending rows. A row that matches nothing scores zero.
    pub fn scores(&mut self, rows: &[u32]) -> Vec<f32> {
        self.scored += rows.len();
        let mut batch = Batch { rows, matcher: self.matcher, terms: &self.terms, spare: &mut self.tallies };
        let (mut scores, mut tally) = (vec![0.0; rows.len()], batch.tally());
        batch.add(&self.root, Combine::Sum, &mut tally);
        tally.drain(|at, score, _| scores[at] = score as f32);
        self.tallies.push(tally);
        scores
    }
}

struct Batch<'a> {
    rows: &'a [u32],
    matcher: &'a Matcher,
    terms: &'a [WeightedTerm<'a>],
    spare: &'a mut Vec<Tally>,
}

impl Batch<'_> {
    fn tally(&mut self) -> Tally {
        let mut tally = self.spare.pop().unwrap_or_default();
        if tally.cells.len() < self.rows.len() {
            tally.cells.resize(self.rows.len(), (0.0, 0));
            tally.touched.reserve(self.rows.len());
        }
        tally
    }

    /// Gives `parent` the score of each row that matches `node`.
    fn add(&mut self, node: &Node, into: Combine, parent: &mut Tally) {
        match node {
            Node::Term(term) => self.add_term(&self.terms[*term], into, parent),
            Node::Group { parts, combine, needed, phrase } => {
                let mut tally = self.tally();
                parts.iter().for_each(|part| self.add(part, *combine, &mut tally));
                let mut cursor = phrase.and_then(|phrase| self.matcher.phrase_cursor(phrase));
                if cursor.is_some() {
                    tally.touched.sort_unstable();
                }
                let mut has_row = |row: u32| match (&mut cursor, phrase) {
                    (Some(cursor), _) => cursor.has(row),
                    (None, Some(phrase)) => self.matcher.found_in_text(phrase).binary_search(&row).is_ok(),
                    (None, None) => true,
                };
                tally.drain(|at, score, parts| {
                    if parts >= *needed && has_row(self.rows[at]) {
                        parent.add(into, at, score);
                    }
                });
                self.spare.push(tally);
            }
        }
    }

    fn add_term(&mut self, term: &WeightedTerm, into: Combine, parent: &mut Tally) {
        if let [only] = &term.words[..] {
            return self.add_word(term, only, into, parent);
        }
        let mut best = self.tally();
        term.words.iter().for_each(|word| self.add_word(term, word, Combine::Max, &mut best));
        best.drain(|at, score, _| parent.add(into, at, score));
        self.spare.push(best);
    }

    fn add_word(&self, term: &WeightedTerm, word: &WeightedWord, into: Combine, parent: &mut Tally) {
        checkpoint();
        word.postings.each_among(self.rows, |at, frequency| {
            let length = term.lengths.get(self.rows[at]);
            parent.add(into, at, word.weight * saturation(frequency, length, term.average_length));
        });
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::model::{Case, Corpus};

    #[test]
    fn scores_are_those_of_the_model_in_any_batches() {
        let rng = &mut StdRng::seed_from_u64(2);
        let corpus = Corpus::random(rng, 500);
        let (rows, all): (Vec<_>, _) = (corpus.rows().collect(), corpus.some_rows(rng, 1.0));
        for round in 0..120 {
            let case = Case::random(rng, &corpus, 3);
            let mut matcher = case.matcher(round % 2 == 0);
            case.check_phrases(&mut matcher, &all);
            let mut scorer = Scorer::new(&matcher, &[&case.query], &case.weights);
            let whole = scorer.scores(&rows);
            for (row, score) in rows.iter().zip(&whole) {
                let expected = case.score(*row).unwrap_or(0.0);
                assert!((f64::from(*score) - expected).abs() <= 1e-6 * expected, "row {row} of {case:?}");
            }
            let batches = rows.chunks(rng.random_range(1..90)).flat_map(|rows| scorer.scores(rows));
            assert_eq!(batches.collect::<Vec<_>>(), whole, "{case:?}");
        }
    }
}
