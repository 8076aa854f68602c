//! Cuts a sequence into contiguous runs, so that compaction can still merge within a segment.

use std::ops::Range;

/// Exactly `count` runs, or one for each weight if there are fewer, with the smallest possible
/// heaviest run.
pub fn balance(weights: &[u64], count: usize) -> Vec<Range<usize>> {
    let count = count.clamp(1, weights.len().max(1));
    let (mut low, mut high) = (weights.iter().copied().max().unwrap_or(0), weights.iter().sum::<u64>());
    while low < high {
        let limit = low + (high - low) / 2;
        if fill(weights, limit, 0).len() <= count {
            high = limit;
        } else {
            low = limit + 1;
        }
    }
    fill(weights, low, count)
}

/// Fills each run up to `limit`, but cuts early when needed to make at least `at_least` runs.
fn fill(weights: &[u64], limit: u64, at_least: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut filled = 0;
    for (index, weight) in weights.iter().enumerate() {
        let can_spare = runs.len() + (weights.len() - index) > at_least;
        match runs.last_mut() {
            Some(run) if can_spare && filled + weight <= limit => {
                run.end += 1;
                filled += weight;
            }
            _ => {
                runs.push(index..index + 1);
                filled = *weight;
            }
        }
    }
    runs
}
