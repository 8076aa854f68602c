//! Turns text into terms: which analyser a set of options means, and which words it loses.

mod analyser;
mod defaults;
mod lost;
mod options;
mod tokenizer;
mod tokens;

pub use self::analyser::{Analyser, UNKNOWN_ANALYSER, document, sent};
pub use self::defaults::{complete, stop_list};
pub use self::lost::{Place, identifier, loses_a_word, refuse_lost};
pub use self::options::take_params;
pub use self::tokenizer::Tokenizer;
pub use self::tokens::tokenize;
