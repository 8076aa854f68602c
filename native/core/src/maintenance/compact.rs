//! OPTIMIZE. Lance never merges fragments across index segments, so those are merged first.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use lance::dataset::optimize::{CompactionMetrics, CompactionOptions, CompactionTask};

use crate::base::error::{Kind, required};
use crate::base::options::Options;
use crate::base::port::{Port, Route, Task};
use crate::base::runtime::READ_AHEAD_BYTES;
use crate::index::{Index, merge_segments};
use crate::proto::{CompactTask, request};
use crate::table::indexes::{is_outdated, records_moves};
use crate::table::{DEFAULT_BATCH_ROWS, FragmentSize, Snapshot, damage};
use crate::write::require_readable;
use crate::{Error, Result, replies};

const MAX_PLANS: usize = 3;

fn compaction_options(mut options: Options) -> Result<CompactionOptions> {
    let defaults = CompactionOptions::default();
    let parsed = CompactionOptions {
        target_rows_per_fragment: options
            .count("target_rows_per_fragment")?
            .unwrap_or(defaults.target_rows_per_fragment),
        max_rows_per_group: options.count("max_rows_per_group")?.unwrap_or(defaults.max_rows_per_group),
        max_bytes_per_file: options.bytes("max_bytes_per_file")?.map(|bytes| bytes as usize),
        materialize_deletions: options
            .flag("materialize_deletions")?
            .unwrap_or(defaults.materialize_deletions),
        materialize_deletions_threshold: options
            .number("materialize_deletions_threshold", 0.0..=1.0)?
            .unwrap_or(defaults.materialize_deletions_threshold),
        defer_index_remap: options.flag("defer_index_remap")?.unwrap_or(false),
        num_threads: options.count("num_threads")?,
        batch_size: options.count("batch_size")?,
        max_source_fragments: options.count("max_source_fragments")?,
        io_buffer_size: Some(READ_AHEAD_BYTES),
        ..defaults
    };
    options.finish()?;
    Ok(parsed)
}

/// Runs of segments whose boundaries keep neighbouring small fragments apart.
fn segments_in_the_way(index: &Index, target_rows: u64) -> Vec<Range<usize>> {
    let coverage = index.coverage();
    let segment_of: HashMap<_, _> = coverage
        .iter()
        .enumerate()
        .flat_map(|(number, (_, fragments))| fragments.iter().map(move |id| (*id, number)))
        .collect();
    let mut spans = Vec::new();
    // The rows that compaction would gather into the fragment that is open at this point.
    let mut gathered = 0;
    let mut previous: Option<&FragmentSize> = None;
    for size in &index.snapshot.fragments {
        let rows = u64::from(size.live);
        if gathered + rows > target_rows {
            (gathered, previous) = (0, None);
        }
        if let (Some(one), Some(other)) =
            (previous.and_then(|size| segment_of.get(&size.id)), segment_of.get(&size.id))
            && one != other
        {
            spans.push(*one.min(other)..one.max(other) + 1);
        }
        (gathered, previous) = (gathered + rows, Some(size));
    }
    spans.sort_by_key(|span| span.start);
    let mut runs: Vec<Range<usize>> = Vec::new();
    for span in spans {
        match runs.last_mut() {
            Some(run) if span.start < run.end => run.end = run.end.max(span.end),
            _ => runs.push(span),
        }
    }
    runs
}

async fn require_movable(index: &Index) -> Result<()> {
    for segment in &index.segments {
        if index.snapshot.is_unlabelled_full_text(segment).await? {
            return Err(Error::unsupported(format!(
                "index '{}' has a legacy layout that cannot follow a compaction; replace it with CREATE INDEX, or drop it",
                index.name
            )));
        }
    }
    Ok(())
}

pub async fn optimize(
    snapshot: &Arc<Snapshot>,
    options: Options,
    port: &Port,
) -> Result<(CompactionMetrics, Vec<String>)> {
    let mut options = compaction_options(options)?;
    snapshot.require_distinct_ids()?;
    // Remapping at once would lose the full-text postings whose earlier remap is still deferred.
    let deferred_before = snapshot.segments().await?.iter().any(records_moves);
    options.defer_index_remap |= deferred_before && !snapshot.has_stable_row_ids();
    let in_the_way = |index: &Index| segments_in_the_way(index, options.target_rows_per_fragment as u64);
    let mut warnings = Vec::new();
    for index in Index::all(snapshot).await? {
        require_movable(&index).await?;
        if in_the_way(&index).is_empty() && !index.segments.iter().any(is_outdated) {
            continue;
        }
        match merge_segments(&Snapshot::latest(&snapshot.table).await?, &index.name, port, in_the_way).await {
            Err(error) if error.kind == Kind::Unsupported => {
                warnings.push(format!("some fragments stay apart: {error}"))
            }
            merged => warnings.extend(merged?.warnings),
        }
    }
    let mut plans = 1;
    loop {
        match Box::pin(rewrite(&Snapshot::latest(&snapshot.table).await?, &options, port)).await {
            Err(error) if error.kind == Kind::Conflict && plans < MAX_PLANS => plans += 1,
            Err(error) if error.kind == Kind::Conflict => {
                return Err(Error::conflict(format!(
                    "others kept changing the fragments being compacted; no rows were changed, so run OPTIMIZE again: {error}"
                )));
            }
            outcome => return Ok((outcome?, warnings)),
        }
    }
}

async fn rewrite(
    snapshot: &Arc<Snapshot>,
    options: &CompactionOptions,
    port: &Port,
) -> Result<CompactionMetrics> {
    let plan = snapshot.plan_compaction(options).await?;
    let task = |task: CompactionTask| {
        let task = CompactTask { table: Some(snapshot.table.clone()), task: serde_json::to_string(&task)? };
        Ok(Task { request: request::Kind::Compact(task), affinity: 0 })
    };
    let tasks = plan.compaction_tasks().map(task).collect::<Result<_>>()?;
    let results =
        replies!(Text, port.run(Route::Distributed, "Lancet: compact fragments".to_string(), tasks).await?)?;
    let results =
        results.iter().map(|result| serde_json::from_str(result)).collect::<serde_json::Result<_>>()?;
    snapshot.commit_compaction(results, options).await
}

pub async fn compact(task: CompactTask) -> Result<String> {
    let snapshot = Snapshot::open(required(task.table.as_ref())?).await?;
    let mut task: CompactionTask = serde_json::from_str(&task.task)?;
    let ids: Vec<_> = task.task.fragments.iter().map(|fragment| fragment.id as u32).collect();
    if task.options.batch_size.is_none() {
        task.options.batch_size =
            Some(snapshot.batch_rows(&ids, snapshot.schema(), DEFAULT_BATCH_ROWS).await?);
    }
    match snapshot.compact(&task).await {
        Ok(result) => {
            require_readable(&snapshot, &result.new_fragments).await?;
            Ok(serde_json::to_string(&result)?)
        }
        Err(error) => Err(damage::in_fragments(snapshot, ids, error).await),
    }
}
