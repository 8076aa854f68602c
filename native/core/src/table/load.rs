//! Reads a table's manifest from its storage.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::ReadParams;
use lance::dataset::builder::DatasetBuilder;
use lance_file::reader::FileReaderOptions;
use lance_table::io::commit::CommitHandler;

use super::{damage, identity, storage};
use crate::base::error::Kind;
use crate::base::runtime::runtime;
use crate::proto::TableRef;
use crate::{Error, Result};

pub fn written_at(dataset: &Dataset) -> u64 {
    dataset.manifest.timestamp_nanos as u64
}

pub async fn load(table: &TableRef) -> Result<Dataset> {
    let dataset = with_batch_bytes(table, None).await?;
    if identity::notice_replacement(table, &dataset).await? {
        return with_batch_bytes(table, None).await;
    }
    Ok(dataset)
}

pub async fn with_batch_bytes(table: &TableRef, bytes: Option<u64>) -> Result<Dataset> {
    let file_reader_options = bytes
        .map(|bytes| FileReaderOptions { batch_size_bytes: Some(bytes), ..FileReaderOptions::default() });
    let commit_handler = Some(storage::commit_handler(table).await?);
    open(table, ReadParams { file_reader_options, commit_handler, ..ReadParams::default() }).await
}

pub async fn with_commit_handler(table: &TableRef, handler: Arc<dyn CommitHandler>) -> Result<Dataset> {
    open(table, ReadParams { commit_handler: Some(handler), ..ReadParams::default() }).await
}

async fn open(table: &TableRef, params: ReadParams) -> Result<Dataset> {
    let mut builder = DatasetBuilder::from_uri(&table.uri)
        .with_read_params(params)
        .with_store_params(storage::params(table).await?)
        .with_session(runtime()?.session());
    let version = (table.version != 0).then_some(table.version);
    builder = match (&table.branch, version) {
        (Some(branch), _) => builder.with_branch(branch, version),
        (None, Some(version)) => builder.with_version(version),
        (None, None) => builder,
    };
    let place = storage::printable(&table.uri);
    let error = match builder.load().await {
        Ok(dataset) => return Ok(in_id_order(dataset)),
        Err(error) => Error::from(error),
    };
    Err(match (damage::in_manifest(table.clone(), error).await, version) {
        (error, Some(version)) if error.kind == Kind::NoTable => Error::invalid(format!(
            "the table at {place} has no version {version}; it may have been vacuumed"
        )),
        (error, None) if error.kind == Kind::NoTable => {
            Error::new(Kind::NoTable, format!("there is no Lance table at {place}"))
        }
        (error, _) => error.context(format!("cannot open the table at {place}")),
    })
}

/// Lance finds a fragment by the rank of its id, but releases up to 0.10 wrote them in any order.
/// An index would be built on one fragment and recorded for another.
pub fn in_id_order(mut dataset: Dataset) -> Dataset {
    if !dataset.manifest.fragments.is_sorted_by_key(|fragment| fragment.id) {
        let fragments = &mut Arc::make_mut(&mut dataset.manifest).fragments;
        Arc::make_mut(fragments).sort_by_key(|fragment| fragment.id);
    }
    dataset
}
