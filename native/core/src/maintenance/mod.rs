//! Keeping a table in shape: compaction, clean-up, and named versions.

mod compact;
mod dropped;
pub mod refs;
mod vacuum;

pub use self::compact::{compact, optimize};
pub use self::vacuum::vacuum;
