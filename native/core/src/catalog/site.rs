//! What every kind of catalog takes from its options: the ids of names, and the way to storage.

use std::collections::{BTreeMap, HashMap};

use crate::proto::{self, Name, TableRef};
use crate::table::storage::settings::{self, Settings};
use crate::table::storage::{self, hadoop, location};
use crate::{Error, Result};

/// What the root is called in a catalog without namespaces.
pub const DEFAULT: &str = "default";

pub struct Site {
    pub catalog: proto::Catalog,
    /// Starts every id.
    pub parent: Vec<String>,
    /// There are no namespaces, by the user's option or the server's word.
    pub single_level: bool,
}

impl Site {
    /// The name as the catalog knows it.
    pub fn id(&self, parts: &[String]) -> Vec<String> {
        let in_default =
            self.single_level && parts.first().is_some_and(|first| first.eq_ignore_ascii_case(DEFAULT));
        [&self.parent, &parts[usize::from(in_default)..]].concat()
    }

    pub fn is_root(&self, parts: &[String]) -> bool {
        self.id(parts) == self.parent
    }

    /// The storage options for a location. Each source wins over those before it: Hadoop's settings,
    /// the catalog's options, those of the read or write, and what the catalog's server vends.
    pub fn storage(
        &self,
        uri: &str,
        options: &BTreeMap<String, String>,
        vended: HashMap<String, String>,
    ) -> Result<Settings> {
        let own = settings::overlay(
            uri,
            settings::among(uri, &self.catalog.options)?,
            settings::among(uri, options)?,
        );
        let own = hadoop::fill_in(uri, &self.catalog.hadoop, own)?;
        let expires = vended.contains_key(settings::EXPIRY);
        let all = settings::overlay(uri, own.clone(), vended);
        settings::require_whole(uri, &all)?;
        // Those that expire are fetched where they are used, and must not tell one reference from another.
        Ok(if expires { own } else { all })
    }

    /// Refuses a location whose escapes, such as `%20`, may be meant as Lance's own tools read them.
    pub async fn typed_location(&self, typed: &str, options: &BTreeMap<String, String>) -> Result<String> {
        let uri = location::typed(typed, self.catalog.hadoop.get("fs.defaultFS").map(String::as_str))?;
        let Some(twin) = location::unescaped_twin(&uri) else { return Ok(uri) };
        let storage = self.storage(&uri, options, HashMap::new())?;
        let is_there = |uri: &str| {
            let place = TableRef { uri: uri.to_string(), storage: storage.clone(), ..TableRef::default() };
            async move {
                let (store, folder) = storage::folder(&place).await?;
                Result::Ok(!store.read_dir(folder).await?.is_empty())
            }
        };
        if is_there(&uri).await? || !is_there(&twin).await? {
            return Ok(uri);
        }
        Err(Error::invalid(format!(
            "nothing is at '{typed}', whose % is taken as it stands; if you mean '{}', write that",
            storage::printable(&twin)
        )))
    }

    /// A table at `uri`, with what its catalog says of credentials and versions.
    pub fn reference(
        &self,
        name: &Name,
        uri: String,
        vended: Option<HashMap<String, String>>,
        managed: Option<bool>,
    ) -> Result<TableRef> {
        let vended = vended.unwrap_or_default();
        let expires = vended.contains_key(settings::EXPIRY);
        let storage = self.storage(&uri, &name.options, vended)?;
        let managed_versioning = managed.unwrap_or(false);
        let origin =
            (expires || managed_versioning).then(|| Name { options: Default::default(), ..name.clone() });
        Ok(TableRef { uri, storage, origin, managed_versioning, ..TableRef::default() })
    }
}
