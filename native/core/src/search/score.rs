//! BM25 under global statistics: exact scores, and bounds that let top-k skip most rows.

use fixedbitset::FixedBitSet;

use super::postings::{K1, Lengths, MAX_IMPACT, Postings, saturation};
use super::searcher::SliceSearch;
use super::top::Top;
use crate::Result;
use crate::table::address;

/// Rows whose bounds are gathered at a time. They stay in the processor's first cache.
const WINDOW: usize = 4096;
/// Covers the rounding of bounds, which are added up in single precision.
const BOUND_MARGIN: f64 = 1.002;

struct WeightedWord<'a> {
    postings: &'a Postings,
    /// Its score, for a saturation of one.
    weight: f64,
}

struct ScoredClause<'a> {
    terms: Vec<Vec<WeightedWord<'a>>>,
    lengths: &'a Lengths,
    average_length: f64,
}

struct ScoredLeaf<'a> {
    clauses: Vec<ScoredClause<'a>>,
    all_terms: bool,
    /// For a phrase, the rows that have it.
    phrase_rows: Option<FixedBitSet>,
}

/// Scores the rows of one slice. A row gets the same bits whichever way it is reached.
pub struct Scorer<'a> {
    fragment: u32,
    leaves: Vec<ScoredLeaf<'a>>,
}

/// One word's part in the bound on a window's scores.
struct Cursor<'a> {
    postings: &'a Postings,
    per_impact: f32,
    /// Its postings within the window.
    start: usize,
    end: usize,
    bound: f32,
}

impl<'a> Scorer<'a> {
    /// A scorer for the sum of `leaves`, valid for rows of `within`.
    pub async fn new(
        search: &'a mut SliceSearch<'_>,
        leaves: &[usize],
        within: &FixedBitSet,
    ) -> Result<Self> {
        let query = &search.searcher.query;
        let mut phrases = Vec::with_capacity(leaves.len());
        for &number in leaves {
            let leaf = &query.leaves[number];
            let is_phrase = leaf.clauses.iter().any(|clause| leaf.is_phrase(clause));
            phrases.push(if is_phrase { Some(search.matching(number, within).await?) } else { None });
        }
        let search = &*search;
        let weights = search.weights()?;
        let leaves = leaves.iter().zip(phrases).map(|(number, phrase_rows)| {
            let leaf = &query.leaves[*number];
            let clauses = leaf.clauses.iter().map(|clause| {
                let words = &search.corpora[clause.corpus];
                let terms = clause.terms.iter().map(|term| {
                    let weight = leaf.options.boost * weights.idf(clause.corpus, term.pattern) * (K1 + 1.0);
                    let words = words.by_pattern[term.pattern].iter();
                    words
                        .map(|word| WeightedWord {
                            postings: &word.postings,
                            weight: weight / f64::from(1 + word.edits),
                        })
                        .collect()
                });
                ScoredClause {
                    terms: terms.collect(),
                    lengths: &words.lengths,
                    average_length: weights.average_length(clause.corpus),
                }
            });
            ScoredLeaf { clauses: clauses.collect(), all_terms: leaf.options.all_terms, phrase_rows }
        });
        Ok(Self { fragment: search.slice.fragment, leaves: leaves.collect() })
    }

    /// The scores of ascending rows.
    pub fn scores(&self, rows: &[u32]) -> Vec<f32> {
        #[derive(Clone, Copy, Default)]
        struct Sums {
            total: f64,
            best_clause: f64,
            clause: f64,
            best_word: f64,
            lacks_term: bool,
        }
        let mut sums = vec![Sums::default(); rows.len()];
        for leaf in &self.leaves {
            for clause in &leaf.clauses {
                for words in &clause.terms {
                    for word in words {
                        word.postings.join(rows, |row, posting| {
                            let frequency = word.postings.frequencies[posting];
                            let score = word.weight
                                * saturation(frequency, clause.lengths.get(rows[row]), clause.average_length);
                            sums[row].best_word = sums[row].best_word.max(score);
                        });
                    }
                    for sum in &mut sums {
                        sum.lacks_term |= sum.best_word == 0.0;
                        sum.clause += std::mem::take(&mut sum.best_word);
                    }
                }
                for sum in &mut sums {
                    let (score, lacks_term) =
                        (std::mem::take(&mut sum.clause), std::mem::take(&mut sum.lacks_term));
                    if !(leaf.all_terms && lacks_term) {
                        sum.best_clause = sum.best_clause.max(score);
                    }
                }
            }
            for (sum, row) in sums.iter_mut().zip(rows) {
                let score = std::mem::take(&mut sum.best_clause);
                if leaf.phrase_rows.as_ref().is_none_or(|found| found.contains(*row as usize)) {
                    sum.total += score;
                }
            }
        }
        sums.iter().map(|sum| sum.total as f32).collect()
    }

    fn cursors(&self) -> Vec<Cursor<'a>> {
        let mut cursors = Vec::new();
        for clause in self.leaves.iter().flat_map(|leaf| &leaf.clauses) {
            // Impacts assume the fragment's own average length. A greater one raises a saturation
            // by at most the ratio of the two.
            let scale = (clause.average_length / clause.lengths.average()).max(1.0) * BOUND_MARGIN
                / f64::from(MAX_IMPACT);
            let cursor = |word: &WeightedWord<'a>| Cursor {
                postings: word.postings,
                per_impact: (word.weight * scale) as f32,
                start: 0,
                end: 0,
                bound: 0.0,
            };
            cursors.extend(clause.terms.iter().flatten().map(cursor));
        }
        cursors
    }

    /// Offers `top` every row of `matched` that could enter it.
    ///
    /// The sum over all words bounds any score, whatever the operators. Window by window, words
    /// that together cannot reach the cut are only looked up for rows that the others propose.
    pub fn rank(&self, matched: &FixedBitSet, top: &mut Top) {
        let mut cursors = self.cursors();
        let mut bounds = vec![0.0; WINDOW];
        let mut rows = Vec::new();
        let blocks = matched.as_slice().chunks(WINDOW / usize::BITS as usize);
        for (window, blocks) in blocks.enumerate() {
            let count: u32 = blocks.iter().map(|block| block.count_ones()).sum();
            if count == 0 {
                continue;
            }
            let first = (window * WINDOW) as u32;
            rows.clear();
            // A cut of zero lets in rows that no word proposes.
            if top.cut() <= 0.0 || count < 8 {
                for (block, start) in blocks.iter().zip((first..).step_by(usize::BITS as usize)) {
                    let mut bits = *block;
                    while bits != 0 {
                        rows.push(start + bits.trailing_zeros());
                        bits &= bits - 1;
                    }
                }
            } else {
                propose(&mut cursors, first, top.cut(), matched, &mut bounds, &mut rows);
            }
            if !rows.is_empty() {
                for (row, score) in rows.iter().zip(self.scores(&rows)) {
                    top.offer(score, address(self.fragment, *row));
                }
                top.settle();
            }
        }
    }
}

/// Fills `rows` with the matched rows of a window whose bound reaches `cut`. `bounds` is scratch
/// space, all zero before and after.
fn propose(
    cursors: &mut [Cursor],
    first: u32,
    cut: f32,
    matched: &FixedBitSet,
    bounds: &mut [f32],
    rows: &mut Vec<u32>,
) {
    for cursor in cursors.iter_mut() {
        cursor.start = cursor.postings.seek(cursor.end, first);
        cursor.end = cursor.postings.seek(cursor.start, first.saturating_add(WINDOW as u32));
        let impact = cursor.postings.impacts[cursor.start..cursor.end]
            .iter()
            .fold(0, |best, impact| best.max(*impact));
        cursor.bound = cursor.per_impact * f32::from(impact);
    }
    cursors.sort_unstable_by(|one, other| one.bound.total_cmp(&other.bound));
    let mut rest = 0.0;
    let minor = cursors.iter().take_while(|cursor| {
        let fits = rest + cursor.bound < cut;
        rest += if fits { cursor.bound } else { 0.0 };
        fits
    });
    let (minor, essential) = cursors.split_at(minor.count());
    let postings = |cursor: &Cursor<'_>| cursor.start..cursor.end;
    for cursor in essential {
        for (row, impact) in
            cursor.postings.rows[postings(cursor)].iter().zip(&cursor.postings.impacts[postings(cursor)])
        {
            bounds[*row as usize % WINDOW] += cursor.per_impact * f32::from(*impact);
        }
    }
    let mut proposed = Vec::new();
    for cursor in essential {
        for row in &cursor.postings.rows[postings(cursor)] {
            let bound = std::mem::take(&mut bounds[*row as usize % WINDOW]);
            if bound + rest >= cut && matched.contains(*row as usize) {
                proposed.push((*row, bound));
            }
        }
    }
    proposed.sort_unstable_by_key(|(row, _)| *row);
    for (index, cursor) in minor.iter().enumerate().rev() {
        if proposed.is_empty() {
            return;
        }
        let rest: f32 = minor[..index].iter().map(|cursor| cursor.bound).sum();
        let mut at = cursor.start;
        proposed.retain_mut(|(row, bound)| {
            at = cursor.postings.seek(at, *row);
            if cursor.postings.rows.get(at) == Some(row) {
                *bound += cursor.per_impact * f32::from(cursor.postings.impacts[at]);
            }
            *bound + rest >= cut
        });
    }
    rows.extend(proposed.iter().map(|(row, _)| row));
}
