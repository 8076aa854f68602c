//! Passes records from a task to the lanes of later stages, by way of the engine's shuffle.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, RecordBatch};

use super::Task;
use super::sorter::{Sorted, Sorter, write_record};
use crate::Result;
use crate::base::cancel::blocking;
use crate::proto::corpus_step::Kind;

const MAX_WAITING_BYTES: usize = 4 << 20;

/// The records that this task is fed, in order.
pub async fn received(task: &Task<'_>) -> Result<Sorted> {
    let mut sorter = Sorter::new(task.room / 2);
    loop {
        let message = task.port.receive().await?;
        if message.is_empty() {
            return blocking(|| sorter.finish()).await?;
        }
        sorter = blocking(move || sorter.add_all(&message).map(|()| sorter)).await??;
    }
}

pub struct Outbox<'a> {
    task: &'a Task<'a>,
    /// For each stage, the records of each lane.
    waiting: BTreeMap<Kind, Vec<Vec<u8>>>,
    bytes: usize,
}

impl<'a> Outbox<'a> {
    pub fn new(task: &'a Task<'a>) -> Self {
        Self { task, waiting: BTreeMap::new(), bytes: 0 }
    }

    /// Records with the same `lane` meet in one task. It may be any number.
    pub fn put(&mut self, stage: Kind, lane: u64, key: u128, bytes: &[u8]) -> Result<()> {
        let lanes =
            self.waiting.entry(stage).or_insert_with(|| vec![Vec::new(); self.task.step.lanes as usize]);
        let lane = (lane % lanes.len() as u64) as usize;
        self.bytes += size_of_val(&key) + bytes.len();
        write_record(&mut lanes[lane], key, bytes)
    }

    /// Sends what waits, if that is much.
    pub async fn relieve(&mut self) -> Result<()> {
        tokio::task::consume_budget().await;
        if self.bytes > MAX_WAITING_BYTES.min(self.task.room / 16) { self.send().await } else { Ok(()) }
    }

    pub async fn send(&mut self) -> Result<()> {
        self.bytes = 0;
        for (stage, lanes) in std::mem::take(&mut self.waiting) {
            let first = stage as i32 * lanes.len() as i32;
            let (routes, messages): (Vec<_>, Vec<_>) =
                (first..).zip(lanes).filter(|(_, own)| !own.is_empty()).unzip();
            let (routes, messages): (ArrayRef, ArrayRef) =
                (Arc::new(Int32Array::from(routes)), Arc::new(BinaryArray::from_iter_values(messages)));
            self.task
                .port
                .emit(RecordBatch::try_from_iter([("route", routes), ("bytes", messages)])?)
                .await?;
        }
        Ok(())
    }
}
