//! From a name and read options to one version of a table.

use std::sync::Arc;

use super::{changes, locate, unreachable};
use crate::base::error::{Kind, required};
use crate::base::options::{Options, nearest};
use crate::proto::{LoadTable, Name, TableInfo, TableRef};
use crate::table::{Snapshot, storage};
use crate::{Error, Result};

const BRANCH_PREFIX: &str = "branch_";
pub const MAIN_BRANCH: &str = "main";

/// The table, or its branch that the name or the option `branch` asks for.
pub async fn locate_branch(name: &Name) -> Result<TableRef> {
    let (table, named) = locate_named(name).await?;
    let mut options = Options::new("options", &name.options)?;
    let branch = match (named, options.text("branch").map(|text| text.trim().to_string())) {
        (Some(named), Some(given)) if named != given => {
            return Err(options.error(format!(
                "the name asks for the branch '{named}', and 'branch' for '{given}'; give only one"
            )));
        }
        (named, given) => named.or(given),
    };
    Ok(TableRef { branch: branch.filter(|branch| branch != MAIN_BRANCH), ..table })
}

pub(super) async fn names_a_branch(name: &Name) -> bool {
    Box::pin(locate_named(name)).await.is_ok_and(|(_, branch)| branch.is_some())
}

/// Also finds `table.branch_<name>`, unless a real table has that name.
async fn locate_named(name: &Name) -> Result<(TableRef, Option<String>)> {
    let located = locate(name).await;
    let branch = name.parts.split_last().and_then(|(last, table)| {
        let (prefix, branch) = last.split_at_checked(BRANCH_PREFIX.len())?;
        (prefix.eq_ignore_ascii_case(BRANCH_PREFIX) && !table.is_empty()).then(|| (branch.to_string(), table))
    });
    match (located, branch) {
        (Err(error), Some((branch, table))) if error.kind == Kind::NoTable => {
            Ok((locate(&Name { parts: table.to_vec(), ..name.clone() }).await?, Some(branch)))
        }
        // In the engine's own catalog, a table's name has two parts.
        (located, Some((branch, [_, _]))) if !name.location.is_empty() => Ok((located?, Some(branch))),
        (located, _) => Ok((located?, None)),
    }
}

/// Says so if it is the branch that is missing. Nothing may then go on as if there were no table.
pub async fn explain_missing(table: &TableRef, error: Error) -> Error {
    let Some(branch) = &table.branch else { return error };
    let branches =
        async { Snapshot::latest(&TableRef { branch: None, ..table.clone() }).await?.branches().await };
    match branches.await {
        Ok(branches) if !branches.contains_key(branch) => {
            let advice = nearest(branch, branches.keys().map(String::as_str))
                .map_or("make it with ALTER TABLE ... CREATE BRANCH".to_string(), |near| {
                    format!("did you mean '{near}'?")
                });
            Error::invalid(format!("the table has no branch '{branch}'; {advice}"))
        }
        _ => error,
    }
}

pub async fn load_table(request: LoadTable) -> Result<TableInfo> {
    let name = required(request.name)?;
    let mut options = Options::new("read options", &name.options)?;
    let mut table = locate_branch(&name).await?;
    let (changes, ending) = (changes::are_asked_for(&mut options)?, options.text("endingVersion"));
    let ends_at_a_time = options.text("endingTimestamp").is_some();
    if !changes && (ending.is_some() || ends_at_a_time) {
        return Err(options.error("'endingVersion' and 'endingTimestamp' go with readChangeFeed = true"));
    }
    if ends_at_a_time && options.text("timestampAsOf").is_some() {
        return Err(options.error("give 'timestampAsOf' or 'endingTimestamp', not both"));
    }
    let versions: Vec<_> = [request.version, options.text("version"), options.text("versionAsOf"), ending]
        .into_iter()
        .flatten()
        .collect();
    let version = versions.first().cloned();
    if versions.iter().any(|other| other.trim() != versions[0].trim()) {
        return Err(options.error(format!("give one version, not {}", versions.join(" and "))));
    }
    if version.is_some() && request.timestamp_micros.is_some() {
        return Err(options.error("give a version or a timestamp, not both"));
    }
    table.historical = version.is_some() || request.timestamp_micros.is_some();
    let latest = match unreachable::open(&table).await {
        Err(cause) if table.branch.is_some() => return Err(explain_missing(&table, cause).await),
        Err(cause) if request.timestamp_micros.is_none() && !changes => {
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
    let info = snapshot.info(table.historical);
    if changes { changes::of(info) } else { Ok(info) }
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
