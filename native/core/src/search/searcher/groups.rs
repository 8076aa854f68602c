//! Cuts a query of many terms into groups whose postings fit one task's share of the memory.
//!
//! The dictionaries tell the sizes before any list is read. A result never depends on its group.

use std::collections::BTreeSet;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use lancet_search::Term;
use lancet_search::postings::estimated_bytes;
use lancet_search::statistics::Counts;

use super::{Searcher, unopened};
use crate::Result;
use crate::base::runtime::runtime;
use crate::proto::Slice;

pub const MANY_TERMS: usize = 16;

impl Searcher {
    pub(super) fn has_many_terms(&self) -> bool {
        self.searches.corpora.iter().map(|corpus| corpus.patterns.len()).sum::<usize>() > MANY_TERMS
    }

    /// What each pattern's postings will take, in the segments that cover `slices`.
    async fn pattern_bytes(&self, corpus: usize, slices: &[Slice]) -> Result<Vec<u64>> {
        let (coverage, patterns) = (&self.sources[corpus].coverage, &self.searches.corpora[corpus].patterns);
        let segments: BTreeSet<_> =
            slices.iter().filter_map(|slice| coverage.segment_of(slice.fragment)).collect();
        let mut bytes = vec![0; patterns.len()];
        for number in segments {
            let Some(counted) = self.frequencies(corpus, number, patterns).await? else { continue };
            let fragments = coverage.segments[number].fragments.len() as u64;
            let rows = coverage.segments[number].fragments.iter().map(|id| self.fetcher.snapshot.size(*id));
            let rows: u64 = rows.map(|size| Ok(u64::from(size?.rows))).sum::<Result<_>>()?;
            for (bytes, _) in bytes.iter_mut().zip(patterns).filter(|(_, pattern)| pattern.is_wildcard()) {
                *bytes += rows / 8;
            }
            for (pattern, documents) in counted.by_pattern() {
                bytes[pattern] += estimated_bytes(documents, fragments, patterns[pattern].needs_positions);
            }
        }
        Ok(bytes)
    }

    /// Runs of `items`, each with a searcher that reads only their postings and holds them until dropped.
    async fn groups(&self, items: &[Vec<Term>], slices: &[Slice]) -> Result<Vec<(Range<usize>, Self)>> {
        let mut sizes = Vec::new();
        for corpus in 0..self.sources.len() {
            sizes.push(self.pattern_bytes(corpus, slices).await?);
        }
        let blank = || Self {
            searches: self.searches.clone(),
            sources: self.sources.clone(),
            fetcher: self.fetcher.clone(),
            weights: self.weights.clone(),
            opened: unopened(&self.sources),
            wanted: sizes.iter().map(|sizes| FixedBitSet::with_capacity(sizes.len())).collect(),
        };
        let added = |group: &Self, item: &[Term]| -> u64 {
            let new = item.iter().filter(|term| !group.wanted[term.field].contains(term.pattern));
            new.map(|term| sizes[term.field][term.pattern]).sum()
        };
        let (mut groups, mut group, mut start, mut bytes) = (Vec::new(), blank(), 0, 0);
        for (index, item) in items.iter().enumerate() {
            if bytes > 0 && bytes + added(&group, item) > runtime()?.build_bytes() {
                groups.push((start..index, std::mem::replace(&mut group, blank())));
                (start, bytes) = (index, 0);
            }
            bytes += added(&group, item);
            item.iter().for_each(|term| group.wanted[term.field].insert(term.pattern));
        }
        groups.push((start..items.len(), group));
        Ok(groups)
    }

    /// Runs of `items`, which are lists of calls. Each has a searcher that answers for them alone in `slices`.
    pub async fn in_groups(
        &self,
        items: &[Vec<usize>],
        slices: &[Slice],
    ) -> Result<Vec<(Range<usize>, Self)>> {
        let terms = |calls: &Vec<usize>| {
            calls.iter().flat_map(|call| self.searches.calls[*call].query.terms()).collect()
        };
        self.groups(&items.iter().map(terms).collect::<Vec<_>>(), slices).await
    }

    pub(super) async fn counts_in_groups(&self, corpus: usize, slices: &[Slice]) -> Result<Counts> {
        let patterns = 0..self.searches.corpora[corpus].patterns.len();
        let items: Vec<_> = patterns.map(|pattern| vec![Term { field: corpus, pattern }]).collect();
        let mut all = Counts::default();
        for (_, group) in self.groups(&items, slices).await? {
            let counts = group.counts_by_postings(corpus, slices).await?;
            (all.documents, all.tokens) = (counts.documents, counts.tokens);
            // Rows that are searched as text give every group all their words. A word's own group
            // counts it in the other rows too.
            for (word, documents) in counts.frequencies {
                let most = all.frequencies.entry(word).or_default();
                *most = documents.max(*most);
            }
        }
        Ok(all)
    }
}
