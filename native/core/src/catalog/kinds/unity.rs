//! `impl = unity`: Unity Catalog. It knows no Lance format, so an entry is an external table of text.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::ready;
use lance_namespace::error::NamespaceError;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};

use super::Connect;
use crate::Result;
use crate::base::options::Options;
use crate::catalog::metastore::http::{Http, items, member, pairs, text};
use crate::catalog::metastore::{
    Answer, COMMENT, Common, Entry, LOCATION, Metastore, Page, Pairs, connected, is_marked, marks, trimmed,
};
use crate::catalog::retries::{hitch, unsupported};
use crate::table::storage::settings::EXPIRY;

const API_PATH: &str = "/api/2.1/unity-catalog";
/// Where a reply has each storage option.
const VENDED: [(&str, &str); 5] = [
    ("aws_access_key_id", "/aws_temp_credentials/access_key_id"),
    ("aws_secret_access_key", "/aws_temp_credentials/secret_access_key"),
    ("aws_session_token", "/aws_temp_credentials/session_token"),
    ("azure_storage_sas_key", "/azure_user_delegation_sas/sas_token"),
    ("google_storage_token", "/gcp_oauth_token/oauth_token"),
];

struct Unity {
    http: Http,
    token: Option<String>,
    /// The only one of the server's catalogs to show.
    catalog: Option<String>,
}

pub fn take(options: &mut Options) -> Result<Connect> {
    let [endpoint, catalog, token, path] =
        ["endpoint", "catalog", "auth_token", "api_path"].map(|name| trimmed(options, name));
    let (common, path) =
        (Common::take(options)?, format!("/{}", path.as_deref().unwrap_or(API_PATH).trim_matches('/')));
    let endpoint = endpoint.map(|own| format!("{}{path}", own.trim_end_matches('/').trim_end_matches(&path)));
    Ok(Box::new(move |site, _| {
        let http = Http::new(endpoint.as_deref(), &common);
        ready(http.map(|http| connected(site, Unity { http, token, catalog }, common))).boxed()
    }))
}

impl Unity {
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.token.iter().fold(self.http.request(method, path), RequestBuilder::bearer_auth)
    }

    /// Fails as for something that is missing, unless this catalog may show it.
    fn visible<'a>(&self, id: &'a [String]) -> Answer<&'a [String]> {
        let is_other = self.catalog.iter().zip(id).any(|(only, own)| !only.eq_ignore_ascii_case(own));
        match is_other || id.iter().any(|part| part.contains('.')) {
            true => Err(NamespaceError::NamespaceNotFound { message: id.join(".") }.into()),
            false => Ok(id),
        }
    }

    /// Of a catalog, a schema or a table.
    async fn on(&self, method: Method, id: &[String]) -> Answer<Json> {
        let collection = ["catalogs", "schemas", "tables"][id.len().clamp(1, 3) - 1];
        self.http.send(self.request(method, &[collection, &self.visible(id)?.join(".")])).await
    }

    async fn list(&self, collection: &str, parent: &[String], token: Option<String>) -> Answer<Page<Json>> {
        let query: Vec<_> = ["catalog_name", "schema_name"].into_iter().zip(self.visible(parent)?).collect();
        let request = self.request(Method::GET, &[collection]).query(&query).query(&[("page_token", token)]);
        let page = self.http.send(request).await?;
        Ok((items(&page[collection]).cloned().collect(), text(&page["next_page_token"])))
    }
}

#[async_trait]
impl Metastore for Unity {
    fn depth(&self) -> RangeInclusive<usize> {
        2..=2
    }

    async fn namespaces(&self, parent: &[String], token: Option<String>) -> Answer<Page<String>> {
        if let Some(only) = self.catalog.as_ref().filter(|_| parent.is_empty()) {
            return Ok((vec![only.clone()], None));
        }
        let (found, next) =
            self.list(if parent.is_empty() { "catalogs" } else { "schemas" }, parent, token).await?;
        Ok((found.iter().filter_map(|own| text(&own["name"])).collect(), next))
    }

    async fn namespace(&self, id: &[String]) -> Answer<Pairs> {
        let found = self.on(Method::GET, id).await?;
        member(&found, "name")?;
        Ok(pairs(&found["properties"])
            .into_iter()
            .chain(text(&found[COMMENT]).map(|text| (COMMENT.into(), text)))
            .collect())
    }

    async fn create_namespace(&self, id: &[String], properties: &Pairs) -> Answer<()> {
        let mut properties = properties.clone();
        if properties.contains_key(LOCATION) {
            return Err(unsupported(
                "a Unity schema has no location for external tables; set the catalog's option 'root'",
            ));
        }
        let comment = properties.remove(COMMENT);
        let body = json!({"catalog_name": self.visible(&id[..1])?[0], "name": id[1], "comment": comment, "properties": properties});
        self.http.send(self.request(Method::POST, &["schemas"]).json(&body)).await.map(drop)
    }

    async fn drop_namespace(&self, id: &[String]) -> Answer<()> {
        self.on(Method::DELETE, id).await.map(drop)
    }

    async fn tables(
        &self,
        namespace: &[String],
        token: Option<String>,
    ) -> Answer<Page<(String, Option<bool>)>> {
        let (found, next) = self.list("tables", namespace, token).await?;
        let one = |table: &Json| Some((text(&table["name"])?, Some(is_marked(&pairs(&table["properties"])))));
        Ok((found.iter().filter_map(one).collect(), next))
    }

    async fn table(&self, namespace: &[String], name: &str) -> Answer<Entry> {
        let table = self.on(Method::GET, &[namespace, &[name.to_string()]].concat()).await?;
        let id = text(member(&table, "table_id")?).unwrap_or_default();
        Ok(Entry {
            is_lance: is_marked(&pairs(&table["properties"])),
            location: text(&table["storage_location"]),
            id,
        })
    }

    /// A user who may not write gets credentials to read. A server that vends none leaves the user's own.
    async fn credentials(&self, _: &[String], _: &str, entry: &Entry) -> Answer<HashMap<String, String>> {
        for operation in ["READ_WRITE", "READ"] {
            let body = json!({"table_id": entry.id, "operation": operation});
            let reply = match self
                .http
                .send(self.request(Method::POST, &["temporary-table-credentials"]).json(&body))
                .await
            {
                Err(error) if hitch(&error).is_none() => continue,
                reply => reply?,
            };
            let found = VENDED
                .iter()
                .filter_map(|(name, path)| Some((name.to_string(), text(reply.pointer(path)?)?)));
            let mut vended: HashMap<_, _> = found.collect();
            let expiry = reply["expiration_time"].as_u64().filter(|_| !vended.is_empty());
            vended.extend(expiry.map(|millis| (EXPIRY.to_string(), millis.to_string())));
            return Ok(vended);
        }
        Ok(HashMap::new())
    }

    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()> {
        // It needs a column. The real ones are Lance's to keep.
        let field = json!({"name": "__placeholder_id", "type": "long", "nullable": true, "metadata": {}});
        let column = json!({
            "name": field["name"], "type_text": "bigint", "type_name": "LONG", "type_json": field.to_string(), "position": 0, "nullable": true,
        });
        let body = json!({
            "catalog_name": self.visible(namespace)?[0],
            "schema_name": namespace[1],
            "name": name,
            "table_type": "EXTERNAL",
            "data_source_format": "TEXT",
            "columns": [column],
            "storage_location": location,
            "properties": marks(),
        });
        self.http.send(self.request(Method::POST, &["tables"]).json(&body)).await.map(drop)
    }

    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()> {
        self.on(Method::DELETE, &[namespace, &[name.to_string()]].concat()).await.map(drop)
    }
}
