//! What this crate needs of an analyser. The caller has the real one, so that terms are the index's.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

#[derive(Debug, Clone)]
pub struct Token<'a> {
    pub text: &'a str,
    /// Dropped words leave gaps.
    pub position: u32,
    /// It was made from `source[span]`.
    pub source: &'a str,
    pub span: Range<usize>,
}

impl Token<'_> {
    /// The end of the accents and tone marks that follow it. Some tokenizers take those for gaps.
    pub fn end_with_marks(&self) -> usize {
        let after = self.source.get(self.span.end..).unwrap_or_default();
        self.span.end + after.len() - after.trim_start_matches(is_combining_mark).len()
    }

    /// Whether such a mark parts it from the rest of its word.
    pub fn is_piece(&self) -> bool {
        let before = self.source.get(..self.span.start).unwrap_or_default();
        before.ends_with(is_combining_mark) || self.end_with_marks() > self.span.end
    }
}

pub trait Tokenizer {
    /// A long text is its to interrupt.
    fn each(&mut self, text: &str, visit: impl FnMut(Token));
}
