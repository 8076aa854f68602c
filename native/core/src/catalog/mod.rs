//! Catalogs: names to tables, through Lance's namespace crates or by path.

mod client;
mod declare;
mod directory;
mod dropped;
mod load;
mod names;
mod namespace;
mod options;
mod origins;
mod resolve;
mod server;
mod tables;
mod unreachable;

use futures::FutureExt;
use futures::future::BoxFuture;
use lance_namespace::models::{CreateNamespaceRequest, DescribeNamespaceRequest, DropNamespaceRequest};
use tokio::sync::{Mutex, MutexGuard};

use self::client::Length;
pub use self::declare::{declare, undeclare};
pub use self::load::load_table;
use self::names::Object;
use self::namespace::DEFAULT;
pub use self::namespace::Namespace;
pub use self::origins::Origins;
pub use self::resolve::{as_pinned, own_options, require_named, require_same_place, resolve, resolve_read};
pub use self::server::{Server, measures};
pub use self::tables::{drop_table, locate, path_of, rename_table};
pub use self::unreachable::{indexed_columns, refresh};
use crate::base::cache::Key;
use crate::base::error::{Kind, required};
use crate::proto::{CreateNamespace, Drop, Name, Names, Properties};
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

/// This process makes and drops a table's name one statement at a time, in whatever letter case.
async fn turn(parts: &[String]) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 64] = [const { Mutex::const_new(()) }; 64];
    TURNS[Key::of(parts.last().map(|name| name.to_lowercase())).0 as usize % TURNS.len()].lock().await
}

fn no_namespace(parts: &[String]) -> Error {
    let name = parts.join(".");
    Error::new(Kind::NoNamespace, format!("there is no namespace {name}; make it with CREATE NAMESPACE"))
}

/// The properties of exactly this namespace, if it is there.
async fn properties(namespace: &Namespace, parts: &[String]) -> Result<Option<Properties>> {
    let (client, id) = (namespace.connection()?, namespace.id(parts));
    let request = DescribeNamespaceRequest { id: Some(id.clone()), ..Default::default() };
    match client.ask(Length::Short, || client.lance.describe_namespace(request.clone())).await {
        Ok(found) => Ok(Some(Properties { entries: found.properties.into_iter().flatten().collect() })),
        Err(error) if Kind::of(&error) != Kind::NoNamespace => Err(error.into()),
        Err(_) => {
            let (Some(directory), Some((last, parent))) = (&client.directory, id.split_last()) else {
                return Ok(None);
            };
            let implied = directory.names(parent, Object::Namespace, true, |name| name == last).await?;
            Ok(implied.first().map(|_| Properties::default()))
        }
    }
}

/// A namespace's name as the catalog spells it, and its properties.
async fn find_namespace(namespace: &Namespace, name: &Name) -> Result<(Name, Properties)> {
    if namespace.id(&name.parts) == namespace.id(&[]) {
        return Ok((name.clone(), Properties::default()));
    }
    if namespace.is_paths_only() {
        return Err(Error::new(Kind::NoNamespace, "a catalog without 'impl' has no namespaces"));
    }
    if namespace.check_name(&name.parts).is_err() {
        return Err(no_namespace(&name.parts));
    }
    if let Some(found) = properties(namespace, &name.parts).await? {
        return Ok((name.clone(), found));
    }
    let stored = namespace.stored(name, Object::Namespace).await?;
    let found = if stored.parts == name.parts { None } else { properties(namespace, &stored.parts).await? };
    Ok((stored, found.ok_or_else(|| no_namespace(&name.parts))?))
}

/// For a new table. A directory catalog makes `default` when it is first needed.
async fn require_namespace(namespace: &Namespace, name: Name) -> Result<()> {
    let is_default = matches!(&name.parts[..], [only] if only.eq_ignore_ascii_case(DEFAULT));
    match find_namespace(namespace, &name).await {
        Err(error) if error.kind == Kind::NoNamespace && namespace.is_directory() && is_default => {
            match create_namespace(CreateNamespace { name: Some(name), ..Default::default() }).await {
                Err(error) if error.kind == Kind::NamespaceExists => Ok(()),
                made => made,
            }
        }
        found => found.map(drop),
    }
}

async fn list(name: Name, object: Object) -> Result<Names> {
    let namespace = Namespace::connect(&name).await?;
    if namespace.is_paths_only() || namespace.single_level && object == Object::Namespace {
        let shows_default = object == Object::Namespace && namespace.single_level && name.parts.is_empty();
        return Ok(Names { names: shows_default.then(|| DEFAULT.to_string()).into_iter().collect() });
    }
    let (name, _) = find_namespace(&namespace, &name).await?;
    Ok(Names { names: namespace.connection()?.names(&namespace.id(&name.parts), object, false).await? })
}

pub async fn list_namespaces(name: Name) -> Result<Names> {
    list(name, Object::Namespace).await
}

pub async fn list_tables(name: Name) -> Result<Names> {
    list(name, Object::Table).await
}

pub async fn describe_namespace(name: Name) -> Result<Properties> {
    Ok(find_namespace(&*Namespace::connect(&name).await?, &name).await?.1)
}

/// Refuses what a catalog would only store, although Spark's user expects it to act.
fn check_namespace_property(key: &str, value: &str) -> Result<()> {
    match key {
        "location" => Err(Error::unsupported(
            "a namespace has no location, as the catalog places its tables; give a table its own, or use a catalog with another root",
        )),
        "collation" if !value.eq_ignore_ascii_case("UTF8_BINARY") => {
            Err(Error::unsupported("Lance compares strings by their bytes; leave out the default collation"))
        }
        _ => Namespace::check_property(key),
    }
}

pub async fn create_namespace(request: CreateNamespace) -> Result<()> {
    /// Two spellings of one name would otherwise both find it free.
    static CREATING: Mutex<()> = Mutex::const_new(());
    let name = required(request.name)?;
    let namespace = Namespace::connect(&name).await?;
    if namespace.single_level {
        return Err(Error::unsupported(
            "this catalog has only the namespace 'default', because single_level_ns is on",
        ));
    }
    namespace.check_name(&name.parts)?;
    request.properties.iter().try_for_each(|(key, value)| check_namespace_property(key, value))?;
    let _turn = CREATING.lock().await;
    let parts = namespace.stored(&name, Object::Namespace).await?.parts;
    let (client, id) = (namespace.connection()?, Some(namespace.id(&parts)));
    let request = CreateNamespaceRequest {
        id,
        properties: Some(request.properties.into_iter().collect()),
        ..Default::default()
    };
    let exists = || async { Ok(properties(&namespace, &parts).await?.is_some()) };
    match client.change(Length::Short, || client.lance.create_namespace(request.clone()), exists).await {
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
        let namespace = Namespace::connect(&name).await?;
        let (name, _) = find_namespace(&namespace, &name).await?;
        let (client, id) = (namespace.connection()?, namespace.id(&name.parts));
        if id == namespace.id(&[]) {
            return Err(Error::invalid("this namespace is the catalog's root, which stays; drop its tables"));
        }
        let child =
            |child: String| Some(Name { parts: [name.parts.clone(), vec![child]].concat(), ..name.clone() });
        if request.thorough {
            for table in client.names(&id, Object::Table, true).await? {
                drop_table(Drop { name: child(table), thorough: false }).await?;
            }
            for inner in client.names(&id, Object::Namespace, true).await? {
                drop_namespace(Drop { name: child(inner), thorough: true }).await?;
            }
        }
        let call = || {
            client.lance.drop_namespace(DropNamespaceRequest { id: Some(id.clone()), ..Default::default() })
        };
        let is_gone = || async { Ok(properties(&namespace, &name.parts).await?.is_none()) };
        match client.change(Length::Short, call, is_gone).await {
            // Only its tables made it one, or a rival has dropped it.
            Err(error) if error.kind == Kind::NoNamespace => match is_gone().await? {
                true => Ok(()),
                false => Err(Error::new(Kind::NamespaceNotEmpty, "the namespace holds tables")),
            },
            dropped => dropped,
        }
    }
    .boxed()
}
