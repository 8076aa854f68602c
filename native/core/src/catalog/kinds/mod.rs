//! The kinds of catalog, and the connection that a name's options ask for.

mod dir;
mod glue;
mod hive;
mod iceberg;
mod paths;
mod polaris;
mod rest;
mod unity;

use std::sync::Arc;

use futures::future::BoxFuture;
use prost::Message;

use super::options::{self, Properties};
use super::site::Site;
use super::{Catalog, path_of};
use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::error::required;
use crate::base::metrics::Metrics;
use crate::base::options::Options;
use crate::base::runtime::runtime;
use crate::proto::{self, Name};
use crate::table::storage;
use crate::table::storage::settings::COMMON_KEYS;

/// Reaches a catalog whose options are known to be good.
type Connect = Box<dyn FnOnce(Site, Properties) -> BoxFuture<'static, Result<Arc<dyn Catalog>>> + Send>;

/// Takes and checks a kind's own options.
type Take = fn(&mut Options) -> Result<Connect>;

/// The value of `impl`, and the keys of object stores that mean the catalog's server unless they start with `storage.`.
type Kind = (&'static str, Take, &'static [&'static str]);

const OF_SERVER: &[&str] = &["endpoint", "connect_timeout", "read_timeout"];
const OF_HIVE: &[&str] = &["connect_timeout", "read_timeout"];
const KINDS: [Kind; 8] = [
    ("dir", dir::take, &[]),
    ("rest", rest::take, &[]),
    (
        "glue",
        glue::take,
        &[
            "endpoint",
            "connect_timeout",
            "read_timeout",
            "region",
            "access_key_id",
            "secret_access_key",
            "session_token",
        ],
    ),
    ("hive2", hive::take_2, OF_HIVE),
    ("hive3", hive::take_3, OF_HIVE),
    ("unity", unity::take, OF_SERVER),
    ("iceberg", iceberg::take, OF_SERVER),
    ("polaris", polaris::take, OF_SERVER),
];

fn kind_names() -> String {
    format!("one of {}", KINDS.map(|(name, ..)| name).join(", "))
}

fn kind_named(name: &str) -> Option<Kind> {
    KINDS.into_iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))
}

struct Connected(Arc<dyn Catalog>);

impl Weigh for Connected {
    fn bytes(&self) -> usize {
        (64 << 10) + self.0.cache_bytes()
    }
}

/// It is kept for the process. For a path it reaches neither the catalog's server nor its root.
pub async fn connect(name: &Name) -> Result<Arc<dyn Catalog>> {
    let (catalog, for_paths) = (required(name.catalog.as_ref())?, path_of(name).is_some());
    let (key, open) = (Key::of((catalog.encode_to_vec(), for_paths)), || open(catalog, for_paths));
    Ok(runtime()?.cache.load(key, &Metrics::default(), open).await?.0.clone())
}

async fn open(catalog: &proto::Catalog, for_paths: bool) -> Result<Connected> {
    storage::hide_secrets(catalog.options.iter().chain(&catalog.hadoop));
    let properties = options::properties(catalog);
    // A path needs only the storage options, so it takes them from a catalog of any kind.
    if for_paths && properties.get("impl").is_some_and(|name| kind_named(name).is_none()) {
        return Ok(Connected(paths::open(Site {
            catalog: catalog.clone(),
            parent: Vec::new(),
            single_level: false,
        })));
    }
    let claimed =
        properties.get("impl").and_then(|name| kind_named(name)).map_or(&[][..], |(.., claimed)| claimed);
    let mut options = options::listed(catalog, &properties, claimed)?;
    let kind = options.take("impl", kind_names(), kind_named)?;
    let mut site = options::take_site(catalog, &mut options)?;
    site.catalog.options.retain(|key, _| !options::is_among(key, claimed));
    let connect = kind.map(|(_, take, _)| take(&mut options)).transpose()?;
    if let Some(key) = properties
        .keys()
        .find(|key| options::header(key).is_some() && kind.is_some_and(|(name, ..)| name != "rest"))
    {
        return Err(options.error(format!("option '{key}' is for a rest catalog; leave it out")));
    }
    // Without `impl`, any kind's options pass: they concern names alone, and a name's first use asks for it.
    for (_, take, _) in KINDS.iter().filter(|_| kind.is_none()) {
        drop(take(&mut options)?);
    }
    options.finish_among(&COMMON_KEYS)?;
    Ok(Connected(match connect.filter(|_| !for_paths) {
        Some(connect) if claimed.is_empty() => connect(site, properties).await?,
        Some(connect) => connect(site, properties)
            .await
            .map_err(|error| error.context(format!("catalog '{}'", catalog.name)))?,
        None => paths::open(site),
    }))
}
