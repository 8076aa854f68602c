//! Lance's client of a catalog, with the time limits and retries that it lacks.

use std::sync::Arc;
use std::time::Duration;

use lance::session::Session;
use lance_namespace::LanceNamespace;
use lance_namespace::error::{ErrorCode, NamespaceError};
use lance_namespace::models::{
    CreateTableVersionRequest, CreateTableVersionResponse, ListTableVersionsRequest,
    ListTableVersionsResponse,
};
use lance_namespace_impls::ConnectBuilder;

use super::options::Properties;
use crate::base::error::MAY_HAVE_BEEN_APPLIED;
use crate::table::storage;
use crate::{Error, Result};

/// For the versions of the tables that a client opens itself.
pub const CACHE_BYTES: usize = 256 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A query or a purge gets this many times the limit of a call that only concerns the catalog.
const LONG: u32 = 10;
const NO_ANSWER: &str = "the catalog gave no answer";

#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    pub retries: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Length {
    Short,
    Long,
}

/// A failure that may pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hitch {
    /// The request was not carried out.
    Refused,
    /// Something between us and the catalog failed, before or after the request was carried out.
    Lost,
    /// The catalog says that it failed, and not how far it came.
    Failed,
    /// The catalog may still be at work on the request.
    Unanswered,
}

/// Lance's client gives the status of a reply that is not the protocol's only in its message.
pub fn hitch(error: &lance::Error) -> Option<Hitch> {
    let lance::Error::Namespace { source, .. } = error else { return None };
    let message = source.to_string();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    match source.downcast_ref::<NamespaceError>()?.code() {
        ErrorCode::Throttling | ErrorCode::ServiceUnavailable => Some(Hitch::Refused),
        ErrorCode::Internal if says(&[NO_ANSWER]) => Some(Hitch::Unanswered),
        ErrorCode::Internal if says(&["status=408", "status=429"]) => Some(Hitch::Refused),
        ErrorCode::Internal if says(&["status=502", "status=503", "status=504"]) => Some(Hitch::Lost),
        ErrorCode::Internal if says(&["Failed to execute", "Failed to read response"]) => Some(Hitch::Lost),
        ErrorCode::Internal if !says(&["status=3", "status=4", "status=501"]) => Some(Hitch::Failed),
        _ => None,
    }
}

fn internal(message: String) -> lance::Error {
    NamespaceError::Internal { message }.into()
}

fn unknown_outcome(cause: lance::Error) -> lance::Error {
    internal(format!("the change {MAY_HAVE_BEEN_APPLIED}: {}", Error::from(cause)))
}

#[derive(Clone)]
pub struct Client {
    pub lance: Arc<dyn LanceNamespace>,
    /// Absent for calls that have time limits and retries of their own.
    patience: Option<Patience>,
}

impl Client {
    /// One of the clients that Lance has.
    pub async fn connect(kind: &str, properties: Properties, patience: Option<Patience>) -> Result<Self> {
        let session = Arc::new(Session::new(CACHE_BYTES, CACHE_BYTES, storage::catalog_stores()));
        Ok(Self {
            lance: ConnectBuilder::new(kind).properties(properties).session(session).connect().await?,
            patience,
        })
    }

    async fn in_time<T>(
        &self,
        length: Length,
        call: impl Future<Output = lance::Result<T>>,
    ) -> lance::Result<T> {
        let Some(Patience { timeout, .. }) = self.patience else { return call.await };
        let limit = if length == Length::Long { LONG * timeout } else { timeout };
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            Err(internal(format!(
                "{NO_ANSWER} in {limit:?}; if it needs longer, raise its rest.timeout_seconds"
            )))
        })
    }

    /// Waits before the next try, if there may be one after `failures`.
    async fn pause(&self, failures: u32) -> bool {
        let again = self.patience.is_some_and(|patience| failures <= patience.retries);
        if again {
            tokio::time::sleep((FIRST_PAUSE * 2u32.pow(failures.min(8) - 1)).min(LONGEST_PAUSE)).await;
        }
        again
    }

    /// A call that does no harm if it is carried out twice.
    pub async fn ask<T, F>(&self, length: Length, call: impl Fn() -> F) -> lance::Result<T>
    where
        F: Future<Output = lance::Result<T>>,
    {
        let mut failures = 0;
        loop {
            let outcome = self.in_time(length, call()).await;
            failures += 1;
            let may_pass = match outcome.as_ref().err().and_then(hitch) {
                None => false,
                Some(Hitch::Refused | Hitch::Lost) => true,
                Some(Hitch::Failed) => length == Length::Short,
                Some(Hitch::Unanswered) => length == Length::Short && failures == 1,
            };
            if !may_pass || !self.pause(failures).await {
                return outcome;
            }
        }
    }

    /// A call that is repeated only when it is known not to have been carried out. `is_done` looks.
    pub async fn change<T, F, D>(
        &self,
        length: Length,
        call: impl Fn() -> F,
        is_done: impl Fn() -> D,
    ) -> Result<()>
    where
        F: Future<Output = lance::Result<T>>,
        D: Future<Output = Result<bool>>,
    {
        let mut failures = 0;
        loop {
            let Err(error) = self.in_time(length, call()).await else { return Ok(()) };
            failures += 1;
            let Some(hitch) = hitch(&error).filter(|_| self.patience.is_some()) else {
                return Err(error.into());
            };
            let again = hitch != Hitch::Unanswered && self.pause(failures).await;
            if hitch != Hitch::Refused {
                match is_done().await {
                    // A catalog that failed may have done half, such as a purge that left the files.
                    Ok(true) if hitch != Hitch::Failed => return Ok(()),
                    Ok(false) if hitch != Hitch::Unanswered => {}
                    _ => return Err(unknown_outcome(error).into()),
                }
            }
            if !again {
                return Err(error.into());
            }
        }
    }

    /// A repeated commit would meet itself as a rival, so it is sent again only while its version is free.
    pub async fn create_table_version(
        &self,
        request: CreateTableVersionRequest,
    ) -> lance::Result<CreateTableVersionResponse> {
        let mut failures = 0;
        loop {
            let outcome = self.in_time(Length::Short, self.lance.create_table_version(request.clone())).await;
            let Some(hitch) = outcome.as_ref().err().and_then(hitch).filter(|_| self.patience.is_some())
            else {
                return outcome;
            };
            failures += 1;
            let again = hitch != Hitch::Unanswered && self.pause(failures).await;
            let latest = ListTableVersionsRequest {
                id: request.id.clone(),
                branch: request.branch.clone(),
                descending: Some(true),
                limit: Some(1),
                ..Default::default()
            };
            let is_free =
                |list: ListTableVersionsResponse| list.versions.iter().all(|it| it.version < request.version);
            let list = || self.ask(Length::Short, || self.lance.list_table_versions(latest.clone()));
            let undone =
                hitch == Hitch::Refused || hitch != Hitch::Unanswered && list().await.is_ok_and(is_free);
            match (undone, again) {
                (true, true) => {}
                (true, false) => return outcome,
                (false, _) => return outcome.map_err(unknown_outcome),
            }
        }
    }
}
