//! `impl = iceberg`: an Iceberg REST catalog. An entry is an empty Iceberg table at the Lance table's location.

use futures::FutureExt;
use futures::future::ready;
use serde_json::{Value as Json, json};

use super::Connect;
use crate::Result;
use crate::base::options::Options;
use crate::catalog::metastore::http::{member, pairs, text};
use crate::catalog::metastore::iceberg_api::{Dialect, Login, connect};
use crate::catalog::metastore::{Answer, Common, Entry, is_marked, marks};

const ICEBERG: Dialect = Dialect {
    root: &["v1"],
    collection: "tables",
    load_query: &[("snapshots", "refs")],
    drop_query: &[("purgeRequested", "false")],
    delegation_header: "X-Iceberg-Access-Delegation",
    credentials_list: "storage-credentials",
    renames: true,
    entry,
    new_table,
};

pub fn take(options: &mut Options) -> Result<Connect> {
    let (common, login) = (Common::take(options)?, Login::take(options, "catalog")?);
    Ok(Box::new(move |site, _| ready(connect(site, login, ICEBERG, common)).boxed()))
}

fn entry(reply: &Json) -> Answer<Entry> {
    let table = member(reply, "metadata")?;
    let is_lance = is_marked(&pairs(&table["properties"]));
    Ok(Entry { is_lance, location: text(&table["location"]), ..Entry::default() })
}

fn new_table(name: &str, location: &str) -> Json {
    let schema = json!({"type": "struct", "fields": [{"id": 1, "name": "dummy", "type": "string", "required": false}]});
    json!({"name": name, "location": location, "schema": schema, "properties": marks()})
}
