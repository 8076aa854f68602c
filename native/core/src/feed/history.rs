//! The versions that a reader of changes goes through.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::dataset::transaction::{Operation, Transaction};

use super::names::Names;
use super::options::Start;
use super::step::Planned;
use crate::base::error::required;
use crate::proto::Field;
use crate::table::Snapshot;
use crate::table::history::transaction_at;
use crate::{Error, Result};

const VERSIONS_AT_A_TIME: usize = 8;

pub struct History {
    pub last: Arc<Snapshot>,
    names: Names,
}

/// A branch, and a clone that Lance made, begin with the number of their source's version.
fn is_first(version: u64, transaction: Option<&Transaction>) -> bool {
    version == 1 || transaction.is_some_and(|own| matches!(own.operation, Operation::Clone { .. }))
}

impl History {
    /// `columns` are the reader's, and `last` has them.
    pub fn new(last: Arc<Snapshot>, columns: Vec<Field>) -> Self {
        Self { names: Names::new(last.clone(), columns), last }
    }

    /// The first version to read. It may be the one after the last, which has no changes yet.
    pub async fn first(&self, start: Start) -> Result<u64> {
        let next = self.last.version() + 1;
        match start {
            Start::Latest => Ok(next),
            // Delta counts from zero.
            Start::Version(0) => Ok(required(self.last.version_numbers().await?.into_iter().min())?),
            Start::Version(version) if version <= next => Ok(version),
            Start::Version(version) => Err(Error::invalid(format!(
                "the changes cannot start at version {version}, as they end at version {}",
                self.last.version()
            ))),
            Start::Time(micros) => {
                let mut versions = self.last.versions().await?;
                versions.retain(|own| own.version < next);
                let later = versions.iter().find(|own| own.timestamp.timestamp_micros() >= micros);
                Ok(later.map_or(next, |own| own.version))
            }
        }
    }

    pub async fn at(&self, version: u64) -> Result<Arc<Snapshot>> {
        if version == self.last.version() {
            return Ok(self.last.clone());
        }
        match self.last.at(version).await? {
            Some(snapshot) => Ok(snapshot),
            None => Err(self.gap(version).await?),
        }
    }

    async fn gap(&self, missing: u64) -> Result<Error> {
        let (versions, mut first) = (self.last.version_numbers().await?, self.last.version());
        while versions.binary_search(&(first - 1)).is_ok() {
            first -= 1;
        }
        let (cause, usable) = match is_first(first, transaction_at(&self.last, first).await?.as_ref()) {
            true => (format!("this history begins after version {missing}"), first),
            false => (format!("the changes need version {missing}, which VACUUM has removed"), first + 1),
        };
        Ok(Error::invalid(format!(
            "{cause}; the first usable version is {usable}. Start from there, or read the whole table again, with a new checkpoint for a stream"
        )))
    }

    /// What one version changed. With `whole`, all its rows are inserted.
    pub async fn step(&self, version: u64, whole: bool) -> Result<Planned> {
        let after = self.at(version).await?;
        let transaction = after.transaction().await?;
        let before = match whole || is_first(version, transaction.as_ref()) {
            true => None,
            false => Some(self.at(version - 1).await?),
        };
        Planned::of(before, after, transaction, &self.names).await
    }

    /// Those that changed anything. `whole` is a version for which all rows are inserted.
    pub async fn steps(&self, versions: RangeInclusive<u64>, whole: Option<u64>) -> Result<Vec<Planned>> {
        let steps = stream::iter(versions).map(|version| self.step(version, whole == Some(version)).boxed());
        steps
            .buffered(VERSIONS_AT_A_TIME)
            .try_filter(|step| std::future::ready(!step.pieces.is_empty()))
            .try_collect()
            .await
    }
}
