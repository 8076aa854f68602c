//! A tag or a branch keeps a version in use until it is dropped. Each leaves a folder that says when
//! that was, and a branch leaves its own files there, for VACUUM to delete.

use chrono::{DateTime, Utc};
use lance_io::object_store::ObjectStore;
use object_store::path::Path;

use crate::Result;
use crate::table::DROPPED_REFS;
use crate::table::storage::files;

pub struct Dropped {
    pub folder: Path,
    pub at: DateTime<Utc>,
    /// The version of the main branch that it used.
    pub version: u64,
}

impl Dropped {
    pub async fn record(
        store: &ObjectStore,
        table: &Path,
        name: &str,
        version: u64,
        at: DateTime<Utc>,
    ) -> Result<Self> {
        let folder = format!("{DROPPED_REFS}/{}-{version}-{}", at.timestamp_micros(), name.replace('/', "-"));
        let folder = files::inside(table, &folder)?;
        store.put(&folder.clone().join("name"), name.as_bytes()).await?;
        Ok(Self { folder, at, version })
    }

    pub async fn all(store: &ObjectStore, table: &Path) -> Result<Vec<Self>> {
        let parent = table.clone().join(DROPPED_REFS);
        let parse = |name: &String| {
            let mut parts = name.split('-');
            let at = DateTime::from_timestamp_micros(parts.next()?.parse().ok()?)?;
            Some(Self {
                at,
                version: parts.next()?.parse().ok()?,
                folder: files::inside(&parent, name).ok()?,
            })
        };
        Ok(store.read_dir(parent.clone()).await?.iter().filter_map(parse).collect())
    }
}
