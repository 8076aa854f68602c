//! Groups the rows with equal sets. The least leads its group, and alone goes on to meet other rows.

use bytes::{Buf, BufMut};
use lancet_search::similar::chained;

use super::{MEMBER_BYTES, Reader, Row, propose, put_member, take_member, verify};
use crate::Result;
use crate::base::error::required;
use crate::corpus::Task;
use crate::corpus::shuffle::Outbox;
use crate::corpus::sorter::Sorted;
use crate::proto::corpus_job::Duplicates;
use crate::proto::corpus_step::Kind;

/// A row's record has its key, its address and its part. For MinHash, a member and its bands follow.
pub async fn digest(task: &Task<'_>, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    let mut reader = Reader::new(task, job, true)?;
    reader.start(task, task.rows()).await?;
    while let Some(Row { address, set, key: mut bytes }) = reader.next().await? {
        bytes.put_u64(address);
        bytes.put_u32(task.step.part);
        if job.bands > 0 {
            put_member(&mut bytes, &set.member(address, job.threshold));
            set.bands(job.bands as usize, job.band_hashes as usize)
                .into_iter()
                .for_each(|token| bytes.put_u64(token));
        }
        let digest = set.digest();
        outbox.put(Kind::Group, digest as u64, digest, &bytes)?;
        outbox.relieve().await?;
    }
    Ok(())
}

pub async fn group(mut records: Sorted, job: &Duplicates, outbox: &mut Outbox<'_>) -> Result<()> {
    let after_key = 12 + if job.bands > 0 { MEMBER_BYTES + 8 * job.bands as usize } else { 0 };
    let mut leader = None;
    while let Some((digest, bytes)) = records.next_if(|_| true)? {
        let mut bytes = &bytes[required(bytes.len().checked_sub(after_key))?..];
        let (address, part) = (bytes.try_get_u64()?, bytes.try_get_u32()?);
        match leader.filter(|(own, _)| *own == digest && !job.all_pairs) {
            Some((_, leader)) => verify::put_identical(outbox, leader, address)?,
            None if job.bands == 0 => propose::put_row(outbox, address, part)?,
            None => {
                let member = take_member(&mut bytes)?;
                let bands = bytes.as_chunks().0.iter().map(|token| (u64::from_be_bytes(*token), member));
                propose::put_members(outbox, Kind::Band, chained(bands), &part.to_be_bytes())?;
            }
        }
        leader = leader.filter(|(own, _)| *own == digest).or(Some((digest, address)));
        outbox.relieve().await?;
    }
    Ok(())
}
