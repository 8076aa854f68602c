//! The option `synonyms`, under one analyser.

use std::collections::{BTreeSet, HashMap};

use crate::analysis::{Analyser, QueryWord, Sought, phrase_spellings, query_words, refuse_lost};
use crate::{Error, Result};

/// Each word of a query starts a lookup for each length of entry.
const MAX_ENTRY_TERMS: usize = 64;

#[derive(Debug, Default)]
pub struct Synonyms {
    /// The spellings of each group's entries.
    groups: Vec<Vec<Vec<Sought>>>,
    /// The groups that have an entry with these terms.
    by_terms: HashMap<Vec<String>, BTreeSet<usize>>,
    most_words: usize,
}

fn terms(words: &[QueryWord]) -> Vec<String> {
    words.iter().flat_map(|word| &word.spellings[0]).map(|term| term.text.clone()).collect()
}

impl Synonyms {
    pub fn parse(text: &str, analyser: &Analyser) -> Result<Self> {
        let refuse = |problem: String| {
            Error::invalid(format!("{problem}; write synonyms=\"car, automobile; nyc, new york\""))
        };
        if text.contains("=>") {
            return Err(refuse("synonyms go both ways, and take no =>".to_string()));
        }
        let mut synonyms = Self::default();
        for group in text.split([';', '；', '\n']).map(str::trim).filter(|group| !group.is_empty()) {
            let entries: Vec<_> =
                group.split([',', '，', '、']).map(str::trim).filter(|own| !own.is_empty()).collect();
            if entries.len() < 2 {
                return Err(refuse(format!("'{group:.80}' has no synonym")));
            }
            let mut spellings = Vec::new();
            for entry in entries {
                refuse_lost(analyser, entry, None)?;
                let mut words = query_words(analyser, entry)?;
                if words.is_empty() || words.len() > MAX_ENTRY_TERMS {
                    return Err(Error::invalid(format!(
                        "the synonym '{entry:.80}' must have from 1 to {MAX_ENTRY_TERMS} words beside stop words; leave it out"
                    )));
                }
                synonyms.by_terms.entry(terms(&words)).or_default().insert(synonyms.groups.len());
                synonyms.most_words = synonyms.most_words.max(words.len());
                spellings.extend(match &mut words[..] {
                    [only] => std::mem::take(&mut only.spellings),
                    _ => phrase_spellings(analyser, entry),
                });
            }
            synonyms.groups.push(spellings);
        }
        Ok(synonyms)
    }

    /// The number of words in the longest entry that `words` start with, and the spellings of its groups.
    pub fn longest(
        &self,
        words: &[QueryWord],
    ) -> Option<(usize, impl Iterator<Item = &Vec<Sought>> + use<'_>)> {
        (1..=self.most_words.min(words.len())).rev().find_map(|count| {
            let groups = self.by_terms.get(&terms(&words[..count]))?;
            Some((count, groups.iter().flat_map(|group| &self.groups[*group])))
        })
    }
}
