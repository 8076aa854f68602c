//! Listing, describing, making and dropping namespaces.

use std::collections::BTreeMap;

use futures::FutureExt;
use futures::future::BoxFuture;
use lance_namespace::models::{CreateNamespaceRequest, DropNamespaceRequest};
use tokio::sync::Mutex;

use super::names::{Object, check_name, stored};
use super::retries::Length;
use super::site::DEFAULT;
use super::{Catalog, connect, drop_table};
use crate::base::error::{Kind, required};
use crate::proto::{CreateNamespace, Drop, Name, Names, Properties};
use crate::table::storage;
use crate::{Error, Result};

fn no_namespace(parts: &[String]) -> Error {
    let name = parts.join(".");
    Error::new(Kind::NoNamespace, format!("there is no namespace {name}; make it with CREATE NAMESPACE"))
}

/// A namespace's name as the catalog spells it, and its properties.
pub(super) async fn find(catalog: &(impl Catalog + ?Sized), name: &Name) -> Result<(Name, Properties)> {
    let site = catalog.site();
    if site.is_root(&name.parts) {
        return Ok((name.clone(), Properties::default()));
    }
    if check_name(&name.parts).is_err() {
        return Err(no_namespace(&name.parts));
    }
    if let Some(found) = catalog.namespace(&site.id(&name.parts)).await? {
        return Ok((name.clone(), found));
    }
    let stored = stored(catalog, name, Object::Namespace).await?;
    let found =
        if stored.parts == name.parts { None } else { catalog.namespace(&site.id(&stored.parts)).await? };
    Ok((stored, found.ok_or_else(|| no_namespace(&name.parts))?))
}

pub async fn list_namespaces(name: Name) -> Result<Names> {
    let catalog = connect(&name).await?;
    let names = match catalog.site().single_level {
        true => name.parts.is_empty().then(|| DEFAULT.to_string()).into_iter().collect(),
        false => catalog.list(&name, Object::Namespace).await?,
    };
    Ok(Names { names })
}

pub async fn list_tables(name: Name) -> Result<Names> {
    Ok(Names { names: connect(&name).await?.list(&name, Object::Table).await? })
}

pub async fn describe_namespace(name: Name) -> Result<Properties> {
    Ok(find(&*connect(&name).await?, &name).await?.1)
}

/// Refuses what a catalog would only store, although Spark's user expects it to act.
fn check_namespace_property(key: &str, value: &str) -> Result<()> {
    match key {
        "collation" if !value.eq_ignore_ascii_case("UTF8_BINARY") => {
            Err(Error::unsupported("Lance compares strings by their bytes; leave out the default collation"))
        }
        _ => storage::check_property(key),
    }
}

pub(super) async fn create_entry(
    catalog: &(impl Catalog + ?Sized),
    id: &[String],
    properties: BTreeMap<String, String>,
) -> Result<()> {
    if properties.contains_key("location") {
        return Err(Error::unsupported(
            "a namespace has no location, as the catalog places its tables; give a table its own, or use a catalog with another root",
        ));
    }
    let (client, properties) = (catalog.client()?, Some(properties.into_iter().collect()));
    let request = CreateNamespaceRequest { id: Some(id.to_vec()), properties, ..Default::default() };
    let exists = || async { Ok(catalog.namespace(id).await?.is_some()) };
    client.retries.change(Length::Short, || client.lance.create_namespace(request.clone()), exists).await
}

pub(super) async fn drop_entry(catalog: &(impl Catalog + ?Sized), id: &[String]) -> Result<()> {
    let (client, request) =
        (catalog.client()?, DropNamespaceRequest { id: Some(id.to_vec()), ..Default::default() });
    let is_gone = || async { Ok(catalog.namespace(id).await?.is_none()) };
    client.retries.change(Length::Short, || client.lance.drop_namespace(request.clone()), is_gone).await
}

pub async fn create_namespace(request: CreateNamespace) -> Result<()> {
    /// Two spellings of one name would otherwise both find it free.
    static CREATING: Mutex<()> = Mutex::const_new(());
    let name = required(request.name)?;
    let catalog = connect(&name).await?;
    if catalog.site().single_level {
        return Err(Error::unsupported(
            "this catalog has only the namespace 'default', because single_level_ns is on",
        ));
    }
    check_name(&name.parts)?;
    request.properties.iter().try_for_each(|(key, value)| check_namespace_property(key, value))?;
    let _turn = CREATING.lock().await;
    let parts = stored(&*catalog, &name, Object::Namespace).await?.parts;
    let id = catalog.site().id(&parts);
    let exists = || async { Result::Ok(catalog.namespace(&id).await?.is_some()) };
    match catalog.create_namespace(&id, request.properties).await {
        Err(error) if matches!(error.kind, Kind::Conflict | Kind::NamespaceExists) => match exists().await? {
            true => Err(Error::new(Kind::NamespaceExists, error)),
            false => Err(Error::conflict(format!("a table has this name, or the catalog is busy: {error}"))),
        },
        Err(error) if error.kind == Kind::NoNamespace => {
            Err(no_namespace(&parts[..parts.len().saturating_sub(1)]))
        }
        made => made,
    }
}

pub fn drop_namespace(request: Drop) -> BoxFuture<'static, Result<()>> {
    async move {
        let name = required(request.name)?;
        let catalog = connect(&name).await?;
        let (name, _) = find(&*catalog, &name).await?;
        let id = catalog.site().id(&name.parts);
        if catalog.site().is_root(&name.parts) {
            return Err(Error::invalid("this namespace is the catalog's root, which stays; drop its tables"));
        }
        let child =
            |child: String| Some(Name { parts: [name.parts.clone(), vec![child]].concat(), ..name.clone() });
        if request.thorough {
            let mut within = vec![id.clone()];
            while let Some(id) = within.pop() {
                catalog.require_droppable(&id).await?;
                let inner = catalog.names(&id, Object::Namespace, true).await?;
                within.extend(inner.into_iter().map(|inner| [id.clone(), vec![inner]].concat()));
            }
            for table in catalog.names(&id, Object::Table, true).await? {
                drop_table(Drop { name: child(table), thorough: false }).await?;
            }
            for inner in catalog.names(&id, Object::Namespace, true).await? {
                drop_namespace(Drop { name: child(inner), thorough: true }).await?;
            }
        }
        match catalog.drop_namespace(&id).await {
            // Only its tables made it one, or a rival has dropped it.
            Err(error) if error.kind == Kind::NoNamespace => match catalog.namespace(&id).await?.is_none() {
                true => Ok(()),
                false => Err(Error::new(Kind::NamespaceNotEmpty, "the namespace holds tables")),
            },
            dropped => dropped,
        }
    }
    .boxed()
}
