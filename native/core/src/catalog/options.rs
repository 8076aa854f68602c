//! A catalog's options, each of which is understood or refused.

use std::collections::HashMap;
use std::time::Duration;

use super::Namespace;
use super::client::Patience;
use crate::base::options::{Options, nearest};
use crate::base::settings::CACHE_ADVICE;
use crate::proto::Catalog;
use crate::table::storage::settings::{self, COMMON_KEYS};
use crate::table::{FILE_FORMAT, STABLE_ROW_IDS};
use crate::{Error, Result};

const TIMEOUT_SECONDS: u64 = 30;
const RETRIES: u32 = 4;
const HEADER_PREFIXES: [&str; 2] = ["headers.", "header."];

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

pub enum Implementation {
    PathsOnly,
    Directory(Layout),
    Rest(Patience),
}

pub struct CatalogOptions {
    pub implementation: Implementation,
    pub single_level: bool,
    pub parent: Vec<String>,
    /// For Lance's client.
    pub properties: HashMap<String, String>,
}

impl CatalogOptions {
    /// A path needs only the storage options, so `for_paths` takes them from any kind of catalog.
    pub fn of(catalog: &Catalog, for_paths: bool) -> Result<Self> {
        let owner = format!("catalog '{}'", catalog.name);
        let mut properties: HashMap<String, String> = catalog
            .options
            .iter()
            .map(|(key, value)| (key.trim().to_lowercase(), value.trim().into()))
            .collect();
        properties.retain(|key, value| !value.is_empty() || !is_open(key));
        let is_foreign = |name: &String| !["dir", "rest"].contains(&name.to_lowercase().as_str());
        if for_paths && properties.get("impl").is_some_and(is_foreign) {
            let implementation = Implementation::PathsOnly;
            return Ok(Self { implementation, single_level: false, parent: Vec::new(), properties });
        }
        let mut options = Options::new(&owner, catalog.options.iter().filter(|(key, _)| !is_open(key)))?;
        options.refuse(&["index_cache_backend", "metadata_cache_backend"], CACHE_ADVICE)?;
        let allowed = "dir or rest (Glue, Hive and other Java namespaces are not supported; reach them through a REST server)";
        let known = |name: &str| ["dir", "rest"].into_iter().find(|known| *known == name);
        let kind = options.take("impl", allowed, known)?;
        check_open_options(&options, &properties, kind)?;
        let delimiter =
            options.text("parent_delimiter").filter(|text| !text.is_empty()).unwrap_or(".".to_string());
        let parent = options.text("parent").unwrap_or_default();
        let parent = parent.split(&delimiter).filter(|part| !part.is_empty()).map(str::to_string).collect();
        let single_level = options.flag("single_level_ns")?.unwrap_or(false);
        options.flag(STABLE_ROW_IDS)?;
        options.text(FILE_FORMAT);
        options.flag("ops_metrics_enabled")?;
        let implementation = match kind {
            Some("dir") => Implementation::Directory(layout(&mut options)?),
            Some(_) => Implementation::Rest(patience(&mut options)?),
            None => {
                // These concern names alone, and the first use of one asks for `impl`.
                layout(&mut options)?;
                patience(&mut options)?;
                Implementation::PathsOnly
            }
        };
        options.finish_among(&COMMON_KEYS)?;
        let implementation = if for_paths { Implementation::PathsOnly } else { implementation };
        Ok(Self { implementation, single_level, parent, properties })
    }
}

fn header(key: &str) -> Option<&str> {
    HEADER_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))
}

/// Of the families of options whose names are not ours to list.
fn is_open(key: &str) -> bool {
    let key = key.trim().to_lowercase();
    Namespace::is_storage_option(&key) || key.starts_with("storage.") || header(&key).is_some()
}

fn check_open_options(options: &Options, all: &HashMap<String, String>, kind: Option<&str>) -> Result<()> {
    // OpenDAL has keys of its own.
    let takes_any = all.keys().any(|key| key.ends_with("use_opendal"));
    for (key, value) in all {
        if let Some(bare) = key.strip_prefix("storage.").filter(|_| !takes_any && !settings::is_key(key)) {
            let advice = nearest(bare, COMMON_KEYS).map(|near| format!("; did you mean 'storage.{near}'?"));
            return Err(options.error(format!("unknown option '{key}'{}", advice.unwrap_or_default())));
        }
        let Some(name) = header(key) else { continue };
        if kind == Some("dir") {
            return Err(options.error(format!("option '{key}' is for a rest catalog; leave it out")));
        }
        // Lance would leave such a header out, and say nothing.
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        if name.is_empty() || !name.chars().all(is_token) || value.contains(|c: char| c.is_ascii_control()) {
            return Err(Error::invalid(format!(
                "option '{key}' has a character that no HTTP header can hold"
            )));
        }
    }
    Ok(())
}

fn layout(options: &mut Options) -> Result<Layout> {
    options.text("root");
    options.flag("inline_optimization_enabled")?;
    options.number("commit_retries", 0..=u32::MAX)?;
    let has_folders = options.flag("dir_listing_enabled")?.unwrap_or(true);
    let migrates = options.flag("dir_listing_to_manifest_migration_enabled")?.unwrap_or(false);
    Ok(Layout {
        has_manifest: options.flag("manifest_enabled")?.unwrap_or(true),
        has_folders,
        entries_first: migrates || !has_folders,
        manages_versions: options.flag("table_version_tracking_enabled")?.unwrap_or(false),
    })
}

fn patience(options: &mut Options) -> Result<Patience> {
    for name in ["uri", "delimiter", "tls.cert_file", "tls.key_file", "tls.ssl_ca_cert"] {
        options.text(name);
    }
    options.flag("tls.assert_hostname")?;
    options.number("tls.reload_interval_seconds", 0..=u32::MAX)?;
    let seconds = options.number("rest.timeout_seconds", 1..=86_400)?.unwrap_or(TIMEOUT_SECONDS);
    let retries = options.number("rest.max_retries", 0..=100)?.unwrap_or(RETRIES);
    Ok(Patience { timeout: Duration::from_secs(seconds), retries })
}
