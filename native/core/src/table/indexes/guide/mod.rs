//! Two optional files beside a full-text segment's own, with which a search reads little and seldom.
//!
//! The head has all that opening needs, and says where each frequent word's list lies in Lance's file.
//! The other words lie with their lists on shelves of the second file. `docs/architecture.md` has the format.

mod read;
mod write;

use std::ops::Range;

use lancet_search::packing::{put_varint, take_varint};
use prost::Message;
use twox_hash::XxHash3_64;

pub use self::read::{Guide, Located};
pub use self::write::{Documents, GuideWriter};

/// Another format gets other names.
pub const HEAD_FILE: &str = "lancet_head_v1.bin";
const SHELVES_FILE: &str = "lancet_shelves_v1.bin";

#[derive(Message)]
struct Head {
    /// The segment's UUID.
    #[prost(bytes, tag = 1)]
    segment: Vec<u8>,
    /// As in Lance's metadata.
    #[prost(string, tag = 2)]
    params: String,
    /// In the order of their ids, which count from zero.
    #[prost(message, repeated, tag = 3)]
    partitions: Vec<PartitionHead>,
}

#[derive(Message)]
struct PartitionHead {
    #[prost(uint32, tag = 1)]
    documents: u32,
    #[prost(uint64, tag = 2)]
    tokens: u64,
    /// Varints: runs of row ids, each as its first id less the end of the run before, and its length.
    #[prost(bytes, tag = 3)]
    ids: Vec<u8>,
    /// Varints: each document's tokens.
    #[prost(bytes, tag = 4)]
    lengths: Vec<u8>,
    /// An FST from each frequent word to where its [`Entry`] starts in `entries`.
    #[prost(bytes, tag = 5)]
    frequent: Vec<u8>,
    #[prost(bytes, tag = 6)]
    entries: Vec<u8>,
    /// An FST from each shelf's last word to its number.
    #[prost(bytes, tag = 7)]
    last_words: Vec<u8>,
    /// Where each shelf starts, and where the last ends.
    #[prost(uint64, repeated, tag = 8)]
    shelves: Vec<u64>,
    /// Those of the blocks, of the positions, and of where each block's positions start.
    #[prost(message, repeated, tag = 9)]
    streams: Vec<Stream>,
}

/// A column's bytes, which lie in Lance's file page by page.
#[derive(Message)]
struct Stream {
    /// Each page's start in the file, and its end in the stream.
    #[prost(uint64, repeated, tag = 1)]
    starts: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    ends: Vec<u64>,
}

/// Where a word's list lies in the streams of one partition.
#[derive(Clone, Default)]
struct Entry {
    documents: u32,
    blocks: Range<u64>,
    positions: Range<u64>,
    /// The number of its first block among those of all words.
    first_block: u64,
}

impl Entry {
    fn put(&self, out: &mut Vec<u8>) {
        let Self { documents, blocks, positions, first_block } = self;
        let (block_bytes, position_bytes) = (blocks.end - blocks.start, positions.end - positions.start);
        for number in
            [(*documents).into(), blocks.start, block_bytes, positions.start, position_bytes, *first_block]
        {
            put_varint(out, number);
        }
    }

    fn take(mut bytes: &[u8]) -> Option<Self> {
        let documents = take_varint(&mut bytes)? as u32;
        let mut range =
            || take_varint(&mut bytes).and_then(|start| Some(start..start + take_varint(&mut bytes)?));
        Some(Self { documents, blocks: range()?, positions: range()?, first_block: take_varint(&mut bytes)? })
    }
}

/// The head and each shelf end with a digest, so that damage to them changes no answer.
fn seal(bytes: &mut Vec<u8>) {
    bytes.extend(XxHash3_64::oneshot(bytes).to_le_bytes());
}

fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (content, digest) = bytes.split_last_chunk()?;
    (XxHash3_64::oneshot(content).to_le_bytes() == *digest).then_some(content)
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(bytes)? as usize;
    bytes.split_off(..length)
}
