//! `impl = polaris`: Apache Polaris. Its namespaces are Iceberg's, and an entry is one of its generic tables.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::ready;
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use super::Connect;
use crate::Result;
use crate::base::options::Options;
use crate::catalog::metastore::http::{member, text};
use crate::catalog::metastore::iceberg_api::{Api, Login};
use crate::catalog::metastore::{Answer, Common, Entry, Metastore, Page, Pairs, connected, marks};

const API_PATH: &str = "/api/catalog";

struct Polaris(Api);

pub fn take(options: &mut Options) -> Result<Connect> {
    let (common, mut login) = (Common::take(options)?, Login::take(options, "PRINCIPAL_ROLE:ALL")?);
    login.endpoint = login.endpoint.map(|own| format!("{}{API_PATH}", own.trim_end_matches(API_PATH)));
    Ok(Box::new(move |site, _| {
        ready(Api::new(login, &common).map(|api| connected(site, Polaris(api), common))).boxed()
    }))
}

impl Polaris {
    async fn request(
        &self,
        method: Method,
        namespace: &[String],
        name: Option<&str>,
    ) -> Answer<RequestBuilder> {
        self.0
            .within(method, &["polaris", "v1"], namespace, &[&["generic-tables"], name.as_slice()].concat())
            .await
    }
}

#[async_trait]
impl Metastore for Polaris {
    fn depth(&self) -> RangeInclusive<usize> {
        2..=usize::MAX
    }

    async fn namespaces(&self, parent: &[String], token: Option<String>) -> Answer<Page<String>> {
        self.0.namespaces(parent, token).await
    }

    async fn namespace(&self, id: &[String]) -> Answer<Pairs> {
        self.0.namespace(id).await
    }

    async fn create_namespace(&self, id: &[String], properties: &Pairs) -> Answer<()> {
        self.0.create_namespace(id, properties).await
    }

    async fn drop_namespace(&self, id: &[String]) -> Answer<()> {
        self.0.drop_namespace(id).await
    }

    async fn tables(
        &self,
        namespace: &[String],
        token: Option<String>,
    ) -> Answer<Page<(String, Option<bool>)>> {
        self.0.tables(self.request(Method::GET, namespace, None).await?, token).await
    }

    async fn table(&self, namespace: &[String], name: &str) -> Answer<Entry> {
        let reply = self.0.send(self.request(Method::GET, namespace, Some(name)).await?).await?;
        let table = member(&reply, "table")?;
        let is_lance = text(&table["format"]).is_some_and(|format| format.eq_ignore_ascii_case("lance"));
        Ok(Entry { is_lance, location: text(&table["base-location"]), ..Entry::default() })
    }

    async fn credentials(
        &self,
        namespace: &[String],
        name: &str,
        entry: &Entry,
    ) -> Answer<HashMap<String, String>> {
        let request = self.request(Method::GET, namespace, Some(name)).await?;
        let request = request.header("Polaris-Generic-Table-Access-Delegation", "vended-credentials");
        self.0.vended(request, "storage-access-configs", entry.location.as_deref().unwrap_or_default()).await
    }

    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()> {
        let body = json!({"name": name, "format": "lance", "base-location": location, "properties": marks()});
        self.0.send(self.request(Method::POST, namespace, None).await?.json(&body)).await.map(drop)
    }

    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()> {
        self.0.send(self.request(Method::DELETE, namespace, Some(name)).await?).await.map(drop)
    }
}
