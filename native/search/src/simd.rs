//! The loops that need vector instructions which the compiler does not find. Each has a portable twin.

#[cfg(target_feature = "avx2")]
pub use self::avx2::{alphanumeric, count_below, reaching};
#[cfg(not(target_feature = "avx2"))]
pub use self::portable::{alphanumeric, count_below, reaching};

#[cfg(any(test, not(target_feature = "avx2")))]
mod portable {
    /// A bit for each ASCII letter or digit.
    #[inline]
    pub fn alphanumeric(bytes: &[u8; 32]) -> u32 {
        bytes.iter().rev().fold(0, |bits, byte| bits << 1 | u32::from(byte.is_ascii_alphanumeric()))
    }

    #[inline]
    pub fn count_below(values: &[u32; 8], limit: u32) -> usize {
        values.iter().filter(|value| **value < limit).count()
    }

    /// A bit for each value that is at least `least`.
    #[inline]
    pub fn reaching(values: &[f32; 32], least: f32) -> u32 {
        values.iter().rev().fold(0, |bits, value| bits << 1 | u32::from(*value >= least))
    }
}

#[cfg(target_feature = "avx2")]
mod avx2 {
    use std::arch::x86_64::*;

    #[inline]
    pub fn alphanumeric(bytes: &[u8; 32]) -> u32 {
        // SAFETY: the build's baseline has AVX2, and the unaligned load reads the 32 bytes of `bytes`.
        unsafe {
            let bytes = _mm256_loadu_si256(bytes.as_ptr().cast());
            // The comparison is signed, so a byte outside ASCII is in no range.
            let within = |bytes, first: u8, last: u8| {
                _mm256_and_si256(
                    _mm256_cmpgt_epi8(bytes, _mm256_set1_epi8(first as i8 - 1)),
                    _mm256_cmpgt_epi8(_mm256_set1_epi8(last as i8 + 1), bytes),
                )
            };
            let lower = _mm256_or_si256(bytes, _mm256_set1_epi8(0x20));
            _mm256_movemask_epi8(_mm256_or_si256(within(lower, b'a', b'z'), within(bytes, b'0', b'9'))) as u32
        }
    }

    #[inline]
    pub fn count_below(values: &[u32; 8], limit: u32) -> usize {
        // SAFETY: the build's baseline has AVX2, and the unaligned load reads the 32 bytes of `values`.
        unsafe {
            let values = _mm256_loadu_si256(values.as_ptr().cast());
            let reached =
                _mm256_cmpeq_epi32(_mm256_max_epu32(values, _mm256_set1_epi32(limit as i32)), values);
            8 - _mm256_movemask_ps(_mm256_castsi256_ps(reached)).count_ones() as usize
        }
    }

    #[inline]
    pub fn reaching(values: &[f32; 32], least: f32) -> u32 {
        let eight = |values: &[f32; 8]| {
            // SAFETY: the build's baseline has AVX2, and the unaligned load reads the 32 bytes of `values`.
            unsafe {
                _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(
                    _mm256_loadu_ps(values.as_ptr()),
                    _mm256_set1_ps(least),
                )) as u32
            }
        };
        values.as_chunks().0.iter().rev().fold(0, |bits, values| bits << 8 | eight(values))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_agrees_with_its_portable_twin() {
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let (bytes, values): ([u8; 32], [u32; 8]) = rng.random();
            assert_eq!(alphanumeric(&bytes), portable::alphanumeric(&bytes), "{bytes:?}");
            let sums = bytes.map(|byte| if byte < 9 { f32::NAN } else { f32::from(byte) });
            assert_eq!(reaching(&sums, sums[5]), portable::reaching(&sums, sums[5]));
            for limit in [0, values[3], rng.random(), u32::MAX] {
                assert_eq!(count_below(&values, limit), portable::count_below(&values, limit));
            }
        }
    }
}
