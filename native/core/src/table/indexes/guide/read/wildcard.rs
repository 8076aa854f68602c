//! Finds a wildcard's lists by a guide. Words with one beginning lie side by side there.

use fst::automaton::{Automaton, Str};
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

fn matches(pattern: &Pattern, word: &[u8]) -> bool {
    word.starts_with(&pattern.text.as_bytes()[..pattern.prefix])
        && str::from_utf8(word).is_ok_and(|word| pattern.edits(word).is_some())
}

impl Partition {
    fn frequent_words(&self, pattern: &Pattern) -> Result<Vec<Found>> {
        let mut words =
            self.frequent.search(Str::new(&pattern.text[..pattern.prefix]).starts_with()).into_stream();
        let mut found = Vec::new();
        while let Some((word, start)) = words.next() {
            if matches(pattern, word) {
                found.push((
                    self.head.entries.get(start as usize..).and_then(Entry::take).ok_or_else(damaged)?,
                    None,
                ));
            }
        }
        Ok(found)
    }

    /// Where the shelves start that may have words with this beginning, and where the last one ends.
    fn shelves_with(&self, beginning: &str) -> &[u64] {
        let shelf =
            |word: &[u8]| self.last_words.range().ge(word).into_stream().next().map(|(_, own)| own as usize);
        // No UTF-8 has this byte, so it comes after every such word.
        let last = shelf(&[beginning.as_bytes(), &[0xff]].concat());
        let end = last.map_or(usize::MAX, |last| last + 2).min(self.head.shelves.len());
        shelf(beginning.as_bytes()).and_then(|first| self.head.shelves.get(first..end)).unwrap_or_default()
    }
}

impl Guide {
    /// Visits the lists of the words that a wildcard's own text matches, each with its partition.
    pub async fn each_list(
        &self,
        pattern: &Pattern,
        visit: &mut (impl FnMut(usize, &List) -> Result<()> + Send),
        metrics: &Metrics,
    ) -> Result<()> {
        for (number, partition) in self.partitions.iter().enumerate() {
            let frequent = partition.frequent_words(pattern)?;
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
            let mut bounds = partition.shelves_with(&pattern.text[..pattern.prefix]);
            while let run @ [start, .., end] = &bounds[..bounds.len().min(SHELVES_AT_A_TIME + 1)] {
                checkpoint();
                bounds = &bounds[run.len() - 1..];
                let range =
                    Some(*start..*end).filter(|_| run.is_sorted() && start < end).ok_or_else(damaged)?;
                let read = self.folder.read(&self.shelves, &[range]).await?.pop().ok_or_else(damaged)?;
                metrics.bytes_read.add(read.len() as u64);
                for ends in run.windows(2) {
                    let shelf = read
                        .get((ends[0] - start) as usize..(ends[1] - start) as usize)
                        .ok_or_else(damaged)?;
                    let mut outcome = Ok(());
                    let is_sound = each_on_shelf(shelf, |word, Entry { documents, .. }, block| {
                        if matches(pattern, word) {
                            let blocks = read.slice_ref(block);
                            outcome =
                                visit(number, &List::Guided { documents, blocks, positions: None, scoring });
                        }
                        outcome.is_ok()
                    });
                    is_sound.ok_or_else(damaged).and(outcome)?;
                }
            }
        }
        Ok(())
    }
}
