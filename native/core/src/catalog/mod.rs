//! Catalogs: names to tables, through Lance's namespace crates or by path.

mod namespace;
mod tables;

use std::collections::HashSet;

use futures::FutureExt;
use futures::future::BoxFuture;
use lance_namespace::models::{
    CreateNamespaceRequest, DescribeNamespaceRequest, DropNamespaceRequest, ListNamespacesRequest,
    ListTablesRequest,
};

pub use self::namespace::Namespace;
pub use self::tables::{declare, drop_table, load_table, locate, path_of, rename_table, undeclare};
use crate::error::{Kind, required};
use crate::proto::{CreateNamespace, Drop, LoadTable, Name, Names, Properties};
use crate::{Error, Result};

/// Collects a listing, page by page.
pub async fn all_pages<F>(page: impl Fn(Option<String>) -> F) -> Result<Names>
where
    F: Future<Output = Result<(Vec<String>, Option<String>)>>,
{
    let mut names = Vec::new();
    let mut token = None;
    loop {
        let (more, next) = page(token.clone()).await?;
        names.extend(more);
        let next = next.filter(|next| !next.is_empty());
        if next.is_none() || next == token {
            return Ok(Names { names });
        }
        token = next;
    }
}

pub async fn list_namespaces(name: Name) -> Result<Names> {
    let namespace = Namespace::connect(&name).await?;
    if namespace.single_level || namespace.is_paths_only() {
        let names = (namespace.single_level && name.parts.is_empty()).then(|| namespace::DEFAULT.to_string());
        return Ok(Names { names: names.into_iter().collect() });
    }
    describe_namespace(name.clone()).await?;
    let id = &namespace.id(&name.parts);
    let client = namespace.client()?;
    all_pages(|page_token| async move {
        let page = client
            .list_namespaces(ListNamespacesRequest { id: Some(id.clone()), page_token, ..Default::default() })
            .await?;
        Ok((page.namespaces, page.page_token))
    })
    .await
}

pub async fn list_tables(name: Name) -> Result<Names> {
    let namespace = Namespace::connect(&name).await?;
    if namespace.is_paths_only() {
        return Ok(Names::default());
    }
    describe_namespace(name.clone()).await?;
    let id = &namespace.id(&name.parts);
    let client = namespace.client()?;
    let list = |declared_too: bool| {
        all_pages(move |page_token| async move {
            let request = ListTablesRequest {
                id: Some(id.clone()),
                page_token,
                include_declared: Some(declared_too),
                ..Default::default()
            };
            let page = client.list_tables(request).await?;
            Ok((page.tables, page.page_token))
        })
    };
    let mut tables = list(false).await?;
    if namespace.is_directory {
        // Lance takes a table in a nested folder for one that was declared and never written.
        let written: HashSet<_> = tables.names.iter().cloned().collect();
        for table in list(true).await?.names.into_iter().filter(|table| !written.contains(table)) {
            let full = Name { parts: [name.parts.clone(), vec![table.clone()]].concat(), ..name.clone() };
            if load_table(LoadTable { name: Some(full), ..LoadTable::default() }).await.is_ok() {
                tables.names.push(table);
            }
        }
    }
    Ok(tables)
}

pub async fn describe_namespace(name: Name) -> Result<Properties> {
    let namespace = Namespace::connect(&name).await?;
    if namespace.id(&name.parts) == namespace.id(&[]) {
        return Ok(Properties::default());
    }
    if namespace.is_paths_only() {
        return Err(Error::new(Kind::NoNamespace, "a catalog without 'impl' has no namespaces"));
    }
    let request = DescribeNamespaceRequest { id: Some(namespace.id(&name.parts)), ..Default::default() };
    let described = namespace.client()?.describe_namespace(request).await?;
    Ok(Properties { entries: described.properties.unwrap_or_default().into_iter().collect() })
}

pub async fn create_namespace(request: CreateNamespace) -> Result<()> {
    let name = required(request.name)?;
    let namespace = Namespace::connect(&name).await?;
    if namespace.single_level {
        return Err(Error::unsupported(
            "this catalog has only the namespace 'default', because single_level_ns is on",
        ));
    }
    namespace.check_name(&name.parts)?;
    let properties = Some(request.properties.into_iter().collect());
    let request =
        CreateNamespaceRequest { id: Some(namespace.id(&name.parts)), properties, ..Default::default() };
    namespace.client()?.create_namespace(request).await?;
    Ok(())
}

pub fn drop_namespace(request: Drop) -> BoxFuture<'static, Result<()>> {
    async move {
        let name = required(request.name)?;
        if request.thorough {
            let child = |child: String| {
                Some(Name { parts: [name.parts.clone(), vec![child]].concat(), ..name.clone() })
            };
            for table in list_tables(name.clone()).await?.names {
                drop_table(Drop { name: child(table), thorough: false }).await?;
            }
            for inner in list_namespaces(name.clone()).await?.names {
                drop_namespace(Drop { name: child(inner), thorough: true }).await?;
            }
        }
        let namespace = Namespace::connect(&name).await?;
        let request = DropNamespaceRequest { id: Some(namespace.id(&name.parts)), ..Default::default() };
        namespace.client()?.drop_namespace(request).await?;
        Ok(())
    }
    .boxed()
}
