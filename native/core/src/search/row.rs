//! Tests one row's text, for searches that cannot reach a scan.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use lancet_search::spelling::Initials;
use lancet_search::{TextMatcher, Token};
use prost::Message;

use super::calls::Searches;
use super::statistics;
use crate::Result;
use crate::analysis::{Analyser, sent};
use crate::base::cache::{ByKey, Key};
use crate::base::error::required;
use crate::proto::search::Kind;
use crate::proto::{FtsGlobalStatistics, MatchRow, Search, Value, value};

/// What a thread keeps of prepared searches. A query taken from a column makes one for each row.
const PREPARED_BYTES: usize = 8 << 20;

struct Prepared {
    matcher: TextMatcher,
    /// For a query string, which one NULL column can make NULL.
    denial: Option<TextMatcher>,
    /// One for each column.
    analysers: Vec<(Arc<Analyser>, Initials)>,
    terms: usize,
}

impl Prepared {
    /// `None` if the query is NULL.
    fn new(search: &[u8], expansions: &[u8]) -> Result<Option<Self>> {
        let Some(search) = Some(Search::decode(search)?).filter(|search| search.query.is_some()) else {
            return Ok(None);
        };
        let searches = Searches::checked(&search)?;
        let read = || statistics::read(&FtsGlobalStatistics::decode(expansions)?, &searches);
        let weights = searches.is_capped().then(read).transpose()?;
        let call = required(searches.calls.first())?;
        let matcher = searches.text_matcher(call.query.clone(), weights.as_ref());
        let denial = (call.kind == Kind::Query).then(|| searches.text_matcher(call.denial().clone(), None));
        let initials =
            |field| denial.iter().fold(matcher.initials(field), |all, own| all | own.initials(field));
        let corpora = searches.corpora.iter().enumerate();
        Ok(Some(Self {
            analysers: corpora.map(|(field, corpus)| (corpus.analyser.clone(), initials(field))).collect(),
            matcher,
            denial,
            terms: searches.corpora.iter().map(|corpus| corpus.patterns.len()).sum(),
        }))
    }

    /// Roughly the memory held, for a request of this length.
    fn bytes(&self, request: usize) -> usize {
        1024 + 400 * self.terms + 2 * request
    }
}

pub fn match_row(request: MatchRow) -> Result<Value> {
    thread_local! {
        static PREPARED: RefCell<(ByKey<Prepared>, usize)> = RefCell::default();
    }
    let MatchRow { search, documents, expansions } = request;
    if documents.iter().all(|document| document.is_null) {
        return Ok(Value::default());
    }
    let key = Key(Key::of_bytes(&search).0 ^ Key::of_bytes(&expansions).0.rotate_left(1));
    PREPARED.with_borrow_mut(|(prepared, bytes)| {
        if *bytes > PREPARED_BYTES && !prepared.contains_key(&key) {
            (*prepared, *bytes) = Default::default();
        }
        let Prepared { matcher, denial, analysers, .. } = match prepared.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let Some(made) = Prepared::new(&search, &expansions)? else { return Ok(Value::default()) };
                *bytes += made.bytes(search.len() + expansions.len());
                free.insert(made)
            }
        };
        let read = |column: usize, visit: &mut dyn FnMut(Token)| {
            let (analyser, initials) = &analysers[column];
            let text = documents.get(column).and_then(sent);
            text.map(|text| analyser.each_starting_with(*initials, &text, visit)).is_some()
        };
        let found = matcher.matches(read);
        let may_be_null = !found && documents.iter().any(|document| document.is_null);
        let is_null = may_be_null && denial.as_mut().is_some_and(|denial| !denial.matches(read));
        Ok(Value { kind: (!is_null).then_some(value::Kind::Boolean(found)) })
    })
}
