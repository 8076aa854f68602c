//! An index segment, read directly. Lance has no search without scoring, and its own loses rows.

mod files;
mod rows;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use lance_index::scalar::inverted::PostingList;
use lance_table::format::IndexMetadata;
use tokio::sync::OnceCell;

use self::files::Files;
use self::rows::{DEAD, Rows};
use super::analyser::Analyser;
use super::coverage::Covering;
use super::intersection;
use super::pattern::Pattern;
use super::postings::{Postings, Word, Words};
use crate::Result;
use crate::cache::{Key, Weigh};
use crate::error::required;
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

pub struct Counted<'p> {
    /// The index of the pattern that stands for the word.
    pub pattern: usize,
    pub word: Cow<'p, str>,
    pub documents: u64,
}

#[derive(Clone, Copy)]
pub struct Totals {
    pub documents: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy)]
struct Layout {
    /// Absent if we cannot read the segment.
    analyser: Option<Key>,
    has_positions: bool,
}

/// What a version of the table has learnt of a segment. With it, a search for words that are in the
/// cache needs none of the segment's files.
#[derive(Default)]
pub struct Facts {
    layout: OnceCell<Layout>,
    totals_if_clean: OnceCell<Option<Totals>>,
}

pub struct Segment<'a> {
    snapshot: &'a Snapshot,
    covering: &'a Covering,
    files: OnceCell<Arc<Files>>,
    metrics: &'a Metrics,
}

/// The index of a pattern, and a word that it stands for.
type Expanded<'p> = (usize, Cow<'p, str>);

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
        let segment = Self { snapshot, covering, files: OnceCell::new(), metrics };
        let own = segment.layout().await?.analyser;
        Ok(own.is_some_and(|own| analyser.is_none_or(|wanted| wanted.key == own)).then_some(segment))
    }

    async fn files(&self) -> Result<&Files> {
        let Self { snapshot, covering, metrics, .. } = self;
        let open = || async {
            let key = Key::of((snapshot.access, covering.metadata.uuid));
            runtime()?.cache.load(key, metrics, || Files::open(snapshot, &covering.metadata, metrics)).await
        };
        Ok(once(&self.files, open).await?)
    }

    async fn layout(&self) -> Result<Layout> {
        let read = || async {
            let Files { analyser, has_positions, .. } = self.files().await?;
            Ok(Layout { analyser: analyser.as_ref().map(|own| own.key), has_positions: *has_positions })
        };
        once(&self.covering.facts.layout, read).await.copied()
    }

    async fn map_rows(&self) -> Result<Rows> {
        Rows::map(self.snapshot, self.covering, self.files().await?, self.metrics).await
    }

    async fn rows(&self) -> Result<Arc<Rows>> {
        runtime()?.cache.load(self.covering.key, self.metrics, || self.map_rows()).await
    }

    /// `None` unless every document is a live row that the segment covers. Only then do the
    /// frequencies in its dictionary count live rows.
    pub async fn totals_if_clean(&self) -> Result<Option<Totals>> {
        let count = || async {
            let (rows, mut totals) = (self.rows().await?, Totals { documents: 0, tokens: 0 });
            for (id, lengths) in &rows.lengths {
                let deleted = self.snapshot.deleted(*id, self.metrics).await?;
                if deleted.is_some_and(|deleted| deleted.ones().any(|row| lengths.get(row as u32) > 0)) {
                    return Ok(None);
                }
                totals.documents += lengths.documents;
                totals.tokens += lengths.tokens;
            }
            Ok(rows.all_mapped.then_some(totals))
        };
        once(&self.covering.facts.totals_if_clean, count).await.copied()
    }

    /// The same, with the result of `read`.
    pub async fn if_clean<T>(&self, read: impl Future<Output = Result<T>>) -> Result<Option<(Totals, T)>> {
        match self.covering.facts.totals_if_clean.get() {
            Some(None) => Ok(None),
            Some(Some(totals)) => Ok(Some((*totals, read.await?))),
            // Most segments are clean, so the two reads overlap.
            None => {
                let (totals, read) = Box::pin(try_join(self.totals_if_clean(), read)).await?;
                Ok(totals.map(|totals| (totals, read)))
            }
        }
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
            Some(segment) => Ok(segment.map_rows().await?.any_mapped),
            None => Ok(true),
        }
    }

    /// The words of the dictionary that a fuzzy pattern stands for.
    async fn expand(&self, pattern: &Pattern) -> Result<Arc<Expansions>> {
        let walk = || async {
            let partitions = self.files().await?.partitions.iter();
            Ok(Expansions(pattern.words_in(partitions.map(|partition| &partition.dictionary))))
        };
        runtime()?.cache.load(Key::of((self.covering.metadata.uuid, pattern)), self.metrics, walk).await
    }

    /// Each word that the patterns stand for.
    async fn expand_all<'p>(&self, patterns: &'p [Pattern]) -> Result<Vec<Expanded<'p>>> {
        let mut words = Vec::with_capacity(patterns.len());
        for (number, pattern) in patterns.iter().enumerate() {
            if pattern.distance == 0 {
                words.push((number, pattern.text.as_str().into()));
            } else {
                words.extend(self.expand(pattern).await?.0.iter().map(|word| (number, word.clone().into())));
            }
        }
        Ok(words)
    }

    /// Each word that the patterns stand for, with the documents that have it, dead ones included.
    /// It reads no postings.
    pub async fn frequencies<'p>(&self, patterns: &'p [Pattern]) -> Result<Vec<Counted<'p>>> {
        let words = self.expand_all(patterns).await?;
        let counts = self.documents_with_each(&words).await?;
        let counted = words.into_iter().zip(counts);
        Ok(counted.map(|((pattern, word), count)| Counted { pattern, word, documents: count.0 }).collect())
    }

    async fn documents_with_each(&self, words: &[Expanded<'_>]) -> Result<Vec<Arc<Frequency>>> {
        let keys: Vec<_> =
            words.iter().map(|(_, word)| Key::of((self.covering.metadata.uuid, word))).collect();
        let read = |missing: Vec<usize>| async move {
            let words: Vec<_> = missing.iter().map(|index| &*words[*index].1).collect();
            let partitions = self.files().await?.partitions.iter();
            let counts = try_join_all(partitions.map(|partition| partition.frequencies(&words))).await?;
            Ok((0..words.len())
                .map(|word| Frequency(counts.iter().map(|counts| counts[word]).sum()))
                .collect())
        };
        runtime()?.cache.load_all(&keys, self.metrics, read).await
    }

    /// The number of documents that have all of one or more words. It is right only in a clean segment.
    pub async fn count_with_all(&self, words: &[Expanded<'_>]) -> Result<u64> {
        if words.len() == 1 {
            return Ok(self.documents_with_each(words).await?.iter().map(|count| count.0).sum());
        }
        let postings = self.postings(words, false).await?;
        let (mut count, mut lists, mut scratch) = (0, Vec::with_capacity(words.len()), Vec::new());
        for id in &self.covering.fragments {
            tokio::task::consume_budget().await;
            lists.clear();
            lists.extend(postings.iter().map_while(|word| word.0.get(id).map(Arc::as_ref)));
            if lists.len() == words.len() {
                count += required(intersection::count(&mut lists, &mut scratch))? as u64;
            }
        }
        Ok(count)
    }

    pub async fn words(&self, patterns: &[Pattern]) -> Result<SegmentWords> {
        let has_positions = self.layout().await?.has_positions;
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

    async fn postings(&self, words: &[Expanded<'_>], with_positions: bool) -> Result<Vec<Arc<ByFragment>>> {
        let keys: Vec<_> =
            words.iter().map(|(_, word)| Key::of((self.covering.key, word, with_positions))).collect();
        let read = |missing: Vec<usize>| async move {
            let words: Vec<_> = missing.iter().map(|index| &*words[*index].1).collect();
            let reads = self.files().await?.partitions.iter();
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

/// The rare first call is boxed, so that the futures of all later ones stay small.
async fn once<T, F: Future<Output = Result<T>>>(cell: &OnceCell<T>, init: impl FnOnce() -> F) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => Box::pin(cell.get_or_try_init(init)).await,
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
