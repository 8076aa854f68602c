//! Compares a column with constants as Spark does. Lance differs on NaN, -0.0 and time units, so
//! this runs on layouts: on the very values that the engine would see.

use std::collections::HashSet;
use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::{cmp, comparison};
use arrow::compute::{cast, filter, is_not_null, is_null};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::base::error::required;
use crate::proto;
use crate::proto::comparison::Operator;
use crate::table::{Column, Snapshot};
use crate::types::{comparable, comparable_array, convert, layout};
use crate::{Error, Result};

/// Longer IN lists are hashed.
const SHORT_LIST: usize = 8;

pub struct Comparison {
    pub column: Column,
    pub operator: Operator,
    /// The constants other than NULL, made `comparable`.
    pub values: ArrayRef,
    pub has_null: bool,
    /// A wider type in which the column is compared. No index or partition is asked about that.
    pub widened: Option<DataType>,
    hashed: Option<(RowConverter, HashSet<Box<[u8]>>)>,
}

impl Comparison {
    pub fn new(snapshot: &Snapshot, comparison: &proto::Comparison) -> Result<Self> {
        let column = Column::resolve(snapshot, &required(comparison.column.as_ref())?.names)?;
        let operator = comparison.operator();
        let data_type = match operator {
            Operator::IsNull => DataType::Boolean,
            Operator::ArrayContains => layout(column.leaf.child(0)?)?,
            _ => layout(&column.leaf)?,
        };
        let values = comparable_array(&comparison.values.iter().collect::<Vec<_>>(), &data_type)?;
        Self::of(column, operator, &values)
    }

    /// `constants` have the layout of the column, or of its elements.
    pub fn of(column: Column, operator: Operator, constants: &ArrayRef) -> Result<Self> {
        let values = comparable(&filter(constants, &is_not_null(constants)?)?)?;
        let mut hashed = None;
        if values.len() > SHORT_LIST {
            let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
            let set = converter
                .convert_columns(std::slice::from_ref(&values))?
                .iter()
                .map(|row| row.data().into())
                .collect();
            hashed = Some((converter, set));
        }
        Ok(Self { column, operator, has_null: values.len() < constants.len(), values, widened: None, hashed })
    }

    pub fn evaluate(&self, column: &ArrayRef) -> Result<BooleanArray> {
        let column = &self.widened.as_ref().map_or(Ok(column.clone()), |wider| cast(column, wider))?;
        match self.operator {
            Operator::IsNull => return Ok(is_null(column)?),
            Operator::In => return self.is_in(&comparable(column)?),
            _ if self.values.is_empty() => return Ok(BooleanArray::new_null(column.len())),
            Operator::ArrayContains => return self.array_contains(column),
            Operator::Like => {
                return Ok(comparison::like(column, &Scalar::new(convert(&self.values, &DataType::Utf8)?))?);
            }
            _ => {}
        }
        let compare = match self.operator {
            Operator::Less => cmp::lt,
            Operator::LessOrEqual => cmp::lt_eq,
            Operator::Greater => cmp::gt,
            Operator::GreaterOrEqual => cmp::gt_eq,
            Operator::StartsWith => comparison::starts_with,
            Operator::EndsWith => comparison::ends_with,
            Operator::Contains => comparison::contains,
            _ => return Err(Error::internal("a comparison has no operator")),
        };
        Ok(compare(&comparable(column)?, &Scalar::new(self.values.slice(0, 1)))?)
    }

    fn is_in(&self, column: &ArrayRef) -> Result<BooleanArray> {
        let mut found = BooleanBuffer::new_unset(column.len());
        match &self.hashed {
            Some((converter, set)) => {
                found = converter
                    .convert_columns(std::slice::from_ref(column))?
                    .iter()
                    .map(|row| set.contains(row.data()))
                    .collect()
            }
            None => {
                for index in 0..self.values.len() {
                    found = &found | cmp::eq(column, &Scalar::new(self.values.slice(index, 1)))?.values();
                }
            }
        }
        // With a NULL in the list, a value that is not found may still be that one.
        let known = self.has_null.then(|| NullBuffer::new(found.clone()));
        Ok(BooleanArray::new(found, NullBuffer::union(column.nulls(), known.as_ref())))
    }

    fn array_contains(&self, column: &ArrayRef) -> Result<BooleanArray> {
        let lists = required(column.as_list_opt::<i32>())?;
        let equal = self.is_in(&comparable(lists.values())?)?;
        let test = |(row, ends): (usize, &[i32])| {
            let elements = equal.slice(ends[0] as usize, (ends[1] - ends[0]) as usize);
            let found = elements.true_count() > 0;
            (lists.is_valid(row) && (found || elements.null_count() == 0)).then_some(found)
        };
        Ok(lists.value_offsets().windows(2).enumerate().map(test).collect())
    }

    /// The constants in the column's layout, unless they are text that is not UTF-8.
    pub fn typed_values(&self) -> Option<ArrayRef> {
        let field = if self.operator == Operator::ArrayContains {
            self.column.leaf.child(0).ok()?
        } else {
            &self.column.leaf
        };
        convert(&self.values, &layout(field).ok()?).ok()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let values = self.typed_values().unwrap_or(self.values.clone());
        let values = match values.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                convert(&values, &DataType::Timestamp(*unit, None)).unwrap_or(values.clone())
            }
            _ => values,
        };
        let quote = if values.data_type() == &DataType::Utf8 { "'" } else { "" };
        let formatter = ArrayFormatter::try_new(&values, &FormatOptions::new()).map_err(|_| fmt::Error)?;
        let mut shown: Vec<_> = (0..values.len().min(SHORT_LIST))
            .map(|index| format!("{quote}{}{quote}", formatter.value(index)))
            .collect();
        shown.extend((values.len() > SHORT_LIST).then(|| "...".to_string()));
        shown.extend(self.has_null.then(|| "NULL".to_string()));
        let (column, list) = (&self.column, shown.join(", "));
        match self.operator {
            Operator::IsNull => write!(f, "{column} IS NULL"),
            Operator::In if shown.len() == 1 => write!(f, "{column} = {list}"),
            Operator::In => write!(f, "{column} IN ({list})"),
            Operator::Less => write!(f, "{column} < {list}"),
            Operator::LessOrEqual => write!(f, "{column} <= {list}"),
            Operator::Greater => write!(f, "{column} > {list}"),
            Operator::GreaterOrEqual => write!(f, "{column} >= {list}"),
            other => write!(f, "{}({column}, {list})", other.as_str_name().to_lowercase()),
        }
    }
}
