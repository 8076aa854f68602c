//! TERMS: each part of the table counts its terms, and each lane adds up some of them.

use std::io::{BufReader, BufWriter, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use futures::TryStreamExt;
use prost::Message;

use super::shuffle::{Outbox, received};
use super::sorter::{read_record, write_record};
use super::{Task, headroom, text_of, wants};
use crate::Result;
use crate::analysis::{Tokenizer, document};
use crate::base::cache::Key;
use crate::base::error::required;
use crate::base::port::Port;
use crate::base::spill::{Spill, SpillReader};
use crate::join::fetch;
use crate::proto::corpus_job::Terms;
use crate::proto::corpus_step::Kind;
use crate::proto::{JoinSpec, Search, search};
use crate::scan::{Draft, Program, ReadOptions};
use crate::table::{DEFAULT_BATCH_ROWS, Snapshot};

/// The record that counts the rows with a token. It sorts first.
const TOTALS: u128 = 0;

/// What the result's columns ask for.
pub struct Needs {
    /// The text of the rows that pass the filter.
    text: bool,
    /// For each term, the rows of the whole table. Clean segments know those.
    pub dictionary: bool,
}

impl Needs {
    pub fn of(spec: &JoinSpec) -> Self {
        let text = spec.filtered || wants(spec, "total_freq");
        let compares = spec.filtered && (wants(spec, "table_doc_freq") || wants(spec, "significance"));
        Self { text, dictionary: compares || !text }
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Counts {
    /// These two are of the rows that pass the filter.
    #[prost(uint64, tag = 1)]
    rows: u64,
    #[prost(uint64, tag = 2)]
    tokens: u64,
    #[prost(uint64, tag = 3)]
    table_rows: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.tokens += other.tokens;
        self.table_rows += other.table_rows;
    }

    /// Elasticsearch's JLH.
    fn significance(&self, all: &Self) -> f64 {
        let (own, usual) =
            (self.rows as f64 / all.rows as f64, self.table_rows as f64 / all.table_rows as f64);
        if own > usual { (own - usual) * own / usual } else { 0.0 }
    }
}

/// A program whose one search tells which segments have the column's terms.
pub async fn with_index(spec: &JoinSpec, port: &Port) -> Result<Program> {
    let mut draft = Draft::new(Snapshot::open(required(spec.table.as_ref())?).await?);
    let columns = vec![text_of(spec)?.clone()];
    draft.searches.add(&Search { kind: search::Kind::Match.into(), columns, ..Search::default() })?;
    draft.finish(ReadOptions::of(&Default::default(), spec.settings.as_ref())?, &port.metrics).await
}

struct Counter<'a> {
    task: &'a Task<'a>,
    prefix: &'a [u8],
    outbox: Outbox<'a>,
    totals: Counts,
}

impl Counter<'_> {
    async fn put(&mut self, term: &[u8], counts: Counts) -> Result<()> {
        if term.starts_with(self.prefix) {
            let (key, mut bytes) =
                (Key::of_bytes(term).0.max(TOTALS + 1), counts.encode_length_delimited_to_vec());
            bytes.extend(term);
            self.outbox.put(Kind::SumTerms, key as u64, key, &bytes)?;
        }
        self.outbox.relieve().await
    }

    /// False if the part is not one clean segment with a guide.
    async fn by_dictionary(&mut self) -> Result<bool> {
        let Task { spec, port, step, .. } = self.task;
        let program = with_index(spec, port).await?;
        let Some(segment) = program.searcher.whole_segment(0, &step.slices).await? else { return Ok(false) };
        // Nothing is sent before the whole guide has proved sound.
        let mut spill = Spill::default();
        let mut writer = BufWriter::new(&mut spill);
        let keep = |term: &[u8], rows: u32| write_record(&mut writer, rows.into(), term);
        let Some(totals) = segment.each_word(self.prefix, keep).await? else { return Ok(false) };
        writer.flush()?;
        drop(writer);
        port.metrics.segments_searched.add(1);
        let counts =
            |rows: u64| Counts { rows: if spec.filtered { 0 } else { rows }, tokens: 0, table_rows: rows };
        let (size, mut term) = (spill.size(), Vec::new());
        let mut terms = BufReader::new(SpillReader(Arc::new(spill), 0..size));
        while let Some(rows) = read_record(&mut terms, &mut term)? {
            self.put(&term, counts(rows as u64)).await?;
        }
        self.totals.add(counts(totals.documents));
        Ok(true)
    }

    async fn put_all(&mut self, tokenizer: &mut Tokenizer, found: &mut Vec<(u64, Counts)>) -> Result<()> {
        let memo = std::mem::take(&mut tokenizer.memo);
        for ((_, counts), number) in std::mem::take(found).into_iter().zip(0..) {
            self.put(memo.terms.get(number).as_bytes(), counts).await?;
        }
        Ok(())
    }

    /// Counts the rows that pass the filter, and for `table_rows` all others too.
    async fn by_text(&mut self, table_rows: bool) -> Result<()> {
        let (task, mut tokenizer, _headroom) = (self.task, self.task.analyser()?.tokenizer(), headroom()?);
        // By the memo's numbers: the last row that had the term, and its counts.
        let mut found = Vec::<(u64, Counts)>::new();
        let rows = if table_rows { task.all_rows() } else { task.rows() };
        let mut batches = task.fetcher.fetch_values(vec![task.text()?], rows).await?;
        while let Some(batch) = batches.try_next().await? {
            task.port.metrics.uncovered_rows_scanned.add(batch.addresses.len() as u64);
            for (row, address) in batch.addresses.iter().enumerate() {
                tokio::task::consume_budget().await;
                let Some(text) = document(&batch.columns[0], row) else { continue };
                let passes =
                    u64::from(task.allowed.as_ref().is_none_or(|allowed| allowed.contains(*address)));
                let (one_row, mut has_token) =
                    (Counts { rows: passes, tokens: 0, table_rows: table_rows.into() }, false);
                tokenizer.each_number(&text, |number, _| {
                    found.resize(found.len().max(number as usize + 1), (u64::MAX, Counts::default()));
                    let (last, counts) = &mut found[number as usize];
                    if std::mem::replace(last, *address) != *address {
                        counts.add(one_row);
                    }
                    counts.tokens += passes;
                    has_token = true;
                });
                if has_token {
                    self.totals.add(one_row);
                }
                if tokenizer.memo.bytes() + size_of_val(&found[..]) > task.room / 2 {
                    self.put_all(&mut tokenizer, &mut found).await?;
                }
            }
        }
        self.put_all(&mut tokenizer, &mut found).await
    }
}

pub async fn count(task: &Task<'_>, job: &Terms) -> Result<()> {
    let mut counter =
        Counter { task, prefix: &job.prefix, outbox: Outbox::new(task), totals: Counts::default() };
    let needs = Needs::of(task.spec);
    if !needs.dictionary || !counter.by_dictionary().await? {
        counter.by_text(needs.dictionary || !task.spec.filtered).await?;
    } else if needs.text {
        counter.by_text(false).await?;
    }
    let totals = counter.totals.encode_length_delimited_to_vec();
    (0..task.step.lanes)
        .try_for_each(|lane| counter.outbox.put(Kind::SumTerms, lane.into(), TOTALS, &totals))?;
    counter.outbox.send().await
}

async fn send(task: &Task<'_>, terms: Vec<(String, Counts)>, all: &Counts) -> Result<()> {
    let counts = || terms.iter().map(|(_, counts)| counts);
    let number =
        |of: fn(&Counts) -> u64| Arc::new(Int64Array::from_iter_values(counts().map(|own| of(own) as i64)));
    let column = |name: &str| -> ArrayRef {
        match name {
            "term" => Arc::new(StringArray::from_iter_values(terms.iter().map(|(term, _)| term))),
            "doc_freq" => number(|own| own.rows),
            "total_freq" => number(|own| own.tokens),
            "table_doc_freq" => number(|own| own.table_rows),
            _ => Arc::new(Float64Array::from_iter_values(counts().map(|own| own.significance(all)))),
        }
    };
    let columns = task.spec.added.iter().map(|field| column(&field.name)).collect();
    fetch::send(task.spec, columns, terms.len(), task.port).await
}

pub async fn sum(task: &Task<'_>, job: &Terms) -> Result<()> {
    let (mut records, mut all, mut terms, mut bytes) =
        (received(task).await?, Counts::default(), Vec::new(), 0);
    while let Some(key) = records.key() {
        let (mut term, mut counts) = (None, Counts::default());
        while let Some((_, mut record)) = records.next_if(|own| own == key)? {
            counts.add(Counts::decode_length_delimited(&mut record)?);
            term.get_or_insert_with(|| String::from_utf8_lossy(record).into_owned());
        }
        if key == TOTALS {
            all = counts;
        } else if let Some(term) = term.filter(|_| counts.rows >= job.min_doc_freq.max(1)) {
            bytes += term.len();
            terms.push((term, counts));
        }
        if terms.len() == DEFAULT_BATCH_ROWS || bytes > task.room / 8 {
            bytes = 0;
            send(task, std::mem::take(&mut terms), &all).await?;
        }
        tokio::task::consume_budget().await;
    }
    send(task, terms, &all).await
}
