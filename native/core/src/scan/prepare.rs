//! The job that runs before a scan is read: statistics, and then the result, if the driver gathers it.

use super::Scan;
use super::program::{Measure, Output};
use crate::base::memory::with_room;
use crate::base::port::{Port, Route, Task};
use crate::proto::{
    ExpandSearch, LocalStatistics, Predicate, Prepared, ReadScan, ScanPart, ScanSpec, predicate, reply,
    request,
};
use crate::{Result, replies};

/// The tasks of one step of a preparation.
pub struct Work {
    pub parts: Vec<ScanPart>,
    pub route: Route,
}

/// A scan's preparation, on the driver.
pub struct Job<'a> {
    pub scan: &'a Scan<'a>,
    prepared: &'a Prepared,
    port: &'a Port,
}

impl Job<'_> {
    /// What the scan's collector finds in each part of the table.
    pub async fn collect(&self, step: &str) -> Result<Vec<Vec<u8>>> {
        self.run(step, self.scan.collector.work(&self.scan.program).await?).await
    }

    pub async fn run(&self, step: &str, work: Work) -> Result<Vec<Vec<u8>>> {
        replies!(
            Opaque,
            self.scan.run(work, self.prepared, self.port, step, request::Kind::CollectPart).await?
        )
    }
}

impl Scan<'_> {
    pub(super) fn needs_statistics(&self) -> bool {
        let is_score =
            |output: &Output| matches!(output, Output::Measure(Measure::Score(_)) | Output::Explanation(..));
        self.collector.needs_scores()
            || self.program.outputs.iter().any(is_score)
            || self.program.searcher.searches.is_capped()
    }

    /// On all of the table, also the partitions that the filter rules out: scores depend on them too.
    pub async fn on_whole_table(
        &self,
        port: &Port,
        step: &str,
        request: fn(ReadScan) -> request::Kind,
    ) -> Result<Vec<reply::Kind>> {
        let mut fragments = self.program.fetcher.snapshot.fragments.clone();
        fragments.retain(|size| size.live > 0);
        let work = Work { route: self.program.route(), ..self.program.work(&fragments, 0.0) };
        self.run(work, &Prepared::default(), port, step, request).await
    }

    async fn run(
        &self,
        work: Work,
        prepared: &Prepared,
        port: &Port,
        step: &str,
        request: fn(ReadScan) -> request::Kind,
    ) -> Result<Vec<reply::Kind>> {
        let tasks = work.parts.into_iter().map(|part| Task {
            affinity: part.affinity,
            request: request(ReadScan {
                spec: Some(ScanSpec { name: None, ..self.spec.clone() }),
                part: Some(part),
                prepared: Some(prepared.clone()),
                unread: Vec::new(),
            }),
        });
        port.run(work.route, format!("Lancet: {step}"), tasks.collect()).await
    }

    pub async fn prepare(&self, port: &Port) -> Result<Prepared> {
        let mut prepared = Prepared::default();
        if self.needs_statistics() {
            let shares =
                self.on_whole_table(port, "search statistics", request::Kind::CollectStatistics).await?;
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
