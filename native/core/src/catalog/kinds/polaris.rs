//! `impl = polaris`: Apache Polaris. Its namespaces are Iceberg's, and an entry is one of its generic tables.

use futures::FutureExt;
use futures::future::ready;
use serde_json::{Value as Json, json};

use super::Connect;
use crate::Result;
use crate::base::options::Options;
use crate::catalog::metastore::http::{member, text};
use crate::catalog::metastore::iceberg_api::{Dialect, Login, connect};
use crate::catalog::metastore::{Answer, Common, Entry, marks};

const API_PATH: &str = "/api/catalog";
const POLARIS: Dialect = Dialect {
    root: &["polaris", "v1"],
    collection: "generic-tables",
    load_query: &[],
    drop_query: &[],
    delegation_header: "Polaris-Generic-Table-Access-Delegation",
    credentials_list: "storage-access-configs",
    renames: false,
    entry,
    new_table,
};

pub fn take(options: &mut Options) -> Result<Connect> {
    let (common, mut login) = (Common::take(options)?, Login::take(options, "PRINCIPAL_ROLE:ALL")?);
    login.endpoint = login.endpoint.map(|own| format!("{}{API_PATH}", own.trim_end_matches(API_PATH)));
    Ok(Box::new(move |site, _| ready(connect(site, login, POLARIS, common)).boxed()))
}

fn entry(reply: &Json) -> Answer<Entry> {
    let table = member(reply, "table")?;
    let is_lance = text(&table["format"]).is_some_and(|format| format.eq_ignore_ascii_case("lance"));
    Ok(Entry { is_lance, location: text(&table["base-location"]), ..Entry::default() })
}

fn new_table(name: &str, location: &str) -> Json {
    json!({"name": name, "format": "lance", "base-location": location, "properties": marks()})
}
