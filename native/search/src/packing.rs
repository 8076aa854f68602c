//! Numbers in few bytes, as Lance packs them: full blocks by bits, and the rest as varints.

use lance_bitpacking::{BitPacker, BitPacker4x};

pub const BLOCK: usize = BitPacker4x::BLOCK_LEN;
pub(crate) type Values = [u32; BLOCK];

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value > 0x7f {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// `None` if the bytes end first.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

/// A block's width in bits, and its values.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a>(&'a [u8]);

impl<'a> Packed<'a> {
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let bits = usize::from(*bytes.first().filter(|bits| **bits <= 32)?);
        bytes.split_off(..1 + bits * BLOCK / 8).map(Self)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn unpack(self, values: &mut Values) {
        BitPacker4x::new().decompress(&self.0[1..], values, self.0[0]);
    }

    #[inline]
    pub fn unpack_ascending(self, first: u32, values: &mut Values) {
        BitPacker4x::new().decompress_sorted(first, &self.0[1..], values, self.0[0]);
    }
}

fn room(out: &mut Vec<u8>, bits: u8) -> &mut [u8] {
    out.push(bits);
    let start = out.len();
    out.resize(start + usize::from(bits) * BLOCK / 8, 0);
    &mut out[start..]
}

pub(crate) fn pack(values: &Values, out: &mut Vec<u8>) {
    let packer = BitPacker4x::new();
    let bits = packer.num_bits(values);
    packer.compress(values, room(out, bits), bits);
}

/// Packs the gaps. The caller keeps the first value.
pub(crate) fn pack_ascending(values: &Values, out: &mut Vec<u8>) {
    let packer = BitPacker4x::new();
    let bits = packer.num_bits_sorted(values[0], values);
    packer.compress_sorted(values[0], values, room(out, bits), bits);
}

/// Any number of values.
pub(crate) fn put_all(values: &[u32], out: &mut Vec<u8>) {
    let (blocks, rest) = values.as_chunks();
    blocks.iter().for_each(|block| pack(block, out));
    rest.iter().for_each(|value| put_varint(out, (*value).into()));
}

/// Makes `values` the `count` values that [`put_all`] wrote. `None` if the bytes do not hold them.
pub(crate) fn take_all(mut bytes: &[u8], count: usize, values: &mut Vec<u32>) -> Option<()> {
    // Each block takes a byte at least, so damage cannot ask for much memory.
    values.resize(Some(count).filter(|count| count / BLOCK <= bytes.len())?, 0);
    let (blocks, rest) = values.as_chunks_mut();
    for block in blocks {
        Packed::take(&mut bytes)?.unpack(block);
    }
    if bytes.len() == rest.len() && bytes.is_ascii() {
        rest.iter_mut().zip(bytes).for_each(|(value, byte)| *value = (*byte).into());
        return Some(());
    }
    for value in rest {
        *value = match *bytes {
            // One byte or two, without a branch that the processor could not predict.
            [low, high, ..] if low & high < 0x80 => {
                let more = low >> 7;
                bytes = &bytes[1 + usize::from(more)..];
                u32::from(low & 0x7f) | u32::from(high * more) << 7
            }
            _ => take_varint(&mut bytes)? as u32,
        };
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn values_come_back_and_short_bytes_are_noticed() {
        let rng = &mut StdRng::seed_from_u64(2);
        for (count, most) in [(1, 5), (127, 127), (128, 0), (129, 300), (700, u32::MAX)] {
            let values: Vec<u32> = (0..count).map(|_| rng.random_range(0..=most)).collect();
            let (mut bytes, mut back) = (Vec::new(), Vec::new());
            put_all(&values, &mut bytes);
            assert_eq!(take_all(&bytes, count, &mut back), Some(()));
            assert_eq!(back, values);
            assert_eq!(take_all(&bytes[..bytes.len() - 1], count, &mut back), None);
        }
    }
}
