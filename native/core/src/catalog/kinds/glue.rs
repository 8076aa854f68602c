//! `impl = glue`: the AWS Glue Data Catalog. It keeps names in lower case.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use futures::FutureExt;
use lance_namespace::error::NamespaceError;
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::Connect;
use crate::base::error::{self, required};
use crate::base::options::Options;
use crate::catalog::Catalog;
use crate::catalog::metastore::http::{Http, Renewed, items, member, pairs, text};
use crate::catalog::metastore::{
    Answer, COMMENT, Common, Entry, LOCATION, Metastore, Page, Pairs, connected, hive_location, hive_marks,
    is_marked, trimmed,
};
use crate::catalog::site::Site;
use crate::{Error, Result};

struct Role {
    arn: Option<String>,
    region: Option<String>,
    external_id: Option<String>,
    session_name: Option<String>,
    seconds: Option<u64>,
}

struct Asked {
    common: Common,
    region: Option<String>,
    endpoint: Option<String>,
    catalog_id: Option<String>,
    keys: Option<Credentials>,
    role: Role,
}

struct Glue {
    http: Http,
    region: String,
    catalog_id: Option<String>,
    provider: SharedCredentialsProvider,
    keys: Renewed<Credentials>,
}

pub fn take(options: &mut Options) -> Result<Connect> {
    let keys =
        match ["access_key_id", "secret_access_key", "session_token"].map(|name| trimmed(options, name)) {
            [Some(id), Some(secret), token] => Some(Credentials::new(id, secret, token, None, "options")),
            [None, None, None] => None,
            _ => return Err(options.error("give both access_key_id and secret_access_key, or neither")),
        };
    let role = Role {
        arn: trimmed(options, "assume_role_arn"),
        region: trimmed(options, "assume_role_region"),
        external_id: trimmed(options, "assume_role_external_id"),
        session_name: trimmed(options, "assume_role_session_name"),
        seconds: options.number("assume_role_timeout_sec", 900..=43_200)?,
    };
    if role.arn.is_none()
        && ([&role.region, &role.external_id, &role.session_name].iter().any(|own| own.is_some())
            || role.seconds.is_some())
    {
        return Err(options.error("the options of a role need assume_role_arn"));
    }
    let [region, endpoint, catalog_id] =
        ["region", "endpoint", "catalog_id"].map(|name| trimmed(options, name));
    let asked = Asked { common: Common::take(options)?, region, endpoint, catalog_id, keys, role };
    Ok(Box::new(move |site, _| connect(site, asked).boxed()))
}

async fn connect(site: Site, asked: Asked) -> Result<Arc<dyn Catalog>> {
    let Asked { common, region, endpoint, catalog_id, keys, role } = asked;
    let loader = aws_config::defaults(BehaviorVersion::latest());
    let loader = region.into_iter().fold(loader, |loader, region| loader.region(Region::new(region)));
    let aws =
        Box::pin(keys.into_iter().fold(loader, |loader, keys| loader.credentials_provider(keys)).load())
            .await;
    let region = aws.region().ok_or_else(|| Error::invalid("set its option 'region'"))?.to_string();
    let mut provider = required(aws.credentials_provider())?;
    if let Some(arn) = role.arn {
        let assume = AssumeRoleProvider::builder(arn)
            .configure(&aws)
            .session_name(role.session_name.unwrap_or("lancet".into()));
        let assume =
            role.region.into_iter().fold(assume, |assume, region| assume.region(Region::new(region)));
        let assume = role.external_id.into_iter().fold(assume, |assume, id| assume.external_id(id));
        let assume = assume.session_length(Duration::from_secs(role.seconds.unwrap_or(3600)));
        provider = SharedCredentialsProvider::new(Box::pin(assume.build()).await);
    }
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let http = Http::new(Some(&endpoint.unwrap_or(format!("https://glue.{region}.{domain}"))), &common)?;
    Ok(connected(site, Glue { http, region, catalog_id, provider, keys: Renewed::new() }, common))
}

fn unauthenticated(cause: impl std::error::Error) -> lance::Error {
    let cause = cause.source().map_or(cause.to_string(), |inner| format!("{cause}: {inner}"));
    NamespaceError::Unauthenticated { message: format!("no AWS credentials for Glue: {cause}") }.into()
}

fn database(id: &[String]) -> String {
    id.concat().to_lowercase()
}

impl Glue {
    async fn call(&self, operation: &str, mut body: Json) -> Answer<Json> {
        let fetch = async {
            let keys = self.provider.provide_credentials().await.map_err(unauthenticated)?;
            [keys.secret_access_key()].into_iter().chain(keys.session_token()).for_each(error::hide);
            Ok((keys.clone(), keys.expiry()))
        };
        let identity = self.keys.get(fetch).await?.into();
        body["CatalogId"] = json!(self.catalog_id);
        body.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
        let (body, url, target) = (body.to_string(), self.http.url(&[]), format!("AWSGlue.{operation}"));
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", target.as_str())];
        let signing = v4::SigningParams::builder().identity(&identity).region(&self.region).name("glue");
        let signing = signing
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(unauthenticated)?;
        let unsigned = SignableRequest::new(
            "POST",
            url.as_str(),
            headers.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let (signature, _) = unsigned
            .and_then(|request| sign(request, &signing.into()))
            .map_err(unauthenticated)?
            .into_parts();
        let request = self.http.request(Method::POST, &[]).body(body.clone());
        let request = signature
            .headers()
            .chain(headers)
            .fold(request, |request, (name, value)| request.header(name, value));
        self.http.send(request).await
    }
}

#[async_trait]
impl Metastore for Glue {
    fn depth(&self) -> RangeInclusive<usize> {
        1..=1
    }

    fn folder(&self, namespace: &[String]) -> String {
        database(namespace)
    }

    fn prefers_namespace_location(&self) -> bool {
        true
    }

    async fn namespaces(&self, _: &[String], token: Option<String>) -> Answer<Page<String>> {
        let page = self.call("GetDatabases", json!({"NextToken": token})).await?;
        Ok((
            items(member(&page, "DatabaseList")?).filter_map(|own| text(&own["Name"])).collect(),
            text(&page["NextToken"]),
        ))
    }

    async fn namespace(&self, id: &[String]) -> Answer<Pairs> {
        let reply = self.call("GetDatabase", json!({"Name": database(id)})).await?;
        let found = member(&reply, "Database")?;
        let own = [(COMMENT, "Description"), (LOCATION, "LocationUri")]
            .map(|(name, key)| Some((name.into(), text(&found[key])?)));
        Ok(pairs(&found["Parameters"]).into_iter().chain(own.into_iter().flatten()).collect())
    }

    async fn create_namespace(&self, id: &[String], properties: &Pairs) -> Answer<()> {
        let (mut input, mut properties) = (json!({"Name": database(id)}), properties.clone());
        for (name, key) in [(COMMENT, "Description"), (LOCATION, "LocationUri")] {
            properties.remove(name).into_iter().for_each(|value| input[key] = json!(value));
        }
        input["Parameters"] = json!(properties);
        self.call("CreateDatabase", json!({"DatabaseInput": input})).await.map(drop)
    }

    async fn drop_namespace(&self, id: &[String]) -> Answer<()> {
        self.call("DeleteDatabase", json!({"Name": database(id)})).await.map(drop)
    }

    async fn tables(
        &self,
        namespace: &[String],
        token: Option<String>,
    ) -> Answer<Page<(String, Option<bool>)>> {
        let page =
            self.call("GetTables", json!({"DatabaseName": database(namespace), "NextToken": token})).await?;
        let one = |table: &Json| Some((text(&table["Name"])?, Some(is_marked(&pairs(&table["Parameters"])))));
        Ok((items(&page["TableList"]).filter_map(one).collect(), text(&page["NextToken"])))
    }

    async fn table(&self, namespace: &[String], name: &str) -> Answer<Entry> {
        let reply = self
            .call("GetTable", json!({"DatabaseName": database(namespace), "Name": name.to_lowercase()}))
            .await?;
        let table = member(&reply, "Table")?;
        let storage = &table["StorageDescriptor"];
        let location =
            hive_location(storage["Location"].as_str(), &pairs(&storage["SerdeInfo"]["Parameters"]));
        Ok(Entry { is_lance: is_marked(&pairs(&table["Parameters"])), location, ..Entry::default() })
    }

    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()> {
        let input = json!({
            "Name": name.to_lowercase(),
            "TableType": "EXTERNAL_TABLE",
            "Parameters": hive_marks(),
            "StorageDescriptor": {"Location": location, "Columns": [], "SerdeInfo": {"Parameters": {"path": location}}},
        });
        self.call("CreateTable", json!({"DatabaseName": database(namespace), "TableInput": input}))
            .await
            .map(drop)
    }

    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()> {
        self.call("DeleteTable", json!({"DatabaseName": database(namespace), "Name": name.to_lowercase()}))
            .await
            .map(drop)
    }
}
