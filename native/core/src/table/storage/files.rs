//! Whole folders, and the small files by which writers agree.

use std::fs::File;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use lance_io::local::to_local_path;
use lance_io::object_store::ObjectStore;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};

use crate::Result;

/// In the folder of a table that took a dropped one's name. It says where that went, from the root.
pub const DISPLACED: &str = ".lancet-displaced";

/// `relative` is taken as it stands. `Path::join` would escape it.
pub fn inside(folder: &Path, relative: &str) -> Result<Path> {
    Ok(Path::parse(format!("{folder}/{relative}")).map_err(lance::Error::from)?)
}

/// Every file under a folder, by its path from there.
pub async fn list(store: &ObjectStore, folder: &Path) -> Result<Vec<String>> {
    let start = folder.as_ref().len();
    let files = store.list(Some(folder.clone()));
    Ok(files
        .map_ok(|file| file.location.as_ref()[start..].trim_start_matches('/').into())
        .try_collect()
        .await?)
}

pub async fn copy(store: &ObjectStore, files: &[String], from: &Path, to: &Path) -> Result<()> {
    let one = |file: String| async move {
        let (from, to) = (inside(from, &file)?, inside(to, &file)?);
        // The inner store makes a hard link.
        match store.is_local() {
            true => Result::Ok(store.inner.copy(&from, &to).await?),
            false => Ok(store.copy(&from, &to).await?),
        }
    };
    stream::iter(files.to_vec()).map(one).buffer_unordered(store.io_parallelism()).try_collect().await
}

/// For files that a commit is about to name. VACUUM spares those while they are young, and a hard link is as old as its file.
pub async fn copy_as_new(store: &ObjectStore, files: &[String], from: &Path, to: &Path) -> Result<()> {
    for file in files.iter().filter(|_| store.is_local()) {
        File::open(to_local_path(&inside(from, file)?))?.set_modified(SystemTime::now())?;
    }
    copy(store, files, from, to).await
}

/// Nothing is deleted before all is copied. The file `marker` is the first to come and the last to go.
pub async fn relocate(store: &ObjectStore, from: &Path, to: &Path, marker: &str) -> Result<()> {
    if store.is_local() && std::fs::rename(format!("/{from}"), format!("/{to}")).is_ok() {
        return Ok(());
    }
    let (markers, files): (Vec<_>, Vec<_>) =
        list(store, from).await?.into_iter().partition(|file| file == marker);
    copy(store, &markers, from, to).await?;
    copy(store, &files, from, to).await?;
    for files in [files, markers] {
        let paths = files.iter().map(|file| inside(from, file)).collect::<Result<Vec<_>>>()?;
        store.remove_stream(stream::iter(paths).map(Ok).boxed()).try_collect::<Vec<_>>().await?;
    }
    if store.is_local() {
        store.remove_dir_all(from.clone()).await?;
    }
    Ok(())
}

pub async fn read(store: &ObjectStore, path: &Path) -> Result<Option<String>> {
    match store.read_one_all(path).await {
        Err(error) if error.is_not_found() => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).into_owned())),
    }
}

pub async fn remove(store: &ObjectStore, path: &Path) -> Result<()> {
    match store.inner.delete(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        removed => Ok(removed?),
    }
}

/// With all that it holds.
pub async fn remove_folder(store: &ObjectStore, folder: Path) -> Result<()> {
    store.remove_dir_all(folder.clone()).await?;
    // HDFS keeps empty folders, and deletes only such.
    let (mut folders, mut next) =
        (if store.scheme() == super::hdfs::SCHEME { vec![folder] } else { Vec::new() }, 0);
    while let Some(folder) = folders.get(next).cloned() {
        folders.extend(store.inner.list_with_delimiter(Some(&folder)).await?.common_prefixes);
        next += 1;
    }
    for folder in folders.iter().rev() {
        remove(store, folder).await?;
    }
    Ok(())
}

/// Writes `word` unless the file is there, and tells whether the file now holds it.
pub async fn settle(store: &ObjectStore, path: &Path, word: &str) -> Result<bool> {
    match store.inner.put_opts(path, word.to_string().into(), PutMode::Create.into()).await {
        Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
            Ok(read(store, path).await?.is_some_and(|first| first == word))
        }
        written => Ok(written.map(|_| true)?),
    }
}
