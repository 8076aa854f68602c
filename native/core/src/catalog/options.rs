//! The options that every kind of catalog has. Each option is understood or refused.

use std::collections::HashMap;

use super::site::Site;
use crate::base::options::{Options, nearest};
use crate::base::settings::CACHE_ADVICE;
use crate::proto;
use crate::table::storage::settings::{self, COMMON_KEYS};
use crate::table::{FILE_FORMAT, STABLE_ROW_IDS};
use crate::{Error, Result};

const HEADER_PREFIXES: [&str; 2] = ["headers.", "header."];

/// All of a catalog's options, as Lance's clients take them.
pub type Properties = HashMap<String, String>;

pub fn properties(catalog: &proto::Catalog) -> Properties {
    let clean = |(key, value): (&String, &String)| (key.trim().to_lowercase(), value.trim().to_string());
    catalog.options.iter().map(clean).filter(|(key, value)| !value.is_empty() || !is_open(key)).collect()
}

pub fn is_among(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| key.trim().eq_ignore_ascii_case(name))
}

/// Those whose names are ours to list, or that the kind has `claimed`. It checks the others.
pub fn listed(catalog: &proto::Catalog, all: &Properties, claimed: &[&str]) -> Result<Options> {
    let owner = format!("catalog '{}'", catalog.name);
    let options = Options::new(
        owner,
        catalog.options.iter().filter(|(key, _)| !is_open(key) || is_among(key, claimed)),
    )?;
    options.refuse(&["index_cache_backend", "metadata_cache_backend"], CACHE_ADVICE)?;
    check_open_options(&options, all).map(|()| options)
}

pub fn take_site(catalog: &proto::Catalog, options: &mut Options) -> Result<Site> {
    let delimiter =
        options.text("parent_delimiter").filter(|text| !text.is_empty()).unwrap_or(".".to_string());
    let parent = options.text("parent").unwrap_or_default();
    let parent = parent.split(&delimiter).filter(|part| !part.is_empty()).map(str::to_string).collect();
    let single_level = options.flag("single_level_ns")?.unwrap_or(false);
    options.flag(STABLE_ROW_IDS)?;
    options.text(FILE_FORMAT);
    options.flag("ops_metrics_enabled")?;
    Ok(Site { catalog: catalog.clone(), parent, single_level })
}

pub fn header(key: &str) -> Option<&str> {
    HEADER_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))
}

/// Of the families of options whose names are not ours to list.
fn is_open(key: &str) -> bool {
    let key = key.trim().to_lowercase();
    settings::is_key(&key) || key.starts_with("storage.") || header(&key).is_some()
}

fn check_open_options(options: &Options, all: &Properties) -> Result<()> {
    // OpenDAL has keys of its own.
    let takes_any = all.keys().any(|key| key.ends_with("use_opendal"));
    for (key, value) in all {
        if let Some(bare) = key.strip_prefix("storage.").filter(|_| !takes_any && !settings::is_key(key)) {
            let advice = nearest(bare, COMMON_KEYS).map(|near| format!("; did you mean 'storage.{near}'?"));
            return Err(options.error(format!("unknown option '{key}'{}", advice.unwrap_or_default())));
        }
        let Some(name) = header(key) else { continue };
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
