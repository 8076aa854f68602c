//! Makes a branch's latest content the next version of main.

use std::sync::Arc;

use super::refs::{Kind, fork_version, missing};
use crate::proto::TableRef;
use crate::table::history::{PARAMETER, property};
use crate::table::{Adopted, Isolation, Snapshot, Transaction};
use crate::{Error, Result};

/// Gives main's version afterwards, and warnings.
pub async fn publish(main: &Arc<Snapshot>, name: &str) -> Result<(u64, Vec<String>)> {
    if main.table.branch.is_some() {
        return Err(Error::invalid("a branch is published to main; name the table alone"));
    }
    let fork = fork_version(main.branches().await?.get(name).ok_or_else(|| missing(Kind::Branch, name))?);
    let moved = || {
        Error::conflict(format!(
            "main has moved on from version {fork}, where the branch '{name}' began, so nothing was published; make the branch anew and repeat its changes, or MERGE its rows"
        ))
    };
    let branch = Snapshot::latest(&TableRef { branch: Some(name.to_string()), ..main.table.clone() }).await?;
    let parameters = [
        ("branch", name.to_string()),
        ("branchVersion", branch.version().to_string()),
        ("branchTimestamp", branch.committed_micros().to_string()),
    ];
    if main.version() != fork {
        // A job that is run again finds its own work.
        let is_same = |own| {
            parameters.iter().all(|(key, value)| property(own, &format!("{PARAMETER}{key}")) == Some(value))
        };
        return if main.transaction().await?.as_ref().is_some_and(is_same) {
            Ok((main.version(), Vec::new()))
        } else {
            Err(moved())
        };
    }
    if branch.version() == fork {
        return Ok((fork, Vec::new()));
    }
    let content = Adopted::published(&branch, main).await?;
    let warnings = content.warnings.clone();
    match Transaction::on(main, Isolation::Exact)
        .described("PUBLISH BRANCH", &parameters)
        .adopt(content)
        .await
    {
        Err(error) if error.kind == crate::base::error::Kind::Conflict => Err(moved()),
        published => published.map(|()| (fork + 1, warnings)),
    }
}
