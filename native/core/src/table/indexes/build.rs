//! Has Lance write a segment, from rows or from other segments.

use std::sync::Arc;

use lance::dataset::index::LanceIndexStoreExt;
use lance::index::{DatasetIndexExt, IndexParams};
use lance_index::scalar::ScalarIndexParams;
use lance_index::scalar::inverted::METADATA_FILE;
use lance_index::scalar::inverted::builder::{
    FinalizeOptions, is_staged_path, merge_index_files_with_options,
};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::{IndexMetadata, list_index_files_with_sizes};

use super::vector::Model;
use super::{Definition, Method, TextOptions};
use crate::table::Snapshot;
use crate::{Error, Result};

impl Snapshot {
    /// An uncommitted segment. It keeps their dead postings.
    pub async fn merge_segments(&self, sources: Vec<IndexMetadata>) -> Result<IndexMetadata> {
        Ok(Box::pin(self.dataset.merge_existing_index_segments(sources)).await?)
    }
}

impl Definition {
    /// An uncommitted segment. With no fragments, it covers nothing and keeps the options.
    pub async fn build(
        &self,
        snapshot: &Snapshot,
        model: &Model,
        fragments: Option<Vec<u32>>,
        partition_mib: u64,
    ) -> Result<IndexMetadata> {
        let method = self.method;
        let params: Box<dyn IndexParams> = match method {
            Method::FullText => {
                Box::new(TextOptions::of(&self.params)?.0.num_workers(1).memory_limit_mb(partition_mib))
            }
            _ if method.is_vector() => Box::new(self.vector_params(snapshot, model)?),
            _ => Box::new(
                ScalarIndexParams::for_builtin(method.index_type().try_into()?).with_params(&self.params),
            ),
        };
        let mut dataset = match &fragments {
            Some(fragments) if !method.is_vector() => snapshot.for_build(fragments, self.field_id).await?,
            _ => snapshot.dataset.as_ref().clone(),
        };
        let column = self.column(snapshot)?;
        let columns = [column.as_str()];
        // The commit names it. An unused name keeps Lance from comparing it with the index it replaces.
        let builder = dataset
            .create_index_builder(&columns, method.index_type(), params.as_ref())
            .name(uuid::Uuid::new_v4().to_string());
        let mut builder = match fragments {
            Some(fragments) => builder.fragments(fragments),
            None => builder.train(false),
        };
        let segment = builder.execute_uncommitted().await?;
        if method == Method::FullText { finalised(snapshot, segment).await } else { Ok(segment) }
    }

    /// What Lance's full-text builder needed for one row, if that is why it gave up. Only the message tells.
    pub fn row_bytes(error: &Error) -> Option<u64> {
        let (_, sizes) = error.message.split_once("exceeds worker memory limit: ")?;
        sizes.split(' ').next()?.parse().ok()
    }
}

/// Lance stages a full-text segment's files, and would otherwise move them on the driver.
async fn finalised(snapshot: &Snapshot, segment: IndexMetadata) -> Result<IndexMetadata> {
    let store = snapshot.dataset.object_store(None).await?;
    let folder = snapshot.dataset.indices_dir().join(segment.uuid.to_string());
    if !store.exists(&folder.clone().join(METADATA_FILE)).await? {
        let files = Arc::new(LanceIndexStore::from_dataset_for_new(&snapshot.dataset, &segment.uuid)?);
        Box::pin(merge_index_files_with_options(
            &store,
            &folder,
            files,
            FinalizeOptions::copy_only(),
            lance_index::progress::noop_progress(),
        ))
        .await?;
    }
    let mut files = list_index_files_with_sizes(&store, &folder).await?;
    files.retain(|file| !is_staged_path(&file.path));
    Ok(IndexMetadata { files: Some(files), ..segment })
}
