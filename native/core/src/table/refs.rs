//! Lance's calls for tags and branches.

use std::collections::HashMap;

use lance::dataset::refs::{BranchContents, Ref, Tags};
use object_store::path::Path;

use super::{Snapshot, storage};
use crate::Result;

/// The folder in a table where dropped tags and branches wait for VACUUM.
pub const DROPPED_REFS: &str = "_dropped";

impl Snapshot {
    pub fn tags(&self) -> Tags<'_> {
        self.dataset.tags()
    }

    pub async fn branches(&self) -> Result<HashMap<String, BranchContents>> {
        Ok(self.dataset.list_branches().await?)
    }

    pub fn branch_folder(&self, name: &str) -> Result<Path> {
        Ok(self.dataset.branch_location().find_branch(Some(name))?.path)
    }

    pub async fn create_branch(&self, name: &str, at: Ref) -> Result<()> {
        let params = Some(storage::params(&self.table).await?);
        Ok(self.dataset.as_ref().clone().create_branch(name, at, params).await.map(drop)?)
    }

    /// Its files go at once.
    pub async fn delete_branch(&self, name: &str) -> Result<()> {
        Ok(self.dataset.as_ref().clone().delete_branch(name).await?)
    }
}
