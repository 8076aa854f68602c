//! Every use of Lance's index API, much of which Lance declares unstable. An upgrade starts here.

mod build;
mod definition;
mod files;
mod full_text;
mod method;
mod moves;
mod open_files;
pub mod vector;

use std::sync::Arc;

use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::index::DatasetIndexExt;
use lance_table::format::IndexMetadata;

pub use self::definition::{Definition, Params, set};
pub use self::files::{Files, StoredList};
pub use self::full_text::{StoredTokenizer, TextOptions, indexes_list_elements, is_outdated};
pub use self::method::{Method, kind_of};
pub use self::moves::records_moves;
use super::Snapshot;
use crate::Result;

impl Snapshot {
    /// Of all indexes, Lance's own too, in the manifest's order.
    pub async fn segments(&self) -> Result<Arc<Vec<IndexMetadata>>> {
        Ok(self.dataset.load_indices().await?)
    }
}

/// Makes indexes follow the rows that a compaction moves.
pub(super) fn remapper() -> Arc<DatasetIndexRemapperOptions> {
    Arc::new(DatasetIndexRemapperOptions::default())
}
