//! A name at the root of a directory catalog has only one folder. When a new table takes the name,
//! the files of a dropped one move aside, and they move back if the new one comes to nothing.

use std::time::Duration;

use chrono::Utc;

use super::listing::{DROPPED_MARKER, Directory};
use crate::table::storage::files::DISPLACED;
use crate::table::storage::{self, files, location};
use crate::{Error, Result};

const ASIDE: &str = "_dropped";
const LOCK_TRIES: u32 = 300;
const LOCK_PAUSE: Duration = Duration::from_millis(200);

impl Directory {
    pub async fn is_dropped(&self, folder: &str) -> Result<bool> {
        let (store, path) = self.folder(folder).await?;
        Ok(store.exists(&path.join(DROPPED_MARKER)).await?)
    }

    pub async fn set_dropped(&self, folder: &str, dropped: bool) -> Result<()> {
        let (store, path) = self.folder(folder).await?;
        match dropped {
            true => Ok(store.put(&path.join(DROPPED_MARKER), b"").await.map(drop)?),
            false => files::remove(&store, &path.join(DROPPED_MARKER)).await,
        }
    }

    fn printable(&self, relative: &str) -> String {
        storage::printable(&location::child(&self.root.uri, relative))
    }

    /// Two drivers that moved one folder at once could move the new table as well.
    async fn locked(&self, folder: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let name = format!("{ASIDE}/{folder}.lock");
        let ((store, lock), word) = (self.folder(&name).await?, uuid::Uuid::new_v4().to_string());
        for _ in 0..LOCK_TRIES {
            if files::settle(&store, &lock, &word).await? {
                let outcome = work.await;
                return files::remove(&store, &lock).await.and(outcome);
            }
            tokio::time::sleep(LOCK_PAUSE).await;
        }
        Err(Error::conflict(format!(
            "another statement is moving the dropped table of this name; try again, and if none is running, delete {}",
            self.printable(&name)
        )))
    }

    /// `unlist` removes any entry that the dropped table has left.
    pub async fn move_aside(
        &self,
        id: &[String],
        folder: &str,
        unlist: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        if let Some(other) = self.other_user(folder, id).await? {
            return Err(Error::invalid(format!(
                "the folder for this name, {}, holds the table {other}; choose another name, or drop that table",
                self.printable(folder)
            )));
        }
        let work = async {
            if !self.is_dropped(folder).await? {
                return Ok(());
            }
            unlist.await?;
            let aside = format!("{ASIDE}/{}-{folder}", Utc::now().format("%Y%m%dT%H%M%S%6f"));
            let ((store, from), (_, to)) = (self.folder(folder).await?, self.folder(&aside).await?);
            files::relocate(&store, &from, &to, DROPPED_MARKER).await?;
            log::warn!(
                "a dropped table's name is used again, and its files are now in {}",
                self.printable(&aside)
            );
            Ok(store.put(&from.join(DISPLACED), aside.as_bytes()).await.map(drop)?)
        };
        self.locked(folder, work).await
    }

    pub async fn move_back(&self, folder: &str) -> Result<()> {
        let (store, to) = self.folder(folder).await?;
        let note = to.clone().join(DISPLACED);
        let Some(aside) = files::read(&store, &note).await? else { return Ok(()) };
        let work = async {
            files::remove(&store, &note).await?;
            // It may have been purged since, or taken back under another name.
            if !aside.starts_with(ASIDE)
                || !self.is_dropped(&aside).await?
                || self.other_user(&aside, &[]).await?.is_some()
            {
                return Ok(());
            }
            files::relocate(&store, &self.folder(&aside).await?.1, &to, DROPPED_MARKER).await
        };
        self.locked(folder, work).await
    }
}
