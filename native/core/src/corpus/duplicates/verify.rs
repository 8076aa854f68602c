//! Measures each proposed pair on its texts, and sends the rows of those that are similar.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use bytes::Buf;
use futures::TryStreamExt;
use lancet_search::similar::Member;
use roaring::RoaringTreemap;

use super::{Reader, mixed};
use crate::Result;
use crate::base::error::required;
use crate::corpus::Task;
use crate::corpus::shuffle::{Outbox, received};
use crate::join::fetch;
use crate::proto::corpus_job::Duplicates;
use crate::proto::corpus_step::Kind;
use crate::table::selection;

/// Pairs sort by all but these bits of their second address, then by the first. A row that is read once
/// thus serves many of a large group's pairs.
const BLOCK_BITS: u32 = 8;
/// What a pair takes until it is sent, a row beside its runs, and each of those.
const PAIR_BYTES: usize = 128;
const ROW_BYTES: usize = 192;
const RUN_BYTES: usize = 16;

fn put(outbox: &mut Outbox, first: u64, second: u64, sizes: &[u8]) -> Result<()> {
    let (block, within) = (second >> BLOCK_BITS, second % (1 << BLOCK_BITS));
    let key = (u128::from(block) << 64 | u128::from(first)) << BLOCK_BITS | u128::from(within);
    outbox.put(Kind::Verify, mixed(block), key, sizes)
}

fn addresses(key: u128) -> [u64; 2] {
    let block = (key >> (64 + BLOCK_BITS)) as u64;
    [(key >> BLOCK_BITS) as u64, block << BLOCK_BITS | (key as u64 % (1 << BLOCK_BITS))]
}

/// Its record has no sizes, since it needs no text.
pub fn put_identical(outbox: &mut Outbox, leader: u64, copy: u64) -> Result<()> {
    put(outbox, leader, copy, &[])
}

pub fn put_proposed(outbox: &mut Outbox, one: &Member, other: &Member) -> Result<()> {
    let (first, second) = if one.address < other.address { (one, other) } else { (other, one) };
    put(outbox, first.address, second.address, [first.size, second.size].map(u32::to_be_bytes).as_flattened())
}

/// The left row, the right one, and their similarity.
type Pair = (u64, u64, f64);

async fn send(task: &Task<'_>, pairs: &[Pair]) -> Result<()> {
    let Task { spec, fetcher, port, .. } = task;
    let mut lefts = fetch::repeated(fetcher, &spec.columns, pairs.iter().map(|pair| pair.0)).await?;
    while let Some((indexes, left)) = lefts.try_next().await? {
        let own: Vec<_> = indexes.values().iter().map(|index| pairs[*index as usize]).collect();
        let similarity: ArrayRef = Arc::new(Float64Array::from_iter_values(own.iter().map(|pair| pair.2)));
        let added = vec![similarity; spec.added.len()];
        let mut rights = fetch::repeated(fetcher, &spec.partners, own.iter().map(|pair| pair.1)).await?;
        while let Some((indexes, right)) = rights.try_next().await? {
            let columns = [fetch::taken(&left, &indexes)?, right, fetch::taken(&added, &indexes)?];
            fetch::send(spec, columns.concat(), indexes.len(), port).await?;
        }
    }
    Ok(())
}

pub async fn verify(task: &Task<'_>, job: &Duplicates) -> Result<()> {
    let (mut records, mut reader, mut last) = (received(task).await?, Reader::new(task, job, true)?, None);
    while records.key().is_some() {
        let (mut pairs, mut proposed, mut wanted, mut held) =
            (Vec::new(), Vec::new(), RoaringTreemap::new(), 0);
        while let Some((key, mut sizes)) = records.next_if(|_| held < task.room / 2)? {
            if last.replace(key) == Some(key) {
                continue;
            }
            held += PAIR_BYTES;
            let [first, second] = addresses(key);
            if sizes.is_empty() {
                pairs.push((first, second, 1.0));
                continue;
            }
            proposed.push((first, second));
            for (address, size) in [(first, sizes.try_get_u32()?), (second, sizes.try_get_u32()?)] {
                held += usize::from(wanted.insert(address)) * (ROW_BYTES + RUN_BYTES * size as usize);
            }
        }
        let mut rows = HashMap::new();
        reader.start(task, selection(&wanted)).await?;
        while let Some(row) = reader.next().await? {
            rows.insert(row.address, row);
        }
        for (first, second) in proposed {
            tokio::task::consume_budget().await;
            let (first, second) = (required(rows.get(&first))?, required(rows.get(&second))?);
            let similarity = first.set.similarity(&second.set);
            let (left, right) = if first.key <= second.key { (first, second) } else { (second, first) };
            pairs.extend((similarity >= job.threshold).then_some((left.address, right.address, similarity)));
        }
        drop(rows);
        send(task, &pairs).await?;
    }
    Ok(())
}
