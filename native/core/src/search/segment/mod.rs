//! An index segment, read directly. Lance has no search without scoring, and its own loses rows.

mod files;
mod rows;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use lance_index::scalar::inverted::PostingList;
use lance_table::format::IndexMetadata;

use self::files::Files;
use self::rows::{DEAD, Rows};
use super::analyser::Analyser;
use super::coverage::Covering;
use super::pattern::Pattern;
use super::postings::{Postings, Word, Words};
use crate::Result;
use crate::cache::{Key, Weigh};
use crate::metrics::Metrics;
use crate::runtime::runtime;
use crate::table::{Snapshot, fragment_of};

/// One word's postings in each fragment that has it.
struct ByFragment(BTreeMap<u32, Arc<Postings>>);

impl Weigh for ByFragment {
    fn bytes(&self) -> usize {
        self.0.values().map(|postings| postings.bytes()).sum()
    }
}

struct Expansions(Vec<String>);

impl Weigh for Expansions {
    fn bytes(&self) -> usize {
        self.0.iter().map(|word| size_of::<String>() + word.len()).sum()
    }
}

struct Frequency(u64);

impl Weigh for Frequency {
    fn bytes(&self) -> usize {
        0
    }
}

pub struct Counted {
    /// The index of the pattern that stands for the word.
    pub pattern: usize,
    pub word: String,
    pub documents: u64,
}

pub struct Segment<'a> {
    snapshot: &'a Snapshot,
    covering: &'a Covering,
    files: Arc<Files>,
    metrics: &'a Metrics,
}

/// A word, its edits from the pattern, and its postings.
type Found = (Arc<str>, u8, Arc<ByFragment>);

/// The postings of a corpus's patterns in one segment.
pub struct SegmentWords {
    rows: Arc<Rows>,
    by_pattern: Vec<Vec<Found>>,
    has_positions: bool,
}

impl<'a> Segment<'a> {
    /// `None` if the segment has a layout that we do not know, or another analyser.
    pub async fn open(
        snapshot: &'a Snapshot,
        covering: &'a Covering,
        analyser: Option<&Analyser>,
        metrics: &'a Metrics,
    ) -> Result<Option<Self>> {
        let key = Key::of((snapshot.access, covering.metadata.uuid));
        let files = runtime()?
            .cache
            .load(key, metrics, || Files::open(snapshot, &covering.metadata, metrics))
            .await?;
        let usable =
            files.analyser.as_ref().is_some_and(|own| analyser.is_none_or(|wanted| wanted.key == own.key));
        Ok(usable.then_some(Self { snapshot, covering, files, metrics }))
    }

    async fn rows(&self) -> Result<Arc<Rows>> {
        let map = || Rows::map(self.snapshot, self.covering, &self.files, self.metrics);
        runtime()?.cache.load(self.covering.key, self.metrics, map).await
    }

    /// Documents and tokens, if every document is a live row that the segment covers. Only then do
    /// the frequencies in its dictionary count live rows.
    pub async fn totals_if_clean(&self) -> Result<Option<(u64, u64)>> {
        let rows = self.rows().await?;
        for (id, lengths) in &rows.lengths {
            let deleted = self.snapshot.deleted(*id, self.metrics).await?;
            if deleted.is_some_and(|deleted| deleted.ones().any(|row| lengths.get(row as u32) > 0)) {
                return Ok(None);
            }
        }
        Ok(rows.all_mapped.then(|| {
            rows.lengths.values().fold((0, 0), |(documents, tokens), lengths| {
                (documents + lengths.documents, tokens + lengths.tokens)
            })
        }))
    }

    /// Whether a segment has no dead postings.
    pub async fn is_clean(snapshot: &Snapshot, metadata: &IndexMetadata, metrics: &Metrics) -> Result<bool> {
        let covering = Covering::new(snapshot, metadata.clone()).await?;
        match Segment::open(snapshot, &covering, None, metrics).await? {
            Some(segment) => Ok(segment.totals_if_clean().await?.is_some()),
            None => Ok(false),
        }
    }

    /// Whether a segment has postings for live rows of `fragments`, which it does not cover.
    pub async fn holds_rows_of(
        snapshot: &Snapshot,
        metadata: &IndexMetadata,
        fragments: &[u32],
        metrics: &Metrics,
    ) -> Result<bool> {
        let metadata =
            IndexMetadata { fragment_bitmap: Some(fragments.iter().collect()), ..metadata.clone() };
        let covering = Covering::new(snapshot, metadata).await?;
        match Segment::open(snapshot, &covering, None, metrics).await? {
            Some(segment) => Ok(Rows::map(snapshot, &covering, &segment.files, metrics).await?.any_mapped),
            None => Ok(true),
        }
    }

    /// The words of the dictionary that a pattern stands for.
    pub async fn expand(&self, pattern: &Pattern) -> Result<Vec<String>> {
        if pattern.distance == 0 {
            return Ok(vec![pattern.text.clone()]);
        }
        let walk = || async {
            Ok(Expansions(
                pattern.words_in(self.files.partitions.iter().map(|partition| &partition.dictionary)),
            ))
        };
        let key = Key::of((self.covering.metadata.uuid, pattern));
        Ok(runtime()?.cache.load(key, self.metrics, walk).await?.0.clone())
    }

    /// Each word that the patterns stand for, with the index of its pattern.
    async fn expand_all(&self, patterns: &[Pattern]) -> Result<Vec<(usize, String)>> {
        let mut words = Vec::with_capacity(patterns.len());
        for (number, pattern) in patterns.iter().enumerate() {
            words.extend(self.expand(pattern).await?.into_iter().map(|word| (number, word)));
        }
        Ok(words)
    }

    /// Each word that the patterns stand for, with the documents that have it, dead ones included.
    /// It reads no postings.
    pub async fn frequencies(&self, patterns: &[Pattern]) -> Result<Vec<Counted>> {
        let words = &self.expand_all(patterns).await?;
        let keys: Vec<_> =
            words.iter().map(|(_, word)| Key::of((self.covering.metadata.uuid, word))).collect();
        let read = |missing: Vec<usize>| async move {
            let words: Vec<_> = missing.iter().map(|index| words[*index].1.as_str()).collect();
            let counts =
                try_join_all(self.files.partitions.iter().map(|partition| partition.frequencies(&words)))
                    .await?;
            Ok((0..words.len())
                .map(|word| Frequency(counts.iter().map(|counts| counts[word]).sum()))
                .collect())
        };
        let counts = runtime()?.cache.load_all(&keys, self.metrics, read).await?;
        let counted = words.iter().zip(counts);
        Ok(counted
            .map(|((pattern, word), count)| Counted {
                pattern: *pattern,
                word: word.clone(),
                documents: count.0,
            })
            .collect())
    }

    pub async fn words(&self, patterns: &[Pattern]) -> Result<SegmentWords> {
        let has_positions = self.files.has_positions;
        let (placed, plain): (Vec<_>, Vec<_>) = (self.expand_all(patterns).await?.into_iter())
            .partition(|(number, _)| has_positions && patterns[*number].needs_positions);
        let (rows, of_placed, of_plain) =
            futures::try_join!(self.rows(), self.postings(&placed, true), self.postings(&plain, false))?;
        let mut by_pattern = vec![Vec::new(); patterns.len()];
        for ((number, word), postings) in
            placed.into_iter().chain(plain).zip(of_placed.into_iter().chain(of_plain))
        {
            by_pattern[number]
                .extend(patterns[number].edits(&word).map(|edits| (word.into(), edits, postings)));
        }
        Ok(SegmentWords { rows, by_pattern, has_positions })
    }

    async fn postings(
        &self,
        words: &[(usize, String)],
        with_positions: bool,
    ) -> Result<Vec<Arc<ByFragment>>> {
        let keys: Vec<_> =
            words.iter().map(|(_, word)| Key::of((self.covering.key, word, with_positions))).collect();
        let read = |missing: Vec<usize>| async move {
            let words: Vec<_> = missing.iter().map(|index| words[*index].1.as_str()).collect();
            let reads = self.files.partitions.iter();
            let lists = try_join_all(
                reads.map(|partition| partition.posting_lists(&words, with_positions, self.metrics)),
            );
            let (rows, lists) = futures::try_join!(self.rows(), lists)?;
            let mut decoded = Vec::with_capacity(words.len());
            for word in 0..words.len() {
                tokio::task::consume_budget().await;
                decoded.push(ByFragment::decode(lists.iter().map(|lists| lists[word].as_ref()), &rows));
            }
            Ok(decoded)
        };
        runtime()?.cache.load_all(&keys, self.metrics, read).await
    }
}

impl ByFragment {
    /// `lists` has the word's list in each partition.
    fn decode<'a>(lists: impl Iterator<Item = Option<&'a PostingList>>, rows: &Rows) -> Self {
        let mut building = BTreeMap::<u32, Postings>::new();
        for (list, addresses) in lists.zip(&rows.addresses) {
            let Some(list) = list else { continue };
            // Documents of one fragment come in runs, so the map is seldom consulted.
            let mut current: Option<(u32, &mut Postings)> = None;
            for (document, frequency, positions) in list.iter() {
                let address = addresses.get(document as usize).copied().unwrap_or(DEAD);
                if address == DEAD {
                    continue;
                }
                let fragment = fragment_of(address);
                let postings = match current {
                    Some((id, postings)) if id == fragment => postings,
                    _ => building.entry(fragment).or_default(),
                };
                postings.push(address as u32, frequency, positions);
                current = Some((fragment, postings));
            }
        }
        let finished = building.into_iter();
        Self(
            finished
                .filter_map(|(id, postings)| Some((id, postings.finish(rows.lengths.get(&id)?))))
                .collect(),
        )
    }
}

impl SegmentWords {
    /// `None` if the segment cannot be trusted for this fragment.
    pub fn in_fragment(&self, fragment: u32) -> Option<Words> {
        let lengths = self.rows.lengths.get(&fragment)?.clone();
        let word = |(text, edits, postings): &Found| {
            Some(Word { text: text.clone(), edits: *edits, postings: postings.0.get(&fragment)?.clone() })
        };
        let by_pattern =
            self.by_pattern.iter().map(|words| words.iter().filter_map(word).collect()).collect();
        Some(Words { lengths, by_pattern, has_positions: self.has_positions })
    }
}
