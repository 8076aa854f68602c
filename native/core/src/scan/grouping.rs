//! Parts that each lie in one partition, which let the engine join or group without a shuffle.
//!
//! The engine then reads each key in one task, whatever the query. So the keys must be enough to keep
//! the cluster busy, unless they are buckets, whose number the user has chosen for this.

use std::collections::BTreeMap;

use super::program::Program;
use super::split;
use crate::Result;
use crate::proto::sql_type::Kind;
use crate::proto::{Field, ScanPart, ScanPlan, ScanSpec};
use crate::table::partitioning::{Partition, Transform};

/// Only the fields that concern parts. `None` unless every fragment to be read has a proved partition.
pub fn grouped(spec: &ScanSpec, program: &Program, selectivity: f64) -> Result<Option<ScanPlan>> {
    let is_plain = spec.takes_partitioned_parts && !spec.count && spec.limit.or(spec.offset).is_none();
    let Some(proved) = program.proved.as_ref().filter(|_| is_plain) else { return Ok(None) };
    let (mut terms, mut fewest): (Vec<_>, _) =
        (program.fetcher.snapshot.scheme.terms.iter().enumerate().collect(), 1);
    terms.retain(|(_, term)| {
        matches!(&term.column.path[..], [name] if spec.columns.iter().any(|column| column.name == *name))
    });
    if terms.iter().any(|(_, term)| matches!(term.transform, Transform::Bucket(_))) {
        terms.retain(|(_, term)| matches!(term.transform, Transform::Bucket(_)));
    } else {
        use Kind::*;
        let is_key = |kind| matches!(kind, Int | Bigint | String | Date | Boolean);
        terms.retain(|(_, term)| term.transform == Transform::Identity && is_key(term.column.leaf.kind()));
        fewest = program.options.settings.parallelism;
    }
    let mut groups = BTreeMap::<Partition, Vec<_>>::new();
    for size in program.candidates() {
        let Some(partition) = proved.partition(size.id).filter(|_| !terms.is_empty()) else {
            return Ok(None);
        };
        let values = partition.values()?;
        let key = Partition::of(terms.iter().map(|(index, _)| values[*index].clone()).collect());
        groups.entry(key).or_default().push(size);
    }
    if groups.len() < fewest {
        return Ok(None);
    }
    let mut plan = ScanPlan::default();
    for (key, fragments) in groups {
        let (key, parts) = (key.values()?, split::for_reading(program, &fragments, selectivity));
        plan.parts.extend(parts.into_iter().map(|part| ScanPart { key: key.clone(), ..part }));
    }
    for (_, term) in terms {
        plan.partitioning.push(term.message());
        let is_bucket = term.transform != Transform::Identity;
        plan.key_fields.push(if is_bucket {
            Field::new("bucket", Kind::Int)
        } else {
            term.column.leaf.clone()
        });
    }
    Ok(Some(plan))
}
