//! Every use of Lance's index API, much of which Lance declares unstable. An upgrade starts here.

mod build;
mod definition;
mod files;
mod flat;
mod folder;
mod full_text;
mod guide;
mod list;
mod method;
mod moves;
mod open_files;
mod text_reader;
mod text_writer;
pub mod vector;
mod zones;

use std::sync::Arc;

use lance::dataset::index::DatasetIndexRemapperOptions;
use lance::index::DatasetIndexExt;
use lance_file::version::ConcreteFileVersion;
use lance_table::format::IndexMetadata;

pub use self::definition::{Definition, Params, set};
pub use self::flat::{FlatReader, FlatRows, FlatWriter};
pub use self::full_text::{StoredTokenizer, TextOptions, indexes_list_elements, is_outdated};
pub use self::guide::Documents;
pub use self::list::List;
pub use self::method::{Method, kind_of};
pub use self::moves::records_moves;
pub use self::text_reader::{DocumentSink, TextReader, has_guide, opening_bytes};
pub use self::text_writer::TextWriter;
pub use self::zones::Bounds;
use super::Snapshot;
use crate::Result;

impl Snapshot {
    /// Of all indexes, Lance's own too, in the manifest's order.
    pub async fn segments(&self) -> Result<Arc<Vec<IndexMetadata>>> {
        Ok(self.dataset.load_indices().await?)
    }

    /// That of the files which Lance would write for an index.
    fn index_file_version(&self) -> ConcreteFileVersion {
        if self.is_legacy() { ConcreteFileVersion::V2_0 } else { self.file_format() }
    }
}

/// Makes indexes follow the rows that a compaction moves.
pub(super) fn remapper() -> Arc<DatasetIndexRemapperOptions> {
    Arc::new(DatasetIndexRemapperOptions::default())
}
