//! Lance names a file that is missing, but not one that is cut short. After a failed read, these
//! functions look for such a file and add it to the error.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use lance_table::io::deletion::relative_deletion_file_path;
use object_store::path::Path;

use super::storage::files;
use super::{Snapshot, storage};
use crate::base::error::Kind;
use crate::proto::TableRef;
use crate::{Error, Result};

/// The store itself may be what failed.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn in_fragments(snapshot: Arc<Snapshot>, ids: Vec<u32>, error: Error) -> BoxFuture<'static, Error> {
    explain(error, async move {
        for id in ids {
            let fragment = snapshot.fragment(id)?;
            for file in &fragment.files {
                let (None, Some(written)) = (file.base_id, file.file_size_bytes.get()) else { continue };
                let path = snapshot.dataset.data_dir().join(file.path.as_str());
                if let Some(finding) = displaced(&snapshot, &file.path).await? {
                    return Ok(Some(finding));
                }
                if let Some(finding) = wrong_size(&snapshot, &path, written.get()).await? {
                    return Ok(Some(finding));
                }
            }
            if let Some(file) = &fragment.deletion_file
                && snapshot.file_fragment(id)?.get_deletion_vector().await.is_err()
            {
                return Ok(Some(format!("cannot read {}", relative_deletion_file_path(fragment.id, file))));
            }
        }
        Ok(None)
    })
}

pub fn in_indexes(snapshot: Arc<Snapshot>, names: Vec<String>, error: Error) -> BoxFuture<'static, Error> {
    explain(error, async move {
        for segment in snapshot.segments().await?.to_vec() {
            if segment.base_id.is_some() || !names.contains(&segment.name) {
                continue;
            }
            let folder = snapshot.dataset.indices_dir().join(segment.uuid.to_string());
            for file in segment.files.unwrap_or_default() {
                let path = folder.clone().join(file.path.as_str());
                if let Some(finding) = wrong_size(&snapshot, &path, file.size_bytes).await? {
                    return Ok(Some(finding));
                }
            }
        }
        Ok(None)
    })
}

pub fn in_manifest(table: TableRef, error: Error) -> BoxFuture<'static, Error> {
    explain(error, async move {
        if table.branch.is_some() {
            return Ok(None);
        }
        let (store, folder) = storage::folder(&table).await?;
        let handler = storage::commit_handler(&table).await?;
        let location = match table.version {
            0 => handler.resolve_latest_location(&folder, &store).await?,
            version => handler.resolve_version_location(&folder, version, store.inner.as_ref()).await?,
        };
        Ok(Some(format!("cannot read {}", location.path)))
    })
}

fn explain(
    error: Error,
    search: impl Future<Output = Result<Option<String>>> + Send + 'static,
) -> BoxFuture<'static, Error> {
    async move {
        if !matches!(error.kind, Kind::Storage | Kind::Internal | Kind::Invalid) {
            return error;
        }
        match tokio::time::timeout(PATIENCE, search).await {
            Ok(Ok(Some(finding))) => error.context(finding),
            _ => error,
        }
    }
    .boxed()
}

/// Whether a data file has moved aside with its table, which was dropped.
async fn displaced(snapshot: &Snapshot, file: &str) -> Result<Option<String>> {
    let (store, folder) = storage::folder(&snapshot.table).await?;
    let aside = files::read(&store, &folder.clone().join(files::DISPLACED)).await?;
    let (Some(aside), Some(root)) = (aside, folder.parent()) else { return Ok(None) };
    let finding = "the table was dropped, and its folder is needed for a new table of its name; to read its rows, first take it back with CREATE TABLE ... LOCATION";
    Ok(store
        .exists(&files::inside(&root, &format!("{aside}/data/{file}"))?)
        .await?
        .then(|| finding.to_string()))
}

async fn wrong_size(snapshot: &Snapshot, path: &Path, written: u64) -> Result<Option<String>> {
    let size = snapshot.dataset.object_store(None).await?.size(path).await?;
    Ok((size != written).then(|| format!("{path} is damaged, with {size} bytes instead of {written}")))
}
