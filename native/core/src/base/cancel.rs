//! Stops a closed call's work. A future stops where it waits, and a long loop at a [`checkpoint`].

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Result;
use crate::base::runtime::runtime;

tokio::task_local! {
    static CURRENT: Token;
}

#[derive(Clone, Default)]
pub struct Token(Arc<AtomicBool>);

impl Token {
    /// That of the running call. A plain `tokio::spawn` has none, so nothing stops a commit on one.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn over<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }
}

/// Unwinds if the running call is closed. As when a future is dropped, no partial result is left
/// for a cache to keep. It is no panic: nothing is logged, and nobody waits for the outcome.
pub fn checkpoint() {
    if CURRENT.try_with(|token| token.0.load(Relaxed)).unwrap_or(false) {
        std::panic::resume_unwind(Box::new("the call was cancelled"));
    }
}

/// Runs long work beside the worker threads, until its end or its call's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let token = Token::current();
    Ok(runtime()?.clock.spawn_blocking(move || CURRENT.sync_scope(token, work)).await?)
}
