//! Lance's three steps of a compaction.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::optimize::{
    CompactionMetrics, CompactionOptions, CompactionPlan, CompactionTask, RewriteResult, commit_compaction,
    plan_compaction,
};

use super::partitioning::Placed;
use super::{Isolation, Snapshot, Transaction, indexes};
use crate::Result;

impl Snapshot {
    /// As if the table had only these fragments, which ascend.
    pub async fn plan_compaction(&self, ids: &[u32], options: &CompactionOptions) -> Result<CompactionPlan> {
        let fragments = ids.iter().map(|id| self.fragment(*id).cloned()).collect::<Result<_>>()?;
        let mut dataset = self.dataset.as_ref().clone();
        Arc::make_mut(&mut dataset.manifest).fragments = Arc::new(fragments);
        Ok(plan_compaction(&dataset, options).await?)
    }

    pub async fn compact(&self, task: &CompactionTask) -> Result<RewriteResult> {
        Ok(Box::pin(task.execute(&self.dataset)).await?)
    }

    /// On the version that was planned on, so that every later commit is checked for conflicts.
    pub async fn commit_compaction(
        self: &Arc<Self>,
        results: Vec<RewriteResult>,
        placed: Option<Arc<Placed>>,
        options: &CompactionOptions,
    ) -> Result<CompactionMetrics> {
        let commit = |mut dataset: Dataset| async move {
            commit_compaction(&mut dataset, results, indexes::remapper(), options).await
        };
        let mut transaction = Transaction::on(self, Isolation::Rows);
        transaction.placed = placed;
        transaction.commit_with(commit).await
    }
}
