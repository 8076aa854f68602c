//! The job that runs before a scan is read: statistics, and then the result, if the driver gathers it.

use super::Scan;
use super::program::{Measure, Output};
use crate::base::memory::with_room;
use crate::base::port::{Port, Task};
use crate::proto::{
    ExpandSearch, LocalStatistics, Predicate, Prepared, ReadScan, ScanSpec, predicate, reply, request,
};
use crate::{Result, replies};

/// A scan's preparation, on the driver.
pub struct Job<'a> {
    pub scan: &'a Scan<'a>,
    prepared: &'a Prepared,
    port: &'a Port,
}

impl Job<'_> {
    /// What the scan's collector finds in each part of the table.
    pub async fn collect(&self, step: &str) -> Result<Vec<Vec<u8>>> {
        let found = self.scan.on_parts(self.prepared, self.port, step, request::Kind::CollectPart).await?;
        replies!(Opaque, found)
    }
}

impl Scan<'_> {
    pub(super) fn needs_statistics(&self) -> bool {
        let is_score = |output: &Output| matches!(output, Output::Measure(Measure::Score(_)));
        self.collector.needs_scores()
            || self.program.outputs.iter().any(is_score)
            || self.program.searcher.searches.is_capped()
    }

    pub async fn on_parts(
        &self,
        prepared: &Prepared,
        port: &Port,
        step: &str,
        request: fn(ReadScan) -> request::Kind,
    ) -> Result<Vec<reply::Kind>> {
        let tasks = self.program.search_parts().into_iter().map(|part| Task {
            affinity: part.affinity,
            request: request(ReadScan {
                spec: Some(ScanSpec { name: None, ..self.spec.clone() }),
                part: Some(part),
                prepared: Some(prepared.clone()),
            }),
        });
        port.run(self.program.route(), format!("Lancet: {step}"), tasks.collect()).await
    }

    pub async fn prepare(&self, port: &Port) -> Result<Prepared> {
        let mut prepared = Prepared::default();
        if self.needs_statistics() {
            let shares =
                self.on_parts(&prepared, port, "search statistics", request::Kind::CollectStatistics).await?;
            prepared.statistics = Some(self.program.searcher.combine(replies!(LocalStatistics, shares)?));
        }
        if self.collector.is_gathered(&self.program) || self.collector.tries_to_gather(&self.program) {
            prepared.gathered = self.collector.gather(&Job { scan: self, prepared: &prepared, port }).await?;
        }
        Ok(prepared)
    }
}

/// The statistics of one search alone, which name the words that its cap keeps.
pub async fn expand(request: ExpandSearch, port: &Port) -> Result<Prepared> {
    let filter = Predicate { kind: request.search.map(predicate::Kind::Search) };
    let options = [("fts.distributed_topn".to_string(), "false".to_string())].into();
    let spec = ScanSpec { table: request.table, filters: vec![filter], options, ..ScanSpec::default() };
    Scan::open(&spec, &port.metrics).await?.prepare(port).await
}

pub async fn collect_statistics(task: ReadScan, port: &Port) -> Result<LocalStatistics> {
    with_room(|| async {
        let program = Scan::for_task(&task, &port.metrics).await?.program;
        program.searcher.statistics(&program.slices).await
    })
    .await
}

pub async fn collect_part(task: ReadScan, port: &Port) -> Result<Vec<u8>> {
    with_room(|| async {
        let scan = Scan::for_task(&task, &port.metrics).await?;
        scan.collector.collect(&scan.program).await
    })
    .await
}
