//! The searches of a scan in one slice of a fragment. It reads the text that postings cannot answer for.

use fixedbitset::FixedBitSet;
use futures::TryStreamExt;
use lancet_search::collect::Top;
use lancet_search::{Matcher, Query, Scorer, Term};

use super::Explanation;
use super::searcher::Searcher;
use crate::Result;
use crate::analysis::document;
use crate::base::error::required;
use crate::proto::Slice;
use crate::table::{address, bitset};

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

    /// The matcher can then be asked about `query` in `within`.
    async fn check(&mut self, query: &Query, within: &FixedBitSet) -> Result<()> {
        for (leaf, rows) in self.matcher.unchecked(query, within) {
            let found = Box::pin(self.in_text(leaf, &rows)).await?;
            self.matcher.record(leaf, rows, found);
        }
        Ok(())
    }

    /// A call's query, checked.
    async fn ready(&mut self, call: usize, within: &FixedBitSet) -> Result<&'a Query> {
        let query = &self.searcher.searches.calls[call].query;
        self.check(query, within).await.map(|()| query)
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
    pub async fn scorer<'s>(&'s mut self, calls: &[usize], within: &'s FixedBitSet) -> Result<Scorer<'s>> {
        let mut queries = Vec::with_capacity(calls.len());
        for call in calls {
            queries.push(self.ready(*call, within).await?);
        }
        Ok(Scorer::new(&self.matcher, &queries, required(self.searcher.weights.as_ref())?, within))
    }

    /// For each of ascending `rows`, the parts of its score by the sum of `calls`.
    pub async fn explain(&mut self, calls: &[usize], rows: &[u32]) -> Result<Vec<Explanation>> {
        let size = self.searcher.fetcher.snapshot.size(self.slice.fragment)?.rows as usize;
        let (within, mut all) = (bitset(rows.iter().copied(), size), vec![Vec::new(); rows.len()]);
        for call in calls {
            for (row, reasons) in all.iter_mut().zip(self.scorer(&[*call], &within).await?.explain(rows)) {
                row.extend(reasons.into_iter().map(|reason| (*call, reason)));
            }
        }
        Ok(all)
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
        let denial = self.searcher.searches.calls[call].denial();
        self.check(denial, within).await?;
        Ok(self.matcher.rows(denial, within))
    }

    /// Those of `rows` whose text matches a leaf.
    async fn in_text(&self, leaf: &Query, rows: &[u32]) -> Result<Vec<u32>> {
        let Searcher { searches, sources, fetcher, .. } = self.searcher;
        let field = match leaf {
            Query::Phrase(phrase) => phrase.field,
            Query::HasText(field) => *field,
            _ => return required(None),
        };
        let (column, mut matcher) = (&sources[field].column, searches.text_matcher(leaf.clone(), None));
        let (analyser, initials) = (&searches.corpora[field].analyser, matcher.initials(field));
        let selection = vec![(self.slice.fragment, rows.iter().collect())];
        let mut batches = fetcher.fetch(std::slice::from_ref(&column.root), selection).await?;
        let mut found = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let texts = column.values(&batch.columns[0])?;
            for (row, address) in batch.addresses.iter().enumerate() {
                let matches = matcher.matches(|_, visit| {
                    document(&texts, row)
                        .map(|text| analyser.each_starting_with(initials, &text, visit))
                        .is_some()
                });
                found.extend(matches.then_some(*address as u32));
            }
        }
        Ok(found)
    }
}
