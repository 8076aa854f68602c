//! NEAR_DUPLICATES, as stages that pass records on. Each stage is one function.
//!
//! [`identical`] leaves one row of each group with equal sets. [`propose`] finds the pairs of those that may be
//! similar, and [`verify`] reads their texts again and decides.

mod identical;
mod propose;
mod verify;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};
use bytes::{Buf, BufMut};
use futures::TryStreamExt;
use lancet_search::similar::{Member, Set, Word, word};

use super::shuffle::{Outbox, received};
use super::words::Words;
use super::{Task, headroom};
use crate::Result;
use crate::analysis::document;
use crate::base::error::required;
use crate::proto::corpus_job::Duplicates;
use crate::proto::corpus_step::Kind;
use crate::table::{Batches, Column, Fetched, Selection};

/// Those after the first.
pub fn stages(job: &Duplicates) -> Vec<Kind> {
    let all = [Kind::Group, Kind::Band, Kind::Spread, Kind::Tally, Kind::Prefix, Kind::Meet, Kind::Verify];
    all.into_iter().filter(|stage| *stage != Kind::Band || job.bands > 0).collect()
}

pub async fn step(task: &Task<'_>, job: &Duplicates) -> Result<()> {
    let (mut outbox, _headroom) = (Outbox::new(task), headroom()?);
    let out = &mut outbox;
    match task.step.kind() {
        Kind::Digest => identical::digest(task, job, out).await?,
        Kind::Group => identical::group(received(task).await?, job, out).await?,
        Kind::Band => propose::band(received(task).await?, job, out).await?,
        Kind::Spread => propose::spread(task, job, out).await?,
        Kind::Tally => propose::tally(received(task).await?, out).await?,
        Kind::Prefix => propose::prefix(received(task).await?, job, out).await?,
        Kind::Meet => propose::meet(received(task).await?, job, out).await?,
        Kind::Verify => verify::verify(task, job).await?,
        _ => return required(None),
    }
    outbox.send().await
}

/// A key that sorts by `high`, and then by `low`.
fn joined(high: u64, low: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

fn high(key: u128) -> u64 {
    (key >> 64) as u64
}

/// Tells neighbouring numbers apart, for a lane.
fn mixed(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

const MEMBER_BYTES: usize = 44;

fn put_member(bytes: &mut Vec<u8>, member: &Member) {
    [member.address, member.before].into_iter().for_each(|number| bytes.put_u64(number));
    [member.size, member.most, member.own].into_iter().for_each(|number| bytes.put_u32(number));
    bytes.put_u128(member.parity);
}

fn take_member(bytes: &mut &[u8]) -> Result<Member> {
    let (address, before) = (bytes.try_get_u64()?, bytes.try_get_u64()?);
    let (size, most, own) = (bytes.try_get_u32()?, bytes.try_get_u32()?, bytes.try_get_u32()?);
    Ok(Member { address, size, most, before, own, parity: bytes.try_get_u128()? })
}

/// A row that has a word.
struct Row {
    address: u64,
    set: Set,
    /// Bytes that sort as the job's key does. Empty without one.
    key: Vec<u8>,
}

struct Reader {
    words: Words<Word, fn(&str) -> Word>,
    run_length: usize,
    columns: Vec<Column>,
    batches: Option<Batches>,
    /// With its keys, and its next row.
    batch: Option<(Fetched, Option<Rows>, usize)>,
}

impl Reader {
    fn new(task: &Task, job: &Duplicates, with_keys: bool) -> Result<Self> {
        let key = job
            .key
            .iter()
            .filter(|_| with_keys)
            .map(|key| Column::resolve(&task.fetcher.snapshot, &key.names));
        Ok(Self {
            words: Words::new(&*task.analyser()?, task.room / 4, word),
            run_length: job.run_length as usize,
            columns: [task.text()].into_iter().chain(key).collect::<Result<_>>()?,
            batches: None,
            batch: None,
        })
    }

    async fn start(&mut self, task: &Task<'_>, rows: Selection) -> Result<()> {
        self.batches = Some(task.fetcher.fetch_values(self.columns.clone(), rows).await?);
        Ok(())
    }

    /// In the order of their addresses.
    async fn next(&mut self) -> Result<Option<Row>> {
        loop {
            tokio::task::consume_budget().await;
            if let Some((batch, keys, next)) = &mut self.batch
                && let Some(&address) = batch.addresses.get(*next)
            {
                let row = std::mem::replace(next, *next + 1);
                let set =
                    Set::of(self.words.of(document(&batch.columns[0], row).as_deref()), self.run_length);
                if set.size() > 0 {
                    let key = keys.as_ref().map(|keys| keys.row(row).data().to_vec()).unwrap_or_default();
                    return Ok(Some(Row { address, set, key }));
                }
                continue;
            }
            self.batch = None;
            let Some(batch) = required(self.batches.as_mut())?.try_next().await? else { return Ok(None) };
            let sortable = |keys: &ArrayRef| {
                RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
                    .convert_columns(&batch.columns[1..])
            };
            let keys = batch.columns.get(1).map(sortable).transpose()?;
            self.batch = Some((batch, keys, 0));
        }
    }
}
