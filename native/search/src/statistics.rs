//! What BM25 needs to know of a whole table: counted in parts, added up, and turned into weights.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fixedbitset::FixedBitSet;

use crate::postings::Words;
use crate::{Blend, Lexicon, Pattern, Term};

/// Of one field, in some live rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Counts {
    /// Rows that have tokens.
    pub documents: u64,
    pub tokens: u64,
    /// For each word that a pattern stands for, the rows that have it.
    pub frequencies: BTreeMap<String, u64>,
}

impl Counts {
    /// Adds the `live` rows of a fragment.
    pub fn add_live(&mut self, words: &Words, live: &FixedBitSet) {
        let lengths = &words.lengths;
        self.documents += lengths.documents;
        self.tokens += lengths.tokens;
        let dead: Vec<_> = live.zeroes().map(|row| row as u32).filter(|row| lengths.get(*row) > 0).collect();
        for length in dead.iter().map(|row| lengths.get(*row)) {
            self.documents -= 1;
            self.tokens -= u64::from(length);
        }
        let mut counted = BTreeSet::new();
        for word in words.by_pattern.iter().flatten().filter(|word| counted.insert(&word.text)) {
            *self.frequencies.entry(word.text.to_string()).or_default() += word.postings.count_without(&dead);
        }
    }

    /// Adds the counts of other rows.
    pub fn add(&mut self, other: Self) {
        self.documents += other.documents;
        self.tokens += other.tokens;
        for (word, frequency) in other.frequencies {
            *self.frequencies.entry(word).or_default() += frequency;
        }
    }

    /// The words that each pattern keeps, with their edits: nearest first, and then in byte order.
    pub fn expansions(&self, patterns: &[Pattern]) -> Vec<Vec<(u8, &str)>> {
        let lexicon = Lexicon::new(self.frequencies.keys().map(String::as_str), patterns);
        let expand = |pattern: &Pattern| {
            let words = if pattern.is_wildcard() { Vec::new() } else { lexicon.near(pattern) };
            let counted = |(edits, word)| Some((edits, self.frequencies.get_key_value(word)?.0.as_str()));
            let mut words: Vec<(u8, &str)> = words.into_iter().filter_map(counted).collect();
            words.sort_unstable();
            words.truncate(pattern.cap.unwrap_or(usize::MAX));
            words
        };
        patterns.iter().map(expand).collect()
    }
}

fn idf(documents: u64, frequency: u64) -> f64 {
    ((documents as f64 - frequency as f64 + 0.5) / (frequency as f64 + 0.5)).ln_1p()
}

/// What the whole table says of a term.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Standing {
    pub documents: u64,
    pub frequency: u64,
    pub idf: f64,
    pub average_length: f64,
}

struct PatternWeight {
    /// That of its most frequent word.
    frequency: u64,
    idf: f64,
    /// Present if the pattern has a cap.
    kept: Option<HashSet<String>>,
}

struct FieldWeights {
    documents: u64,
    average_length: f64,
    patterns: Vec<PatternWeight>,
}

/// A table's counts, arranged by field and pattern.
#[derive(Default)]
pub struct Weights(Vec<FieldWeights>);

impl Weights {
    /// Adds the next field, whose patterns have no words yet.
    pub fn add_field(&mut self, documents: u64, tokens: u64, patterns: &[Pattern]) {
        let blank = |pattern: &Pattern| PatternWeight {
            frequency: 0,
            idf: idf(documents, 0),
            kept: pattern.cap.map(|_| HashSet::new()),
        };
        let average_length = tokens.max(1) as f64 / documents.max(1) as f64;
        self.0.push(FieldWeights {
            documents,
            average_length,
            patterns: patterns.iter().map(blank).collect(),
        });
    }

    /// Adds one of a term's [expansions](Counts::expansions).
    pub fn add_word(&mut self, term: Term, word: &str, frequency: u64) {
        let FieldWeights { documents, patterns, .. } = &mut self.0[term.field];
        let weight = &mut patterns[term.pattern];
        if frequency > weight.frequency {
            (weight.frequency, weight.idf) = (frequency, idf(*documents, frequency));
        }
        weight.kept.iter_mut().for_each(|kept| kept.extend([word.to_string()]));
    }

    /// The only words that a term stands for, if it has a cap.
    pub(crate) fn kept(&self, term: Term) -> Option<&HashSet<String>> {
        self.0[term.field].patterns[term.pattern].kept.as_ref()
    }

    /// Drops the words of a field that a cap leaves out.
    pub fn apply_caps(&self, field: usize, words: &mut Words) {
        for (pattern, words) in words.by_pattern.iter_mut().enumerate() {
            if let Some(kept) = self.kept(Term { field, pattern }) {
                words.retain(|word| kept.contains(&*word.text));
            }
        }
    }

    pub(crate) fn of_term(&self, term: Term) -> Standing {
        let FieldWeights { documents, average_length, ref patterns } = self.0[term.field];
        let PatternWeight { frequency, idf, .. } = patterns[term.pattern];
        Standing { documents, frequency, idf, average_length }
    }

    /// The rows of its fullest field, the frequency of its commonest term, and the tokens of all its fields.
    pub(crate) fn of_blend(&self, blend: &Blend) -> Standing {
        let fields = blend.fields.iter().map(|(field, factor)| (&self.0[*field], factor));
        let documents = fields.clone().map(|(field, _)| field.documents).max().unwrap_or(0);
        let frequency = blend.terms.iter().map(|term| self.of_term(*term).frequency).max().unwrap_or(0);
        let share = |field: &FieldWeights| field.documents as f64 / documents.max(1) as f64;
        let lengths = fields.map(|(field, factor)| factor * field.average_length * share(field));
        let average_length = if documents == 0 { 1.0 } else { lengths.sum() };
        Standing { documents, frequency, idf: idf(documents, frequency), average_length }
    }

    #[cfg(test)]
    pub(crate) fn stretch(&mut self, ratio: f64) {
        self.0.iter_mut().for_each(|field| field.average_length *= ratio);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{exact, fuzzy, invert};

    #[test]
    fn counts_leave_out_dead_and_empty_rows_and_count_a_shared_word_once() {
        let words = invert(&["fox fox dog", "", "fox", "box cat"], &[exact("fox"), fuzzy("fox", 1)]);
        let mut counts = Counts::default();
        counts.add_live(&words, &FixedBitSet::with_capacity_and_blocks(4, [0b1011]));
        counts.add(counts.clone());
        let frequencies = [("box".to_string(), 2), ("fox".to_string(), 2)].into();
        assert_eq!(counts, Counts { documents: 4, tokens: 10, frequencies });
    }

    #[test]
    fn a_cap_keeps_the_nearest_words_and_then_the_first() {
        let frequencies = ["abs", "box", "fox", "sox", "bog"].map(|word| (word.to_string(), 1)).into();
        let counts = Counts { documents: 5, tokens: 5, frequencies };
        let capped = Pattern { cap: Some(2), ..fuzzy("fox", 2) };
        assert_eq!(counts.expansions(&[capped, exact("owl")]), [vec![(0, "fox"), (1, "box")], vec![]]);
    }
}
