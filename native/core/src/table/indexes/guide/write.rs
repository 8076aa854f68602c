//! Writes a guide while the segment's own files are written.

use std::ops::Range;

use fst::MapBuilder;
use lance_io::traits::Writer;
use lance_table::format::IndexFile;
use lancet_search::packing::{put_varint, take_varint};
use lancet_search::stored::{Columns, Scoring};
use prost::Message;
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::{Entry, HEAD_FILE, Head, PartitionHead, SHELVES_FILE, Stream, put_bytes, seal};
use crate::table::indexes::folder::Folder;
use crate::{Error, Result};

/// A word in this many documents of a partition is in the head. Any other has one block.
const FREQUENT: u32 = 64;
const SHELF_BYTES: usize = 2048;

/// Each document's row id and number of tokens, in a byte or two.
#[derive(Default, Clone)]
pub struct Documents {
    pub(super) ids: Vec<u8>,
    pub(super) lengths: Vec<u8>,
    /// The run of ids that is not in `ids` yet, and the end of the one before.
    run: Range<u64>,
    before: u64,
    pub count: u32,
}

impl Documents {
    pub fn push(&mut self, id: u64, tokens: u32) {
        if id != self.run.end {
            self.close_run();
            self.run = id..id;
        }
        (self.run.end, self.count) = (id + 1, self.count + 1);
        put_varint(&mut self.lengths, tokens.into());
    }

    fn close_run(&mut self) {
        put_varint(&mut self.ids, self.run.start.wrapping_sub(self.before));
        put_varint(&mut self.ids, self.run.end - self.run.start);
        (self.before, self.run.start) = (self.run.end, self.run.end);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, u32)> {
        decode(&self.ids, self.run.clone(), &self.lengths)
    }
}

/// The ids of `last` follow those of `runs`.
pub(super) fn decode(
    mut runs: &[u8],
    last: Range<u64>,
    mut lengths: &[u8],
) -> impl Iterator<Item = (u64, u32)> {
    let mut end = 0_u64;
    let runs = std::iter::from_fn(move || {
        let start = end.wrapping_add(take_varint(&mut runs)?);
        end = start + take_varint(&mut runs)?;
        Some(start..end)
    });
    runs.chain([last]).flatten().map_while(move |id| Some((id, take_varint(&mut lengths)? as u32)))
}

/// The partition whose words are coming.
struct Open {
    head: PartitionHead,
    frequent: MapBuilder<Vec<u8>>,
    last_words: MapBuilder<Vec<u8>>,
    /// The last word's.
    entry: Entry,
    blocks: u64,
    /// For each word: its bytes, its documents, its block, and its positions as a step and a length.
    shelf: Vec<u8>,
    last_word: Vec<u8>,
    positions_end: u64,
}

impl Open {
    fn new(first_shelf: u64) -> Self {
        Self {
            head: PartitionHead { shelves: vec![first_shelf], ..Default::default() },
            frequent: MapBuilder::memory(),
            last_words: MapBuilder::memory(),
            entry: Entry::default(),
            blocks: 0,
            shelf: Vec::new(),
            last_word: Vec::new(),
            positions_end: 0,
        }
    }

    fn add(&mut self, word: &[u8], blocks: &[u8], closed: &mut Vec<u8>) -> Result<()> {
        if self.entry.documents >= FREQUENT {
            self.frequent.insert(word, self.head.entries.len() as u64).map_err(Error::internal)?;
            self.entry.put(&mut self.head.entries);
            return Ok(());
        }
        let (shelf, positions) = (&mut self.shelf, &self.entry.positions);
        put_bytes(shelf, word);
        put_varint(shelf, self.entry.documents.into());
        put_bytes(shelf, blocks);
        put_varint(shelf, positions.start - std::mem::replace(&mut self.positions_end, positions.end));
        put_varint(shelf, positions.end - positions.start);
        word.clone_into(&mut self.last_word);
        if shelf.len() >= SHELF_BYTES { self.close_shelf(closed) } else { Ok(()) }
    }

    fn close_shelf(&mut self, closed: &mut Vec<u8>) -> Result<()> {
        if !self.shelf.is_empty() {
            let shelves = &mut self.head.shelves;
            self.last_words.insert(&self.last_word, shelves.len() as u64 - 1).map_err(Error::internal)?;
            seal(&mut self.shelf);
            shelves.push(shelves.last().unwrap_or(&0) + self.shelf.len() as u64);
            closed.append(&mut self.shelf);
            self.positions_end = 0;
        }
        Ok(())
    }
}

pub struct GuideWriter {
    shelves: Box<dyn Writer>,
    open: Open,
    partitions: Vec<PartitionHead>,
}

impl GuideWriter {
    pub async fn new(folder: &Folder) -> Result<Self> {
        Ok(Self { shelves: folder.create(SHELVES_FILE).await?, open: Open::new(0), partitions: Vec::new() })
    }

    /// The partition's next words.
    pub async fn add(&mut self, words: &[Vec<u8>], columns: &Columns) -> Result<()> {
        let (mut closed, mut block, mut block_start, mut position_start) = (Vec::new(), 0, 0, 0);
        for (number, (word, blocks)) in words.iter().zip(columns.block_counts()).enumerate() {
            block += blocks;
            let (block_end, position_end) = (columns.blocks.ends[block - 1], columns.positions.ends[number]);
            let after = |last: &Range<u64>, bytes: usize| last.end..last.end + bytes as u64;
            self.open.entry = Entry {
                documents: columns.documents[number],
                blocks: after(&self.open.entry.blocks, block_end - block_start),
                positions: after(&self.open.entry.positions, position_end - position_start),
                first_block: self.open.blocks,
            };
            self.open.blocks += blocks as u64;
            self.open.add(word, &columns.blocks.bytes[block_start..block_end], &mut closed)?;
            (block_start, position_start) = (block_end, position_end);
        }
        Ok(self.shelves.write_all(&closed).await?)
    }

    /// `pages` are those of the streams that the partition has.
    pub async fn end_partition(
        &mut self,
        mut documents: Documents,
        scoring: Scoring,
        pages: &[&[Range<u64>]],
    ) -> Result<()> {
        let mut closed = Vec::new();
        self.open.close_shelf(&mut closed)?;
        self.shelves.write_all(&closed).await?;
        let next = Open::new(self.open.head.shelves.last().copied().unwrap_or(0));
        let Open { head, frequent, last_words, entry, blocks, .. } = std::mem::replace(&mut self.open, next);
        let stream = |(pages, bytes): (&&[Range<u64>], u64)| {
            let sizes = pages.iter().map(|page| page.end - page.start);
            let ends: Vec<_> =
                sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size) + size)).collect();
            if ends.last() != Some(&bytes) {
                return Err(Error::internal("Lance did not store the postings of an index as they are"));
            }
            Ok(Stream { starts: pages.iter().map(|page| page.start).collect(), ends })
        };
        documents.close_run();
        self.partitions.push(PartitionHead {
            documents: scoring.documents,
            tokens: scoring.tokens,
            ids: documents.ids,
            lengths: documents.lengths,
            frequent: frequent.into_inner().map_err(Error::internal)?,
            last_words: last_words.into_inner().map_err(Error::internal)?,
            streams: pages
                .iter()
                .zip([entry.blocks.end, entry.positions.end, 4 * blocks])
                .map(stream)
                .collect::<Result<_>>()?,
            ..head
        });
        Ok(())
    }

    pub async fn finish(mut self, folder: &Folder, segment: Uuid, params: String) -> Result<[IndexFile; 2]> {
        let size_bytes = Writer::shutdown(self.shelves.as_mut()).await?.size as u64;
        let mut head = Head { segment: segment.into(), params, partitions: self.partitions }.encode_to_vec();
        seal(&mut head);
        Ok([IndexFile { path: SHELVES_FILE.to_string(), size_bytes }, folder.put(HEAD_FILE, &head).await?])
    }
}
