//! One task's part of a write: new data files, and the addresses of the rows that it removes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use lance::dataset::transaction::{Operation, Transaction};
use lance::dataset::{InsertBuilder, WriteDestination, WriteMode, WriteParams};
use lance_file::version::LanceFileVersion;
use lance_table::format::RowIdMeta;
use lance_table::rowids::{RowIdSequence, write_row_ids};
use roaring::RoaringTreemap;
use tokio::task::JoinSet;

use super::options::WriteOptions;
use super::pages::paged;
use super::plan::{file_format, stored_schema};
use super::rows::Converter;
use crate::base::error::{Kind, required};
use crate::base::port::Port;
use crate::base::runtime::runtime;
use crate::proto::write_plan::Mode;
use crate::proto::{WritePlan, Written};
use crate::table::{Snapshot, fragment_of, storage};
use crate::types::{Records, dictionary_loads, is_finer_than_sql, with_old_bits};
use crate::{Error, Result};

/// Lance's writer, running beside the conversion of rows. Dropping it cancels the writer.
pub struct Sink {
    batches: mpsc::Sender<RecordBatch>,
    writer: JoinSet<Result<Transaction>>,
}

impl Sink {
    pub fn open(plan: &WritePlan) -> Result<Self> {
        let (batches, receiver) = mpsc::channel(1);
        let stream =
            Box::pin(RecordBatchStreamAdapter::new(Arc::new(stored_schema(plan)?), receiver.map(Ok)));
        let mut writer = JoinSet::new();
        writer.spawn(write_files(plan.clone(), stream));
        Ok(Self { batches, writer })
    }

    async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        if self.batches.send(batch).await.is_ok() {
            return Ok(());
        }
        required(self.writer.join_next().await)???;
        Err(Error::internal("the writer stopped before the last row"))
    }

    pub async fn finish(mut self) -> Result<Transaction> {
        self.batches.close_channel();
        required(self.writer.join_next().await)??
    }
}

async fn write_files(plan: WritePlan, batches: SendableRecordBatchStream) -> Result<Transaction> {
    let table = required(plan.table.as_ref())?;
    let (destination, mode) = match plan.mode() {
        Mode::Create => (WriteDestination::Uri(&table.uri), WriteMode::Create),
        // Appending takes the table's own field ids, also where the rows will replace all others.
        mode => (
            Snapshot::open(table).await?.destination(),
            if mode == Mode::Replace { WriteMode::Overwrite } else { WriteMode::Append },
        ),
    };
    let params = WriteParams {
        mode,
        store_params: Some(storage::params(table).await?),
        commit_handler: Some(storage::commit_handler(table).await?),
        session: Some(runtime()?.session()),
        data_storage_version: Some(file_format(&plan)?),
        enable_stable_row_ids: plan.stable_row_ids,
        ..WriteOptions::of(&plan)?.params
    };
    Ok(Box::pin(InsertBuilder::new(destination).with_params(&params).execute_uncommitted_stream(batches))
        .await?)
}

/// A run of files. It starts a new one before the dictionaries in a file outgrow their keys.
#[derive(Default)]
struct Files {
    open: Option<Sink>,
    entries: Vec<usize>,
    finished: Vec<Transaction>,
}

impl Files {
    async fn write(&mut self, plan: &WritePlan, batch: RecordBatch) -> Result<()> {
        let mut loads = Vec::new();
        for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
            for (entries, capacity) in dictionary_loads(field, column)? {
                if entries > capacity {
                    return Err(Error::invalid(format!(
                        "a batch has more different values than the dictionary of column '{}' holds, {}; lower the option batch_size, or copy the table with CREATE TABLE ... AS SELECT",
                        field.name(),
                        capacity - 1
                    )));
                }
                loads.push((entries, capacity));
            }
        }
        if self.entries.iter().zip(&loads).any(|(held, (entries, capacity))| held + entries > *capacity) {
            self.close().await?;
        }
        self.entries.resize(loads.len(), 0);
        self.entries.iter_mut().zip(loads).for_each(|(held, (entries, _))| *held += entries);
        let sink = match &mut self.open {
            Some(sink) => sink,
            closed => closed.insert(Sink::open(plan)?),
        };
        // Each batch of a dictionary column would bring all of its entries again.
        for batch in if self.entries.is_empty() { paged(batch)? } else { vec![batch] } {
            sink.send(batch).await?;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        self.entries.clear();
        if let Some(sink) = self.open.take() {
            self.finished.push(sink.finish().await?);
        }
        Ok(())
    }
}

pub async fn write_rows(plan: WritePlan, port: &Port) -> Result<Written> {
    let mut ended = false;
    match write_all(&plan, port, &mut ended).await {
        // A rival has made the table. The commit will see that too.
        Err(error) if error.kind == Kind::TableExists && WriteOptions::of(&plan)?.if_not_exists => {
            while !ended {
                ended = port.receive().await?.is_empty();
            }
            Ok(Written::default())
        }
        outcome => outcome,
    }
}

async fn write_all(plan: &WritePlan, port: &Port, ended: &mut bool) -> Result<Written> {
    // A DELETE sends no rows, and must work beside a column that cannot be converted.
    let legacy = file_format(plan)? == LanceFileVersion::Legacy;
    let converter = Converter::new(&plan.fields, Arc::new(stored_schema(plan)?), legacy);
    let convert = |rows: &[&[u8]]| converter.as_ref().map_err(Error::clone)?.batch(rows);
    let table = required(plan.table.as_ref())?;
    // Updated rows keep their stable ids, so they go to fragments of their own.
    let (mut fresh, mut moved) = (Files::default(), Files::default());
    let (mut deleted, mut moved_from) = (RoaringTreemap::new(), Vec::new());
    while !*ended {
        let buffer = port.receive().await?;
        *ended = buffer.is_empty();
        let records = Records::parse(&buffer)?;
        deleted.extend(records.deleted.iter().chain(&records.updated_addresses));
        if !records.inserted.is_empty() {
            fresh.write(plan, convert(&records.inserted)?).await?;
        }
        if !records.updated.is_empty() {
            let snapshot = Snapshot::open(table).await?;
            let batch =
                with_unseen_bits(&snapshot, &records.updated_addresses, convert(&records.updated)?).await?;
            if plan.stable_row_ids {
                moved_from.extend(records.updated_addresses);
                moved.write(plan, batch).await?;
            } else {
                fresh.write(plan, batch).await?;
            }
        }
    }

    fresh.close().await?;
    moved.close().await?;
    if !moved_from.is_empty() {
        keep_row_ids(&*Snapshot::open(table).await?, &moved_from, &mut moved.finished).await?;
    }
    let transactions = fresh.finished.iter().chain(&moved.finished).map(super::encode);
    let mut written = Written { transactions: transactions.collect::<Result<_>>()?, deleted: Vec::new() };
    deleted.serialize_into(&mut written.deleted)?;
    Ok(written)
}

/// The engine sends back whole rows, in which times have lost what is finer than SQL. Where it has left
/// a value as it was, this puts the stored one back.
async fn with_unseen_bits(snapshot: &Snapshot, addresses: &[u64], batch: RecordBatch) -> Result<RecordBatch> {
    let stored = snapshot.schema();
    let finer = stored.fields.iter().filter(|field| is_finer_than_sql(&field.data_type()));
    let ids: Vec<_> = finer.map(|field| field.id).collect();
    if ids.is_empty() {
        return Ok(batch);
    }
    let (old, schema) =
        (snapshot.take(addresses.to_vec(), stored.project_by_ids(&ids, true)).await?, batch.schema());
    let columns = schema.fields().iter().zip(batch.columns()).map(|(field, new)| {
        old.column_by_name(field.name()).map_or(Ok(new.clone()), |old| with_old_bits(field, new, old))
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}

/// Gives the new fragments the stable ids of the rows that were at `addresses`.
async fn keep_row_ids(
    snapshot: &Snapshot,
    addresses: &[u64],
    transactions: &mut [Transaction],
) -> Result<()> {
    let mut sequences = HashMap::new();
    let mut ids = Vec::with_capacity(addresses.len());
    for address in addresses {
        let fragment = fragment_of(*address);
        if let std::collections::hash_map::Entry::Vacant(entry) = sequences.entry(fragment) {
            entry.insert(snapshot.row_ids(fragment).await?.iter().collect::<Vec<_>>());
        }
        ids.push(*required(sequences[&fragment].get(*address as u32 as usize))?);
    }
    let mut ids = ids.into_iter();
    for transaction in transactions {
        let Operation::Append { fragments } = &mut transaction.operation else { return required(None) };
        for fragment in fragments {
            let sequence =
                RowIdSequence::try_from_iter(ids.by_ref().take(required(fragment.physical_rows)?))?;
            fragment.row_id_meta = Some(RowIdMeta::Inline(write_row_ids(&sequence).into()));
        }
    }
    Ok(())
}
