//! One cache, bounded in bytes, for everything that is costly to load.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::future::Future;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::Arc;

use moka::policy::EvictionPolicy;

use crate::error::required;
use crate::metrics::Metrics;
use crate::{Error, Result};

pub trait Weigh: Any + Send + Sync {
    /// Roughly the heap memory held.
    fn bytes(&self) -> usize;
}

/// A digest of everything that a cached value depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub u128);

impl Key {
    pub fn of(identity: impl Hash) -> Self {
        struct Collect(Vec<u8>);
        impl Hasher for Collect {
            fn write(&mut self, bytes: &[u8]) {
                self.0.extend_from_slice(bytes);
            }
            fn finish(&self) -> u64 {
                twox_hash::XxHash3_64::oneshot(&self.0)
            }
        }
        let mut collected = Collect(Vec::with_capacity(128));
        identity.hash(&mut collected);
        Self::of_bytes(&collected.0)
    }

    pub fn of_bytes(identity: &[u8]) -> Self {
        Self(twox_hash::XxHash3_128::oneshot(identity))
    }
}

pub type ByKey<T> = HashMap<Key, T, BuildHasherDefault<Folded>>;

/// Hashes a [`TypeId`] and a [`Key`], which are digests already.
#[derive(Default)]
pub struct Folded(u64);

impl Hasher for Folded {
    fn write(&mut self, bytes: &[u8]) {
        self.0 ^= twox_hash::XxHash3_64::oneshot(bytes);
    }
    fn write_u64(&mut self, digest: u64) {
        self.0 ^= digest;
    }
    fn write_u128(&mut self, digest: u128) {
        self.0 ^= digest as u64;
    }
    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    /// In units of `UNIT`, because a weight has 32 bits.
    weight: u32,
}

const UNIT: u64 = 64;
/// What the cache itself spends on an entry.
const OVERHEAD_UNITS: u64 = 4;

/// Callers that miss the same values take turns, so that only the first loads them.
#[derive(Default)]
struct Turn(tokio::sync::Mutex<()>);

impl Weigh for Turn {
    fn bytes(&self) -> usize {
        0
    }
}

pub struct Cache {
    entries: moka::future::Cache<(TypeId, Key), Entry, BuildHasherDefault<Folded>>,
    pub capacity: u64,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        let entries = moka::future::Cache::builder()
            .max_capacity(capacity / UNIT)
            .weigher(|_, entry: &Entry| entry.weight)
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(BuildHasherDefault::default());
        Self { entries, capacity }
    }

    pub async fn get<T: Weigh>(&self, key: Key) -> Option<Arc<T>> {
        self.entries.get(&(TypeId::of::<T>(), key)).await?.value.downcast().ok()
    }

    pub async fn put<T: Weigh>(&self, key: Key, value: Arc<T>) {
        self.entries.insert((TypeId::of::<T>(), key), entry(value)).await;
    }

    /// Callers that miss at the same time share one load.
    pub async fn load<T: Weigh, F: Future<Output = Result<T>>>(
        &self,
        key: Key,
        metrics: &Metrics,
        load: impl FnOnce() -> F,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(key).await {
            metrics.cache_hits.add(1);
            return Ok(value);
        }
        let load = Box::pin(load());
        let loading = async { Ok::<_, Error>(entry(Arc::new(load.await?))) };
        let loaded = Box::pin(self.entries.try_get_with((TypeId::of::<T>(), key), loading)).await;
        let loaded = loaded.map_err(|error| (*error).clone())?;
        loaded.value.downcast().map_err(|_| Error::internal("a cache entry has the wrong type"))
    }

    /// Many values, of which the missing ones are loaded together. `load` gets their indexes.
    pub async fn load_all<T: Weigh, F: Future<Output = Result<Vec<T>>>>(
        &self,
        keys: &[Key],
        metrics: &Metrics,
        load: impl FnOnce(Vec<usize>) -> F,
    ) -> Result<Vec<Arc<T>>> {
        let mut values = vec![None; keys.len()];
        let mut missing: Vec<_> = (0..keys.len()).collect();
        self.fill(keys, &mut values, &mut missing).await;
        if !missing.is_empty() {
            let wanted =
                Key::of((TypeId::of::<T>(), missing.iter().map(|index| keys[*index]).collect::<Vec<_>>()));
            let turn = self.load(wanted, &Metrics::default(), || async { Ok(Turn::default()) }).await?;
            let _ours = turn.0.lock().await;
            self.fill(keys, &mut values, &mut missing).await;
            for (index, value) in missing.iter().zip(Box::pin(load(missing.clone())).await?) {
                self.put(keys[*index], values[*index].insert(Arc::new(value)).clone()).await;
            }
        }
        metrics.cache_hits.add((keys.len() - missing.len()) as u64);
        values.into_iter().map(required).collect()
    }

    async fn fill<T: Weigh>(&self, keys: &[Key], values: &mut [Option<Arc<T>>], missing: &mut Vec<usize>) {
        for index in missing.iter() {
            values[*index] = self.get(keys[*index]).await;
        }
        missing.retain(|index| values[*index].is_none());
    }

    pub fn bytes(&self) -> u64 {
        self.entries.weighted_size() * UNIT
    }
}

fn entry<T: Weigh>(value: Arc<T>) -> Entry {
    let weight = u32::try_from(value.bytes() as u64 / UNIT + OVERHEAD_UNITS).unwrap_or(u32::MAX);
    Entry { value, weight }
}
