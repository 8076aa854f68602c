//! The rows themselves, in no order.

use super::Collector;
use crate::proto::{ScanPart, ScanSpec};
use crate::scan::program::Program;
use crate::scan::split;

pub struct Rows {
    /// Includes the offset.
    limit: Option<u64>,
    offset: Option<u64>,
}

impl Rows {
    pub fn of(spec: &ScanSpec) -> Self {
        // With an order, the engine needs every row to find the first.
        let unordered = |rows: Option<u64>| rows.filter(|_| spec.order.is_empty());
        Self { limit: unordered(spec.limit), offset: unordered(spec.offset) }
    }
}

impl Collector for Rows {
    fn describe(&self, _: &Program) -> Vec<String> {
        let limit = self.limit.map(|limit| format!("limit: {limit}"));
        limit.into_iter().chain(self.offset.map(|offset| format!("offset: {offset}"))).collect()
    }

    fn rows(&self, passing: u64, parts: u64) -> u64 {
        self.limit.map_or(passing, |limit| passing.min(limit.saturating_mul(parts)))
    }

    fn parts(&self, program: &Program, selectivity: f64) -> Vec<ScanPart> {
        if !program.has_filter() && self.limit.or(self.offset).is_some() {
            return split::window(&program.fetcher.snapshot, self.offset.unwrap_or(0), self.limit);
        }
        let parts = split::for_reading(program, &program.candidates(), selectivity).into_iter();
        parts.map(|part| ScanPart { take: self.limit, ..part }).collect()
    }
}
