//! What a `ScanSpec` asks for, as far as that is known without its table.

use crate::proto::predicate::Kind;
use crate::proto::{Predicate, ScanSpec, Search, SortKey, hidden_column};
use crate::table::ROW_ADDRESS;

pub fn hidden<'a>(spec: &'a ScanSpec, name: &str) -> Option<&'a hidden_column::Kind> {
    spec.hidden.iter().find(|column| column.name == name)?.kind.as_ref()
}

/// The hidden column that a scan's limit takes the best of, and whether ties go by row address.
pub fn ranking(spec: &ScanSpec) -> Option<(&hidden_column::Kind, bool)> {
    let (first, rest) = spec.order.split_first().filter(|_| spec.limit.is_some())?;
    let [name] = names(first) else { return None };
    let kind = hidden(spec, name).filter(|kind| match kind {
        hidden_column::Kind::Score(_) => first.descending,
        hidden_column::Kind::Distance(_) => !first.descending && !first.nulls_first,
        _ => false,
    })?;
    Some((kind, rest.first().is_none_or(|next| names(next) == [ROW_ADDRESS] && !next.descending)))
}

/// Whether its only aggregate is the count of rows.
pub fn only_counts(spec: &ScanSpec) -> bool {
    matches!(&spec.aggregates[..], [only] if only.column.is_none())
}

pub fn names(key: &SortKey) -> &[String] {
    key.column.as_ref().map_or(&[], |column| &column.names)
}

fn searches<'a>(predicate: &'a Predicate, found: &mut Vec<&'a Search>) {
    match &predicate.kind {
        Some(Kind::Search(search)) => found.push(search),
        Some(Kind::All(junction) | Kind::Any(junction)) => {
            junction.operands.iter().for_each(|operand| searches(operand, found))
        }
        Some(Kind::Negation(operand) | Kind::Unknown(operand)) => searches(operand, found),
        _ => {}
    }
}

/// The searches in its filters.
pub fn searches_of(spec: &ScanSpec) -> Vec<&Search> {
    let mut found = Vec::new();
    spec.filters.iter().for_each(|predicate| searches(predicate, &mut found));
    found
}
