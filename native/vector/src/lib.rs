//! Vector arithmetic without I/O. Distances come from a blocked matrix product, which loses digits,
//! so they only propose pairs or choose partitions. The caller measures what users see.
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod centroids;
mod kmeans;
mod sieve;
mod tile;

pub use self::centroids::Centroids;
pub use self::kmeans::KMeans;
pub use self::sieve::Sieve;

/// As Lance defines them: l2 is squared, and the others are one minus a product.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Metric {
    L2,
    Cosine,
    Dot,
}

/// Gives a vector a length of one. Zeros become NaN.
pub fn normalise(vector: &mut [f32]) {
    let scale = 1.0 / tile::square(vector).sqrt();
    vector.iter_mut().for_each(|value| *value *= scale);
}
