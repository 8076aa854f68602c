//! Top-k by bounds on scores, which let it skip most rows.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::{MANY_WORDS, Scorer};
use crate::collect::Top;
use crate::interrupt::checkpoint;
use crate::postings::{MAX_IMPACT, Postings, WINDOW};

/// The words, weightiest first, whose peaks give a first cut.
const PRIMING_WORDS: usize = 4;
/// Proposed rows wait until there are this many to score together.
const SCORED_AT_A_TIME: usize = 32;
/// Scoring a row costs about as much as bounding this many postings.
const SCORING_COST: usize = 16;
/// The windows that are scored together where nothing is pruned.
const WINDOWS_AT_A_TIME: usize = 16;
/// Covers the rounding of bounds, which are added up in single precision.
const BOUND_MARGIN: f64 = 1.002;

/// One word's part in the bound on a window's scores.
struct Cursor<'a> {
    postings: &'a Postings,
    per_impact: f32,
    /// Its postings within the window.
    span: Range<usize>,
    bound: f32,
    /// For a minor word, the sum of the lesser words' bounds.
    below: f32,
}

impl<'a> Scorer<'a> {
    /// Whether bounding every word in every window would cost more than scoring every posting.
    fn has_rare_words(&self, windows: usize) -> bool {
        let postings = self.terms.iter().flat_map(|term| &term.words).map(|word| word.postings.rows.len());
        self.words > MANY_WORDS && postings.sum::<usize>() < self.words * windows * SCORING_COST
    }

    fn cursors(&self) -> Vec<Cursor<'a>> {
        let mut cursors = Vec::with_capacity(self.words);
        for term in &self.terms {
            // Impacts assume the fragment's own average length. A greater one raises a saturation
            // by at most the ratio of the two.
            let scale = (term.average_length / term.lengths.average()).max(1.0) * BOUND_MARGIN
                / f64::from(MAX_IMPACT);
            cursors.extend(term.words.iter().map(|word| Cursor {
                postings: word.postings,
                per_impact: (word.weight * scale) as f32,
                span: 0..0,
                bound: 0.0,
                below: 0.0,
            }));
        }
        cursors
    }

    /// A score that k of the matched rows are known to reach, from the rows where words weigh most.
    fn floor(&mut self, cursors: &mut [Cursor], matched: &FixedBitSet, k: usize) -> f32 {
        cursors.sort_unstable_by(|one, other| other.per_impact.total_cmp(&one.per_impact));
        let peaks = cursors.iter().take(PRIMING_WORDS).flat_map(|cursor| &cursor.postings.peaks);
        let mut rows: Vec<u32> = peaks.copied().filter(|row| matched.contains(*row as usize)).collect();
        rows.sort_unstable();
        rows.dedup();
        if rows.len() < k {
            return f32::NEG_INFINITY;
        }
        *self.scores(&rows).select_nth_unstable_by(k - 1, |one, other| other.total_cmp(one)).1
    }

    fn offer(&mut self, rows: &mut Vec<u32>, first_address: u64, top: &mut Top) {
        checkpoint();
        for (row, score) in rows.iter().zip(self.scores(rows)) {
            top.offer(score, first_address + u64::from(*row));
        }
        top.settle();
        rows.clear();
    }

    /// Offers `top` every row of `matched` that could enter it, by its offset from `first_address`.
    ///
    /// The sum over all words bounds any score, whatever the operators. Window by window, words
    /// that together cannot reach the cut are only looked up for rows that the others propose.
    pub fn rank(&mut self, matched: &FixedBitSet, first_address: u64, top: &mut Top) {
        let mut rows = Vec::new();
        if self.has_rare_words(matched.len().div_ceil(WINDOW)) {
            const SPAN: usize = WINDOWS_AT_A_TIME * WINDOW;
            for (span, blocks) in matched.as_slice().chunks(SPAN / usize::BITS as usize).enumerate() {
                push_rows(blocks, (span * SPAN) as u32, &mut rows);
                self.offer(&mut rows, first_address, top);
            }
            return;
        }
        let mut cursors = self.cursors();
        let floor = self.floor(&mut cursors, matched, top.k());
        let mut scratch = Scratch::default();
        for (window, blocks) in matched.as_slice().chunks(WINDOW / usize::BITS as usize).enumerate() {
            if blocks.iter().fold(0, |any, block| any | block) == 0 {
                continue;
            }
            let cut = top.cut().max(floor);
            // A cut of zero lets in rows that no word proposes.
            let split = (cut > 0.0).then(|| split(&mut cursors, window, cut));
            let count = || blocks.iter().map(|block| block.count_ones() as usize).sum::<usize>();
            let postings = |cursors: &[Cursor]| cursors.iter().map(|cursor| cursor.span.len()).sum::<usize>();
            match split {
                Some((_, [])) => continue,
                Some((minor, essential))
                    if postings(essential) <= SCORING_COST
                        || postings(essential) < count() * SCORING_COST =>
                {
                    scratch.propose(minor, essential, cut, matched, &mut rows)
                }
                _ => push_rows(blocks, (window * WINDOW) as u32, &mut rows),
            }
            if rows.len() >= SCORED_AT_A_TIME {
                self.offer(&mut rows, first_address, top);
            }
        }
        self.offer(&mut rows, first_address, top);
    }
}

fn push_rows(blocks: &[usize], first: u32, rows: &mut Vec<u32>) {
    for (block, start) in blocks.iter().zip((first..).step_by(usize::BITS as usize)) {
        let mut bits = *block;
        while bits != 0 {
            rows.push(start + bits.trailing_zeros());
            bits &= bits - 1;
        }
    }
}

/// Moves to a window. Returns the words that together cannot reach `cut` there, and the others.
fn split<'c, 'a>(
    cursors: &'c mut [Cursor<'a>],
    window: usize,
    cut: f32,
) -> (&'c [Cursor<'a>], &'c [Cursor<'a>]) {
    let mut total = 0.0;
    for cursor in cursors.iter_mut() {
        let (span, impact) = cursor.postings.window(window, cursor.span.end);
        (cursor.span, cursor.bound) = (span, cursor.per_impact * f32::from(impact));
        total += cursor.bound;
    }
    if total < cut {
        return (cursors, &[]);
    }
    cursors.sort_unstable_by(|one, other| one.bound.total_cmp(&other.bound));
    let mut rest = 0.0;
    let major = cursors.iter_mut().position(|cursor| {
        cursor.below = rest;
        rest += cursor.bound;
        rest >= cut
    });
    cursors.split_at(major.unwrap_or(cursors.len()))
}

impl Cursor<'_> {
    /// Each of its rows in the window, with the most that the word adds to that row's score.
    fn bounds(&self) -> impl Iterator<Item = (u32, f32)> {
        let impacts = &self.postings.impacts[self.span.clone()];
        let rows = self.postings.rows[self.span.clone()].iter().zip(impacts);
        rows.map(|(row, impact)| (*row, self.per_impact * f32::from(*impact)))
    }
}

#[derive(Default)]
struct Scratch {
    /// One for each row of a window, and all zero between uses.
    bounds: Vec<f32>,
    proposed: Vec<(u32, f32)>,
}

impl Scratch {
    /// Adds to `rows` the matched rows of a window whose bound reaches `cut`.
    fn propose(
        &mut self,
        minor: &[Cursor],
        essential: &[Cursor],
        cut: f32,
        matched: &FixedBitSet,
        rows: &mut Vec<u32>,
    ) {
        let Self { bounds, proposed } = self;
        let rest = minor.last().map_or(0.0, |cursor| cursor.below + cursor.bound);
        let reaches = |(row, bound): &(u32, f32)| bound + rest >= cut && matched.contains(*row as usize);
        if let [only] = essential {
            proposed.extend(only.bounds().filter(reaches));
        } else {
            bounds.resize(WINDOW, 0.0);
            for cursor in essential {
                cursor.bounds().for_each(|(row, bound)| bounds[row as usize % WINDOW] += bound);
            }
            for cursor in essential {
                let sums =
                    cursor.bounds().map(|(row, _)| (row, std::mem::take(&mut bounds[row as usize % WINDOW])));
                proposed.extend(sums.filter(|sum| sum.1 > 0.0 && reaches(sum)));
            }
            proposed.sort_unstable_by_key(|(row, _)| *row);
        }
        for cursor in minor.iter().rev() {
            if proposed.is_empty() {
                return;
            }
            let mut at = cursor.span.start;
            proposed.retain_mut(|(row, bound)| {
                if let Some(posting) = cursor.postings.find(&mut at, *row) {
                    *bound += cursor.per_impact * f32::from(cursor.postings.impacts[posting]);
                }
                *bound + cursor.below >= cut
            });
        }
        rows.extend(proposed.drain(..).map(|(row, _)| row));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use rand::prelude::*;

    use super::*;
    use crate::model::{Case, Corpus};

    static CORPUS: LazyLock<Corpus> =
        LazyLock::new(|| Corpus::random(&mut StdRng::seed_from_u64(9), 5 * WINDOW + 77));

    /// Checks a top-k against scoring every match. Returns how many rows matched, and how many it scored.
    fn rank(case: &Case, within: &FixedBitSet, k: usize, keep_tie: bool) -> (usize, usize) {
        let mut matcher = case.matcher(true);
        let matched = matcher.rows(&case.query, within);
        let mut scorer = Scorer::new(&mut matcher, &[&case.query], &case.weights, within);
        let (mut pruned, mut full) = (Top::new(k, keep_tie), Top::new(k, keep_tie));
        scorer.rank(&matched, 1 << 32, &mut pruned);
        let scored = scorer.scored;
        scorer.offer(&mut matched.ones().map(|row| row as u32).collect(), 1 << 32, &mut full);
        assert_eq!(pruned.ranked(), full.ranked(), "{k} of {case:?}");
        (matched.count_ones(..), scored)
    }

    #[test]
    fn pruning_never_changes_the_answer() {
        let rng = &mut StdRng::seed_from_u64(10);
        for round in 0..60 {
            let case = Case::random(rng, &CORPUS, 2);
            let within = CORPUS.some_rows(rng, [1.0, 0.9, 0.02][round % 3]);
            rank(&case, &within, *[1, 10, 300].choose(rng).unwrap(), round % 2 == 0);
        }
    }

    #[test]
    fn a_top_ten_scores_few_of_its_matches() {
        let all = CORPUS.some_rows(&mut StdRng::seed_from_u64(0), 1.0);
        for text in ["w1", "w4", "w1 w2", "w1 w3 w40", "w2 w5 w9 w17 w300"] {
            let (matched, scored) = rank(&Case::any_of(&CORPUS, text), &all, 10, false);
            assert!(matched > 3000 && scored * 20 < matched, "{text}: scored {scored} of {matched}");
        }
    }

    #[test]
    fn each_window_has_a_bound_that_holds_and_is_tight() {
        let rng = &mut StdRng::seed_from_u64(11);
        let all = CORPUS.some_rows(rng, 1.0);
        let mut cases: Vec<_> = (0..20).map(|_| Case::random(rng, &CORPUS, 2)).collect();
        cases.extend(["w1", "w7", "w390"].map(|word| Case::any_of(&CORPUS, word)));
        // The table's rows may be shorter or longer than this fragment's.
        for (case, stretch) in cases.iter().flat_map(|case| [0.3, 1.0, 4.0].map(|stretch| (case, stretch))) {
            let mut matcher = case.matcher(true);
            let mut scorer = Scorer::new(&mut matcher, &[&case.query], &case.weights, &all);
            scorer.terms.iter_mut().for_each(|term| term.average_length *= stretch);
            let mut cursors = scorer.cursors();
            for (window, rows) in CORPUS.rows().collect::<Vec<_>>().chunks(WINDOW).enumerate() {
                split(&mut cursors, window, f32::INFINITY);
                let bound: f32 = cursors.iter().map(|cursor| cursor.bound).sum();
                let mut of_rows = vec![0.0; WINDOW];
                cursors
                    .iter()
                    .flat_map(Cursor::bounds)
                    .for_each(|(row, bound)| of_rows[row as usize % WINDOW] += bound);
                let scores = scorer.scores(rows);
                assert!(scores.iter().zip(of_rows).all(|(score, bound)| *score <= bound), "{case:?}");
                let best = scores.into_iter().fold(0.0, f32::max);
                assert!(best <= bound, "window {window} of {case:?}");
                if matches!(case.query, crate::Query::Term(_)) && cursors.len() == 1 && stretch == 1.0 {
                    assert!(bound <= 1.02 * best, "window {window} of {case:?}");
                }
            }
        }
    }
}
