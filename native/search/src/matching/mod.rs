//! The two evaluators of a query. Which of them answers for a row never changes the answer.

mod postings;
mod text;

pub use self::postings::Matcher;
pub use self::text::TextMatcher;

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use crate::model::{Case, Corpus};

    #[test]
    fn postings_and_text_give_the_rows_of_the_model() {
        let rng = &mut StdRng::seed_from_u64(1);
        let corpus = Corpus::random(rng, 700);
        let mut matched = 0;
        for round in 0..150 {
            let case = Case::random(rng, &corpus, 3);
            let mut on_text = case.text_matcher(&case.query);
            let expected: Vec<_> = corpus.rows().filter(|row| case.score(*row).is_some()).collect();
            let found: Vec<_> = corpus.rows().filter(|row| corpus.matches(&mut on_text, *row)).collect();
            assert_eq!(found, expected, "{case:?}");
            matched += usize::from(!expected.is_empty());

            // One matcher for several sets of rows, since it remembers the phrases that it has checked.
            let mut matcher = case.matcher(round % 2 == 0);
            for share in [0.3, 0.6, 1.0, 0.5] {
                let within = corpus.some_rows(rng, share);
                let expected: Vec<_> = expected.iter().copied().filter(|row| within[*row as usize]).collect();
                case.check_phrases(&mut matcher, &within);
                let found: Vec<_> = matcher.rows(&case.query, &within).ones().map(|row| row as u32).collect();
                assert_eq!(found, expected, "{case:?}");
                assert_eq!(matcher.count(&case.query, &within), expected.len(), "{case:?}");
            }
        }
        assert!((75..150).contains(&matched), "{matched}");
    }
}
