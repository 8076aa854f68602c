//! OVERLAP_JOIN: the rows of one part of the table that share a run of words with one batch of queries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use lancet_search::overlap::{Runs, Shared, UNKNOWN};
use lancet_search::spelling::Terms;

use super::words::Words;
use super::{Task, headroom, wants};
use crate::Result;
use crate::analysis::{Analyser, document};
use crate::base::cache::{Key, Weigh};
use crate::base::cancel::blocking;
use crate::base::error::required;
use crate::base::memory::{Reservation, with_room};
use crate::base::runtime::runtime;
use crate::join::{Queries, fetch};
use crate::proto::corpus_job::Overlap;
use crate::proto::join_batch::Share;
use crate::proto::{Field, JoinBatch};
use crate::types::layout;

/// About the most that a word of a query takes in [`Runs`].
const WORD_BYTES: usize = 26;
/// What a pair or one of its spans takes until it is sent.
const PAIR_BYTES: usize = 256;

/// A batch of queries. The tasks of one process share it.
struct Sought {
    vocabulary: Terms,
    runs: Runs,
    /// The queries that have too few words.
    short: usize,
}

impl Weigh for Sought {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.vocabulary.bytes() + self.runs.bytes()
    }
}

impl Sought {
    fn new(queries: &Queries, analyser: &Analyser, job: &Overlap) -> Result<Self> {
        let (mut vocabulary, mut words, mut sizes, mut short) = (Terms::default(), Vec::new(), Vec::new(), 0);
        let mut held = Reservation::default();
        for text in queries.texts(&[])? {
            let start = words.len();
            analyser.each_token(&String::from_utf8_lossy(text), |token| {
                words.push(vocabulary.number(token.text))
            });
            if words.len() - start < job.min_length as usize {
                short += usize::from(!text.is_empty());
                words.truncate(start);
            }
            sizes.push((words.len() - start) as u32);
            held.grow_to(
                WORD_BYTES * words.len() + vocabulary.bytes(),
                "the runs of OVERLAP_JOIN's queries",
            )?;
        }
        Ok(Self { vocabulary, runs: Runs::new(words, sizes, job.run_length), short })
    }

    async fn of(task: &Task<'_>, job: &Overlap, queries: Vec<Vec<u8>>) -> Result<Arc<Self>> {
        let (analyser, job) = (task.analyser()?, *job);
        let key = Key::of((&queries, analyser.key, job.run_length, job.min_length));
        let build = || async {
            let (queries, analyser) = (Queries::of(task.spec, &queries)?, analyser.clone());
            blocking(move || Self::new(&queries, &analyser, &job)).await?
        };
        with_room(|| async { runtime()?.cache.load(key, &task.port.metrics, build).await }).await
    }

    fn words(&self, task: &Task) -> Result<Words<u32, impl Fn(&str) -> u32 + use<'_>>> {
        Ok(Words::new(&*task.analyser()?, task.room / 4, |term| {
            self.vocabulary.find(term).unwrap_or(UNKNOWN)
        }))
    }
}

pub async fn count_short(task: &Task<'_>, job: &Overlap) -> Result<usize> {
    Ok(Sought::of(task, job, task.batch().await?.queries).await?.short)
}

/// How many of the part's rows have each run, whatever the filter.
pub async fn count_runs(task: &Task<'_>, job: &Overlap) -> Result<JoinBatch> {
    let sought = Sought::of(task, job, task.batch().await?.queries).await?;
    let (mut words, mut hits, mut share) = (sought.words(task)?, Vec::new(), Share::default());
    let _headroom = headroom()?;
    let mut batches = task.fetcher.fetch_values(vec![task.text()?], task.all_rows()).await?;
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.addresses.len() {
            tokio::task::consume_budget().await;
            sought.runs.find(words.of(document(&batch.columns[0], row).as_deref()), &mut hits);
            hits.dedup_by_key(|hit| hit.run);
            hits.iter().for_each(|hit| *share.rows_by_run.entry(hit.run).or_default() += 1);
        }
    }
    Ok(JoinBatch { shares: vec![share], ..JoinBatch::default() })
}

pub async fn merge_runs(task: &Task<'_>, job: &Overlap) -> Result<JoinBatch> {
    let (JoinBatch { queries, shares, .. }, mut all) = (task.batch().await?, BTreeMap::<u32, u64>::new());
    for (run, rows) in shares.into_iter().flat_map(|share| share.rows_by_run) {
        *all.entry(run).or_default() += rows;
    }
    all.retain(|_, rows| *rows > job.max_frequency());
    Ok(JoinBatch { queries, common_runs: all.into_keys().collect(), ..JoinBatch::default() })
}

/// Where each word stands in a text, in characters from zero.
fn places(analyser: &Analyser, text: &str) -> Vec<Range<u32>> {
    let (mut places, mut byte, mut character) = (Vec::new(), 0, 0);
    let mut character_at = |wanted: usize| {
        let between = text.get(byte.min(wanted)..byte.max(wanted)).unwrap_or_default().chars().count() as u32;
        // N-grams overlap, so a word may start before the last one's end.
        (character, byte) = (if wanted < byte { character - between } else { character + between }, wanted);
        character
    };
    analyser.each_token(text, |token| {
        places.push(character_at(token.span.start)..character_at(token.end_with_marks()))
    });
    places
}

/// The characters of these words.
fn spans(words: &[Range<u32>], places: &[Range<u32>]) -> Vec<Range<u32>> {
    let mut spans = Vec::<Range<u32>>::new();
    for own in words.iter().filter_map(|words| places.get(words.start as usize..words.end as usize)) {
        let end = own.iter().fold(0, |end, place| place.end.max(end));
        match spans.last_mut() {
            Some(last) if own[0].start <= last.end => last.end = end.max(last.end),
            _ => spans.push(own[0].start..end),
        }
    }
    spans
}

struct Pair {
    address: u64,
    /// With characters in place of words.
    shared: Shared,
}

fn spans_column(pairs: &[Pair], field: &Field) -> Result<ArrayRef> {
    let DataType::List(element) = layout(field)? else { return required(None) };
    let DataType::Struct(fields) = element.data_type() else { return required(None) };
    let number = |of: fn(&Range<u32>) -> u32| -> ArrayRef {
        Arc::new(Int32Array::from_iter_values(
            pairs.iter().flat_map(|pair| &pair.shared.words).map(|span| of(span) as i32),
        ))
    };
    // SQL counts characters from one.
    let columns = vec![number(|span| span.start + 1), number(|span| span.end - span.start)];
    let spans = Arc::new(StructArray::try_new(fields.clone(), columns, None)?);
    let offsets = OffsetBuffer::from_lengths(pairs.iter().map(|pair| pair.shared.words.len()));
    Ok(Arc::new(ListArray::try_new(element, offsets, spans, None)?))
}

async fn send(task: &Task<'_>, pairs: Vec<Pair>) -> Result<()> {
    let (shared, mut added) = (|| pairs.iter().map(|pair| &pair.shared), Vec::<ArrayRef>::new());
    for field in &task.spec.added {
        added.push(match field.name.as_str() {
            "_query" => Arc::new(Int32Array::from_iter_values(shared().map(|own| own.query as i32))),
            "_overlap" => Arc::new(Int64Array::from_iter_values(shared().map(|own| own.runs as i64))),
            "_coverage" => Arc::new(Float64Array::from_iter_values(shared().map(|own| own.coverage))),
            _ => spans_column(&pairs, field)?,
        });
    }
    fetch::emit(&task.fetcher, task.spec, pairs.iter().map(|pair| pair.address), &added, task.port).await
}

pub async fn find(task: &Task<'_>, job: &Overlap) -> Result<()> {
    let JoinBatch { queries, common_runs, .. } = task.batch().await?;
    let (sought, analyser) = (Sought::of(task, job, queries).await?, task.analyser()?);
    let (mut words, mut hits, mut pairs, mut held) = (sought.words(task)?, Vec::new(), Vec::new(), 0);
    let _headroom = headroom()?;
    let mut batches = task.fetcher.fetch_values(vec![task.text()?], task.rows()).await?;
    while let Some(batch) = batches.try_next().await? {
        for (row, address) in batch.addresses.iter().enumerate() {
            tokio::task::consume_budget().await;
            let Some(text) = document(&batch.columns[0], row) else { continue };
            sought.runs.find(words.of(Some(&text)), &mut hits);
            hits.retain(|hit| common_runs.binary_search(&hit.run).is_err());
            if hits.is_empty() {
                continue;
            }
            let places = if wants(task.spec, "_spans") { places(&analyser, &text) } else { Vec::new() };
            for shared in sought.runs.shared(&hits) {
                tokio::task::consume_budget().await;
                let shared = Shared { words: spans(&shared.words, &places), ..shared };
                held += PAIR_BYTES * (1 + shared.words.len());
                pairs.push(Pair { address: *address, shared });
                if held > task.room / 2 {
                    held = 0;
                    send(task, std::mem::take(&mut pairs)).await?;
                }
            }
        }
    }
    send(task, pairs).await
}
