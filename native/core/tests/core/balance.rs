use lancet_core::index::balance;
use rand::prelude::*;

fn lightest_heaviest(weights: &[u64], count: usize) -> u64 {
    if count == 1 {
        return weights.iter().sum();
    }
    let with_first = |first: usize| {
        weights[..first].iter().sum::<u64>().max(lightest_heaviest(&weights[first..], count - 1))
    };
    (1..=weights.len() + 1 - count).map(with_first).min().unwrap()
}

#[test]
fn runs_are_exact_in_number_and_as_even_as_possible() {
    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..500 {
        let weights: Vec<u64> = (0..rng.random_range(1..10)).map(|_| rng.random_range(0..30)).collect();
        let count = rng.random_range(1..12);
        let runs = balance(&weights, count);
        assert_eq!(runs.len(), count.min(weights.len()));
        assert!(runs.iter().cloned().flatten().eq(0..weights.len()));
        let heaviest = runs.iter().map(|run| weights[run.clone()].iter().sum::<u64>()).max();
        assert_eq!(heaviest, Some(lightest_heaviest(&weights, runs.len())), "{weights:?} in {count}");
    }
}
