//! Keeping a table in shape: compaction, clean-up, and named versions.

mod compact;
pub mod refs;
mod vacuum;

pub use self::compact::{compact, optimize};
pub use self::vacuum::vacuum;
