//! The options that choose an analyser.

use serde_json::{Value, json};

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
