//! One task's part of a write: new data files, and the addresses of the rows that it removes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use lance::dataset::rowids::load_row_id_sequence;
use lance::dataset::transaction::{Operation, Transaction};
use lance::dataset::{InsertBuilder, WriteDestination, WriteMode, WriteParams};
use lance_table::format::RowIdMeta;
use lance_table::rowids::{RowIdSequence, write_row_ids};
use roaring::RoaringTreemap;
use tokio::task::JoinSet;

use super::plan::{stored_schema, write_params};
use super::rows::{Converter, Records};
use crate::call::Port;
use crate::error::required;
use crate::proto::write_plan::Mode;
use crate::proto::{WritePlan, Written};
use crate::runtime::runtime;
use crate::table::{Snapshot, fragment_of, storage};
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
        mode => {
            let dataset = Snapshot::open(table).await?.dataset.clone();
            (
                WriteDestination::Dataset(dataset),
                if mode == Mode::Replace { WriteMode::Overwrite } else { WriteMode::Append },
            )
        }
    };
    let params = WriteParams {
        mode,
        store_params: Some(storage::params(table).await?),
        commit_handler: Some(storage::commit_handler(table).await?),
        session: Some(runtime()?.session()),
        ..write_params(&plan)?
    };
    Ok(Box::pin(InsertBuilder::new(destination).with_params(&params).execute_uncommitted_stream(batches))
        .await?)
}

pub async fn write_rows(plan: WritePlan, port: &Port) -> Result<Written> {
    // A DELETE sends no rows, and must work beside a column that cannot be converted.
    let converter = Converter::new(&plan.fields, Arc::new(stored_schema(&plan)?));
    let snapshot = if plan.mode() == Mode::Change {
        Some(Snapshot::open(required(plan.table.as_ref())?).await?)
    } else {
        None
    };
    // Updated rows keep their stable ids, so they go to fragments of their own.
    let stable = snapshot.filter(|snapshot| snapshot.dataset.manifest.uses_stable_row_ids());
    let mut sinks = [None, None];
    let mut deleted = RoaringTreemap::new();
    let mut moved = Vec::new();
    loop {
        let buffer = port.receive().await?;
        if buffer.is_empty() {
            break;
        }
        let records = Records::parse(&buffer)?;
        deleted.extend(records.deleted.iter().chain(&records.updated_addresses));
        moved.extend(stable.iter().flat_map(|_| records.updated_addresses.iter().copied()));
        for (rows, sink) in [(&records.inserted, 0), (&records.updated, usize::from(stable.is_some()))] {
            if !rows.is_empty() {
                let sink = match &mut sinks[sink] {
                    Some(sink) => sink,
                    closed => closed.insert(Sink::open(&plan)?),
                };
                sink.send(converter.as_ref().map_err(Error::clone)?.batch(rows)?).await?;
            }
        }
    }
    let mut written = Written::default();
    deleted.serialize_into(&mut written.deleted)?;
    let [fresh, updated] = sinks;
    if let Some(sink) = fresh {
        written.transactions.push(super::encode(&sink.finish().await?)?);
    }
    if let (Some(sink), Some(snapshot)) = (updated, stable) {
        let mut transaction = sink.finish().await?;
        keep_row_ids(&snapshot, &moved, &mut transaction).await?;
        written.transactions.push(super::encode(&transaction)?);
    }
    Ok(written)
}

/// Gives the new fragments the stable ids of the rows that were at `addresses`.
async fn keep_row_ids(snapshot: &Snapshot, addresses: &[u64], transaction: &mut Transaction) -> Result<()> {
    let mut sequences = HashMap::new();
    let mut ids = Vec::with_capacity(addresses.len());
    for address in addresses {
        let fragment = fragment_of(*address);
        if let std::collections::hash_map::Entry::Vacant(entry) = sequences.entry(fragment) {
            entry.insert(
                load_row_id_sequence(&snapshot.dataset, snapshot.fragment(fragment)?)
                    .await?
                    .iter()
                    .collect::<Vec<_>>(),
            );
        }
        ids.push(*required(sequences[&fragment].get(*address as u32 as usize))?);
    }
    let Operation::Append { fragments } = &mut transaction.operation else { return required(None) };
    let mut ids = ids.into_iter();
    for fragment in fragments {
        let sequence = RowIdSequence::try_from_iter(ids.by_ref().take(required(fragment.physical_rows)?))?;
        fragment.row_id_meta = Some(RowIdMeta::Inline(write_row_ids(&sequence).into()));
    }
    Ok(())
}
