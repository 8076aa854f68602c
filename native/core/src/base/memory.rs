//! Reservations from `spark.lancet.memory`, for whatever grows with the data.
//!
//! The cache's values and running work draw on one pool. Work that finds it full evicts from the
//! cache, then waits for other work, and only then fails.

use std::future::Future;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::RwLock;

use crate::base::runtime::runtime;
use crate::{Error, Result};

const SHORTAGE: &str = "not enough native memory";
/// How long work waits for others to free memory. They may be waiting for this very work.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

static RESERVED: AtomicU64 = AtomicU64::new(0);

pub fn reserved() -> u64 {
    RESERVED.load(Relaxed)
}

/// Bytes of the pool, which go back when this is dropped.
#[derive(Debug, Default)]
pub struct Reservation(u64);

impl Reservation {
    pub fn new(bytes: usize, what: &str) -> Result<Self> {
        let mut reservation = Self::default();
        reservation.grow(bytes, what).map(|()| reservation)
    }

    /// For memory that is held already, or was sized to fit. It leaves others less, and never fails.
    pub fn granted(bytes: u64) -> Self {
        RESERVED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }

    pub fn bytes(&self) -> u64 {
        self.0
    }

    /// `what` completes "not enough native memory for".
    pub fn grow(&mut self, bytes: usize, what: &str) -> Result<()> {
        let (runtime, mut more) = (runtime()?, Self::granted(bytes as u64));
        let fits = || reserved() <= runtime.pool_bytes;
        if bytes > 0 && !fits() && (more.0 > runtime.pool_bytes || !runtime.cache.make_room()) {
            return Err(Error::invalid(format!(
                "{SHORTAGE} for {what}: running work needs at least {} MiB, and spark.lancet.memory allows it {} MiB; raise that setting, and the memory overhead with it",
                reserved().div_ceil(1 << 20),
                runtime.pool_bytes >> 20
            )));
        }
        self.0 += std::mem::take(&mut more.0);
        Ok(())
    }

    pub fn grow_to(&mut self, bytes: usize, what: &str) -> Result<()> {
        self.grow(bytes.saturating_sub(self.0 as usize), what)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.0 > 0 {
            RESERVED.fetch_sub(self.0, Relaxed);
        }
    }
}

/// Whether an error is that of a reservation.
pub fn is_short(error: &Error) -> bool {
    error.message.contains(SHORTAGE)
}

/// Runs `work`, and if memory is short runs it again alone, so that tasks which fit one at a time
/// never fail each other. `work` must be repeatable, free all it holds on failure, and not nest.
pub async fn with_room<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    static TURNS: RwLock<()> = RwLock::const_new(());
    let (runtime, beside_others) = (runtime()?, TURNS.read().await);
    let outcome = work().await;
    if !outcome.as_ref().is_err_and(is_short) {
        return outcome;
    }
    drop(beside_others);
    let (held_by_others, little) = (|| runtime.cache.held_outside(), runtime.pool_bytes / 16);
    loop {
        let alone = TURNS.write().await;
        let (held, outcome) = (held_by_others(), work().await);
        drop(alone);
        if !outcome.as_ref().is_err_and(is_short) || held <= little {
            return outcome;
        }
        // Index builds, and scans that the engine is reading, hold memory without taking turns.
        let since = Instant::now();
        while held_by_others() + little > held {
            if since.elapsed() > PATIENCE {
                return outcome;
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }
}
