//! Catalogs that hold tables of every format, each as a name and a location. Lance still commits on storage.

pub mod http;
pub mod iceberg_api;
mod registry;
pub mod thrift;

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;

pub use self::registry::connected;
use super::retries::Patience;
use crate::Result;
use crate::base::options::Options;

pub type Pairs = BTreeMap<String, String>;
/// Some of a listing, and the token of the rest.
pub type Page<T> = (Vec<T>, Option<String>);
/// Its errors are those of Lance's namespace protocol. One that says "table" stands for a namespace too.
pub type Answer<T> = lance::Result<T>;

/// Among a namespace's properties, as Spark names them.
pub const LOCATION: &str = "location";
pub const COMMENT: &str = "comment";
const SPARKS_MARK: &str = "spark.sql.sources.provider";

/// What other Lance clients write on an entry.
pub fn marks() -> Pairs {
    [("table_type", "lance"), ("managed_by", "storage")].map(|(key, value)| (key.into(), value.into())).into()
}

/// With those by which Hive leaves the files alone, and Spark does not take them for its own format.
pub fn hive_marks() -> Pairs {
    let more = [("EXTERNAL", "TRUE"), (SPARKS_MARK, "lance")].map(|(key, value)| (key.into(), value.into()));
    marks().into_iter().chain(more).collect()
}

pub fn is_marked(properties: &Pairs) -> bool {
    let is_mark = |key: &str| key.eq_ignore_ascii_case("table_type") || key == SPARKS_MARK;
    properties.iter().any(|(key, value)| is_mark(key) && value.eq_ignore_ascii_case("lance"))
}

/// Spark keeps the location of a table of its own among the SerDe's parameters.
pub fn hive_location(described: Option<&str>, serde: &Pairs) -> Option<String> {
    let described = described.filter(|location| !location.ends_with("-__PLACEHOLDER__"));
    described.map(str::to_string).or(serde.get("path").cloned())
}

#[derive(Default)]
pub struct Entry {
    pub is_lance: bool,
    pub location: Option<String>,
    /// The server's own, if it has one.
    pub id: String,
}

/// The options that every metastore has.
pub struct Common {
    pub root: Option<String>,
    pub connect_timeout: Duration,
    pub patience: Patience,
}

impl Common {
    pub fn take(options: &mut Options) -> Result<Self> {
        let mut time = |name, default| {
            Result::Ok(Duration::from_millis(options.number(name, 1..=86_400_000)?.unwrap_or(default)))
        };
        let (connect_timeout, timeout) = (time("connect_timeout", 10_000)?, time("read_timeout", 30_000)?);
        let retries = options.number("max_retries", 0..=100)?.unwrap_or(4);
        Ok(Self {
            root: trimmed(options, "root"),
            connect_timeout,
            patience: Patience { timeout, retries, option: "read_timeout" },
        })
    }
}

pub fn trimmed(options: &mut Options, name: &'static str) -> Option<String> {
    options.text(name).map(|text| text.trim().to_string()).filter(|text| !text.is_empty())
}

/// Each method makes its request once. A namespace that it is given is no deeper than `depth` allows,
/// and one that is made, dropped or asked for tables is within it.
#[async_trait]
pub trait Metastore: Send + Sync + 'static {
    /// How many parts the name of a namespace with tables has. A shorter name is of one of the server's catalogs.
    fn depth(&self) -> RangeInclusive<usize>;

    /// Of a namespace's new tables, under the option `root`.
    fn folder(&self, namespace: &[String]) -> String {
        namespace.join("/")
    }

    /// Whether a namespace's own location comes before the option `root`.
    fn prefers_namespace_location(&self) -> bool {
        false
    }

    async fn namespaces(&self, parent: &[String], token: Option<String>) -> Answer<Page<String>>;

    async fn namespace(&self, id: &[String]) -> Answer<Pairs>;

    async fn create_namespace(&self, id: &[String], properties: &Pairs) -> Answer<()>;

    /// It is known to be empty, and its files must stay.
    async fn drop_namespace(&self, id: &[String]) -> Answer<()>;

    /// Of every format. Each says whether it is Lance's, if the listing tells.
    async fn tables(
        &self,
        namespace: &[String],
        token: Option<String>,
    ) -> Answer<Page<(String, Option<bool>)>>;

    async fn table(&self, namespace: &[String], name: &str) -> Answer<Entry>;

    /// As storage options. Empty where the server vends none.
    async fn credentials(
        &self,
        _namespace: &[String],
        _name: &str,
        _: &Entry,
    ) -> Answer<HashMap<String, String>> {
        Ok(HashMap::new())
    }

    async fn create_table(&self, namespace: &[String], name: &str, location: &str) -> Answer<()>;

    /// Its files must stay.
    async fn drop_table(&self, namespace: &[String], name: &str) -> Answer<()>;

    /// Its files must stay where they are.
    async fn rename_table(&self, _from: (&[String], &str), _to: (&[String], &str)) -> Answer<()> {
        Err(cannot_rename())
    }
}

fn cannot_rename() -> lance::Error {
    super::retries::unsupported(
        "this catalog cannot rename a table; drop it without PURGE, and name its folder in CREATE TABLE ... LOCATION",
    )
}
