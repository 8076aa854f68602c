//! What a table's fragments hold: as far as the ledger and zone maps prove it, or as a read finds it.

mod survey;
mod zones;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;

pub use self::survey::{rows_in, survey};
pub use self::zones::Zones;
use crate::Result;
use crate::base::cache::Weigh;
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::base::runtime::runtime;
use crate::proto::Value;
use crate::table::Snapshot;
use crate::table::indexes::Bounds;
use crate::table::partitioning::{Partition, Term, Transform};
use crate::types::{array, layout, value_at};

/// The partitions of one version that some fragment is proved to lie in.
#[derive(Default)]
pub struct Proved {
    pub partitions: Vec<Partition>,
    /// For each term, its value in each of those.
    pub values: Vec<ArrayRef>,
    by_fragment: HashMap<u32, usize>,
}

impl Weigh for Proved {
    fn bytes(&self) -> usize {
        24 * self.by_fragment.len() + self.partitions.iter().map(|own| 40 + 2 * own.0.len()).sum::<usize>()
    }
}

/// The one value that `term` has within these bounds, if it has only one.
fn only_value(term: &Term, bounds: &Bounds) -> Option<Value> {
    let is_ordered = !matches!(term.transform, Transform::Bucket(_));
    if bounds.nulls > 0 && bounds.least.kind.is_some() || !is_ordered && bounds.least != bounds.greatest {
        return None;
    }
    let ends = array(&[&bounds.least, &bounds.greatest], &layout(&term.column.leaf).ok()?).ok()?;
    let ends = term.transform.apply(&ends).ok()?;
    value_at(&ends, 0).ok().filter(|least| value_at(&ends, 1).is_ok_and(|greatest| *least == greatest))
}

impl Proved {
    pub async fn of(snapshot: &Snapshot) -> Result<Arc<Self>> {
        let load = || Box::pin(Self::load(snapshot));
        runtime()?.cache.load(snapshot.key, &Metrics::default(), load).await
    }

    async fn load(snapshot: &Snapshot) -> Result<Self> {
        let terms = &snapshot.scheme.terms;
        if terms.is_empty() {
            return Ok(Self::default());
        }
        let mut known: HashMap<_, _> = snapshot.entered_partitions().into_iter().collect();
        if known.len() < snapshot.fragments.len() {
            let mut zones = Vec::new();
            for term in terms {
                zones.push(Zones::of(snapshot, &term.column).await?);
            }
            for size in &snapshot.fragments {
                let values =
                    terms.iter().zip(&zones).map(|(term, zones)| only_value(term, zones.get(size.id)?));
                if !known.contains_key(&size.id) {
                    known
                        .extend(values.collect::<Option<_>>().map(|values| (size.id, Partition::of(values))));
                }
            }
        }
        let (mut proved, mut numbers) = (Self::default(), HashMap::new());
        for (id, partition) in snapshot.fragments.iter().filter_map(|size| known.get_key_value(&size.id)) {
            let number = *numbers.entry(partition).or_insert(proved.partitions.len());
            proved.partitions.extend((number == proved.partitions.len()).then(|| partition.clone()));
            proved.by_fragment.insert(*id, number);
        }
        let rows = proved.partitions.iter().map(Partition::values).collect::<Result<Vec<_>>>()?;
        for (index, term) in terms.iter().enumerate() {
            let values: Vec<_> = required(rows.iter().map(|row| row.get(index)).collect())?;
            proved.values.push(array(&values, &term.layout()?)?);
        }
        Ok(proved)
    }

    /// The place of a fragment's partition among `partitions`.
    pub fn number(&self, fragment: u32) -> Option<usize> {
        self.by_fragment.get(&fragment).copied()
    }

    pub fn partition(&self, fragment: u32) -> Option<&Partition> {
        self.number(fragment).map(|number| &self.partitions[number])
    }
}
