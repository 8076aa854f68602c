//! Each stream's last batch is in the table's configuration, which no VACUUM touches.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::alter::config_update;
use crate::Result;
use crate::proto::Epoch;
use crate::table::history::transaction_at;
use crate::table::{Isolation, STREAM_CONFIG, Snapshot, Transaction, on_latest};

// Format version 1 had a stream's position only in these properties of its commits.
const QUERY_ID: &str = "lance.streaming.queryId";
const EPOCH_ID: &str = "lance.streaming.epochId";
/// How many versions back such a position counted.
const LOOKBACK: usize = 10_000;

fn key(query_id: &str) -> String {
    format!("{STREAM_CONFIG}{query_id}")
}

pub fn record(epoch: &Epoch, transaction: &mut Transaction) {
    transaction.read_config.push(key(&epoch.query_id));
    transaction.config.insert(key(&epoch.query_id), Some(epoch.number.to_string()));
}

pub async fn is_committed(epoch: &Epoch, snapshot: &Snapshot) -> Result<bool> {
    let key = key(&epoch.query_id);
    let last = match snapshot.config().get(&key) {
        Some(last) => Some(last.clone()),
        None => positions_in_commits(snapshot).await?.remove(&key),
    };
    Ok(last.and_then(|last| last.parse::<i64>().ok()).is_some_and(|last| last >= epoch.number))
}

async fn positions_in_commits(snapshot: &Snapshot) -> Result<BTreeMap<String, String>> {
    let versions = snapshot.version_numbers().await?;
    let reads = versions.into_iter().rev().take(LOOKBACK).map(|version| transaction_at(snapshot, version));
    let mut transactions = stream::iter(reads.collect::<Vec<_>>()).buffered(16);
    let mut positions = BTreeMap::new();
    while let Some(transaction) = transactions.try_next().await? {
        let properties =
            transaction.and_then(|transaction| transaction.transaction_properties).unwrap_or_default();
        if let (Some(query_id), Some(number)) = (properties.get(QUERY_ID), properties.get(EPOCH_ID)) {
            positions.entry(key(query_id)).or_insert_with(|| number.clone());
        }
    }
    Ok(positions)
}

/// Moves the positions of format version 1 into the configuration, before their commits are vacuumed.
pub async fn migrate_positions(snapshot: &Snapshot) -> Result<Arc<Snapshot>> {
    let positions = &positions_in_commits(snapshot).await?;
    on_latest(&snapshot.table, |latest| async move {
        let missing = positions.iter().filter(|(key, _)| !latest.config().contains_key(*key));
        let missing: BTreeMap<_, _> = missing.map(|(key, last)| (key.clone(), Some(last.clone()))).collect();
        if missing.is_empty() {
            return Ok(Some(latest));
        }
        Transaction::on(&latest, Isolation::Exact).commit_unless_overtaken(config_update(missing)).await?;
        Ok(None)
    })
    .await
}
