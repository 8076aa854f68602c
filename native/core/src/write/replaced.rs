//! The rows that an overwrite of part of a table removes. It conflicts only with rivals that wrote such rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use roaring::RoaringTreemap;

use crate::proto::write_plan::Mode;
use crate::proto::{FinishWrite, Predicate};
use crate::table::partitioning::Partition;
use crate::table::{Contested, Snapshot};
use crate::{Result, partition, scan};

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
        (!request.replace_where.is_empty()).then(|| Self::Matching(request.replace_where.clone()))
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
