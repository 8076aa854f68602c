//! One table at its catalog's server, and the reader of `queryTable`'s replies.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{AsArray, Float32Array, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use lance_core::datatypes::parse_field_path;
use lance_namespace::LanceNamespace;
use lance_namespace::models::{DescribeTableRequest, GetTableTagVersionRequest, QueryTableRequest};

use super::table_calls::TableCalls;
use super::{Catalog, connect, path_of};
use crate::base::cache::{Key, Weigh};
use crate::base::error::Kind;

use crate::base::runtime::runtime;
use crate::proto::{Field, Name};
use crate::{Error, Result, types};

/// Each further request for the rest of a tie asks for this many times more rows.
const GROWTH: usize = 8;
/// A longer tie is not worth fetching through a server.
const MAX_TIE: usize = 100_000;

/// A server that may answer queries, with its own access to the files.
#[derive(Default)]
pub struct QueryService {
    /// It turned out to have no `queryTable`.
    is_lacking: AtomicBool,
}

pub struct Server {
    catalog: Arc<dyn Catalog>,
    pub(super) calls: TableCalls,
    pub(super) id: Vec<String>,
    key: Key,
}

struct Fields(Vec<Field>);

impl Weigh for Fields {
    fn bytes(&self) -> usize {
        256 * self.0.len()
    }
}

/// Servers answer with an Arrow file or an Arrow stream.
fn decode(bytes: &[u8]) -> arrow::error::Result<RecordBatch> {
    let (schema, batches): (SchemaRef, Vec<_>) = if bytes.starts_with(b"ARROW1") {
        let reader = FileReader::try_new(Cursor::new(bytes), None)?;
        (reader.schema(), reader.collect::<arrow::error::Result<_>>()?)
    } else if bytes.starts_with(&[0xff; 4]) {
        let reader = StreamReader::try_new(bytes, None)?;
        (reader.schema(), reader.collect::<arrow::error::Result<_>>()?)
    } else {
        // The stream reader would take any first bytes for a length, and allocate that.
        return Err(ArrowError::IpcError("it starts as neither a file nor a stream".to_string()));
    };
    // A name that had to be quoted in the request comes back with its quotes.
    let unquoted = schema.fields().iter().map(|field| match parse_field_path(field.name()).as_deref() {
        Ok([name]) if field.name().starts_with('`') => field.as_ref().clone().with_name(name),
        _ => field.as_ref().clone(),
    });
    let columns = concat_batches(&schema, &batches)?.columns().to_vec();
    RecordBatch::try_new(Arc::new(Schema::new(unquoted.collect::<Vec<_>>())), columns)
}

/// Lance's client gives the status of a reply that is not the protocol's only in its message.
fn classified(error: Error) -> Error {
    let absent =
        ["status=404", "status=405", "status=501"].iter().any(|status| error.message.contains(status));
    if absent { Error::unsupported("it has no query endpoint") } else { error }
}

/// The column `_score` or `_distance` of a reply.
pub fn measures(reply: &RecordBatch, name: &str) -> Result<Float32Array> {
    let missing = || Error::new(Kind::Storage, format!("the catalog's reply lacks the column {name}"));
    Ok(cast(reply.column_by_name(name).ok_or_else(missing)?, &DataType::Float32)?.as_primitive().clone())
}

impl Server {
    /// `None` for a table that is named by its path.
    pub async fn of(name: &Name) -> Result<Option<Self>> {
        if path_of(name).is_some() {
            return Ok(None);
        }
        let catalog = connect(name).await?;
        let (calls, id) = (TableCalls::of(&catalog)?, catalog.site().id(&name.parts));
        Ok(Some(Self { key: Key::of((calls.namespace_id(), &id)), id, calls, catalog }))
    }

    /// `None` also where the catalog would answer in this process, with no more access than ours.
    pub async fn remote(name: &Name) -> Result<Option<Self>> {
        if connect(name).await?.query_service().is_none() {
            return Ok(None);
        }
        Self::of(name).await
    }

    /// False once [`Self::stop_offering`] was called for any table of its catalog.
    pub fn is_worth_offering(&self) -> bool {
        self.catalog.query_service().is_some_and(|service| !service.is_lacking.load(Relaxed))
    }

    pub fn stop_offering(&self) {
        self.catalog.query_service().into_iter().for_each(|service| service.is_lacking.store(true, Relaxed));
    }

    /// The number of the latest version, or of the one that a number or a tag names.
    pub async fn version(&self, wanted: Option<&str>) -> Result<u64> {
        let number = wanted.and_then(|wanted| wanted.trim().parse().ok());
        let request = DescribeTableRequest {
            id: Some(self.id.clone()),
            version: number,
            load_detailed_metadata: Some(true),
            ..Default::default()
        };
        let version = match wanted.filter(|_| number.is_none()) {
            Some(tag) => {
                let request = GetTableTagVersionRequest {
                    id: request.id,
                    tag: tag.trim().to_string(),
                    ..Default::default()
                };
                Some(self.calls.get_table_tag_version(request).await?.version)
            }
            None => self.calls.describe_table(request).await?.version,
        };
        version
            .map(|version| version as u64)
            .ok_or_else(|| Error::unsupported("the catalog names no version of the table"))
    }

    /// The columns, from an empty reply. A table's description leaves out time zones and units.
    pub async fn fields(&self, version: u64) -> Result<Vec<Field>> {
        let request = QueryTableRequest { k: 1, filter: Some("false".to_string()), ..Default::default() };
        let schema = self.query(version, request).await?.schema();
        let fields = Arc::new(Fields(schema.fields().iter().map(|field| types::sql_field(field)).collect()));
        runtime()?.cache.put(Key::of((self.key, version)), fields.clone());
        Ok(fields.0.clone())
    }

    /// What [`Self::fields`] last gave in this process, if it was asked.
    pub async fn known_fields(&self, version: u64) -> Result<Vec<Field>> {
        match runtime()?.cache.get::<Fields>(Key::of((self.key, version))) {
            Some(fields) => Ok(fields.0.clone()),
            None => self.fields(version).await,
        }
    }

    pub async fn query(&self, version: u64, request: QueryTableRequest) -> Result<RecordBatch> {
        let request =
            QueryTableRequest { id: Some(self.id.clone()), version: Some(version as i64), ..request };
        let doing = "the catalog could not answer the query";
        let reply =
            self.calls.query_table(request).await.map_err(|error| classified(error.into()).context(doing))?;
        decode(&reply).map_err(|error| {
            Error::new(Kind::Storage, format!("{doing}: its reply is not Arrow data ({error})"))
        })
    }

    /// The first `k` rows, or all. Servers disagree on whether a `k` of zero means all, none or ten.
    pub async fn query_first(
        &self,
        version: u64,
        request: QueryTableRequest,
        k: Option<usize>,
    ) -> Result<RecordBatch> {
        let asked = k.and_then(|k| i32::try_from(k).ok());
        let reply =
            self.query(version, QueryTableRequest { k: asked.unwrap_or(i32::MAX), ..request }).await?;
        if asked.is_none() && reply.num_rows() >= i32::MAX as usize {
            return Err(Error::invalid("the query has more rows than the catalog can return; narrow it"));
        }
        Ok(reply)
    }

    /// The best `k` rows by the column `measure`, with all that tie with the last of them. A server
    /// cuts a tie anywhere, and pages would then repeat rows.
    pub async fn query_best(
        &self,
        version: u64,
        request: &QueryTableRequest,
        k: usize,
        measure: &str,
    ) -> Result<RecordBatch> {
        let mut asked = k + 1;
        loop {
            let request =
                QueryTableRequest { k: i32::try_from(asked).unwrap_or(i32::MAX), ..request.clone() };
            let reply = self.query(version, request).await?;
            let values = measures(&reply, measure)?;
            if values.len() < asked || values.value(k.saturating_sub(1)) != values.value(values.len() - 1) {
                return Ok(reply);
            }
            if asked > k + MAX_TIE {
                return Err(Error::invalid(format!(
                    "more than {MAX_TIE} rows tie for the last place, and the catalog cannot order them; narrow the search"
                )));
            }
            asked *= GROWTH;
        }
    }
}
