//! Finds words by a guide, and reads their lists out of Lance's file.

mod walk;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fst::{IntoStreamer, Map, Streamer};
use lance_index::scalar::inverted::INVERT_LIST_FILE;
use lance_table::format::{IndexFile, IndexMetadata};
use lancet_search::packing::{BLOCK, take_varint};
use lancet_search::stored::Scoring;
use prost::Message;

use super::{Entry, HEAD_FILE, Head, PartitionHead, SHELVES_FILE, Stream, take_bytes, unsealed, write};
use crate::base::cache::Weigh;
use crate::base::error::Kind;
use crate::base::memory::Reservation;
use crate::base::metrics::Metrics;
use crate::base::runtime::overlapped;
use crate::table::Snapshot;
use crate::table::indexes::TextOptions;
use crate::table::indexes::folder::Folder;
use crate::table::indexes::list::{List, Lists};
use crate::{Error, Result};

pub struct Guide {
    pub options: TextOptions,
    folder: Folder,
    shelves: IndexFile,
    partitions: Vec<Partition>,
    bytes: usize,
}

struct Partition {
    head: PartitionHead,
    frequent: Map<Vec<u8>>,
    last_words: Map<Vec<u8>>,
    postings: IndexFile,
}

/// A word in one partition. One from a shelf comes with its block.
type Found = (Entry, Option<Bytes>);

/// What is known of a word before its lists are read.
pub struct Located {
    /// Dead ones included.
    pub documents: u64,
    /// For each partition. Absent without a guide.
    found: Option<Vec<Option<Found>>>,
}

impl Located {
    pub fn unguided(documents: u64) -> Self {
        Self { documents, found: None }
    }
}

impl Weigh for Located {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        let block = |found: &Option<Found>| {
            found.as_ref().and_then(|(_, block)| block.as_ref()).map_or(0, Bytes::len)
        };
        self.found.iter().flatten().map(|found| size_of_val(found) + block(found)).sum()
    }
}

impl Weigh for Guide {
    fn bytes(&self) -> usize {
        4096 + self.bytes
    }
}

fn damaged() -> Error {
    Error::new(Kind::Storage, "Lancet's own files in the segment's folder are damaged")
}

/// Visits a shelf's words with their entries and blocks, while `visit` says so. `None` if it is damaged.
fn each_on_shelf<'s>(shelf: &'s [u8], mut visit: impl FnMut(&[u8], Entry, &'s [u8]) -> bool) -> Option<()> {
    let (mut bytes, mut end) = (unsealed(shelf)?, 0);
    while !bytes.is_empty() {
        let (word, documents, block) =
            (take_bytes(&mut bytes)?, take_varint(&mut bytes)?, take_bytes(&mut bytes)?);
        let start = end + take_varint(&mut bytes)?;
        end = start + take_varint(&mut bytes)?;
        if !visit(
            word,
            Entry { documents: documents as u32, positions: start..end, ..Entry::default() },
            block,
        ) {
            break;
        }
    }
    Some(())
}

/// `None` if the shelf is damaged.
fn on_shelf(shelf: &[u8], wanted: &[u8]) -> Option<Option<Found>> {
    let mut found = None;
    each_on_shelf(shelf, |word, entry, block| {
        found = (word == wanted).then(|| (entry, Some(Bytes::copy_from_slice(block))));
        found.is_none()
    })?;
    Some(found)
}

impl Stream {
    /// Where some of its bytes lie in the file.
    fn pieces(&self, wanted: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let pages = self.ends.partition_point(|end| *end <= wanted.start)..self.ends.len();
        let pieces = pages.map_while(move |page| {
            let (first, start) =
                (page.checked_sub(1).map_or(0, |before| self.ends[before]), self.starts.get(page)?);
            (first < wanted.end).then(|| {
                start + (wanted.start.max(first) - first)..start + (wanted.end.min(self.ends[page]) - first)
            })
        });
        pieces.filter(|piece| !piece.is_empty())
    }
}

impl Partition {
    fn shelf_of(&self, word: &str) -> Option<Range<u64>> {
        let number = self.last_words.range().ge(word).into_stream().next()?.1 as usize;
        Some(*self.head.shelves.get(number)?..*self.head.shelves.get(number + 1)?)
    }

    /// What a word needs of each stream.
    fn needs((entry, block): &Found, with_positions: bool) -> [Range<u64>; 3] {
        let blocks = u64::from(entry.documents).div_ceil(BLOCK as u64);
        let only_if = |is_needed: bool, range: Range<u64>| if is_needed { range } else { 0..0 };
        [
            only_if(block.is_none(), entry.blocks.clone()),
            only_if(with_positions, entry.positions.clone()),
            only_if(with_positions && blocks > 1, 4 * entry.first_block..4 * (entry.first_block + blocks)),
        ]
    }

    async fn lists(
        &self,
        folder: &Folder,
        words: Vec<Option<&Found>>,
        with_positions: bool,
        metrics: &Metrics,
    ) -> Result<Lists> {
        let (mut ranges, mut counts) = (Vec::new(), Vec::new());
        for found in words.iter().flatten() {
            for (number, need) in Self::needs(found, with_positions).into_iter().enumerate() {
                let before = ranges.len();
                ranges.extend(
                    self.head.streams.get(number).into_iter().flat_map(|stream| stream.pieces(need.clone())),
                );
                counts.push(ranges.len() - before);
            }
        }
        let bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let _held = Reservation::new(bytes as usize, "the postings of a search's words")?;
        let (mut read, mut counts) =
            (folder.read(&self.postings, &ranges).await?.into_iter(), counts.into_iter());
        metrics.bytes_read.add(bytes);
        let mut next = || {
            let pieces = read.by_ref().take(counts.next().unwrap_or(0));
            pieces.reduce(|bytes, more| [bytes, more].concat().into()).unwrap_or_default()
        };
        let mut list = |(entry, block): &Found| {
            let (blocks, positions, starts) = (next(), next(), next());
            let starts = starts.as_chunks().0.iter().skip(1).map(|start| u32::from_le_bytes(*start));
            List::Guided {
                documents: entry.documents,
                blocks: block.clone().unwrap_or(blocks),
                positions: with_positions.then(|| (positions, [0].into_iter().chain(starts).collect())),
                scoring: Scoring { documents: self.head.documents, tokens: self.head.tokens },
            }
        };
        Ok(Lists { by_word: words.into_iter().map(|found| found.map(&mut list)).collect(), _held })
    }
}

impl Guide {
    pub async fn open(snapshot: &Snapshot, segment: &IndexMetadata, metrics: &Metrics) -> Result<Self> {
        let file = |name: &str| {
            segment.files.iter().flatten().find(|file| file.path == name).cloned().ok_or_else(damaged)
        };
        let (folder, head) = (Folder::of(snapshot, segment).await?, file(HEAD_FILE)?);
        let bytes = head.size_bytes as usize;
        let _held = Reservation::new(2 * bytes, "the dictionary of an index segment")?;
        let read = folder.read(&head, std::slice::from_ref(&(0..head.size_bytes))).await?;
        metrics.bytes_read.add(head.size_bytes);
        let head = read.first().and_then(|bytes| Head::decode(unsealed(bytes)?).ok());
        let head = head.filter(|head| head.segment == segment.uuid.as_bytes()).ok_or_else(damaged)?;
        let partition = |(id, mut head): (usize, PartitionHead)| {
            let map = |bytes: &mut Vec<u8>| Map::new(std::mem::take(bytes)).map_err(|_| damaged());
            let (frequent, last_words) = (map(&mut head.frequent)?, map(&mut head.last_words)?);
            Ok(Partition {
                head,
                frequent,
                last_words,
                postings: file(&format!("part_{id}_{INVERT_LIST_FILE}"))?,
            })
        };
        Ok(Self {
            options: TextOptions(serde_json::from_str(&head.params)?),
            partitions: head.partitions.into_iter().enumerate().map(partition).collect::<Result<_>>()?,
            shelves: file(SHELVES_FILE)?,
            folder,
            bytes,
        })
    }

    /// For each partition, each document's row id and number of tokens.
    pub fn documents(&self) -> impl Iterator<Item = impl Iterator<Item = (u64, u32)>> {
        self.partitions.iter().map(|Partition { head, .. }| write::decode(&head.ids, 0..0, &head.lengths))
    }

    /// A frequent word takes no read, and any other one shelf of each partition.
    pub async fn locate(&self, words: &[&str], metrics: &Metrics) -> Result<Vec<Located>> {
        let (mut found, mut asked) = (vec![vec![None; self.partitions.len()]; words.len()], Vec::new());
        for (word, text) in words.iter().enumerate() {
            for (number, partition) in self.partitions.iter().enumerate() {
                match partition.frequent.get(text) {
                    Some(start) => {
                        let entry = partition.head.entries.get(start as usize..).and_then(Entry::take);
                        found[word][number] = Some((entry.ok_or_else(damaged)?, None));
                    }
                    None => asked.extend(partition.shelf_of(text).map(|shelf| (shelf, word, number))),
                }
            }
        }
        asked.sort_unstable_by_key(|(shelf, ..)| shelf.start);
        const SHELVES_AT_A_TIME: usize = 1024;
        for asked in asked.chunks(SHELVES_AT_A_TIME) {
            let by_shelf = || asked.chunk_by(|one, other| one.0 == other.0);
            let ranges: Vec<_> = by_shelf().map(|same| same[0].0.clone()).collect();
            let shelves = self.folder.read(&self.shelves, &ranges).await?;
            for (same, shelf) in by_shelf().zip(shelves) {
                metrics.bytes_read.add(shelf.len() as u64);
                for (_, word, number) in same {
                    found[*word][*number] = on_shelf(&shelf, words[*word].as_bytes()).ok_or_else(damaged)?;
                }
            }
        }
        let located = |found: Vec<Option<Found>>| Located {
            documents: found.iter().flatten().map(|(entry, _)| u64::from(entry.documents)).sum(),
            found: Some(found),
        };
        Ok(found.into_iter().map(located).collect())
    }

    /// For each partition. `None` if a word was located without this guide.
    pub async fn lists(
        &self,
        words: &[Arc<Located>],
        with_positions: bool,
        metrics: &Metrics,
    ) -> Result<Option<Vec<Lists>>> {
        let mut reads = Vec::new();
        for (number, partition) in self.partitions.iter().enumerate() {
            let found = words.iter().map(|word| Some(word.found.as_ref()?.get(number)?.as_ref()));
            let Some(found) = found.collect() else { return Ok(None) };
            reads.push(partition.lists(&self.folder, found, with_positions, metrics));
        }
        overlapped(reads).await.map(Some)
    }
}
