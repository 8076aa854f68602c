//! What an index is, apart from its segments: its method, its column and its build options.

use arrow::datatypes::{DataType, Field};
use lance::index::DatasetIndexInternalExt;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::registry::IndexPluginRegistry;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Method, TextOptions, vector};
use crate::base::error::required;
use crate::table::{Column, Snapshot};
use crate::{Error, Result};

/// Build options under Lance's names.
pub type Params = Map<String, Value>;

pub fn set(params: &mut Params, name: &str, value: Option<impl Into<Value>>) {
    params.extend(value.map(|value| (name.to_string(), value.into())));
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub method: Method,
    pub field_id: i32,
    pub params: Params,
}

impl Definition {
    /// The column's path as Lance takes it.
    pub fn column(&self, snapshot: &Snapshot) -> Result<String> {
        snapshot
            .schema()
            .field_path(self.field_id)
            .map_err(|_| Error::conflict("the indexed column was dropped or replaced; nothing was committed"))
    }

    /// `None` if SQL cannot name the column, as inside a list of structs.
    pub fn stored_column(&self, snapshot: &Snapshot) -> Option<Column> {
        let mut chain = snapshot.schema().field_ancestry_by_id(self.field_id)?;
        // An index of pylance's may be on the element of a list.
        if chain.len() > 1
            && matches!(chain[chain.len() - 2].data_type(), DataType::List(_) | DataType::LargeList(_))
        {
            chain.pop();
        }
        let column =
            Column::resolve(snapshot, &chain.iter().map(|field| field.name.clone()).collect::<Vec<_>>())
                .ok()?;
        (column.id == chain.last().map(|field| field.id)).then_some(column)
    }

    pub fn json(&self) -> String {
        Value::Object(self.params.clone()).to_string()
    }

    /// Asks Lance whether it can build this scalar index on a field.
    pub fn check_scalar(&self, stored: &Field) -> Result<()> {
        let plugins = IndexPluginRegistry::with_default_plugins();
        let trainer =
            required(plugins.get_plugin_by_name(&self.method.name().replace('_', ""))?.basic_trainer())?;
        Ok(trainer.new_training_request(&self.json(), stored).map(drop)?)
    }

    /// The options that one of its segments was built with.
    pub async fn params_of(&self, snapshot: &Snapshot, segment: &IndexMetadata) -> Result<Params> {
        match self.method {
            Method::FullText => TextOptions::of_segment(snapshot, segment).await?.params(),
            Method::Bitmap | Method::NGram | Method::LabelList => Ok(Params::new()),
            method if method.is_vector() => vector::params_of(segment),
            _ => {
                let column = self.column(snapshot)?;
                let opened =
                    snapshot.dataset.open_scalar_index(&column, &segment.uuid, &NoOpMetricsCollector).await?;
                let mut params: Params =
                    serde_json::from_str(opened.derive_index_params()?.params.as_deref().unwrap_or("{}"))?;
                params.retain(|_, value| !value.is_null());
                Ok(params)
            }
        }
    }
}
