//! Lloyd's k-means under l2. Early rounds move the centroids far, and a part of the sample does for that.

use rand::prelude::*;

use crate::{Centroids, Metric};

/// Rounds, each with the part of the sample that it takes.
const SCHEDULE: [usize; 24] = [8, 8, 8, 8, 8, 8, 4, 4, 4, 4, 4, 4, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1];
/// No round takes fewer vectors for each centroid, unless the sample has fewer.
const LEAST_PER_CENTROID: usize = 32;
/// A thread gets this many vectors at a time.
const SHARE: usize = 4096;

pub struct KMeans<'a> {
    pub dimension: usize,
    pub count: usize,
    pub most_rounds: usize,
    pub threads: usize,
    /// Called now and then on the caller's thread. It may unwind.
    pub checkpoint: &'a dyn Fn(),
}

impl KMeans<'_> {
    /// `sample` has at least `count` finite vectors, end to end. It is shuffled. The same sample gives
    /// the same centroids on any number of threads.
    pub fn train(&self, sample: &mut [f32]) -> Vec<f32> {
        let (dimension, rng) = (self.dimension, &mut StdRng::seed_from_u64(0));
        let size = sample.len() / dimension;
        for last in (1..size).rev() {
            let (before, own) = sample.split_at_mut(last * dimension);
            if let Some(other) = before.chunks_exact_mut(dimension).nth(rng.random_range(0..=last)) {
                other.swap_with_slice(&mut own[..dimension]);
            }
        }
        let mut centroids = sample[..self.count * dimension].to_vec();
        for part in &SCHEDULE[SCHEDULE.len().saturating_sub(self.most_rounds)..] {
            let taken = (size / part).max(self.count * LEAST_PER_CENTROID).min(size);
            let vectors = &sample[..taken * dimension];
            let partitions = self.assign(&centroids, vectors);
            self.move_centroids(&mut centroids, vectors, &partitions, rng);
        }
        centroids
    }

    fn assign(&self, centroids: &[f32], vectors: &[f32]) -> Vec<u32> {
        let centroids = &Centroids::new(Metric::L2, self.dimension, centroids);
        let mut partitions = vec![0; vectors.len() / self.dimension];
        let mut shares = vectors.chunks(SHARE * self.dimension).zip(partitions.chunks_mut(SHARE));
        while let Some((own, assigned)) = shares.next() {
            (self.checkpoint)();
            std::thread::scope(|scope| {
                for (vectors, partitions) in shares.by_ref().take(self.threads.saturating_sub(1)) {
                    scope.spawn(|| centroids.assign(vectors, partitions));
                }
                centroids.assign(own, assigned);
            });
        }
        partitions
    }

    /// A centroid without vectors goes to a random one, and so most likely into a crowded partition.
    fn move_centroids(&self, centroids: &mut [f32], vectors: &[f32], partitions: &[u32], rng: &mut StdRng) {
        let dimension = self.dimension;
        let (mut sums, mut sizes) = (vec![0.0; centroids.len()], vec![0_u32; self.count]);
        for (vector, partition) in vectors.chunks(dimension).zip(partitions) {
            let own = sums[*partition as usize * dimension..].iter_mut();
            own.zip(vector).for_each(|(sum, value)| *sum += f64::from(*value));
            sizes[*partition as usize] += 1;
        }
        for ((centroid, sums), size) in centroids.chunks_mut(dimension).zip(sums.chunks(dimension)).zip(sizes)
        {
            match size {
                0 => centroid.copy_from_slice(
                    &vectors[rng.random_range(0..partitions.len()) * dimension..][..dimension],
                ),
                _ => centroid
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(mean, sum)| *mean = (sum / f64::from(size)) as f32),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn centroids_settle_in_clusters_on_any_number_of_threads() {
        let rng = &mut StdRng::seed_from_u64(4);
        let point = |number: usize| {
            [100.0 * (number / 3000) as f32, 0.0].map(|centre| centre + rng.random_range(-1.0..1.0))
        };
        let sample: Vec<f32> = (0..12_000).flat_map(point).collect();
        let train = |threads| {
            KMeans { dimension: 2, count: 24, most_rounds: 50, threads, checkpoint: &|| () }
                .train(&mut sample.clone())
        };
        let centroids = train(1);
        assert_eq!(centroids, train(3));
        let distance = |one: &[f32], other: &[f32]| (one[0] - other[0]).hypot(one[1] - other[1]);
        for own in centroids.chunks(2) {
            let is_nearest = |point: &&[f32]| {
                centroids.chunks(2).all(|other| distance(own, point) <= distance(other, point))
            };
            let points: Vec<_> = sample.chunks(2).filter(is_nearest).collect();
            let mean =
                [0, 1].map(|axis| points.iter().map(|point| point[axis]).sum::<f32>() / points.len() as f32);
            assert!(distance(own, &mean) < 0.05, "{own:?} is not the mean of its points, {mean:?}");
            assert!(points.iter().all(|point| distance(own, point) < 2.0), "{own:?} serves two clusters");
        }
    }
}
