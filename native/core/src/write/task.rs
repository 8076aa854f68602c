//! One task's part of a write: new data files, and the addresses of the rows that it removes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::transaction::{Operation, Transaction};
use lance_file::version::LanceFileVersion;
use lance_table::format::RowIdMeta;
use lance_table::rowids::{RowIdSequence, write_row_ids};
use roaring::RoaringTreemap;

use super::assigned::Assigned;
use super::fanout::Fanout;
use super::files::Files;
use super::options::WriteOptions;
use super::plan::{file_format, scheme, stored_schema};
use super::replaced::RowCheck;
use super::rows::{Converter, with_unseen_bits};
use crate::base::error::{Kind, required};
use crate::base::port::Port;
use crate::proto::{WritePlan, Written};
use crate::table::partitioning::Partition;
use crate::table::{Snapshot, fragment_of};
use crate::types::Records;
use crate::{Error, Result};

/// What all of a task's files are written by.
struct Job<'a> {
    plan: &'a WritePlan,
    schema: SchemaRef,
    /// A DELETE sends no rows, and must work beside a column that cannot be converted.
    converter: Result<Converter>,
    assigned: Option<Assigned>,
    check: Option<RowCheck>,
}

/// The files of one partition.
struct Output<'a> {
    job: &'a Job<'a>,
    fresh: Files,
    /// Updated rows keep their stable ids, so they go to fragments of their own.
    moved: Files,
    moved_from: Vec<u64>,
}

impl<'a> Output<'a> {
    fn new(job: &'a Job<'a>) -> Self {
        Self { job, fresh: Files::default(), moved: Files::default(), moved_from: Vec::new() }
    }

    async fn write(&mut self, records: &Records<'_>) -> Result<()> {
        let (Job { plan, schema, converter, assigned, check }, most) =
            (self.job, self.job.plan.batch_rows.max(1) as usize);
        let convert = |rows: &[&[u8]]| converter.as_ref().map_err(Error::clone)?.batch(rows);
        for rows in records.inserted.chunks(most) {
            let batch = convert(rows)?;
            check.iter().try_for_each(|check| check.require(&batch))?;
            self.fresh.write(plan, batch).await?;
        }
        for (rows, addresses) in records.updated.chunks(most).zip(records.updated_addresses.chunks(most)) {
            let mut batches = match assigned {
                Some(assigned) => assigned.completed(rows, addresses, schema.clone()).await?,
                None => {
                    let snapshot = Snapshot::open(required(plan.table.as_ref())?).await?;
                    stream::iter([with_unseen_bits(&snapshot, addresses, convert(rows)?).await]).boxed()
                }
            };
            let files = if plan.stable_row_ids { &mut self.moved } else { &mut self.fresh };
            self.moved_from.extend(addresses.iter().filter(|_| plan.stable_row_ids));
            while let Some(batch) = batches.try_next().await? {
                files.write(plan, batch).await?;
            }
        }
        Ok(())
    }

    async fn finish(self, partition: Option<&Partition>, written: &mut Written) -> Result<()> {
        let (fresh, mut moved) = (self.fresh.finish().await?, self.moved.finish().await?);
        if !self.moved_from.is_empty() {
            let snapshot = Snapshot::open(required(self.job.plan.table.as_ref())?).await?;
            keep_row_ids(&snapshot, &self.moved_from, &mut moved).await?;
        }
        fresh.iter().chain(&moved).try_for_each(|transaction| written.add(transaction, partition))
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

/// Sends rows to the files of their partitions.
struct Router<'a> {
    fanout: Option<Fanout>,
    /// The first partition's rows do not wait, and most tasks have no other.
    output: Output<'a>,
    first: Option<Partition>,
    deleted: RoaringTreemap,
}

impl Router<'_> {
    async fn write(&mut self, records: &Records<'_>) -> Result<()> {
        self.deleted.extend(records.deleted.iter().chain(&records.updated_addresses));
        let Some(fanout) = &mut self.fanout else { return self.output.write(records).await };
        for (partition, records) in fanout.split(records)? {
            match *self.first.get_or_insert_with(|| partition.clone()) == partition {
                true => self.output.write(&records).await?,
                false => fanout.hold(partition, &records)?,
            }
        }
        Ok(())
    }

    async fn finish(mut self, written: &mut Written) -> Result<()> {
        let job = self.output.job;
        self.output.finish(self.first.as_ref(), written).await?;
        while let Some((partition, buffers)) = self.fanout.as_mut().and_then(Fanout::pop) {
            let mut output = Output::new(job);
            for buffer in buffers {
                output.write(&Records::parse(&buffer?)?).await?;
            }
            output.finish(Some(&partition), written).await?;
        }
        Ok(self.deleted.serialize_into(&mut written.deleted)?)
    }
}

async fn write_all(plan: &WritePlan, port: &Port, ended: &mut bool) -> Result<Written> {
    let (legacy, schema) = (file_format(plan)? == LanceFileVersion::Legacy, Arc::new(stored_schema(plan)?));
    let converter = Converter::new(&plan.fields, schema.clone(), legacy);
    let job = &Job {
        plan,
        schema,
        converter,
        assigned: Assigned::of(plan).await?,
        check: RowCheck::of(plan).await?,
    };
    let fanout = scheme(plan)?.map(|scheme| Fanout::new(plan, scheme)).transpose()?;
    let mut router = Router { fanout, output: Output::new(job), first: None, deleted: RoaringTreemap::new() };
    let (mut held, mut written) = (None, Written::default());
    while !*ended {
        let buffer = port.receive().await?;
        *ended = buffer.is_empty();
        let mut records = Records::parse(&buffer)?;
        if let Some(assigned) = &job.assigned {
            let complete = assigned.hold(&mut held, &mut records)?;
            for held in complete.into_iter().chain(held.take_if(|_| *ended)) {
                if assigned.pays_to_rewrite(&held).await? {
                    written.rewritten.push(Box::pin(assigned.rewrite(&held)).await?.encode()?);
                    continue;
                }
                for buffer in held.buffers() {
                    router.write(&Records::parse(&buffer?)?).await?;
                }
            }
        }
        router.write(&records).await?;
    }
    router.finish(&mut written).await.map(|()| written)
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
