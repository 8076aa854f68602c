//! Lance's three steps of a compaction.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::optimize::{
    CompactionMetrics, CompactionOptions, CompactionPlan, CompactionTask, RewriteResult, commit_compaction,
    plan_compaction,
};

use super::{Isolation, Snapshot, Transaction, indexes};
use crate::Result;

impl Snapshot {
    pub async fn plan_compaction(&self, options: &CompactionOptions) -> Result<CompactionPlan> {
        Ok(plan_compaction(&self.dataset, options).await?)
    }

    pub async fn compact(&self, task: &CompactionTask) -> Result<RewriteResult> {
        Ok(Box::pin(task.execute(&self.dataset)).await?)
    }

    /// On the version that was planned on, so that every later commit is checked for conflicts.
    pub async fn commit_compaction(
        self: &Arc<Self>,
        results: Vec<RewriteResult>,
        options: &CompactionOptions,
    ) -> Result<CompactionMetrics> {
        let commit = |mut dataset: Dataset| async move {
            commit_compaction(&mut dataset, results, indexes::remapper(), options).await
        };
        Transaction::on(self, Isolation::Rows).commit_with(commit).await
    }
}
