//! Which rows an index's segments answer for, and a full-text segment's postings by fragment.
//!
//! Those are read directly, since Lance has no search without scoring, and its own loses rows.

mod coverage;
mod expansion;
mod postings;
mod rows;
mod trust;
mod wildcard;

use std::borrow::Cow;
use std::sync::Arc;

use futures::future::try_join;
use lance_table::format::IndexMetadata;
use lancet_search::Pattern;
use lancet_search::postings::{Word, Words, intersection};
use tokio::sync::OnceCell;

pub use self::coverage::{Coverage, Covering, Source, percent};
use self::expansion::{Expanded, Pair};
use self::postings::ByFragment;
use self::rows::Rows;
pub use self::trust::{covered, predates_sound_coverage, trusted_segments};
use self::wildcard::Marked;
use crate::Result;
use crate::analysis::Analyser;
use crate::base::cache::{Key, once};
use crate::base::memory::Reservation;
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::table::Snapshot;
use crate::table::indexes::TextReader;

/// One read asks for no more words, so that memory is reserved as they come.
const WORDS_AT_A_TIME: usize = 4096;

/// The words that some patterns stand for, and how many documents have each, dead ones included.
pub struct Counted<'p> {
    expanded: Expanded<'p>,
    documents: Vec<u64>,
}

impl<'p> Counted<'p> {
    pub fn words(self) -> impl Iterator<Item = (Cow<'p, str>, u64)> {
        self.expanded.words.into_iter().zip(self.documents)
    }

    /// For each word of each pattern, the pattern's index and the word's documents.
    pub fn by_pattern(&self) -> impl Iterator<Item = (usize, u64)> {
        self.expanded.pairs.iter().map(|pair| (pair.pattern as usize, self.documents[pair.word as usize]))
    }
}

#[derive(Clone, Copy)]
pub struct Totals {
    pub documents: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy)]
struct Traits {
    /// Absent if we cannot read the segment.
    analyser: Option<Key>,
    has_positions: bool,
}

/// What a version of the table has learnt of a segment. With it, a search for words that are in the
/// cache needs none of the segment's files.
#[derive(Default)]
pub struct Facts {
    traits: OnceCell<Traits>,
    totals_if_clean: OnceCell<Option<Totals>>,
}

pub struct Segment<'a> {
    snapshot: &'a Snapshot,
    covering: &'a Covering,
    reader: TextReader<'a>,
    rows: OnceCell<Arc<Rows>>,
    metrics: &'a Metrics,
}

/// The postings of a corpus's patterns in one segment.
pub struct SegmentWords {
    rows: Arc<Rows>,
    words: Vec<(Arc<str>, Arc<ByFragment>)>,
    pairs: Vec<Pair>,
    wildcards: Vec<(usize, Arc<Marked>)>,
    patterns: usize,
    has_positions: bool,
    _held: [Reservation; 2],
}

impl<'a> Segment<'a> {
    /// `None` if the segment has a layout that we do not know, or another analyser.
    pub async fn open(
        snapshot: &'a Snapshot,
        covering: &'a Covering,
        analyser: Option<&Analyser>,
        metrics: &'a Metrics,
    ) -> Result<Option<Self>> {
        let reader = TextReader::new(snapshot, &covering.metadata, metrics);
        let segment = Self { snapshot, covering, reader, rows: OnceCell::new(), metrics };
        let own = segment.traits().await?.analyser;
        Ok(own.is_some_and(|own| analyser.is_none_or(|wanted| wanted.key == own)).then_some(segment))
    }

    async fn traits(&self) -> Result<Traits> {
        let read = || async {
            let options = self.reader.options().await?;
            let analyser = options.and_then(|options| Analyser::of(options).ok()).map(|own| own.key);
            Ok(Traits { analyser, has_positions: options.is_some_and(|options| options.has_positions()) })
        };
        once(&self.covering.facts.traits, read).await.copied()
    }

    async fn map_rows(&self) -> Result<Rows> {
        Rows::map(self.snapshot, self.covering, &self.reader, self.metrics).await
    }

    async fn rows(&self) -> Result<&Arc<Rows>> {
        let load =
            || async { runtime()?.cache.load(self.covering.key, self.metrics, || self.map_rows()).await };
        once(&self.rows, load).await
    }

    /// `None` unless every document is a live row that the segment covers. Only then do the
    /// frequencies in its dictionary count live rows.
    pub async fn totals_if_clean(&self) -> Result<Option<Totals>> {
        let count = || async {
            let (rows, mut totals) = (self.rows().await?, Totals { documents: 0, tokens: 0 });
            for (id, lengths) in &rows.layout.lengths {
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

    /// As [`TextReader::each_word`], if the segment is clean.
    pub async fn each_word(
        &self,
        beginning: &[u8],
        visit: impl FnMut(&[u8], u32) -> Result<()> + Send,
    ) -> Result<Option<Totals>> {
        let Some(totals) = self.totals_if_clean().await? else { return Ok(None) };
        Ok(self.reader.each_word(beginning, visit).await?.map(|()| totals))
    }

    /// It reads no postings, and leaves out wildcards.
    pub async fn frequencies<'p>(&self, patterns: &'p [Pattern]) -> Result<Counted<'p>> {
        let expanded = self.expand(patterns, |_| true).await?;
        Ok(Counted { documents: self.documents_with_each(&expanded.words).await?, expanded })
    }

    async fn documents_with_each(&self, words: &[Cow<'_, str>]) -> Result<Vec<u64>> {
        let mut documents = Vec::with_capacity(words.len());
        for words in words.chunks(WORDS_AT_A_TIME) {
            documents.extend(self.reader.locate(words).await?.iter().map(|word| word.documents));
        }
        Ok(documents)
    }

    /// The number of documents that have all of one or more listed patterns. It is right only in a clean
    /// segment, and absent if that has another form of one.
    pub async fn count_with_all(&self, patterns: &[&Pattern]) -> Result<Option<u64>> {
        let others: Vec<_> =
            patterns.iter().flat_map(|pattern| pattern.forms().skip(1)).map(Cow::from).collect();
        if !others.is_empty()
            && Box::pin(self.documents_with_each(&others)).await?.iter().any(|documents| *documents > 0)
        {
            return Ok(None);
        }
        let words: &Vec<_> = &patterns.iter().map(|pattern| Cow::from(&pattern.text)).collect();
        if words.len() == 1 {
            return Ok(Some(self.documents_with_each(words).await?.iter().sum()));
        }
        let postings = self.postings(words, false).await?;
        let (mut count, mut lists) = (0, Vec::with_capacity(words.len()));
        for id in &self.covering.fragments {
            tokio::task::consume_budget().await;
            lists.clear();
            lists.extend(postings.iter().map_while(|word| word.get(*id).map(Arc::as_ref)));
            if lists.len() == words.len() {
                count += intersection::count(&mut lists) as u64;
            }
        }
        Ok(Some(count))
    }

    /// Only the patterns that are `wanted`, by their indexes, get their words.
    pub async fn words(&self, patterns: &[Pattern], wanted: impl Fn(usize) -> bool) -> Result<SegmentWords> {
        let has_positions = self.traits().await?.has_positions;
        let is_placed = |number: usize| has_positions && patterns[number].needs_positions;
        let placed = self.expand(patterns, |number| wanted(number) && is_placed(number)).await?;
        let plain = self.expand(patterns, |number| wanted(number) && !is_placed(number)).await?;
        let (rows, of_placed, of_plain) = futures::try_join!(
            self.rows(),
            self.postings(&placed.words, true),
            self.postings(&plain.words, false)
        )?;
        let (mut pairs, first_placed) = (plain.pairs, plain.words.len() as u32);
        pairs.extend(placed.pairs.iter().map(|pair| Pair { word: first_placed + pair.word, ..*pair }));
        let texts = plain.words.into_iter().chain(placed.words).map(Arc::from);
        let words = texts.zip(of_plain.into_iter().chain(of_placed)).collect();
        let mut wildcards = Vec::new();
        for number in (0..patterns.len()).filter(|number| patterns[*number].is_wildcard() && wanted(*number))
        {
            wildcards.push((number, Box::pin(self.marked(&patterns[number])).await?));
        }
        let (rows, _held) = (rows.clone(), [plain.held, placed.held]);
        Ok(SegmentWords { rows, words, pairs, wildcards, patterns: patterns.len(), has_positions, _held })
    }
}

impl SegmentWords {
    /// `None` if the segment cannot be trusted for this fragment.
    pub fn in_fragment(&self, fragment: u32) -> Option<Words> {
        let lengths = self.rows.layout.lengths.get(&fragment)?.clone();
        let mut by_pattern = vec![Vec::new(); self.patterns];
        for pairs in self.pairs.chunk_by(|one, other| one.pattern == other.pattern) {
            let word = |pair: &Pair| {
                let (text, postings) = &self.words[pair.word as usize];
                let postings = postings.get(fragment)?.clone();
                Some(Word { text: text.clone(), edits: pair.edits, postings })
            };
            let words = &mut by_pattern[pairs[0].pattern as usize];
            words.reserve_exact(usize::from(pairs.len() == 1));
            words.extend(pairs.iter().filter_map(word));
        }
        let marked = |(pattern, rows): &(usize, Arc<Marked>)| Some((*pattern, rows.get(fragment)?.clone()));
        let wildcards = self.wildcards.iter().filter_map(marked).collect();
        Some(Words { lengths, by_pattern, wildcards, has_positions: self.has_positions })
    }
}
