//! Lance's client of a catalog, with the time limits and retries that it lacks.

use std::sync::Arc;

use lance::session::Session;
use lance_namespace::LanceNamespace;
use lance_namespace::models::{
    CreateTableVersionRequest, CreateTableVersionResponse, ListTableVersionsRequest,
    ListTableVersionsResponse,
};
use lance_namespace_impls::ConnectBuilder;

use super::options::Properties;
use super::retries::{Hitch, Length, Patience, Retries, hitch, unknown_outcome};
use crate::Result;
use crate::table::storage;

/// For the versions of the tables that a client opens itself.
pub const CACHE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Client {
    pub lance: Arc<dyn LanceNamespace>,
    pub retries: Retries,
}

impl Client {
    /// One of the clients that Lance has.
    pub async fn connect(kind: &str, properties: Properties, patience: Option<Patience>) -> Result<Self> {
        let session = Arc::new(Session::new(CACHE_BYTES, CACHE_BYTES, storage::catalog_stores()));
        Ok(Self {
            lance: ConnectBuilder::new(kind).properties(properties).session(session).connect().await?,
            retries: Retries(patience),
        })
    }

    /// A repeated commit would meet itself as a rival, so it is sent again only while its version is free.
    pub async fn create_table_version(
        &self,
        request: CreateTableVersionRequest,
    ) -> lance::Result<CreateTableVersionResponse> {
        let mut failures = 0;
        loop {
            let outcome =
                self.retries.in_time(Length::Short, self.lance.create_table_version(request.clone())).await;
            let Some(hitch) = outcome.as_ref().err().and_then(hitch).filter(|_| self.retries.0.is_some())
            else {
                return outcome;
            };
            failures += 1;
            let again = hitch != Hitch::Unanswered && self.retries.pause(failures).await;
            let latest = ListTableVersionsRequest {
                id: request.id.clone(),
                branch: request.branch.clone(),
                descending: Some(true),
                limit: Some(1),
                ..Default::default()
            };
            let is_free =
                |list: ListTableVersionsResponse| list.versions.iter().all(|it| it.version < request.version);
            let list = || self.retries.ask(Length::Short, || self.lance.list_table_versions(latest.clone()));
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
