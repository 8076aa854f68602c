//! What is kept of a search's hits. Each part of a table fills its own, and parts can be added up.

mod facets;
mod top;

pub use self::facets::{Codes, Facets};
pub use self::top::Top;
