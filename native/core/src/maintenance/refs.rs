//! Tags and branches.

use std::time::Duration;

use lance::dataset::refs::{BranchContents, BranchIdentifier, Ref};

use super::dropped::Dropped;
use crate::proto::Values;
use crate::table::storage::files;
use crate::table::{Snapshot, storage};
use crate::{Error, Result, row};

/// Lance commits a branch's first version, and only then names it. A loser waits this long for the name.
const NAMING_TRIES: u32 = 50;
const NAMING_PAUSE: Duration = Duration::from_millis(100);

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
        Kind::Tag => snapshot.tags().list().await?.contains_key(name),
        Kind::Branch => snapshot.branches().await?.contains_key(name),
    })
}

/// The version of the main branch that a branch, or its first ancestor, began from.
pub(super) fn fork_version(branch: &BranchContents) -> u64 {
    branch.identifier.find_referenced_version(&BranchIdentifier::main()).unwrap_or(branch.parent_version)
}

/// Without `at`, it names the latest version.
pub async fn create(
    snapshot: &Snapshot,
    kind: Kind,
    name: &str,
    at: Option<Ref>,
    if_not_exists: bool,
) -> Result<()> {
    if !exists(snapshot, kind, name).await? {
        let at = at.unwrap_or(Ref::VersionNumber(snapshot.version()));
        let made = match kind {
            Kind::Tag => create_tag(snapshot, name, at).await?,
            Kind::Branch => Box::pin(create_branch(snapshot, name, at)).await?,
        };
        if made {
            return Ok(());
        }
    }
    if if_not_exists {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} '{name}' exists already; drop it first, or add IF NOT EXISTS",
        kind.word()
    )))
}

/// False if a rival came first.
async fn create_tag(snapshot: &Snapshot, name: &str, at: Ref) -> Result<bool> {
    if name.parse::<i64>().is_ok() {
        return Err(Error::invalid(format!(
            "VERSION AS OF would take the tag '{name}' for a version's number; put a letter in it, as in v{name}"
        )));
    }
    match snapshot.tags().create(name, at).await {
        Err(lance::Error::RefConflict { .. }) => Ok(false),
        made => Ok(made.map(|()| true)?),
    }
}

/// False if a rival came first.
async fn create_branch(snapshot: &Snapshot, name: &str, at: Ref) -> Result<bool> {
    let (store, folder) = storage::folder(&snapshot.table).await?;
    if folder.as_ref().contains('?') {
        return Err(Error::unsupported(
            "Lance would put the branch outside a table whose path has a '?'; copy the table to another path",
        ));
    }
    lance::dataset::refs::check_valid_branch(name)?;
    // Lance would add a version to a branch that a rival has begun.
    let versions = files::inside(&folder, &format!("tree/{name}/_versions"))?;
    let is_begun = || async { Result::Ok(!files::list(&store, &versions).await?.is_empty()) };
    let mut cause = format!(
        "a branch '{name}' has files and no name; delete the table's folder tree/{name}/_versions, or choose another name"
    );
    if !is_begun().await? {
        match snapshot.create_branch(name, at).await {
            Ok(()) => return Ok(true),
            Err(error) if !is_begun().await? => return Err(error),
            Err(error) => cause = error.message,
        }
    }
    for _ in 0..NAMING_TRIES {
        if exists(snapshot, Kind::Branch, name).await? {
            return Ok(false);
        }
        tokio::time::sleep(NAMING_PAUSE).await;
    }
    Err(Error::conflict(cause))
}

pub async fn remove(snapshot: &Snapshot, kind: Kind, name: &str, if_exists: bool) -> Result<()> {
    let removed = match kind {
        Kind::Tag => remove_tag(snapshot, name).await,
        Kind::Branch => Box::pin(remove_branch(snapshot, name)).await,
    };
    match removed {
        Err(_) if !exists(snapshot, kind, name).await? && if_exists => Ok(()),
        removed => removed,
    }
}

fn missing(kind: Kind, name: &str) -> Error {
    Error::invalid(format!("there is no {} '{name}'", kind.word()))
}

async fn remove_tag(snapshot: &Snapshot, name: &str) -> Result<()> {
    let tags = snapshot.tags();
    let tag = tags.list().await?.remove(name).ok_or_else(|| missing(Kind::Tag, name))?;
    if tag.branch.is_none() {
        let (store, folder) = storage::folder(&snapshot.table).await?;
        Dropped::record(&store, &folder, name, tag.version).await?;
    }
    Ok(tags.delete(name).await?)
}

/// Lance deletes a branch's folder at once, so its files are first copied to where VACUUM finds them.
async fn remove_branch(snapshot: &Snapshot, name: &str) -> Result<()> {
    let branches = snapshot.branches().await?;
    let branch = branches.get(name).ok_or_else(|| missing(Kind::Branch, name))?;
    let tags = snapshot.tags().list().await?;
    let tags = tags.iter().map(|(tag, contents)| (Kind::Tag, tag, &contents.branch));
    let mut users =
        branches.iter().map(|(other, contents)| (Kind::Branch, other, &contents.parent_branch)).chain(tags);
    if let Some((kind, user, _)) = users.find(|(.., on)| on.as_deref() == Some(name)) {
        return Err(Error::invalid(format!("the {} '{user}' uses this branch; drop it first", kind.word())));
    }
    let (store, folder) = storage::folder(&snapshot.table).await?;
    let own = snapshot.branch_folder(name)?;
    let dropped = Dropped::record(&store, &folder, name, fork_version(branch)).await?;
    files::copy(&store, &files::list(&store, &own).await?, &own, &dropped.folder).await?;
    snapshot.delete_branch(name).await
}

pub async fn show(snapshot: &Snapshot, kind: Kind) -> Result<Vec<Values>> {
    let seconds = |time: Option<chrono::DateTime<chrono::Utc>>| time.map(|time| time.timestamp() as u64);
    let mut rows: Vec<_> = match kind {
        Kind::Tag => (snapshot.tags().list().await?.into_iter())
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
        Kind::Branch => (snapshot.branches().await?.into_iter())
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
