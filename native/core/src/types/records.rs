//! The rows that the engine feeds to a call.
//!
//! A buffer is a run of records. Each has its change and its size (four bytes each), a row address
//! (eight bytes), and then an `UnsafeRow` of that size. All numbers are little-endian.

use crate::{Error, Result};

#[derive(Default)]
pub struct Records<'a> {
    pub inserted: Vec<&'a [u8]>,
    pub updated: Vec<&'a [u8]>,
    /// Where each of `updated` was.
    pub updated_addresses: Vec<u64>,
    pub deleted: Vec<u64>,
}

impl<'a> Records<'a> {
    pub fn parse(mut buffer: &'a [u8]) -> Result<Self> {
        let malformed = || Error::internal("a buffer of rows is malformed");
        let mut records = Self::default();
        while !buffer.is_empty() {
            let (change, rest) = buffer.split_first_chunk().ok_or_else(malformed)?;
            let (size, rest) = rest.split_first_chunk().ok_or_else(malformed)?;
            let (address, rest) = rest.split_first_chunk().ok_or_else(malformed)?;
            let (row, rest) =
                rest.split_at_checked(u32::from_le_bytes(*size) as usize).ok_or_else(malformed)?;
            match u32::from_le_bytes(*change) {
                0 => records.inserted.push(row),
                1 => {
                    records.updated.push(row);
                    records.updated_addresses.push(u64::from_le_bytes(*address));
                }
                2 => records.deleted.push(u64::from_le_bytes(*address)),
                _ => return Err(malformed()),
            }
            buffer = rest;
        }
        Ok(records)
    }

    /// Adds the inserted and updated rows to a buffer.
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        let inserted = self.inserted.iter().map(|row| (0u32, row, &0));
        let updated =
            self.updated.iter().zip(&self.updated_addresses).map(|(row, address)| (1, row, address));
        for (change, row, address) in inserted.chain(updated) {
            buffer.extend([change, row.len() as u32].iter().flat_map(|number| number.to_le_bytes()));
            buffer.extend(address.to_le_bytes());
            buffer.extend_from_slice(row);
        }
    }
}
