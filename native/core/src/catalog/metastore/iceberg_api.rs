//! Iceberg's REST protocol, which Polaris speaks too. They differ only in how they keep a table.
//!
//! The first part of a name is a warehouse, and the server says under which prefix it serves that.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use lance_namespace::error::{ErrorCode, NamespaceError};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};

use super::http::{Http, Renewed, items, member, pairs, text};
use super::{Answer, Common, Entry, Metastore, Page, Pairs, cannot_rename, connected, trimmed};
use crate::Result;
use crate::base::error;
use crate::base::options::Options;
use crate::catalog::Catalog;
use crate::catalog::retries::{code_of, refused, unsupported};
use crate::catalog::site::Site;
use crate::table::storage::settings::EXPIRY;

/// Each storage option, and how its key starts in Iceberg's spelling.
const VENDED: [(&str, &str); 11] = [
    (EXPIRY, "s3.session-token-expires-at-ms"),
    (EXPIRY, "gcs.oauth2.token-expires-at"),
    (EXPIRY, "adls.sas-token-expires-at-ms."),
    ("aws_access_key_id", "s3.access-key-id"),
    ("aws_secret_access_key", "s3.secret-access-key"),
    ("aws_session_token", "s3.session-token"),
    ("aws_endpoint", "s3.endpoint"),
    ("aws_region", "client.region"),
    ("aws_region", "s3.region"),
    ("google_storage_token", "gcs.oauth2.token"),
    ("azure_storage_sas_key", "adls.sas-token."),
];

pub struct Login {
    pub endpoint: Option<String>,
    token: Option<String>,
    /// `id:secret`, to get tokens with.
    credential: Option<String>,
    scope: String,
}

impl Login {
    pub fn take(options: &mut Options, scope: &str) -> Result<Self> {
        let [endpoint, token, credential, own] =
            ["endpoint", "auth_token", "credential", "scope"].map(|name| trimmed(options, name));
        if token.is_some() && credential.is_some() {
            return Err(options.error("give auth_token or credential, not both"));
        }
        credential.iter().filter_map(|pair| pair.rsplit(':').next()).for_each(error::hide);
        let endpoint = endpoint.map(|own| own.trim_end_matches('/').trim_end_matches("/v1").to_string());
        Ok(Self { endpoint, token, credential, scope: own.unwrap_or(scope.to_string()) })
    }
}

/// How a server keeps a Lance table.
pub struct Dialect {
    /// A table is at `<root>/<prefix>/namespaces/<namespace>/<collection>/<name>`.
    pub root: &'static [&'static str],
    pub collection: &'static str,
    pub load_query: &'static [(&'static str, &'static str)],
    pub drop_query: &'static [(&'static str, &'static str)],
    /// Asks a load for credentials.
    pub delegation_header: &'static str,
    /// The member of its reply that lists those which have a prefix each.
    pub credentials_list: &'static str,
    pub renames: bool,
    /// From the reply to a load.
    pub entry: fn(&Json) -> Answer<Entry>,
    /// The body that creates a table, from its name and location.
    pub new_table: fn(&str, &str) -> Json,
}

struct Api {
    http: Http,
    login: Login,
    dialect: Dialect,
    token: Renewed<String>,
    /// By warehouse.
    prefixes: Mutex<HashMap<String, Vec<String>>>,
}

pub fn connect(site: Site, login: Login, dialect: Dialect, common: Common) -> Result<Arc<dyn Catalog>> {
    let http = Http::new(login.endpoint.as_deref(), &common)?;
    Ok(connected(
        site,
        Api { http, login, dialect, token: Renewed::new(), prefixes: Mutex::default() },
        common,
    ))
}

impl Api {
    async fn new_token(&self, credential: &str) -> Answer<(String, Option<SystemTime>)> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id),
            ("client_secret", secret),
            ("scope", &self.login.scope),
        ];
        let reply =
            self.http.send(self.http.request(Method::POST, &["v1", "oauth", "tokens"]).form(&form)).await?;
        let token = text(member(&reply, "access_token")?).unwrap_or_default();
        error::hide(&token);
        Ok((
            token,
            reply["expires_in"]
                .as_u64()
                .and_then(|seconds| SystemTime::now().checked_add(Duration::from_secs(seconds))),
        ))
    }

    async fn send(&self, request: RequestBuilder) -> Answer<Json> {
        let Some(credential) = &self.login.credential else {
            return self.http.send(self.login.token.iter().fold(request, RequestBuilder::bearer_auth)).await;
        };
        match self.http.send(request.bearer_auth(self.token.get(self.new_token(credential)).await?)).await {
            Err(error) if code_of(&error) == Some(ErrorCode::Unauthenticated) => {
                self.token.forget().await;
                Err(refused(error))
            }
            reply => reply,
        }
    }

    async fn prefix(&self, warehouse: &str) -> Answer<Vec<String>> {
        if let Some(prefix) = self.prefixes.lock().get(warehouse) {
            return Ok(prefix.clone());
        }
        let config = self
            .send(self.http.request(Method::GET, &["v1", "config"]).query(&[("warehouse", warehouse)]))
            .await;
        let config =
            config.map_err(|error| match error.to_string().to_lowercase().contains("warehouse") {
                // Polaris has no type of error for this.
                true if code_of(&error) == Some(ErrorCode::InvalidInput) => {
                    NamespaceError::NamespaceNotFound { message: error.to_string() }.into()
                }
                _ => error,
            })?;
        let prefix = text(&member(&config, "overrides")?["prefix"])
            .or(text(&config["defaults"]["prefix"]))
            .unwrap_or_default();
        let parts = prefix.split('/').filter(|part| !part.is_empty());
        let prefix: Vec<_> = parts
            .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned())
            .collect();
        self.prefixes.lock().insert(warehouse.to_string(), prefix.clone());
        Ok(prefix)
    }

    /// To `<root>/<prefix>/<path>`, in the warehouse that `id` starts with.
    async fn request(
        &self,
        method: Method,
        root: &[&str],
        id: &[String],
        path: &[&str],
    ) -> Answer<RequestBuilder> {
        let prefix = self.prefix(&id[0]).await?;
        let prefix: Vec<_> = prefix.iter().map(String::as_str).collect();
        Ok(self.http.request(method, &[root, &prefix, path].concat()))
    }

    /// The same below a namespace.
    async fn within(
        &self,
        method: Method,
        root: &[&str],
        id: &[String],
        path: &[&str],
    ) -> Answer<RequestBuilder> {
        self.request(method, root, id, &[&["namespaces", &id[1..].join("\u{1f}")], path].concat()).await
    }

    /// An empty token asks for the first of several pages.
    async fn page(&self, request: RequestBuilder, token: Option<String>, list: &str) -> Answer<Page<Json>> {
        let page = self
            .send(request.query(&[("pageToken", token.unwrap_or_default().as_str()), ("pageSize", "100")]))
            .await?;
        Ok((items(&page[list]).cloned().collect(), text(&page["next-page-token"])))
    }

    /// To a namespace's tables, or to one of them.
    async fn on_tables(
        &self,
        method: Method,
        namespace: &[String],
        name: Option<&str>,
    ) -> Answer<RequestBuilder> {
        let path = [&[self.dialect.collection], name.as_slice()].concat();
        self.within(method, self.dialect.root, namespace, &path).await
    }
}

#[async_trait]
impl Metastore for Api {
    fn depth(&self) -> RangeInclusive<usize> {
        2..=usize::MAX
    }

    /// The protocol cannot list warehouses.
    async fn namespaces(&self, parent: &[String], token: Option<String>) -> Answer<Page<String>> {
        let Some(inner) = parent.get(1..) else { return Ok((Vec::new(), None)) };
        let request = self.request(Method::GET, &["v1"], parent, &["namespaces"]).await?;
        let request = request.query(&[("parent", Some(inner.join("\u{1f}")).filter(|own| !own.is_empty()))]);
        let (found, next) = self.page(request, token, "namespaces").await?;
        let own = found.iter().filter(|levels| items(levels).count() == parent.len());
        Ok((own.filter_map(|levels| text(items(levels).last()?)).collect(), next))
    }

    async fn namespace(&self, id: &[String]) -> Answer<Pairs> {
        if let [warehouse] = id {
            return self.prefix(warehouse).await.map(|_| Pairs::new());
        }
        Ok(pairs(&self.send(self.within(Method::GET, &["v1"], id, &[]).await?).await?["properties"]))
    }

    async fn create_namespace(&self, id: &[String], properties: &Pairs) -> Answer<()> {
        let request = self.request(Method::POST, &["v1"], id, &["namespaces"]).await?;
        self.send(request.json(&json!({"namespace": id[1..], "properties": properties}))).await.map(drop)
    }

    async fn drop_namespace(&self, id: &[String]) -> Answer<()> {
        self.send(self.within(Method::DELETE, &["v1"], id, &[]).await?).await.map(drop)
    }

    async fn tables(
        &self,
        namespace: &[String],
        token: Option<String>,
    ) -> Answer<Page<(String, Option<bool>)>> {
        let request = self.on_tables(Method::GET, namespace, None).await?;
        let (found, next) = self.page(request, token, "identifiers").await?;
        Ok((found.iter().filter_map(|table| Some((text(&table["name"])?, None))).collect(), next))
    }

    async fn table(&self, namespace: &[String], name: &str) -> Answer<Entry> {
        let request = self.on_tables(Method::GET, namespace, Some(name)).await?;
        (self.dialect.entry)(&self.send(request.query(self.dialect.load_query)).await?)
    }

    async fn credentials(
        &self,
        namespace: &[String],
        name: &str,
        entry: &Entry,
    ) -> Answer<HashMap<String, String>> {
        let request = self.on_tables(Method::GET, namespace, Some(name)).await?;
        let (list, location) = (self.dialect.credentials_list, entry.location.as_deref().unwrap_or_default());
        let reply = match self
            .send(request.header(self.dialect.delegation_header, "vended-credentials"))
            .await
        {
            Err(error)
                if matches!(code_of(&error), Some(ErrorCode::PermissionDenied | ErrorCode::InvalidInput)) =>
            {
                Json::Null
            }
            reply => reply?,
        };
        let prefixed = items(&reply[list]).filter_map(|own| Some((own["prefix"].as_str()?, &own["config"])));
        let closest = prefixed
            .filter(|(prefix, _)| location.starts_with(prefix.trim_end_matches('/')))
            .max_by_key(|(prefix, _)| prefix.len());
        let config = pairs(&reply["config"])
            .into_iter()
            .chain(closest.into_iter().flat_map(|(_, config)| pairs(config)));
        let option = |(key, value): (String, String)| {
            let (name, _) =
                VENDED.iter().find(|(_, own)| key == *own || own.ends_with('.') && key.starts_with(own))?;
            Some((name.to_string(), value))
        };
        Ok(config.filter_map(option).collect())
    }

    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()> {
        let request = self.on_tables(Method::POST, namespace, None).await?;
        self.send(request.json(&(self.dialect.new_table)(name, location))).await.map(drop)
    }

    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()> {
        let request = self.on_tables(Method::DELETE, namespace, Some(name)).await?;
        self.send(request.query(self.dialect.drop_query)).await.map(drop)
    }

    async fn rename_table(&self, from: (&[String], &str), to: (&[String], &str)) -> Answer<()> {
        if !self.dialect.renames {
            return Err(cannot_rename());
        }
        if from.0[0] != to.0[0] {
            return Err(unsupported("a table cannot move to another warehouse"));
        }
        let [source, destination] =
            [from, to].map(|(namespace, name)| json!({"namespace": namespace[1..], "name": name}));
        let request = self.request(Method::POST, &["v1"], from.0, &["tables", "rename"]).await?;
        self.send(request.json(&json!({"source": source, "destination": destination}))).await.map(drop)
    }
}
