//! Reads a full-text segment: by its guide if it has a sound one, and else through Lance.

use std::sync::Arc;

use futures::future::try_join_all;
use lance_index::scalar::inverted::INVERT_LIST_FILE;
use lance_table::format::IndexMetadata;
use lancet_search::Pattern;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::TextOptions;
use super::files::Files;
use super::guide::{Guide, HEAD_FILE, Located};
use super::list::{List, Lists};
use crate::Result;
use crate::base::cache::{Key, Weigh, once};
use crate::base::memory::{Reservation, is_short};
use crate::base::metrics::Metrics;
use crate::base::runtime::{overlapped, runtime};
use crate::table::Snapshot;

/// A document's id and length as Lance reads them.
const DOCUMENT_BYTES: usize = 12;

/// Absent if the guide is of no use. The cache then spares later searches the attempt.
struct Opened(Option<Guide>);

impl Weigh for Opened {
    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Guide::bytes)
    }
}

/// Takes a segment's documents.
pub trait DocumentSink {
    /// The next partition's, each with its row id and number of tokens.
    fn add_partition(&mut self, documents: impl Iterator<Item = (u64, u32)>);
}

pub struct TextReader<'a> {
    snapshot: &'a Snapshot,
    segment: &'a IndexMetadata,
    metrics: &'a Metrics,
    guide: OnceCell<Arc<Opened>>,
    files: OnceCell<Arc<Files>>,
}

fn head_bytes(segment: &IndexMetadata) -> Option<u64> {
    segment.files.iter().flatten().find(|file| file.path == HEAD_FILE).map(|file| file.size_bytes)
}

pub fn has_guide(segment: &IndexMetadata) -> bool {
    head_bytes(segment).is_some()
}

/// What is read of a full-text segment before any postings are, if the manifest tells.
pub fn opening_bytes(segment: &IndexMetadata) -> Option<u64> {
    let others = segment.files.as_ref()?.iter().filter(|file| !file.path.ends_with(INVERT_LIST_FILE));
    Some(head_bytes(segment).unwrap_or_else(|| others.map(|file| file.size_bytes).sum()))
}

impl<'a> TextReader<'a> {
    pub fn new(snapshot: &'a Snapshot, segment: &'a IndexMetadata, metrics: &'a Metrics) -> Self {
        Self { snapshot, segment, metrics, guide: OnceCell::new(), files: OnceCell::new() }
    }

    fn key(&self) -> Key {
        Key::of((self.snapshot.access, self.segment.uuid))
    }

    /// Lance's reader can give the same, or else names the file that is at fault.
    fn unless_failed<T>(&self, guided: Result<T>) -> Result<Option<T>> {
        match guided {
            Err(error) if !is_short(&error) => {
                log::warn!("_indices/{} is read the slow way: {error}", self.segment.uuid);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    async fn guide(&self) -> Result<Option<&Guide>> {
        if !has_guide(self.segment) {
            return Ok(None);
        }
        let open = || async {
            self.unless_failed(Guide::open(self.snapshot, self.segment, self.metrics).await).map(Opened)
        };
        let load = || async { runtime()?.cache.load(self.key(), self.metrics, open).await };
        Ok(once(&self.guide, load).await?.0.as_ref())
    }

    async fn files(&self) -> Result<&Files> {
        let open = || Files::open(self.snapshot, self.segment, self.metrics);
        Ok(once(&self.files, || async { runtime()?.cache.load(self.key(), self.metrics, open).await })
            .await?)
    }

    /// `None` for a layout that we do not know.
    pub async fn options(&self) -> Result<Option<&TextOptions>> {
        match self.guide().await? {
            Some(guide) => Ok(Some(&guide.options)),
            None => Ok(self.files().await?.options.as_ref()),
        }
    }

    /// All the words of each partition.
    pub async fn dictionaries(&self) -> Result<impl Iterator<Item = &fst::Map<Vec<u8>>>> {
        Ok(self.files().await?.partitions.iter().map(|partition| &partition.dictionary))
    }

    /// Returns the fragments whose postings Lance marked as stale and did not remove.
    pub async fn documents(&self, into: &mut impl DocumentSink) -> Result<RoaringBitmap> {
        if let Some(guide) = self.guide().await? {
            guide.documents().for_each(|documents| into.add_partition(documents));
            return Ok(RoaringBitmap::new());
        }
        let files = self.files().await?;
        let count: usize = files.partitions.iter().map(|partition| partition.document_count()).sum();
        let _held = Reservation::new(DOCUMENT_BYTES * count, "the rows of an index segment")?;
        for (ids, tokens) in
            try_join_all(files.partitions.iter().map(|partition| partition.documents(self.metrics))).await?
        {
            into.add_partition(ids.values().iter().copied().zip(tokens.values().iter().copied()));
        }
        Ok(files.retired.clone())
    }

    pub async fn locate(&self, words: &[impl AsRef<str> + Sync]) -> Result<Vec<Arc<Located>>> {
        let keys: Vec<_> = words.iter().map(|word| Key::of((self.segment.uuid, word.as_ref()))).collect();
        let read = |missing: Vec<usize>| async move {
            let words: Vec<_> = missing.iter().map(|index| words[*index].as_ref()).collect();
            if let Some(guide) = self.guide().await?
                && let Some(located) = self.unless_failed(guide.locate(&words, self.metrics).await)?
            {
                return Ok(located);
            }
            Box::pin(self.locate_by_lance(&words)).await
        };
        runtime()?.cache.load_all(&keys, self.metrics, read).await
    }

    async fn locate_by_lance(&self, words: &[&str]) -> Result<Vec<Located>> {
        let partitions = self.files().await?.partitions.iter();
        let counts = overlapped(partitions.map(|partition| partition.frequencies(words)).collect()).await?;
        Ok((0..words.len())
            .map(|word| Located::unguided(counts.iter().map(|counts| counts[word]).sum()))
            .collect())
    }

    /// Visits the words with this beginning, each with its documents in one partition. `None` without a sound
    /// guide, and what it visited is then void.
    pub async fn each_word(
        &self,
        beginning: &[u8],
        visit: impl FnMut(&[u8], u32) -> Result<()> + Send,
    ) -> Result<Option<()>> {
        let Some(guide) = self.guide().await? else { return Ok(None) };
        self.unless_failed(guide.each_word(beginning, visit, self.metrics).await)
    }

    /// Visits the lists of a wildcard's words, each with its partition. One may come twice.
    pub async fn each_list(
        &self,
        pattern: &Pattern,
        mut visit: impl FnMut(usize, &List) -> Result<()> + Send,
    ) -> Result<()> {
        const WORDS_AT_A_TIME: usize = 1024;
        let mut words: Vec<_> = pattern.others.iter().map(|form| form.text.clone()).collect();
        let guided = match self.guide().await? {
            Some(guide) => self.unless_failed(guide.each_list(pattern, &mut visit, self.metrics).await)?,
            None => None,
        };
        if guided.is_none() {
            words = pattern.words_in(self.dictionaries().await?);
        }
        let _held =
            Reservation::new(words.iter().map(|word| 32 + word.len()).sum(), "the words of a wildcard")?;
        for words in words.chunks(WORDS_AT_A_TIME) {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            for (partition, lists) in self.lists(&words, false).await?.iter().enumerate() {
                lists.by_word.iter().flatten().try_for_each(|list| visit(partition, list))?;
            }
        }
        Ok(())
    }

    /// For each partition.
    pub async fn lists(&self, words: &[&str], with_positions: bool) -> Result<Vec<Lists>> {
        if let Some(guide) = self.guide().await? {
            let located = self.locate(words).await?;
            if let Some(Some(lists)) =
                self.unless_failed(guide.lists(&located, with_positions, self.metrics).await)?
            {
                return Ok(lists);
            }
        }
        let reads = self.files().await?.partitions.iter();
        overlapped(
            reads.map(|partition| partition.posting_lists(words, with_positions, self.metrics)).collect(),
        )
        .await
    }
}
