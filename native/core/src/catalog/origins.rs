//! What an open table still asks of its catalog.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use lance::io::commit::namespace_manifest::LanceNamespaceExternalManifestStore;
use lance_table::io::commit::external_manifest::ExternalManifestStore;

use super::connect;
use super::table_calls::TableCalls;
use crate::Result;
use crate::proto::Name;
use crate::table::storage;

pub struct Origins;

#[async_trait]
impl storage::Origins for Origins {
    async fn credentials(&self, origin: &Name) -> Result<HashMap<String, String>> {
        connect(origin).await?.credentials(origin).await
    }

    async fn versions(&self, origin: &Name, uri: &str) -> Result<Arc<dyn ExternalManifestStore>> {
        let catalog = connect(origin).await?;
        let (client, id) = (Arc::new(TableCalls::of(&catalog)?), catalog.site().id(&origin.parts));
        Ok(Arc::new(LanceNamespaceExternalManifestStore::for_table_uri(client, id, uri)?))
    }
}
