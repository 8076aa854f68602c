//! A shallow clone reads its source's files, and a tag in the source keeps them.

use lance::dataset::refs::base_tags_path;

use crate::proto::TableRef;
use crate::table::storage::files;
use crate::table::{CLONE_CONFIG, CLONE_TAG, Snapshot, storage};
use crate::{Error, Result};

/// Refuses to delete or to move the files of a table that has clones.
pub async fn require_no_clones(table: &TableRef) -> Result<()> {
    let (store, folder) = storage::folder(table).await?;
    match files::list(&store, &base_tags_path(&folder)).await?.iter().find(|file| file.starts_with(CLONE_TAG))
    {
        Some(file) => Err(Error::invalid(format!(
            "a shallow clone reads this table's files; drop the clone with PURGE, or give it up with ALTER TABLE ... DROP TAG `{}`",
            file.trim_end_matches(".json")
        ))),
        None => Ok(()),
    }
}

/// Runs the purge of a table, and then frees what it held of its sources.
pub async fn releasing(table: &TableRef, purge: impl Future<Output = Result<()>>) -> Result<()> {
    let config = Snapshot::latest(table).await.map(|latest| latest.config().clone()).unwrap_or_default();
    purge.await?;
    for (tag, uri) in config.iter().filter_map(|(key, uri)| Some((key.strip_prefix(CLONE_CONFIG)?, uri))) {
        let source = TableRef { uri: uri.clone(), managed_versioning: false, ..table.clone() };
        let release = async { Result::Ok(Snapshot::latest(&source).await?.tags().delete(tag).await?) };
        if tag.starts_with(CLONE_TAG)
            && let Err(error) = release.await
        {
            log::warn!("the tag {tag} stays in the clone's source: {error}");
        }
    }
    Ok(())
}
