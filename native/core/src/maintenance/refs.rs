//! Tags and branches.

use lance::dataset::refs::Ref;

use crate::proto::Values;
use crate::table::{Snapshot, storage};
use crate::{Error, Result, row};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Tag,
    Branch,
}

impl Kind {
    fn word(self) -> &'static str {
        if self == Self::Tag { "tag" } else { "branch" }
    }
}

async fn exists(snapshot: &Snapshot, kind: Kind, name: &str) -> Result<bool> {
    Ok(match kind {
        Kind::Tag => snapshot.dataset.tags().list().await?.contains_key(name),
        Kind::Branch => snapshot.dataset.list_branches().await?.contains_key(name),
    })
}

/// Without `at`, it names the latest version.
pub async fn create(
    snapshot: &Snapshot,
    kind: Kind,
    name: &str,
    at: Option<Ref>,
    if_not_exists: bool,
) -> Result<()> {
    if exists(snapshot, kind, name).await? {
        return if if_not_exists {
            Ok(())
        } else {
            Err(Error::invalid(format!(
                "{} '{name}' exists already; drop it first, or add IF NOT EXISTS",
                kind.word()
            )))
        };
    }
    let at = at.unwrap_or(Ref::VersionNumber(snapshot.version()));
    match kind {
        Kind::Tag => snapshot.dataset.tags().create(name, at).await?,
        Kind::Branch => drop(
            Box::pin(snapshot.dataset.as_ref().clone().create_branch(
                name,
                at,
                Some(storage::params(&snapshot.table).await?),
            ))
            .await?,
        ),
    }
    Ok(())
}

pub async fn remove(snapshot: &Snapshot, kind: Kind, name: &str, if_exists: bool) -> Result<()> {
    if !exists(snapshot, kind, name).await? {
        return if if_exists {
            Ok(())
        } else {
            Err(Error::invalid(format!("there is no {} '{name}'", kind.word())))
        };
    }
    match kind {
        Kind::Tag => snapshot.dataset.tags().delete(name).await?,
        Kind::Branch => snapshot.dataset.as_ref().clone().delete_branch(name).await?,
    }
    Ok(())
}

pub async fn show(snapshot: &Snapshot, kind: Kind) -> Result<Vec<Values>> {
    let seconds = |time: Option<chrono::DateTime<chrono::Utc>>| time.map(|time| time.timestamp() as u64);
    let mut rows: Vec<_> = match kind {
        Kind::Tag => (snapshot.dataset.tags().list().await?.into_iter())
            .map(|(name, tag)| {
                (
                    name.clone(),
                    row![
                        name,
                        tag.branch,
                        tag.version,
                        seconds(tag.created_at),
                        seconds(tag.updated_at),
                        tag.manifest_size
                    ],
                )
            })
            .collect(),
        Kind::Branch => (snapshot.dataset.list_branches().await?.into_iter())
            .map(|(name, branch)| {
                (
                    name.clone(),
                    row![
                        name,
                        branch.parent_branch,
                        branch.parent_version,
                        branch.create_at,
                        branch.manifest_size
                    ],
                )
            })
            .collect(),
    };
    rows.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}
