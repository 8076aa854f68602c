//! The table functions: from their arguments to searches of a table, or jobs on it.

mod arguments;
mod jobs;
mod searches;
mod source;

use self::arguments::{Arguments, column, names, path};
use self::jobs::Job;
use self::source::Source;
use crate::base::error::required;
use crate::base::options::Options;
use crate::catalog::{load_table, path_of};
use crate::proto::sql_type::Kind;
use crate::proto::{BoundCall, CallFunction, ColumnPath, Field, Fusion, LoadTable, TableInfo, TableRef};
use crate::table::{DISTANCE, RELEVANCE, SCORE, Snapshot};
use crate::{Error, Result, analysis};

const DEFAULT_K: u32 = 10;
const DEFAULT_RRF_K: f64 = 60.0;
/// A task holds the winners of a whole batch of queries.
const MAX_JOIN_K: u32 = 100_000;
const MAX_WEIGHT: f64 = 1e6;
const MAX_ROWS: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Text,
    Vector,
    Hybrid,
    Join,
    Job(Job),
}

/// Each function's name, and its arguments by position.
const FUNCTIONS: [(Function, &str, &[&str]); 8] = [
    (Function::Text, "SEARCH", &["table", "query", "k", "options"]),
    (Function::Vector, "VECTOR_SEARCH", &["table", "query_vector", "k", "options"]),
    (Function::Hybrid, "HYBRID_SEARCH", &["table", "query_vector", "query", "k", "options"]),
    (
        Function::Join,
        "SEARCH_JOIN",
        &["table", "search_column", "queries", "query_column", "k", "options", "filter"],
    ),
    (
        Function::Job(Job::Match),
        "MATCH_JOIN",
        &["table", "search_column", "queries", "query_column", "options", "filter"],
    ),
    (
        Function::Job(Job::Overlap),
        "OVERLAP_JOIN",
        &["table", "search_column", "queries", "query_column", "n", "options", "filter"],
    ),
    (
        Function::Job(Job::Duplicates),
        "NEAR_DUPLICATES",
        &["table", "search_column", "threshold", "options", "filter"],
    ),
    (Function::Job(Job::Terms), "TERMS", &["table", "search_column", "options", "filter"]),
];

struct Call {
    options: Options,
    nulls: Vec<String>,
    subqueries: Vec<String>,
    source: Source,
    /// The table's name as SQL.
    name: String,
    info: TableInfo,
    table: TableRef,
}

pub async fn bind(request: CallFunction) -> Result<BoundCall> {
    let known = FUNCTIONS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(&request.function));
    let &(function, name, positions) = required(known)?;
    let Arguments { mut options, nulls, subqueries } = arguments::read(name, positions, &request.arguments)?;
    options.text("table");
    let table = required(request.table)?;
    let load =
        LoadTable { name: Some(table.clone()), version: options.text("version"), timestamp_micros: None };
    if load.version.is_some() && !request.view.is_empty() {
        return Err(options.error("a view has no version; write VERSION AS OF inside it"));
    }
    let info = match request.viewed {
        Some(info) => info,
        None => load_table(load).await?,
    };
    let parts = if path_of(&table).is_some() { std::slice::from_ref(&info.location) } else { &table.parts };
    let parts = table.catalog.iter().map(|catalog| &catalog.name).chain(parts);
    let sql_name = parts.map(|part| analysis::identifier(part)).collect::<Vec<_>>().join(".");
    let source = Source::new(info.fields.clone(), request.view);
    let mut call = Call {
        options,
        nulls,
        subqueries,
        source,
        name: sql_name,
        table: required(info.table.clone())?,
        info,
    };
    let bound = call.bind(function).await.map_err(|error| match error.message.starts_with(name) {
        true => error,
        false => error.context(name),
    })?;
    call.options.finish()?;
    Ok(BoundCall { table: Some(call.info), ..bound })
}

impl Call {
    async fn bind(&mut self, function: Function) -> Result<BoundCall> {
        let mut bound = BoundCall {
            filter: self.options.text("filter").filter(|filter| !filter.trim().is_empty()),
            prefilter: true,
            ..BoundCall::default()
        };
        match function {
            Function::Job(job) => self.job(job, &mut bound).await?,
            Function::Join => self.join(&mut bound).await?,
            _ => self.single(function, &mut bound).await?,
        }
        let measure = |name| Field::new(name, Kind::Float);
        bound.measures = match (&bound.search, &bound.nearest) {
            _ if let Function::Job(job) = function => job.measures(),
            (Some(_), Some(_)) => vec![measure(DISTANCE), measure(SCORE), measure(RELEVANCE).not_null()],
            (Some(_), None) => vec![measure(SCORE).not_null()],
            (None, _) => vec![measure(DISTANCE).not_null()],
        };
        if function != Function::Job(Job::Terms) {
            bound.with_row_id = self.options.flag("with_row_id")?.unwrap_or(false);
            bound.columns = self.columns(function, &bound)?;
        }
        Ok(bound)
    }

    /// The column with the result of an argument that is a subquery.
    fn subquery(&mut self, name: &'static str) -> Option<ColumnPath> {
        self.subqueries.iter().find(|own| *own == name)?;
        Some(ColumnPath { names: vec![self.options.text(name)?] })
    }

    async fn single(&mut self, function: Function, bound: &mut BoundCall) -> Result<()> {
        self.page(function, bound)?;
        if function != Function::Vector {
            bound.text_column = self.subquery("query");
            let query = if bound.text_column.is_some() { None } else { self.needed("query")? };
            let columns = names(&mut self.options, "search_columns", &self.source.fields)?;
            bound.search = Some(self.search(columns, query.map(String::into_bytes)).await?);
        }
        if function != Function::Text {
            bound.vector_column = self.subquery("query_vector");
            let vector = self.options.text("query_vector");
            if vector.is_none() && bound.vector_column.is_none() {
                return Err(self.missing("query_vector"));
            }
            let column = self.vector_column()?;
            bound.nearest = Some(self.nearest(&column, vector).await?);
        }
        let most = bound.fusion.map_or(bound.k.map_or(u32::MAX, |k| k + bound.offset), |own| own.candidates);
        if !self.subqueries.is_empty() && most > MAX_JOIN_K {
            return Err(self.options.error(format!(
                "with a subquery it ranks at most {MAX_JOIN_K} rows; for more, pass the value as a parameter"
            )));
        }
        Ok(())
    }

    /// An argument that must be given. `None` if it is NULL.
    fn needed(&mut self, name: &'static str) -> Result<Option<String>> {
        match self.options.text(name) {
            None if !self.nulls.iter().any(|null| null == name) => Err(self.missing(name)),
            given => Ok(given),
        }
    }

    fn missing(&self, name: &str) -> Error {
        self.options.error(format!("it needs the argument '{name}'"))
    }

    fn page(&mut self, function: Function, bound: &mut BoundCall) -> Result<()> {
        let options = &mut self.options;
        let (k, offset) = (options.number("k", 0..=MAX_ROWS)?, options.number("offset", 0..=MAX_ROWS)?);
        bound.prefilter = options.flag("prefilter")?.unwrap_or(true);
        if function == Function::Text && options.flag("full_match")? == Some(true) {
            return match k.or(offset) {
                Some(_) => Err(options.error("full_match gives every match; leave out k and offset")),
                None => Ok(()),
            };
        }
        (bound.k, bound.offset) = (k.or(Some(DEFAULT_K)), offset.unwrap_or(0));
        let end = bound.k() + bound.offset;
        if end > MAX_ROWS {
            return Err(options.error(format!("k and offset must add up to at most {MAX_ROWS}")));
        }
        if function == Function::Hybrid {
            bound.fusion = Some(self.fusion(end, MAX_ROWS)?);
        }
        Ok(())
    }

    /// Each side ranks from `least` to `most` rows.
    fn fusion(&mut self, least: u32, most: u32) -> Result<Fusion> {
        let options = &mut self.options;
        let positive = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0);
        Ok(Fusion {
            candidates: options.number("candidates", 1..=most)?.unwrap_or(0).max(least),
            rrf_k: options.take("rrf_k", "a number above 0", positive)?.unwrap_or(DEFAULT_RRF_K),
            vector_weight: options.number("vector_weight", 0.0..=MAX_WEIGHT)?.unwrap_or(1.0).abs(),
            text_weight: options.number("text_weight", 0.0..=MAX_WEIGHT)?.unwrap_or(1.0).abs(),
        })
    }

    fn search_columns(&mut self) -> Result<Vec<String>> {
        names(&mut self.options, "search_columns", &self.source.fields)?
            .ok_or_else(|| self.missing("search_column"))
    }

    fn input(&mut self, name: &'static str) -> Option<ColumnPath> {
        self.options.text(name).map(|text| ColumnPath { names: path(&text) })
    }

    /// Gives their column.
    fn queries(&mut self, bound: &mut BoundCall) -> Result<ColumnPath> {
        bound.queries = self.options.text("queries").ok_or_else(|| self.missing("queries"))?;
        self.input("query_column").ok_or_else(|| self.missing("query_column"))
    }

    async fn join(&mut self, bound: &mut BoundCall) -> Result<()> {
        let (columns, query_column) = (self.search_columns()?, Some(self.queries(bound)?));
        let vector_column = self.input("query_vector_column");
        bound.k = self.options.number("k", 1..=MAX_JOIN_K)?.or(Some(DEFAULT_K));
        Snapshot::open(&self.table).await?;
        let vectors =
            columns.iter().flat_map(|name| self.source.named(name)).find(|own| own.column.is_vector());
        match vectors {
            Some(_) if columns.len() > 1 || vector_column.is_some() => {
                return Err(Error::invalid(
                    "for a text and a vector together, give the text's columns as search_column and query_column, and the vector's in the options vector_column and query_vector_column",
                ));
            }
            Some(vectors) => {
                bound.nearest = Some(self.nearest(&vectors.column, None).await?);
                bound.vector_column = query_column;
                return Ok(());
            }
            None => {
                (bound.search, bound.text_column) =
                    (Some(self.search(Some(columns), None).await?), query_column)
            }
        }
        if vector_column.is_some() {
            let column = self.vector_column()?;
            (bound.nearest, bound.vector_column) = (Some(self.nearest(&column, None).await?), vector_column);
            bound.fusion = Some(self.fusion(bound.k(), MAX_JOIN_K)?);
        }
        Ok(())
    }

    /// The stored columns to return. One that has the name of an appended column gives way to it.
    fn columns(&mut self, function: Function, bound: &BoundCall) -> Result<Vec<String>> {
        let beside = bound.measures.iter().filter(|_| function != Function::Job(Job::Duplicates));
        let mut appended: Vec<_> = beside.map(|field| field.name.as_str()).collect();
        appended.extend((!bound.queries.is_empty()).then_some("_query"));
        appended.extend((function == Function::Join).then_some("_rank"));
        appended.extend(bound.with_row_id.then_some(lance_core::ROW_ID));
        let is_appended = |name: &str| appended.iter().any(|own| own.eq_ignore_ascii_case(name));
        let fields = &self.source.fields;
        let mut columns = Vec::new();
        for name in names(&mut self.options, "columns", fields)?.unwrap_or(vec!["*".to_string()]) {
            if name.trim() == "*" {
                columns.extend(fields.iter().map(|field| field.name.clone()));
            } else if !is_appended(name.trim()) {
                let column = column(fields, &name)?;
                if column.path.len() > 1 || !fields.contains(&column.leaf) {
                    return Err(Error::invalid(format!(
                        "'columns' takes whole stored columns, and '{column}' is none; select it outside the function, or use with_row_id"
                    )));
                }
                columns.push(column.leaf.name);
            }
        }
        let mut seen = std::collections::HashSet::new();
        columns.retain(|name| !is_appended(name) && seen.insert(name.clone()));
        Ok(columns)
    }
}
