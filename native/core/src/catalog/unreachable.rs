//! Tables whose files are out of reach, so that only the server of their catalog can tell of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lance_namespace::LanceNamespace;
use lance_namespace::models::ListTableIndicesRequest;

use super::Server;
use super::protocol::all_pages;
use crate::base::cache::Weigh;
use crate::base::error::required;
use crate::base::runtime::runtime;
use crate::proto::{Field, Name, TableInfo, TableRef};
use crate::table::{Snapshot, metadata_fields, storage};
use crate::{Error, Result};

/// How long a table stays with its server before its files are tried again. Lance takes seconds to give up.
const RETRY_AFTER: Duration = Duration::from_secs(60);

struct Refusal {
    cause: Error,
    at: Instant,
}

impl Weigh for Refusal {
    fn bytes(&self) -> usize {
        self.cause.message.len()
    }
}

fn recent_refusal(table: &TableRef) -> Result<Option<Arc<Refusal>>> {
    let refusal = runtime()?.cache.get::<Refusal>(storage::access_key(table));
    Ok(refusal.filter(|refusal| refusal.at.elapsed() < RETRY_AFTER))
}

/// The latest version of a table, unless its files were just found to be out of reach.
pub async fn open(table: &TableRef) -> Result<Arc<Snapshot>> {
    match recent_refusal(table)? {
        Some(refusal) => Err(refusal.cause.clone()),
        None => Snapshot::latest(table).await,
    }
}

/// Describes a table whose files could not be opened, if its catalog's server can query it.
/// `version` is a number or a tag.
pub async fn describe(
    name: &Name,
    table: TableRef,
    version: Option<&str>,
    cause: Error,
) -> Result<TableInfo> {
    let name = Name { options: Default::default(), ..name.clone() };
    let server = Server::remote(&name).await?.filter(|_| table.branch.is_none());
    let Some(server) = server else { return Err(cause) };
    let described = async {
        let version = server.version(version).await?;
        Result::Ok((version, server.fields(version).await?))
    };
    let (version, fields) = match described.await {
        Ok(described) => described,
        Err(error) => {
            log::debug!("the catalog cannot query the table either: {error}");
            return Err(cause);
        }
    };
    if recent_refusal(&table)?.is_none() {
        let refusal = Refusal { cause: cause.clone(), at: Instant::now() };
        runtime()?.cache.put(storage::access_key(&table), Arc::new(refusal));
    }
    Ok(TableInfo {
        location: storage::printable(&table.uri),
        metadata_fields: metadata_fields(&fields),
        fields,
        table: Some(TableRef { version, origin: Some(name), no_access: Some(cause.message), ..table }),
        ..TableInfo::default()
    })
}

async fn server_of(table: &TableRef) -> Result<Server> {
    required(Server::of(required(table.origin.as_ref())?).await?)
}

/// Pins the latest version of any table, unless the reference is historical.
pub async fn refresh(table: TableRef) -> Result<TableRef> {
    match (table.historical, &table.no_access) {
        (true, _) => Ok(table),
        (false, Some(_)) => Ok(TableRef { version: server_of(&table).await?.version(None).await?, ..table }),
        (false, None) => Ok(TableRef { historical: false, ..Snapshot::latest(&table).await?.table.clone() }),
    }
}

pub async fn fields(table: &TableRef) -> Result<Vec<Field>> {
    server_of(table).await?.known_fields(table.version).await
}

/// The columns that the server knows to have a full-text index.
pub async fn indexed_columns(table: &TableRef) -> Result<Vec<String>> {
    let server = server_of(table).await?;
    let request = &ListTableIndicesRequest {
        id: Some(server.id.clone()),
        version: Some(table.version as i64),
        ..Default::default()
    };
    let client = &server.calls;
    let page = |page_token| async move {
        let page =
            client.list_table_indices(ListTableIndicesRequest { page_token, ..request.clone() }).await?;
        let full_text = page.indexes.into_iter().filter(|index| {
            index
                .index_type
                .as_ref()
                .is_some_and(|kind| ["inverted", "fts"].contains(&kind.to_lowercase().as_str()))
        });
        Ok((full_text.flat_map(|index| index.columns).collect(), page.page_token))
    };
    all_pages(page).await
}
