//! Gives the terms that Lance's tokenizer does, but runs its filters only on a spelling that is new.

use std::ops::Range;

use lancet_search::spelling::{Initials, Memo, each_ascii_word};
use lancet_search::{Token, Tokenizer as _};

use crate::Result;
use crate::base::cancel::checkpoint;
use crate::table::indexes::{Params, StoredTokenizer, TextOptions};

/// Ids and URLs never repeat, so a memo that has grown to this starts anew.
const MEMO_BYTES: usize = 4 << 20;
const WORDS_PER_CHECKPOINT: u32 = 1024;

#[derive(Debug, Clone)]
pub struct Tokenizer {
    splitter: Splitter,
    filters: StoredTokenizer,
    /// Its filters change the first letter of an ASCII word in nothing but case.
    keeps_initials: bool,
    makes_ngrams: bool,
    pub memo: Memo,
}

#[derive(Debug, Clone)]
struct Splitter {
    general: StoredTokenizer,
    /// In ASCII text, its words are the runs of letters and digits. A space before one always parts two words.
    is_simple: bool,
}

/// A word as it is spelt.
struct Spelling<'a> {
    /// It is `source[within]`.
    source: &'a str,
    within: Range<usize>,
    position: u32,
    span: Range<usize>,
}

impl Splitter {
    /// It may leave out the ASCII words that do not start with one of `initials`.
    #[inline]
    fn each(&mut self, text: &str, initials: Initials, mut visit: impl FnMut(Spelling)) {
        let (bytes, mut start, mut next) = (text.as_bytes(), 0, 0_u32);
        let starts_a_word = |at: &usize| bytes[at - 1] == b' ' && bytes[*at].is_ascii_alphanumeric();
        loop {
            checkpoint();
            // Only the words around a character outside ASCII go to Lance.
            let other = match self.is_simple {
                false => 0..text.len(),
                true if bytes[start..].is_ascii() => text.len()..text.len(),
                true => {
                    let odd = start + bytes[start..].iter().take_while(|byte| byte.is_ascii()).count();
                    (start + 1..odd).rfind(starts_a_word).unwrap_or(start)
                        ..(odd + 1..text.len()).find(starts_a_word).unwrap_or(text.len())
                }
            };
            each_ascii_word(&bytes[start..other.start], |word| {
                let span = start + word.start..start + word.end;
                if initials.has(bytes[span.start]) {
                    visit(Spelling { source: text, within: span.clone(), position: next, span });
                }
                next = next.wrapping_add(1);
                if next.is_multiple_of(WORDS_PER_CHECKPOINT) {
                    checkpoint();
                }
            });
            let first = next;
            // To `raw`, even an empty text is a word.
            if !other.is_empty() || !self.is_simple {
                self.general.each(&text[other.clone()], |Token { text, position, span, .. }| {
                    checkpoint();
                    let (position, span) =
                        (first.wrapping_add(position), other.start + span.start..other.start + span.end);
                    visit(Spelling { source: text, within: 0..text.len(), position, span });
                    next = position.wrapping_add(1);
                });
            }
            start = other.end;
            if start == text.len() {
                return;
            }
        }
    }
}

impl Tokenizer {
    /// `params` are those of `options`.
    pub(super) fn new(options: &TextOptions, params: &Params) -> Result<Self> {
        let base = params.get("base_tokenizer").and_then(|base| base.as_str()).unwrap_or_default();
        let has_built_in_list = params["remove_stop_words"] == true && params["custom_stop_words"].is_null();
        // Lance has the stop words of all languages only behind ICU, so then the whole of it splits.
        let (general, filters, is_simple) = match base.starts_with("icu") && has_built_in_list {
            true => (options.clone(), options.splitting().filtering(), false),
            false => (options.splitting(), options.filtering(), ["simple", "icu/split"].contains(&base)),
        };
        let splitter = Splitter { general: general.tokenizer()?, is_simple };
        let keeps_initials = params["stem"] == false || params["language"] == "English";
        let makes_ngrams = base == "ngram";
        Ok(Self {
            splitter,
            keeps_initials,
            makes_ngrams,
            filters: filters.tokenizer()?,
            memo: Memo::default(),
        })
    }

    /// Visits each term's number in the memo, and its position. The memo is the caller's to bound.
    #[inline]
    pub fn each_number(&mut self, text: &str, mut visit: impl FnMut(u32, u32)) {
        let Self { splitter, filters, memo, .. } = self;
        splitter.each(text, Initials::ALL, |word| {
            if let Some(number) = memo.number(word.source, word.within, filters) {
                visit(number, word.position);
            }
        });
    }

    /// Visits the tokens that start with one of `initials`, and maybe others.
    /// Lance puts every n-gram at position zero. Here it has that of its first character.
    #[inline]
    pub fn each_token(&mut self, text: &str, initials: Initials, mut visit: impl FnMut(Token)) {
        let (Self { splitter, filters, keeps_initials, makes_ngrams, memo }, mut visited) = (self, 0_u32);
        let (mut start, mut letters) = (0, 0_u32);
        let initials = if *keeps_initials { initials } else { Initials::ALL };
        splitter.each(text, initials, |Spelling { source, within, mut position, span }| {
            if *makes_ngrams {
                letters =
                    letters.wrapping_add(u32::from(std::mem::replace(&mut start, span.start) < span.start));
                position = letters;
            }
            if visited.is_multiple_of(WORDS_PER_CHECKPOINT) && memo.bytes() > MEMO_BYTES {
                *memo = Memo::default();
            }
            visited = visited.wrapping_add(1);
            if let Some(number) = memo.number(source, within, filters) {
                visit(Token { text: memo.terms.get(number), position, source: text, span });
            }
        });
    }
}
