//! The columns that a table function sees: a table's own, or those of a view of it.

use super::arguments::column;
use crate::proto::call_function::ViewColumn;
use crate::proto::sql_type::Kind;
use crate::proto::{ColumnPath, Field, SearchColumn};
use crate::table::Column;
use crate::{Error, Result};

pub struct Source {
    /// What a view computes has no type here.
    pub fields: Vec<Field>,
    stored: Vec<Field>,
    view: Vec<ViewColumn>,
}

/// A stored column.
pub struct Named {
    pub column: Column,
    /// As the caller knows it.
    pub name: String,
}

impl Named {
    /// Without its analyser.
    pub fn searched(self) -> Result<SearchColumn> {
        let Self { column, name } = self;
        if !column.is_text() {
            return Err(Error::invalid(format!(
                "column '{name}' cannot be searched; it must be STRING or ARRAY<STRING>"
            )));
        }
        Ok(SearchColumn { path: Some(ColumnPath { names: column.path }), analyser: String::new(), name })
    }
}

impl Source {
    pub fn new(stored: Vec<Field>, view: Vec<ViewColumn>) -> Self {
        let field = |own: &ViewColumn| match own
            .stored
            .as_ref()
            .and_then(|path| Column::among(&stored, &path.names).ok())
        {
            Some(column) => Field { name: own.name.clone(), ..column.leaf },
            None => Field::new(&own.name, Kind::Unreadable),
        };
        let fields = if view.is_empty() { stored.clone() } else { view.iter().map(field).collect() };
        Self { fields, stored, view }
    }

    pub fn named(&self, name: &str) -> Result<Named> {
        self.stored(column(&self.fields, name)?)
    }

    pub fn at(&self, path: &[String]) -> Result<Named> {
        self.stored(Column::among(&self.fields, path)?)
    }

    fn stored(&self, seen: Column) -> Result<Named> {
        let name = seen.to_string();
        let Some(own) = self.view.iter().find(|own| own.name == seen.path[0]) else {
            return Ok(Named { column: seen, name });
        };
        let path = own.stored.as_ref().ok_or_else(|| {
            Error::invalid(format!(
                "the view's column '{name}' is none that its first Lance table stores; search it with lance_match"
            ))
        })?;
        Ok(Named { column: Column::among(&self.stored, &[&path.names, &seen.path[1..]].concat())?, name })
    }

    /// A stored column, unless the view leaves it out.
    pub fn shown(&self, column: Column) -> Option<Named> {
        let below = |own: &ViewColumn| {
            let rest = column.path.strip_prefix(&own.stored.as_ref()?.names[..])?;
            Some([std::slice::from_ref(&own.name), rest].concat().join("."))
        };
        let name =
            if self.view.is_empty() { column.to_string() } else { self.view.iter().find_map(below)? };
        Some(Named { column, name })
    }
}
