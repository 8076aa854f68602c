//! Tests through the same boundary as the JVM, on real Lance tables.
#![allow(clippy::unwrap_used, clippy::expect_used)]
#![recursion_limit = "256"]

mod balance;
mod builders;
mod engine;
mod fuzz;
mod histories;
mod model;
mod pruning;
mod races;
mod statistics;
mod table;
