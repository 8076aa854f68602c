//! What a scan will do, in words.

use std::collections::BTreeSet;

use super::filter::Filter;
use super::program::{Program, Shape};
use crate::call::Route;
use crate::index::percent;
use crate::proto::ScanSpec;
use crate::search::{Query, Source};
use crate::table::SCORE;
use crate::{Result, remote};

const MAX_SHOWN_OPERANDS: usize = 20;

fn condition(filter: &Filter, query: &Query) -> String {
    let list = |operands: &[Filter], word: &str| {
        let mut shown: Vec<_> =
            operands.iter().take(MAX_SHOWN_OPERANDS).map(|operand| condition(operand, query)).collect();
        shown
            .extend((operands.len() > shown.len()).then(|| format!("{} more", operands.len() - shown.len())));
        if shown.len() == 1 { shown.remove(0) } else { format!("({})", shown.join(word)) }
    };
    match filter {
        Filter::Constant(value) => value.map_or("NULL".to_string(), |value| value.to_string()),
        Filter::All(operands) => list(operands, " AND "),
        Filter::Any(operands) => list(operands, " OR "),
        Filter::Not(operand) => format!("NOT {}", condition(operand, query)),
        Filter::IsUnknown(operand) => format!("{} IS NULL", condition(operand, query)),
        Filter::Search(leaf) => query.leaves[*leaf].to_string(),
        Filter::Comparison(comparison) => comparison.to_string(),
        Filter::Scalar(scalar) => condition(&scalar.filter, query),
    }
}

async fn scalar_indexes(program: &Program) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let mut pending = vec![&program.filter];
    while let Some(filter) = pending.pop() {
        match filter {
            Filter::Scalar(scalar) => {
                names.extend(scalar.lookup(program).await?.into_iter().flat_map(|lookup| lookup.indexes))
            }
            Filter::All(operands) | Filter::Any(operands) => pending.extend(operands),
            _ => {}
        }
    }
    Ok(names)
}

/// The index of each searched column, and how much of the table it covers.
pub fn indexes(program: &Program) -> impl Iterator<Item = String> {
    program.sources().map(|Source { column, coverage }| {
        let covered = percent(coverage.covered_rows, program.fetcher.snapshot.live_rows()).unwrap_or(100.0);
        match &coverage.index_name {
            Some(name) => format!(
                "index: {name} on {column} (segments: {}, covered: {covered}%)",
                coverage.segments.len()
            ),
            None => format!("index: none on {column}"),
        }
    })
}

pub async fn describe(program: &Program, spec: &ScanSpec, parts: usize) -> Result<String> {
    let snapshot = &program.fetcher.snapshot;
    let query = &program.searcher.query;
    let mut facts = vec![format!("version: {}", snapshot.version())];
    if program.has_filter() {
        facts.push(format!("filter: {}", condition(&program.filter, query)));
    }
    if spec.columns.iter().any(|column| spec.hidden.iter().any(|hidden| hidden.name == column.name)) {
        let searches: Vec<_> =
            query.leaves.iter().take(MAX_SHOWN_OPERANDS).map(ToString::to_string).collect();
        facts.extend((!searches.is_empty()).then(|| format!("searches: [{}]", searches.join(", "))));
    }
    facts.extend(indexes(program));
    facts.extend(scalar_indexes(program).await?.iter().map(|name| format!("scalar index: {name}")));
    match &program.shape {
        Shape::Count if !program.has_filter() => facts.push("count: from the manifest".to_string()),
        Shape::Count => facts.push("count: pushed".to_string()),
        Shape::Ranked { k, keep_tie, .. } => {
            let measure = program.nearest.as_ref().map_or(SCORE.to_string(), ToString::to_string);
            facts.push(format!("limit: top {k} by {measure}{}", if *keep_tie { " with ties" } else { "" }))
        }
        Shape::Sorted { k, keys } => {
            let columns: Vec<_> = keys.iter().map(|(column, _)| column.to_string()).collect();
            facts.push(format!("limit: top {k} by {}", columns.join(", ")));
        }
        Shape::Rows if spec.order.is_empty() => {
            facts.extend(spec.limit.map(|limit| format!("limit: {limit}")));
            facts.extend(spec.offset.map(|offset| format!("offset: {offset}")));
        }
        Shape::Rows => {}
    }
    let delegated = remote::Ranking::of(program, spec).await?.is_some();
    facts.push(match program.is_gathered() {
        _ if delegated => "route: namespace, or local if that cannot give the same answer".to_string(),
        true if program.route() == Route::Driver || !program.has_filter() && !program.has_search() => {
            "route: driver".to_string()
        }
        true => format!("route: distributed (tasks: {})", program.search_parts().len()),
        false => format!("route: distributed (tasks: {parts})"),
    });
    Ok(facts.join(", "))
}

/// `{table}` stands for the table's name, which only the engine knows.
pub fn warnings(program: &Program) -> Vec<String> {
    let rows = program.fetcher.snapshot.live_rows();
    let uncovered = program.searcher.sources.iter().filter(|source| source.coverage.covered_rows < rows);
    uncovered
        .map(|source| {
            let share = 100.0 * (rows - source.coverage.covered_rows) as f64 / rows as f64;
            let column = &source.column;
            let fix = match &source.coverage.index_name {
                Some(name) => format!("REFRESH INDEX {name}"),
                None => format!("CREATE INDEX {}_idx USING fts ({})", column.path.join("_"), column.lance_path()),
            };
            format!("{share:.2}% of the rows of {{table}} have no full-text index on {column} and are searched as text, which is slower. To index them: ALTER TABLE {{table}} {fix}")
        })
        .collect()
}
