//! One version's content as the next version of another branch or table, which Lance has no operation for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lance_core::datatypes::Schema;
use lance_table::feature_flags::FLAG_BASE_PATHS;
use lance_table::format::{BasePath, Fragment, IndexMetadata, Manifest, RowDatasetVersionMeta};
use lance_table::io::deletion::relative_deletion_file_path;
use lance_table::io::manifest::read_manifest_indexes;
use lance_table::system_index::is_system_index;
use object_store::path::Path;

use super::indexes::records_moves;
use super::storage::{self, files};
use super::{Snapshot, outlasts_content};
use crate::proto::TableRef;
use crate::{Error, Result};

pub struct Adopted {
    manifest: Manifest,
    indexes: Vec<IndexMetadata>,
    pub warnings: Vec<String>,
}

fn unmovable(what: &str) -> Error {
    Error::unsupported(format!(
        "another Lance writer stored {what} here, which cannot move to another history; copy the rows with INSERT or CREATE TABLE ... AS SELECT"
    ))
}

impl Adopted {
    /// Versions after `shared` are the source's own. Whatever names one of them will name `next`.
    async fn of(source: &Snapshot, shared: Option<&Snapshot>, next: u64) -> Result<Self> {
        let since = shared.map_or(0, Snapshot::version);
        let (mut manifest, mut indexes) =
            (source.dataset.manifest.as_ref().clone(), stored_indexes(source).await?);
        for fragment in Arc::make_mut(&mut manifest.fragments) {
            renumber_rows(fragment, since, next)?;
        }
        let known = match shared {
            Some(shared) => stored_indexes(shared).await?,
            None => Vec::new(),
        };
        let mut warnings = Vec::new();
        // A record of deferred remapping is ordered by versions, so the indexes that need it start again.
        if indexes.iter().any(|own| records_moves(own) && known.iter().all(|old| old.uuid != own.uuid)) {
            indexes.retain(|own| !records_moves(own));
            let users = indexes.iter_mut().filter(|own| !is_system_index(own));
            users.for_each(|own| own.fragment_bitmap = Some(Default::default()));
            warnings.push(
                "the indexes cover no rows, as they depended on a deferred remapping; run REFRESH INDEXES"
                    .to_string(),
            );
        }
        indexes
            .iter_mut()
            .filter(|own| own.dataset_version > since)
            .for_each(|own| own.dataset_version = next);
        Ok(Self { manifest, indexes, warnings })
    }

    /// The content of a shallow clone, which reads the source's files where they are.
    pub async fn cloned(source: &Snapshot, target: &TableRef, replaced: Option<&Snapshot>) -> Result<Self> {
        if replaced.is_some_and(|old| old.dataset.manifest.uses_non_reusable_field_ids()) {
            return Err(Error::unsupported(
                "this table never reuses a column's id, so a clone cannot replace it; drop it first",
            ));
        }
        let location = storage::location::without_secrets(&source.dataset.branch_location().uri);
        let (store, _) = storage::folder(&TableRef { uri: location.clone(), ..target.clone() }).await?;
        if !store.exists(&source.dataset.manifest_location().path).await.is_ok_and(|found| found) {
            return Err(Error::invalid(
                "the clone's storage options do not reach the source's files; clone within one catalog, or copy the rows with CREATE TABLE ... AS SELECT",
            ));
        }
        let mut content = Self::of(source, None, replaced.map_or(0, Snapshot::version) + 1).await?;
        let bases = &mut content.manifest.base_paths;
        let id = BasePath::unused_id(bases.keys().copied())?;
        bases.insert(id, BasePath::new(id, location, source.table.branch.clone(), true));
        content.rebase(|base, _| base.or(Some(id)));
        let own =
            replaced.iter().flat_map(|old| old.config().clone()).filter(|(key, _)| outlasts_content(key));
        content.manifest.config.retain(|key, _| !outlasts_content(key));
        content.manifest.config.extend(own);
        Ok(content)
    }

    /// A branch's content for `main`, which it began from. Its files are copied there, as they go with the branch.
    pub async fn published(branch: &Snapshot, main: &Snapshot) -> Result<Self> {
        if branch.dataset.manifest.has_managed_blobs() {
            return Err(unmovable("managed blobs"));
        }
        let mut content = Self::of(branch, Some(main), main.version() + 1).await?;
        let (store, root) = storage::folder(&main.table).await?;
        let branches = main.branches().await?;
        // Each fork added a base, named after the branch that it was from.
        let mut folders = HashMap::from([(None, branch.dataset.branch_location().path)]);
        for base in branch.dataset.manifest.base_paths.values() {
            let folder = match &base.name {
                _ if main.dataset.manifest.base_paths.contains_key(&base.id) || !base.is_dataset_root => {
                    continue;
                }
                Some(name) if branches.contains_key(name) => main.branch_folder(name)?,
                Some(_) => continue,
                None => root.clone(),
            };
            folders.insert(Some(base.id), folder);
        }
        content.manifest.base_paths.retain(|id, _| !folders.contains_key(&Some(*id)));
        let mut needed = HashMap::<&Path, HashSet<String>>::new();
        content.rebase(|base, path| {
            let Some(folder) = folders.get(&base) else { return base };
            needed.entry(folder).or_default().insert(path);
            None
        });
        for (folder, paths) in needed.into_iter().filter(|(folder, _)| **folder != root) {
            let found = with_companions(files::list(&store, folder).await?, &paths)?;
            files::copy_as_new(&store, &found, folder, &root).await?;
        }
        Ok(content)
    }

    /// Gives `base` the base and the path of each data file, deletion file and segment's folder.
    fn rebase(&mut self, mut base: impl FnMut(Option<u32>, String) -> Option<u32>) {
        for fragment in Arc::make_mut(&mut self.manifest.fragments) {
            for file in fragment.referenced_lance_files_mut() {
                file.base_id = base(file.base_id, format!("data/{}", file.path));
            }
            if let Some(file) = &mut fragment.deletion_file {
                file.base_id = base(file.base_id, relative_deletion_file_path(fragment.id, file));
            }
        }
        for segment in &mut self.indexes {
            segment.base_id = base(segment.base_id, format!("_indices/{}", segment.uuid));
        }
        let flag = if self.manifest.base_paths.is_empty() { 0 } else { FLAG_BASE_PATHS };
        for flags in [&mut self.manifest.reader_feature_flags, &mut self.manifest.writer_feature_flags] {
            *flags = *flags & !FLAG_BASE_PATHS | flag;
        }
    }

    pub(super) fn schema(&self) -> &Schema {
        &self.manifest.schema
    }

    /// Of the manifest that Lance has made, only what says which commit it is remains.
    pub(super) fn replace(&self, manifest: &mut Manifest, indexes: &mut Option<Vec<IndexMetadata>>) {
        let made = std::mem::replace(manifest, self.manifest.clone());
        (manifest.version, manifest.branch, manifest.tag) = (made.version, made.branch, made.tag);
        (manifest.timestamp_nanos, manifest.transaction_file) = (made.timestamp_nanos, made.transaction_file);
        (manifest.index_section, manifest.transaction_section) = (None, None);
        manifest.max_fragment_id = manifest.max_fragment_id.max(made.max_fragment_id);
        manifest.next_row_id = manifest.next_row_id.max(made.next_row_id);
        *indexes = Some(self.indexes.clone()).filter(|all| !all.is_empty());
    }
}

/// As the manifest has them. Lance's own call leaves out the kinds that it cannot read.
async fn stored_indexes(snapshot: &Snapshot) -> Result<Vec<IndexMetadata>> {
    let (dataset, store) = (&snapshot.dataset, snapshot.dataset.object_store(None).await?);
    Ok(read_manifest_indexes(&store, dataset.manifest_location(), &dataset.manifest).await?)
}

fn renumber_rows(fragment: &mut Fragment, since: u64, next: u64) -> Result<()> {
    if fragment.overlays.iter().any(|overlay| overlay.committed_version > since) {
        return Err(unmovable("overlay files"));
    }
    for stored in [&mut fragment.created_at_version_meta, &mut fragment.last_updated_at_version_meta]
        .into_iter()
        .flatten()
    {
        if matches!(stored, RowDatasetVersionMeta::Column) {
            return Err(unmovable("row versions in data files"));
        }
        let mut versions = stored.load_sequence()?;
        versions.runs.iter_mut().filter(|run| run.version > since).for_each(|run| run.version = next);
        *stored = RowDatasetVersionMeta::from_sequence(&versions)?;
    }
    Ok(())
}

/// Those of `listed` that are `needed`, lie in a segment's folder that is, or hold such a data file's blobs.
fn with_companions(mut listed: Vec<String>, needed: &HashSet<String>) -> Result<Vec<String>> {
    listed.retain(|path| {
        let folder = path.split('/').take(2).collect::<Vec<_>>().join("/");
        [path.clone(), format!("{folder}.lance"), folder].iter().any(|own| needed.contains(own))
    });
    let found: HashSet<_> = listed.iter().collect();
    match needed.iter().find(|path| !path.starts_with("_indices/") && !found.contains(path)) {
        Some(path) => {
            Err(Error::conflict(format!("the branch's file {path} is gone; was the branch dropped?")))
        }
        None => Ok(listed),
    }
}
