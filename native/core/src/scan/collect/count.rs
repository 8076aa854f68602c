//! The number of rows. It reads no column but those that the filter compares.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use async_trait::async_trait;
use prost::Message;

use super::Collector;
use crate::Result;
use crate::base::error::required;
use crate::proto::Slice;
use crate::scan::filter::Filter;
use crate::scan::prepare::{Job, Work};
use crate::scan::program::Program;
use crate::scan::read::Reader;

pub struct Count;

/// How many rows of `slices` pass the program's filter.
pub async fn count_rows(program: &Program, slices: &[Slice]) -> Result<u64> {
    if let Filter::Search(call) = program.filter {
        let count = program.searcher.count(call, slices).await?;
        program.fetcher.metrics.rows_matched.add(count);
        return Ok(count);
    }
    program.searcher.read_ahead(slices).await?;
    let mut count = 0;
    for slice in slices {
        count += Box::pin(program.select(*slice)).await?.1.count_ones(..) as u64;
    }
    Ok(count)
}

#[async_trait]
impl Collector for Count {
    fn describe(&self, program: &Program) -> Vec<String> {
        vec![format!("count: {}", if program.has_filter() { "pushed" } else { "from the manifest" })]
    }

    fn rows(&self, _: u64, _: u64) -> u64 {
        1
    }

    fn is_gathered(&self, _: &Program) -> bool {
        true
    }

    async fn work(&self, program: &Program) -> Result<Work> {
        let mut undecided = program.candidates();
        undecided.retain(|size| program.verdict(size.id).is_none());
        Ok(program.work(&undecided, 0.0))
    }

    async fn gather(&self, job: &Job<'_>) -> Result<Option<Vec<u8>>> {
        let program = &job.scan.program;
        let whole =
            program.fetcher.snapshot.fragments.iter().filter(|size| program.verdict(size.id) == Some(true));
        let mut total: u64 = whole.map(|size| u64::from(size.live)).sum();
        for count in job.collect("count").await? {
            total += u64::decode(&count[..])?;
        }
        Ok(Some(total.encode_to_vec()))
    }

    async fn collect(&self, program: &Program) -> Result<Vec<u8>> {
        Ok(count_rows(program, &program.slices).await?.encode_to_vec())
    }

    async fn read(&self, reader: Reader<'_>) -> Result<()> {
        let count: ArrayRef =
            Arc::new(Int64Array::from(vec![u64::decode(required(reader.gathered)?)? as i64]));
        reader.send(vec![count; reader.schema.fields().len()], 1).await
    }
}
