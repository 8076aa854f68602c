//! What a directory catalog holds. Lance's own listings splice names into a filter and escape them in
//! paths, so they miss those with a quote, a `#` or letters beyond ASCII.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use futures::{StreamExt, TryStreamExt};
use lance_io::object_store::ObjectStore;
use object_store::path::Path;

use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::error::{Kind, required};
use crate::base::metrics::Metrics;
use crate::base::runtime::{overlapped, runtime};
use crate::catalog::names::Object;
use crate::proto::TableRef;
use crate::table::storage::{files, location};
use crate::table::{Snapshot, storage};

pub const MANIFEST: &str = "__manifest";
const SUFFIX: &str = ".lance";
/// Hides a folder at the root, where any folder `<name>.lance` is a table.
pub const DROPPED_MARKER: &str = ".lance-deregistered";

struct Entry {
    id: Vec<String>,
    /// Of a table, from the root.
    folder: Option<String>,
}

#[derive(Default)]
struct Entries(Vec<Entry>);

impl Weigh for Entries {
    fn bytes(&self) -> usize {
        256 * self.0.len()
    }
}

/// How a directory catalog finds the tables at its root.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    /// It keeps a table of its entries.
    pub has_manifest: bool,
    /// Any folder `<name>.lance` is a table.
    pub has_folders: bool,
    /// An entry for a name comes before its folder.
    pub entries_first: bool,
    pub manages_versions: bool,
}

pub struct Directory {
    pub root: TableRef,
    pub layout: Layout,
}

impl Directory {
    pub async fn folder(&self, relative: &str) -> Result<(Arc<ObjectStore>, Path)> {
        let (store, root) = storage::folder(&self.root).await?;
        Ok((store, files::inside(&root, relative)?))
    }

    /// The folder that makes `id` a table, if it is at the root.
    pub fn root_folder(&self, id: &[String]) -> Option<String> {
        match id {
            [name] if self.layout.has_folders => Some(format!("{name}{SUFFIX}")),
            _ => None,
        }
    }

    /// Whether a folder at the root is there, and has not been dropped.
    pub async fn shows(&self, folder: &str) -> Result<bool> {
        let (store, path) = self.folder(folder).await?;
        let files = store.read_dir(path).await?;
        Ok(!files.is_empty() && !files.iter().any(|file| file == DROPPED_MARKER))
    }

    pub async fn has_versions(&self, folder: &str) -> Result<bool> {
        let (store, path) = self.folder(folder).await?;
        Ok(store.list(Some(path.join("_versions"))).next().await.transpose()?.is_some())
    }

    /// The latest version of the catalog's own table.
    pub async fn manifest(&self) -> Result<Option<Arc<Snapshot>>> {
        if !self.layout.has_manifest {
            return Ok(None);
        }
        let uri = location::child(&self.root.uri, MANIFEST);
        match Snapshot::latest(&TableRef { uri, ..self.root.clone() }).await {
            Err(error) if error.kind == Kind::NoTable => Ok(None),
            opened => opened.map(Some),
        }
    }

    async fn entries(&self) -> Result<Arc<Entries>> {
        let Some(manifest) = self.manifest().await? else { return Ok(Arc::default()) };
        let read = || async {
            let mut scanner = manifest.scanner();
            scanner.project(&["object_id", "object_type", "location"])?;
            let mut entries = Vec::new();
            let mut batches = scanner.try_into_stream().await?;
            while let Some(batch) = batches.try_next().await? {
                let column = |index: usize| required(batch.column(index).as_string_opt::<i32>());
                for ((id, kind), folder) in column(0)?.iter().zip(column(1)?).zip(column(2)?) {
                    let id = required(id)?.split('$').map(str::to_string).collect();
                    match kind {
                        Some("namespace") => entries.push(Entry { id, folder: None }),
                        Some("table") => entries.push(Entry { id, folder: Some(required(folder)?.into()) }),
                        _ => {}
                    }
                }
            }
            entries.retain(|entry| entry.folder.is_none() || entry.id.len() > 1 || self.layout.entries_first);
            Ok(Entries(entries))
        };
        let key = Key::of((manifest.key, self.layout.entries_first));
        runtime()?.cache.load(key, &Metrics::default(), read).await
    }

    /// The names in `parent` that `fits` takes. Another tool may have put a table in a namespace that
    /// it never made, which then counts as one.
    pub async fn names(
        &self,
        parent: &[String],
        object: Object,
        declared_too: bool,
        fits: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let (mut namespaces, mut tables) = (BTreeSet::new(), Vec::new());
        for entry in &self.entries().await?.0 {
            match (entry.id.strip_prefix(parent), &entry.folder) {
                (Some([name]), Some(folder)) => tables.push((name.clone(), folder.clone(), false)),
                (Some([name, ..]), _) => drop(namespaces.insert(name.clone())),
                _ => {}
            }
        }
        if object == Object::Namespace {
            return Ok(namespaces.into_iter().filter(|name| fits(name)).collect());
        }
        if parent.is_empty() && self.layout.has_folders {
            let (store, root) = storage::folder(&self.root).await?;
            for folder in store.read_dir(root).await? {
                tables.extend(folder.strip_suffix(SUFFIX).map(|name| (name.into(), folder.clone(), true)));
            }
        }
        tables.retain(|(name, ..)| fits(name));
        let check = |(name, folder, at_root): (String, String, bool)| async move {
            let shown = !at_root || self.shows(&folder).await?;
            Ok((shown && (declared_too || self.has_versions(&folder).await?)).then_some(name))
        };
        let shown = overlapped(tables.into_iter().map(check).collect()).await?;
        Ok(BTreeSet::from_iter(shown.into_iter().flatten()).into_iter().collect())
    }

    /// A table other than `id` that keeps its files in `folder`, or below it.
    pub async fn other_user(&self, folder: &str, id: &[String]) -> Result<Option<String>> {
        let uri = |folder: &str| location::child(&self.root.uri, folder);
        let is_inside = |other: &String| location::relative(&uri(other), &uri(folder)).is_some();
        let entries = self.entries().await?;
        let other =
            entries.0.iter().find(|entry| entry.id != id && entry.folder.as_ref().is_some_and(is_inside));
        if let Some(entry) = other {
            return Ok(Some(entry.id.join(".")));
        }
        let at_root = folder.strip_suffix(SUFFIX).filter(|name| !name.contains('/') && id != [*name]);
        match at_root.filter(|_| self.layout.has_folders) {
            Some(name) => Ok(self.shows(folder).await?.then(|| name.to_string())),
            None => Ok(None),
        }
    }
}
