//! Reads one part of a scan into batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float32Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::TryStreamExt;
use futures::future::try_join_all;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::Scan;
use super::blobs::references;
use super::filter::Evaluator;
use super::program::{Measure, Output, Program};
use crate::Result;
use crate::base::error::required;
use crate::base::memory::with_room;
use crate::base::port::Port;
use crate::proto::{self, Predicate, ReadScan, ScanPart, ScanSpec, Slice, TableRef};
use crate::search::explanations;
use crate::table::{address, bitmap, bitset};
use crate::types::layout;

/// Slices that are filtered together and fetched by one scanner, so that their reads overlap.
pub const SLICES_AT_A_TIME: usize = 16;
const SCORED_AT_A_TIME: usize = 8192;
/// An explanation or a blob's reference is far larger than a score, so only so many are held.
const EXPLAINED_AT_A_TIME: usize = 4096;

/// Rows that were chosen before any is read.
pub struct Chosen {
    pub addresses: RoaringTreemap,
    pub merits: Option<Merits>,
}

/// What chosen rows were ranked by, which need not be worked out again.
pub struct Merits {
    pub measure: Measure,
    /// By address.
    pub of: Box<dyn Fn(u64) -> f32 + Send + Sync>,
}

pub struct Reader<'a> {
    pub program: &'a Program,
    pub schema: SchemaRef,
    /// The answer, if preparation has found it.
    pub gathered: Option<&'a [u8]>,
    part: &'a ScanPart,
    port: &'a Port,
    chosen: Option<Chosen>,
}

pub async fn read(task: &ReadScan, port: &Port) -> Result<()> {
    let gathered = task.prepared.as_ref().and_then(|prepared| prepared.gathered.as_deref());
    let choose = || async {
        let scan = Scan::for_task(task, &port.metrics).await?;
        Ok((scan.collector.choose(&scan.program, gathered).await?, scan))
    };
    let (chosen, Scan { spec, program, collector }) = with_room(choose).await?;
    let (schema, part) = (output_schema(&spec.columns)?, required(task.part.as_ref())?);
    collector.read(Reader { program: &program, schema, gathered, part, port, chosen }).await
}

/// The rows to return from one slice.
struct Pick<'a> {
    slice: Slice,
    rows: RoaringBitmap,
    evaluator: Option<Evaluator<'a>>,
}

pub fn output_schema(columns: &[proto::Field]) -> Result<SchemaRef> {
    let fields = columns.iter().map(|column| Ok(Field::new(&column.name, layout(column)?, true)));
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

impl<'a> Reader<'a> {
    pub async fn send(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<()> {
        self.port.emit(batch(&self.schema, columns, rows)?).await
    }

    /// Sends the program's outputs for the chosen rows, or else for all that pass its filter.
    pub async fn send_rows(&self) -> Result<()> {
        let mut slices: Vec<_> = match &self.chosen {
            Some(Chosen { addresses, .. }) if self.gathered.is_some() => {
                addresses.bitmaps().map(|(fragment, _)| Slice { fragment, start: 0, end: u32::MAX }).collect()
            }
            _ => self.part.slices.clone(),
        };
        // A join's filter, which came after the plan, may rule out more.
        slices.retain(|slice| self.program.verdict(slice.fragment) != Some(false));
        let (mut skip, mut left) = (self.part.skip, self.part.take.unwrap_or(u64::MAX));
        for slices in slices.chunks(if self.part.take.is_some() { 1 } else { SLICES_AT_A_TIME }) {
            if left == 0 {
                break;
            }
            let mut picks = try_join_all(slices.iter().map(|slice| self.pick(*slice))).await?;
            for Pick { rows, .. } in &mut picks {
                let skipped = skip.min(rows.len());
                rows.remove_smallest(skipped);
                rows.remove_biggest(rows.len().saturating_sub(left));
                (skip, left) = (skip - skipped, left - rows.len());
            }
            if !self
                .program
                .outputs
                .iter()
                .any(|output| matches!(output, Output::Explanation(..) | Output::Blob(_)))
            {
                self.emit(&mut picks).await?;
                continue;
            }
            for mut pick in picks {
                for rows in
                    std::mem::take(&mut pick.rows).iter().collect::<Vec<_>>().chunks(EXPLAINED_AT_A_TIME)
                {
                    pick.rows = rows.iter().collect();
                    self.emit(std::slice::from_mut(&mut pick)).await?;
                }
            }
        }
        Ok(())
    }

    async fn pick(&self, slice: Slice) -> Result<Pick<'a>> {
        let Some(chosen) = &self.chosen else {
            let (evaluator, rows) = self.program.select(slice).await?;
            return Ok(Pick { slice, rows: bitmap(&rows), evaluator: Some(evaluator) });
        };
        let rows = chosen.addresses.bitmaps().find(|(fragment, _)| *fragment == slice.fragment);
        let rows = rows.iter().flat_map(|(_, rows)| rows.range(slice.start..slice.end)).collect();
        Ok(Pick { slice, rows, evaluator: None })
    }

    /// The values of a computed column for a pick's rows.
    async fn compute(&self, output: &Output, pick: &mut Pick<'a>) -> Result<ArrayRef> {
        if let Output::Measure(own) = output
            && let Some(Chosen { merits: Some(Merits { measure, of }), .. }) = &self.chosen
            && own == measure
        {
            let merits = pick.rows.iter().map(|row| of(address(pick.slice.fragment, row)));
            return Ok(Arc::new(Float32Array::from_iter_values(merits.map(|merit| measure.value(merit)))));
        }
        if let Output::Blob(column) = output {
            return references(&self.program.fetcher, column, pick.slice.fragment, &pick.rows).await;
        }
        let evaluator = match &mut pick.evaluator {
            Some(evaluator) => evaluator,
            empty => empty.insert(self.program.evaluator(pick.slice).await?),
        };
        let within =
            bitset(&pick.rows, self.program.fetcher.snapshot.size(pick.slice.fragment)?.rows as usize);
        match output {
            Output::Predicate(filter) => {
                let (holds, fails) = (
                    evaluator.rows(filter, true, &within).await?,
                    evaluator.rows(filter, false, &within).await?,
                );
                Ok(Arc::new(
                    within
                        .ones()
                        .map(|row| (holds[row] || fails[row]).then_some(holds[row]))
                        .collect::<BooleanArray>(),
                ))
            }
            Output::Measure(Measure::Distance) => {
                let nearest = required(self.program.nearest.as_ref())?;
                Ok(Arc::new(nearest.distances(&self.program.fetcher, pick.slice.fragment, &pick.rows).await?))
            }
            Output::Measure(Measure::Score(calls)) => {
                let mut scorer = evaluator.search.scorer(calls, &within).await?;
                let rows: Vec<u32> = pick.rows.iter().collect();
                Ok(Arc::new(Float32Array::from_iter_values(
                    rows.chunks(SCORED_AT_A_TIME).flat_map(|rows| scorer.scores(rows)),
                )))
            }
            Output::Explanation(calls, field) => {
                let rows = evaluator.search.explain(calls, &pick.rows.iter().collect::<Vec<_>>()).await?;
                explanations(
                    &self.program.searcher.searches,
                    &rows.into_iter().map(Some).collect::<Vec<_>>(),
                    field,
                )
            }
            Output::Stored(_) | Output::Blob(_) => required(None),
        }
    }

    async fn emit(&self, picks: &mut [Pick<'a>]) -> Result<()> {
        let mut picks: Vec<_> = picks.iter_mut().filter(|pick| !pick.rows.is_empty()).collect();
        if picks.is_empty() {
            return Ok(());
        }
        let mut computed = Vec::new();
        for output in self.program.outputs.iter().filter(|output| !matches!(output, Output::Stored(_))) {
            let mut pieces = Vec::new();
            for pick in &mut picks {
                pieces.push(self.compute(output, pick).await?);
            }
            computed.push(arrow::compute::concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        let selection =
            picks.into_iter().map(|pick| (pick.slice.fragment, std::mem::take(&mut pick.rows))).collect();
        let mut batches = self.program.fetcher.fetch(&self.program.stored_fields(), selection).await?;
        let mut done = 0;
        while let Some(fetched) = batches.try_next().await? {
            let rows = fetched.addresses.len();
            let mut stored = fetched.columns.into_iter();
            let mut computed = computed.iter().map(|column| column.slice(done, rows));
            let column = |output: &Output| {
                required(if let Output::Stored(_) = output { stored.next() } else { computed.next() })
            };
            let columns = self.program.outputs.iter().map(column).collect::<Result<_>>()?;
            done += rows;
            if rows > 0 {
                self.send(columns, rows).await?;
            }
        }
        Ok(())
    }
}

/// The addresses of the live rows of `fragments` that satisfy all of `filters`.
pub async fn matching_addresses(
    table: &TableRef,
    filters: Vec<Predicate>,
    fragments: &[u32],
) -> Result<RoaringTreemap> {
    let spec = ScanSpec { table: Some(table.clone()), filters, ..ScanSpec::default() };
    let mut program = Scan::open(&spec, &Arc::default()).await?.program;
    let candidates = fragments.iter().filter(|id| program.verdict(**id) != Some(false));
    let whole =
        |id: &u32| Ok(Slice { fragment: *id, start: 0, end: program.fetcher.snapshot.size(*id)?.rows });
    program.slices = candidates.map(whole).collect::<Result<_>>()?;
    let mut bitmaps = Vec::new();
    for slice in &program.slices {
        let mut rows = bitmap(&program.select(*slice).await?.1);
        rows.optimize();
        bitmaps.push((slice.fragment, rows));
    }
    Ok(RoaringTreemap::from_bitmaps(bitmaps.into_iter().filter(|(_, rows)| !rows.is_empty())))
}
