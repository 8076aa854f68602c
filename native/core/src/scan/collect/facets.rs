//! A search's counts, grouped by stored columns. It reads those columns of the hits, and no other.
//!
//! The number of groups is unknown when this is planned, so the engine always adds up what the tasks
//! return. A task returns each group once, or partial counts if its groups outgrow their memory. On the
//! driver route, preparation tries first, and gives up if the groups are many.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::row::RowConverter;
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::try_join_all;
use lancet_search::collect::{Codes, Facets};
use prost::Message;
use roaring::RoaringBitmap;

use super::Collector;
use super::keys::{self, Keys};
use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::memory::Reservation;
use crate::base::port::Route;
use crate::base::runtime::runtime;
use crate::proto::{Groups, ScanSpec, Slice};
use crate::scan::prepare::Job;
use crate::scan::program::{Draft, Output, Program};
use crate::scan::read::{Reader, SLICES_AT_A_TIME};
use crate::scan::spec::{only_counts, searches_of};
use crate::scan::split;
use crate::table::bitmap;

/// More groups than fit this are seldom hit twice, so holding them would save little.
const MAX_GROUP_BYTES: u64 = 8 << 20;

/// About ten thousand short keys. The driver takes no more.
const GATHERED_GROUP_BYTES: usize = 1 << 20;
/// With a hit in one row of this many, nearly every page of the keys is read anyway.
const CODED_ONE_IN: usize = 1024;

/// Absent for a fragment with many groups.
struct Coded(Option<Codes>);

impl Weigh for Coded {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, Codes::bytes)
    }
}

fn encoded(mut facets: Facets) -> Vec<u8> {
    let (keys, counts) = facets.take().into_iter().map(|(key, count)| (key.into(), count)).unzip();
    Groups { keys, counts, too_many: false }.encode_to_vec()
}

/// Adds encoded groups. False if they, or all so far, are too many.
fn absorb(facets: &mut Facets, groups: &[u8]) -> Result<bool> {
    let groups = Groups::decode(groups)?;
    groups.keys.iter().zip(groups.counts).for_each(|(key, count)| facets.add(key, count));
    Ok(!groups.too_many && !facets.is_full())
}

pub struct Grouped {
    keys: Keys,
}

/// Whether a scan can count by its `facets`.
pub fn can_count_groups(spec: &ScanSpec) -> bool {
    keys::are_possible(spec) && only_counts(spec) && !searches_of(spec).is_empty() && spec.limit.is_none()
}

impl Grouped {
    pub fn of(spec: &ScanSpec, draft: &mut Draft) -> Result<Self> {
        let keys = Keys::of(spec, &draft.snapshot)?;
        draft.outputs.extend(keys.roots().map(Output::Stored));
        Ok(Self { keys })
    }

    /// Reads the keys of a whole fragment only if they are `wanted`, and else looks in the cache.
    async fn coded(&self, program: &Program, fragment: u32, wanted: bool) -> Result<Option<Arc<Coded>>> {
        let (fetcher, cache) = (&program.fetcher, &runtime()?.cache);
        let Some(columns) = self.keys.identity() else { return Ok(None) };
        let key = Key::of((fetcher.snapshot.rows_key(fragment)?, columns));
        let read = || async {
            let (size, converter, mut all) =
                (fetcher.snapshot.size(fragment)?.rows, self.keys.converter()?, RoaringBitmap::new());
            let _held = Reservation::new(2 * size as usize, "the groups of a fragment's rows")?;
            let mut codes = Codes::new(size as usize);
            all.insert_range(0..size);
            let mut batches = fetcher.fetch(&program.stored_fields(), vec![(fragment, all)]).await?;
            while let Some(batch) = batches.try_next().await? {
                let keys = self.keys.rows(&batch.columns, &converter)?;
                let mut rows = batch.addresses.iter().zip(&keys);
                if rows
                    .try_for_each(|(address, key)| {
                        codes.set(*address as u32, key.data(), GATHERED_GROUP_BYTES)
                    })
                    .is_none()
                {
                    return Ok(Coded(None));
                }
            }
            Ok(Coded(Some(codes)))
        };
        if wanted { cache.load(key, &fetcher.metrics, read).await.map(Some) } else { Ok(cache.get(key)) }
    }

    /// The groups of the task's part, unless they are too many for the driver.
    async fn few_groups(&self, program: &Program) -> Result<Option<Facets>> {
        let (mut facets, converter) = (Facets::new(GATHERED_GROUP_BYTES), self.keys.converter()?);
        let hits = async |slice: Slice| {
            let hits = program.select(slice).await?.1;
            let is_dense = hits.count_ones(..) * CODED_ONE_IN >= hits.len();
            Result::Ok((slice.fragment, self.coded(program, slice.fragment, is_dense).await?, hits))
        };
        for slices in program.slices.chunks(SLICES_AT_A_TIME) {
            let mut uncoded = Vec::new();
            for (fragment, coded, hits) in try_join_all(slices.iter().copied().map(hits)).await? {
                match coded.as_deref() {
                    Some(Coded(Some(codes))) => codes.count(&hits, &mut facets),
                    _ => uncoded.push((fragment, bitmap(&hits))),
                }
            }
            let mut batches = program.fetcher.fetch(&program.stored_fields(), uncoded).await?;
            while !facets.is_full()
                && let Some(batch) = batches.try_next().await?
            {
                self.keys.rows(&batch.columns, &converter)?.iter().for_each(|key| facets.add(key.data(), 1));
            }
            if facets.is_full() {
                return Ok(None);
            }
        }
        Ok(Some(facets))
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
        vec![format!("count: pushed, by [{}]", self.keys)]
    }

    fn rows(&self, passing: u64, _: u64) -> u64 {
        passing
    }

    fn tries_to_gather(&self, program: &Program) -> bool {
        program.route_reading(split::share(&program.fetcher.snapshot, &program.stored_fields()))
            == Route::Driver
    }

    async fn gather(&self, job: &Job<'_>) -> Result<Option<Vec<u8>>> {
        let mut facets = Facets::new(GATHERED_GROUP_BYTES);
        for part in job.collect("count groups").await? {
            if !absorb(&mut facets, &part)? {
                return Ok(None);
            }
        }
        Ok(Some(encoded(facets)))
    }

    async fn collect(&self, program: &Program) -> Result<Vec<u8>> {
        let too_many = || Groups { too_many: true, ..Groups::default() }.encode_to_vec();
        Ok(self.few_groups(program).await?.map_or_else(too_many, encoded))
    }

    async fn read(&self, reader: Reader<'_>) -> Result<()> {
        let (program, converter) = (reader.program, self.keys.converter()?);
        let room = MAX_GROUP_BYTES.min(runtime()?.build_bytes() / 4);
        // Sized to fit, so a count never fails for the number of its groups.
        let (mut facets, _held) = (Facets::new(room as usize), Reservation::granted(room));
        if let Some(groups) = reader.gathered.filter(|_| program.slices.is_empty()) {
            absorb(&mut facets, groups)?;
        }
        for slices in program.slices.chunks(SLICES_AT_A_TIME) {
            let selection = program.selection(slices).await?;
            let mut batches = program.fetcher.fetch(&program.stored_fields(), selection).await?;
            while let Some(batch) = batches.try_next().await? {
                self.keys.rows(&batch.columns, &converter)?.iter().for_each(|key| facets.add(key.data(), 1));
                if facets.is_full() {
                    send(&mut facets, &converter, &reader).await?;
                }
            }
        }
        send(&mut facets, &converter, &reader).await
    }
}
