//! What this crate needs of an analyser. The caller has the real one, so that terms are the index's.

use std::ops::Range;

#[derive(Debug, Clone)]
pub struct Token<'a> {
    pub text: &'a str,
    /// Dropped words leave gaps.
    pub position: u32,
    /// The bytes of the text that it was made from.
    pub span: Range<usize>,
}

pub trait Tokenizer {
    /// A long text is its to interrupt.
    fn each(&mut self, text: &str, visit: impl FnMut(Token));
}
