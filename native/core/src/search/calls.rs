//! All the searches of one scan, checked and analysed.

use std::fmt;
use std::sync::Arc;

use lancet_search::{Pattern, Phrase, Query, Term, TextMatcher, Weights};
use prost::Message;

use super::options::{SearchOptions, function};
use crate::analysis::{Analyser, refuse_lost};
use crate::base::cache::{ByKey, Key};
use crate::proto::search::Kind;
use crate::proto::{Search, SearchColumn};
use crate::{Error, Result};

pub const MAX_QUERY_BYTES: usize = 1 << 20;
const MAX_TERMS: usize = 65_536;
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
}

impl Corpus {
    /// The position of each term of `text`, and the index of its pattern.
    fn terms(&mut self, text: &str, options: &SearchOptions, kind: Kind) -> Vec<(u32, usize)> {
        let mut tokens = Vec::new();
        self.analyser.each_token(text, |token| tokens.push((token.text.to_string(), token.position)));
        let needs_positions = kind == Kind::Phrase && tokens.len() > 1;
        let term = |(text, position)| {
            let pattern = options.pattern(text, needs_positions);
            let number = self.numbers.entry(Key::of(&pattern)).or_insert_with(|| {
                self.patterns.push(pattern);
                self.patterns.len() - 1
            });
            (position, *number)
        };
        tokens.into_iter().map(term).collect()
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
    text: String,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Debug, Default)]
pub struct Searches {
    pub corpora: Vec<Corpus>,
    pub calls: Vec<Call>,
    pub fingerprint: u64,
    numbers: ByKey<usize>,
}

impl Searches {
    /// One search, unless it has a word that one of its analysers can never find.
    pub fn checked(search: &Search) -> Result<Self> {
        let mut searches = Self::default();
        searches.add(search)?;
        let text = String::from_utf8_lossy(search.query());
        searches.corpora.iter().try_for_each(|corpus| refuse_lost(&corpus.analyser, &text, None))?;
        Ok(searches)
    }

    /// Returns the index of the search's call. Equal searches share one.
    pub fn add(&mut self, search: &Search) -> Result<usize> {
        let key = Key::of_bytes(&search.encode_to_vec());
        if let Some(number) = self.numbers.get(&key) {
            return Ok(*number);
        }
        let kind = search.kind();
        let refuse = |problem: String| Error::invalid(format!("{}: {problem}", function(kind)));
        if self.calls.len() == MAX_SEARCHES {
            return Err(refuse(format!(
                "one scan takes at most {MAX_SEARCHES} searches; for a table of queries, use SEARCH_JOIN"
            )));
        }
        let options = SearchOptions::of(search)?;
        if search.query().len() > MAX_QUERY_BYTES {
            return Err(refuse(format!(
                "the query has {} bytes, and the limit is {MAX_QUERY_BYTES}",
                search.query().len()
            )));
        }
        let text =
            str::from_utf8(search.query()).map_err(|_| refuse("the query is not valid UTF-8".to_string()))?;
        let (mut corpora, mut in_columns) = (Vec::new(), Vec::new());
        for column in &search.columns {
            let field = self.corpus(column, &corpora)?;
            if kind == Kind::Phrase && self.corpora[field].analyser.makes_ngrams {
                return Err(refuse("the column's index has the ngram tokenizer, which keeps no word order; use lance_match with 'operator=AND'".to_string()));
            }
            let terms = self.corpora[field].terms(text, &options, kind);
            if terms.len() > MAX_TERMS {
                return Err(refuse(format!(
                    "the query has {} terms, and the limit is {MAX_TERMS}",
                    terms.len()
                )));
            }
            corpora.push(field);
            in_columns.push(if kind == Kind::Phrase && terms.len() > 1 {
                Query::Phrase(Phrase { field, terms, slop: options.slop })
            } else {
                let terms = terms.into_iter().map(|(_, pattern)| Query::Term(Term { field, pattern }));
                Query::of(if options.all_terms { Query::All } else { Query::Any }, terms.collect())
            });
        }
        let query = Query::of(Query::Best, in_columns).boosted(options.boost);
        self.calls.push(Call { kind, options, corpora, query, text: describe(search, text) });
        self.fingerprint = Key::of((self.fingerprint, key)).0 as u64;
        self.numbers.insert(key, self.calls.len() - 1);
        Ok(self.calls.len() - 1)
    }

    /// The columns of one call never share a corpus, because those of a row-wise search have no paths.
    fn corpus(&mut self, column: &SearchColumn, taken: &[usize]) -> Result<usize> {
        let path = column.path.clone().unwrap_or_default().names;
        let analyser = Analyser::parse(&column.analyser)?;
        let known = self.corpora.iter().enumerate().position(|(number, corpus)| {
            corpus.path == path && corpus.analyser.key == analyser.key && !taken.contains(&number)
        });
        Ok(known.unwrap_or_else(|| {
            self.corpora.push(Corpus { path, analyser, patterns: Vec::new(), numbers: ByKey::default() });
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
