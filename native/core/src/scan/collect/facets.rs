//! A search's counts, grouped by stored columns. It reads those columns of the hits, and no other.
//!
//! The number of groups is unknown when this is planned, so the engine always adds up what the tasks
//! return. A task returns each group once, or partial counts if its groups outgrow their memory.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::row::{RowConverter, SortField};
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::try_join_all;
use lancet_search::collect::Facets;

use super::Collector;
use crate::Result;
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;
use crate::proto::sql_type::Kind;
use crate::proto::{ScanSpec, Slice};
use crate::scan::program::{Draft, Output, Program};
use crate::scan::read::{Reader, SLICES_AT_A_TIME};
use crate::scan::spec::searches_of;
use crate::table::{Column, bitmap};
use crate::types::layout;

/// More groups than fit this are seldom hit twice, so holding them would save little.
const MAX_GROUP_BYTES: u64 = 8 << 20;

pub struct Grouped {
    keys: Vec<Column>,
}

/// Whether a scan can count by its `facets`. Its columns are those, and have simple types.
pub fn can_count_groups(spec: &ScanSpec) -> bool {
    // The engine has its own idea of which floats are equal.
    let has_floats = spec.columns.iter().any(|key| matches!(key.kind(), Kind::Float | Kind::Double));
    !has_floats && !searches_of(spec).is_empty()
}

impl Grouped {
    pub fn of(spec: &ScanSpec, draft: &mut Draft) -> Result<Self> {
        let keys = spec.facets.iter().map(|path| Column::resolve(&draft.snapshot, &path.names));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        draft.outputs.extend(keys.iter().map(|key| Output::Stored(key.root.clone())));
        Ok(Self { keys })
    }
}

async fn send(facets: &mut Facets, converter: &RowConverter, reader: &Reader<'_>) -> Result<()> {
    let parser = converter.parser();
    for groups in facets.take().chunks(reader.program.fetcher.batch_rows) {
        let mut columns = converter.convert_rows(groups.iter().map(|(key, _)| parser.parse(key)))?;
        columns.push(Arc::new(Int64Array::from_iter_values(groups.iter().map(|(_, count)| *count as i64))));
        reader.send(columns, groups.len()).await?;
    }
    Ok(())
}

#[async_trait]
impl Collector for Grouped {
    fn describe(&self, _: &Program) -> Vec<String> {
        let keys: Vec<_> = self.keys.iter().map(ToString::to_string).collect();
        vec![format!("count: pushed, by [{}]", keys.join(", "))]
    }

    fn rows(&self, passing: u64, _: u64) -> u64 {
        passing
    }

    async fn read(&self, reader: Reader<'_>) -> Result<()> {
        let program = reader.program;
        let fields = self.keys.iter().map(|key| Ok(SortField::new(layout(&key.leaf)?)));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        let room = MAX_GROUP_BYTES.min(runtime()?.build_bytes() / 4);
        // Sized to fit, so a count never fails for the number of its groups.
        let (mut facets, _held) = (Facets::new(room as usize), Reservation::granted(room));
        let hits = async |slice: Slice| Result::Ok((slice.fragment, bitmap(&program.select(slice).await?.1)));
        for slices in program.slices.chunks(SLICES_AT_A_TIME) {
            let selection = try_join_all(slices.iter().copied().map(hits)).await?;
            let mut batches = program.fetcher.fetch(&program.stored_fields(), selection).await?;
            while let Some(batch) = batches.try_next().await? {
                let values = self.keys.iter().zip(&batch.columns).map(|(key, root)| key.values(root));
                let keys = converter.convert_columns(&values.collect::<Result<Vec<_>>>()?)?;
                keys.iter().for_each(|key| facets.add(key.data()));
                if facets.is_full() {
                    send(&mut facets, &converter, &reader).await?;
                }
            }
        }
        send(&mut facets, &converter, &reader).await
    }
}
