//! The options of a full-text index, and the tokenizer that Lance makes of them.

use lance::dataset::index::LanceIndexStoreExt;
use lance::index::scalar::load_segment_params;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::IndexStore;
use lance_index::scalar::inverted::tokenizer::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::{INVERT_LIST_FILE, InvertedIndexParams};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::IndexMetadata;
use lancet_search::{Token, Tokenizer};
use prost::Message;

use super::{Method, Params};
use crate::Result;
use crate::base::cache::Weigh;
use crate::table::Snapshot;

#[derive(Clone)]
pub struct TextOptions(pub(super) InvertedIndexParams);

impl Weigh for TextOptions {
    fn bytes(&self) -> usize {
        1024
    }
}

impl TextOptions {
    /// Lance's defaults stand in for those that are missing.
    pub fn of(params: &Params) -> Result<Self> {
        Ok(Self(serde_json::from_value(params.clone().into())?))
    }

    pub async fn of_segment(snapshot: &Snapshot, segment: &IndexMetadata) -> Result<Self> {
        Ok(Self(load_segment_params(&snapshot.dataset, segment).await?))
    }

    /// All of them, as they are stored.
    pub fn params(&self) -> Result<Params> {
        Ok(serde_json::from_value(serde_json::to_value(&self.0)?)?)
    }

    pub fn has_positions(&self) -> bool {
        self.0.has_positions()
    }

    /// Its base tokenizer, with no filter.
    pub fn splitting(&self) -> Self {
        let params = self.0.clone().max_token_length(None).lower_case(false);
        Self(params.stem(false).remove_stop_words(false).ascii_folding(false))
    }

    /// Its filters, for a text that is one word.
    pub fn filtering(&self) -> Self {
        let params = self.0.clone().base_tokenizer("raw".to_string()).split_identifiers(false);
        Self(params.split_on_numerics(false).preserve_original(false).index_operators(false))
    }

    pub fn tokenizer(&self) -> Result<StoredTokenizer> {
        Ok(StoredTokenizer(self.0.build()?))
    }
}

/// Gives the terms that Lance's index builder does.
#[derive(Debug)]
pub struct StoredTokenizer(Box<dyn LanceTokenizer>);

impl Clone for StoredTokenizer {
    fn clone(&self) -> Self {
        Self(self.0.box_clone())
    }
}

impl Tokenizer for StoredTokenizer {
    fn each(&mut self, text: &str, mut visit: impl FnMut(Token)) {
        let mut tokens = self.0.token_stream_for_doc(text);
        while tokens.advance() {
            let token = tokens.token();
            visit(Token {
                text: &token.text,
                position: token.position as u32,
                source: text,
                span: token.offset_from..token.offset_to,
            });
        }
    }
}

pub fn indexes_list_elements(index: &IndexMetadata) -> bool {
    let details = index
        .index_details
        .as_ref()
        .and_then(|details| InvertedIndexDetails::decode(details.value.as_slice()).ok());
    details.is_some_and(|details| details.document_granularity != 0)
}

/// Whether a full-text segment is from before its analyser was recorded in the manifest. Lance cannot
/// search it beside a newer one, and panics when it moves the rows of the oldest layout.
pub fn is_outdated(segment: &IndexMetadata) -> bool {
    let details = segment.index_details.as_ref().filter(|_| Method::of(segment) == Some(Method::FullText));
    details
        .and_then(|details| InvertedIndexDetails::decode(details.value.as_slice()).ok())
        .is_some_and(|details| details.base_tokenizer.is_none())
}

impl Snapshot {
    /// Whether a segment is a full-text one that is so old that the manifest does not say what it is.
    pub async fn is_unlabelled_full_text(&self, segment: &IndexMetadata) -> Result<bool> {
        if segment.index_details.is_some() {
            return Ok(false);
        }
        let store = LanceIndexStore::from_dataset_for_existing(&self.dataset, segment).await?;
        Ok(store.open_index_file(INVERT_LIST_FILE).await.is_ok())
    }
}
