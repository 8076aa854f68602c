//! The names that a catalog holds, and the one that a name in another letter case means.

use lance_namespace::models::{ListNamespacesRequest, ListTablesRequest};

use super::all_pages;
use super::client::{Client, Hitch, Length, hitch};
use crate::base::error::Kind;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Object {
    Namespace,
    /// A table, or the entry of one that has no version yet.
    Table,
}

impl Client {
    /// From a server. It is asked to leave out tables with no version, unless `declared_too`.
    async fn page(
        &self,
        parent: &[String],
        object: Object,
        declared_too: bool,
        page_token: Option<String>,
    ) -> lance::Result<(Vec<String>, Option<String>)> {
        let id = Some(parent.to_vec());
        if object == Object::Namespace {
            let request = ListNamespacesRequest { id, page_token, ..Default::default() };
            let page = self.ask(Length::Short, || self.lance.list_namespaces(request.clone())).await?;
            return Ok((page.namespaces, page.page_token));
        }
        let include_declared = Some(declared_too);
        let request = ListTablesRequest { id, page_token, include_declared, ..Default::default() };
        let page = self.ask(Length::Short, || self.lance.list_tables(request.clone())).await?;
        Ok((page.tables, page.page_token))
    }

    pub async fn names(&self, parent: &[String], object: Object, declared_too: bool) -> Result<Vec<String>> {
        if let Some(directory) = &self.directory {
            return directory.names(parent, object, declared_too, |_| true).await;
        }
        let page = |token| async move { Ok(self.page(parent, object, declared_too, token).await?) };
        Ok(all_pages(page).await?.names)
    }

    /// Whether the server says that it has no namespaces.
    pub async fn is_flat(&self, parent: &[String]) -> Result<bool> {
        match self.page(parent, Object::Namespace, false, None).await {
            Err(error) if hitch(&error).is_some_and(|hitch| hitch != Hitch::Failed) => Err(error.into()),
            listing => Ok(listing.is_err_and(|error| Kind::of(&error) == Kind::Unsupported)),
        }
    }

    async fn spellings(&self, parent: &[String], typed: &str, object: Object) -> Result<Vec<String>> {
        let folded = typed.to_lowercase();
        let fits = |name: &str| name.to_lowercase() == folded;
        if let Some(directory) = &self.directory {
            return directory.names(parent, object, true, fits).await;
        }
        let page = |token| async move {
            match self.page(parent, object, true, token).await {
                // A user may have the right to a table, and none to list its namespace.
                Err(error) if hitch(&error).is_none() => Ok((Vec::new(), None)),
                page => Ok(page?),
            }
        };
        Ok(all_pages(page).await?.names.into_iter().filter(|name| fits(name)).collect())
    }

    /// `id` with each part as the catalog spells it. A part that it lacks stays as it was typed.
    pub async fn stored_id(&self, id: &[String], object: Object) -> Result<Vec<String>> {
        let mut stored = id.to_vec();
        for level in (self.fixed_parts..id.len()).filter(|_| !self.case_sensitive) {
            let object = if level + 1 == id.len() { object } else { Object::Namespace };
            match &self.spellings(&stored[..level], &id[level], object).await?[..] {
                spellings if spellings.is_empty() || spellings.contains(&id[level]) => {}
                [only] => stored[level] = only.clone(),
                twins => {
                    return Err(Error::invalid(format!(
                        "the name '{}' is ambiguous; type it as one of {}",
                        id[level],
                        twins.join(", ")
                    )));
                }
            }
        }
        Ok(stored)
    }
}
