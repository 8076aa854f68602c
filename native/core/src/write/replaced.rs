//! The rows that an overwrite of part of a table removes. It conflicts only with rivals that wrote such rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::FutureExt;
use roaring::RoaringTreemap;

use super::options::WriteOptions;
use crate::base::error::required;
use crate::proto::write_plan::Mode;
use crate::proto::{FinishWrite, Predicate, WritePlan};
use crate::scan::Filter;
use crate::table::partitioning::Partition;
use crate::table::{Contested, Snapshot};
use crate::types::{convert, layout};
use crate::{Error, Result, partition, scan};

#[derive(Clone)]
pub enum Replaced {
    Matching(Vec<Predicate>),
    Partitions(Arc<BTreeSet<Partition>>),
}

impl Replaced {
    pub fn by(request: &FinishWrite) -> Option<Self> {
        let plan = request.plan.as_ref()?;
        if plan.mode() == Mode::OverwritePartitions && !plan.partitioning.is_empty() {
            let written = request.written.iter().flat_map(|task| &task.partitions);
            return Some(Self::Partitions(Arc::new(written.cloned().map(Partition).collect())));
        }
        (!plan.replace_where.is_empty()).then(|| Self::Matching(plan.replace_where.clone()))
    }

    pub async fn rows(self, snapshot: Arc<Snapshot>, fragments: Vec<u32>) -> Result<RoaringTreemap> {
        match self {
            Self::Matching(filters) => scan::matching_addresses(&snapshot.table, filters, &fragments).await,
            Self::Partitions(partitions) => partition::rows_in(&snapshot, fragments, partitions).await,
        }
    }

    pub fn contested(self) -> Contested {
        Arc::new(move |snapshot, fragments| {
            self.clone().rows(snapshot, fragments).map(|rows| Ok(!rows?.is_empty())).boxed()
        })
    }
}

/// The condition of an overwrite, for the rows that it writes. One that failed it would be doubled by the next run.
pub struct RowCheck(Filter);

impl RowCheck {
    pub async fn of(plan: &WritePlan) -> Result<Option<Self>> {
        if plan.replace_where.is_empty() || !WriteOptions::of(plan)?.checks_rows {
            return Ok(None);
        }
        let snapshot = Snapshot::open(required(plan.table.as_ref())?).await?;
        let filters =
            plan.replace_where.iter().map(|own| Filter::new(own, &snapshot, &mut Default::default()));
        Ok(Some(Self(Filter::All(filters.collect::<Result<_>>()?))))
    }

    pub fn require(&self, batch: &RecordBatch) -> Result<()> {
        let mut columns = Vec::new();
        for column in self.0.columns() {
            let root = convert(required(batch.column_by_name(&column.root.name))?, &layout(&column.root)?)?;
            columns.push((column, column.values(&root)?));
        }
        if scan::evaluate(&self.0, &columns, batch.num_rows())?.true_count() == batch.num_rows() {
            return Ok(());
        }
        Err(Error::invalid(
            "some written rows do not meet the condition of replaceWhere, so nothing was changed; filter the rows, or widen the condition",
        ))
    }
}
