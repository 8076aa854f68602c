//! What a scan will do, in words.

use std::collections::BTreeSet;

use super::Scan;
use super::filter::Filter;
use super::prepare::Work;
use super::program::{Output, Program};
use crate::Result;
use crate::base::port::Route;
use crate::search::Searches;
use crate::segment::{Source, percent};

const MAX_SHOWN_OPERANDS: usize = 20;

fn condition(filter: &Filter, searches: &Searches) -> String {
    let list = |operands: &[Filter], word: &str| {
        let mut shown: Vec<_> =
            operands.iter().take(MAX_SHOWN_OPERANDS).map(|operand| condition(operand, searches)).collect();
        shown
            .extend((operands.len() > shown.len()).then(|| format!("{} more", operands.len() - shown.len())));
        if shown.len() == 1 { shown.remove(0) } else { format!("({})", shown.join(word)) }
    };
    match filter {
        Filter::Constant(value) => value.map_or("NULL".to_string(), |value| value.to_string()),
        Filter::All(operands) => list(operands, " AND "),
        Filter::Any(operands) => list(operands, " OR "),
        Filter::Not(operand) => format!("NOT {}", condition(operand, searches)),
        Filter::IsUnknown(operand) => format!("{} IS NULL", condition(operand, searches)),
        Filter::Search(call) => searches.calls[*call].to_string(),
        Filter::Comparison(comparison) => comparison.to_string(),
        Filter::Scalar(scalar) => condition(&scalar.filter, searches),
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

fn partitions(program: &Program) -> Option<String> {
    let (proved, candidates) = (program.proved.as_ref()?, program.candidates());
    let numbers: Vec<_> = candidates.iter().filter_map(|size| proved.number(size.id)).collect();
    let (read, unproved) = (numbers.iter().collect::<BTreeSet<_>>().len(), candidates.len() - numbers.len());
    let others =
        if unproved > 0 { format!(" (and fragments of no known one: {unproved})") } else { String::new() };
    Some(format!("partitions: {read} of {}{others}", proved.partitions.len()))
}

pub async fn describe(scan: &Scan<'_>, parts: usize, delegate: Option<&str>) -> Result<String> {
    let Scan { spec, program, collector } = scan;
    let snapshot = &program.fetcher.snapshot;
    let searches = &program.searcher.searches;
    let mut facts = vec![format!("version: {}", snapshot.version())];
    if program.has_filter() {
        facts.push(format!("filter: {}", condition(&program.filter, searches)));
    }
    if spec.columns.iter().any(|column| spec.hidden.iter().any(|hidden| hidden.name == column.name)) {
        let calls: Vec<_> = searches.calls.iter().take(MAX_SHOWN_OPERANDS).map(ToString::to_string).collect();
        facts.extend((!calls.is_empty()).then(|| format!("searches: [{}]", calls.join(", "))));
    }
    let blobs =
        program.outputs.iter().filter_map(|own| if let Output::Blob(name) = own { Some(name) } else { None });
    facts.extend(blobs.map(|name| format!("references: {name}")));
    facts.extend(partitions(program));
    facts.extend(indexes(program));
    facts.extend(scalar_indexes(program).await?.iter().map(|name| format!("scalar index: {name}")));
    facts.extend(collector.describe(program));
    let route = match (delegate, collector.is_gathered(program)) {
        (Some(route), _) => route.to_string(),
        (_, true) => {
            let Work { parts, route } = collector.work(program).await?;
            if spec.count && !super::only_counts(spec) {
                let read: BTreeSet<_> =
                    parts.iter().flat_map(|part| &part.slices).map(|own| own.fragment).collect();
                facts.push(format!("fragments to read: {}", read.len()));
            }
            match route == Route::Driver || parts.is_empty() {
                true => "driver".to_string(),
                false => format!("distributed (tasks: {})", parts.len()),
            }
        }
        _ if collector.tries_to_gather(program) => {
            format!("driver, or distributed (tasks: {parts}) for many groups")
        }
        (_, false) => format!("distributed (tasks: {parts})"),
    };
    facts.push(format!("route: {route}"));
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
