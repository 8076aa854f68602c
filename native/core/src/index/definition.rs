//! Makes an index's definition from a statement, or from the index.

use std::sync::Arc;

use arrow::datatypes::Field;
use serde_json::Value;

use super::Index;
use crate::analysis::{Analyser, complete, stop_list};
use crate::base::error::{Kind, required};
use crate::table::indexes::{Definition, Method, Params, TextOptions, indexes_list_elements, vector};
use crate::table::{Column, Snapshot};
use crate::{Error, Result};

impl Definition {
    /// Checks the column and the options, so that no task starts on a build that cannot work.
    pub fn new(snapshot: &Snapshot, method: Method, column: &Column, params: Params) -> Result<Self> {
        let refuse = |problem: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot index '{column}' with {}: {problem}", method.name()))
        };
        let field_id = column.id.ok_or_else(|| refuse(&"it is a metadata column"))?;
        let stored = Field::from(required(snapshot.schema().field_by_id(field_id))?);
        let mut definition = Self { method, field_id, params };
        match method {
            Method::FullText if !column.is_text() || lance_arrow::json::is_json_field(&stored) => {
                return Err(refuse(&"it must be STRING or ARRAY<STRING>"));
            }
            Method::FullText => {
                definition.params = complete(definition.params).map_err(|error| match error.kind {
                    Kind::Unsupported => error,
                    _ => refuse(&error),
                })?;
                Analyser::of(&TextOptions::of(&definition.params)?)?;
            }
            Method::RTree
                if !stored.extension_type_name().is_some_and(|name| name.starts_with("geoarrow")) =>
            {
                return Err(refuse(&"it must have a GeoArrow type"));
            }
            _ if method.is_vector() => {
                vector::check(&stored, &mut definition).map_err(|error| refuse(&error))?
            }
            _ => definition.check_scalar(&stored).map_err(|error| refuse(&error))?,
        }
        Ok(definition)
    }

    /// Reads an index's definition from its files, whoever built it.
    pub async fn of(index: &Index) -> Result<Self> {
        let rebuild = |why: &str| {
            Error::unsupported(format!(
                "index '{}' {why}, so it cannot be extended; replace it with CREATE INDEX",
                index.name
            ))
        };
        let segment = required(index.segments.iter().min_by_key(|segment| segment.total_size_bytes()))?;
        let [field_id] = segment.fields[..] else { return Err(rebuild("is on several fields")) };
        let method = Method::of(segment)
            .filter(|_| index.segments.iter().all(|segment| segment.fragment_bitmap.is_some()));
        let method = method.ok_or_else(|| rebuild("is of a legacy or unknown kind"))?;
        let mut definition = Self { method, field_id, params: Params::new() };
        let (all, mut source) = (index.snapshot.segments().await?, segment);
        if method == Method::FullText {
            // Searches take the analyser of the first segment in the manifest, so builds do too.
            source = required(all.iter().find(|first| first.name == index.name))?;
            if indexes_list_elements(source) {
                return Err(rebuild("takes each element of a list as a document"));
            }
        }
        definition.params = definition.params_of(&index.snapshot, source).await?;
        Ok(definition)
    }

    /// Whether an option that was given to REFRESH INDEX says what the index already is.
    pub fn agrees(&self, option: &str, given: &Value) -> bool {
        let own = self.params.get(option);
        own.unwrap_or(&Value::Null) == given
            || match option {
                // Every option is stored, so none is left to a default.
                "defaults" => true,
                "custom_stop_words" => stop_list(&self.params, given.clone()).ok().as_ref() == own,
                _ => false,
            }
    }
}

/// Refuses a second analyser for one column. Searches use one index, and which that is changes
/// when segments are rebuilt.
pub async fn refuse_rival(snapshot: &Arc<Snapshot>, name: &str, definition: &Definition) -> Result<()> {
    if definition.method != Method::FullText {
        return Ok(());
    }
    let analyser = Analyser::of(&TextOptions::of(&definition.params)?)?;
    for index in Index::all(snapshot).await? {
        let first = required(index.segments.first())?;
        let is_rival = index.name.to_lowercase() != name.to_lowercase()
            && first.keyed_field() == Some(definition.field_id)
            && Method::of(first) == Some(Method::FullText)
            && !indexes_list_elements(first);
        if is_rival
            && Analyser::of(&TextOptions::of_segment(snapshot, first).await?).ok().map(|own| own.key)
                != Some(analyser.key)
        {
            return Err(Error::invalid(format!(
                "the column has the full-text index '{0}', with another analyser, and searches can use only one; replace it with ALTER TABLE ... CREATE INDEX {0}, or drop it first",
                index.name
            )));
        }
    }
    Ok(())
}
