//! `min`, `max` and `count` of columns. A fragment is read only if no metadata gives its share exactly.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use prost::Message;

use super::Collector;
use crate::Result;
use crate::base::error::required;
use crate::partition::Zones;
use crate::proto::aggregate::Function;
use crate::proto::{ScanSpec, Value, Values, value};
use crate::scan::prepare::{Job, Work};
use crate::scan::program::{Draft, Output, Program};
use crate::scan::read::{Reader, SLICES_AT_A_TIME};
use crate::scan::split;
use crate::table::indexes::Bounds;
use crate::table::partitioning::Transform;
use crate::table::{Column, FragmentSize};
use crate::types::{array, extreme, layout, value_at};

/// Each is a function and its column. The count of rows has none.
pub struct Aggregates(Vec<(Function, Option<Column>)>);

/// A value for each aggregate, over some rows.
type Share = Vec<Value>;

/// Whether a scan can have its `aggregates`. Its columns are their results.
pub fn can_aggregate(spec: &ScanSpec) -> bool {
    // Which of 0.0 and -0.0 the engine takes depends on the order of rows.
    spec.columns.iter().all(|column| column.is_discrete())
}

fn count_of(value: &Value) -> u64 {
    if let Some(value::Kind::Integer(count)) = value.kind { count as u64 } else { 0 }
}

/// Of a column that the table is partitioned by.
fn constant_bounds(program: &Program, column: &Column, size: &FragmentSize) -> Option<Bounds> {
    let (terms, proved) = (&program.fetcher.snapshot.scheme.terms, program.proved.as_ref()?);
    let term = terms
        .iter()
        .position(|term| term.transform == Transform::Identity && term.column.path == column.path)?;
    let (value, rows) = (value_at(&proved.values[term], proved.number(size.id)?).ok()?, size.live.into());
    Some(Bounds {
        nulls: if value.kind.is_none() { rows } else { 0 },
        least: value.clone(),
        greatest: value,
        rows,
    })
}

impl Aggregates {
    pub fn of(spec: &ScanSpec, draft: &mut Draft) -> Result<Self> {
        let mut aggregates = Vec::new();
        for aggregate in &spec.aggregates {
            let column = aggregate.column.as_ref().map(|path| Column::resolve(&draft.snapshot, &path.names));
            let column = column.transpose()?;
            draft.outputs.extend(column.iter().map(|column| Output::Stored(column.root.clone())));
            aggregates.push((aggregate.function(), column));
        }
        Ok(Self(aggregates))
    }

    /// The shares that metadata gives, and the fragments that must be read.
    async fn known(&self, program: &Program) -> Result<(Vec<Share>, Vec<FragmentSize>)> {
        let mut zones = Vec::new();
        for (_, column) in &self.0 {
            zones.push(match column {
                Some(column) if program.options.use_scalar_index => {
                    Zones::of(&program.fetcher.snapshot, column).await?
                }
                _ => Arc::default(),
            });
        }
        let share = |size: &FragmentSize| {
            let one = |((function, column), zones): (&(Function, Option<Column>), &Arc<Zones>)| {
                let live = u64::from(size.live);
                let is_never_null = |column: &&Column| column.path.len() == 1 && !column.leaf.nullable;
                let Some(column) =
                    column.as_ref().filter(|own| *function != Function::Count || !is_never_null(own))
                else {
                    return Some(live.into());
                };
                let zoned = || zones.get(size.id).filter(|_| size.live == size.rows).cloned();
                let bounds = constant_bounds(program, column, size).or_else(zoned)?;
                Some(match function {
                    Function::Count => live.checked_sub(bounds.nulls)?.into(),
                    Function::Min => bounds.least,
                    Function::Max => bounds.greatest,
                })
            };
            self.0.iter().zip(&zones).map(one).collect::<Option<Share>>()
        };
        let (mut shares, mut unknown) = (Vec::new(), Vec::new());
        for size in program.candidates() {
            match share(&size).filter(|_| program.verdict(size.id) == Some(true)) {
                Some(share) => shares.push(share),
                None => unknown.push(size),
            }
        }
        Ok((shares, unknown))
    }

    fn merge(&self, shares: &[Share]) -> Result<Share> {
        let merge = |(index, (function, column)): (usize, &(Function, Option<Column>))| {
            let values: Vec<_> = required(shares.iter().map(|share| share.get(index)).collect())?;
            if *function == Function::Count {
                return Ok(values.into_iter().map(count_of).sum::<u64>().into());
            }
            extreme(&array(&values, &layout(&required(column.as_ref())?.leaf)?)?, *function == Function::Max)
        };
        self.0.iter().enumerate().map(merge).collect()
    }
}

#[async_trait]
impl Collector for Aggregates {
    fn describe(&self, _: &Program) -> Vec<String> {
        let shown = self.0.iter().map(|(function, column)| {
            let column = column.as_ref().map_or("*".to_string(), Column::to_string);
            format!("{}({column})", function.as_str_name().to_lowercase())
        });
        vec![format!("aggregates: [{}]", shown.collect::<Vec<_>>().join(", "))]
    }

    fn rows(&self, _: u64, _: u64) -> u64 {
        1
    }

    fn is_gathered(&self, _: &Program) -> bool {
        true
    }

    async fn work(&self, program: &Program) -> Result<Work> {
        let share = split::share(&program.fetcher.snapshot, &program.stored_fields());
        Ok(program.work(&self.known(program).await?.1, share))
    }

    async fn gather(&self, job: &Job<'_>) -> Result<Option<Vec<u8>>> {
        let program = &job.scan.program;
        let (mut shares, unknown) = self.known(program).await?;
        let share = split::share(&program.fetcher.snapshot, &program.stored_fields());
        for share in job.run("aggregates", program.work(&unknown, share)).await? {
            shares.push(Values::decode(share.as_slice())?.values);
        }
        Ok(Some(Values { values: self.merge(&shares)? }.encode_to_vec()))
    }

    async fn collect(&self, program: &Program) -> Result<Vec<u8>> {
        let mut total = self.merge(&[])?;
        for slices in program.slices.chunks(SLICES_AT_A_TIME) {
            let selection = program.selection(slices).await?;
            let mut batches = program.fetcher.fetch(&program.stored_fields(), selection).await?;
            while let Some(batch) = batches.try_next().await? {
                let (rows, mut roots) = (batch.addresses.len(), batch.columns.iter());
                let one = |(function, column): &(Function, Option<Column>)| {
                    let Some(column) = column else { return Ok(rows.into()) };
                    let values = column.values(required(roots.next())?)?;
                    match function {
                        Function::Count => Ok((rows - values.logical_null_count()).into()),
                        _ => extreme(&values, *function == Function::Max),
                    }
                };
                total = self.merge(&[total, self.0.iter().map(one).collect::<Result<_>>()?])?;
            }
        }
        Ok(Values { values: total }.encode_to_vec())
    }

    async fn read(&self, reader: Reader<'_>) -> Result<()> {
        let values = Values::decode(required(reader.gathered)?)?.values;
        let columns = values
            .iter()
            .zip(reader.schema.fields())
            .map(|(value, field)| array(&[value], field.data_type()));
        reader.send(columns.collect::<Result<_>>()?, 1).await
    }
}
