//! Walks a guide's words, for a wildcard or a vocabulary. Those with one beginning lie side by side there.

use bytes::Bytes;
use fst::{IntoStreamer, Streamer};
use lancet_search::Pattern;
use lancet_search::stored::Scoring;

use super::{Entry, Found, Guide, List, Partition, damaged, each_on_shelf};
use crate::Result;
use crate::base::cancel::checkpoint;
use crate::base::metrics::Metrics;

/// About 2 MiB.
const SHELVES_AT_A_TIME: usize = 1024;
/// The lists of one read have about so many postings, unless one has more.
const POSTINGS_AT_A_TIME: u32 = 1 << 21;

impl Partition {
    fn each_frequent(
        &self,
        beginning: &[u8],
        mut visit: impl FnMut(&[u8], Entry) -> Result<()>,
    ) -> Result<()> {
        let mut words = self.frequent.range().ge(beginning).into_stream();
        while let Some((word, start)) = words.next().filter(|(word, _)| word.starts_with(beginning)) {
            visit(word, self.head.entries.get(start as usize..).and_then(Entry::take).ok_or_else(damaged)?)?;
        }
        Ok(())
    }

    /// Where the shelves start that may have words with this beginning, and where the last one ends.
    fn shelves_with(&self, beginning: &[u8]) -> &[u64] {
        let shelf =
            |word: &[u8]| self.last_words.range().ge(word).into_stream().next().map(|(_, own)| own as usize);
        // No UTF-8 has this byte, so it comes after every such word.
        let last = shelf(&[beginning, &[0xff]].concat());
        let end = last.map_or(usize::MAX, |last| last + 2).min(self.head.shelves.len());
        shelf(beginning).and_then(|first| self.head.shelves.get(first..end)).unwrap_or_default()
    }
}

impl Guide {
    /// Visits a partition's other words with this beginning, each with its documents and its block.
    async fn each_shelved(
        &self,
        partition: &Partition,
        beginning: &[u8],
        mut visit: impl FnMut(&[u8], u32, &dyn Fn() -> Bytes) -> Result<()> + Send,
        metrics: &Metrics,
    ) -> Result<()> {
        let mut bounds = partition.shelves_with(beginning);
        while let run @ [start, .., end] = &bounds[..bounds.len().min(SHELVES_AT_A_TIME + 1)] {
            checkpoint();
            bounds = &bounds[run.len() - 1..];
            let range = Some(*start..*end).filter(|_| run.is_sorted() && start < end).ok_or_else(damaged)?;
            let read = self.folder.read(&self.shelves, &[range]).await?.pop().ok_or_else(damaged)?;
            metrics.bytes_read.add(read.len() as u64);
            for ends in run.windows(2) {
                let shelf =
                    read.get((ends[0] - start) as usize..(ends[1] - start) as usize).ok_or_else(damaged)?;
                let mut outcome = Ok(());
                let is_sound = each_on_shelf(shelf, |word, Entry { documents, .. }, block| {
                    if word.starts_with(beginning) {
                        outcome = visit(word, documents, &|| read.slice_ref(block));
                    }
                    outcome.is_ok()
                });
                is_sound.ok_or_else(damaged).and(outcome)?;
            }
        }
        Ok(())
    }

    /// Visits each partition's words with this beginning, and the number of documents that have each.
    pub async fn each_word(
        &self,
        beginning: &[u8],
        mut visit: impl FnMut(&[u8], u32) -> Result<()> + Send,
        metrics: &Metrics,
    ) -> Result<()> {
        for partition in &self.partitions {
            partition.each_frequent(beginning, |word, entry| visit(word, entry.documents))?;
            self.each_shelved(partition, beginning, |word, documents, _| visit(word, documents), metrics)
                .await?;
        }
        Ok(())
    }

    /// Visits the lists of the words that a wildcard's own text matches, each with its partition.
    pub async fn each_list(
        &self,
        pattern: &Pattern,
        visit: &mut (impl FnMut(usize, &List) -> Result<()> + Send),
        metrics: &Metrics,
    ) -> Result<()> {
        let beginning = &pattern.text.as_bytes()[..pattern.prefix];
        let matches = |word: &[u8]| str::from_utf8(word).is_ok_and(|word| pattern.edits(word).is_some());
        for (number, partition) in self.partitions.iter().enumerate() {
            let mut frequent = Vec::<Found>::new();
            partition.each_frequent(beginning, |word, entry| {
                frequent.extend(matches(word).then_some((entry, None)));
                Ok(())
            })?;
            let (mut words, mut postings) = (Vec::new(), 0_u32);
            for (index, found) in frequent.iter().enumerate() {
                words.push(Some(found));
                postings = postings.saturating_add(found.0.documents);
                if postings >= POSTINGS_AT_A_TIME || index + 1 == frequent.len() {
                    let lists =
                        partition.lists(&self.folder, std::mem::take(&mut words), false, metrics).await?;
                    lists.by_word.iter().flatten().try_for_each(|list| visit(number, list))?;
                    postings = 0;
                }
            }
            let scoring = Scoring { documents: partition.head.documents, tokens: partition.head.tokens };
            let rare = |word: &[u8], documents, block: &dyn Fn() -> Bytes| match matches(word) {
                true => visit(number, &List::Guided { documents, blocks: block(), positions: None, scoring }),
                false => Ok(()),
            };
            self.each_shelved(partition, beginning, rare, metrics).await?;
        }
        Ok(())
    }
}
