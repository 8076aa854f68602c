//! Top-k by bounds on scores, which let it skip most rows.

use std::ops::RangeInclusive;

use fixedbitset::FixedBitSet;

use super::bound::Part;
use super::race::Race;
use super::tree::{Combine, Node};
use super::{Scorer, accumulate, lead};
use crate::collect::Top;
use crate::{Matcher, Phrase, Query, Weights};

/// Up to this many words take turns to lead.
const FEW_WORDS: usize = 5;
/// Scoring a row costs about as much as bounding this many postings.
const SCORING_COST: usize = 32;
/// Single precision holds the sums of such weights. A boost can give others, and then nothing is pruned.
const PLAIN_WEIGHTS: RangeInclusive<f32> = 1e-15..=1e15;

/// What the sum over a row's words says of its score.
#[derive(Clone, Copy)]
enum Shape<'a> {
    /// It is the score, and the row matches.
    Any,
    /// The same, if the row has all the words, and the phrase by its positions.
    All(Option<&'a Phrase>),
    /// It is a bound, and the row matches.
    Union,
    /// It is a bound.
    Other,
}

fn are_plain(parts: &[Part]) -> bool {
    parts.iter().all(|part| PLAIN_WEIGHTS.contains(&part.weight))
}

fn is_union(node: &Node) -> bool {
    match node {
        Node::Term(_) | Node::Blend(..) => true,
        Node::Group { parts, needed: 1, phrase: None, .. } => parts.iter().all(is_union),
        _ => false,
    }
}

/// The same scores for rows that are known to match, without the parts that only filter.
fn for_matches(root: Node) -> Node {
    match root {
        Node::Group { mut parts, combine, needed, phrase: None } if needed == parts.len() => {
            parts.retain(|part| !matches!(part, Node::Flat { score: 0.0, .. }));
            Node::group(combine, parts.len().max(1), parts)
        }
        other => other,
    }
}

impl<'a> Scorer<'a> {
    fn shape(&self) -> Shape<'a> {
        let is_word = |node: &Node| matches!(node, Node::Term(term) if self.terms[*term].words.len() < 2);
        match &self.root {
            Node::Group { parts, combine: Combine::Sum, needed, phrase } if parts.iter().all(is_word) => {
                match phrase {
                    Some(phrase) if self.matcher.is_told_by_text(phrase) => Shape::Other,
                    None if *needed == 1 => Shape::Any,
                    _ if *needed == parts.len() => Shape::All(*phrase),
                    _ => Shape::Other,
                }
            }
            root if is_word(root) => Shape::Any,
            root if is_union(root) => Shape::Union,
            _ => Shape::Other,
        }
    }

    /// Offers `top` the rows of `within` that have a word and could enter it.
    fn race<'r>(&'r mut self, parts: &mut [Part], first_address: u64, top: &'r mut Top) -> Race<'r, 'a> {
        let (shape, matcher) = (self.shape(), self.matcher);
        let lacks_a_term = self.terms.iter().any(|term| term.words.is_empty());
        let excess =
            matches!(shape, Shape::Any | Shape::All(_)).then(|| parts.iter().map(Part::excess).sum());
        let mut race = Race::new(self, first_address, top, excess);
        match shape {
            Shape::All(_) if lacks_a_term => {}
            Shape::All(phrase) => {
                lead::by_rarest(&mut race, parts, phrase.and_then(|phrase| matcher.phrase_cursor(phrase)))
            }
            _ if parts.len() <= FEW_WORDS => lead::by_turns(&mut race, parts),
            _ => accumulate::by_windows(&mut race, parts),
        }
        race.settle();
        race
    }

    /// Offers `top` each of its rows that could enter it, by its offset from `first_address`.
    /// A row that matches nothing competes with a score of zero.
    pub fn rank(&mut self, first_address: u64, top: &mut Top) {
        let mut parts = self.parts();
        let postings: usize = parts.iter().map(|part| part.postings.count).sum();
        if !are_plain(&parts) || self.within.count_ones(..) * SCORING_COST < postings {
            return Race::new(self, first_address, top, None).score_the_rest();
        }
        let mut race = self.race(&mut parts, first_address, top);
        if race.cut() <= 0.0 {
            race.score_the_rest();
        }
    }
}

impl Matcher {
    /// Offers `top` the rows of `within` that match and could enter it. Where it can, it makes no
    /// set of the matches. Returns how many rows it scored.
    pub fn rank(
        &self,
        query: &Query,
        weights: &Weights,
        within: &FixedBitSet,
        first_address: u64,
        top: &mut Top,
    ) -> usize {
        let mut scorer = Scorer::new(self, &[query], weights, within);
        if !matches!(scorer.shape(), Shape::Other)
            && let Some(mut parts) = Some(scorer.parts()).filter(|parts| are_plain(parts))
        {
            scorer.race(&mut parts, first_address, top);
            return scorer.scored;
        }
        let within = &self.rows(query, within);
        let mut scorer = Scorer { within, root: for_matches(scorer.root), ..scorer };
        if let Node::Flat { score, .. } = scorer.root {
            return top.offer_tied(score as f32, within.ones().map(|row| first_address + row as u64));
        }
        scorer.rank(first_address, top);
        scorer.scored
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use rand::prelude::*;

    use super::*;
    use crate::model::{Case, Corpus, bm25, word};

    static CORPUS: LazyLock<Corpus> = LazyLock::new(|| Corpus::random(&mut StdRng::seed_from_u64(9), 20_557));

    /// The top-k of `rows`, with each of them scored.
    fn plain(scorer: &mut Scorer, rows: &FixedBitSet, mut top: Top) -> Vec<(f32, u64)> {
        let rows: Vec<_> = rows.ones().map(|row| row as u32).collect();
        rows.iter()
            .zip(scorer.scores(&rows))
            .for_each(|(row, score)| top.offer(score, (1 << 32) + u64::from(*row)));
        top.settle();
        top.ranked()
    }

    /// Checks both ways to a top-k. Returns how many rows matched, and how many were scored.
    fn rank(case: &Case, within: &FixedBitSet, k: usize, keep_tie: bool) -> (usize, usize) {
        let (mut matcher, top) = (case.matcher(true), || Top::new(k, keep_tie));
        case.check_phrases(&mut matcher, within);
        let matched = matcher.rows(&case.query, within);
        let mut scorer = Scorer::new(&matcher, &[&case.query], &case.weights, within);
        let (mut of_matches, mut of_all) = (top(), top());
        let scored = matcher.rank(&case.query, &case.weights, within, 1 << 32, &mut of_matches);
        assert_eq!(of_matches.ranked(), plain(&mut scorer, &matched, top()), "{k} of {case:?}");
        scorer.rank(1 << 32, &mut of_all);
        assert_eq!(of_all.ranked(), plain(&mut scorer, within, top()), "{k} of all for {case:?}");
        let best = of_all.ranked().first().map_or(0.0, |(score, _)| *score);
        assert!(f64::from(best) <= matcher.ceiling(&case.query, &case.weights), "{case:?}");
        (matched.count_ones(..), scored)
    }

    #[test]
    fn pruning_never_changes_the_answer() {
        let rng = &mut StdRng::seed_from_u64(10);
        for round in 0..144 {
            let mut case = match round % 8 {
                0 | 4 | 5 => Case::random(rng, &CORPUS, 2),
                1 | 6 | 7 => Case::random(rng, &CORPUS, 1),
                long => {
                    let count = rng.random_range(1..[6, 70][long - 2]);
                    Case::any_of(&CORPUS, &(0..count).map(|_| word(rng)).collect::<Vec<_>>().join(" "))
                }
            };
            if rng.random_bool(0.3) {
                case.query = case.query.tuned(bm25(rng));
            }
            // The table's rows may be shorter or longer than this fragment's.
            case.stretch(*[0.3, 1.0, 4.0].choose(rng).unwrap());
            let within = CORPUS.some_rows(rng, [1.0, 0.9, 0.02][round % 3]);
            // Later rankings have the impacts that earlier ones made, under an average that has moved.
            for drift in [1.0, 0.985, 1.03, 1.5] {
                case.stretch(drift);
                rank(&case, &within, *[1, 10, 10, 300, 30_000].choose(rng).unwrap(), rng.random());
            }
        }
    }

    #[test]
    fn extreme_boosts_change_no_answer() {
        let all = CORPUS.some_rows(&mut StdRng::seed_from_u64(0), 1.0);
        for boost in [0.0, 1e-42, 1e30] {
            let mut case = Case::any_of(&CORPUS, "w1 w2 w5 w9 w17 w30 w300");
            case.query = case.query.boosted(boost);
            let (matched, scored) = rank(&case, &all, 10, false);
            assert_eq!(matched, scored);
        }
    }

    #[test]
    fn a_top_ten_scores_few_of_its_matches() {
        let all = CORPUS.some_rows(&mut StdRng::seed_from_u64(0), 1.0);
        for text in ["w1", "w4", "w1 w2", "w1 w3 w40", "w1 w2 w3 w5 w9 w17 w18 w40 w300"] {
            let (matched, scored) = rank(&Case::any_of(&CORPUS, text), &all, 10, false);
            assert!(matched > 3000 && scored * 20 < matched, "{text}: scored {scored} of {matched}");
        }
    }

    #[test]
    fn a_common_word_beside_a_rare_one_is_not_decoded_whole() {
        let (case, mut top) = (Case::any_of(&CORPUS, "w1 w390"), Top::new(1, false));
        let (matcher, all) = (case.matcher(true), CORPUS.some_rows(&mut StdRng::seed_from_u64(0), 1.0));
        let common = &matcher.words(crate::Term { field: 0, pattern: 0 })[0].postings;
        matcher.rank(&case.query, &case.weights, &all, 0, &mut top);
        // It would get its bitset if this half and the search together had decoded as much as it has.
        assert!(top.is_full() && common.bits(common.count / 2).is_none());
    }
}
