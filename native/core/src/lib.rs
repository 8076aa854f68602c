//! Lancet's connector logic. It knows Lance and protobuf messages, and nothing of JNI or Spark.
//!
//! An engine talks to it through [`call`]. `docs/architecture.md` has the map.
#![recursion_limit = "256"]

mod cache;
pub mod call;
mod cancel;
mod catalog;
mod error;
mod function;
pub mod index;
mod join;
mod maintenance;
mod memory;
mod metrics;
mod nearest;
mod open_files;
mod options;
mod remote;
mod runtime;
mod scan;
pub mod search;
mod settings;
mod sql;
mod table;
pub mod types;
mod write;

pub use error::{Error, Result};
pub use runtime::lance_limit;
pub use scan::TableSearch;

/// The messages of `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/lancet.rs"));
}
