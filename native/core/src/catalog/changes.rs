//! A table's change feed, as a table of its own.

use crate::base::options::Options;
use crate::proto::sql_type::Kind;
use crate::proto::{Field, TableInfo};
use crate::types::find_field;
use crate::{Error, Result};

pub const CHANGE_TYPE: &str = "_change_type";
pub const COMMIT_VERSION: &str = "_commit_version";
pub const COMMIT_TIMESTAMP: &str = "_commit_timestamp";
/// Read options that only a stream can follow.
pub const STREAM_OPTIONS: [&str; 7] = [
    "maxFilesPerTrigger",
    "maxBytesPerTrigger",
    "maxRowsPerTrigger",
    "skipChangeCommits",
    "ignoreDeletes",
    "ignoreChanges",
    "failOnDataLoss",
];

pub fn are_asked_for(options: &mut Options) -> Result<bool> {
    Ok(options.flag("readChangeFeed")?.or(options.flag("readChangeData")?).unwrap_or(false))
}

/// Any column may be NULL in the rows from before it was added.
pub fn of(table: TableInfo) -> Result<TableInfo> {
    let added =
        [(CHANGE_TYPE, Kind::String), (COMMIT_VERSION, Kind::Bigint), (COMMIT_TIMESTAMP, Kind::Timestamp)];
    if let Some((name, _)) = added.iter().find(|(name, _)| find_field(&table.fields, name).is_ok()) {
        return Err(Error::invalid(format!(
            "the change feed needs the name of the table's column '{name}'; rename that column"
        )));
    }
    let added = added.map(|(name, kind)| Field::new(name, kind).not_null());
    let fields = table.fields.iter().map(Field::relaxed).chain(added).collect();
    Ok(TableInfo { fields, metadata_fields: Vec::new(), partitioning: Vec::new(), changes: true, ..table })
}
