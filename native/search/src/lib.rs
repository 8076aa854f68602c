//! Full-text search without I/O: the caller loads postings or text, and this crate computes.
//!
//! A [`Query`] has two evaluators that must agree: [`Matcher`] on postings, and [`TextMatcher`] on
//! one row's text. [`Scorer`] gives BM25 under [`Weights`], and [`collect`] holds the results.
//! [`overlap`] and [`similar`] compare texts by their runs of words.
#![cfg_attr(test, allow(clippy::unwrap_used))]

pub mod collect;
pub mod highlight;
mod interrupt;
mod matching;
#[cfg(test)]
mod model;
pub mod overlap;
pub mod packing;
mod pattern;
mod phrase;
pub mod postings;
mod query;
mod score;
mod simd;
pub mod similar;
pub mod spelling;
pub mod statistics;
pub mod stored;
pub mod syntax;
mod token;

pub use self::interrupt::set_checkpoint;
pub use self::matching::{Matcher, TextMatcher};
pub use self::pattern::{Form, Lexicon, Pattern};
pub use self::query::{Blend, Bm25, Order, Phrase, Query, Term};
pub use self::score::{Reason, Scorer};
pub use self::statistics::Weights;
pub use self::token::{Token, Tokenizer};
