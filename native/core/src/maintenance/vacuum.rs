//! VACUUM.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use futures::TryStreamExt;
use lance::dataset::cleanup::{CleanupPolicy, RemovalStats};

use super::dropped::Dropped;
use super::refs::{expire_tags, fork_version};
use crate::base::error::Kind;
use crate::base::options::Options;
use crate::table::{Snapshot, storage};
use crate::{Error, Result};

const DEFAULT_RETENTION_HOURS: f64 = 7.0 * 24.0;

fn hours_ago(hours: f64) -> DateTime<Utc> {
    Utc::now() - TimeDelta::microseconds((hours * 3.6e9) as i64)
}

/// The versions that another had taken the place of by `time`. Where the next one is gone already, the
/// first that remains stands in for it, which errs on the side of keeping.
async fn replaced_by(snapshot: &Snapshot, time: DateTime<Utc>) -> Result<HashSet<u64>> {
    let versions = snapshot.versions().await?;
    let pairs = versions.iter().zip(versions.iter().skip(1));
    Ok(pairs.take_while(|(_, next)| next.timestamp < time).map(|(old, _)| old.version).collect())
}

/// Lance keeps any file that no version names for seven days, as it may belong to work in progress.
pub async fn vacuum(snapshot: &Snapshot, mut options: Options) -> Result<RemovalStats> {
    let before_version = options.number("before_version", 1..=i64::MAX as u64)?;
    let millis = options.take("before_timestamp_millis", "milliseconds since 1970", |text| {
        DateTime::from_timestamp_millis(text.parse().ok()?)
    })?;
    let hours = options.number("retain_hours", 0.0..=1e6)?;
    if millis.is_some() && hours.is_some() {
        return Err(options.error("give a time or a retention, not both"));
    }
    let delete_unverified = options.flag("delete_unverified")?.unwrap_or(false);
    let error_if_tagged_old_versions = options.flag("error_if_tagged_old_versions")?.unwrap_or(false);
    let dry_run = options.flag("dry_run")?.unwrap_or(false);
    options.finish()?;

    if !dry_run {
        expire_tags(snapshot).await?;
    }
    let time = millis.or(hours.map(hours_ago));
    let cutoff = time.unwrap_or_else(|| hours_ago(DEFAULT_RETENTION_HOURS));
    let however_young = time.is_none() && before_version.is_some();
    let mut versions = match however_young {
        true => snapshot.version_numbers().await?.into_iter().collect(),
        false => replaced_by(snapshot, cutoff).await?,
    };
    // Lance spares a branch's files only if the table's location is spelt as when the branch was made.
    for branch in snapshot.branches().await?.values() {
        match &snapshot.table.branch {
            None => versions.remove(&fork_version(branch)),
            own => *own == branch.parent_branch && versions.remove(&branch.parent_version),
        };
    }
    let (store, folder) = storage::folder(&snapshot.table).await?;
    let dropped =
        if snapshot.table.branch.is_none() { Dropped::all(&store, &folder).await? } else { Vec::new() };
    let (expired, recent): (Vec<_>, Vec<_>) = dropped.into_iter().partition(|dropped| dropped.at < cutoff);
    versions.retain(|version| however_young || recent.iter().all(|dropped| dropped.version != *version));

    let policy = CleanupPolicy {
        before_version,
        versions: Some(versions),
        delete_unverified,
        error_if_tagged_old_versions,
        ..CleanupPolicy::default()
    };
    let mut removed = snapshot.clean_up(policy, dry_run).await?;
    for Dropped { folder, .. } in expired {
        let files: Vec<_> = store.list(Some(folder.clone())).try_collect().await?;
        removed.bytes_removed += files.iter().map(|file| file.size).sum::<u64>();
        if !dry_run {
            store
                .remove_dir_all(folder)
                .await
                .or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?;
        }
    }
    match removed.failed_deletes {
        0 => Ok(removed),
        failed => Err(Error::new(
            Kind::Storage,
            format!("the store did not delete {failed} unused files, and the log says why; run VACUUM again"),
        )),
    }
}
