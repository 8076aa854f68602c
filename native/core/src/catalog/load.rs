//! From a name and read options to one version of a table.

use std::sync::Arc;

use super::{locate, unreachable};
use crate::base::error::{Kind, required};
use crate::base::options::Options;
use crate::proto::{LoadTable, Name, TableInfo, TableRef};
use crate::table::{Snapshot, storage};
use crate::{Error, Result};

const BRANCH_PREFIX: &str = "branch_";

/// Also finds `table.branch_<name>`, unless a real table has that name.
async fn locate_branch(name: &Name) -> Result<TableRef> {
    let located = locate(name).await;
    let branch =
        name.parts.split_last().and_then(|(last, table)| Some((last.strip_prefix(BRANCH_PREFIX)?, table)));
    match (located, branch) {
        (Err(error), Some((branch, table))) if error.kind == Kind::NoTable && !table.is_empty() => {
            let table = locate(&Name { parts: table.to_vec(), ..name.clone() }).await?;
            Ok(TableRef { branch: Some(branch.to_string()), ..table })
        }
        (located, _) => located,
    }
}

pub async fn load_table(request: LoadTable) -> Result<TableInfo> {
    let name = required(request.name)?;
    let mut options = Options::new("read options", &name.options)?;
    let mut table = locate_branch(&name).await?;
    let versions: Vec<_> = [request.version, options.text("version"), options.text("versionAsOf")]
        .into_iter()
        .flatten()
        .collect();
    let (version, branch) = (versions.first().cloned(), options.text("branch"));
    if versions.iter().any(|other| other.trim() != versions[0].trim()) {
        return Err(options.error(format!("give one version, not {}", versions.join(" and "))));
    }
    if version.is_some() && (branch.is_some() || request.timestamp_micros.is_some()) {
        return Err(options.error("give 'version' alone, not both it and 'branch' or 'timestampAsOf'"));
    }
    table.branch = branch.or(table.branch);
    table.historical = version.is_some() || request.timestamp_micros.is_some() || table.branch.is_some();
    let latest = match unreachable::open(&table).await {
        Err(cause) if request.timestamp_micros.is_none() => {
            table.place = storage::printable(&table.uri);
            return Box::pin(unreachable::describe(&name, table, version.as_deref(), cause)).await;
        }
        opened => opened?,
    };
    let snapshot = match (version, request.timestamp_micros) {
        (Some(version), _) => at_version(&latest, &table, version.trim()).await?,
        (None, Some(micros)) => at_time(&latest, &table, micros).await?,
        (None, None) => latest,
    };
    Ok(snapshot.info(table.historical))
}

async fn at_version(latest: &Snapshot, table: &TableRef, version: &str) -> Result<Arc<Snapshot>> {
    let at =
        |version, branch| async move { Snapshot::open(&TableRef { version, branch, ..table.clone() }).await };
    let Ok(number) = version.parse::<i64>() else {
        let tag = latest.tags().get(version).await?;
        return at(tag.version, tag.branch).await;
    };
    // Other Lance tools can name a tag by digits. One that is no version's number is reachable.
    if !(1..=latest.version() as i64).contains(&number)
        && let Ok(tag) = latest.tags().get(version).await
    {
        return at(tag.version, tag.branch).await;
    }
    if number < 1 {
        return Err(Error::invalid(format!("there is no version {number}; versions start at 1")));
    }
    at(number as u64, table.branch.clone()).await
}

async fn at_time(latest: &Snapshot, table: &TableRef, micros: i64) -> Result<Arc<Snapshot>> {
    let versions = latest.versions().await?;
    let then = versions
        .iter()
        .filter(|version| version.timestamp.timestamp_micros() <= micros)
        .map(|version| version.version)
        .max();
    let Some(version) = then else {
        let oldest = required(versions.iter().map(|version| version.timestamp).min())?;
        return Err(Error::invalid(format!(
            "the table has no version that early; its oldest is from {oldest}"
        )));
    };
    // Only the next version says how long this one was the latest.
    let is_kept = |number: u64| versions.iter().any(|kept| kept.version == number);
    let is_exact = versions.iter().any(|kept| kept.timestamp.timestamp_micros() == micros);
    if version < latest.version() && !is_kept(version + 1) && !is_exact {
        return Err(Error::invalid(format!(
            "the table's state at that time is unknown, because the versions after {version} were vacuumed; name a version or a tag"
        )));
    }
    Snapshot::open(&TableRef { version, ..table.clone() }).await
}
