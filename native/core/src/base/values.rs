//! Rust's values as those of a reply.

use std::collections::BTreeMap;

use crate::proto::value::Kind;
use crate::proto::{Value, Values};

/// One row of a statement's output.
#[macro_export]
#[doc(hidden)]
macro_rules! row {
    ($($value:expr),* $(,)?) => {
        $crate::proto::Values { values: vec![$($crate::proto::Value::from($value)),*] }
    };
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self { kind: Some(Kind::Integer(number as i64)) }
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        (number as u64).into()
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self { kind: Some(Kind::Floating(number)) }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self { kind: Some(Kind::Binary(text.into_bytes())) }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self { kind: Some(Kind::Boolean(truth)) }
    }
}

/// A map is a list of its keys and a list of its values.
impl From<BTreeMap<String, String>> for Value {
    fn from(entries: BTreeMap<String, String>) -> Self {
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        vec![keys, values].into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(values: Vec<T>) -> Self {
        Self { kind: Some(Kind::List(Values { values: values.into_iter().map(Into::into).collect() })) }
    }
}
