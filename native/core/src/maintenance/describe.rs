//! DESCRIBE HISTORY and DESCRIBE DETAIL, with Delta's names.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::dataset::transaction::{Operation, Transaction};

use crate::proto::Values;
use crate::table::Snapshot;
use crate::table::history::{OPERATION, PARAMETER, USER_METADATA, property};
use crate::{Result, row, types};

const VERSIONS_AT_A_TIME: usize = 8;

/// The number and the bytes of the data files that `one` has and `other` lacks.
pub fn files_only_in(one: &Snapshot, other: &Snapshot) -> (usize, u64) {
    let others = other.data_files();
    let own = one.data_files().into_iter().filter(|(name, _)| !others.contains_key(name));
    own.fold((0, 0), |(count, bytes), (_, size)| (count + 1, bytes + size))
}

/// The number and the bytes of a version's data files.
pub fn files(snapshot: &Snapshot) -> (usize, u64) {
    let files = snapshot.data_files();
    (files.len(), files.values().sum())
}

/// For a commit that does not say what its statement was.
fn operation(operation: &Operation, version: u64) -> (&'static str, Option<(&'static str, String)>) {
    let mode = |mode: &str| Some(("mode", mode.to_string()));
    match operation {
        Operation::Append { .. } => ("WRITE", mode("Append")),
        Operation::Overwrite { .. } if version == 1 => ("CREATE TABLE AS SELECT", None),
        Operation::Overwrite { .. } => ("WRITE", mode("Overwrite")),
        Operation::Delete { predicate, .. } => ("DELETE", Some(("predicate", predicate.clone()))),
        Operation::Update { .. } | Operation::DataReplacement { .. } | Operation::DataOverlay { .. } => {
            ("UPDATE", None)
        }
        Operation::Rewrite { .. } => ("OPTIMIZE", None),
        Operation::ReserveFragments { .. } => ("RESERVE FRAGMENTS", None),
        Operation::CreateIndex { new_indices, removed_indices } => {
            let name = new_indices.iter().chain(removed_indices).next().map(|own| ("name", own.name.clone()));
            (if new_indices.is_empty() { "DROP INDEX" } else { "BUILD INDEX" }, name)
        }
        Operation::Merge { .. } => ("ADD COLUMNS", None),
        Operation::Project { .. } => ("CHANGE COLUMN", None),
        Operation::UpdateConfig { .. } => ("SET TBLPROPERTIES", None),
        Operation::Restore { version } => ("RESTORE", Some(("version", version.to_string()))),
        Operation::Clone { branch_name, ref_version, .. } => (
            if branch_name.is_some() { "CREATE BRANCH" } else { "CLONE" },
            Some(("sourceVersion", ref_version.to_string())),
        ),
        _ => ("UNKNOWN", None),
    }
}

fn statement(transaction: &Transaction, version: u64) -> (String, BTreeMap<String, String>) {
    if let Some(name) = property(transaction, OPERATION) {
        let all = transaction.transaction_properties.iter().flat_map(|own| own.iter());
        let parameters =
            all.filter_map(|(key, value)| Some((key.strip_prefix(PARAMETER)?.to_string(), value.clone())));
        return (name.to_string(), parameters.collect());
    }
    let (name, parameter) = operation(&transaction.operation, version);
    (name.to_string(), parameter.into_iter().map(|(key, value)| (key.to_string(), value)).collect())
}

/// What the table has, and what changed if the version before is still there.
fn metrics(snapshot: &Snapshot, before: Option<&Snapshot>) -> BTreeMap<String, String> {
    let ((count, bytes), rows) = (files(snapshot), snapshot.live_rows());
    let mut metrics = vec![("numRows", rows), ("numFiles", count as u64), ("sizeInBytes", bytes)];
    if let Some(before) = before {
        let (added, removed) = (files_only_in(snapshot, before), files_only_in(before, snapshot));
        let gained = snapshot
            .fragments
            .iter()
            .map(|size| size.live.saturating_sub(before.size(size.id).map_or(0, |old| old.live)));
        let gained: u64 = gained.map(u64::from).sum();
        metrics.extend([
            ("numAddedFiles", added.0 as u64),
            ("numAddedBytes", added.1),
            ("numOutputRows", gained),
        ]);
        metrics.extend([("numRemovedFiles", removed.0 as u64), ("numRemovedBytes", removed.1)]);
        metrics.push(("numDeletedRows", (before.live_rows() + gained).saturating_sub(rows)));
    }
    metrics.into_iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// `None` for a version that VACUUM has just removed.
async fn entry(latest: &Snapshot, version: u64) -> Result<Option<Values>> {
    let Some(snapshot) = latest.at(version).await? else { return Ok(None) };
    let before = if version > 1 { latest.at(version - 1).await? } else { None };
    let transaction = snapshot.transaction().await?;
    let (operation, parameters) = transaction.as_ref().map(|own| statement(own, version)).unzip();
    Ok(Some(row![
        version,
        snapshot.committed_micros(),
        operation,
        parameters,
        transaction.as_ref().map(|own| own.read_version).filter(|read| *read > 0),
        transaction.as_ref().map(|own| matches!(own.operation, Operation::Append { .. })),
        metrics(&snapshot, before.as_deref()),
        transaction.as_ref().and_then(|own| property(own, USER_METADATA)).map(str::to_string),
        snapshot.writer().map(|writer| format!("{} {}", writer.library, writer.version)),
    ]))
}

/// The newest first.
pub async fn history(latest: &Arc<Snapshot>, limit: Option<u64>) -> Result<Vec<Values>> {
    let mut versions = latest.version_numbers().await?;
    versions.retain(|version| *version <= latest.version());
    versions.reverse();
    versions.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
    let entries =
        stream::iter(versions).map(|version| entry(latest, version).boxed()).buffered(VERSIONS_AT_A_TIME);
    Ok(entries.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

pub async fn detail(snapshot: &Snapshot, name: Option<String>) -> Result<Values> {
    let ((count, bytes), info) = (files(snapshot), snapshot.info(false));
    Ok(row![
        "lance".to_string(),
        name,
        info.properties.get(types::COMMENT).cloned(),
        info.location,
        snapshot.at(1).await?.map(|first| first.committed_micros()),
        snapshot.committed_micros(),
        snapshot.scheme.terms.iter().map(ToString::to_string).collect::<Vec<_>>(),
        count,
        bytes,
        info.properties,
        snapshot.version(),
        snapshot.live_rows(),
    ])
}
