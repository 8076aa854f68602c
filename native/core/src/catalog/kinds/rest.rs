//! `impl = rest`: a server that speaks Lance's namespace protocol.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use lance_namespace::models::RenameTableRequest;

use super::Connect;
use crate::Result;
use crate::base::error::{Kind, required};
use crate::base::options::Options;
use crate::catalog::Catalog;
use crate::catalog::client::Client;
use crate::catalog::names::{Object, check_name, stored_id};
use crate::catalog::options::Properties;
use crate::catalog::retries::{Hitch, Length, Patience, hitch};
use crate::catalog::server::QueryService;
use crate::catalog::site::Site;
use crate::catalog::tables::{find, is_gone};
use crate::proto::Name;

const TIMEOUT_SECONDS: u64 = 30;
const RETRIES: u32 = 4;

struct Rest {
    site: Site,
    client: Client,
    queries: QueryService,
}

pub fn take(options: &mut Options) -> Result<Connect> {
    for name in ["uri", "delimiter", "tls.cert_file", "tls.key_file", "tls.ssl_ca_cert"] {
        options.text(name);
    }
    options.flag("tls.assert_hostname")?;
    options.number("tls.reload_interval_seconds", 0..=u32::MAX)?;
    let seconds = options.number("rest.timeout_seconds", 1..=86_400)?.unwrap_or(TIMEOUT_SECONDS);
    let retries = options.number("rest.max_retries", 0..=100)?.unwrap_or(RETRIES);
    let patience =
        Patience { timeout: Duration::from_secs(seconds), retries, option: "rest.timeout_seconds" };
    Ok(Box::new(move |site, properties| connect(site, properties, patience).boxed()))
}

async fn connect(mut site: Site, properties: Properties, patience: Patience) -> Result<Arc<dyn Catalog>> {
    let client = Client::connect("rest", properties, Some(patience)).await?;
    if !site.single_level {
        let doing = format!("cannot reach the catalog '{}'", site.catalog.name);
        site.single_level = is_flat(&client, &site.parent).await.map_err(|error| error.context(doing))?;
    }
    Ok(Arc::new(Rest { site, client, queries: QueryService::default() }))
}

/// Whether the server says that it has no namespaces.
async fn is_flat(client: &Client, parent: &[String]) -> Result<bool> {
    match client.page(parent, Object::Namespace, false, None).await {
        Err(error) if hitch(&error).is_some_and(|hitch| hitch != Hitch::Failed) => Err(error.into()),
        listing => Ok(listing.is_err_and(|error| Kind::of(&error) == Kind::Unsupported)),
    }
}

#[async_trait]
impl Catalog for Rest {
    fn site(&self) -> &Site {
        &self.site
    }

    fn client(&self) -> Result<&Client> {
        Ok(&self.client)
    }

    fn query_service(&self) -> Option<&QueryService> {
        Some(&self.queries)
    }

    async fn rename(&self, name: &Name, new_parts: &[String]) -> Result<()> {
        check_name(new_parts)?;
        let (name, _) = find(self, name).await?;
        let (id, typed) = (self.site.id(&name.parts), self.site.id(new_parts));
        let mut new_id = stored_id(self, &typed, Object::Table).await?;
        // A table may take its own name in another letter case.
        let new_table_name = required(if new_id == id { typed.last() } else { new_id.last() })?.clone();
        new_id.pop();
        let request = RenameTableRequest {
            id: Some(id),
            new_table_name,
            new_namespace_id: Some(new_id),
            ..Default::default()
        };
        let call = || self.client.lance.rename_table(request.clone());
        self.client.retries.change(Length::Short, call, || is_gone(self, &name)).await
    }
}
