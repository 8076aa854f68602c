//! The parts of a row's score.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::tree::{Combine, Node, WeightedTerm};
use super::{Scorer, blended_length};
use crate::interrupt::checkpoint;
use crate::postings::Word;
use crate::statistics::Standing;
use crate::{Query, Term};

/// One term that counted.
#[derive(Debug, Clone, Default)]
pub struct Reason {
    /// Each field and word that the row has of it. A wildcard has none.
    pub words: Vec<(usize, Arc<str>)>,
    pub wildcard: Option<Term>,
    pub frequency: f64,
    pub length: f64,
    pub standing: Option<Standing>,
    /// With what a fuzzy word loses for its edits.
    pub boost: f64,
    pub score: f64,
}

/// For each row that matches, by its index.
type Reasons = BTreeMap<usize, Vec<Reason>>;

fn total(reasons: &[Reason]) -> f64 {
    reasons.iter().map(|reason| reason.score).sum()
}

/// The rows that `needed` of the parts have.
fn combined(combine: Combine, needed: usize, parts: impl Iterator<Item = Reasons>) -> Reasons {
    let mut rows = BTreeMap::<usize, (usize, Vec<Reason>)>::new();
    for (at, own) in parts.flatten() {
        let (count, reasons) = rows.entry(at).or_default();
        match combine {
            Combine::Sum => reasons.extend(own),
            Combine::Max if *count == 0 || total(&own) > total(reasons) => *reasons = own,
            Combine::Max => {}
        }
        *count += 1;
    }
    rows.into_iter().filter(|(_, (count, _))| *count >= needed).map(|(at, (_, own))| (at, own)).collect()
}

/// Of words that count as one term.
fn of_words(words: &[(&WeightedTerm, &Word)], rows: &[u32], length: impl Fn(u32) -> f64) -> Reasons {
    let mut found = BTreeMap::<usize, Reason>::new();
    checkpoint();
    for (term, word) in words {
        word.postings.each_among(rows, |at, frequency| {
            let reason = found.entry(at).or_default();
            reason.words.push((term.field, word.text.clone()));
            reason.frequency += term.factor * f64::from(frequency);
            reason.length = length(rows[at]);
            reason.standing = Some(term.standing);
            reason.boost = term.tuning.boost / f64::from(1 + word.edits);
            reason.score = term.score(word, reason.frequency, reason.length);
        });
    }
    found.into_iter().map(|(at, reason)| (at, vec![reason])).collect()
}

impl Scorer<'_> {
    /// For each of ascending rows, the terms whose scores add up to its own.
    pub fn explain(&self, rows: &[u32]) -> Vec<Vec<Reason>> {
        let mut found = self.reasons(&self.root, rows);
        (0..rows.len()).map(|at| found.remove(&at).unwrap_or_default()).collect()
    }

    fn reasons(&self, node: &Node, rows: &[u32]) -> Reasons {
        match node {
            Node::Term(term) => {
                let term = &self.terms[*term];
                let words = term.words.iter();
                combined(
                    Combine::Max,
                    1,
                    words.map(|word| of_words(&[(term, word)], rows, |row| term.length(row))),
                )
            }
            Node::Blend(blend, terms) => {
                let terms = self.terms[terms.clone()].iter();
                let words: Vec<_> =
                    terms.flat_map(|term| term.words.iter().map(move |word| (term, word))).collect();
                of_words(&words, rows, |row| blended_length(blend, self.matcher, row))
            }
            Node::Flat { query, score, rows: found } => {
                let found = found.get_or_init(|| self.matcher.rows(query, self.within));
                let reason =
                    |term| Reason { wildcard: Some(term), boost: *score, score: *score, ..Reason::default() };
                let own = if let Query::Wildcard(term) = query { vec![reason(*term)] } else { Vec::new() };
                (0..rows.len())
                    .filter(|at| found.contains(rows[*at] as usize))
                    .map(|at| (at, own.clone()))
                    .collect()
            }
            Node::Group { parts, combine, needed, phrase } => {
                let all = (*needed == 0).then(|| (0..rows.len()).map(|at| (at, Vec::new())).collect());
                let parts = parts.iter().map(|part| self.reasons(part, rows));
                let mut found = combined(*combine, *needed, all.into_iter().chain(parts));
                if let Some(mut has_phrase) = phrase.map(|phrase| self.matcher.phrase_test(phrase)) {
                    found.retain(|at, _| has_phrase(rows[*at]));
                }
                found
            }
        }
    }
}
