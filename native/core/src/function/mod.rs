//! SEARCH, VECTOR_SEARCH, HYBRID_SEARCH and SEARCH_JOIN: from their arguments to searches of a table.

mod arguments;

use self::arguments::{as_options, column, names, path};
use crate::base::error::required;
use crate::base::options::Options;
use crate::catalog::{load_table, path_of};
use crate::nearest::{Nearest, take_nearest};
use crate::proto::{
    self, BoundCall, CallFunction, CheckWords, ColumnPath, FindAnalyser, LoadTable, Search, SearchColumn,
    TableInfo, TableRef,
};
use crate::table::{Column, DISTANCE, SCORE, Snapshot};
use crate::{Error, Result, analysis, catalog, search};

const DEFAULT_K: u32 = 10;
const DEFAULT_RRF_K: f64 = 60.0;
/// A task holds the winners of a whole batch of queries.
const MAX_JOIN_K: u32 = 100_000;
const MAX_ROWS: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Text,
    Vector,
    Hybrid,
    Join,
}

/// Each function's name, and its arguments by position.
const FUNCTIONS: [(Function, &str, &[&str]); 4] = [
    (Function::Text, "SEARCH", &["table", "query", "k", "options"]),
    (Function::Vector, "VECTOR_SEARCH", &["table", "query_vector", "k", "options"]),
    (Function::Hybrid, "HYBRID_SEARCH", &["table", "query_vector", "query", "k", "options"]),
    (
        Function::Join,
        "SEARCH_JOIN",
        &["table", "search_column", "queries", "query_column", "k", "options", "filter"],
    ),
];

struct Call {
    options: Options,
    /// The arguments that were given as NULL.
    nulls: Vec<String>,
    /// The table's name as SQL.
    name: String,
    info: TableInfo,
    table: TableRef,
}

pub async fn bind(request: CallFunction) -> Result<BoundCall> {
    let known = FUNCTIONS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(&request.function));
    let &(function, name, positions) = required(known)?;
    let (mut options, nulls) = as_options(name, positions, &request.arguments)?;
    options.text("table");
    let table = required(request.table)?;
    let load =
        LoadTable { name: Some(table.clone()), version: options.text("version"), timestamp_micros: None };
    let info = load_table(load).await?;
    let parts = if path_of(&table).is_some() { std::slice::from_ref(&info.location) } else { &table.parts };
    let parts = table.catalog.iter().map(|catalog| &catalog.name).chain(parts);
    let sql_name = parts.map(|part| analysis::identifier(part)).collect::<Vec<_>>().join(".");
    let mut call = Call { options, nulls, name: sql_name, table: required(info.table.clone())?, info };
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
            with_row_id: self.options.flag("with_row_id")?.unwrap_or(false),
            prefilter: true,
            ..BoundCall::default()
        };
        if function == Function::Join {
            self.join(&mut bound).await?;
        } else {
            self.page(function, &mut bound)?;
        }
        if matches!(function, Function::Text | Function::Hybrid) {
            let query = self.needed("query")?.map(String::into_bytes);
            let columns = names(&mut self.options, "search_columns", &self.info.fields)?;
            bound.search = Some(self.search(columns, query).await?);
        }
        if matches!(function, Function::Vector | Function::Hybrid) {
            let vector = self.query_vector()?;
            let column = self.vector_column()?;
            bound.nearest = Some(self.nearest(&column, Some(vector)).await?);
        }
        bound.columns = self.columns(function, &bound)?;
        Ok(bound)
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
            bound.candidates = options.number("candidates", 1..=MAX_ROWS)?.unwrap_or(0).max(end);
            let positive =
                |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0);
            bound.rrf_k = options.take("rrf_k", "a number above 0", positive)?.unwrap_or(DEFAULT_RRF_K);
        }
        Ok(())
    }

    async fn join(&mut self, bound: &mut BoundCall) -> Result<()> {
        let columns = names(&mut self.options, "search_columns", &self.info.fields)?;
        let columns = columns.ok_or_else(|| self.missing("search_column"))?;
        bound.queries = self.options.text("queries").ok_or_else(|| self.missing("queries"))?;
        let query_column = self.options.text("query_column").ok_or_else(|| self.missing("query_column"))?;
        bound.query_column = Some(ColumnPath { names: path(&query_column) });
        bound.k = self.options.number("k", 1..=MAX_JOIN_K)?.or(Some(DEFAULT_K));
        Snapshot::open(&self.table).await?;
        match column(&self.info.fields, &columns[0])? {
            column if columns.len() == 1 && column.is_vector() => {
                bound.nearest = Some(self.nearest(&column, None).await?)
            }
            _ => bound.search = Some(self.search(Some(columns), None).await?),
        }
        Ok(())
    }

    async fn search(&mut self, names: Option<Vec<String>>, query: Option<Vec<u8>>) -> Result<Search> {
        let fields = &self.info.fields;
        let columns: Result<Vec<_>> = match names {
            Some(names) => names.iter().map(|name| column(fields, name)).collect(),
            None if self.table.no_access.is_some() => {
                catalog::indexed_columns(&self.table).await?.iter().map(|name| column(fields, name)).collect()
            }
            None => {
                let paths = search::indexed_columns(&*Snapshot::open(&self.table).await?).await?;
                paths.iter().map(|path| Column::among(fields, path)).collect()
            }
        };
        let mut search = Search { query, ..search::take_search(&mut self.options)? };
        for column in columns? {
            if !column.is_text() {
                return Err(Error::invalid(format!(
                    "column '{column}' cannot be searched; it must be STRING or ARRAY<STRING>"
                )));
            }
            let path = Some(ColumnPath { names: column.path });
            let column = FindAnalyser { table: Some(self.table.clone()), column: path.clone() };
            let analyser = search::find_analyser(column.clone()).await?;
            let (query, table_name) = (search.query().to_vec(), self.name.clone());
            search::check_words(CheckWords { column: Some(column), query, table_name }).await?;
            search.columns.push(SearchColumn { path, analyser });
        }
        if search.columns.is_empty() {
            return Err(Error::invalid(
                "the table has no full-text index; make one with CREATE INDEX, or name the columns in search_columns",
            ));
        }
        search::check(&search)?;
        Ok(search)
    }

    fn query_vector(&mut self) -> Result<Vec<f32>> {
        let text = self.options.text("query_vector").ok_or_else(|| self.missing("query_vector"))?;
        serde_json::from_str(&text).map_err(|_| {
            Error::invalid(format!("the query vector must be an array of finite numbers, not {text:.80}"))
        })
    }

    fn vector_column(&mut self) -> Result<Column> {
        let fields = &self.info.fields;
        if let Some(name) = self.options.text("vector_column") {
            return column(fields, &name);
        }
        let mut vectors: Vec<_> =
            fields.iter().flat_map(|field| column(fields, &field.name)).filter(Column::is_vector).collect();
        if vectors.len() > 1 {
            vectors.retain(|column| column.leaf.name.eq_ignore_ascii_case("vector"));
        }
        vectors.pop().ok_or_else(|| {
            Error::invalid("it cannot tell which column holds the vectors; name it in vector_column")
        })
    }

    async fn nearest(&mut self, column: &Column, vector: Option<Vec<f32>>) -> Result<proto::Nearest> {
        let request = proto::Nearest {
            column: Some(ColumnPath { names: column.path.clone() }),
            vector: vector.clone().unwrap_or_default(),
            ..take_nearest(&mut self.options)?
        };
        if self.table.no_access.is_none() {
            let nearest = Nearest::new(&*Snapshot::open(&self.table).await?, &request).await?;
            vector.iter().try_for_each(|vector| nearest.check(vector))?;
        }
        Ok(request)
    }

    /// The stored columns to return. One that has the name of an appended column gives way to it.
    fn columns(&mut self, function: Function, bound: &BoundCall) -> Result<Vec<String>> {
        let appended = [
            (SCORE, bound.search.is_some()),
            (DISTANCE, bound.nearest.is_some()),
            ("_relevance_score", function == Function::Hybrid),
            ("_query", function == Function::Join),
            ("_rank", function == Function::Join),
            (lance_core::ROW_ID, bound.with_row_id),
        ];
        let is_appended =
            |name: &str| appended.iter().any(|(own, present)| *present && own.eq_ignore_ascii_case(name));
        let fields = &self.info.fields;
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
