//! `impl = iceberg`: an Iceberg REST catalog. An entry is an empty Iceberg table at the Lance table's location.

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
use crate::catalog::metastore::http::{member, pairs, text};
use crate::catalog::metastore::iceberg_api::{Api, Login};
use crate::catalog::metastore::{Answer, Common, Entry, Metastore, Page, Pairs, connected, is_marked, marks};

struct Iceberg(Api);

pub fn take(options: &mut Options) -> Result<Connect> {
    let (common, login) = (Common::take(options)?, Login::take(options, "catalog")?);
    Ok(Box::new(move |site, _| {
        ready(Api::new(login, &common).map(|api| connected(site, Iceberg(api), common))).boxed()
    }))
}

impl Iceberg {
    async fn request(
        &self,
        method: Method,
        namespace: &[String],
        name: Option<&str>,
    ) -> Answer<RequestBuilder> {
        self.0.within(method, &["v1"], namespace, &[&["tables"], name.as_slice()].concat()).await
    }
}

#[async_trait]
impl Metastore for Iceberg {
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
        let reply = self
            .0
            .send(self.request(Method::GET, namespace, Some(name)).await?.query(&[("snapshots", "refs")]))
            .await?;
        let table = member(&reply, "metadata")?;
        Ok(Entry {
            is_lance: is_marked(&pairs(&table["properties"])),
            location: text(&table["location"]),
            ..Entry::default()
        })
    }

    async fn credentials(
        &self,
        namespace: &[String],
        name: &str,
        entry: &Entry,
    ) -> Answer<HashMap<String, String>> {
        let request = self.request(Method::GET, namespace, Some(name)).await?;
        let request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
        self.0.vended(request, "storage-credentials", entry.location.as_deref().unwrap_or_default()).await
    }

    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()> {
        let schema = json!({"type": "struct", "fields": [{"id": 1, "name": "dummy", "type": "string", "required": false}]});
        let body = json!({"name": name, "location": location, "schema": schema, "properties": marks()});
        self.0.send(self.request(Method::POST, namespace, None).await?.json(&body)).await.map(drop)
    }

    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()> {
        let request = self.request(Method::DELETE, namespace, Some(name)).await?;
        self.0.send(request.query(&[("purgeRequested", "false")])).await.map(drop)
    }

    async fn rename_table(&self, from: (&[String], &str), to: (&[String], &str)) -> Answer<()> {
        if from.0[0] != to.0[0] {
            return Err(crate::catalog::retries::unsupported("a table cannot move to another warehouse"));
        }
        let [source, destination] =
            [from, to].map(|(namespace, name)| json!({"namespace": namespace[1..], "name": name}));
        let request = self.0.request(Method::POST, &["v1"], from.0, &["tables", "rename"]).await?;
        self.0.send(request.json(&json!({"source": source, "destination": destination}))).await.map(drop)
    }
}
