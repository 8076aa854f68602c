//! For each time, an earlier one that the engine cuts to the same year, month, day or the like.
//!
//! The engine applies its own function to that one. Both have the same offset by the engine's own
//! rules for the zone, so no difference between two copies of those rules can move a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};

use crate::proto::Zone;

const DAY: i64 = 86_400;
const MICROS: i64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "minute" => Self::Minute,
            "hour" => Self::Hour,
            "day" | "dd" => Self::Day,
            "week" => Self::Week,
            "month" | "mon" | "mm" => Self::Month,
            "quarter" => Self::Quarter,
            "year" | "yyyy" | "yy" => Self::Year,
            _ => return None,
        })
    }

    /// The largest one that lies within both.
    pub fn within(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Week, Self::Month | Self::Quarter | Self::Year) => Self::Day,
            (smaller, _) => smaller,
        }
    }

    /// In seconds on a clock. `None` beyond the calendar's years.
    fn start(self, time: i64) -> Option<i64> {
        let months = match self {
            Self::Minute => return Some(time - time.rem_euclid(60)),
            Self::Hour => return Some(time - time.rem_euclid(3600)),
            Self::Day => return Some(time - time.rem_euclid(DAY)),
            // 1970 began on a Thursday.
            Self::Week => return Some(time - (time + 3 * DAY).rem_euclid(7 * DAY)),
            Self::Month => 1,
            Self::Quarter => 3,
            Self::Year => 12,
        };
        let date = NaiveDate::from_epoch_days(time.div_euclid(DAY).try_into().ok()?)?;
        let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)?;
        Some(i64::from(first.to_epoch_days()) * DAY)
    }
}

#[derive(Hash)]
pub struct Calendar {
    pub unit: Unit,
    /// Ascending times, each with the offset from then on. Without one, a time stands only for itself.
    periods: Vec<(i64, Option<i64>)>,
}

impl Calendar {
    /// Without `is_instant`, values are a clock's readings, which the engine may place in the zone.
    pub fn new(unit: Unit, zone: &Zone, is_instant: bool) -> Self {
        let offset =
            |seconds: Option<&i32>| Some(seconds.filter(|_| is_instant).map_or(0, |own| i64::from(*own)));
        let mut periods = vec![(i64::MIN, offset(zone.offsets.first()))];
        for (time, offsets) in zone.transitions.iter().zip(zone.offsets.windows(2)) {
            if is_instant {
                periods.push((*time, offset(offsets.last())));
            } else {
                // Readings between these two never occur, or occur twice.
                let (one, other) = (time + i64::from(offsets[0]), time + i64::from(offsets[1]));
                periods.extend([(one.min(other), None), (one.max(other), Some(0))]);
            }
        }
        periods.extend((!zone.transitions.is_empty()).then_some((zone.horizon - DAY, None)));
        Self { unit, periods }
    }

    fn earliest(&self, time: i64) -> Option<i64> {
        let (since, offset) = self.periods[self.periods.partition_point(|(since, _)| *since <= time) - 1];
        Some((self.unit.start(time + offset?)? - offset?).max(since))
    }

    pub fn coarse(&self, values: &ArrayRef) -> ArrayRef {
        match values.data_type() {
            DataType::Date32 => Arc::new(values.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| {
                self.earliest(i64::from(day) * DAY)
                    .map_or(day, |time| (time + DAY - 1).div_euclid(DAY) as i32)
            })),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let earliest = |time: i64| self.earliest(time.div_euclid(MICROS))?.checked_mul(MICROS);
                let times = values.as_primitive::<TimestampMicrosecondType>();
                let times = times.unary::<_, TimestampMicrosecondType>(|time| earliest(time).unwrap_or(time));
                Arc::new(times.with_timezone_opt(zone.clone()))
            }
            _ => values.clone(),
        }
    }
}
