//! Turns a piece of a query's text into a tree over the terms of some columns.

use lancet_search::{Blend, Form, Order, Pattern, Phrase, Query, Term};

use super::calls::Corpus;
use super::options::{Fuzziness, SearchOptions};
use crate::analysis::{QueryWord, Sought, mistyped, phrase_spellings, query_words, wildcard};
use crate::{Error, Result};

/// For each column.
const MAX_TERMS: usize = 65_536;

/// A corpus, and its weight.
pub type Field = (usize, f64);

/// Each of its trees is absent if the text has no term in any column.
pub struct Leaves<'a> {
    corpora: &'a mut [Corpus],
    pub options: &'a SearchOptions,
    /// What was analysed, and for which corpus.
    pub typed: Vec<(usize, String)>,
    /// Lance would look for other terms.
    pub is_respelt: bool,
    /// The terms so far, for each corpus.
    counts: Vec<usize>,
}

fn too_many(terms: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the query has {terms} terms, and the limit is {MAX_TERMS}"))
}

fn exact(term: &Sought) -> Pattern {
    let others = term.others.iter().map(|text| Form { text: text.clone(), spent: 0 }).collect();
    Pattern { text: term.text.clone(), others, is_piece: term.is_piece, ..Pattern::default() }
}

impl<'a> Leaves<'a> {
    pub fn new(corpora: &'a mut [Corpus], options: &'a SearchOptions) -> Self {
        Self { counts: vec![0; corpora.len()], corpora, options, typed: Vec::new(), is_respelt: false }
    }

    fn term(&mut self, field: usize, pattern: Pattern) -> Result<Term> {
        self.counts[field] += 1;
        if self.counts[field] > MAX_TERMS {
            return Err(too_many("more"));
        }
        self.is_respelt |= !pattern.others.is_empty();
        Ok(Term { field, pattern: self.corpora[field].number(pattern) })
    }

    /// The best of what `make` gives in each field.
    fn best(
        &mut self,
        fields: &[Field],
        mut make: impl FnMut(&mut Self, usize) -> Result<Option<Query>>,
    ) -> Result<Option<Query>> {
        let mut parts = Vec::with_capacity(fields.len());
        for (field, weight) in fields {
            parts.extend(make(self, *field)?.map(|query| query.boosted(*weight)));
        }
        Ok((!parts.is_empty()).then(|| Query::of(Query::Best, parts)))
    }

    /// One spelling, in one field.
    fn spelt(&mut self, field: usize, terms: &[Sought], order: Order) -> Result<Query> {
        if let [only @ Sought { is_piece: false, .. }] = terms {
            return self.term(field, exact(only)).map(Query::Term);
        }
        let needs_text = terms.iter().any(|term| term.is_piece) || self.corpora[field].analyser.makes_ngrams;
        let mut placed = |term: &Sought| {
            Ok((term.position, self.term(field, Pattern { needs_positions: true, ..exact(term) })?.pattern))
        };
        let terms = terms.iter().map(&mut placed).collect::<Result<_>>()?;
        Ok(Query::Phrase(Phrase { field, terms, order, needs_text }))
    }

    pub fn phrase(&mut self, fields: &[Field], text: &str, order: Order) -> Result<Option<Query>> {
        self.best(fields, |leaves, field| {
            let analyser = leaves.corpora[field].analyser.clone();
            if analyser.makes_ngrams && (order != Order::Kept(0) || analyser.has("prefix_only")) {
                return Err(Error::invalid(
                    "on an ngram index a phrase is a substring, so it takes no slop and no prefix_only; use lance_match with 'operator=AND'",
                ));
            }
            leaves.typed.push((field, text.to_string()));
            let spellings = phrase_spellings(&analyser, text);
            leaves.is_respelt |= spellings.len() > 1 || analyser.makes_ngrams;
            let parts = spellings.iter().map(|terms| leaves.spelt(field, terms, order)).collect::<Result<Vec<_>>>()?;
            Ok((!parts.is_empty()).then(|| Query::of(Query::Best, parts)))
        })
    }

    pub fn wildcard(&mut self, fields: &[Field], text: &str) -> Result<Option<Query>> {
        self.best(fields, |leaves, field| {
            let pattern = wildcard(&leaves.corpora[field].analyser, text)?;
            Ok(Some(Query::Wildcard(leaves.term(field, pattern)?)))
        })
    }

    fn fuzzy(&mut self, field: usize, term: &Sought, fuzziness: Fuzziness) -> Result<Query> {
        let (mut pattern, SearchOptions { prefix_length, max_expansions, .. }) = (exact(term), self.options);
        pattern.distance = fuzziness.edits(&term.text);
        if pattern.distance > 0 {
            pattern.prefix =
                term.text.char_indices().nth(*prefix_length).map_or(term.text.len(), |own| own.0);
            pattern.cap = *max_expansions;
            pattern.others.extend(mistyped(&self.corpora[field].analyser, term, *prefix_length)?);
        }
        self.term(field, pattern).map(Query::Term)
    }

    /// The best of some spellings of one word. Those of one term count as one, through all of `fields`.
    /// Only the first is fuzzy.
    fn word(&mut self, fields: &[Field], mut spellings: &[&[Sought]], fuzziness: Fuzziness) -> Result<Query> {
        if let ([(field, 1.0)], [only], Fuzziness::NONE) = (fields, spellings, fuzziness) {
            return self.spelt(*field, only, Order::Kept(0));
        }
        let mut parts = Vec::new();
        if let [usual, others @ ..] = spellings
            && usual.iter().any(|term| fuzziness.edits(&term.text) > 0)
        {
            spellings = others;
            parts.extend(self.best(fields, |leaves, field| {
                let terms = usual.iter().map(|term| leaves.fuzzy(field, term, fuzziness));
                Ok(Some(Query::of(Query::All, terms.collect::<Result<_>>()?)))
            })?);
        }
        let mut terms = Vec::new();
        for spelling in spellings {
            if let [only @ Sought { is_piece: false, .. }] = spelling {
                for (field, _) in fields {
                    terms.push(self.term(*field, exact(only))?);
                }
            } else {
                parts.extend(
                    self.best(fields, |leaves, field| {
                        leaves.spelt(field, spelling, Order::Kept(0)).map(Some)
                    })?,
                );
            }
        }
        terms.sort_unstable_by_key(|term| (term.field, term.pattern));
        terms.dedup();
        parts.extend(match (&terms[..], fields) {
            ([], _) => None,
            ([only], [(_, 1.0)]) => Some(Query::Term(*only)),
            _ => Some(Query::Blend(Blend { terms, fields: fields.to_vec() })),
        });
        Ok(Query::of(Query::Best, parts))
    }

    /// What `make` gives for the words of `text`: once if the fields are combined, and else for the best one.
    fn analysed(
        &mut self,
        fields: &[Field],
        text: &str,
        mut make: impl FnMut(&mut Self, &[Field], &[QueryWord]) -> Result<Query>,
    ) -> Result<Option<Query>> {
        let mut analyse = |leaves: &mut Self, fields: &[Field]| {
            let analyser = &leaves.corpora[fields[0].0].analyser;
            if fields.iter().any(|(field, _)| leaves.corpora[*field].analyser.key != analyser.key) {
                return Err(Error::invalid(
                    "combined_fields needs one analyser for all its columns; index them with the same options, or use best_fields",
                ));
            }
            let words = query_words(analyser, text)?;
            if words.len() > MAX_TERMS {
                return Err(too_many(words.len()));
            }
            leaves.typed.push((fields[0].0, text.to_string()));
            let is_plain = |word: &QueryWord| matches!(&word.spellings[..], [only] if only.len() == 1);
            leaves.is_respelt |= text.contains(['\'', '’', '＇']) || !words.iter().all(is_plain);
            (!words.is_empty()).then(|| make(leaves, fields, &words)).transpose()
        };
        match fields {
            [_, ..] if self.options.combines => analyse(self, fields),
            _ => self.best(fields, |leaves, field| analyse(leaves, &[(field, 1.0)])),
        }
    }

    /// As `lance_match` takes it.
    pub fn words(&mut self, fields: &[Field], text: &str) -> Result<Option<Query>> {
        let options = self.options;
        self.analysed(fields, text, |leaves, fields, mut words| {
            let (synonyms, mut parts) =
                (leaves.corpora[fields[0].0].synonyms(options)?, Vec::with_capacity(words.len()));
            while let Some(first) = words.first() {
                let (count, others) = synonyms.as_ref().and_then(|synonyms| synonyms.longest(words)).unzip();
                let count = count.unwrap_or(1);
                // An entry of several words is a phrase, also the one that was typed.
                let (own, fuzziness) = if count == 1 {
                    (&first.spellings[..], options.fuzziness)
                } else {
                    (&[][..], Fuzziness::NONE)
                };
                let spellings: Vec<_> =
                    own.iter().chain(others.into_iter().flatten()).map(Vec::as_slice).collect();
                parts.push(leaves.word(fields, &spellings, fuzziness)?);
                words = &words[count..];
            }
            Ok(Query::of(if options.all_terms { Query::All } else { Query::Any }, parts))
        })
    }

    /// One word of a query string. If the analyser parts it, it is a phrase, or needs each fuzzy part.
    pub fn bare_word(&mut self, fields: &[Field], text: &str, fuzziness: Fuzziness) -> Result<Option<Query>> {
        let options = self.options;
        self.analysed(fields, text, |leaves, fields, words| {
            fn slices(spellings: &[Vec<Sought>]) -> Vec<&[Sought]> {
                spellings.iter().map(Vec::as_slice).collect()
            }
            let corpus = &mut leaves.corpora[fields[0].0];
            if fuzziness != Fuzziness::NONE
                || corpus.analyser.has("prefix_only") && corpus.analyser.makes_ngrams
            {
                let parts = words.iter().map(|word| leaves.word(fields, &slices(&word.spellings), fuzziness));
                return Ok(Query::of(Query::All, parts.collect::<Result<_>>()?));
            }
            let (synonyms, phrase) = (
                corpus.synonyms(options)?,
                match words {
                    [first, .., last] => {
                        phrase_spellings(&corpus.analyser, &text[first.span.start..last.span.end])
                    }
                    _ => Vec::new(),
                },
            );
            let entry =
                synonyms.as_ref().and_then(|own| own.longest(words)).filter(|own| own.0 == words.len());
            let mut spellings = slices(if phrase.is_empty() { &words[0].spellings } else { &phrase });
            spellings.extend(entry.into_iter().flat_map(|own| own.1).map(Vec::as_slice));
            leaves.word(fields, &spellings, fuzziness)
        })
    }
}
