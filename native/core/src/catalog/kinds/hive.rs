//! `impl = hive2` and `hive3`: a Hive metastore. The numbers are field ids of its Thrift interface.

use std::net::{TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::ready;
use lance_namespace::error::{ErrorCode, NamespaceError};
use thrift::protocol::TType;
use tokio::sync::Semaphore;
use url::Url;

use super::Connect;
use crate::base::cancel::blocking;
use crate::base::options::Options;
use crate::catalog::metastore::thrift::{Struct, Value, call};
use crate::catalog::metastore::{
    Answer, COMMENT, Common, Entry, LOCATION, Metastore, Page, Pairs, connected, hive_location, hive_marks,
    is_marked, trimmed,
};
use crate::catalog::retries::{lost, refused};
use crate::catalog::site::Site;
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 9083;
const EXTERNAL_TABLE: &str = "EXTERNAL_TABLE";

struct Hive {
    servers: Vec<(String, u16)>,
    /// From version 3, where a database is in a catalog.
    has_catalogs: bool,
    connections: Semaphore,
    connect_timeout: Duration,
    timeout: Duration,
}

pub fn take_2(options: &mut Options) -> Result<Connect> {
    take(options, false)
}

pub fn take_3(options: &mut Options) -> Result<Connect> {
    take(options, true)
}

fn take(options: &mut Options, has_catalogs: bool) -> Result<Connect> {
    let (common, uris) = (Common::take(options)?, trimmed(options, "hadoop.hive.metastore.uris"));
    let uris = match (uris, trimmed(options, "uri")) {
        (Some(_), Some(_)) => {
            return Err(options.error("give 'uri' or 'hadoop.hive.metastore.uris', not both"));
        }
        (one, other) => one.or(other),
    };
    let connections = Semaphore::new(options.number("client.pool-size", 1..=1000)?.unwrap_or(3));
    let uses_sasl = options.flag("hadoop.hive.metastore.sasl.enabled")?;
    let connect = move |site: Site| {
        let setting = |name: &str| site.catalog.hadoop.get(name).map(|value| value.trim());
        if uses_sasl.unwrap_or(setting("hive.metastore.sasl.enabled") == Some("true")) {
            return Err(Error::unsupported(
                "a metastore with Kerberos is reached through io.lancet.spark.LancetSessionCatalog",
            ));
        }
        let uris = uris.as_deref().or(setting("hive.metastore.uris")).unwrap_or_default();
        let server = |uri: &str| {
            let uri = Url::parse(uri.trim()).ok().filter(|uri| uri.scheme() == "thrift")?;
            Some((uri.host_str()?.trim_matches(['[', ']']).to_string(), uri.port().unwrap_or(DEFAULT_PORT)))
        };
        let servers = uris.split(',').map(server).collect::<Option<_>>().ok_or_else(|| {
            Error::invalid("set its option 'uri' to an address such as thrift://metastore.example.com:9083")
        })?;
        let (connect_timeout, timeout) = (common.connect_timeout, common.patience.timeout);
        Ok(connected(site, Hive { servers, has_catalogs, connections, connect_timeout, timeout }, common))
    };
    Ok(Box::new(move |site, _| ready(connect(site)).boxed()))
}

fn user() -> String {
    std::env::var("HADOOP_USER_NAME").or(std::env::var("USER")).unwrap_or_default()
}

fn fields() -> Struct {
    Struct::default()
}

impl Hive {
    /// `exceptions` are what the method's own mean, by their field ids.
    async fn call(
        &self,
        method: &'static str,
        arguments: Struct,
        exceptions: &[(i16, ErrorCode)],
    ) -> Answer<Struct> {
        let (_turn, servers) = (self.connections.acquire().await, self.servers.clone());
        let (connect_timeout, timeout) = (self.connect_timeout, self.timeout);
        let exchange = move || {
            let addresses = servers.iter().flat_map(|server| server.to_socket_addrs().into_iter().flatten());
            let socket = addresses
                .into_iter()
                .find_map(|address| TcpStream::connect_timeout(&address, connect_timeout).ok());
            let socket = socket.ok_or_else(|| {
                refused(format!("cannot connect to the metastore at {}:{}", servers[0].0, servers[0].1))
            })?;
            // The caller gives up first. This only frees the thread.
            socket.set_read_timeout(Some(2 * timeout)).and(socket.set_write_timeout(Some(2 * timeout)))?;
            let reply = || {
                // The metastore makes a new entry's folder, which must belong to the user.
                if method.starts_with("create") && !user().is_empty() {
                    call(
                        &socket,
                        "set_ugi",
                        fields()
                            .with(1, user().as_str())
                            .with(2, Value::List(TType::List, TType::String, Vec::new())),
                    )?;
                }
                call(&socket, method, arguments)
            };
            reply().map_err(|error| match error {
                thrift::Error::Application(error) => NamespaceError::Unsupported {
                    message: format!("{}; check whether 'impl' should be hive2 or hive3", error.message),
                }
                .into(),
                error => lost(format!("the metastore's {method}: {error:?}")),
            })
        };
        let reply = blocking(exchange).await.map_err(lost)??;
        let Some(id) = reply.0.keys().find(|id| **id != 0) else { return Ok(reply) };
        let message = format!("the metastore answered: {}", reply.child(*id).text(1).unwrap_or_default());
        let code =
            exceptions.iter().find(|(own, _)| own == id).map_or(ErrorCode::InvalidInput, |(_, code)| *code);
        Err(NamespaceError::from_code(code.as_u32(), message).into())
    }

    /// As a method's argument names it.
    fn database(&self, id: &[String]) -> Value {
        if self.has_catalogs { format!("@{}", id.join("#")) } else { id.concat() }.as_str().into()
    }

    /// Sets a struct's fields for its database and its catalog.
    fn placed(&self, own: Struct, id: &[String], database: i16, catalog: i16) -> Struct {
        id.iter()
            .rev()
            .zip([database, catalog])
            .fold(own, |own, (name, field)| own.with(field, name.as_str()))
    }

    async fn raw_table(&self, namespace: &[String], name: &str) -> Answer<Struct> {
        let missing = &[(2, ErrorCode::TableNotFound)];
        if !self.has_catalogs {
            return Ok(self
                .call("get_table", fields().with(1, self.database(namespace)).with(2, name), missing)
                .await?
                .child(0));
        }
        // It shows a transactional table only to a client that says it can read one.
        let capabilities = fields().with(1, Value::List(TType::List, TType::I32, vec![Value::Int(2)]));
        let request = self.placed(fields().with(2, name).with(3, capabilities), namespace, 1, 4);
        Ok(self.call("get_table_req", fields().with(1, request), missing).await?.child(0).child(1))
    }
}

#[async_trait]
impl Metastore for Hive {
    fn depth(&self) -> RangeInclusive<usize> {
        if self.has_catalogs { 2..=2 } else { 1..=1 }
    }

    fn folder(&self, namespace: &[String]) -> String {
        format!("{}.db", namespace.last().map(|name| name.to_lowercase()).unwrap_or_default())
    }

    async fn namespaces(&self, parent: &[String], _: Option<String>) -> Answer<Page<String>> {
        let names = match (self.has_catalogs, parent) {
            (false, _) => self.call("get_all_databases", fields(), &[]).await?.texts(0),
            (true, []) => self.call("get_catalogs", fields(), &[]).await?.child(0).texts(1),
            (true, [catalog, ..]) => self
                .call("get_databases", fields().with(1, format!("@{catalog}#").as_str()), &[])
                .await?
                .texts(0),
        };
        Ok((names, None))
    }

    async fn namespace(&self, id: &[String]) -> Answer<Pairs> {
        let missing = &[(1, ErrorCode::NamespaceNotFound)];
        if !self.depth().contains(&id.len()) {
            let request = fields().with(1, id.concat().as_str());
            return self.call("get_catalog", fields().with(1, request), missing).await.map(|_| Pairs::new());
        }
        let database =
            self.call("get_database", fields().with(1, self.database(id)), missing).await?.child(0);
        let own = [(COMMENT, 2), (LOCATION, 3), ("owner", 6)]
            .map(|(name, id)| Some((name.into(), database.text(id)?.into())));
        Ok(database.pairs(4).into_iter().chain(own.into_iter().flatten()).collect())
    }

    async fn create_namespace(&self, id: &[String], properties: &Pairs) -> Answer<()> {
        let (mut database, mut properties) = (self.placed(fields(), id, 1, 8), properties.clone());
        for (name, field) in [(COMMENT, 2), (LOCATION, 3), ("owner", 6)] {
            database.0.extend(properties.remove(name).map(|value| (field, value.as_str().into())));
        }
        let database = database.with(4, properties);
        self.call("create_database", fields().with(1, database), &[(1, ErrorCode::NamespaceAlreadyExists)])
            .await
            .map(drop)
    }

    async fn drop_namespace(&self, id: &[String]) -> Answer<()> {
        // Neither its files nor its tables.
        let arguments =
            fields().with(1, self.database(id)).with(2, Value::Bool(false)).with(3, Value::Bool(false));
        let exceptions = [(1, ErrorCode::NamespaceNotFound), (2, ErrorCode::NamespaceNotEmpty)];
        self.call("drop_database", arguments, &exceptions).await.map(drop)
    }

    async fn tables(&self, namespace: &[String], _: Option<String>) -> Answer<Page<(String, Option<bool>)>> {
        let names =
            self.call("get_all_tables", fields().with(1, self.database(namespace)), &[]).await?.texts(0);
        Ok((names.into_iter().map(|name| (name, None)).collect(), None))
    }

    async fn table(&self, namespace: &[String], name: &str) -> Answer<Entry> {
        let table = self.raw_table(namespace, name).await?;
        let (storage, is_lance) = (table.child(7), is_marked(&table.pairs(9)));
        Ok(Entry {
            is_lance,
            location: hive_location(storage.text(2), &storage.child(7).pairs(3)),
            ..Entry::default()
        })
    }

    /// The column and the formats are the placeholders that Spark gives a table that Hive cannot read.
    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()> {
        let structs = |values| Value::List(TType::List, TType::Struct, values);
        let serde = fields()
            .with(2, "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe")
            .with(3, Pairs::from([("path".into(), location.into())]));
        let storage = fields()
            .with(1, structs(vec![fields().with(1, "col").with(2, "array<string>").into()]))
            .with(2, location)
            .with(3, "org.apache.hadoop.mapred.SequenceFileInputFormat")
            .with(4, "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat")
            .with(6, Value::Int(-1))
            .with(7, serde)
            .with(10, Pairs::new());
        let table =
            fields().with(1, name).with(3, user().as_str()).with(7, storage).with(8, structs(Vec::new()));
        let table = self.placed(table, namespace, 2, 17).with(9, hive_marks()).with(12, EXTERNAL_TABLE);
        let exceptions = [(1, ErrorCode::TableAlreadyExists), (4, ErrorCode::NamespaceNotFound)];
        self.call("create_table", fields().with(1, table), &exceptions).await.map(drop)
    }

    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()> {
        let keeping_files =
            fields().with(1, self.database(namespace)).with(2, name).with(3, Value::Bool(false));
        self.call("drop_table", keeping_files, &[(1, ErrorCode::TableNotFound)]).await.map(drop)
    }

    async fn rename_table(&self, (namespace, name): (&[String], &str), to: (&[String], &str)) -> Answer<()> {
        let alter = |table: Struct| {
            self.call(
                "alter_table",
                fields().with(1, self.database(namespace)).with(2, name).with(3, table),
                &[],
            )
        };
        let table = self.raw_table(namespace, name).await?;
        // Other clients leave an entry managed, and Hive would then move its files.
        let marks: Pairs = table.pairs(9).into_iter().chain([("EXTERNAL".into(), "TRUE".into())]).collect();
        let table = table.with(9, marks).with(12, EXTERNAL_TABLE);
        alter(table.clone()).await?;
        alter(self.placed(table.with(1, to.1), to.0, 2, 17)).await.map(drop)
    }
}
