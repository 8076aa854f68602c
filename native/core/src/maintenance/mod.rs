//! Keeping a table in shape: compaction, order, partitions, clean-up, and named versions.

mod compact;
mod dropped;
mod optimize;
pub mod partitions;
mod rearrange;
pub mod refs;
mod vacuum;

pub use self::compact::compact;
pub use self::optimize::Optimize;
pub use self::rearrange::{Order, rearrange};
pub use self::vacuum::vacuum;
