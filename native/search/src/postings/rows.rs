//! The rows of a fragment that a wildcard finds, in little memory.

use fixedbitset::FixedBitSet;

pub enum RowSet {
    Few(Box<[u32]>),
    Many(FixedBitSet),
}

impl From<FixedBitSet> for RowSet {
    fn from(rows: FixedBitSet) -> Self {
        let count = rows.count_ones(..);
        if count * u32::BITS as usize >= rows.len() {
            return Self::Many(rows);
        }
        let mut few = Vec::with_capacity(count);
        few.extend(rows.ones().map(|row| row as u32));
        Self::Few(few.into())
    }
}

impl RowSet {
    pub(crate) fn add_to(&self, set: &mut FixedBitSet) {
        match self {
            Self::Few(rows) => set.extend(rows.iter().map(|row| *row as usize)),
            Self::Many(rows) => set.union_with(rows),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Few(rows) => size_of_val(&**rows),
            Self::Many(rows) => rows.len() / 8,
        }
    }
}
