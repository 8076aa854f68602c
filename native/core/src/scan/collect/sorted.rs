//! The k first rows by stored columns. Each task returns its own, and the engine merges them.

use async_trait::async_trait;

use super::Collector;
use crate::Result;
use crate::proto::{ScanSpec, SortKey};
use crate::scan::program::{Draft, Program};
use crate::scan::read::Chosen;
use crate::scan::sort::{First, stored_keys};
use crate::table::{Column, bitmap};

const MAX_SORTED_ROWS: u64 = 100_000;

pub struct Sorted {
    k: u64,
    keys: Vec<(Column, SortKey)>,
}

impl Sorted {
    pub fn of(spec: &ScanSpec, draft: &Draft) -> Option<Self> {
        let k = spec.limit.filter(|k| *k <= MAX_SORTED_ROWS && !spec.order.is_empty())?;
        Some(Self { k, keys: stored_keys(&spec.order, &draft.snapshot)? })
    }
}

#[async_trait]
impl Collector for Sorted {
    fn describe(&self, _: &Program) -> Vec<String> {
        let columns: Vec<_> = self.keys.iter().map(|(column, _)| column.to_string()).collect();
        vec![format!("limit: top {} by {}", self.k, columns.join(", "))]
    }

    fn rows(&self, passing: u64, parts: u64) -> u64 {
        passing.min(self.k.saturating_mul(parts))
    }

    async fn choose(&self, program: &Program, _: Option<&[u8]>) -> Result<Option<Chosen>> {
        let mut first = First::new(program, self.k as usize, &self.keys)?;
        for slice in &program.slices {
            let (_, rows) = program.select(*slice).await?;
            first.offer(vec![(slice.fragment, bitmap(&rows))]).await?;
        }
        Ok(Some(Chosen { addresses: first.addresses(), merits: None }))
    }
}
