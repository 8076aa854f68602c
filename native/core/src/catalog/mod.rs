//! Catalogs: names to tables. The statements here suit any [`Catalog`], and `kinds/` has each kind.

pub mod changes;
mod client;
mod clones;
mod declare;
mod kind;
mod kinds;
mod load;
mod metastore;
mod names;
mod namespaces;
mod options;
mod origins;
mod protocol;
mod resolve;
mod retries;
mod server;
mod site;
mod table_calls;
mod tables;
mod unreachable;

use tokio::sync::{Mutex, MutexGuard};

pub use self::declare::{declare, undeclare};
use self::kind::Catalog;
use self::kinds::connect;
pub use self::load::{MAIN_BRANCH, explain_missing, load_table, locate_branch};
pub use self::namespaces::{
    create_namespace, describe_namespace, drop_namespace, list_namespaces, list_tables,
};
pub use self::origins::Origins;
pub use self::resolve::{as_pinned, own_options, require_named, require_same_place, resolve, resolve_read};
pub use self::server::{Server, measures};
pub use self::tables::{drop_table, locate, path_of, rename_table};
pub use self::unreachable::{indexed_columns, refresh};
use crate::base::cache::Key;

/// This process makes and drops a table's name one statement at a time, in whatever letter case.
async fn turn(parts: &[String]) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 64] = [const { Mutex::const_new(()) }; 64];
    TURNS[Key::of(parts.last().map(|name| name.to_lowercase())).0 as usize % TURNS.len()].lock().await
}
