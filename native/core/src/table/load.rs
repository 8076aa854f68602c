//! Reads a table's manifest from its storage.

use std::collections::HashMap;

use lance::Dataset;
use lance::dataset::ReadParams;
use lance::dataset::builder::DatasetBuilder;
use lance_file::reader::FileReaderOptions;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::{damage, storage};
use crate::cache::Key;
use crate::error::Kind;
use crate::proto::TableRef;
use crate::runtime::runtime;
use crate::{Error, Result};

pub fn written_at(dataset: &Dataset) -> u64 {
    dataset.manifest.timestamp_nanos as u64
}

pub async fn load(table: &TableRef) -> Result<Dataset> {
    let dataset = with_batch_bytes(table, None).await?;
    if !replaced(table, &dataset) {
        return Ok(dataset);
    }
    runtime()?.forget_tables();
    with_batch_bytes(table, None).await
}

pub async fn with_batch_bytes(table: &TableRef, bytes: Option<u64>) -> Result<Dataset> {
    let file_reader_options = bytes
        .map(|bytes| FileReaderOptions { batch_size_bytes: Some(bytes), ..FileReaderOptions::default() });
    let mut builder = DatasetBuilder::from_uri(&table.uri)
        .with_read_params(ReadParams { file_reader_options, ..ReadParams::default() })
        .with_store_params(storage::params(table).await?)
        .with_session(runtime()?.session());
    if table.managed_versioning {
        builder = builder.with_commit_handler(storage::commit_handler(table).await?);
    }
    let version = (table.version != 0).then_some(table.version);
    builder = match (&table.branch, version) {
        (Some(branch), _) => builder.with_branch(branch, version),
        (None, Some(version)) => builder.with_version(version),
        (None, None) => builder,
    };
    let place = storage::printable(&table.uri);
    let error = match builder.load().await {
        Ok(dataset) => return Ok(dataset),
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

/// Whether another table stood at this path before: versions then go back as time goes on.
fn replaced(table: &TableRef, dataset: &Dataset) -> bool {
    static NEWEST: Lazy<Mutex<HashMap<Key, (u64, u64)>>> = Lazy::new(Mutex::default);
    let (version, time) = (dataset.manifest.version, written_at(dataset));
    let mut newest = NEWEST.lock();
    let seen = newest.entry(Key::of((&table.uri, &table.branch))).or_default();
    let replaced = version <= seen.0 && time > seen.1;
    if replaced || version > seen.0 {
        *seen = (version, time);
    }
    replaced
}
