//! Chooses who answers a scan: the change feed, the server of its catalog, or this library.

use crate::base::error::required;
use crate::base::port::Port;
use crate::proto::{Prepared, ReadScan, ScanPlan, ScanSpec, Value, value};
use crate::scan::{self, Scan};
use crate::{Result, feed, remote};

pub fn can_aggregate(spec: &ScanSpec) -> Result<Value> {
    // A catalog's server can only count all rows.
    let is_plain_count = scan::only_counts(spec) && spec.facets.is_empty();
    let can = is_plain_count || scan::can_aggregate(spec) && remote::Scan::served_by(spec)?.is_none();
    Ok(Value { kind: Some(value::Kind::Boolean(can)) })
}

pub async fn plan(spec: ScanSpec, port: &Port) -> Result<ScanPlan> {
    if feed::concerns(&spec)? {
        return feed::defer(&spec);
    }
    if let Some(scan) = remote::Scan::of(&spec).await? {
        return scan.plan();
    }
    let scan = Scan::open(&spec, &port.metrics).await?;
    let is_delegated = remote::Ranking::of(&scan).await?.is_some();
    scan.plan(is_delegated.then_some("namespace, or local if that cannot give the same answer")).await
}

pub async fn prepare(spec: ScanSpec, port: &Port) -> Result<Prepared> {
    let scan = Scan::open(&spec, &port.metrics).await?;
    if let Some(ranking) = remote::Ranking::of(&scan).await?
        && let Some(prepared) = ranking.prepare(port).await?
    {
        return Ok(prepared);
    }
    scan.prepare(port).await
}

pub async fn read(task: ReadScan, port: &Port) -> Result<()> {
    if task.part.as_ref().is_some_and(|part| !part.steps.is_empty()) {
        return feed::read(&task, port).await;
    }
    match remote::Scan::of(required(task.spec.as_ref())?).await? {
        Some(scan) => scan.read(port).await,
        None => scan::read(&task, port).await,
    }
}
