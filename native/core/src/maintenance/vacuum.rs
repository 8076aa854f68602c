//! VACUUM.

use chrono::{DateTime, TimeDelta, Utc};
use lance::dataset::cleanup::{CleanupPolicy, RemovalStats};

use crate::Result;
use crate::options::Options;
use crate::table::Snapshot;

const DEFAULT_RETENTION_HOURS: f64 = 7.0 * 24.0;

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
    let hours = hours.or((before_version.is_none() && millis.is_none()).then_some(DEFAULT_RETENTION_HOURS));
    let policy = CleanupPolicy {
        before_version,
        before_timestamp: millis
            .or(hours.map(|hours| Utc::now() - TimeDelta::milliseconds((hours * 3.6e6) as i64))),
        delete_unverified: options.flag("delete_unverified")?.unwrap_or(false),
        error_if_tagged_old_versions: options.flag("error_if_tagged_old_versions")?.unwrap_or(false),
        ..CleanupPolicy::default()
    };
    let dry_run = options.flag("dry_run")?.unwrap_or(false);
    options.finish()?;
    let cleanup = snapshot.dataset.cleanup(policy);
    Ok(if dry_run { Box::pin(cleanup.explain()).await?.stats } else { Box::pin(cleanup.execute()).await? })
}
