//! The options that choose an analyser.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Analyser, complete};
use crate::Result;
use crate::base::options::Options;
use crate::table::indexes::{Params, set};

const TOKENIZERS: [&str; 7] = ["simple", "whitespace", "raw", "ngram", "icu", "icu/split", "code"];
const LANGUAGES: [&str; 18] = [
    "Arabic",
    "Danish",
    "Dutch",
    "English",
    "Finnish",
    "French",
    "German",
    "Greek",
    "Hungarian",
    "Italian",
    "Norwegian",
    "Portuguese",
    "Romanian",
    "Russian",
    "Spanish",
    "Swedish",
    "Tamil",
    "Turkish",
];
const FULL_TEXT_FLAGS: [&str; 10] = [
    "with_position",
    "lower_case",
    "stem",
    "remove_stop_words",
    "ascii_folding",
    "prefix_only",
    "split_identifiers",
    "split_on_numerics",
    "preserve_original",
    "index_operators",
];

impl Analyser {
    /// Keeps every word whole, unless `options` say otherwise. Stems and gaps would make different texts alike.
    pub fn of_plain_words(options: &mut Options) -> Result<Arc<Self>> {
        let mut params = Params::new();
        take_params(options, &mut params)?;
        let has_list = params.contains_key("custom_stop_words");
        for (name, plain) in [
            ("stem", json!(false)),
            ("remove_stop_words", json!(has_list)),
            ("max_token_length", Value::Null),
        ] {
            params.entry(name).or_insert(plain);
        }
        Self::parse(&Value::Object(complete(params)?).to_string())
    }
}

pub fn take_params(options: &mut Options, params: &mut Params) -> Result<()> {
    // Tokenizers that need model files pass here, so that the analyser can say why they cannot work.
    let known = |name: &str| {
        (TOKENIZERS.contains(&name) || name.starts_with("jieba") || name.starts_with("lindera"))
            .then(|| name.to_string())
    };
    set(
        params,
        "base_tokenizer",
        options.take("base_tokenizer", format!("one of {}", TOKENIZERS.join(", ")), known)?,
    );
    set(params, "defaults", options.choice("defaults", &["lancet", "lance"])?);
    set(params, "language", options.choice("language", &LANGUAGES)?);
    for flag in FULL_TEXT_FLAGS {
        set(params, flag, options.flag(flag)?);
    }
    let length = |text: &str| {
        if text == "none" {
            Some(Value::Null)
        } else {
            text.parse::<u32>().ok().filter(|bytes| *bytes > 0).map(Value::from)
        }
    };
    set(
        params,
        "max_token_length",
        options.take("max_token_length", "a positive whole number or 'none'", length)?,
    );
    for name in ["min_ngram_length", "max_ngram_length"] {
        set(params, name, options.number(name, 1..=64)?);
    }
    set(
        params,
        "block_size",
        options.take("block_size", "128 or 256", |text| {
            text.parse::<u32>().ok().filter(|size| matches!(size, 128 | 256))
        })?,
    );
    let words = options.text("custom_stop_words").map(|words| {
        let listed = serde_json::from_str::<Vec<String>>(&words).ok();
        json!(listed.unwrap_or_else(|| {
            words.split(',').map(|word| word.trim().to_string()).filter(|word| !word.is_empty()).collect()
        }))
    });
    set(params, "custom_stop_words", words);
    Ok(())
}
