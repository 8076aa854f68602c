//! Postings for rows that no index covers, made from their text.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use hashbrown::HashMap;

use super::{Builder, Lengths, Word, Words};
use crate::interrupt::checkpoint;
use crate::{Lexicon, Pattern, Tokenizer};

/// A batch of rows, tokenised. It serves any later query without the analyser.
#[derive(Default)]
pub struct Chunk {
    vocabulary: HashMap<Arc<str>, u32>,
    /// Each row's offset and number of tokens.
    rows: Vec<(u32, u32)>,
    words: Vec<u32>,
    positions: Vec<u32>,
}

impl Chunk {
    /// Rows must come in order.
    pub fn push(&mut self, row: u32, text: &str, tokenizer: &mut impl Tokenizer) {
        let before = self.words.len();
        tokenizer.each(text, |token| {
            let next = self.vocabulary.len() as u32;
            let known = self.vocabulary.get(token.text).copied();
            self.words
                .push(known.unwrap_or_else(|| *self.vocabulary.entry(token.text.into()).or_insert(next)));
            self.positions.push(token.position);
        });
        self.rows.push((row, (self.words.len() - before) as u32));
    }

    /// Each row's offset and number of tokens.
    pub fn rows(&self) -> &[(u32, u32)] {
        &self.rows
    }

    /// Adds to `rows` those that have one of `words`.
    fn mark(&self, words: &FixedBitSet, rows: &mut FixedBitSet) {
        let mut rest = if words.is_clear() { &[] } else { &self.words[..] };
        for (row, length) in &self.rows {
            let own = rest.split_off(..*length as usize).unwrap_or_default();
            if own.iter().any(|word| words.contains(*word as usize)) {
                rows.grow_and_insert(*row as usize);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        72 * self.vocabulary.len() + 8 * (self.rows.len() + self.words.capacity())
    }
}

/// Gathers the postings of the words that some patterns stand for, chunk by chunk.
pub struct Inverter<'a> {
    patterns: &'a [Pattern],
    with_positions: bool,
    numbers: HashMap<Arc<str>, usize>,
    postings: Vec<Builder>,
    /// The number of each wildcard, and its rows.
    wildcards: Vec<(usize, FixedBitSet)>,
}

impl<'a> Inverter<'a> {
    pub fn new(patterns: &'a [Pattern]) -> Self {
        let with_positions = patterns.iter().any(|pattern| pattern.needs_positions);
        let wildcards = (0..patterns.len()).filter(|number| patterns[*number].is_wildcard());
        let wildcards = wildcards.map(|number| (number, FixedBitSet::new())).collect();
        Self { patterns, with_positions, numbers: HashMap::new(), postings: Vec::new(), wildcards }
    }

    /// Returns the bytes that it holds now.
    pub fn add(&mut self, chunk: &Chunk) -> usize {
        checkpoint();
        const UNWANTED: u32 = u32::MAX;
        let mut wanted = vec![UNWANTED; chunk.vocabulary.len()];
        let mut want = |(word, id): (&Arc<str>, &u32)| {
            wanted[*id as usize] = *self.numbers.entry(word.clone()).or_insert_with(|| {
                self.postings.push(Builder::default());
                self.postings.len() - 1
            }) as u32;
        };
        let lexicon = Lexicon::new(chunk.vocabulary.keys().map(AsRef::as_ref), self.patterns);
        let words = |pattern| {
            lexicon.near(pattern).into_iter().filter_map(|(_, word)| chunk.vocabulary.get_key_value(word))
        };
        self.patterns.iter().filter(|pattern| !pattern.is_wildcard()).flat_map(words).for_each(&mut want);
        for (number, rows) in &mut self.wildcards {
            chunk.mark(&words(&self.patterns[*number]).map(|(_, id)| *id as usize).collect(), rows);
        }
        let mut rows = chunk.rows.iter();
        let (mut row, mut row_end) = (0, 0);
        for (index, id) in chunk.words.iter().enumerate().filter(|(_, id)| wanted[**id as usize] != UNWANTED)
        {
            while index >= row_end
                && let Some((next, length)) = rows.next()
            {
                (row, row_end) = (*next, row_end + *length as usize);
            }
            self.postings[wanted[*id as usize] as usize]
                .push_occurrence(row, self.with_positions.then(|| chunk.positions[index]));
        }
        self.postings.iter().map(Builder::bytes).sum::<usize>() + self.wildcard_bytes()
    }

    fn wildcard_bytes(&self) -> usize {
        self.wildcards.iter().map(|(_, rows)| rows.len() / 8).sum()
    }

    /// `reserve` is told the bytes of the result as they grow, and may refuse them.
    pub fn finish<E>(
        self,
        lengths: Arc<Lengths>,
        mut reserve: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Words, E> {
        let mut bytes = self.wildcard_bytes() + lengths.bytes();
        let postings: Vec<_> =
            self.postings.into_iter().map(|mut postings| postings.finish(&lengths)).collect();
        bytes += postings.iter().map(|own| own.bytes()).sum::<usize>();
        let word = |(edits, text): (u8, &str)| {
            let (text, number) = self.numbers.get_key_value(text)?;
            Some(Word { text: text.clone(), edits, postings: postings[*number].clone() })
        };
        let lexicon = Lexicon::new(self.numbers.keys().map(AsRef::as_ref), self.patterns);
        let mut by_pattern = Vec::with_capacity(self.patterns.len());
        for pattern in self.patterns {
            let words = if pattern.is_wildcard() { Vec::new() } else { lexicon.near(pattern) };
            let mut words: Vec<_> = words.into_iter().filter_map(word).collect();
            words.shrink_to_fit();
            bytes += size_of::<Vec<Word>>() + size_of::<Word>() * words.capacity();
            reserve(bytes)?;
            by_pattern.push(words);
        }
        let wildcards =
            self.wildcards.into_iter().map(|(number, rows)| (number, Arc::new(rows.into()))).collect();
        reserve(bytes).map(|()| Words { by_pattern, wildcards, lengths, has_positions: true })
    }
}
