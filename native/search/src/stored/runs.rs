//! Inverts documents in runs that fit memory, and merges the runs word by word.
//!
//! A run holds its words in byte order: the word's length, its documents and the length of its
//! occurrences, in eight bytes each, and then the word and its occurrences.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, Write};

use super::Encoder;
use crate::interrupt::checkpoint;
use crate::packing::{put_varint, take_varint};
use crate::spelling::Terms;

/// Two varints.
const MOST_OCCURRENCE_BYTES: usize = 10;

/// An occurrence in a new document is twice its gap plus one, and then its position. Any other is
/// twice the gap from the last position.
#[derive(Default)]
struct List {
    occurrences: Vec<u8>,
    documents: u32,
    document: u32,
    position: u32,
}

pub struct Run {
    /// By the term's number.
    lists: Vec<List>,
    with_positions: bool,
    occurrence_bytes: usize,
}

impl Run {
    pub fn new(with_positions: bool) -> Self {
        Self { lists: Vec::new(), with_positions, occurrence_bytes: 0 }
    }

    /// Takes terms and their positions out of `found`. Documents must come in order.
    pub fn add_all(&mut self, document: u32, found: &mut Vec<(u32, u32)>) {
        found.drain(..).for_each(|(term, position)| self.add(term, document, position));
    }

    #[inline]
    pub(super) fn add(&mut self, term: u32, document: u32, position: u32) {
        if term as usize >= self.lists.len() {
            self.lists.resize_with(term as usize + 1, List::default);
        }
        let (list, position) =
            (&mut self.lists[term as usize], if self.with_positions { position } else { 0 });
        let capacity = list.occurrences.capacity();
        if capacity - list.occurrences.len() < MOST_OCCURRENCE_BYTES {
            list.occurrences.reserve_exact(capacity / 2 + 16);
            self.occurrence_bytes += list.occurrences.capacity() - capacity;
        }
        if list.document == document && list.documents > 0 {
            put_varint(&mut list.occurrences, u64::from(position.saturating_sub(list.position)) << 1);
        } else {
            put_varint(&mut list.occurrences, u64::from(document - list.document) << 1 | 1);
            put_varint(&mut list.occurrences, position.into());
            (list.document, list.documents) = (document, list.documents + 1);
        }
        list.position = position;
    }

    pub fn bytes(&self) -> usize {
        self.occurrence_bytes + size_of::<List>() * self.lists.capacity()
    }

    /// It frees each list as it goes.
    pub fn write(mut self, terms: &Terms, out: &mut impl Write) -> io::Result<()> {
        // Most comparisons end with the first bytes, which spares a visit to the term.
        let prefix =
            |term: &str| term.bytes().chain([0; 8]).take(8).fold(0, |key, byte| key << 8 | u64::from(byte));
        let mut order: Vec<_> =
            (0..self.lists.len() as u32).map(|term| (prefix(terms.get(term)), term)).collect();
        order.sort_unstable_by(|one, other| {
            one.0.cmp(&other.0).then_with(|| terms.get(one.1).cmp(terms.get(other.1)))
        });
        for (_, term) in order {
            checkpoint();
            let (list, word) = (std::mem::take(&mut self.lists[term as usize]), terms.get(term));
            let sizes = [word.len() as u64, list.documents.into(), list.occurrences.len() as u64];
            out.write_all(sizes.map(u64::to_le_bytes).as_flattened())?;
            out.write_all(word.as_bytes())?;
            out.write_all(&list.occurrences)?;
        }
        Ok(())
    }
}

/// A run's next word.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    word: Vec<u8>,
    run: usize,
    documents: u32,
    occurrence_bytes: usize,
}

pub struct Merge<R> {
    runs: Vec<R>,
    heads: BinaryHeap<Reverse<Head>>,
    /// The heads of one word.
    same: Vec<Head>,
    occurrences: Vec<u8>,
}

impl<R: BufRead> Merge<R> {
    /// The runs are in the order of their documents.
    pub fn new(runs: Vec<R>) -> io::Result<Self> {
        let mut merge = Self { runs, heads: BinaryHeap::new(), same: Vec::new(), occurrences: Vec::new() };
        (0..merge.runs.len()).try_for_each(|run| merge.read_head(run))?;
        Ok(merge)
    }

    fn read_head(&mut self, run: usize) -> io::Result<()> {
        let (reader, mut sizes) = (&mut self.runs[run], [[0; 8]; 3]);
        if reader.fill_buf()?.is_empty() {
            return Ok(());
        }
        reader.read_exact(sizes.as_flattened_mut())?;
        let [length, documents, occurrence_bytes] = sizes.map(|size| u64::from_le_bytes(size) as usize);
        let mut word = vec![0; length];
        reader.read_exact(&mut word)?;
        self.heads.push(Reverse(Head { word, run, documents: documents as u32, occurrence_bytes }));
        Ok(())
    }

    /// Gives `encoder` the list of the next word in byte order, and returns that word.
    pub fn next_word(&mut self, encoder: &mut Encoder) -> io::Result<Option<Vec<u8>>> {
        let mut same = std::mem::take(&mut self.same);
        while self.heads.peek().is_some_and(|next| same.first().is_none_or(|first| first.word == next.0.word))
        {
            same.extend(self.heads.pop().map(|head| head.0));
        }
        if same.is_empty() {
            return Ok(None);
        }
        encoder.begin(same.iter().map(|head| head.documents).sum());
        for head in &same {
            checkpoint();
            self.occurrences.resize(head.occurrence_bytes, 0);
            self.runs[head.run].read_exact(&mut self.occurrences)?;
            let (mut bytes, mut document) = (&self.occurrences[..], 0);
            while let Some(code) = take_varint(&mut bytes) {
                if code & 1 == 1 {
                    document += (code >> 1) as u32;
                    encoder.add_document(document, take_varint(&mut bytes).unwrap_or(0) as u32);
                } else {
                    encoder.add_occurrence((code >> 1) as u32);
                }
            }
            self.read_head(head.run)?;
        }
        encoder.end();
        let word = same.drain(..).next().map(|head| head.word);
        self.same = same;
        Ok(word)
    }
}
