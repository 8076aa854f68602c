//! Turns text into terms, exactly as Lance's index builder does.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use lancet_search::{Token, Tokenizer as _};
use lru::LruCache;
use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use serde_json::Value;

use super::defaults::complete;
use super::lost::Probes;
use crate::base::cache::Key;
use crate::proto::match_row;
use crate::table::indexes::{Params, StoredTokenizer, TextOptions};
use crate::{Error, Result};

/// Index settings that change how terms are stored, and not what they are.
const STORAGE_SETTINGS: [&str; 3] = ["with_position", "block_size", "lance_tokenizer"];

/// The settings of a column whose index only a catalog's server can read.
pub const UNKNOWN_ANALYSER: &str = "unknown";

#[derive(Debug)]
pub struct Analyser {
    /// Canonical JSON: equal for analysers that give equal terms.
    pub settings: String,
    /// Of the settings.
    pub key: Key,
    pub makes_ngrams: bool,
    /// The settings, parsed.
    pub params: Params,
    tokenizer: Tokenizer,
    probes: OnceCell<Probes>,
    /// Cloning a tokenizer allocates each of its filters, which is much beside a short query.
    spare: Mutex<Option<Tokenizer>>,
}

#[derive(Debug, Clone)]
pub struct Tokenizer {
    general: StoredTokenizer,
    /// A faster one that gives the same terms of ASCII text.
    for_ascii: Option<StoredTokenizer>,
}

impl Analyser {
    /// Empty settings stand for the defaults of CREATE INDEX.
    pub fn parse(settings: &str) -> Result<Arc<Self>> {
        // Stop word lists are slow to build.
        const KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
        static BUILT: Lazy<Mutex<LruCache<String, Arc<Analyser>>>> =
            Lazy::new(|| Mutex::new(LruCache::new(KEPT)));
        if let Some(analyser) = BUILT.lock().get(settings) {
            return Ok(analyser.clone());
        }
        if settings == UNKNOWN_ANALYSER {
            return Err(Error::unsupported(
                "text cannot be analysed here, because the table's index is out of reach; give this job access to the table's storage, or keep to searches that its catalog can answer",
            ));
        }
        let params =
            if settings.is_empty() { complete(Params::new())? } else { serde_json::from_str(settings)? };
        let analyser = Arc::new(Self::build(&TextOptions::of(&params)?)?);
        BUILT.lock().put(settings.to_string(), analyser.clone());
        Ok(analyser)
    }

    pub fn of(options: &TextOptions) -> Result<Arc<Self>> {
        Self::parse(&serde_json::to_string(&options.params()?)?)
    }

    /// That of `params`, with the entries of `changes` in place of their own.
    pub(super) fn with(params: &Params, changes: Value) -> Result<Arc<Self>> {
        let mut params = params.clone();
        params.extend(serde_json::from_value::<Params>(changes)?);
        Self::parse(&Value::Object(params).to_string())
    }

    fn build(options: &TextOptions) -> Result<Self> {
        let mut settings = options.params()?;
        if settings.get("lance_tokenizer").is_some_and(|kind| kind == "json") {
            return Err(Error::unsupported(
                "a full-text index on a JSON column cannot be searched; copy the text to a STRING column",
            ));
        }
        let base =
            settings.get("base_tokenizer").and_then(|base| base.as_str()).unwrap_or_default().to_string();
        if base.starts_with("jieba") || base.starts_with("lindera") {
            return Err(Error::unsupported(format!(
                "tokenizer '{base}' needs model files on every machine and is not included; use base_tokenizer = 'icu' for Chinese, Japanese and Korean"
            )));
        }
        settings.retain(|name, _| !STORAGE_SETTINGS.contains(&name.as_str()));
        settings.sort_keys();
        // ICU never breaks a run of ASCII letters and digits, but it has other built-in stop words.
        let has_built_in_list =
            settings["remove_stop_words"] == true && settings["custom_stop_words"].is_null();
        let for_ascii = (base == "icu/split" && !has_built_in_list)
            .then(|| options.with_base_tokenizer("simple").tokenizer());
        let canonical = serde_json::to_string(&settings)?;
        Ok(Self {
            key: Key::of(&canonical),
            settings: canonical,
            params: settings,
            probes: OnceCell::new(),
            makes_ngrams: base == "ngram",
            tokenizer: Tokenizer { for_ascii: for_ascii.transpose()?, general: options.tokenizer()? },
            spare: Mutex::default(),
        })
    }

    pub fn tokenizer(&self) -> Tokenizer {
        self.tokenizer.clone()
    }

    pub(super) fn probes(&self) -> Result<&Probes> {
        self.probes.get_or_try_init(|| Probes::of(&self.params))
    }

    pub fn each_in_query(&self, query: &str, visit: impl FnMut(Token)) {
        let spare = self.spare.lock().take();
        let mut tokenizer = spare.unwrap_or_else(|| self.tokenizer());
        tokenizer.each(query, visit);
        *self.spare.lock() = Some(tokenizer);
    }
}

impl lancet_search::Tokenizer for Tokenizer {
    fn each(&mut self, text: &str, visit: impl FnMut(Token)) {
        self.for_ascii.as_mut().filter(|_| text.is_ascii()).unwrap_or(&mut self.general).each(text, visit)
    }
}

/// The strings of an array are one document, joined by spaces.
pub fn joined<'a>(strings: impl Iterator<Item = Cow<'a, str>>) -> Cow<'a, str> {
    let strings = strings.skip_while(|text| text.is_empty());
    strings.reduce(|text, next| text + " " + next).unwrap_or_default()
}

/// The text of a row that the engine sent.
pub fn sent(document: &match_row::Document) -> Option<Cow<'_, str>> {
    (!document.is_null).then(|| joined(document.strings.iter().map(|bytes| String::from_utf8_lossy(bytes))))
}

/// A row's text.
pub fn document(column: &dyn Array, row: usize) -> Option<Cow<'_, str>> {
    if column.is_null(row) {
        return None;
    }
    let Some(list) = column.as_list_opt::<i32>() else {
        return Some(column.as_string_opt::<i32>()?.value(row).into());
    };
    let strings = list.values().as_string_opt::<i32>()?;
    let elements = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
    Some(joined(elements.filter(|index| strings.is_valid(*index)).map(|index| strings.value(index).into())))
}
