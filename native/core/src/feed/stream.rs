//! A stream's offsets. Each batch is the changes between two, so the same two always give the same rows.

use serde::{Deserialize, Serialize};

use super::history::History;
use super::options::{FeedOptions, Limits};
use super::step::{Effect, Planned};
use crate::base::error::required;
use crate::catalog::changes::{CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION};
use crate::proto::{ChangeRange, ScanSpec, Slice, TableRef};
use crate::table::{Snapshot, address};
use crate::{Error, Result, catalog};

const FORMAT: u32 = 1;
/// The engine asks for this again after a restart, so it cannot say where the stream began.
const NOT_STARTED: &str = "{}";

/// Checkpoints keep this, as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offset {
    format: u32,
    branch: Option<String>,
    /// The stream's first version, and whether it began with all the rows of that.
    first: u64,
    whole: bool,
    version: u64,
    /// Tells the table from another at its place.
    written_at: u64,
    /// The address from which this version's changes are still to come. Absent if none are.
    next: Option<u64>,
}

impl Offset {
    fn parse(text: &str) -> Result<Option<Self>> {
        if text == NOT_STARTED {
            return Ok(None);
        }
        let offset = serde_json::from_str(text).ok().filter(|offset: &Self| offset.format == FORMAT);
        offset.map(Some).ok_or_else(|| {
            Error::invalid(
                "the checkpoint is of another source, or of a later release of Lancet; use a new one",
            )
        })
    }

    async fn require_table(&self, history: &History) -> Result<()> {
        if self.branch != history.last.table.branch {
            return Err(Error::invalid("the checkpoint is of another branch of the table; use a new one"));
        }
        if self.version > history.last.version()
            || history.at(self.version).await?.table.written_at != self.written_at
        {
            return Err(Error::invalid(
                "the checkpoint is of another table, or this one was dropped and created again; start the stream with a new checkpoint",
            ));
        }
        Ok(())
    }
}

/// Up to the latest version of what the stream's name means now.
async fn history(spec: &ScanSpec) -> Result<History> {
    let loaded = required(spec.table.as_ref())?;
    if loaded.historical {
        return Err(Error::invalid(
            "a stream follows the latest version, and has no end; choose where it begins with 'startingVersion'",
        ));
    }
    let table = TableRef {
        branch: loaded.branch.clone(),
        ..catalog::locate_branch(required(spec.name.as_ref())?).await?
    };
    let latest = Snapshot::latest(&table).await?;
    let mut columns = spec.columns.clone();
    columns.retain(|column| {
        !spec.changes || ![CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP].contains(&column.name.as_str())
    });
    for column in &columns {
        if !latest.fields.iter().any(|own| own.name == column.name && own.reads_as(column)) {
            return Err(Error::invalid(format!(
                "column '{}' was dropped, renamed or given another type; start the stream again to go on with the table's new columns",
                column.name
            )));
        }
    }
    Ok(History::new(latest, columns))
}

/// A stream of appended rows refuses a commit that does more, unless it was told to skip those.
fn admit(mut step: Planned, spec: &ScanSpec, options: &FeedOptions) -> Result<Planned> {
    if spec.changes || step.only(Effect::Inserts) {
        return Ok(step);
    }
    if options.skips_changes || options.ignores_deletes && step.only(Effect::Deletes) {
        step.pieces.clear();
        return Ok(step);
    }
    Err(Error::invalid(format!(
        "version {} deleted or updated rows, and this stream has only appended ones; set the option readChangeFeed to get the changes, or skipChangeCommits to pass over such versions",
        step.version
    )))
}

/// Leaves a step's changes at the addresses `from..to`.
fn cut(step: &mut Planned, from: u64, to: u64) {
    step.pieces.retain_mut(|piece| {
        let (first, rows) = (address(piece.slice.fragment, 0), piece.rows());
        let row = |at: u64| at.saturating_sub(first).min(piece.slice.end.into()) as u32;
        piece.slice = Slice { start: row(from), end: row(to).max(row(from)), ..piece.slice };
        piece.bytes = piece.bytes / rows.max(1) * piece.rows();
        piece.rows() > 0
    });
}

impl Limits {
    fn is_spent(&self) -> bool {
        self.fragments == 0 || self.rows == 0 || self.bytes == 0
    }

    /// Takes what fits of a step, and gives the address of the rest. A row's two images stay in one batch.
    fn take(&mut self, step: &Planned) -> Option<u64> {
        let is_divisible = step.only(Effect::Inserts);
        for piece in &step.pieces {
            let row_bytes = (piece.bytes / piece.rows()).max(1);
            let fitting = if self.is_spent() { 0 } else { self.rows.min((self.bytes / row_bytes).max(1)) };
            let rows = if is_divisible { piece.rows().min(fitting) } else { piece.rows() };
            self.fragments = self.fragments.saturating_sub(1);
            (self.rows, self.bytes) =
                (self.rows.saturating_sub(rows), self.bytes.saturating_sub(rows * row_bytes));
            if rows < piece.rows() {
                return Some(address(piece.slice.fragment, piece.slice.start + rows as u32));
            }
        }
        None
    }
}

async fn origin(history: &History, options: &FeedOptions) -> Result<Offset> {
    let last = &history.last;
    let first = match options.start {
        Some(start) => history.first(start).await?,
        None => last.version(),
    };
    let version = first.min(last.version());
    Ok(Offset {
        format: FORMAT,
        branch: last.table.branch.clone(),
        first,
        whole: options.start.is_none(),
        version,
        written_at: history.at(version).await?.table.written_at,
        next: (first == version).then_some(0),
    })
}

/// It also passes versions without changes, so that VACUUM may take those before them.
pub async fn next_offset(range: ChangeRange) -> Result<String> {
    let spec = required(range.spec.as_ref())?;
    let (options, history) = (FeedOptions::of(spec)?, history(spec).await?);
    let (mut offset, mut has_moved) = (
        match Offset::parse(&range.start)? {
            Some(offset) => offset.require_table(&history).await.map(|()| offset)?,
            None => origin(&history, &options).await?,
        },
        false,
    );
    let last =
        history.last.version().min(if range.last_version == 0 { u64::MAX } else { range.last_version });
    let mut limits = if range.unlimited { Limits::NONE } else { options.limits };
    while !limits.is_spent() && (offset.next.is_some() || offset.version < last) {
        let version = offset.version + u64::from(offset.next.is_none());
        let step = history.step(version, offset.whole && version == offset.first).await;
        let mut step = match step.and_then(|step| admit(step, spec, &options)) {
            // The rows before a version that stops the stream still arrive.
            Err(_) if has_moved && !range.unlimited => break,
            step => step?,
        };
        cut(&mut step, offset.next.unwrap_or(0), u64::MAX);
        (offset, has_moved) =
            (Offset { version, written_at: step.written_at, next: limits.take(&step), ..offset }, true);
        if offset.next.is_some() {
            break;
        }
    }
    Ok(serde_json::to_string(&offset)?)
}

pub async fn steps(range: &ChangeRange, options: &FeedOptions) -> Result<Vec<Planned>> {
    let spec = required(range.spec.as_ref())?;
    let (history, end) = (history(spec).await?, required(Offset::parse(&range.end)?)?);
    end.require_table(&history).await?;
    let (first, from) = match Offset::parse(&range.start)? {
        None => (end.first, 0),
        Some(Offset { version, next: Some(next), .. }) => (version, next),
        Some(Offset { version, .. }) => (version + 1, 0),
    };
    let mut steps = Vec::new();
    for step in history.steps(first..=end.version, end.whole.then_some(end.first)).await? {
        let mut step = admit(step, spec, options)?;
        let (from, to) =
            (if step.version == first { from } else { 0 }, end.next.filter(|_| step.version == end.version));
        cut(&mut step, from, to.unwrap_or(u64::MAX));
        steps.push(step);
    }
    Ok(steps)
}
