//! Lets the caller stop a long loop.

use std::sync::OnceLock;

static CHECKPOINT: OnceLock<fn()> = OnceLock::new();

/// Long loops call `check` now and then, which may unwind to stop them. The first one given stays.
pub fn set_checkpoint(check: fn()) {
    CHECKPOINT.get_or_init(|| check);
}

pub(crate) fn checkpoint() {
    if let Some(check) = CHECKPOINT.get() {
        check();
    }
}
