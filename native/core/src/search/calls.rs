//! All the searches of one scan, checked and analysed.

use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::{Arc, OnceLock};

use lancet_search::syntax::{self, Syntax};
use lancet_search::{Order, Pattern, Query, Term, TextMatcher, Weights};
use prost::Message;

use super::boolean::{Compiler, Truth};
use super::columns;
use super::leaves::Leaves;
use super::options::{SearchOptions, function};
use super::synonyms::Synonyms;
use crate::analysis::{Analyser, refuse_lost};
use crate::base::cache::{ByKey, Key};
use crate::proto::search::Kind;
use crate::proto::{Search, SearchColumn};
use crate::{Error, Result};

pub const MAX_QUERY_BYTES: usize = 1 << 20;
const MAX_SEARCHES: usize = 10_000;
/// How much of a query a plan shows.
const DESCRIBED_CHARS: usize = 200;

/// A column under one analyser, and everything that is looked up in it. To a [`Query`] it is a field.
#[derive(Debug)]
pub struct Corpus {
    pub path: Vec<String>,
    pub analyser: Arc<Analyser>,
    pub patterns: Vec<Pattern>,
    numbers: ByKey<usize>,
    /// All queries of a join have the same.
    synonyms: ByKey<Arc<Synonyms>>,
}

impl Corpus {
    /// The index of a pattern, which is added if it is new.
    pub(super) fn number(&mut self, pattern: Pattern) -> usize {
        *self.numbers.entry(Key::of(&pattern)).or_insert_with(|| {
            self.patterns.push(pattern);
            self.patterns.len() - 1
        })
    }

    pub(super) fn synonyms(&mut self, options: &SearchOptions) -> Result<Option<Arc<Synonyms>>> {
        let Some(text) = &options.synonyms else { return Ok(None) };
        Ok(Some(match self.synonyms.entry(Key::of(text)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) => free.insert(Synonyms::parse(text, &self.analyser)?.into()).clone(),
        }))
    }
}

/// One call of a search function.
#[derive(Debug)]
pub struct Call {
    pub kind: Kind,
    pub options: SearchOptions,
    /// One for each of its columns, also where the query has no terms.
    pub corpora: Vec<usize>,
    pub query: Query,
    /// The pieces of its text that were analysed, each with the corpus.
    pub typed: Vec<(usize, String)>,
    /// Lance would look for other terms.
    pub is_respelt: bool,
    denial: OnceLock<Query>,
    syntax: Option<Syntax>,
    pub text: String,
}

impl Call {
    /// The rows for which it is false, and not NULL.
    pub fn denial(&self) -> &Query {
        self.denial.get_or_init(|| self.query.clone().denied(self.corpora.iter().copied()))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)?;
        self.syntax
            .iter()
            .try_for_each(|syntax| write!(f, " read as {:.*}", DESCRIBED_CHARS, syntax.to_string()))
    }
}

#[derive(Debug, Default)]
pub struct Searches {
    pub corpora: Vec<Corpus>,
    pub calls: Vec<Call>,
    pub fingerprint: u64,
    numbers: ByKey<usize>,
}

/// A search's text, and its tree if it is a query string.
pub(super) fn parsed(search: &Search) -> Result<(&str, Option<Syntax>)> {
    if search.query().len() > MAX_QUERY_BYTES {
        return Err(Error::invalid(format!(
            "the query has {} bytes, and the limit is {MAX_QUERY_BYTES}",
            search.query().len()
        )));
    }
    let text = str::from_utf8(search.query()).map_err(|_| Error::invalid("the query is not valid UTF-8"))?;
    let syntax = (search.kind() == Kind::Query).then(|| syntax::parse(text)).transpose();
    Ok((text, syntax.map_err(|fault| Error::invalid(fault.describe(text)))?))
}

impl Searches {
    /// One search, unless it has a word that one of its analysers can never find.
    pub fn checked(search: &Search) -> Result<Self> {
        let mut searches = Self::default();
        searches.add(search)?;
        for (corpus, text) in searches.calls.iter().flat_map(|call| &call.typed) {
            refuse_lost(&searches.corpora[*corpus].analyser, text, None)?;
        }
        Ok(searches)
    }

    /// Returns the index of the search's call. Equal searches share one.
    pub fn add(&mut self, search: &Search) -> Result<usize> {
        let key = Key::of_bytes(&search.encode_to_vec());
        if let Some(number) = self.numbers.get(&key) {
            return Ok(*number);
        }
        let call = self.call(search, SearchOptions::of(search)?);
        self.calls.push(call.map_err(|error| error.context(function(search.kind())))?);
        self.fingerprint = Key::of((self.fingerprint, key)).0 as u64;
        self.numbers.insert(key, self.calls.len() - 1);
        Ok(self.calls.len() - 1)
    }

    fn call(&mut self, search: &Search, options: SearchOptions) -> Result<Call> {
        if self.calls.len() == MAX_SEARCHES {
            return Err(Error::invalid(format!(
                "one scan takes at most {MAX_SEARCHES} searches; for a table of queries, use SEARCH_JOIN"
            )));
        }
        let ((text, syntax), kind, mut corpora) = (parsed(search)?, search.kind(), Vec::new());
        for column in &search.columns {
            corpora.push(self.corpus(column, &corpora)?);
        }
        let mut fields = columns::defaults(search, &options)?;
        fields.iter_mut().for_each(|(column, _)| *column = corpora[*column]);
        let (mut leaves, nothing) = (Leaves::new(&mut self.corpora, &options), || Query::Any(Vec::new()));
        let (query, denial) = match &syntax {
            Some(syntax) => {
                let truth =
                    Compiler { leaves: &mut leaves, search, corpora: &corpora }.query(syntax, &fields);
                let truth = truth.map_err(|fault| Error::invalid(fault.describe(text)))?;
                let Truth { holds, fails } = truth.unwrap_or_else(|| Truth::of(nothing(), &fields));
                (Some(holds), fails.into())
            }
            None if kind == Kind::Phrase => {
                (leaves.phrase(&fields, text, Order::Kept(options.slop))?, OnceLock::new())
            }
            None => (leaves.words(&fields, text)?, OnceLock::new()),
        };
        let query = query.unwrap_or_else(nothing).boosted(options.boost).tuned(options.bm25);
        let Leaves { typed, is_respelt, .. } = leaves;
        // Bad synonyms are refused also beside a query that has no use for them.
        for (field, _) in fields {
            self.corpora[field].synonyms(&options)?;
        }
        Ok(Call {
            kind,
            options,
            corpora,
            query,
            typed,
            is_respelt,
            denial,
            syntax,
            text: describe(search, text),
        })
    }

    /// The columns of one call never share a corpus, because those of a row-wise search have no paths.
    fn corpus(&mut self, column: &SearchColumn, taken: &[usize]) -> Result<usize> {
        let path = column.path.clone().unwrap_or_default().names;
        let analyser = Analyser::parse(&column.analyser)?;
        let known = self.corpora.iter().enumerate().position(|(number, corpus)| {
            corpus.path == path && corpus.analyser.key == analyser.key && !taken.contains(&number)
        });
        Ok(known.unwrap_or_else(|| {
            let (numbers, synonyms) = Default::default();
            self.corpora.push(Corpus { path, analyser, patterns: Vec::new(), numbers, synonyms });
            self.corpora.len() - 1
        }))
    }

    pub fn pattern(&self, term: Term) -> &Pattern {
        &self.corpora[term.field].patterns[term.pattern]
    }

    pub(super) fn text_matcher(&self, query: Query, weights: Option<&Weights>) -> TextMatcher {
        TextMatcher::new(query, |term| self.pattern(term), weights)
    }

    /// Some term's words can only be known from the whole table.
    pub fn is_capped(&self) -> bool {
        self.corpora.iter().flat_map(|corpus| &corpus.patterns).any(|pattern| pattern.cap.is_some())
    }
}

pub fn describe(search: &Search, text: &str) -> String {
    let mut call = String::with_capacity(DESCRIBED_CHARS);
    call.extend([function(search.kind()), "("]);
    for path in search.columns.iter().flat_map(|column| &column.path) {
        call.extend([path.names.join(".").as_str(), ", "]);
    }
    let end = text.char_indices().nth(DESCRIBED_CHARS).map_or(text.len(), |(index, _)| index);
    call.extend(["'", &text[..end], "'"]);
    if !search.options.is_empty() {
        call.extend([", '", &search.options, "'"]);
    }
    if search.slop > 0 {
        call += &format!(", {}", search.slop);
    }
    call + ")"
}
