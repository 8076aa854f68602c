//! The namespace route: a catalog's server answers a query through `queryTable`.
//!
//! [`Ranking`] hands it a top-k whose answer would be ours. [`Scan`] hands it a whole scan, when the
//! user says so or when the table's files are out of reach.

mod filter;
mod ranking;
mod request;
mod scan;

pub use self::ranking::{Ranking, check_segments};
pub use self::scan::Scan;
