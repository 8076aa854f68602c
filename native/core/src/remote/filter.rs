//! Conditions as Lance SQL, the only form in which a server takes them.

use chrono::{DateTime, NaiveDate};

use crate::base::error::required;
use crate::proto::comparison::Operator;
use crate::proto::predicate::Kind;
use crate::proto::sql_type::Kind as Sql;
use crate::proto::{Comparison, Field, Predicate, Value, value};
use crate::table::Column;
use crate::{Error, Result};

pub fn identifier(path: &[String]) -> String {
    path.iter().map(|name| format!("`{}`", name.replace('`', "``"))).collect::<Vec<_>>().join(".")
}

/// `None` for a type that Lance and SQL engines compare differently, as they do floats.
fn literal(value: &Value, field: &Field) -> Option<String> {
    let Some(value) = &value.kind else { return Some("NULL".to_string()) };
    Some(match (value, field.kind()) {
        (value::Kind::Boolean(flag), _) => flag.to_string(),
        (value::Kind::Integer(number), Sql::Tinyint | Sql::Smallint | Sql::Int | Sql::Bigint) => {
            number.to_string()
        }
        (value::Kind::Integer(days), Sql::Date) => {
            format!("date '{}'", NaiveDate::from_epoch_days(i32::try_from(*days).ok()?)?)
        }
        (value::Kind::Integer(micros), Sql::Timestamp | Sql::TimestampNtz) => {
            format!("timestamp(6) '{}'", DateTime::from_timestamp_micros(*micros)?.naive_utc())
        }
        // In Lance SQL a quote is doubled, and a backslash stands for itself.
        (value::Kind::Binary(bytes), Sql::String) => {
            format!("'{}'", str::from_utf8(bytes).ok()?.replace('\'', "''"))
        }
        _ => return None,
    })
}

fn comparison(test: &Comparison, fields: &[Field]) -> Result<String> {
    let column = Column::among(fields, &required(test.column.as_ref())?.names)?;
    let field = if test.operator() == Operator::ArrayContains { column.leaf.child(0)? } else { &column.leaf };
    let values = test.values.iter().map(|value| literal(value, field)).collect::<Option<Vec<_>>>();
    let is_stored = fields.iter().any(|field| field.name == column.path[0]);
    let Some(values) = values.filter(|_| is_stored).map(|values| values.join(", ")) else {
        return Err(Error::unsupported(format!(
            "a comparison of '{column}' could mean something else there"
        )));
    };
    let name = identifier(&column.path);
    Ok(match test.operator() {
        Operator::IsNull => format!("{name} IS NULL"),
        Operator::In if values.is_empty() => "false".to_string(),
        Operator::In => format!("{name} IN ({values})"),
        Operator::Less => format!("{name} < {values}"),
        Operator::LessOrEqual => format!("{name} <= {values}"),
        Operator::Greater => format!("{name} > {values}"),
        Operator::GreaterOrEqual => format!("{name} >= {values}"),
        Operator::StartsWith => format!("starts_with({name}, {values})"),
        Operator::EndsWith => format!("ends_with({name}, {values})"),
        Operator::Contains => format!("contains({name}, {values})"),
        Operator::Like => format!("{name} LIKE {values}"),
        Operator::ArrayContains => format!("array_has({name}, {values})"),
        Operator::Unspecified => return required(None),
    })
}

pub fn text(predicate: &Predicate, fields: &[Field]) -> Result<String> {
    let list = |operands: &[Predicate], word: &str| {
        let operands = operands.iter().map(|operand| text(operand, fields)).collect::<Result<Vec<_>>>()?;
        Ok(format!("({})", operands.join(word)))
    };
    match required(predicate.kind.as_ref())? {
        Kind::Constant(value) => Ok(value.to_string()),
        Kind::All(junction) => list(&junction.operands, " AND "),
        Kind::Any(junction) => list(&junction.operands, " OR "),
        Kind::Negation(operand) => Ok(format!("NOT ({})", text(operand, fields)?)),
        Kind::Unknown(operand) => Ok(format!("({}) IS NULL", text(operand, fields)?)),
        Kind::Comparison(test) => comparison(test, fields),
        Kind::Search(_) => Err(Error::unsupported(
            "it takes searches only joined by AND, as an OR of searches alone, or as AND NOT of a search of one column",
        )),
    }
}
