//! A word's postings in one partition, as they were read.

use bytes::Bytes;
use fixedbitset::FixedBitSet;
use lance_index::scalar::inverted::{
    CompressedPositionStorage, CompressedPostingList, PositionStreamCodec, PostingList, PostingTailCodec,
};
use lancet_search::packing::BLOCK;
use lancet_search::stored::{Placer, Scoring, StoredList};

use crate::base::memory::Reservation;

pub enum List {
    Guided {
        documents: u32,
        blocks: Bytes,
        positions: Option<(Bytes, Vec<u32>)>,
        scoring: Scoring,
    },
    /// From Lance's reader, in any of its formats.
    Read(Box<PostingList>),
}

/// Those of some words in one partition.
pub struct Lists {
    pub by_word: Vec<Option<List>>,
    pub(super) _held: Reservation,
}

/// `None` for a format whose blocks are not the ones that searches keep.
fn packed(list: &CompressedPostingList) -> Option<StoredList<'_>> {
    let positions = match &list.positions {
        None => None,
        Some(CompressedPositionStorage::SharedStream(stream))
            if stream.codec() == PositionStreamCodec::PackedDelta =>
        {
            Some((stream.bytes(), stream.block_offsets()))
        }
        Some(_) => return None,
    };
    let ends = list.blocks.value_offsets();
    let blocks = list.blocks.value_data().get(*ends.first()? as usize..*ends.last()? as usize)?;
    let is_known = list.block_size == BLOCK && list.posting_tail_codec == PostingTailCodec::VarintDelta;
    is_known.then_some(StoredList { documents: list.length, blocks, positions, scoring: None })
}

impl List {
    pub fn documents(&self) -> usize {
        match self {
            Self::Guided { documents, .. } => *documents as usize,
            Self::Read(list) => list.len(),
        }
    }

    /// Adds those of its documents that `marked` has room for. `None` if it is damaged.
    pub fn mark(&self, marked: &mut FixedBitSet) -> Option<()> {
        let size = marked.len();
        let mut mark = |document: u32| {
            if (document as usize) < size {
                marked.insert(document as usize);
            }
        };
        match self {
            Self::Guided { documents, blocks, .. } => {
                StoredList { documents: *documents, blocks, positions: None, scoring: None }
                    .each_document(mark)
            }
            Self::Read(list) => {
                list.iter().for_each(|(document, ..)| mark(document as u32));
                Some(())
            }
        }
    }

    /// `None` if it is damaged.
    pub fn place(&self, partition: usize, placer: &mut Placer) -> Option<()> {
        let list = match self {
            Self::Guided { documents, blocks, positions, scoring } => {
                let positions = positions.as_ref().map(|(bytes, starts)| (&bytes[..], &starts[..]));
                return placer.add(
                    partition,
                    StoredList { documents: *documents, blocks, positions, scoring: Some(*scoring) },
                );
            }
            Self::Read(list) => &**list,
        };
        if let PostingList::Compressed(list) = list
            && let Some(list) = packed(list)
        {
            return placer.add(partition, list);
        }
        list.iter().for_each(|(document, frequency, positions)| {
            placer.push(partition, document as u32, frequency, positions)
        });
        Some(())
    }
}
