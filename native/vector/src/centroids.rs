//! Gives vectors the partition of their nearest centroid.

use std::array::from_fn;

use crate::Metric;
use crate::tile::{LANES, Lanes, ROWS, padded, products, square};

pub struct Centroids {
    /// It is taken from every vector, because products lose the digits of data far from the origin.
    centre: Vec<f32>,
    values: Vec<f32>,
    /// What a distance has beside the product, halved and without the vector's own part.
    offsets: Vec<f32>,
}

impl Centroids {
    /// Under cosine, the caller normalises the vectors. The dimension is not zero.
    pub fn new(metric: Metric, dimension: usize, values: &[f32]) -> Self {
        let mut centre = vec![0.0; dimension];
        if metric != Metric::Dot {
            let share = dimension as f32 / values.len() as f32;
            for centroid in values.chunks(dimension) {
                centre.iter_mut().zip(centroid).for_each(|(mean, value)| *mean += value * share);
            }
        }
        let values: Vec<_> =
            values.iter().zip(centre.iter().cycle()).map(|(value, mean)| value - mean).collect();
        let offset = |centroid| if metric == Metric::Dot { 0.0 } else { square(centroid) / 2.0 };
        Self { offsets: values.chunks(dimension).map(offset).collect(), centre, values }
    }

    /// `vectors` lie end to end, and `partitions` has a place for each.
    pub fn assign(&self, vectors: &[f32], partitions: &mut [u32]) {
        let dimension = self.centre.len();
        let centroids: Vec<_> = self.values.chunks_exact(dimension).collect();
        let tiles: Vec<_> =
            centroids.chunks(ROWS).map(padded).zip(self.offsets.chunks(ROWS).map(padded)).collect();
        let mut strip = vec![[0.0; LANES]; dimension];
        for (vectors, partitions) in vectors.chunks(LANES * dimension).zip(partitions.chunks_mut(LANES)) {
            for (lane, vector) in vectors.chunks(dimension).enumerate() {
                for ((lanes, value), mean) in strip.iter_mut().zip(vector).zip(&self.centre) {
                    lanes[lane % LANES] = value - mean;
                }
            }
            let (mut least, mut nearest) = ([f32::INFINITY; LANES], [0; LANES]);
            for ((rows, offsets), first) in tiles.iter().zip((0_u32..).step_by(ROWS)) {
                let products = products(&strip, *rows);
                let distances: [Lanes; ROWS] =
                    from_fn(|row| from_fn(|lane| offsets[row] - products[row][lane]));
                let lesser = |one: Lanes, other: &Lanes| {
                    from_fn(|lane| if other[lane] < one[lane] { other[lane] } else { one[lane] })
                };
                let lower = distances.iter().fold(least, lesser);
                let mut gained =
                    (0..LANES).fold(0_u32, |bits, lane| bits | u32::from(lower[lane] < least[lane]) << lane);
                while gained != 0 {
                    let lane = gained.trailing_zeros() as usize % LANES;
                    // Padding repeats the last centroid, and so never comes first.
                    nearest[lane] =
                        first + distances.iter().take_while(|own| own[lane] != lower[lane]).count() as u32;
                    gained &= gained - 1;
                }
                least = lower;
            }
            partitions.copy_from_slice(&nearest[..partitions.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_vector_gets_the_centroid_that_measuring_each_gives() {
        let rng = &mut StdRng::seed_from_u64(3);
        for (metric, centre) in [(Metric::L2, 0.0), (Metric::L2, 5000.0), (Metric::Dot, 0.2)] {
            let values: Vec<f32> = (0..9 * 130).map(|_| centre + rng.random_range(-1.0..1.0)).collect();
            let ((centroids, vectors), mut partitions) = (values.split_at(9 * 23), [0; 107]);
            Centroids::new(metric, 9, centroids).assign(vectors, &mut partitions);
            for (vector, partition) in vectors.chunks(9).zip(partitions) {
                let term =
                    |(a, b): (&f32, &f32)| if metric == Metric::Dot { -a * b } else { (a - b) * (a - b) };
                let distance =
                    |number: &usize| centroids[9 * number..].iter().zip(vector).map(term).sum::<f32>();
                assert_eq!(
                    Some(partition as usize),
                    (0..23).min_by(|a, b| distance(a).total_cmp(&distance(b)))
                );
            }
        }
    }
}
