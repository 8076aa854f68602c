//! Turns text into terms: which analyser a set of options means, which words it loses, and what a query looks for.

mod analyser;
mod defaults;
mod lost;
mod options;
mod query;
mod tokenizer;
mod tokens;
mod typos;
mod wildcard;

pub use self::analyser::{Analyser, UNKNOWN_ANALYSER, document, sent};
pub use self::defaults::{complete, stop_list};
pub use self::lost::{Place, identifier, loses_a_word, refuse_lost};
pub use self::options::take_params;
pub use self::query::{QueryWord, Sought, phrase_spellings, query_words};
pub use self::tokenizer::Tokenizer;
pub use self::tokens::tokenize;
pub use self::typos::mistyped;
pub use self::wildcard::wildcard;
