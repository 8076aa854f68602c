//! Finds the rows that satisfy each search, one slice of a fragment at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::Array;
use fixedbitset::FixedBitSet;
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::analyser::document;
use super::coverage::Coverage;
use super::postings::{Word, Words};
use super::query::{Clause, Leaf, Query};
use super::segment::{Segment, SegmentWords};
use super::statistics::{self, Weights};
use super::{matcher, phrase, text};
use crate::error::required;
use crate::proto::{FtsGlobalStatistics, LocalStatistics, Slice, local_statistics};
use crate::scan::{Fetcher, bitmap, live_rows};
use crate::table::Column;
use crate::{Error, Result};

/// Where a corpus is in one version of a table.
pub struct Source {
    pub column: Column,
    pub coverage: Arc<Coverage>,
}

/// One task's view of a query. It opens only the segments that its slices need.
pub struct Searcher {
    pub query: Query,
    pub sources: Vec<Source>,
    fetcher: Fetcher,
    weights: Option<Weights>,
    /// For each corpus and segment. `None` inside means that the segment is unusable.
    opened: Vec<Vec<OnceCell<Option<SegmentWords>>>>,
}

impl Searcher {
    pub async fn new(
        query: Query,
        fetcher: Fetcher,
        statistics: Option<&FtsGlobalStatistics>,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        for corpus in &query.corpora {
            let column = Column::resolve(&fetcher.snapshot, &corpus.path)?;
            if !column.is_text() {
                return Err(Error::invalid(format!(
                    "column '{column}' cannot be searched; it must be STRING or ARRAY<STRING>"
                )));
            }
            let coverage = Coverage::of(&fetcher.snapshot, &column, &corpus.analyser).await?;
            sources.push(Source { column, coverage });
        }
        let opened = sources
            .iter()
            .map(|source| source.coverage.segments.iter().map(|_| OnceCell::new()).collect())
            .collect();
        let mut searcher = Self { query, sources, fetcher, weights: None, opened };
        if let Some(statistics) = statistics {
            statistics::check_snapshot(
                statistics,
                searcher.fetcher.snapshot.version(),
                &searcher.identities(),
            )?;
            searcher.weights = Some(Weights::read(statistics, &searcher.query)?);
        }
        Ok(searcher)
    }

    pub fn identities(&self) -> Vec<statistics::Identity> {
        let identity = |source: &Source| statistics::Identity {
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
            Some(&self.query.corpora[corpus].analyser),
            &self.fetcher.metrics,
        )
        .await
    }

    async fn words(&self, corpus: usize, slice: Slice) -> Result<Words> {
        let (source, wanted) = (&self.sources[corpus], &self.query.corpora[corpus]);
        let mut indexed = None;
        if let Some(number) = source.coverage.segment_of(slice.fragment) {
            let open = || async {
                let Some(segment) = self.segment(corpus, number).await? else { return Result::Ok(None) };
                self.fetcher.metrics.segments_searched.add(1);
                segment.words(&wanted.patterns).await.map(Some)
            };
            let words = self.opened[corpus][number].get_or_try_init(open).await?;
            indexed = words.as_ref().and_then(|words| words.in_fragment(slice.fragment));
        }
        let mut words = match indexed {
            Some(words) => words,
            None => Box::pin(text::words(&self.fetcher, &source.column, wanted, slice)).await?,
        };
        if let Some(weights) = &self.weights {
            for (pattern, words) in words.by_pattern.iter_mut().enumerate() {
                words.retain(|word| weights.keeps(corpus, pattern, &word.text));
            }
        }
        Ok(words)
    }

    pub async fn slice(&self, slice: Slice) -> Result<SliceSearch<'_>> {
        let mut corpora = Vec::with_capacity(self.sources.len());
        for corpus in 0..self.sources.len() {
            corpora.push(self.words(corpus, slice).await?);
        }
        Ok(SliceSearch { searcher: self, slice, corpora, phrases: HashMap::new() })
    }

    /// The segment whose documents are exactly the live rows of `slices`, with its totals.
    async fn clean_segment(
        &self,
        corpus: usize,
        slices: &[Slice],
    ) -> Result<Option<(Segment<'_>, (u64, u64))>> {
        let coverage = &self.sources[corpus].coverage;
        let Some(number) = slices.first().and_then(|slice| coverage.segment_of(slice.fragment)) else {
            return Ok(None);
        };
        let whole = |id: &u32| {
            self.fetcher.snapshot.size(*id).map(|size| Slice { fragment: *id, start: 0, end: size.rows })
        };
        if coverage.segments[number].fragments.iter().map(whole).collect::<Result<Vec<_>>>()? != slices {
            return Ok(None);
        }
        let Some(segment) = self.segment(corpus, number).await? else { return Ok(None) };
        Ok(segment.totals_if_clean().await?.map(|totals| (segment, totals)))
    }

    /// The count of a search for one exact term, if the dictionary has it.
    pub async fn count_by_dictionary(&self, leaf: usize, slices: &[Slice]) -> Result<Option<u64>> {
        let [Clause { corpus, terms }] = &self.query.leaves[leaf].clauses[..] else { return Ok(None) };
        let [term] = &terms[..] else { return Ok(None) };
        let pattern = &self.query.corpora[*corpus].patterns[term.pattern];
        if pattern.distance > 0 {
            return Ok(None);
        }
        let Some((segment, _)) = self.clean_segment(*corpus, slices).await? else { return Ok(None) };
        self.fetcher.metrics.segments_searched.add(1);
        segment.frequency(&pattern.text).await.map(Some)
    }

    pub async fn statistics(&self, slices: &[Slice]) -> Result<LocalStatistics> {
        let mut corpora = Vec::new();
        for (number, corpus) in self.query.corpora.iter().enumerate() {
            let mut counts = local_statistics::Corpus::default();
            match self.clean_segment(number, slices).await? {
                Some((segment, totals)) => {
                    (counts.document_count, counts.token_count) = totals;
                    counts.document_frequencies =
                        segment.frequencies(&corpus.patterns).await?.into_iter().collect();
                }
                None => {
                    for slice in slices {
                        count_live(
                            &self.words(number, *slice).await?,
                            &live_rows(&self.fetcher, *slice).await?,
                            &mut counts,
                        );
                    }
                }
            }
            counts.document_frequencies.retain(|_, frequency| *frequency > 0);
            corpora.push(counts);
        }
        Ok(LocalStatistics { corpora })
    }

    /// The share of rows that a search is likely to match, from the dictionaries alone.
    pub async fn selectivity(&self, leaf: usize) -> Result<Option<f64>> {
        let leaf = &self.query.leaves[leaf];
        let mut share = 0.0;
        for clause in &leaf.clauses {
            let coverage = &self.sources[clause.corpus].coverage;
            if coverage.covered_rows == 0 {
                return Ok(None);
            }
            let mut frequencies = vec![0; clause.terms.len()];
            for number in 0..coverage.segments.len() {
                let Some(segment) = self.segment(clause.corpus, number).await? else { return Ok(None) };
                for (term, frequency) in clause.terms.iter().zip(&mut frequencies) {
                    let pattern = &self.query.corpora[clause.corpus].patterns[term.pattern];
                    *frequency +=
                        segment.frequencies(std::slice::from_ref(pattern)).await?.values().sum::<u64>();
                }
            }
            let rows = if leaf.options.all_terms {
                frequencies.iter().copied().min().unwrap_or(0)
            } else {
                frequencies.iter().sum()
            };
            share += rows as f64 / coverage.covered_rows as f64;
        }
        Ok(Some(share.min(1.0)))
    }
}

fn count_live(words: &Words, live: &FixedBitSet, counts: &mut local_statistics::Corpus) {
    let lengths = &words.lengths;
    counts.document_count += lengths.documents;
    counts.token_count += lengths.tokens;
    for length in live.zeroes().map(|row| lengths.get(row as u32)).filter(|length| *length > 0) {
        counts.document_count -= 1;
        counts.token_count -= u64::from(length);
    }
    let mut counted = BTreeSet::new();
    for word in words.by_pattern.iter().flatten().filter(|word| counted.insert(&word.text)) {
        *counts.document_frequencies.entry(word.text.to_string()).or_default() +=
            word.postings.count_in(live);
    }
}

/// The rows checked for a phrase so far, and those of them that have it.
struct Checked {
    rows: FixedBitSet,
    found: FixedBitSet,
}

/// A query's postings in one slice. Row sets have a bit for every row of the fragment.
pub struct SliceSearch<'a> {
    pub(super) searcher: &'a Searcher,
    pub slice: Slice,
    pub(super) corpora: Vec<Words>,
    phrases: HashMap<usize, Checked>,
}

fn union(words: &[Word], rows: &mut FixedBitSet) {
    words.iter().for_each(|word| word.postings.add_to(rows));
}

impl SliceSearch<'_> {
    pub(super) fn weights(&self) -> Result<&Weights> {
        required(self.searcher.weights.as_ref())
    }

    /// The rows of `within` for which a search is true.
    pub async fn matching(&mut self, number: usize, within: &FixedBitSet) -> Result<FixedBitSet> {
        let leaf = &self.searcher.query.leaves[number];
        let mut found = FixedBitSet::with_capacity(within.len());
        for clause in leaf.clauses.iter().filter(|clause| !clause.terms.is_empty()) {
            let words = &self.corpora[clause.corpus].by_pattern;
            if !leaf.options.all_terms {
                clause.terms.iter().for_each(|term| union(&words[term.pattern], &mut found));
                continue;
            }
            let mut rows = within.clone();
            let mut with_term = FixedBitSet::with_capacity(within.len());
            for term in &clause.terms {
                with_term.clear();
                union(&words[term.pattern], &mut with_term);
                rows.intersect_with(&with_term);
            }
            if leaf.is_phrase(clause) {
                rows = self.with_phrase(number, clause, rows).await?;
            }
            found.union_with(&rows);
        }
        found.intersect_with(within);
        Ok(found)
    }

    /// The rows of `within` for which a search is false, which leaves out those with NULL text.
    pub async fn not_matching(&mut self, number: usize, within: &FixedBitSet) -> Result<FixedBitSet> {
        let mut rows = within.clone();
        rows.difference_with(&self.matching(number, within).await?);
        let clauses = &self.searcher.query.leaves[number].clauses;
        // A row with tokens is not NULL, so only the few without any need to be read.
        let no_tokens = |row: &usize| {
            clauses.iter().all(|clause| self.corpora[clause.corpus].lengths.get(*row as u32) == 0)
        };
        let unsure = rows.ones().filter(no_tokens).map(|row| row as u32).collect();
        let columns: Vec<_> =
            clauses.iter().map(|clause| &self.searcher.sources[clause.corpus].column).collect();
        let roots: Vec<_> = columns.iter().map(|column| column.root.clone()).collect();
        let mut batches = self.searcher.fetcher.fetch(&roots, vec![(self.slice.fragment, unsure)]).await?;
        while let Some(batch) = batches.try_next().await? {
            let texts = columns
                .iter()
                .zip(&batch.columns)
                .map(|(column, root)| column.values(root))
                .collect::<Result<Vec<_>>>()?;
            for (row, address) in batch.addresses.iter().enumerate() {
                rows.set(*address as u32 as usize, texts.iter().any(|texts| texts.is_valid(row)));
            }
        }
        Ok(rows)
    }

    /// Those of `candidates`, which have all the terms, that have them as a phrase.
    async fn with_phrase(
        &mut self,
        number: usize,
        clause: &Clause,
        mut candidates: FixedBitSet,
    ) -> Result<FixedBitSet> {
        let leaf = &self.searcher.query.leaves[number];
        let empty = || FixedBitSet::with_capacity(candidates.len());
        let mut checked =
            self.phrases.remove(&number).unwrap_or_else(|| Checked { rows: empty(), found: empty() });
        let mut fresh = candidates.clone();
        fresh.difference_with(&checked.rows);
        if self.corpora[clause.corpus].has_positions {
            self.check_positions(leaf, clause, &fresh, &mut checked.found);
        } else {
            Box::pin(self.check_text(leaf, clause, &fresh, &mut checked.found)).await?;
        }
        checked.rows.union_with(&fresh);
        candidates.intersect_with(&checked.found);
        self.phrases.insert(number, checked);
        Ok(candidates)
    }

    fn check_positions(&self, leaf: &Leaf, clause: &Clause, rows: &FixedBitSet, found: &mut FixedBitSet) {
        let words = &self.corpora[clause.corpus].by_pattern;
        let lists = clause
            .terms
            .iter()
            .filter_map(|term| Some((term.position, &*words[term.pattern].first()?.postings, 0)));
        let mut cursors: Vec<_> = lists.collect();
        let mut scratch = Vec::new();
        for row in rows.ones() {
            let terms = cursors.iter_mut().map(|(position, postings, cursor)| {
                *cursor = postings.seek(*cursor, row as u32);
                (*position, postings.positions(*cursor))
            });
            found.set(row, phrase::occurs(terms, leaf.options.slop, &mut scratch));
        }
    }

    async fn check_text(
        &self,
        leaf: &Leaf,
        clause: &Clause,
        rows: &FixedBitSet,
        found: &mut FixedBitSet,
    ) -> Result<()> {
        let Searcher { query, sources, fetcher, .. } = self.searcher;
        let column = &sources[clause.corpus].column;
        let mut tokenizer = query.corpora[clause.corpus].analyser.tokenizer();
        let mut batches = fetcher
            .fetch(std::slice::from_ref(&column.root), vec![(self.slice.fragment, bitmap(rows))])
            .await?;
        while let Some(batch) = batches.try_next().await? {
            let texts = column.values(&batch.columns[0])?;
            for (row, address) in batch.addresses.iter().enumerate() {
                let has_phrase = document(&texts, row)
                    .is_some_and(|text| matcher::matches(query, leaf, clause, None, &mut tokenizer, &text));
                found.set(*address as u32 as usize, has_phrase);
            }
        }
        Ok(())
    }
}
