//! Turns text into terms, exactly as Lance's index builder does.

use std::borrow::Cow;
use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use lancet_search::Token;
use lancet_search::spelling::Initials;
use lru::LruCache;
use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use serde_json::Value;

use super::defaults::complete;
use super::lost::Probes;
use super::tokenizer::Tokenizer;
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
    pub(super) lowers: bool,
    pub(super) language: String,
    /// The settings, parsed.
    pub params: Params,
    tokenizer: Tokenizer,
    filters: StoredTokenizer,
    probes: OnceCell<Probes>,
}

impl Analyser {
    /// Empty settings stand for the defaults of CREATE INDEX.
    pub fn parse(settings: &str) -> Result<Arc<Self>> {
        // Stop word lists are slow to build.
        const KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
        static BUILT: Lazy<Mutex<LruCache<Key, Arc<Analyser>>>> =
            Lazy::new(|| Mutex::new(LruCache::new(KEPT)));
        let key = Key::of_bytes(settings.as_bytes());
        if let Some(analyser) = BUILT.lock().get(&key) {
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
        BUILT.lock().put(key, analyser.clone());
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
        let canonical = serde_json::to_string(&settings)?;
        Ok(Self {
            tokenizer: Tokenizer::new(options, &settings)?,
            filters: options.filtering().tokenizer()?,
            key: Key::of(&canonical),
            settings: canonical,
            lowers: settings.get("lower_case").is_some_and(|flag| flag == true),
            language: settings.get("language").and_then(Value::as_str).unwrap_or_default().to_string(),
            params: settings,
            probes: OnceCell::new(),
            makes_ngrams: base == "ngram",
        })
    }

    /// With an empty memo.
    pub fn tokenizer(&self) -> Tokenizer {
        self.tokenizer.clone()
    }

    /// Gives the term of one word, which it does not split.
    pub(super) fn filters(&self) -> impl FnMut(&str) -> Option<String> + use<> {
        let mut filters = self.filters.clone();
        move |word| {
            let mut term = None;
            lancet_search::Tokenizer::each(&mut filters, word, |token| term = Some(token.text.to_string()));
            term
        }
    }

    pub fn has(&self, flag: &str) -> bool {
        self.params.get(flag).is_some_and(|value| value == true)
    }

    pub(super) fn probes(&self) -> Result<&Probes> {
        self.probes.get_or_try_init(|| Probes::of(&self.params))
    }

    pub fn each_token(&self, text: &str, visit: impl FnMut(Token)) {
        self.each_starting_with(Initials::ALL, text, visit)
    }

    /// It may visit other tokens too. It uses a tokenizer that the thread keeps, so that the memo serves many texts.
    pub fn each_starting_with(&self, initials: Initials, text: &str, visit: impl FnMut(Token)) {
        const KEPT: usize = 4;
        thread_local! {
            /// The one that was used last comes last.
            static TOKENIZERS: RefCell<Vec<(Key, Box<Tokenizer>)>> = RefCell::default();
        }
        let kept = TOKENIZERS
            .with_borrow_mut(|kept| Some(kept.remove(kept.iter().rposition(|(key, _)| *key == self.key)?).1));
        let mut tokenizer = kept.unwrap_or_else(|| Box::new(self.tokenizer()));
        tokenizer.each_token(text, initials, visit);
        TOKENIZERS.with_borrow_mut(|kept| {
            kept.drain(..kept.len().saturating_sub(KEPT - 1));
            kept.push((self.key, tokenizer));
        });
    }
}

impl lancet_search::Tokenizer for &Analyser {
    fn each(&mut self, text: &str, visit: impl FnMut(Token)) {
        self.each_token(text, visit)
    }
}

/// The strings of an array are one document, joined by spaces.
pub fn joined<'a>(strings: impl Iterator<Item = Cow<'a, str>>) -> Cow<'a, str> {
    let strings = strings.skip_while(|text| text.is_empty());
    strings.reduce(|text, next| text + " " + next).unwrap_or_default()
}

/// The text of a row that the engine sent.
pub fn sent(document: &match_row::Document) -> Option<Cow<'_, str>> {
    // The lossy conversion is far slower, also on valid text.
    let text = |bytes| str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
    (!document.is_null).then(|| joined(document.strings.iter().map(Vec::as_slice).map(text)))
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
