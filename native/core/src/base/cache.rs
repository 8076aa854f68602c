//! One cache, bounded in bytes, for everything that is costly to load.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::future::Future;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::base::error::required;
use crate::base::memory::{Reservation, reserved};
use crate::base::metrics::Metrics;
use crate::{Error, Result};

pub trait Weigh: Any + Send + Sync {
    /// It holds nothing of Lance's session, and its key fits no other table at the same path.
    const OUTLIVES_TABLES: bool = false;

    /// Roughly the heap memory held.
    fn bytes(&self) -> usize;
}

/// A digest of everything that a cached value depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub u128);

impl Key {
    pub fn of(identity: impl Hash) -> Self {
        let mut collected = Collected { start: [0; SHORT_IDENTITY], length: 0, rest: Vec::new() };
        identity.hash(&mut collected);
        collected.key()
    }

    pub fn of_bytes(identity: &[u8]) -> Self {
        Self(twox_hash::XxHash3_128::oneshot(identity))
    }
}

const SHORT_IDENTITY: usize = 128;

/// Most identities are short, and take no allocation.
struct Collected {
    start: [u8; SHORT_IDENTITY],
    length: usize,
    rest: Vec<u8>,
}

impl Collected {
    fn key(&self) -> Key {
        let start = &self.start[..self.length];
        if self.rest.is_empty() { Key::of_bytes(start) } else { Key::of_bytes(&[start, &self.rest].concat()) }
    }
}

impl Hasher for Collected {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        match self.start.get_mut(self.length..self.length + bytes.len()).filter(|_| self.rest.is_empty()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.length += bytes.len();
            }
            None => self.rest.extend_from_slice(bytes),
        }
    }

    fn finish(&self) -> u64 {
        self.key().0 as u64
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

type Slot = (TypeId, Key);
type Value = dyn Any + Send + Sync;

/// What the cache itself spends on an entry.
const OVERHEAD_BYTES: u64 = 192;

struct Entry<P> {
    value: P,
    held: Reservation,
    outlives_tables: bool,
}

/// Callers that miss the same values take turns, so that only the first loads them, or fails to.
#[derive(Default)]
struct Turn(tokio::sync::Mutex<Option<Error>>);

struct State {
    entries: LruCache<Slot, Entry<Arc<Value>>, BuildHasherDefault<Folded>>,
    bytes: u64,
    /// Evicted, but held by running work. They stay reserved, and can be found, until it lets go.
    in_use: HashMap<Slot, Entry<Weak<Value>>, BuildHasherDefault<Folded>>,
    /// The evictions since `in_use` was last looked through.
    evictions: usize,
    /// How often the tables were forgotten.
    era: u64,
}

impl State {
    fn get(&mut self, slot: &Slot) -> Option<Arc<Value>> {
        match self.entries.get(slot) {
            Some(entry) => Some(entry.value.clone()),
            None => self.in_use.get(slot)?.value.upgrade(),
        }
    }

    fn let_go(&mut self, slot: Slot, Entry { value, held, outlives_tables }: Entry<Arc<Value>>) {
        if Arc::strong_count(&value) > 1 {
            self.in_use.insert(slot, Entry { value: Arc::downgrade(&value), held, outlives_tables });
        }
    }

    fn remove(&mut self, slot: &Slot) {
        self.bytes -= self.entries.pop(slot).map_or(0, |entry| entry.held.bytes());
        self.in_use.remove(slot);
    }

    fn release_unused(&mut self) {
        self.in_use.retain(|_, entry| entry.value.strong_count() > 0);
        self.in_use.shrink_to(2 * self.in_use.len());
        self.evictions = 0;
    }

    /// Frees or lets go of something. False if there is nothing left.
    fn evict(&mut self) -> bool {
        // Often enough to spare live entries, and seldom enough to cost little for each eviction.
        if self.evictions > self.in_use.len() / 8 {
            self.release_unused();
            return true;
        }
        let Some((slot, entry)) = self.entries.pop_lru() else { return false };
        self.bytes -= entry.held.bytes();
        self.evictions += 1;
        self.let_go(slot, entry);
        true
    }
}

/// Its values are reserved from the pool for as long as they live. Keeping one never fails: what can
/// be large reserves while it is made.
pub struct Cache {
    state: Mutex<State>,
    pub capacity: u64,
    pool_bytes: u64,
}

impl Cache {
    pub fn new(capacity: u64, pool_bytes: u64) -> Self {
        let entries = LruCache::unbounded_with_hasher(BuildHasherDefault::default());
        let state = State { entries, bytes: 0, in_use: HashMap::default(), evictions: 0, era: 0 };
        Self { state: Mutex::new(state), capacity, pool_bytes }
    }

    pub fn get<T: Weigh>(&self, key: Key) -> Option<Arc<T>> {
        let value = self.state.lock().get(&(TypeId::of::<T>(), key));
        value?.downcast().ok()
    }

    pub fn put<T: Weigh>(&self, key: Key, value: Arc<T>) {
        self.keep(key, value, self.era());
    }

    fn era(&self) -> u64 {
        self.state.lock().era
    }

    /// `era` is that in which the value's making began.
    fn keep<T: Weigh>(&self, key: Key, value: Arc<T>, era: u64) {
        let (slot, bytes) = ((TypeId::of::<T>(), key), value.bytes() as u64 + OVERHEAD_BYTES);
        let entry = Entry {
            value: value as Arc<Value>,
            held: Reservation::granted(bytes),
            outlives_tables: T::OUTLIVES_TABLES,
        };
        let mut state = self.state.lock();
        if era != state.era && !T::OUTLIVES_TABLES {
            return;
        }
        state.remove(&slot);
        if bytes > self.capacity {
            state.let_go(slot, entry);
        } else {
            state.entries.put(slot, entry);
            state.bytes += bytes;
        }
        while (state.bytes > self.capacity || reserved() > self.pool_bytes) && state.evict() {}
    }

    fn turn<T: Weigh>(&self, keys: impl Hash) -> Result<Arc<Turn>> {
        let slot = (TypeId::of::<Turn>(), Key::of((TypeId::of::<T>(), keys)));
        let mut state = self.state.lock();
        let turn = state.get(&slot).unwrap_or_else(|| Arc::new(Turn::default()));
        state.let_go(
            slot,
            Entry { value: turn.clone(), held: Reservation::default(), outlives_tables: false },
        );
        required(turn.downcast().ok())
    }

    /// Callers that miss at the same time share one load.
    pub async fn load<T: Weigh, F: Future<Output = Result<T>>>(
        &self,
        key: Key,
        metrics: &Metrics,
        load: impl FnOnce() -> F,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(key) {
            metrics.cache_hits.add(1);
            return Ok(value);
        }
        let (era, turn) = (self.era(), self.turn::<T>(key)?);
        let mut failure = turn.0.lock().await;
        if let Some(known) = self.get(key).map(Ok).or_else(|| failure.clone().map(Err)) {
            return known;
        }
        let value = Arc::new(Box::pin(load()).await.inspect_err(|error| *failure = Some(error.clone()))?);
        self.keep(key, value.clone(), era);
        Ok(value)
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
        self.fill(keys, &mut values, &mut missing);
        if !missing.is_empty() {
            let wanted: Vec<_> = missing.iter().map(|index| keys[*index]).collect();
            let (era, turn) = (self.era(), self.turn::<T>(wanted)?);
            let _ours = turn.0.lock().await;
            self.fill(keys, &mut values, &mut missing);
            for (index, value) in missing.iter().zip(Box::pin(load(missing.clone())).await?) {
                self.keep(keys[*index], values[*index].insert(Arc::new(value)).clone(), era);
            }
        }
        metrics.cache_hits.add((keys.len() - missing.len()) as u64);
        values.into_iter().map(required).collect()
    }

    fn fill<T: Weigh>(&self, keys: &[Key], values: &mut [Option<Arc<T>>], missing: &mut Vec<usize>) {
        for index in missing.iter() {
            values[*index] = self.get(keys[*index]);
        }
        missing.retain(|index| values[*index].is_none());
    }

    /// Evicts until all reservations fit the pool. False if they still do not.
    pub fn make_room(&self) -> bool {
        let (mut state, is_over) = (self.state.lock(), || reserved() > self.pool_bytes);
        while is_over() && state.evict() {}
        if is_over() {
            state.release_unused();
        }
        !is_over()
    }

    /// Returns to the pool what evicted values held, once nothing uses them.
    pub fn release_unused(&self) {
        self.state.lock().release_unused();
    }

    /// The reserved bytes that are not the cache's own.
    pub fn held_outside(&self) -> u64 {
        let mut state = self.state.lock();
        state.release_unused();
        reserved().saturating_sub(state.bytes)
    }

    pub fn forget_tables(&self) {
        let mut state = self.state.lock();
        state.era += 1;
        state.in_use.retain(|_, entry| entry.outlives_tables);
        let doomed = state.entries.iter().filter(|(_, entry)| !entry.outlives_tables);
        for slot in doomed.map(|(slot, _)| *slot).collect::<Vec<_>>() {
            state.remove(&slot);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }
}

/// The rare first call is boxed, so that the futures of all later ones stay small.
pub async fn once<T, F: Future<Output = Result<T>>>(
    cell: &OnceCell<T>,
    init: impl FnOnce() -> F,
) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => Box::pin(cell.get_or_try_init(init)).await,
    }
}
