//! The text search and the vector search of a table function's call.

use super::Call;
use super::arguments::column;
use super::source::Named;
use crate::base::error::required;
use crate::nearest::{Nearest, take_nearest};
use crate::proto::{self, ColumnPath, FindAnalyser, Search, SearchColumn};
use crate::search::Searches;
use crate::table::{Column, Snapshot};
use crate::{Error, Result, catalog, search};

impl Call {
    async fn indexed_columns(&self) -> Result<Vec<Named>> {
        let fields = &self.info.fields;
        let columns: Result<Vec<_>> = if self.table.no_access.is_some() {
            catalog::indexed_columns(&self.table).await?.iter().map(|name| column(fields, name)).collect()
        } else {
            let paths = search::indexed_columns(&*Snapshot::open(&self.table).await?).await?;
            paths.iter().map(|path| Column::among(fields, path)).collect()
        };
        Ok(columns?.into_iter().filter_map(|column| self.source.shown(column)).collect())
    }

    /// A name may end with its column's weight, as in `title^2`.
    fn weighted_columns(&mut self, names: &[String]) -> Result<Vec<Named>> {
        let (mut columns, mut weights) = (Vec::new(), Vec::new());
        for name in names {
            let weighted = name.rsplit_once('^').filter(|_| self.source.named(name).is_err());
            columns.push(self.source.named(weighted.map_or(name, |(name, _)| name))?);
            weights.push(weighted.map(|(_, weight)| weight));
        }
        if weights.iter().any(Option::is_some) {
            let weights: Vec<_> = weights.into_iter().map(|weight| weight.unwrap_or("1")).collect();
            self.options.add("weights", weights.join(","))?;
        }
        Ok(columns)
    }

    /// That of the column's index, or the default.
    pub(super) async fn analyser(&self, column: &SearchColumn) -> Result<String> {
        search::find_analyser(FindAnalyser { table: Some(self.table.clone()), column: column.path.clone() })
            .await
    }

    async fn search_column(&self, named: Named) -> Result<SearchColumn> {
        let column = named.searched()?;
        Ok(SearchColumn { analyser: self.analyser(&column).await?, ..column })
    }

    pub(super) async fn search(
        &mut self,
        names: Option<Vec<String>>,
        query: Option<Vec<u8>>,
    ) -> Result<Search> {
        let columns = match names {
            Some(names) => self.weighted_columns(&names)?,
            None => self.indexed_columns().await?,
        };
        if columns.is_empty() {
            return Err(Error::invalid(
                "the table has no full-text index; make one with CREATE INDEX, or name the columns in search_columns",
            ));
        }
        let mut search = Search {
            query,
            default_columns: columns.len() as u32,
            ..search::take_search(&mut self.options)?
        };
        for column in columns {
            search.columns.push(self.search_column(column).await?);
        }
        // Its faults are this function's.
        let function = format!("{}: ", search::function(search.kind()));
        let own = |error: Error| Error::new(error.kind, error.message.trim_start_matches(&function));
        for missing in search::missing_columns(&search).map_err(own)? {
            let column = self
                .source
                .at(&required(missing.column)?.names)
                .map_err(|_| Error::invalid(missing.refusal))?;
            search.columns.push(self.search_column(column).await?);
        }
        if self.table.no_access.is_none() {
            let mut searches = Searches::default();
            searches.add(&search).map_err(own)?;
            search::refuse_lost_words(&*Snapshot::open(&self.table).await?, &self.name, &searches).await?;
        }
        Ok(search)
    }

    pub(super) fn vector_column(&mut self) -> Result<Column> {
        if let Some(name) = self.options.text("vector_column") {
            return Ok(self.source.named(&name)?.column);
        }
        let mut vectors: Vec<_> =
            self.source.fields.iter().flat_map(|field| self.source.named(&field.name)).collect();
        vectors.retain(|own| own.column.is_vector());
        if vectors.len() > 1 {
            vectors.retain(|own| own.name.eq_ignore_ascii_case("vector"));
        }
        vectors.pop().map(|own| own.column).ok_or_else(|| {
            Error::invalid("it cannot tell which column holds the vectors; name it in vector_column")
        })
    }

    /// `vector` is in JSON, and absent in a join.
    pub(super) async fn nearest(
        &mut self,
        column: &Column,
        vector: Option<String>,
    ) -> Result<proto::Nearest> {
        let numbers = |text: String| {
            serde_json::from_str::<Vec<f32>>(&text).map_err(|_| {
                Error::invalid(format!("the query vector must be an array of finite numbers, not {text:.80}"))
            })
        };
        let vector = vector.map(numbers).transpose()?;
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
}
