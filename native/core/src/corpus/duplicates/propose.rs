//! Finds the pairs that may be similar: all of them by their rarest runs, or most by MinHash.

use bytes::Buf;
use lancet_search::similar::{Bucket, Member};
use roaring::RoaringTreemap;

use super::{Reader, Row, high, joined, mixed, put_member, take_member, verify};
use crate::Result;
use crate::base::memory::Reservation;
use crate::corpus::Task;
use crate::corpus::shuffle::{Outbox, received};
use crate::corpus::sorter::Sorted;
use crate::proto::corpus_job::Duplicates;
use crate::proto::corpus_step::Kind;
use crate::table::selection;

/// Boilerplate fills a MinHash bucket with rows that are not similar. Past so many, they take the exact way.
const CROWD: usize = 32;
/// Runs in more rows than this all count as equally common, so that a task need not hold their rows.
const COMMON: usize = 1 << 16;

/// Has a row's runs counted. Its part's rows meet in one lane, which can read them together.
pub fn put_row(outbox: &mut Outbox, address: u64, part: u32) -> Result<()> {
    outbox.put(Kind::Spread, part.into(), address.into(), &[])
}

/// Each reaches its bucket in the order of their sizes, with `rest` after it.
pub fn put_members(outbox: &mut Outbox, stage: Kind, members: Vec<(u64, Member)>, rest: &[u8]) -> Result<()> {
    let mut bytes = Vec::new();
    members.iter().try_for_each(|(token, member)| {
        bytes.clear();
        put_member(&mut bytes, member);
        bytes.extend(rest);
        outbox.put(stage, *token, joined(*token, member.size.into()), &bytes)
    })
}

async fn add(bucket: &mut Bucket, member: Member, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    let mut outcome = Ok(());
    bucket.meet(member, job.threshold, |other| {
        if outcome.is_ok() {
            outcome = verify::put_proposed(outbox, &member, other);
        }
    });
    outcome.and(outbox.relieve().await)
}

pub async fn band(mut records: Sorted, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    while let Some(token) = records.key().map(high) {
        let (mut members, mut is_crowded) = (Vec::new(), false);
        while let Some((_, mut bytes)) = records.next_if(|key| high(key) == token)? {
            members.push((take_member(&mut bytes)?, bytes.try_get_u32()?));
            is_crowded |= members.len() > CROWD;
            if is_crowded {
                members.drain(..).try_for_each(|(member, part)| put_row(outbox, member.address, part))?;
                outbox.relieve().await?;
            }
        }
        let mut bucket = Bucket::default();
        for (member, _) in members {
            add(&mut bucket, member, job, outbox).await?;
        }
    }
    Ok(())
}

/// Sends each row's tokens to be counted, and its size ahead of their counts.
pub async fn spread(task: &Task<'_>, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    let (mut records, mut rows) = (received(task).await?, RoaringTreemap::new());
    while let Some((address, _)) = records.next_if(|_| true)? {
        rows.insert(address as u64);
    }
    let mut reader = Reader::new(task, job, false)?;
    reader.start(task, selection(&rows)).await?;
    while let Some(Row { address, set, .. }) = reader.next().await? {
        outbox.put(Kind::Prefix, mixed(address), joined(address, 0), &u64::from(set.size()).to_be_bytes())?;
        for token in set.tokens() {
            outbox.put(Kind::Tally, token, joined(token, address), &[])?;
        }
        outbox.relieve().await?;
    }
    Ok(())
}

/// Tells each row in how many rows its tokens are. Most are in that row alone, and it hears nothing of those.
pub async fn tally(mut records: Sorted, outbox: &mut Outbox<'_>) -> Result<()> {
    let (mut rows, mut common) = (Vec::new(), None);
    while let Some(token) = records.key().map(high) {
        rows.clear();
        while rows.len() < COMMON
            && let Some((key, _)) = records.next_if(|key| high(key) == token)?
        {
            rows.push(key as u64);
        }
        let count = if common == Some(token) { COMMON } else { rows.len() };
        common = (count == COMMON).then_some(token);
        for address in rows.iter().filter(|_| count > 1) {
            outbox.put(
                Kind::Prefix,
                mixed(*address),
                joined(*address, count as u64),
                &token.to_be_bytes(),
            )?;
        }
        outbox.relieve().await?;
    }
    Ok(())
}

/// A row's records come sorted: its size, and then its shared tokens, the rarest first.
pub async fn prefix(mut records: Sorted, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    let mut shared = Vec::new();
    while let Some((key, mut size)) = records.next_if(|_| true)? {
        let (address, size) = (high(key), size.try_get_u64()? as u32);
        shared.clear();
        while let Some((_, mut token)) = records.next_if(|key| high(key) == address)? {
            shared.push(token.try_get_u64()?);
        }
        put_members(outbox, Kind::Meet, Member::prefix(address, size, &shared, job.threshold), &[])?;
        outbox.relieve().await?;
    }
    Ok(())
}

pub async fn meet(mut records: Sorted, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    let mut held = Reservation::default();
    while let Some(token) = records.key().map(high) {
        let mut bucket = Bucket::default();
        while let Some((_, mut bytes)) = records.next_if(|key| high(key) == token)? {
            add(&mut bucket, take_member(&mut bytes)?, job, outbox).await?;
            held.grow_to(bucket.bytes(), "the near-duplicates of one text")?;
        }
    }
    Ok(())
}
