//! The products of 6 vectors with 16 others, which fill the registers of AVX2.

pub const LANES: usize = 16;
pub const ROWS: usize = 6;
pub type Lanes = [f32; LANES];

/// The square of a vector's length.
#[inline]
pub fn square(vector: &[f32]) -> f32 {
    let (whole, rest) = vector.as_chunks::<LANES>();
    let add =
        |sums: Lanes, values: &Lanes| std::array::from_fn(|lane| sums[lane] + values[lane] * values[lane]);
    let sums = whole.iter().fold([0.0; LANES], add);
    sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
}

/// Up to [`ROWS`] of something. The last fills what is missing.
#[inline]
pub fn padded<T: Copy>(some: &[T]) -> [T; ROWS] {
    std::array::from_fn(|row| some[row.min(some.len() - 1)])
}

/// `strip` has the first number of each of its vectors, then the second, and so on. No row is shorter.
#[cfg(not(all(target_feature = "avx2", target_feature = "fma")))]
pub use portable as products;

#[cfg(any(test, not(all(target_feature = "avx2", target_feature = "fma"))))]
#[inline]
pub fn portable(strip: &[Lanes], rows: [&[f32]; ROWS]) -> [Lanes; ROWS] {
    let (mut sums, rows) = ([[0.0; LANES]; ROWS], rows.map(|row| &row[..strip.len()]));
    for (at, lanes) in strip.iter().enumerate() {
        for (sums, row) in sums.iter_mut().zip(rows) {
            *sums = std::array::from_fn(|lane| lanes[lane].mul_add(row[at], sums[lane]));
        }
    }
    sums
}

#[cfg(all(target_feature = "avx2", target_feature = "fma"))]
#[inline]
pub fn products(strip: &[Lanes], rows: [&[f32]; ROWS]) -> [Lanes; ROWS] {
    use std::arch::x86_64::*;

    let rows = rows.map(|row| &row[..strip.len()]);
    // SAFETY: the build's baseline has AVX2 and FMA. The loads read the two halves of one `Lanes`, each
    // row is as long as the strip, and two registers hold the same bits as sixteen floats.
    unsafe {
        let mut sums = [[_mm256_setzero_ps(); 2]; ROWS];
        for (at, lanes) in strip.iter().enumerate() {
            let halves = [_mm256_loadu_ps(lanes.as_ptr()), _mm256_loadu_ps(lanes.as_ptr().add(8))];
            for row in 0..ROWS {
                let value = _mm256_set1_ps(*rows[row].get_unchecked(at));
                sums[row] = [
                    _mm256_fmadd_ps(halves[0], value, sums[row][0]),
                    _mm256_fmadd_ps(halves[1], value, sums[row][1]),
                ];
            }
        }
        std::mem::transmute::<[[__m256; 2]; ROWS], [Lanes; ROWS]>(sums)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn products_have_the_bits_of_their_portable_twin() {
        let rng = &mut StdRng::seed_from_u64(1);
        for dimension in [1, 7, 128] {
            let strip: Vec<Lanes> = (0..dimension).map(|_| rng.random()).collect();
            let rows: Vec<f32> = (0..ROWS * dimension).map(|_| rng.random()).collect();
            let rows = padded(&rows.chunks(dimension).collect::<Vec<_>>());
            assert_eq!(products(&strip, rows), portable(&strip, rows));
        }
    }
}
