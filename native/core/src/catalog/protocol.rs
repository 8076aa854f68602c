//! The calls of Lance's namespace protocol that more than one statement makes.

use lance_namespace::models::{
    DeclareTableRequest, DeclareTableResponse, DescribeNamespaceRequest, DescribeTableRequest,
    DescribeTableResponse, ListNamespacesRequest, ListTablesRequest,
};

use super::client::Client;
use super::names::Object;
use super::retries::{Length, hitch};
use crate::Result;
use crate::base::error::Kind;
use crate::proto::Properties;

/// Collects a listing, page by page.
pub async fn all_pages<T, F>(page: impl Fn(Option<String>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<(Vec<T>, Option<String>)>>,
{
    let mut names = Vec::new();
    let mut token = None;
    loop {
        let (more, next) = page(token.clone()).await?;
        names.extend(more);
        let next = next.filter(|next| !next.is_empty());
        if next.is_none() || next == token {
            return Ok(names);
        }
        token = next;
    }
}

impl Client {
    /// The server is asked to leave out tables with no version, unless `declared_too`.
    pub async fn page(
        &self,
        parent: &[String],
        object: Object,
        declared_too: bool,
        page_token: Option<String>,
    ) -> lance::Result<(Vec<String>, Option<String>)> {
        let id = Some(parent.to_vec());
        if object == Object::Namespace {
            let request = ListNamespacesRequest { id, page_token, ..Default::default() };
            let page =
                self.retries.ask(Length::Short, || self.lance.list_namespaces(request.clone())).await?;
            return Ok((page.namespaces, page.page_token));
        }
        let include_declared = Some(declared_too);
        let request = ListTablesRequest { id, page_token, include_declared, ..Default::default() };
        let page = self.retries.ask(Length::Short, || self.lance.list_tables(request.clone())).await?;
        Ok((page.tables, page.page_token))
    }

    pub async fn names(&self, parent: &[String], object: Object, declared_too: bool) -> Result<Vec<String>> {
        all_pages(|token| async move { Ok(self.page(parent, object, declared_too, token).await?) }).await
    }

    pub async fn spellings(&self, parent: &[String], folded: &str, object: Object) -> Result<Vec<String>> {
        let page = |token| async move {
            match self.page(parent, object, true, token).await {
                // A user may have the right to a table, and none to list its namespace.
                Err(error) if hitch(&error).is_none() => Ok((Vec::new(), None)),
                page => Ok(page?),
            }
        };
        Ok(all_pages(page).await?.into_iter().filter(|name| name.to_lowercase() == folded).collect())
    }

    pub async fn describe_namespace(&self, id: &[String]) -> Result<Option<Properties>> {
        let request = DescribeNamespaceRequest { id: Some(id.to_vec()), ..Default::default() };
        match self.retries.ask(Length::Short, || self.lance.describe_namespace(request.clone())).await {
            Ok(found) => Ok(Some(Properties { entries: found.properties.into_iter().flatten().collect() })),
            Err(error) if Kind::of(&error) == Kind::NoNamespace => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn describe_table(&self, id: Vec<String>) -> Result<DescribeTableResponse> {
        let request =
            DescribeTableRequest { id: Some(id), vend_credentials: Some(true), ..Default::default() };
        Ok(self.retries.ask(Length::Short, || self.lance.describe_table(request.clone())).await?)
    }

    /// A second request finds the entry of the first, and shares it.
    pub async fn declare_table(&self, id: Vec<String>) -> Result<DeclareTableResponse> {
        let request =
            DeclareTableRequest { id: Some(id), vend_credentials: Some(true), ..Default::default() };
        Ok(self.retries.ask(Length::Short, || self.lance.declare_table(request.clone())).await?)
    }
}
