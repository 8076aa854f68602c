//! The kinds of index.

use lance_index::IndexType;
use lance_index::registry::plugin_name_from_details_url;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};

use super::vector;
use crate::base::options::nearest;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Method {
    FullText,
    BTree,
    Bitmap,
    ZoneMap,
    BloomFilter,
    NGram,
    LabelList,
    RTree,
    IvfFlat,
    IvfPq,
    IvfSq,
    IvfHnswPq,
    IvfHnswSq,
}

/// Each method's name, Lance's type, and the end of the type URL in its segments' details.
const METHODS: [(Method, &str, IndexType, &str); 13] = [
    (Method::FullText, "inverted", IndexType::Inverted, "InvertedIndexDetails"),
    (Method::BTree, "btree", IndexType::BTree, "BTreeIndexDetails"),
    (Method::Bitmap, "bitmap", IndexType::Bitmap, "BitmapIndexDetails"),
    (Method::ZoneMap, "zonemap", IndexType::ZoneMap, "ZoneMapIndexDetails"),
    (Method::BloomFilter, "bloomfilter", IndexType::BloomFilter, "BloomFilterIndexDetails"),
    (Method::NGram, "ngram", IndexType::NGram, "NGramIndexDetails"),
    (Method::LabelList, "label_list", IndexType::LabelList, "LabelListIndexDetails"),
    (Method::RTree, "rtree", IndexType::RTree, "RTreeIndexDetails"),
    (Method::IvfFlat, "ivf_flat", IndexType::IvfFlat, vector::DETAILS),
    (Method::IvfPq, "ivf_pq", IndexType::IvfPq, vector::DETAILS),
    (Method::IvfSq, "ivf_sq", IndexType::IvfSq, vector::DETAILS),
    (Method::IvfHnswPq, "ivf_hnsw_pq", IndexType::IvfHnswPq, vector::DETAILS),
    (Method::IvfHnswSq, "ivf_hnsw_sq", IndexType::IvfHnswSq, vector::DETAILS),
];

impl Method {
    pub fn parse(name: &str) -> Result<Self> {
        let plain = |name: &str| name.to_lowercase().replace('_', "");
        let typed = if plain(name) == "fts" { "inverted" } else { name };
        METHODS.iter().find(|method| plain(method.1) == plain(typed)).map(|method| method.0).ok_or_else(
            || {
                let names: Vec<_> =
                    std::iter::once("fts").chain(METHODS.iter().map(|method| method.1)).collect();
                let near = nearest(name, names.iter().copied());
                let advice = near.map_or(".".to_string(), |near| format!("; did you mean '{near}'?"));
                Error::invalid(format!(
                    "unknown index method '{name}'{advice} The methods are {}",
                    names.join(", ")
                ))
            },
        )
    }

    /// `None` for a kind of index that we cannot build.
    pub fn of(segment: &IndexMetadata) -> Option<Self> {
        let url = &segment.index_details.as_ref()?.type_url;
        if url.ends_with(vector::DETAILS) {
            return vector::method_of(segment);
        }
        METHODS.iter().find(|method| url.ends_with(method.3)).map(|method| method.0)
    }

    pub fn name(self) -> &'static str {
        METHODS[self as usize].1
    }

    pub(super) fn index_type(self) -> IndexType {
        METHODS[self as usize].2
    }

    pub fn is_vector(self) -> bool {
        METHODS[self as usize].3 == vector::DETAILS
    }
}

/// The name of a segment's method, also of one that we cannot build.
pub fn kind_of(segment: &IndexMetadata) -> String {
    match (Method::of(segment), &segment.index_details) {
        (Some(method), _) => method.name().to_string(),
        (None, Some(details)) => plugin_name_from_details_url(&details.type_url),
        (None, None) => "unknown".to_string(),
    }
}
