//! A query's postings in one slice of a fragment, and the rows that satisfy each search there.

use std::collections::HashMap;

use arrow::array::Array;
use fixedbitset::FixedBitSet;
use futures::TryStreamExt;
use once_cell::sync::Lazy;

use super::analyser::document;
use super::postings::{Postings, Word, Words};
use super::query::{Clause, Leaf};
use super::searcher::Searcher;
use super::{Scorer, Top, intersection, matcher, phrase};
use crate::Result;
use crate::proto::Slice;
use crate::scan::live_rows;

/// Row sets have a bit for every row of the fragment.
pub struct SliceSearch<'a> {
    pub(super) searcher: &'a Searcher,
    pub slice: Slice,
    pub(super) corpora: Vec<Words>,
    /// The last check of each phrase, by leaf and corpus.
    phrases: HashMap<(usize, usize), Checked>,
}

/// The rows that were checked for a phrase, and those of them that have it. Both ascend.
struct Checked {
    rows: Vec<u32>,
    found: Vec<u32>,
}

fn union(words: &[Word], rows: &mut FixedBitSet) {
    words.iter().for_each(|word| word.postings.add_to(rows));
}

impl<'a> SliceSearch<'a> {
    pub(super) fn new(searcher: &'a Searcher, slice: Slice, corpora: Vec<Words>) -> Self {
        Self { searcher, slice, corpora, phrases: HashMap::new() }
    }

    /// The rows of `within` for which a search is true.
    pub async fn matching(&mut self, number: usize, within: &FixedBitSet) -> Result<FixedBitSet> {
        let leaf = &self.searcher.query.leaves[number];
        let mut found = FixedBitSet::with_capacity(within.len());
        for clause in leaf.clauses.iter().filter(|clause| !clause.terms.is_empty()) {
            if leaf.is_phrase(clause) {
                found.extend(self.with_phrase(number, clause, within).await?.iter().map(|row| *row as usize));
            } else if !leaf.options.all_terms || clause.terms.len() == 1 {
                let words = &self.corpora[clause.corpus].by_pattern;
                clause.terms.iter().for_each(|term| union(&words[term.pattern], &mut found));
                found.intersect_with(within);
            } else if let Some(rows) = self.few_with_all_terms(clause, within) {
                found.extend(rows.into_iter().map(|row| row as usize));
            } else {
                found.union_with(&self.with_all_terms(clause, within));
            }
        }
        Ok(found)
    }

    /// How many live rows match a search. Where it can, it makes no set of them.
    pub async fn count(&mut self, number: usize) -> Result<u64> {
        let leaf = &self.searcher.query.leaves[number];
        let within = &live_rows(&self.searcher.fetcher, self.slice).await?;
        let few = match &leaf.clauses[..] {
            [clause] if leaf.is_phrase(clause) => Some(self.with_phrase(number, clause, within).await?),
            [clause] if leaf.options.all_terms => self.few_with_all_terms(clause, within),
            _ => None,
        };
        Ok(match few {
            Some(rows) => rows.len(),
            None => self.matching(number, within).await?.count_ones(..),
        } as u64)
    }

    /// Offers `top` the rows of `within` that match one search, with that search's scores.
    pub async fn rank(&mut self, number: usize, within: &FixedBitSet, top: &mut Top) -> Result<()> {
        let rows = self.matching(number, within).await?;
        Scorer::new(self, &[number], within).await?.rank(&rows, top);
        self.phrases.clear();
        Ok(())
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

    fn with_all_terms(&self, clause: &Clause, within: &FixedBitSet) -> FixedBitSet {
        let mut rows = within.clone();
        let mut with_term = FixedBitSet::with_capacity(within.len());
        for term in &clause.terms {
            with_term.clear();
            union(&self.corpora[clause.corpus].by_pattern[term.pattern], &mut with_term);
            rows.intersect_with(&with_term);
        }
        rows
    }

    /// The same rows, found from the rarest word's. `None` if a term has several words, or if none is rare.
    fn few_with_all_terms(&self, clause: &Clause, within: &FixedBitSet) -> Option<Vec<u32>> {
        let mut rows = Vec::new();
        intersection::few(&mut self.lists(clause)?, &mut rows)?;
        rows.retain(|row| within.contains(*row as usize));
        Some(rows)
    }

    /// Each term's postings, or those of a term that has none. `None` if a term has several words.
    fn lists(&self, clause: &Clause) -> Option<Vec<&Postings>> {
        static ABSENT: Lazy<Postings> = Lazy::new(Postings::default);
        let mut lists = Vec::with_capacity(clause.terms.len());
        for term in &clause.terms {
            match &self.corpora[clause.corpus].by_pattern[term.pattern][..] {
                [] => return Some(vec![&ABSENT]),
                [word] => lists.push(&*word.postings),
                _ => return None,
            }
        }
        Some(lists)
    }

    /// The rows of `within` that have a clause's terms as a phrase, ascending.
    pub(super) async fn with_phrase(
        &mut self,
        number: usize,
        clause: &Clause,
        within: &FixedBitSet,
    ) -> Result<Vec<u32>> {
        let leaf = &self.searcher.query.leaves[number];
        let mut candidates = self
            .few_with_all_terms(clause, within)
            .unwrap_or_else(|| self.with_all_terms(clause, within).ones().map(|row| row as u32).collect());
        // Filtering and scoring both ask, mostly about the same rows.
        if let Some(checked) = self.phrases.get(&(number, clause.corpus))
            && is_subset(&candidates, &checked.rows)
        {
            return Ok(checked.found.iter().copied().filter(|row| within.contains(*row as usize)).collect());
        }
        let rows = candidates.clone();
        if self.corpora[clause.corpus].has_positions {
            self.check_positions(leaf, clause, &mut candidates);
        } else {
            candidates = Box::pin(self.check_text(leaf, clause, &rows)).await?;
        }
        self.phrases.insert((number, clause.corpus), Checked { rows, found: candidates.clone() });
        Ok(candidates)
    }

    fn check_positions(&self, leaf: &Leaf, clause: &Clause, rows: &mut Vec<u32>) {
        let words = &self.corpora[clause.corpus].by_pattern;
        let lists = clause
            .terms
            .iter()
            .filter_map(|term| Some((term.position, &*words[term.pattern].first()?.postings, 0)));
        let mut cursors: Vec<_> = lists.collect();
        let mut scratch = Vec::new();
        rows.retain(|row| {
            let terms = cursors.iter_mut().map(|(position, postings, cursor)| {
                (*position, postings.find(cursor, *row).map_or(&[][..], |index| postings.positions(index)))
            });
            phrase::occurs(terms, leaf.options.slop, &mut scratch)
        });
    }

    async fn check_text(&self, leaf: &Leaf, clause: &Clause, rows: &[u32]) -> Result<Vec<u32>> {
        let Searcher { query, sources, fetcher, .. } = self.searcher;
        let column = &sources[clause.corpus].column;
        let mut tokenizer = query.corpora[clause.corpus].analyser.tokenizer();
        let selection = vec![(self.slice.fragment, rows.iter().collect())];
        let mut batches = fetcher.fetch(std::slice::from_ref(&column.root), selection).await?;
        let mut found = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let texts = column.values(&batch.columns[0])?;
            for (row, address) in batch.addresses.iter().enumerate() {
                let has_phrase = document(&texts, row)
                    .is_some_and(|text| matcher::matches(query, leaf, clause, None, &mut tokenizer, &text));
                found.extend(has_phrase.then_some(*address as u32));
            }
        }
        Ok(found)
    }
}

/// Of ascending rows.
fn is_subset(rows: &[u32], all: &[u32]) -> bool {
    let mut all = all.iter();
    rows.iter().all(|row| all.any(|known| known == row))
}
