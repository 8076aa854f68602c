//! `FtsGlobalStatistics`: how the driver makes it, and how a task checks and reads it.

use std::collections::{BTreeSet, HashSet};

use lancet_search::Weights;
use lancet_search::statistics::Counts;
use uuid::Uuid;

use super::calls::Searches;
use crate::base::cancel::checkpoint;
use crate::proto::fts_global_statistics::{Corpus, CountUnit, Granularity, Leaf, Token};
use crate::proto::{FtsGlobalStatistics, LocalStatistics, local_statistics};
use crate::{Error, Result};

const SCHEMA_VERSION: u32 = 1;

/// What a corpus's counts were taken from.
pub struct Identity {
    pub index_name: String,
    pub column: String,
    /// Ascending.
    pub segments: Vec<Uuid>,
}

impl Identity {
    fn segment_bytes(&self) -> Vec<Vec<u8>> {
        self.segments.iter().map(|uuid| uuid.as_bytes().to_vec()).collect()
    }
}

impl From<Counts> for local_statistics::Corpus {
    fn from(Counts { documents, tokens, mut frequencies }: Counts) -> Self {
        frequencies.retain(|_, frequency| *frequency > 0);
        Self { document_count: documents, token_count: tokens, document_frequencies: frequencies }
    }
}

/// Adds up what the tasks counted.
pub fn combine(
    searches: &Searches,
    version: u64,
    identities: &[Identity],
    shares: Vec<LocalStatistics>,
) -> FtsGlobalStatistics {
    let mut totals = vec![Counts::default(); searches.corpora.len()];
    for share in shares {
        for (total, share) in totals.iter_mut().zip(share.corpora) {
            let (documents, tokens) = (share.document_count, share.token_count);
            total.add(Counts { documents, tokens, frequencies: share.document_frequencies });
        }
    }
    let kept: Vec<_> = searches
        .corpora
        .iter()
        .zip(&totals)
        .map(|(corpus, total)| total.expansions(&corpus.patterns))
        .collect();
    let terms: BTreeSet<&str> = kept.iter().flatten().flatten().map(|(_, word)| *word).collect();
    let terms: Vec<&str> = terms.into_iter().collect();
    let corpora = identities.iter().zip(&totals).map(|(identity, total)| Corpus {
        index_name: identity.index_name.clone(),
        column: identity.column.clone(),
        granularity: Granularity::Row.into(),
        count_unit: CountUnit::LiveRowsWithTokens.into(),
        segment_uuids: identity.segment_bytes(),
        document_count: Some(total.documents),
        token_count: Some(total.tokens),
        document_frequencies: terms
            .iter()
            .map(|term| total.frequencies.get(*term).copied().unwrap_or(0))
            .collect(),
    });
    let leaves = searches.calls.iter().zip(0..).map(|(call, ordinal)| {
        let corpus_indices = call.corpora.iter().map(|corpus| *corpus as u32).collect();
        let mut message = Leaf {
            ordinal,
            kind: call.kind.into(),
            corpus_indices,
            every_position_kept: true,
            tokens: Vec::new(),
        };
        for (term, position) in call.query.terms().into_iter().zip(0..) {
            checkpoint();
            let words = &kept[term.field][term.pattern];
            message.every_position_kept &= !words.is_empty();
            message.tokens.extend(words.iter().map(|(edits, word)| Token {
                term_index: terms.partition_point(|term| term < word) as u32,
                position,
                edit_distance: (*edits).into(),
            }));
        }
        message
    });
    FtsGlobalStatistics {
        schema_version: SCHEMA_VERSION,
        dataset_version: Some(version),
        corpora: corpora.collect(),
        leaves: leaves.collect(),
        terms: terms.iter().map(|term| term.to_string()).collect(),
        query_fingerprint: searches.fingerprint,
    }
}

fn rejected(reason: &str) -> Error {
    Error::internal(format!("the search statistics are rejected: {reason}"))
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(rejected(otherwise)) }
}

/// Refuses statistics that were taken from other rows than the task sees.
pub fn check_snapshot(statistics: &FtsGlobalStatistics, version: u64, identities: &[Identity]) -> Result<()> {
    require(statistics.dataset_version == Some(version), "they are of another dataset version")?;
    require(statistics.corpora.len() == identities.len(), "they are of another query")?;
    for (corpus, identity) in statistics.corpora.iter().zip(identities) {
        require(
            corpus.column == identity.column && corpus.index_name == identity.index_name,
            "they are of another column or index",
        )?;
        require(corpus.segment_uuids == identity.segment_bytes(), "they are of another segment set")?;
    }
    Ok(())
}

/// Checks the statistics, and arranges them by the corpora and patterns of `searches`.
pub fn read(statistics: &FtsGlobalStatistics, searches: &Searches) -> Result<Weights> {
    require(statistics.schema_version == SCHEMA_VERSION, "their schema version is unknown")?;
    require(statistics.dataset_version.is_some(), "the dataset version is missing")?;
    let same_shape =
        statistics.corpora.len() == searches.corpora.len() && statistics.leaves.len() == searches.calls.len();
    require(same_shape && statistics.query_fingerprint == searches.fingerprint, "they are of another query")?;
    require(
        statistics.terms.is_sorted_by(|earlier, later| earlier < later),
        "their terms are not distinct and sorted",
    )?;
    let mut weights = Weights::default();
    for (counts, corpus) in statistics.corpora.iter().zip(&searches.corpora) {
        let (documents, tokens) = totals(counts, statistics.terms.len())?;
        weights.add_field(documents, tokens, &corpus.patterns);
    }
    for ((message, call), ordinal) in statistics.leaves.iter().zip(&searches.calls).zip(0..) {
        require(
            message.ordinal == ordinal && message.kind == i32::from(call.kind),
            "a leaf's ordinal or kind is wrong",
        )?;
        let corpora = message.corpus_indices.iter().map(|index| *index as usize);
        require(corpora.eq(call.corpora.iter().copied()), "a leaf's corpora are wrong")?;
        let terms = call.query.terms();
        for token in &message.tokens {
            checkpoint();
            let out_of_range = || rejected("an index is out of range");
            let term = *terms.get(token.position as usize).ok_or_else(out_of_range)?;
            let word = statistics.terms.get(token.term_index as usize).ok_or_else(out_of_range)?;
            let edits = searches.pattern(term).edits(word);
            require(edits.map(u32::from) == Some(token.edit_distance), "a word does not match its term")?;
            let frequencies = &statistics.corpora[term.field].document_frequencies;
            weights.add_word(term, word, frequencies[token.term_index as usize]);
        }
        let present: HashSet<_> = message.tokens.iter().map(|token| token.position).collect();
        require(
            message.every_position_kept == (present.len() == terms.len()),
            "a leaf's tokens are incomplete",
        )?;
    }
    Ok(weights)
}

/// A corpus's documents and tokens.
fn totals(counts: &Corpus, terms: usize) -> Result<(u64, u64)> {
    require(
        counts.granularity() == Granularity::Row && counts.count_unit() == CountUnit::LiveRowsWithTokens,
        "an enum value is unknown",
    )?;
    let (Some(documents), Some(tokens)) = (counts.document_count, counts.token_count) else {
        return Err(rejected("a count is missing"));
    };
    require(counts.document_frequencies.len() == terms, "a count is missing")?;
    require(
        tokens >= documents && counts.document_frequencies.iter().all(|frequency| *frequency <= documents),
        "their counts contradict each other",
    )?;
    Ok((documents, tokens))
}
