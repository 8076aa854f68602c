//! Postings for rows that no index covers, made from their text.

use std::sync::Arc;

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
}

impl<'a> Inverter<'a> {
    pub fn new(patterns: &'a [Pattern]) -> Self {
        let with_positions = patterns.iter().any(|pattern| pattern.needs_positions);
        Self { patterns, with_positions, numbers: HashMap::new(), postings: Vec::new() }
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
        for pattern in self.patterns {
            match pattern.distance {
                0 => chunk.vocabulary.get_key_value(pattern.text.as_str()).into_iter().for_each(&mut want),
                _ => (lexicon.near(pattern).into_iter())
                    .filter_map(|(_, word)| chunk.vocabulary.get_key_value(word))
                    .for_each(&mut want),
            }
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
        self.postings.iter().map(Builder::bytes).sum()
    }

    /// `reserve` is told the bytes of the result as they grow, and may refuse them.
    pub fn finish<E>(
        self,
        lengths: Arc<Lengths>,
        mut reserve: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Words, E> {
        let postings: Vec<_> =
            self.postings.into_iter().map(|mut postings| postings.finish(&lengths)).collect();
        let mut bytes = postings.iter().map(|own| own.bytes()).sum::<usize>() + lengths.bytes();
        let word = |(edits, text): (u8, &str)| {
            let (text, number) = self.numbers.get_key_value(text)?;
            Some(Word { text: text.clone(), edits, postings: postings[*number].clone() })
        };
        let lexicon = Lexicon::new(self.numbers.keys().map(AsRef::as_ref), self.patterns);
        let mut by_pattern = Vec::with_capacity(self.patterns.len());
        for pattern in self.patterns {
            let words: Vec<_> = match pattern.distance {
                0 => word((0, &pattern.text)).into_iter().collect(),
                _ => lexicon.near(pattern).into_iter().filter_map(word).collect(),
            };
            bytes += size_of::<Vec<Word>>() + size_of::<Word>() * words.capacity();
            reserve(bytes)?;
            by_pattern.push(words);
        }
        reserve(bytes).map(|()| Words { by_pattern, lengths, has_positions: true })
    }
}
