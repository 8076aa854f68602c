//! A scan's searches on one version of a table: their statistics, and their postings for each slice of a fragment.

mod groups;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use lancet_search::postings::Words;
use lancet_search::statistics::Counts;
use lancet_search::{Matcher, Pattern, Term, Weights};
use tokio::sync::OnceCell;

use super::calls::Searches;
use super::source::source_of;
use super::{SliceSearch, statistics, text};
use crate::Result;
use crate::base::cancel::checkpoint;
use crate::base::runtime::overlapped;
use crate::proto::{FtsGlobalStatistics, LocalStatistics, ScanPart, Slice};
use crate::segment::{Counted, Segment, SegmentWords, Source};
use crate::table::{Fetcher, live_rows};

/// One task's view of some searches. It opens only the segments that its slices need.
pub struct Searcher {
    pub searches: Arc<Searches>,
    pub sources: Vec<Arc<Source>>,
    pub(super) fetcher: Fetcher,
    pub(super) weights: Option<Arc<Weights>>,
    /// For each corpus and segment. `None` inside means that the segment is unusable.
    opened: Vec<Vec<OnceCell<Option<SegmentWords>>>>,
    /// For each corpus, the patterns whose postings are read from segments. Empty for all.
    wanted: Vec<FixedBitSet>,
}

fn unopened(sources: &[Arc<Source>]) -> Vec<Vec<OnceCell<Option<SegmentWords>>>> {
    sources.iter().map(|source| source.coverage.segments.iter().map(|_| OnceCell::new()).collect()).collect()
}

impl Searcher {
    pub async fn new(searches: Searches, fetcher: Fetcher) -> Result<Self> {
        let mut sources = Vec::new();
        for corpus in &searches.corpora {
            sources.push(source_of(&fetcher.snapshot, corpus).await?);
        }
        let (searches, opened) = (Arc::new(searches), unopened(&sources));
        Ok(Self { searches, sources, fetcher, weights: None, opened, wanted: Vec::new() })
    }

    /// Scores by these statistics from now on.
    pub fn adopt(&mut self, statistics: &FtsGlobalStatistics) -> Result<()> {
        statistics::check_snapshot(statistics, self.fetcher.snapshot.version(), &self.identities())?;
        self.weights = Some(Arc::new(statistics::read(statistics, &self.searches)?));
        Ok(())
    }

    /// Counts `parts`, which must be the whole table, and scores by those statistics from now on.
    pub async fn count_all(&mut self, parts: &[ScanPart]) -> Result<()> {
        let mut shares = Vec::with_capacity(parts.len());
        for parts in parts.chunks(if self.has_many_terms() { 1 } else { usize::MAX }) {
            shares
                .extend(overlapped(parts.iter().map(|part| self.statistics(&part.slices)).collect()).await?);
        }
        self.adopt(&self.combine(shares))
    }

    /// Adds up the statistics of all parts of the table.
    pub fn combine(&self, shares: Vec<LocalStatistics>) -> FtsGlobalStatistics {
        statistics::combine(&self.searches, self.fetcher.snapshot.version(), &self.identities(), shares)
    }

    fn identities(&self) -> Vec<statistics::Identity> {
        let identity = |source: &Arc<Source>| statistics::Identity {
            index_name: source.coverage.index_name.clone().unwrap_or_default(),
            column: source.column.to_string(),
            segments: source.coverage.uuids(),
        };
        self.sources.iter().map(identity).collect()
    }

    async fn segment(&self, corpus: usize, number: usize) -> Result<Option<Segment<'_>>> {
        let covering = &self.sources[corpus].coverage.segments[number];
        Segment::open(
            &self.fetcher.snapshot,
            covering,
            Some(&self.searches.corpora[corpus].analyser),
            &self.fetcher.metrics,
        )
        .await
    }

    async fn segment_words(&self, corpus: usize, number: usize) -> Result<Option<&SegmentWords>> {
        let open = || {
            Box::pin(async {
                let Some(segment) = self.segment(corpus, number).await? else { return Result::Ok(None) };
                self.fetcher.metrics.segments_searched.add(1);
                let wanted = |pattern| self.wanted.get(corpus).is_none_or(|wanted| wanted.contains(pattern));
                segment.words(&self.searches.corpora[corpus].patterns, wanted).await.map(Some)
            })
        };
        Ok(self.opened[corpus][number].get_or_try_init(open).await?.as_ref())
    }

    /// Reads the postings and the deletions of `slices` side by side, and not as each is needed.
    pub async fn read_ahead(&self, slices: &[Slice]) -> Result<()> {
        let mut reads = Vec::new();
        for (corpus, source) in self.sources.iter().enumerate() {
            let segments: BTreeSet<_> =
                slices.iter().filter_map(|slice| source.coverage.segment_of(slice.fragment)).collect();
            reads.extend(segments.into_iter().map(|number| self.segment_words(corpus, number)));
        }
        futures::try_join!(overlapped(reads), self.fetcher.snapshot.read_deletions(slices)).map(drop)
    }

    /// And whether they are a segment's.
    async fn words(&self, corpus: usize, slice: Slice) -> Result<(Words, bool)> {
        let (source, wanted) = (&self.sources[corpus], &self.searches.corpora[corpus]);
        let mut indexed = None;
        if let Some(number) = source.coverage.segment_of(slice.fragment) {
            let words = self.segment_words(corpus, number).await?;
            indexed = words.and_then(|words| words.in_fragment(slice.fragment));
        }
        let is_indexed = indexed.is_some();
        let mut words = match indexed {
            Some(words) => words,
            None => Box::pin(text::words(&self.fetcher, &source.column, wanted, slice)).await?,
        };
        if let Some(weights) = &self.weights {
            weights.apply_caps(corpus, &mut words);
        }
        Ok((words, is_indexed))
    }

    pub async fn slice(&self, slice: Slice) -> Result<SliceSearch<'_>> {
        let (mut corpora, mut all_indexed) = (Vec::with_capacity(self.sources.len()), true);
        for corpus in 0..self.sources.len() {
            let (words, is_indexed) = self.words(corpus, slice).await?;
            corpora.push(words);
            all_indexed &= is_indexed;
        }
        Ok(SliceSearch::new(self, slice, Matcher::new(corpora), all_indexed))
    }

    /// The segment that covers `slices` and nothing else.
    pub async fn whole_segment(&self, corpus: usize, slices: &[Slice]) -> Result<Option<Segment<'_>>> {
        let coverage = &self.sources[corpus].coverage;
        let Some(number) = slices.first().and_then(|slice| coverage.segment_of(slice.fragment)) else {
            return Ok(None);
        };
        let fragments = &coverage.segments[number].fragments;
        let is_whole = |(id, slice): (&u32, &Slice)| {
            let size = self.fetcher.snapshot.size(*id);
            size.is_ok_and(|size| *slice == Slice { fragment: *id, start: 0, end: size.rows })
        };
        if fragments.len() != slices.len() || !fragments.iter().zip(slices).all(is_whole) {
            return Ok(None);
        }
        self.segment(corpus, number).await
    }

    /// The counts of a segment's dictionary, if its documents are exactly the live rows of `slices`.
    async fn dictionary_counts(&self, corpus: usize, slices: &[Slice]) -> Result<Option<Counts>> {
        let Some(segment) = self.whole_segment(corpus, slices).await? else { return Ok(None) };
        let counts = segment.if_clean(segment.frequencies(&self.searches.corpora[corpus].patterns)).await?;
        Ok(counts.map(|(totals, words)| Counts {
            documents: totals.documents,
            tokens: totals.tokens,
            frequencies: words.words().map(|(word, documents)| (word.into(), documents)).collect(),
        }))
    }

    /// Whether each segment holds the live rows of the fragments that it covers, and nothing else.
    pub async fn is_clean(&self, slices: &[Slice]) -> Result<bool> {
        for (corpus, source) in self.sources.iter().enumerate() {
            let segments: BTreeSet<_> =
                slices.iter().map(|slice| source.coverage.segment_of(slice.fragment)).collect();
            for number in segments {
                let Some(number) = number else { return Ok(false) };
                let Some(segment) = self.segment(corpus, number).await? else { return Ok(false) };
                if segment.totals_if_clean().await?.is_none() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The number of live rows in `slices` that match one call.
    pub async fn count(&self, call: usize, slices: &[Slice]) -> Result<u64> {
        if let Some(count) = self.count_in_segment(call, slices).await? {
            return Ok(count);
        }
        self.read_ahead(slices).await?;
        let mut count = 0;
        for slice in slices {
            tokio::task::consume_budget().await;
            count += self.slice(*slice).await?.count(call, &live_rows(&self.fetcher, *slice).await?).await?;
        }
        Ok(count)
    }

    /// The count of a search that needs all of some exact terms, if `slices` are one clean segment.
    async fn count_in_segment(&self, call: usize, slices: &[Slice]) -> Result<Option<u64>> {
        let terms = self.searches.calls[call].query.conjunction().unwrap_or_default();
        let Some(Term { field, .. }) = terms.first() else { return Ok(None) };
        if terms.iter().any(|term| term.field != *field || !self.searches.pattern(*term).is_listed()) {
            return Ok(None);
        }
        let Some(segment) = self.whole_segment(*field, slices).await? else { return Ok(None) };
        let patterns: Vec<_> = terms.iter().map(|term| self.searches.pattern(*term)).collect();
        let count = segment.if_clean(segment.count_with_all(&patterns)).await?.and_then(|(_, count)| count);
        self.fetcher.metrics.segments_searched.add(count.is_some().into());
        Ok(count)
    }

    pub async fn statistics(&self, slices: &[Slice]) -> Result<LocalStatistics> {
        let known = (0..self.sources.len()).map(|corpus| self.dictionary_counts(corpus, slices));
        let (known, ()) =
            futures::try_join!(overlapped(known.collect()), self.fetcher.snapshot.read_deletions(slices))?;
        let mut corpora = Vec::with_capacity(known.len());
        for (number, known) in known.into_iter().enumerate() {
            let counts = match known {
                Some(counts) => counts,
                None if self.has_many_terms() => Box::pin(self.counts_in_groups(number, slices)).await?,
                None => self.counts_by_postings(number, slices).await?,
            };
            corpora.push(counts.into());
        }
        Ok(LocalStatistics { corpora })
    }

    async fn counts_by_postings(&self, corpus: usize, slices: &[Slice]) -> Result<Counts> {
        let mut counts = Counts::default();
        for slice in slices {
            checkpoint();
            let (words, _) = self.words(corpus, *slice).await?;
            counts.add_live(&words, &live_rows(&self.fetcher, *slice).await?);
        }
        Ok(counts)
    }

    /// `None` if the segment is unusable.
    async fn frequencies<'p>(
        &self,
        corpus: usize,
        number: usize,
        patterns: &'p [Pattern],
    ) -> Result<Option<Counted<'p>>> {
        let Some(segment) = self.segment(corpus, number).await? else { return Ok(None) };
        segment.frequencies(patterns).await.map(Some)
    }

    /// The share of rows that a search is likely to match, from the dictionaries alone.
    pub async fn selectivity(&self, call: usize) -> Result<Option<f64>> {
        let (call, mut shares) = (&self.searches.calls[call], HashMap::<Term, f64>::new());
        for &corpus in &call.corpora {
            let coverage = &self.sources[corpus].coverage;
            let mut terms = call.query.terms();
            terms.retain(|term| term.field == corpus && shares.insert(*term, 0.0).is_none());
            let patterns: Vec<_> = terms.iter().map(|term| self.searches.pattern(*term).clone()).collect();
            // Finding the words of many fuzzy terms is a search's work, and no estimate's.
            let fuzzy = patterns.iter().filter(|pattern| pattern.distance > 0).count();
            if coverage.covered_rows == 0 || fuzzy > groups::MANY_TERMS {
                return Ok(None);
            }
            let reads =
                (0..coverage.segments.len()).map(|number| self.frequencies(corpus, number, &patterns));
            for words in overlapped(reads.collect()).await? {
                let Some(words) = words else { return Ok(None) };
                for (pattern, documents) in words.by_pattern() {
                    *shares.entry(terms[pattern]).or_default() +=
                        documents as f64 / coverage.covered_rows as f64;
                }
            }
        }
        Ok(Some(call.query.most_rows(&|term| shares.get(&term).copied().unwrap_or(0.0)).min(1.0)))
    }
}
