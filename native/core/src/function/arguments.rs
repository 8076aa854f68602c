//! The arguments of a table function, by position, by name, or inside its `options`.

use lance_core::datatypes::parse_field_path;
use serde_json::Value as Json;

use crate::base::options::Options;
use crate::proto::call_function::Argument;
use crate::proto::{Field, Value, value};
use crate::table::Column;
use crate::types::find_field;
use crate::{Error, Result};

/// Each other spelling of a name, and the one that we use.
const ALIASES: [(&str, &str); 6] = [
    ("num_results", "k"),
    ("limit", "k"),
    ("search_query", "query"),
    ("search_column", "search_columns"),
    ("num_candidates", "candidates"),
    ("candidate_count", "candidates"),
];

fn json(value: &Value) -> Option<Json> {
    Some(match &value.kind {
        Some(value::Kind::Boolean(flag)) => (*flag).into(),
        Some(value::Kind::Integer(number)) => (*number).into(),
        Some(value::Kind::Floating(number)) if number.is_finite() => (*number).into(),
        Some(value::Kind::Floating(number)) => number.to_string().into(),
        Some(value::Kind::Binary(bytes)) => str::from_utf8(bytes).ok()?.into(),
        Some(value::Kind::List(list)) => list.values.iter().map(json).collect::<Option<Vec<_>>>()?.into(),
        Some(value::Kind::Decimal(_)) | None => Json::Null,
    })
}

pub struct Arguments {
    /// With arrays in JSON.
    pub options: Options,
    /// The names of those that are NULL.
    pub nulls: Vec<String>,
    /// The names of those that are subqueries. Their options name the columns with their results.
    pub subqueries: Vec<String>,
}

pub fn read(function: &str, positions: &[&str], arguments: &[Argument]) -> Result<Arguments> {
    let refuse = |problem: String| {
        Error::invalid(format!("{function}: {problem}. Usage: {function}({})", positions.join(", ")))
    };
    let usual = |name: &str| {
        let name = name.trim().to_lowercase();
        ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, own)| own.to_string())
    };
    let (mut pairs, mut nulls, mut subqueries) = (Vec::new(), Vec::new(), Vec::new());
    for (position, argument) in arguments.iter().enumerate() {
        let name = match positions.get(position) {
            _ if !argument.name.is_empty() => usual(&argument.name),
            _ if arguments[..position].iter().any(|earlier| !earlier.name.is_empty()) => {
                return Err(refuse("an argument without a name cannot follow one with a name".to_string()));
            }
            Some(name) => usual(name),
            None => {
                return Err(refuse(format!("it takes at most {} arguments by position", positions.len())));
            }
        };
        if argument.is_subquery {
            if !["query", "query_vector"].contains(&name.as_str()) {
                return Err(refuse(format!(
                    "only the query and its vector may be subqueries, and '{name}' is one"
                )));
            }
            subqueries.push(name.clone());
        }
        let value = json(&argument.value.clone().unwrap_or_default());
        match (name.as_str(), value.ok_or_else(|| refuse(format!("'{name}' is not valid UTF-8")))?) {
            (_, Json::Null) => nulls.push(name),
            ("options", Json::String(text)) => pairs.extend(
                Options::parse(function, &text)?.into_pairs().map(|(name, value)| (usual(&name), value)),
            ),
            (_, Json::String(text)) => pairs.push((name, text)),
            ("query" | "options" | "filter", other) => {
                return Err(refuse(format!("'{name}' must be a string, not {other}")));
            }
            (_, other) => pairs.push((name, other.to_string())),
        }
    }
    Ok(Arguments { options: Options::new(function, pairs)?, nulls, subqueries })
}

/// Column names, given as an array or as one string with commas.
pub fn names(options: &mut Options, name: &'static str, fields: &[Field]) -> Result<Option<Vec<String>>> {
    let Some(text) = options.text(name) else { return Ok(None) };
    let names = match serde_json::from_str::<Vec<String>>(&text) {
        Ok(names) => names,
        Err(_) if find_field(fields, &text).is_ok() => vec![text],
        Err(_) => text.split(',').map(|name| name.trim().to_string()).collect(),
    };
    if names.is_empty() {
        return Err(options.error(format!("'{name}' names no column")));
    }
    Ok(Some(names))
}

/// The parts of a name such as ``meta.`long title` ``.
pub fn path(name: &str) -> Vec<String> {
    parse_field_path(name.trim()).unwrap_or_else(|_| vec![name.to_string()])
}

/// A name that is a column's as it stands needs no quotes.
pub fn column(fields: &[Field], name: &str) -> Result<Column> {
    Column::among(fields, &[name.to_string()]).or_else(|_| Column::among(fields, &path(name)))
}
