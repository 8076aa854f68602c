//! Time limits and retries for calls to a catalog.

use std::fmt::Display;
use std::time::Duration;

use lance_namespace::error::{ErrorCode, NamespaceError};

use crate::base::error::MAY_HAVE_BEEN_APPLIED;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A query or a purge gets this many times the limit of a call that only concerns the catalog.
const LONG: u32 = 10;
const NO_ANSWER: &str = "the catalog gave no answer";
const NO_REPLY: &str = "the call to the catalog failed";

#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    pub retries: u32,
    /// The one that sets the timeout.
    pub option: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Length {
    Short,
    Long,
}

/// A failure that may pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hitch {
    /// The request was not carried out.
    Refused,
    /// Something between us and the catalog failed, before or after the request was carried out.
    Lost,
    /// The catalog says that it failed, and not how far it came.
    Failed,
    /// The catalog may still be at work on the request.
    Unanswered,
}

pub fn code_of(error: &lance::Error) -> Option<ErrorCode> {
    let lance::Error::Namespace { source, .. } = error else { return None };
    Some(source.downcast_ref::<NamespaceError>()?.code())
}

/// Lance's client gives the status of a reply that is not the protocol's only in its message.
pub fn hitch(error: &lance::Error) -> Option<Hitch> {
    let message = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    match code_of(error)? {
        ErrorCode::Throttling | ErrorCode::ServiceUnavailable => Some(Hitch::Refused),
        ErrorCode::Internal if says(&[NO_ANSWER]) => Some(Hitch::Unanswered),
        ErrorCode::Internal if says(&[NO_REPLY]) => Some(Hitch::Lost),
        ErrorCode::Internal if says(&["status=408", "status=429"]) => Some(Hitch::Refused),
        ErrorCode::Internal if says(&["status=502", "status=503", "status=504"]) => Some(Hitch::Lost),
        ErrorCode::Internal if says(&["Failed to execute", "Failed to read response"]) => Some(Hitch::Lost),
        ErrorCode::Internal if !says(&["status=3", "status=4", "status=501"]) => Some(Hitch::Failed),
        _ => None,
    }
}

fn internal(message: String) -> lance::Error {
    NamespaceError::Internal { message }.into()
}

pub fn refused(cause: impl Display) -> lance::Error {
    NamespaceError::ServiceUnavailable { message: cause.to_string() }.into()
}

pub fn lost(cause: impl Display) -> lance::Error {
    internal(format!("{NO_REPLY}: {cause}"))
}

pub fn unsupported(message: &str) -> lance::Error {
    NamespaceError::Unsupported { message: message.to_string() }.into()
}

pub fn unknown_outcome(cause: lance::Error) -> lance::Error {
    internal(format!("the change {MAY_HAVE_BEEN_APPLIED}: {}", Error::from(cause)))
}

/// Without patience for calls that have time limits and retries of their own.
#[derive(Clone)]
pub struct Retries(pub Option<Patience>);

impl Retries {
    pub async fn in_time<T>(
        &self,
        length: Length,
        call: impl Future<Output = lance::Result<T>>,
    ) -> lance::Result<T> {
        let Some(Patience { timeout, option, .. }) = self.0 else { return call.await };
        let limit = if length == Length::Long { LONG * timeout } else { timeout };
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            Err(internal(format!("{NO_ANSWER} in {limit:?}; if it needs longer, raise its {option}")))
        })
    }

    /// Waits before the next try, if there may be one after `failures`.
    pub async fn pause(&self, failures: u32) -> bool {
        let again = self.0.is_some_and(|patience| failures <= patience.retries);
        if again {
            // Tasks that were throttled together should not come back together.
            let pause = (FIRST_PAUSE * 2u32.pow(failures.min(8) - 1)).min(LONGEST_PAUSE);
            tokio::time::sleep(pause.mul_f64(rand::random_range(1.0..1.5))).await;
        }
        again
    }

    /// A call that does no harm if it is carried out twice.
    pub async fn ask<T, F>(&self, length: Length, call: impl Fn() -> F) -> lance::Result<T>
    where
        F: Future<Output = lance::Result<T>>,
    {
        let mut failures = 0;
        loop {
            let outcome = self.in_time(length, call()).await;
            failures += 1;
            let may_pass = match outcome.as_ref().err().and_then(hitch) {
                None => false,
                Some(Hitch::Refused | Hitch::Lost) => true,
                Some(Hitch::Failed) => length == Length::Short,
                Some(Hitch::Unanswered) => length == Length::Short && failures == 1,
            };
            if !may_pass || !self.pause(failures).await {
                return outcome;
            }
        }
    }

    /// A call that is repeated only when it is known not to have been carried out. `is_done` looks.
    pub async fn change<T, F, D>(
        &self,
        length: Length,
        call: impl Fn() -> F,
        is_done: impl Fn() -> D,
    ) -> Result<()>
    where
        F: Future<Output = lance::Result<T>>,
        D: Future<Output = Result<bool>>,
    {
        let mut failures = 0;
        loop {
            let Err(error) = self.in_time(length, call()).await else { return Ok(()) };
            failures += 1;
            let Some(hitch) = hitch(&error).filter(|_| self.0.is_some()) else {
                return Err(error.into());
            };
            let again = hitch != Hitch::Unanswered && self.pause(failures).await;
            if hitch != Hitch::Refused {
                match is_done().await {
                    // A catalog that failed may have done half, such as a purge that left the files.
                    Ok(true) if hitch != Hitch::Failed => return Ok(()),
                    Ok(false) if hitch != Hitch::Unanswered => {}
                    _ => return Err(unknown_outcome(error).into()),
                }
            }
            if !again {
                return Err(error.into());
            }
        }
    }
}
