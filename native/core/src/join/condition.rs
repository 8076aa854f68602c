//! The part of a join's filter that uses the query's row, as a filter for one query.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_empty_array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;

use super::queries::Queries;
use crate::proto::Outline;
use crate::proto::comparison::Operator;
use crate::proto::sql_type::Kind;
use crate::scan::{Comparison, Filter};
use crate::table::{Column, Snapshot};
use crate::types::layout;
use crate::{Error, Result};

/// The engine's name for each, and the operator if the column stands on the left or on the right.
const OPERATORS: [(&str, Operator, Option<Operator>); 10] = [
    ("EqualTo", Operator::In, Some(Operator::In)),
    ("In", Operator::In, None),
    ("LessThan", Operator::Less, Some(Operator::Greater)),
    ("LessThanOrEqual", Operator::LessOrEqual, Some(Operator::GreaterOrEqual)),
    ("GreaterThan", Operator::Greater, Some(Operator::Less)),
    ("GreaterThanOrEqual", Operator::GreaterOrEqual, Some(Operator::LessOrEqual)),
    ("StartsWith", Operator::StartsWith, None),
    ("EndsWith", Operator::EndsWith, None),
    ("Contains", Operator::Contains, None),
    ("ArrayContains", Operator::ArrayContains, Some(Operator::In)),
];

fn refused(outline: &Outline) -> Error {
    Error::unsupported(format!(
        "SEARCH_JOIN: where the filter uses _query, it must compare stored columns as they are with values of the query, \
         by =, <>, <, >, IN or array_contains, and this one has {}; store the computed column, or cast the query's value instead",
        outline.name
    ))
}

fn no_condition() -> Error {
    Error::invalid("SEARCH_JOIN: the filter must be a condition, such as id <> _query.id")
}

/// Whether the engine's cast means what Arrow's does.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let rank = |own| [Int8, Int16, Int32, Int64, Float32, Float64].iter().position(|known| known == own);
    let digits = |own: &DataType| match own {
        Decimal128(precision, scale) => Some((i32::from(*precision) - i32::from(*scale), *scale)),
        _ => [3, 5, 10, 19].get(rank(from)?).filter(|_| own == from).map(|whole| (*whole, 0)),
    };
    match (from, to) {
        (List(from), List(to)) => is_widening(from.data_type(), to.data_type()),
        (_, Decimal128(..)) => {
            digits(from).zip(digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1)
        }
        _ => rank(from).is_some_and(|from| Some(from) <= rank(to)),
    }
}

pub struct Binder<'a> {
    pub snapshot: &'a Snapshot,
    pub queries: &'a Queries,
    pub query: usize,
}

impl Binder<'_> {
    fn value(&self, outline: &Outline) -> Result<ArrayRef> {
        Ok(self.queries.input(&outline.input).ok_or_else(|| refused(outline))?.slice(self.query, 1))
    }

    /// And the type that it is cast to. The engine takes a number to a decimal in two steps.
    fn column(&self, subject: &Outline) -> Result<(Column, Option<DataType>)> {
        let (Some(target), [operand]) = (&subject.target, &subject.operands[..]) else {
            let path = subject.column.as_ref().ok_or_else(|| refused(subject))?;
            return Ok((Column::resolve(self.snapshot, &path.names)?, None));
        };
        let ((column, first), target) = (self.column(operand)?, layout(target)?);
        let from = first.clone().map_or_else(|| layout(&column.leaf), Ok)?;
        let is_exact = is_widening(&from, &target) && first.is_none_or(|first| !first.is_floating());
        if is_exact { Ok((column, Some(target))) } else { Err(refused(subject)) }
    }

    fn compare(&self, subject: &Outline, operator: Operator, values: &ArrayRef) -> Result<Filter> {
        let (column, widened) = self.column(subject)?;
        if values.data_type().is_nested() {
            return Err(refused(subject));
        }
        let mut comparison = Comparison::of(column, operator, values)?;
        comparison.widened = widened;
        Ok(Filter::Comparison(Box::new(comparison)))
    }

    fn is_null(&self, subject: &Outline) -> Result<Filter> {
        self.compare(subject, Operator::IsNull, &new_empty_array(&DataType::Boolean))
    }

    fn comparison(&self, name: &str, outline: &Outline) -> Result<Filter> {
        let &(_, left, right) = OPERATORS.iter().find(|own| own.0 == name).ok_or_else(|| refused(outline))?;
        let (subject, operator, values) = match &outline.operands[..] {
            [value, subject] if !value.input.is_empty() => {
                (subject, right.ok_or_else(|| refused(outline))?, self.value(value)?)
            }
            [subject, values @ ..] if values.iter().all(|value| !value.input.is_empty()) => {
                let values = values.iter().map(|value| self.value(value)).collect::<Result<Vec<_>>>()?;
                (subject, left, concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
            }
            _ => return Err(refused(outline)),
        };
        match values.as_list_opt::<i32>().filter(|_| name == "ArrayContains" && operator == Operator::In) {
            // A NULL array is as a list with one NULL.
            Some(list) if list.is_null(0) => {
                self.compare(subject, operator, &new_null_array(&list.value_type(), 1))
            }
            Some(list) => self.compare(subject, operator, &list.value(0)),
            None => self.compare(subject, operator, &values),
        }
    }

    pub fn filter(&self, outline: &Outline) -> Result<Filter> {
        let each = || outline.operands.iter().map(|operand| self.filter(operand)).collect::<Result<Vec<_>>>();
        let not = |filter| Filter::Not(Box::new(filter));
        Ok(match (outline.name.as_str(), &outline.operands[..]) {
            _ if !outline.input.is_empty() => {
                let value = self.value(outline)?;
                Filter::Constant(value.as_boolean_opt().ok_or_else(no_condition)?.iter().next().flatten())
            }
            _ if outline.column.is_some() && self.column(outline)?.0.leaf.kind() != Kind::Boolean => {
                return Err(no_condition());
            }
            _ if outline.column.is_some() => {
                self.compare(outline, Operator::In, &(Arc::new(BooleanArray::from(vec![true])) as _))?
            }
            ("And", _) => Filter::All(each()?),
            ("Or", _) => Filter::Any(each()?),
            ("Not", [operand]) => not(self.filter(operand)?),
            ("IsNull", [subject]) => self.is_null(subject)?,
            ("IsNotNull", [subject]) => not(self.is_null(subject)?),
            ("EqualNullSafe", [one, other]) => {
                let (subject, value) = if one.input.is_empty() { (one, other) } else { (other, one) };
                let (is_null, equals) = (self.is_null(subject)?, self.comparison("EqualTo", outline)?);
                if self.value(value)?.is_null(0) { is_null } else { Filter::All(vec![equals, not(is_null)]) }
            }
            (name, _) => self.comparison(name, outline)?,
        })
    }
}
