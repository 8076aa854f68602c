//! Lancet's connector logic. It knows Lance and protobuf messages, and nothing of JNI or Spark.
//!
//! An engine talks to it through [`call`]. `docs/architecture.md` has the map.
#![recursion_limit = "256"]

mod analysis;
mod base;
pub mod call;
mod catalog;
mod corpus;
mod feed;
mod function;
pub mod index;
mod join;
mod maintenance;
mod nearest;
mod partition;
mod remote;
mod scan;
pub mod search;
mod segment;
mod sql;
mod table;
pub mod types;
mod write;

pub use base::error::{Error, Result};
pub use base::runtime::lance_limit;
pub use scan::TableSearch;

/// The messages of `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/lancet.rs"));
}
