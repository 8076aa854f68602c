//! Lance's writer of data files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use lance::dataset::transaction::Transaction;
use lance::dataset::{InsertBuilder, WriteDestination, WriteMode, WriteParams};
use tokio::task::JoinSet;

use super::options::WriteOptions;
use super::pages::paged;
use super::plan::{file_format, stored_schema, target};
use crate::base::error::required;
use crate::base::runtime::runtime;
use crate::proto::WritePlan;
use crate::proto::write_plan::Mode;
use crate::table::storage;
use crate::types::dictionary_loads;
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
            target(&plan).await?.destination(),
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
pub struct Files {
    open: Option<Sink>,
    entries: Vec<usize>,
    finished: Vec<Transaction>,
}

impl Files {
    pub async fn write(&mut self, plan: &WritePlan, batch: RecordBatch) -> Result<()> {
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

    pub async fn finish(mut self) -> Result<Vec<Transaction>> {
        self.close().await.map(|()| self.finished)
    }

    async fn close(&mut self) -> Result<()> {
        self.entries.clear();
        if let Some(sink) = self.open.take() {
            self.finished.push(sink.finish().await?);
        }
        Ok(())
    }
}
