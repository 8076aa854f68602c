//! Which of a search's columns its words are looked for in, and with what weights.

use lancet_search::syntax::{Fault, Name, Syntax};

use super::SearchOptions;
use crate::proto::search::Kind;
use crate::proto::search_traits::Missing;
use crate::proto::{ColumnPath, Search};
use crate::{Error, Result};

/// The name of a column that stands in for all.
pub const ANY_NAME: &str = "\0";

/// Each refusal counts the characters before its name, so no more are made at once.
const MAX_MISSING: usize = 1000;

/// Its index among the search's columns.
pub fn find(search: &Search, name: &Name) -> Option<usize> {
    let name = name.parts.join(".").to_lowercase();
    search.columns.iter().position(|column| column.name == ANY_NAME || column.name.to_lowercase() == name)
}

pub fn unknown(name: &Name) -> Fault {
    let problem = format!(
        "'{}' is no column that this search can reach; correct it, or put text with a colon in quotes. \
         A query that is not a constant can name only the searched columns",
        name.parts.join(".")
    );
    Fault { left: name.left, problem }
}

fn unlisted(name: &Name) -> String {
    format!("search_columns names '{}', and there is no such column beside the first", name.parts.join("."))
}

/// The columns that a search names and lacks, each once.
pub fn missing(search: &Search, options: &SearchOptions, query: Option<(&str, &Syntax)>) -> Vec<Missing> {
    let (mut missing, mut seen) = (Vec::new(), std::collections::HashSet::new());
    let mut add = |name: &Name, refusal: &dyn Fn() -> String| {
        if missing.len() < MAX_MISSING
            && find(search, name).is_none()
            && seen.insert(name.parts.join(".").to_lowercase())
        {
            missing
                .push(Missing { column: Some(ColumnPath { names: name.parts.clone() }), refusal: refusal() });
        }
    };
    options.search_columns.iter().for_each(|(name, _)| add(name, &|| unlisted(name)));
    if let Some((text, syntax)) = query {
        syntax.names().into_iter().for_each(|name| add(name, &|| unknown(name).describe(text)));
    }
    missing
}

/// The index and the weight of each column that a word without a column is looked for in.
pub fn defaults(search: &Search, options: &SearchOptions) -> Result<Vec<(usize, f64)>> {
    let count =
        if search.kind() == Kind::Query { (search.default_columns as usize).max(1) } else { usize::MAX };
    let mut columns = Vec::new();
    for (name, weight) in &options.search_columns {
        let index = find(search, name).ok_or_else(|| Error::invalid(unlisted(name)))?;
        if columns.iter().any(|(known, _)| *known == index) {
            return Err(Error::invalid(format!("search_columns names '{}' twice", name.parts.join("."))));
        }
        columns.push((index, weight.unwrap_or(1.0)));
    }
    let unnamed =
        (0..count.min(search.columns.len())).filter(|index| columns.iter().all(|own| own.0 != *index));
    columns.splice(..0, unnamed.map(|index| (index, 1.0)).collect::<Vec<_>>());
    if let Some(weights) = &options.weights {
        if weights.len() != columns.len() {
            return Err(Error::invalid(format!(
                "weights needs a number for each of the {} searched columns, and has {}. \
                 The two sides of a hybrid search take text_weight and vector_weight",
                columns.len(),
                weights.len()
            )));
        }
        columns.iter_mut().zip(weights).for_each(|((_, own), weight)| *own *= weight);
    }
    if options.combines {
        check_combined(search, &columns)?;
    }
    Ok(columns)
}

fn check_combined(search: &Search, columns: &[(usize, f64)]) -> Result<()> {
    for (number, (index, weight)) in columns.iter().enumerate() {
        let path = search.columns[*index].path.as_ref().filter(|path| !path.names.is_empty());
        if *weight < 1.0 {
            return Err(Error::invalid(
                "under combined_fields a weight is at least 1; raise the others instead",
            ));
        } else if path.is_some()
            && columns[..number].iter().any(|own| search.columns[own.0].path.as_ref() == path)
        {
            return Err(Error::invalid("combined_fields has a column twice; give it a weight instead"));
        }
    }
    Ok(())
}
