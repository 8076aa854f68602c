//! The change feed and the streaming source. Both come from comparing each version with the one before.

mod history;
mod names;
mod options;
mod parts;
mod read;
mod step;
mod stream;

use self::history::History;
use self::options::FeedOptions;
pub use self::options::concerns;
pub use self::read::read;
pub use self::stream::next_offset;
use crate::base::error::required;
use crate::proto::{ChangeRange, ScanPart, ScanPlan, ScanSpec};
use crate::table::Snapshot;
use crate::{Error, Result};

/// So large that no engine broadcasts the changes before it has seen them.
const UNKNOWN_SIZE: u64 = 1 << 50;

/// The engine plans a scan before it says whether that is a stream, whose checkpoint overrules its options.
pub fn defer(spec: &ScanSpec) -> Result<ScanPlan> {
    FeedOptions::of(spec)?;
    Ok(ScanPlan {
        parts: vec![ScanPart::default()],
        description: format!("changes up to version: {}", required(spec.table.as_ref())?.version),
        estimated_rows: UNKNOWN_SIZE,
        estimated_bytes: UNKNOWN_SIZE,
        deferred: true,
        ..ScanPlan::default()
    })
}

pub async fn plan(range: ChangeRange) -> Result<ScanPlan> {
    let spec = required(range.spec.as_ref())?;
    let options = FeedOptions::of(spec)?;
    let steps = if range.end.is_empty() {
        of_query(spec, &options).await?
    } else {
        stream::steps(&range, &options).await?
    };
    Ok(ScanPlan { parts: parts::pack(steps, &options.settings), ..ScanPlan::default() })
}

async fn of_query(spec: &ScanSpec, options: &FeedOptions) -> Result<Vec<step::Planned>> {
    let refuse = |problem: String| Error::invalid(format!("read options: {problem}"));
    if let Some(option) = options.only_for_streams {
        return Err(refuse(format!("'{option}' is for readStream; leave it out")));
    }
    if !spec.changes {
        return Err(refuse(
            "'startingVersion' and 'startingTimestamp' go with readStream, or with readChangeFeed = true"
                .into(),
        ));
    }
    let start = options
        .start
        .ok_or_else(|| refuse("the change feed needs 'startingVersion' or 'startingTimestamp'".into()))?;
    let last = Snapshot::open(required(spec.table.as_ref())?).await?;
    let history = History::new(last.clone(), last.fields.iter().map(crate::proto::Field::relaxed).collect());
    history.steps(history.first(start).await?..=last.version(), None).await
}
