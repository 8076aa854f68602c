//! The kinds of catalog, and the connection that a name's options ask for.

mod dir;
mod paths;
mod rest;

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
type Take = fn(&mut Options, &Properties) -> Result<Connect>;

/// By the value of `impl`.
const KINDS: [(&str, Take); 2] = [("dir", dir::take), ("rest", rest::take)];

fn kind_names() -> String {
    KINDS.map(|(name, _)| name).join(" or ")
}

fn kind_named(name: &str) -> Option<Take> {
    KINDS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, take)| take)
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
    let mut options = options::listed(catalog, &properties)?;
    let others = "Glue, Hive and other Java namespaces are not supported; reach them through a REST server";
    let kind = options.take("impl", format!("{} ({others})", kind_names()), kind_named)?;
    let site = options::take_site(catalog, &mut options)?;
    let connect = kind.map(|take| take(&mut options, &properties)).transpose()?;
    // Without `impl`, any kind's options pass: they concern names alone, and a name's first use asks for it.
    for (_, take) in KINDS.iter().filter(|_| kind.is_none()) {
        drop(take(&mut options, &Properties::new())?);
    }
    options.finish_among(&COMMON_KEYS)?;
    Ok(Connected(match connect.filter(|_| !for_paths) {
        Some(connect) => connect(site, properties).await?,
        None => paths::open(site),
    }))
}
