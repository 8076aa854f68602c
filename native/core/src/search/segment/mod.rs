//! An index segment, read directly. Lance has no search without scoring, and its own loses rows.

mod files;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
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

/// Reads of posting lists that may be in flight for one segment.
const CONCURRENT_READS: usize = 32;

/// One word's postings in each fragment that has it.
struct ByFragment(HashMap<u32, Arc<Postings>>);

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
        let usable = files
            .analyser
            .as_ref()
            .is_some_and(|own| analyser.is_none_or(|wanted| wanted.settings == own.settings));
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

    /// How many documents have the word, dead ones included. It reads no postings.
    pub async fn frequency(&self, word: &str) -> Result<u64> {
        let read = || async {
            let counts =
                try_join_all(self.files.partitions.iter().map(|partition| partition.frequency(word))).await?;
            Ok(Frequency(counts.into_iter().sum()))
        };
        Ok(runtime()?.cache.load(Key::of((self.covering.metadata.uuid, word)), self.metrics, read).await?.0)
    }

    /// The frequency of every word that the patterns stand for.
    pub async fn frequencies(&self, patterns: &[Pattern]) -> Result<HashMap<String, u64>> {
        let mut reads = Vec::new();
        for pattern in patterns {
            reads.extend(
                self.expand(pattern)
                    .await?
                    .into_iter()
                    .map(|word| async move { self.frequency(&word).await.map(|count| (word, count)) }),
            );
        }
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).try_collect().await
    }

    pub async fn words(&self, patterns: &[Pattern]) -> Result<SegmentWords> {
        let rows = self.rows().await?;
        let mut reads = Vec::new();
        for (number, pattern) in patterns.iter().enumerate() {
            for word in self.expand(pattern).await? {
                let rows = &rows;
                reads.push(async move {
                    let postings = self
                        .postings(rows, &word, pattern.needs_positions && self.files.has_positions)
                        .await?;
                    Result::Ok((number, pattern.edits(&word), word, postings))
                });
            }
        }
        let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
        let mut by_pattern = vec![Vec::new(); patterns.len()];
        for (number, edits, word, postings) in found {
            by_pattern[number].extend(edits.map(|edits| (word.into(), edits, postings)));
        }
        Ok(SegmentWords { rows, by_pattern, has_positions: self.files.has_positions })
    }

    async fn postings(&self, rows: &Rows, word: &str, with_positions: bool) -> Result<Arc<ByFragment>> {
        let decode = || async {
            let reads = self
                .files
                .partitions
                .iter()
                .map(|partition| partition.posting_list(word, with_positions, self.metrics));
            let mut building = HashMap::<u32, Postings>::new();
            for (list, addresses) in try_join_all(reads).await?.iter().zip(&rows.addresses) {
                // Documents of one fragment come in runs, so the map is seldom consulted.
                let mut current: Option<(u32, &mut Postings)> = None;
                for (document, frequency, positions) in list.iter().flat_map(|list| list.iter()) {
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
            let finished = building
                .into_iter()
                .filter_map(|(id, postings)| Some((id, postings.finish(rows.lengths.get(&id)?))));
            Ok(ByFragment(finished.collect()))
        };
        runtime()?.cache.load(Key::of((self.covering.key, word, with_positions)), self.metrics, decode).await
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
