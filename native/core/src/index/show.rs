//! SHOW INDEXES.

use std::sync::Arc;

use lance_index::registry::plugin_name_from_details_url;

use super::definition::Definition;
use super::{Index, Method, live_rows};
use crate::proto::Values;
use crate::table::Snapshot;
use crate::{Result, row};

/// Truncated to two places, so that 100 means every row.
pub fn percent(part: u64, whole: u64) -> Option<f64> {
    (u128::from(part) * 10_000).checked_div(whole.into()).map(|hundredths| hundredths as f64 / 100.0)
}

pub async fn show(snapshot: &Arc<Snapshot>) -> Result<Vec<Values>> {
    let mut rows = Vec::new();
    for index in Index::all(snapshot).await? {
        let first = &index.segments[0];
        let fields: Vec<_> = first
            .fields
            .iter()
            .filter_map(|id| snapshot.dataset.schema().field_path_minimal(*id).ok())
            .collect();
        let other = || {
            first
                .index_details
                .as_ref()
                .map_or("unknown".to_string(), |details| plugin_name_from_details_url(&details.type_url))
        };
        let uncovered = index.uncovered();
        let uncovered_rows = live_rows(snapshot, &uncovered);
        let covered_rows = snapshot.live_rows() - uncovered_rows;
        rows.push(row![
            index.name.clone(),
            fields,
            Method::of(first).map_or_else(other, |method| method.name().to_string()),
            snapshot.fragments.len() - uncovered.len(),
            covered_rows,
            uncovered.len(),
            uncovered_rows,
            percent(covered_rows, snapshot.live_rows()),
            index.coverage().len(),
            index.segments.iter().map(|segment| segment.total_size_bytes()).sum::<Option<u64>>(),
            Definition::of(&index).await.ok().map(|definition| definition.json()),
        ]);
    }
    Ok(rows)
}
