//! Finds the pairs of a query and a row that may be within the query's cut. It misses none that is.

use crate::Metric;
use crate::tile::{LANES, Lanes, ROWS, padded, products, square};

/// Rows that meet every strip of queries while they are in the processor's first cache.
const ROW_BLOCK_BYTES: usize = 24 << 10;

/// A pair is left out only if `offset - scale * product > cut + shift`, so a NaN lets it through.
pub struct Sieve {
    metric: Metric,
    dimension: usize,
    /// What rounding may cost, as a share of the two squared lengths.
    margin: f32,
    strips: Vec<Lanes>,
    /// For each query.
    shifts: Vec<f32>,
    limits: Vec<Lanes>,
}

/// NaN where a product could overflow, or where all its digits could be lost.
fn trusted_square(vector: &[f32]) -> f32 {
    Some(square(vector)).filter(|square| (1e-25..1e30).contains(square)).unwrap_or(f32::NAN)
}

impl Sieve {
    /// Each query comes with its cut. All have the same length, which is not zero.
    pub fn new<'q>(
        metric: Metric,
        dimension: usize,
        queries: impl ExactSizeIterator<Item = (&'q [f32], f32)>,
    ) -> Self {
        let (count, margin) = (queries.len().div_ceil(LANES), 2.0 * (dimension + 16) as f32 * f32::EPSILON);
        let (mut strips, mut limits) =
            (vec![[0.0; LANES]; count * dimension], vec![[f32::NEG_INFINITY; LANES]; count]);
        let mut shifts = Vec::with_capacity(queries.len());
        for (number, (query, cut)) in queries.enumerate() {
            let square = trusted_square(query);
            let (shift, scale) = match metric {
                Metric::L2 => ((margin - 1.0) * square, 1.0),
                Metric::Dot => (margin * (square + 1.0) - 1.0, 1.0),
                Metric::Cosine => (2.0 * margin - 1.0, 1.0 / square.sqrt()),
            };
            let strip = strips[number / LANES * dimension..].iter_mut();
            strip.zip(query).for_each(|(lanes, value)| lanes[number % LANES] = value * scale);
            limits[number / LANES][number % LANES] = cut + shift;
            shifts.push(shift);
        }
        Self { metric, dimension, margin, strips, shifts, limits }
    }

    fn offset_and_scale(&self, row: &[f32]) -> (f32, f32) {
        let square = trusted_square(row);
        match self.metric {
            Metric::L2 => ((1.0 - self.margin) * square, 2.0),
            Metric::Dot => (-self.margin * square, 1.0),
            Metric::Cosine => (0.0, 1.0 / square.sqrt()),
        }
    }

    /// `visit` gets the indexes of a query and a row, and returns the query's cut from then on. The
    /// rows are as long as the queries.
    pub fn sift(&mut self, rows: &[&[f32]], visit: &mut dyn FnMut(usize, usize) -> f32) {
        let block_rows = (ROW_BLOCK_BYTES / 4 / self.dimension).max(1).next_multiple_of(ROWS);
        let mut terms = Vec::with_capacity(block_rows);
        for (block, first) in rows.chunks(block_rows).zip((0..).step_by(block_rows)) {
            terms.clear();
            terms.extend(block.iter().map(|row| self.offset_and_scale(row)));
            let strips =
                self.strips.chunks(self.dimension).zip(&mut self.limits).zip(self.shifts.chunks(LANES));
            for (number, ((strip, limits), shifts)) in strips.enumerate() {
                for ((rows, terms), first) in
                    block.chunks(ROWS).zip(terms.chunks(ROWS)).zip((first..).step_by(ROWS))
                {
                    for (row, (products, (offset, scale))) in
                        products(strip, padded(rows)).iter().zip(terms).enumerate()
                    {
                        let is_out =
                            |lane: usize, limits: &Lanes| offset - scale * products[lane] > limits[lane];
                        if (0..LANES).fold(true, |all, lane| all & is_out(lane, limits)) {
                            continue;
                        }
                        for (lane, shift) in shifts.iter().enumerate() {
                            if !is_out(lane, limits) {
                                limits[lane] = visit(number * LANES + lane, first + row) + shift;
                            }
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn distance(metric: Metric, one: &[f32], other: &[f32]) -> f32 {
        let sum = |term: fn(f64, f64) -> f64| {
            one.iter().zip(other).map(|(a, b)| term((*a).into(), (*b).into())).sum()
        };
        let product: f64 = sum(|a, b| a * b);
        (match metric {
            Metric::L2 => sum(|a, b| (a - b) * (a - b)),
            Metric::Dot => 1.0 - product,
            Metric::Cosine => 1.0 - product / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
        }) as f32
    }

    #[test]
    fn it_misses_no_pair_at_any_scale_and_proposes_few_at_a_plain_one() {
        let rng = &mut StdRng::seed_from_u64(2);
        let kinds = [(0.0, 1.0), (1000.0, 0.01), (0.0, 1e-21), (3e18, 1e17)];
        for (metric, (centre, spread)) in [Metric::L2, Metric::Cosine, Metric::Dot]
            .into_iter()
            .flat_map(|metric| kinds.map(|kind| (metric, kind)))
        {
            let values: Vec<f32> =
                (0..37 * 500).map(|_| centre + spread * rng.random_range(-1.0..1.0)).collect();
            let rows: Vec<_> = values.chunks(37).collect();
            let cut = |query: usize| distance(metric, rows[query], rows[query + 100]);
            let mut proposed = vec![[false; 500]; 21];
            let mut sieve = Sieve::new(metric, 37, (0..21).map(|query| (rows[query], cut(query))));
            sieve.sift(&rows, &mut |query, row| {
                proposed[query][row] = true;
                cut(query)
            });
            for (query, row) in (0..21).flat_map(|query| (0..500).map(move |row| (query, row))) {
                let distance = distance(metric, rows[query], rows[row]);
                assert!(proposed[query][row] || distance > cut(query), "{metric:?} {centre} {spread}");
                assert!(!proposed[query][row] || spread != 1.0 || distance < cut(query) + 0.01);
            }
        }
    }
}
