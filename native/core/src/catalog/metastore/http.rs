//! JSON over HTTP, with failures told apart as `Retries` needs them.

use std::time::{Duration, SystemTime};

use lance_namespace::error::NamespaceError;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value as Json;
use tokio::sync::Mutex;

use super::{Answer, Common, Pairs};
use crate::catalog::retries::{lost, refused};
use crate::{Error, Result};

/// Of a reply that is not the protocol's, such as a proxy's page.
const MAX_QUOTED_CHARACTERS: usize = 300;
/// A token or a key is renewed when it has less than this to live.
const MARGIN: Duration = Duration::from_secs(60);

pub struct Http {
    client: Client,
    base: Url,
    longest_wait: Duration,
}

impl Http {
    pub fn new(endpoint: Option<&str>, common: &Common) -> Result<Self> {
        let base = endpoint
            .and_then(|text| Url::parse(text).ok())
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| {
            Error::invalid("set its option 'endpoint' to an address such as https://catalog.example.com")
        })?;
        // A redirect would turn a change into a look-up, or take the credentials elsewhere.
        let client =
            Client::builder().connect_timeout(common.connect_timeout).redirect(redirect::Policy::none());
        Ok(Self {
            client: client.build().map_err(Error::internal)?,
            base,
            longest_wait: common.patience.timeout / 2,
        })
    }

    /// Each part of `path` is escaped.
    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().extend(path);
        }
        url
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.client.request(method, self.url(path))
    }

    /// An empty reply is `null`.
    pub async fn send(&self, request: RequestBuilder) -> Answer<Json> {
        let failed = |error: reqwest::Error| {
            let (is_unsent, error) = (error.is_connect(), error.without_url());
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let message = format!("{}: {cause}", self.base.origin().ascii_serialization());
            if is_unsent { refused(format!("cannot connect to {message}")) } else { lost(message) }
        };
        let reply = request.send().await.map_err(failed)?;
        let header = |name: &str| Some(reply.headers().get(name)?.to_str().ok()?.to_string());
        let (status, aws_type) = (reply.status(), header("x-amzn-errortype"));
        let wait = header(RETRY_AFTER.as_str()).and_then(|seconds| seconds.trim().parse().ok());
        let text = reply.text().await.map_err(failed)?;
        let json = if text.is_empty() { Ok(Json::Null) } else { serde_json::from_str(&text) };
        if status.is_success() {
            // Unity answers a DELETE with words.
            return Ok(json.unwrap_or(Json::String(text)));
        }
        if let Some(seconds) = wait {
            tokio::time::sleep(Duration::from_secs(seconds).min(self.longest_wait)).await;
        }
        Err(failure(status, aws_type, &json.unwrap_or_default(), &text))
    }
}

/// Goes by the error's type, because Glue and Unity give one status to many. A 404 without a type is
/// from a wrong address, and says nothing of tables.
fn failure(status: StatusCode, aws_type: Option<String>, body: &Json, text: &str) -> lance::Error {
    let first = |paths: &[&str]| paths.iter().find_map(|path| body.pointer(path)?.as_str());
    let kind = first(&["/error/type", "/error_code", "/__type", "/error"])
        .or(aws_type.as_deref())
        .unwrap_or_default();
    let said = first(&["/error/message", "/message", "/Message", "/error_description"]).unwrap_or(text);
    let message = format!(
        "the catalog answered {status}: {kind} {}",
        said.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>()
    );
    let kind = kind.replace('_', "").to_lowercase();
    let is = |words: &[&str]| words.iter().any(|word| kind.contains(word));
    match status.as_u16() {
        408 | 429 => return refused(message),
        _ if is(&["throttl", "toomanyrequests", "concurrentmodification"]) => return refused(message),
        _ if is(&["operationtimeout", "internalservice"]) => return lost(message),
        _ if is(&[
            "nosuch",
            "doesnotexist",
            "entitynotfound",
            "tablenotfound",
            "schemanotfound",
            "catalognotfound",
        ]) =>
        {
            NamespaceError::TableNotFound { message }
        }
        _ if is(&["alreadyexists"]) => NamespaceError::TableAlreadyExists { message },
        _ if is(&["notempty"]) => NamespaceError::NamespaceNotEmpty { message },
        401 | 419 => NamespaceError::Unauthenticated { message },
        403 => NamespaceError::PermissionDenied { message },
        _ if is(&["accessdenied"]) => NamespaceError::PermissionDenied { message },
        500.. if status != StatusCode::NOT_IMPLEMENTED => return lost(message),
        404 if kind.is_empty() => {
            NamespaceError::InvalidInput { message: format!("{message}; check its option 'endpoint'") }
        }
        _ => NamespaceError::InvalidInput { message },
    }
    .into()
}

/// A member that the protocol promises.
pub fn member<'a>(json: &'a Json, name: &str) -> Answer<&'a Json> {
    let message = || format!("the catalog's reply lacks '{name}'; check its options 'impl' and 'endpoint'");
    json.get(name).ok_or_else(|| NamespaceError::InvalidInput { message: message() }.into())
}

pub fn text(json: &Json) -> Option<String> {
    json.as_str().filter(|text| !text.is_empty()).map(str::to_string)
}

pub fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

pub fn pairs(json: &Json) -> Pairs {
    let all = json.as_object().into_iter().flatten();
    all.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_string()))).collect()
}

/// A secret that is fetched again shortly before it expires.
pub struct Renewed<T>(Mutex<Option<(T, Option<SystemTime>)>>);

impl<T: Clone> Renewed<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub async fn get(&self, fetch: impl Future<Output = Answer<(T, Option<SystemTime>)>>) -> Answer<T> {
        let mut held = self.0.lock().await;
        match held
            .as_ref()
            .filter(|(_, expiry)| expiry.is_none_or(|expiry| SystemTime::now() + MARGIN < expiry))
        {
            Some((secret, _)) => Ok(secret.clone()),
            None => Ok(held.insert(fetch.await?).0.clone()),
        }
    }

    pub async fn forget(&self) {
        *self.0.lock().await = None;
    }
}
