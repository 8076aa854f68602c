//! What a filter can be for the rows of each partition.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};

use super::comparison::Comparison;
use super::filter::Filter;
use crate::Result;
use crate::base::error::required;
use crate::partition::Proved;
use crate::proto::comparison::Operator;
use crate::table::partitioning::{Scheme, Term, Transform};

const TRUTHS: [Option<bool>; 3] = [Some(false), None, Some(true)];

/// A set of SQL's three truths. It may hold one that no row has, but lacks none that some row has.
#[derive(Clone, Copy, PartialEq)]
pub struct Truths(u8);

impl Truths {
    pub const ANY: Self = Self(0b111);

    fn only(truth: Option<bool>) -> Self {
        Self(truth.map_or(0b010, |truth| if truth { 0b100 } else { 0b001 }))
    }

    fn of(truths: impl IntoIterator<Item = Option<bool>>) -> Self {
        Self(truths.into_iter().fold(0, |set, truth| set | Self::only(truth).0))
    }

    fn either(holds: bool, fails: bool) -> Self {
        Self::of([holds.then_some(Some(true)), fails.then_some(Some(false))].into_iter().flatten())
    }

    fn each(self) -> impl Iterator<Item = Option<bool>> {
        TRUTHS.into_iter().filter(move |truth| self.0 & Self::only(*truth).0 != 0)
    }

    /// AND takes the lesser of two truths in the order of `TRUTHS`, and OR the greater.
    fn joined(self, other: Self, pick: fn(u8, u8) -> u8) -> Self {
        let pairs = self
            .each()
            .flat_map(|one| other.each().map(move |two| pick(Self::only(one).0, Self::only(two).0)));
        Self(pairs.fold(0, |set, truth| set | truth))
    }

    /// Whether every row is `wanted`, or none is. `None` if only the rows can tell.
    pub fn verdict(self, wanted: bool) -> Option<bool> {
        let wanted = Self::only(Some(wanted));
        (self.0 & wanted.0 == 0).then_some(false).or((self == wanted).then_some(true))
    }
}

impl Filter {
    /// For each of the proved partitions.
    pub fn truths(&self, scheme: &Scheme, proved: &Proved) -> Vec<Truths> {
        let all = |truths| vec![truths; proved.partitions.len()];
        let mapped = |operand: &Self, change: fn(Option<bool>) -> Option<bool>| {
            operand.truths(scheme, proved).into_iter().map(|own| Truths::of(own.each().map(change))).collect()
        };
        let fold = |operands: &[Self], start: bool, pick: fn(u8, u8) -> u8| {
            operands.iter().fold(all(Truths::only(Some(start))), |so_far, operand| {
                let pairs = so_far.into_iter().zip(operand.truths(scheme, proved));
                pairs.map(|(one, other)| one.joined(other, pick)).collect()
            })
        };
        match self {
            Self::Constant(truth) => all(Truths::only(*truth)),
            Self::All(operands) => fold(operands, true, u8::min),
            Self::Any(operands) => fold(operands, false, u8::max),
            Self::Not(operand) => mapped(operand, |truth| truth.map(|truth| !truth)),
            Self::IsUnknown(operand) => mapped(operand, |truth| Some(truth.is_none())),
            Self::Search(_) => all(Truths::ANY),
            Self::Scalar(scalar) => scalar.truths(scheme, proved).to_vec(),
            Self::Comparison(comparison) => {
                let mut truths = all(Truths::ANY);
                let terms = scheme.terms.iter().zip(&proved.values);
                for (term, values) in terms.filter(|(term, _)| term.column.path == comparison.column.path) {
                    // The rows themselves will give the same error.
                    let known = compared(comparison, term, values).unwrap_or_default();
                    truths.iter_mut().zip(known).for_each(|(truths, known)| truths.0 &= known.0);
                }
                truths
            }
        }
    }
}

fn numbers(values: &dyn Array) -> Result<Vec<Option<i64>>> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().iter().collect())
}

/// `values` are those of `term` in each partition. Empty if they tell nothing.
fn compared(comparison: &Comparison, term: &Term, values: &ArrayRef) -> Result<Vec<Truths>> {
    let (transform, operator) = (term.transform, comparison.operator);
    if transform == Transform::Identity {
        return Ok(comparison.evaluate(values)?.iter().map(Truths::only).collect());
    }
    let (is_bucket, values) = (matches!(transform, Transform::Bucket(_)), numbers(values)?.into_iter());
    let may_be_null = |value: Option<i64>| value.is_none() || is_bucket && value == Some(0);
    if operator == Operator::IsNull {
        return Ok(values.map(|value| Truths::either(may_be_null(value), value.is_some())).collect());
    }
    let constants = required(comparison.typed_values())?;
    let is_date = constants.data_type() == &DataType::Date32;
    let of_value: Box<dyn Fn(i64) -> Truths> = match operator {
        Operator::In => {
            let mut listed = numbers(&transform.apply(&constants)?)?;
            listed.sort_unstable();
            let is_one_value = is_date && transform == Transform::Days;
            Box::new(move |value| {
                let is_listed = listed.binary_search(&Some(value)).is_ok();
                Truths::either(is_listed, !(is_listed && is_one_value))
            })
        }
        _ if is_bucket || constants.is_empty() => return Ok(Vec::new()),
        _ => {
            // The comparison changes its truth between this time and the next.
            let constant = required(numbers(&constants)?[0])?;
            let is_after = matches!(operator, Operator::Less | Operator::GreaterOrEqual);
            let last = constant.saturating_sub(i64::from(is_after));
            let [before, after] = [last, last.saturating_add(1)].map(|time| transform.of_time(time, is_date));
            match operator {
                Operator::Less | Operator::LessOrEqual => {
                    Box::new(move |value| Truths::either(value <= before, value >= after))
                }
                _ => Box::new(move |value| Truths::either(value >= after, value <= before)),
            }
        }
    };
    let truths = |value: Option<i64>| {
        let unknown = (may_be_null(value) || comparison.has_null).then_some(None);
        Truths::of(value.into_iter().flat_map(|value| of_value(value).each()).chain(unknown))
    };
    Ok(values.map(truths).collect())
}
