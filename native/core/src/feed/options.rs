//! The read options of a change feed or a stream.

use crate::Result;
use crate::base::options::Options;
use crate::base::settings::Settings;
use crate::catalog::changes::{self, STREAM_OPTIONS};
use crate::proto::ScanSpec;

const DEFAULT_FRAGMENTS: u64 = 1000;

#[derive(Clone, Copy)]
pub enum Start {
    Version(u64),
    /// The first version from these microseconds on.
    Time(i64),
    /// The next version to come.
    Latest,
}

/// What one batch of a stream may take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub fragments: u64,
    pub rows: u64,
    pub bytes: u64,
}

impl Limits {
    pub const NONE: Self = Self { fragments: u64::MAX, rows: u64::MAX, bytes: u64::MAX };
}

pub struct FeedOptions {
    pub start: Option<Start>,
    pub limits: Limits,
    pub skips_changes: bool,
    pub ignores_deletes: bool,
    /// One that was given, and that a batch query could only ignore.
    pub only_for_streams: Option<&'static str>,
    pub settings: Settings,
}

fn has(spec: &ScanSpec, name: &str) -> bool {
    spec.options.keys().any(|key| key.trim().eq_ignore_ascii_case(name))
}

/// Whether a scan is of changes, or can only be a stream.
pub fn concerns(spec: &ScanSpec) -> Result<bool> {
    if spec.options.is_empty() {
        return Ok(spec.changes);
    }
    let mut options = Options::new("read options", &spec.options)?;
    if changes::are_asked_for(&mut options)? && !spec.changes {
        return Err(options.error(
            "on a table's name, readChangeFeed needs io.lancet.spark.LancetExtensions in spark.sql.extensions; add it, or load the table by its path",
        ));
    }
    Ok(spec.changes
        || STREAM_OPTIONS.iter().chain(&["startingVersion", "startingTimestamp"]).any(|name| has(spec, name)))
}

impl FeedOptions {
    pub fn of(spec: &ScanSpec) -> Result<Self> {
        let mut options = Options::new("read options", &spec.options)?;
        options
            .refuse(&["ignoreChanges"], "use skipChangeCommits, or readChangeFeed for the changed rows")?;
        if options.flag("failOnDataLoss")? == Some(false) {
            return Err(options.error("failOnDataLoss cannot be false; after a gap, start a new stream from the version that the error names"));
        }
        let version =
            options.take("startingVersion", "a version's number, or latest", |text| match text {
                "latest" => Some(Start::Latest),
                number => number.parse().ok().map(Start::Version),
            })?;
        if version.is_some() && spec.starting_micros.is_some() {
            return Err(options.error("give 'startingVersion' or 'startingTimestamp', not both"));
        }
        let (rows, bytes) =
            (options.number("maxRowsPerTrigger", 1..=i64::MAX as u64)?, options.bytes("maxBytesPerTrigger")?);
        let fragments = options.number("maxFilesPerTrigger", 1..=i64::MAX as u64)?;
        let (skips_changes, ignores_deletes) =
            (options.flag("skipChangeCommits")?, options.flag("ignoreDeletes")?);
        if spec.changes && (skips_changes == Some(true) || ignores_deletes == Some(true)) {
            return Err(options.error("readChangeFeed skips no commit; leave out 'skipChangeCommits' and 'ignoreDeletes', and filter on _change_type"));
        }
        Ok(Self {
            start: version.or(spec.starting_micros.map(Start::Time)),
            limits: Limits {
                fragments: fragments.unwrap_or(if rows.or(bytes).is_some() {
                    u64::MAX
                } else {
                    DEFAULT_FRAGMENTS
                }),
                rows: rows.unwrap_or(u64::MAX),
                bytes: bytes.unwrap_or(u64::MAX).max(1),
            },
            skips_changes: skips_changes.unwrap_or(false),
            ignores_deletes: ignores_deletes.unwrap_or(false),
            only_for_streams: STREAM_OPTIONS.into_iter().find(|name| has(spec, name)),
            settings: Settings::of(spec.settings.as_ref())?,
        })
    }
}
