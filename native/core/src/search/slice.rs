//! The searches of a scan in one slice of a fragment. It reads the text that postings cannot answer for.

use arrow::array::Array;
use fixedbitset::FixedBitSet;
use futures::TryStreamExt;
use lancet_search::collect::Top;
use lancet_search::{Matcher, Phrase, Query, Scorer, Term};

use super::searcher::Searcher;
use crate::Result;
use crate::analysis::document;
use crate::base::error::required;
use crate::proto::Slice;
use crate::table::address;

/// Row sets have a bit for every row of the fragment.
pub struct SliceSearch<'a> {
    searcher: &'a Searcher,
    pub slice: Slice,
    matcher: Matcher,
    is_indexed: bool,
}

impl<'a> SliceSearch<'a> {
    pub(super) fn new(searcher: &'a Searcher, slice: Slice, matcher: Matcher, is_indexed: bool) -> Self {
        Self { searcher, slice, matcher, is_indexed }
    }

    /// A call's query, of which the matcher can then be asked about `within`.
    async fn ready(&mut self, call: usize, within: &FixedBitSet) -> Result<&'a Query> {
        let query = &self.searcher.searches.calls[call].query;
        for (phrase, rows) in self.matcher.unchecked(query, within) {
            let found = Box::pin(self.in_text(phrase, &rows)).await?;
            self.matcher.record(phrase, rows, found);
        }
        Ok(query)
    }

    /// The rows of `within` for which a call is true.
    pub async fn matching(&mut self, call: usize, within: &FixedBitSet) -> Result<FixedBitSet> {
        let query = self.ready(call, within).await?;
        Ok(self.matcher.rows(query, within))
    }

    /// How many they are.
    pub async fn count(&mut self, call: usize, within: &FixedBitSet) -> Result<u64> {
        let query = self.ready(call, within).await?;
        Ok(self.matcher.count(query, within) as u64)
    }

    /// A scorer for the sum of `calls`, valid for rows of `within`.
    pub async fn scorer(&mut self, calls: &[usize], within: &FixedBitSet) -> Result<Scorer<'_>> {
        let mut queries = Vec::with_capacity(calls.len());
        for call in calls {
            queries.push(self.ready(*call, within).await?);
        }
        Ok(Scorer::new(&self.matcher, &queries, required(self.searcher.weights.as_ref())?))
    }

    /// Offers `top` the best rows of `within` for which a call is true. Returns how many it scored.
    pub async fn rank(&mut self, call: usize, within: &FixedBitSet, top: &mut Top) -> Result<usize> {
        let (query, weights) = (self.ready(call, within).await?, required(self.searcher.weights.as_ref())?);
        Ok(self.matcher.rank(query, weights, within, address(self.slice.fragment, 0), top))
    }

    /// False if the slice lacks words that a call needs.
    pub fn may_match(&self, call: usize) -> bool {
        let words = |term: Term| self.matcher.field(term.field).by_pattern[term.pattern].len() as f64;
        self.searcher.searches.calls[call].query.most_rows(&words) > 0.0
    }

    /// No row scores more by the sum of `calls`.
    pub fn ceiling(&self, calls: &[usize]) -> Result<f64> {
        let weights = required(self.searcher.weights.as_ref())?;
        Ok(calls
            .iter()
            .map(|call| self.matcher.ceiling(&self.searcher.searches.calls[*call].query, weights))
            .sum())
    }

    /// What it holds beside the postings of segments. `None` if it has postings of its own, from text.
    pub fn bytes(&self) -> Option<usize> {
        self.is_indexed.then(|| self.matcher.bytes())
    }

    /// Frees what is known of the calls so far.
    pub fn forget(&mut self) {
        self.matcher.forget_phrases();
    }

    /// The rows of `within` for which a call is false, which leaves out those with NULL text.
    pub async fn not_matching(&mut self, call: usize, within: &FixedBitSet) -> Result<FixedBitSet> {
        let mut rows = within.clone();
        rows.difference_with(&self.matching(call, within).await?);
        let corpora = &self.searcher.searches.calls[call].corpora;
        // A row with tokens is not NULL, so only the few without any need to be read.
        let no_tokens = |row: &usize| {
            corpora.iter().all(|corpus| self.matcher.field(*corpus).lengths.get(*row as u32) == 0)
        };
        let unsure = rows.ones().filter(no_tokens).map(|row| row as u32).collect();
        let columns: Vec<_> = corpora.iter().map(|corpus| &self.searcher.sources[*corpus].column).collect();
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

    /// Those of `rows` whose text has the phrase.
    async fn in_text(&self, phrase: &Phrase, rows: &[u32]) -> Result<Vec<u32>> {
        let Searcher { searches, sources, fetcher, .. } = self.searcher;
        let column = &sources[phrase.field].column;
        let mut matcher = searches.text_matcher(Query::Phrase(phrase.clone()), None);
        let (analyser, initials) = (&searches.corpora[phrase.field].analyser, matcher.initials(phrase.field));
        let selection = vec![(self.slice.fragment, rows.iter().collect())];
        let mut batches = fetcher.fetch(std::slice::from_ref(&column.root), selection).await?;
        let mut found = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let texts = column.values(&batch.columns[0])?;
            for (row, address) in batch.addresses.iter().enumerate() {
                let has_phrase = document(&texts, row).is_some_and(|text| {
                    matcher.matches(|_, visit| analyser.each_starting_with(initials, &text, visit))
                });
                found.extend(has_phrase.then_some(*address as u32));
            }
        }
        Ok(found)
    }
}
