//! A text's words, as whatever a job makes of each term. It does that once for a term.

use crate::analysis::{Analyser, Tokenizer};

/// A memo of this size starts anew, unless the task has less room.
const MEMO_BYTES: usize = 16 << 20;

pub struct Words<T, F> {
    tokenizer: Tokenizer,
    of_term: F,
    most_bytes: usize,
    /// By the memo's numbers.
    known: Vec<T>,
    numbers: Vec<u32>,
    words: Vec<T>,
}

impl<T: Copy, F: Fn(&str) -> T> Words<T, F> {
    pub fn new(analyser: &Analyser, room: usize, of_term: F) -> Self {
        let (known, numbers, words) = Default::default();
        Self {
            tokenizer: analyser.tokenizer(),
            of_term,
            most_bytes: room.min(MEMO_BYTES),
            known,
            numbers,
            words,
        }
    }

    /// NULL has none.
    pub fn of(&mut self, text: Option<&str>) -> &[T] {
        let Self { tokenizer, of_term, most_bytes, known, numbers, words } = self;
        if tokenizer.memo.bytes() + size_of_val(&known[..]) > *most_bytes {
            (tokenizer.memo, *known) = Default::default();
        }
        numbers.clear();
        text.into_iter().for_each(|text| tokenizer.each_number(text, |number, _| numbers.push(number)));
        let terms = &tokenizer.memo.terms;
        known.extend((known.len() as u32..terms.count()).map(|number| of_term(terms.get(number))));
        words.clear();
        words.extend(numbers.iter().map(|number| known[*number as usize]));
        words
    }
}
