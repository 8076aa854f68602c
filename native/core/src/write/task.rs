//! One task's part of a write: new data files, and the addresses of the rows that it removes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lance::dataset::transaction::{Operation, Transaction};
use lance_file::version::LanceFileVersion;
use lance_table::format::RowIdMeta;
use lance_table::rowids::{RowIdSequence, write_row_ids};
use roaring::RoaringTreemap;

use super::fanout::Fanout;
use super::files::Files;
use super::options::WriteOptions;
use super::plan::{file_format, scheme, stored_schema};
use super::rows::Converter;
use crate::base::error::{Kind, required};
use crate::base::port::Port;
use crate::proto::{WritePlan, Written};
use crate::table::partitioning::Partition;
use crate::table::{Snapshot, fragment_of};
use crate::types::{Records, is_finer_than_sql, with_old_bits};
use crate::{Error, Result};

/// The files of one partition.
struct Output<'a> {
    plan: &'a WritePlan,
    /// A DELETE sends no rows, and must work beside a column that cannot be converted.
    converter: &'a Result<Converter>,
    fresh: Files,
    /// Updated rows keep their stable ids, so they go to fragments of their own.
    moved: Files,
    moved_from: Vec<u64>,
}

impl<'a> Output<'a> {
    fn new(plan: &'a WritePlan, converter: &'a Result<Converter>) -> Self {
        Self { plan, converter, fresh: Files::default(), moved: Files::default(), moved_from: Vec::new() }
    }

    async fn write(&mut self, records: &Records<'_>) -> Result<()> {
        let (plan, converter, most) = (self.plan, self.converter, self.plan.batch_rows.max(1) as usize);
        let convert = |rows: &[&[u8]]| converter.as_ref().map_err(Error::clone)?.batch(rows);
        for rows in records.inserted.chunks(most) {
            self.fresh.write(plan, convert(rows)?).await?;
        }
        for (rows, addresses) in records.updated.chunks(most).zip(records.updated_addresses.chunks(most)) {
            let snapshot = Snapshot::open(required(plan.table.as_ref())?).await?;
            let batch = with_unseen_bits(&snapshot, addresses, convert(rows)?).await?;
            if plan.stable_row_ids {
                self.moved_from.extend(addresses);
                self.moved.write(plan, batch).await?;
            } else {
                self.fresh.write(plan, batch).await?;
            }
        }
        Ok(())
    }

    async fn finish(self, partition: Option<&Partition>, written: &mut Written) -> Result<()> {
        let (fresh, mut moved) = (self.fresh.finish().await?, self.moved.finish().await?);
        if !self.moved_from.is_empty() {
            let snapshot = Snapshot::open(required(self.plan.table.as_ref())?).await?;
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

async fn write_all(plan: &WritePlan, port: &Port, ended: &mut bool) -> Result<Written> {
    let legacy = file_format(plan)? == LanceFileVersion::Legacy;
    let converter = &Converter::new(&plan.fields, Arc::new(stored_schema(plan)?), legacy);
    let mut fanout = scheme(plan)?.map(|scheme| Fanout::new(plan, scheme)).transpose()?;
    // The first partition's rows do not wait, and most tasks have no other.
    let (mut output, mut first) = (Output::new(plan, converter), None);
    let (mut deleted, mut written) = (RoaringTreemap::new(), Written::default());
    while !*ended {
        let buffer = port.receive().await?;
        *ended = buffer.is_empty();
        let records = Records::parse(&buffer)?;
        deleted.extend(records.deleted.iter().chain(&records.updated_addresses));
        let Some(fanout) = &mut fanout else {
            output.write(&records).await?;
            continue;
        };
        for (partition, records) in fanout.split(&records)? {
            match *first.get_or_insert_with(|| partition.clone()) == partition {
                true => output.write(&records).await?,
                false => fanout.hold(partition, &records)?,
            }
        }
    }
    output.finish(first.as_ref(), &mut written).await?;
    while let Some((partition, buffers)) = fanout.as_mut().and_then(Fanout::pop) {
        let mut output = Output::new(plan, converter);
        for buffer in buffers {
            output.write(&Records::parse(&buffer?)?).await?;
        }
        output.finish(Some(&partition), &mut written).await?;
    }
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
