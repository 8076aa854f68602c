//! BM25 under a whole table's statistics. A row gets the same bits whichever way it is reached.

mod accumulate;
mod bound;
mod explain;
mod lead;
mod prune;
mod race;
mod tree;

use fixedbitset::FixedBitSet;

pub use self::explain::Reason;
use self::tree::{Combine, Compiler, Node, Tuning, WeightedTerm};
use crate::interrupt::checkpoint;
use crate::postings::Word;
use crate::{Blend, Matcher, Query, Weights};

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
    within: &'a FixedBitSet,
    root: Node<'a>,
    terms: Vec<WeightedTerm<'a>>,
    /// One for each level of the tree that has been reached.
    tallies: Vec<Tally>,
    /// How many scores it has worked out, which is what pruning saves.
    scored: usize,
}

impl<'a> Scorer<'a> {
    /// Scores the rows of `within` by the sum of `queries`. `matcher` must be ready to be asked of them.
    pub fn new(
        matcher: &'a Matcher,
        queries: &[&'a Query],
        weights: &Weights,
        within: &'a FixedBitSet,
    ) -> Self {
        let mut compiler = Compiler { matcher, weights, terms: Vec::new() };
        let parts = queries.iter().map(|query| compiler.node(query, Tuning::NONE)).collect();
        let root = Node::group(Combine::Sum, 1, parts);
        Self { matcher, within, root, terms: compiler.terms, tallies: Vec::new(), scored: 0 }
    }

    /// The scores of ascending rows. A row that matches nothing scores zero.
    pub fn scores(&mut self, rows: &[u32]) -> Vec<f32> {
        self.scored += rows.len();
        let Self { matcher, within, terms, tallies, .. } = self;
        let mut batch = Batch { rows, matcher, within, terms, spare: tallies };
        let (mut scores, mut tally) = (vec![0.0; rows.len()], batch.tally());
        batch.add(&self.root, Combine::Sum, &mut tally);
        tally.drain(|at, score, _| scores[at] = score as f32);
        self.tallies.push(tally);
        scores
    }
}

fn blended_length(blend: &Blend, matcher: &Matcher, row: u32) -> f64 {
    blend
        .fields
        .iter()
        .map(|(field, factor)| factor * f64::from(matcher.field(*field).lengths.get(row)))
        .sum()
}

struct Batch<'a> {
    rows: &'a [u32],
    matcher: &'a Matcher,
    within: &'a FixedBitSet,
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
            Node::Blend(blend, terms) => self.add_blend(blend, &self.terms[terms.clone()], into, parent),
            Node::Flat { query, score, rows } => {
                let found = rows.get_or_init(|| self.matcher.rows(query, self.within));
                let own = (0..self.rows.len()).filter(|at| found.contains(self.rows[*at] as usize));
                own.for_each(|at| parent.add(into, at, *score));
            }
            Node::Group { parts, combine, needed, phrase } => {
                let mut tally = self.tally();
                if *needed == 0 {
                    (0..self.rows.len()).for_each(|at| tally.add(*combine, at, 0.0));
                }
                parts.iter().for_each(|part| self.add(part, *combine, &mut tally));
                if phrase.is_some() {
                    tally.touched.sort_unstable();
                }
                let mut has_phrase = phrase.map(|phrase| self.matcher.phrase_test(phrase));
                tally.drain(|at, score, parts| {
                    if parts >= *needed && has_phrase.as_mut().is_none_or(|has| has(self.rows[at])) {
                        parent.add(into, at, score);
                    }
                });
                self.spare.push(tally);
            }
        }
    }

    fn add_term(&mut self, term: &WeightedTerm, into: Combine, parent: &mut Tally) {
        if let [only] = term.words {
            return self.add_word(term, only, into, parent);
        }
        let mut best = self.tally();
        term.words.iter().for_each(|word| self.add_word(term, word, Combine::Max, &mut best));
        best.drain(|at, score, _| parent.add(into, at, score));
        self.spare.push(best);
    }

    fn add_word(&self, term: &WeightedTerm, word: &Word, into: Combine, parent: &mut Tally) {
        checkpoint();
        word.postings.each_among(self.rows, |at, frequency| {
            let frequency = term.factor * f64::from(frequency);
            parent.add(into, at, term.score(word, frequency, term.length(self.rows[at])));
        });
    }

    fn add_blend(&mut self, blend: &Blend, terms: &[WeightedTerm], into: Combine, parent: &mut Tally) {
        let Some(first) = terms.first() else { return };
        let mut frequencies = self.tally();
        checkpoint();
        for (term, word) in terms.iter().flat_map(|term| term.words.iter().map(move |word| (term, word))) {
            word.postings.each_among(self.rows, |at, frequency| {
                frequencies.add(Combine::Sum, at, term.factor * f64::from(frequency))
            });
        }
        frequencies.drain(|at, frequency, _| {
            let length = blended_length(blend, self.matcher, self.rows[at]);
            parent.add(into, at, first.score(&first.words[0], frequency, length));
        });
        self.spare.push(frequencies);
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
            let mut scorer = Scorer::new(&matcher, &[&case.query], &case.weights, &all);
            let whole = scorer.scores(&rows);
            for (row, score) in rows.iter().zip(&whole) {
                let expected = case.score(*row).unwrap_or(0.0);
                assert!((f64::from(*score) - expected).abs() <= 1e-6 * expected, "row {row} of {case:?}");
            }
            for (reasons, score) in scorer.explain(&rows).iter().zip(&whole) {
                let sum: f64 = reasons.iter().map(|reason| reason.score).sum();
                assert!((sum - f64::from(*score)).abs() <= 1e-6 * sum, "{reasons:?} of {case:?}");
            }
            let batches = rows.chunks(rng.random_range(1..90)).flat_map(|rows| scorer.scores(rows));
            assert_eq!(batches.collect::<Vec<_>>(), whole, "{case:?}");
        }
    }
}
