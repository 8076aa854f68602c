//! Tests one row's text, for searches that cannot reach a scan.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use lancet_search::TextMatcher;

use super::calls::Searches;
use super::statistics;
use crate::Result;
use crate::analysis::{Analyser, sent};
use crate::base::cache::{ByKey, Key};
use crate::base::error::required;
use crate::proto::{FtsGlobalStatistics, MatchRow, Search, Value, value};

/// What a thread keeps of prepared searches. A query taken from a column makes one for each row.
const PREPARED_BYTES: usize = 8 << 20;

struct Prepared {
    matcher: TextMatcher,
    /// One for each column.
    analysers: Vec<Arc<Analyser>>,
    terms: usize,
}

impl Prepared {
    fn new(search: &Search, expansions: Option<&FtsGlobalStatistics>) -> Result<Self> {
        let searches = Searches::checked(search)?;
        let weights =
            searches.is_capped().then(|| statistics::read(required(expansions)?, &searches)).transpose()?;
        Ok(Self {
            matcher: searches.text_matcher(required(searches.calls.first())?.query.clone(), weights.as_ref()),
            analysers: searches.corpora.iter().map(|corpus| corpus.analyser.clone()).collect(),
            terms: searches.corpora.iter().map(|corpus| corpus.patterns.len()).sum(),
        })
    }

    /// Roughly the memory held, for a request of this length.
    fn bytes(&self, request: usize) -> usize {
        1024 + 240 * self.terms + 2 * request
    }
}

pub fn match_row(request: MatchRow) -> Result<Value> {
    thread_local! {
        static PREPARED: RefCell<(ByKey<Prepared>, usize)> = RefCell::default();
    }
    let MatchRow { search, documents, expansions } = request;
    let search = required(search)?;
    if search.query.is_none() || documents.iter().all(|document| document.is_null) {
        return Ok(Value::default());
    }
    let mut key = prost::Message::encode_to_vec(&search);
    key.extend(expansions.iter().flat_map(prost::Message::encode_to_vec));
    let (length, key) = (key.len(), Key::of_bytes(&key));
    PREPARED.with_borrow_mut(|(prepared, bytes)| {
        if *bytes > PREPARED_BYTES && !prepared.contains_key(&key) {
            (*prepared, *bytes) = Default::default();
        }
        let Prepared { matcher, analysers, .. } = match prepared.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let made = free.insert(Prepared::new(&search, expansions.as_ref())?);
                *bytes += made.bytes(length);
                made
            }
        };
        let found = matcher.matches(|column, visit| {
            analysers[column].each_token(&documents.get(column).and_then(sent).unwrap_or_default(), visit)
        });
        Ok(Value { kind: Some(value::Kind::Boolean(found)) })
    })
}
