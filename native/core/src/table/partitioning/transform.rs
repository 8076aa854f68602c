//! What a term of PARTITIONED BY makes of its column's values.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::{DateTime, Datelike};
use lance::dataset::mem_wal::evaluate_sharding_spec_with_embedded_columns;
use lance_table::system_index::mem_wal::{ShardingField, ShardingSpec};
use serde::{Deserialize, Serialize};

use crate::proto::Field;
use crate::proto::sql_type::Kind;
use crate::{Error, Result};

const MAX_BUCKETS: u32 = 100_000;
const HOUR_MICROS: i64 = 3_600_000_000;
/// About 250,000 years, where the calendar ends. Later days count as this one, which keeps the order.
const LAST_DAY: i64 = 90_000_000;

/// Those of time count whole units from 1970, in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transform {
    Identity,
    Bucket(u32),
    Years,
    Months,
    Days,
    Hours,
}

impl Transform {
    pub fn parse(name: &str, constants: &[String]) -> Result<Self> {
        Ok(match (name.to_lowercase().as_str(), constants) {
            ("identity", []) => Self::Identity,
            ("bucket", [count]) => match count.parse() {
                Ok(count @ 1..=MAX_BUCKETS) => Self::Bucket(count),
                _ => {
                    return Err(Error::invalid(format!(
                        "the number of buckets must be from 1 to {MAX_BUCKETS}, not {count}"
                    )));
                }
            },
            ("years" | "year", []) => Self::Years,
            ("months" | "month", []) => Self::Months,
            ("days" | "day" | "date", []) => Self::Days,
            ("hours" | "hour" | "date_hour", []) => Self::Hours,
            ("cluster_by" | "sorted_bucket", _) => {
                return Err(Error::unsupported(
                    "a table keeps no order of its own; leave out CLUSTER BY and SORTED BY, and run OPTIMIZE with ZORDER BY or ORDER BY",
                ));
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "a table cannot be partitioned by this {name}(...); use a column, bucket(n, column), or years, months, days or hours of a column"
                )));
            }
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Bucket(_) => "bucket",
            Self::Years => "years",
            Self::Months => "months",
            Self::Days => "days",
            Self::Hours => "hours",
        }
    }

    pub fn constants(self) -> Vec<String> {
        if let Self::Bucket(count) = self { vec![count.to_string()] } else { Vec::new() }
    }

    /// What its column must be, unless `field` is that.
    pub fn needs(self, field: &Field) -> Option<&'static str> {
        use Kind::*;
        let (kind, is_instant) = (field.kind(), matches!(field.kind(), Timestamp | TimestampNtz));
        let (fits, needed) = match self {
            Self::Identity => (true, "a simple type other than FLOAT, DOUBLE, JSON or a blob"),
            Self::Bucket(_) => (
                is_instant || matches!(kind, Tinyint | Smallint | Int | Bigint | String | Date),
                "a whole number, a string, a date or a timestamp",
            ),
            Self::Hours => (is_instant, "a timestamp"),
            _ => (is_instant || kind == Date, "a date or a timestamp"),
        };
        (!fits || !field.is_discrete()).then_some(needed)
    }

    /// For a transform of time, and a day or a microsecond.
    pub fn of_time(self, time: i64, is_date: bool) -> i64 {
        let day = if is_date { time } else { time.div_euclid(24 * HOUR_MICROS) };
        let date =
            || DateTime::from_timestamp(day.clamp(-LAST_DAY, LAST_DAY) * 86_400, 0).unwrap_or_default();
        match self {
            Self::Years => i64::from(date().year() - 1970),
            Self::Months => i64::from(date().year() - 1970) * 12 + i64::from(date().month0()),
            Self::Hours => time.div_euclid(HOUR_MICROS),
            _ => day,
        }
    }

    /// Takes a layout. The result is that again for `Identity`, and else a BIGINT.
    pub fn apply(self, values: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Identity => Ok(values.clone()),
            Self::Bucket(count) => buckets(values, count),
            _ => {
                let (times, is_date) =
                    (cast(values, &DataType::Int64)?, values.data_type() == &DataType::Date32);
                let times = times.as_primitive::<Int64Type>();
                Ok(Arc::new(times.unary::<_, Int64Type>(|time| self.of_time(time, is_date))))
            }
        }
    }

    /// A result of `apply`, other than the identity's, for people.
    pub fn show(self, number: i64) -> impl fmt::Display {
        let time = move |seconds: i64, format| {
            let time = DateTime::from_timestamp(number.saturating_mul(seconds), 0);
            time.map_or(number.to_string(), |time| time.format(format).to_string())
        };
        match self {
            Self::Years => format!("{:04}", 1970 + number),
            Self::Months => format!("{:04}-{:02}", 1970 + number.div_euclid(12), 1 + number.rem_euclid(12)),
            Self::Days => time(86_400, "%Y-%m-%d"),
            Self::Hours => time(3_600, "%Y-%m-%d-%H"),
            _ => number.to_string(),
        }
    }
}

/// Lance's own hash, which lance-spark's bucketed tables have. NULL is in bucket 0.
fn buckets(values: &ArrayRef, count: u32) -> Result<ArrayRef> {
    const NAME: &str = "value";
    let field = ShardingField {
        field_id: NAME.to_string(),
        source_ids: Vec::new(),
        transform: Some("bucket".to_string()),
        expression: None,
        result_type: "int32".to_string(),
        parameters: [("column".into(), NAME.into()), ("num_buckets".into(), count.to_string())].into(),
    };
    let (batch, spec) = (
        RecordBatch::try_from_iter([(NAME, values.clone())])?,
        ShardingSpec { spec_id: 0, fields: vec![field] },
    );
    Ok(cast(evaluate_sharding_spec_with_embedded_columns(&batch, &spec)?.column(0), &DataType::Int64)?)
}
