//! Reads back what Lance has rewritten on its own, where it is known to write files that it cannot read.

use futures::TryStreamExt;
use lance_table::format::Fragment;

use crate::table::Snapshot;
use crate::types::has_narrow_keys;
use crate::{Error, Result};

/// Fails if `fragments`, which are not committed yet, overflow the keys of a dictionary.
pub async fn require_readable(snapshot: &Snapshot, fragments: &[Fragment]) -> Result<()> {
    let schema = snapshot.schema();
    for field in schema.fields.iter().filter(|field| has_narrow_keys(&field.data_type())) {
        for fragment in fragments {
            let read = async {
                let mut scanner = snapshot.files_of(fragment).scan();
                scanner.project_with_schema(&schema.project_by_ids(&[field.id], true))?;
                scanner.try_into_stream().await?.try_for_each(|_| async { Ok(()) }).await
            };
            read.await.map_err(|error| {
                Error::invalid(format!(
                    "the dictionary keys of column '{}' are too narrow for the values of one file, so nothing was changed; copy the table with CREATE TABLE ... AS SELECT, which stores plain values: {}",
                    field.name,
                    Error::from(error)
                ))
            })?;
        }
    }
    Ok(())
}
