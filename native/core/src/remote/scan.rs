//! A scan that the catalog's server answers whole. Its rows and scores are then the server's.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::ScalarBuffer;
use lance_namespace::models::QueryTableRequest;

use super::request::{convert, is_expressible};
use crate::base::error::required;
use crate::base::port::Port;
use crate::base::settings::{Backend, Settings};
use crate::catalog::{Server, measures};
use crate::proto::hidden_column::Kind as Hidden;
use crate::proto::{Field, Name, ScanPart, ScanPlan, ScanSpec, TableRef};
use crate::scan::{batch, essential, hidden, output_schema, ranking, searches_of};
use crate::table::{DISTANCE, FRAGMENT_ID, ROW_ADDRESS, SCORE, Snapshot, addresses_of, arrange};
use crate::{Error, Result, search};

const BATCH_ROWS: usize = 8192;
/// A guess for a scan without a limit. It is high, so that the engine does not broadcast it.
const UNKNOWN_ROWS: u64 = 1 << 32;
const ROW_BYTES: u64 = 1024;

pub struct Scan<'a> {
    spec: &'a ScanSpec,
    table: &'a TableRef,
    server: Server,
    fields: Vec<Field>,
}

fn measure_name(kind: &Hidden) -> &'static str {
    if let Hidden::Distance(_) = kind { DISTANCE } else { SCORE }
}

impl<'a> Scan<'a> {
    /// The name whose catalog is to answer the scan, if any.
    pub fn served_by(spec: &ScanSpec) -> Result<Option<&Name>> {
        let table = required(spec.table.as_ref())?;
        let measures = spec.hidden.iter().any(|column| !matches!(column.kind, Some(Hidden::Predicate(_))));
        let wanted = match Settings::of(spec.settings.as_ref())?.backend {
            Backend::Local => false,
            Backend::Auto => table.no_access.is_some(),
            Backend::Namespace => table.no_access.is_some() || measures || !searches_of(spec).is_empty(),
        };
        Ok(spec.name.as_ref().filter(|_| wanted))
    }

    /// `None` for a scan that runs here.
    pub async fn of(spec: &'a ScanSpec) -> Result<Option<Self>> {
        let table = required(spec.table.as_ref())?;
        let Some(name) = Self::served_by(spec)? else { return Ok(None) };
        let server = Server::of(name).await?.filter(|_| table.branch.is_none()).ok_or_else(|| {
            Error::unsupported(
                "spark.lancet.search.backend is namespace, but a catalog cannot search a path or a branch; set it to auto",
            )
        })?;
        let fields = match table.no_access {
            Some(_) => server.known_fields(table.version).await?,
            None => Snapshot::open(table).await?.fields.clone(),
        };
        Ok(Some(Self { spec, table, server, fields }))
    }

    fn stored(&self) -> impl Iterator<Item = &Field> {
        self.spec
            .columns
            .iter()
            .filter(|column| !self.spec.count && hidden(self.spec, &column.name).is_none())
    }

    fn request(&self, spec: &ScanSpec) -> Result<QueryTableRequest> {
        let mut columns: Vec<_> = self
            .stored()
            .map(|column| if column.name == FRAGMENT_ID { ROW_ADDRESS } else { &column.name })
            .collect();
        columns.sort_unstable();
        columns.dedup();
        // No columns at all would mean every column.
        columns.extend(columns.is_empty().then_some(lance_core::ROW_ID));
        convert(spec, &self.fields, &columns).map_err(|error| {
            let why = match &self.table.no_access {
                Some(cause) => format!("The query cannot run here either: {cause}"),
                None => "Set spark.lancet.search.backend to auto or local".to_string(),
            };
            Error::new(error.kind, format!("the catalog's server cannot answer this query: {error}. {why}"))
        })
    }

    /// The rows to ask for, if the limit can be sent.
    fn k(&self) -> Option<usize> {
        self.spec
            .limit
            .filter(|_| self.spec.order.is_empty() || ranking(self.spec).is_some())
            .map(|k| k as usize)
    }

    pub fn plan(&self) -> Result<ScanPlan> {
        output_schema(&self.spec.columns)?;
        let request = self.request(self.spec)?;
        let mut facts = vec![format!("version: {}", self.table.version)];
        let calls = searches_of(self.spec).into_iter();
        facts.extend(calls.map(|call| {
            format!("search: {}", search::describe(call, &String::from_utf8_lossy(call.query())))
        }));
        facts.extend(request.vector_column.map(|column| format!("nearest: {column}")));
        facts.extend(request.filter.map(|filter| format!("filter: {filter}")));
        facts.extend(self.k().map(|k| format!("limit: {k}")));
        facts.push(format!(
            "route: namespace{}",
            if self.table.no_access.is_some() { " (no access to storage)" } else { "" }
        ));
        let warning = |cause| {
            format!(
                "The catalog's server answers for {{table}}, and its rows and scores may differ from Lancet's: {cause}"
            )
        };
        let rows = if self.spec.count { 1 } else { self.k().map_or(UNKNOWN_ROWS, |k| k as u64) };
        Ok(ScanPlan {
            parts: vec![ScanPart::default()],
            description: facts.join(", "),
            estimated_rows: rows,
            estimated_bytes: rows * ROW_BYTES,
            gathered: self.spec.count || ranking(self.spec).is_some(),
            warnings: self.table.no_access.iter().map(warning).collect(),
            ..ScanPlan::default()
        })
    }

    pub async fn read(&self, port: &Port) -> Result<()> {
        // The planned filters all are expressible. Any other came from a join, which applies it again.
        let filters = essential(&self.spec.filters).filter(|filter| is_expressible(filter, &self.fields));
        let request = self.request(&ScanSpec { filters: filters.cloned().collect(), ..self.spec.clone() })?;
        let version = self.table.version;
        let reply = match (self.k(), ranking(self.spec)) {
            (Some(k), Some((kind, _))) => {
                self.server.query_best(version, &request, k, measure_name(kind)).await?
            }
            (k, _) => self.server.query_first(version, request, k).await?,
        };
        let schema = output_schema(&self.spec.columns)?;
        port.metrics.rows_matched.add(reply.num_rows() as u64);
        if self.spec.count {
            let count: ArrayRef = Arc::new(Int64Array::from(vec![reply.num_rows() as i64]));
            return port.emit(batch(&schema, vec![count; self.spec.columns.len()], 1)?).await;
        }
        for start in (self.spec.offset.unwrap_or(0) as usize..reply.num_rows()).step_by(BATCH_ROWS) {
            let rows = reply.slice(start, BATCH_ROWS.min(reply.num_rows() - start));
            let column = |field: &arrow::datatypes::FieldRef| -> Result<ArrayRef> {
                if let Some(kind) = hidden(self.spec, field.name()) {
                    return Ok(Arc::new(measures(&rows, measure_name(kind))?));
                }
                let placed = [ROW_ADDRESS, FRAGMENT_ID].contains(&field.name().as_str());
                let addresses = if placed { addresses_of(&rows)? } else { ScalarBuffer::default() };
                required(
                    arrange(Some(&rows), addresses, &[(field.name().clone(), field.data_type().clone())])?
                        .columns
                        .pop(),
                )
            };
            port.emit(batch(
                &schema,
                schema.fields().iter().map(column).collect::<Result<_>>()?,
                rows.num_rows(),
            )?)
            .await?;
        }
        Ok(())
    }
}
