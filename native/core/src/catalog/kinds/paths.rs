//! A catalog without `impl`: it has no names, and only lends its options to paths.

use std::sync::Arc;

use async_trait::async_trait;

use super::kind_names;
use crate::base::error::Kind;
use crate::catalog::Catalog;
use crate::catalog::client::Client;
use crate::catalog::names::{Object, no_table};
use crate::catalog::site::Site;
use crate::proto::{Name, Properties, TableRef};
use crate::{Error, Result};

struct Paths(Site);

pub fn open(site: Site) -> Arc<dyn Catalog> {
    Arc::new(Paths(site))
}

#[async_trait]
impl Catalog for Paths {
    fn site(&self) -> &Site {
        &self.0
    }

    fn client(&self) -> Result<&Client> {
        let (name, kinds) = (&self.0.catalog.name, kind_names());
        Err(Error::invalid(format!(
            "catalog '{name}' has only tables by path; set spark.sql.catalog.{name}.impl to {kinds} to have named ones"
        )))
    }

    async fn list(&self, _: &Name, _: Object) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn spellings(&self, _: &[String], _: &str, _: Object) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn namespace(&self, _: &[String]) -> Result<Option<Properties>> {
        Err(Error::new(Kind::NoNamespace, "a catalog without 'impl' has no namespaces"))
    }

    async fn table(&self, name: &Name) -> Result<TableRef> {
        Err(no_table(&name.parts))
    }
}
