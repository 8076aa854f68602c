//! What searches and commits ask of a table's catalog, in the form that Lance takes.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use lance_namespace::LanceNamespace;
use lance_namespace::models::*;

use super::Catalog;
use super::client::Client;
use super::names::{Object, stored_id};
use super::retries::Length;
use crate::Result;
use crate::base::error::Kind;

pub struct TableCalls {
    catalog: Arc<dyn Catalog>,
    client: Client,
}

/// Lance's client would print the headers.
impl fmt::Debug for TableCalls {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a catalog")
    }
}

impl TableCalls {
    pub fn of(catalog: &Arc<dyn Catalog>) -> Result<Self> {
        Ok(Self { catalog: catalog.clone(), client: catalog.client()?.clone() })
    }

    /// A question about a table whose name may have been typed in another letter case.
    async fn about_table<T, F>(
        &self,
        length: Length,
        id: &Option<Vec<String>>,
        call: impl Fn(Option<Vec<String>>) -> F,
    ) -> lance::Result<T>
    where
        F: Future<Output = lance::Result<T>>,
    {
        let error = match self.client.retries.ask(length, || call(id.clone())).await {
            Err(error) if matches!(Kind::of(&error), Kind::NoTable | Kind::NoNamespace) => error,
            outcome => return outcome,
        };
        match stored_id(&*self.catalog, id.as_deref().unwrap_or_default(), Object::Table).await.ok() {
            stored if stored.is_some() && stored != *id => {
                self.client.retries.ask(length, || call(stored.clone())).await
            }
            _ => Err(error),
        }
    }
}

#[async_trait]
impl LanceNamespace for TableCalls {
    fn namespace_id(&self) -> String {
        self.client.lance.namespace_id()
    }

    async fn describe_table(&self, request: DescribeTableRequest) -> lance::Result<DescribeTableResponse> {
        let call = |id| self.client.lance.describe_table(DescribeTableRequest { id, ..request.clone() });
        self.about_table(Length::Short, &request.id, call).await
    }

    async fn query_table(&self, request: QueryTableRequest) -> lance::Result<Bytes> {
        let call = |id| self.client.lance.query_table(QueryTableRequest { id, ..request.clone() });
        self.about_table(Length::Long, &request.id, call).await
    }

    async fn count_table_rows(&self, request: CountTableRowsRequest) -> lance::Result<i64> {
        let call = |id| self.client.lance.count_table_rows(CountTableRowsRequest { id, ..request.clone() });
        self.about_table(Length::Long, &request.id, call).await
    }

    async fn list_table_indices(
        &self,
        request: ListTableIndicesRequest,
    ) -> lance::Result<ListTableIndicesResponse> {
        let call =
            |id| self.client.lance.list_table_indices(ListTableIndicesRequest { id, ..request.clone() });
        self.about_table(Length::Short, &request.id, call).await
    }

    async fn get_table_tag_version(
        &self,
        request: GetTableTagVersionRequest,
    ) -> lance::Result<GetTableTagVersionResponse> {
        let call =
            |id| self.client.lance.get_table_tag_version(GetTableTagVersionRequest { id, ..request.clone() });
        self.about_table(Length::Short, &request.id, call).await
    }

    async fn list_table_versions(
        &self,
        request: ListTableVersionsRequest,
    ) -> lance::Result<ListTableVersionsResponse> {
        self.client
            .retries
            .ask(Length::Short, || self.client.lance.list_table_versions(request.clone()))
            .await
    }

    async fn describe_table_version(
        &self,
        request: DescribeTableVersionRequest,
    ) -> lance::Result<DescribeTableVersionResponse> {
        self.client
            .retries
            .ask(Length::Short, || self.client.lance.describe_table_version(request.clone()))
            .await
    }

    async fn create_table_version(
        &self,
        request: CreateTableVersionRequest,
    ) -> lance::Result<CreateTableVersionResponse> {
        self.client.create_table_version(request).await
    }
}
