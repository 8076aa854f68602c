//! The terms by which a table is partitioned, and where they are kept.

use std::fmt;

use arrow::datatypes::DataType;
use lance::Dataset;
use lance::dataset::mem_wal::DatasetMemWalExt;
use lance_core::datatypes::Schema;
use lance_table::system_index::mem_wal::ShardingField;
use serde::{Deserialize, Serialize};

use super::Transform;
use crate::proto::{ColumnPath, Field, PartitionField};
use crate::table::Column;
use crate::types::{find_field, layout};
use crate::{Error, Result};

/// In the table's configuration.
pub const SCHEME_KEY: &str = "lancet.partitioning";

#[derive(Debug, Clone)]
pub struct Term {
    /// It has no id.
    pub column: Column,
    pub transform: Transform,
}

/// Another writer's overwrite keeps a column's name and not its id, and its renaming does the opposite.
#[derive(Serialize, Deserialize)]
struct StoredTerm {
    column: Vec<String>,
    field_id: Option<i32>,
    transform: Transform,
}

#[derive(Debug, Clone, Default)]
pub struct Scheme {
    /// Empty for a table without partitions.
    pub terms: Vec<Term>,
    /// Why a table that may have been partitioned has no terms.
    lost: Option<Error>,
}

fn path_of(schema: &Schema, id: i32) -> Option<Vec<String>> {
    Some(schema.field_ancestry_by_id(id)?.iter().map(|field| field.name.clone()).collect())
}

impl Term {
    fn new(fields: &[Field], path: &[String], transform: Transform) -> Result<Self> {
        let column = Column::among(fields, path)?;
        find_field(fields, &column.path[0])?;
        match transform.needs(&column.leaf) {
            Some(needed) => Err(Error::invalid(format!(
                "a table cannot be partitioned by {}: the column must be {needed}",
                Self { column, transform }
            ))),
            None => Ok(Self { column, transform }),
        }
    }

    /// From lance-spark's record.
    fn of_shards(fields: &[Field], schema: &Schema, shards: &ShardingField) -> Option<Self> {
        let count: Vec<_> = shards.parameters.get("num_buckets").cloned().into_iter().collect();
        let transform = Transform::parse(shards.transform.as_ref()?, &count).ok()?;
        let named = shards.parameters.get("column").map(|name| vec![name.clone()]);
        let path = shards.source_ids.first().and_then(|id| path_of(schema, *id)).or(named)?;
        Self::new(fields, &path, transform).ok()
    }

    pub fn message(&self) -> PartitionField {
        PartitionField {
            transform: self.transform.name().to_string(),
            columns: vec![ColumnPath { names: self.column.path.clone() }],
            constants: self.transform.constants(),
        }
    }

    /// Of its values.
    pub fn layout(&self) -> Result<DataType> {
        if self.transform == Transform::Identity { layout(&self.column.leaf) } else { Ok(DataType::Int64) }
    }
}

impl Scheme {
    pub fn new(fields: &[Field], given: &[PartitionField]) -> Result<Self> {
        let mut scheme = Self::default();
        for field in given {
            let transform = Transform::parse(&field.transform, &field.constants)?;
            let [column] = &field.columns[..] else {
                return Err(Error::unsupported(format!("give {}(...) exactly one column", field.transform)));
            };
            let term = Term::new(fields, &column.names, transform)?;
            if scheme
                .terms
                .iter()
                .any(|old| old.column == term.column && old.transform.name() == transform.name())
            {
                return Err(Error::invalid(format!(
                    "the table is partitioned by {term} twice; leave one out"
                )));
            }
            scheme.terms.push(term);
        }
        Ok(scheme)
    }

    /// It never fails, since a table can be read whole without it.
    pub(in crate::table) async fn stored(dataset: &Dataset, fields: &[Field]) -> Self {
        let schema = dataset.schema();
        let own = |term: StoredTerm| {
            let renamed = term.field_id.and_then(|id| path_of(schema, id));
            let path = renamed.filter(|_| Column::among(fields, &term.column).is_err());
            Term::new(fields, &path.unwrap_or(term.column), term.transform)
        };
        let terms = async {
            if let Some(json) = dataset.config().get(SCHEME_KEY) {
                return serde_json::from_str::<Vec<StoredTerm>>(json)?.into_iter().map(own).collect();
            }
            let specs =
                Box::pin(dataset.mem_wal_index_details()).await?.map(|details| details.sharding_specs);
            let shards = specs.iter().flat_map(|specs| specs.last()).flat_map(|spec| &spec.fields);
            let terms: Option<_> = shards.map(|shards| Term::of_shards(fields, schema, shards)).collect();
            Result::Ok(terms.unwrap_or_default())
        };
        match terms.await {
            Ok(terms) => Self { terms, lost: None },
            Err(error) => Self { terms: Vec::new(), lost: Some(error) },
        }
    }

    /// For the table's configuration. `before` has these columns, and `after` may have renamed them.
    pub fn encode(&self, before: &Schema, after: &Schema) -> Result<(String, Option<String>)> {
        let stored = |term: &Term| {
            let field_id = term.column.id_in(before);
            let column = field_id.and_then(|id| path_of(after, id)).ok_or_else(|| {
                Error::invalid(format!(
                    "the table is partitioned by {term}, so that column stays; use CREATE OR REPLACE TABLE ... AS SELECT"
                ))
            })?;
            Ok(StoredTerm { column, field_id, transform: term.transform })
        };
        let terms = self.terms.iter().map(stored).collect::<Result<Vec<_>>>()?;
        Ok((SCHEME_KEY.to_string(), (!terms.is_empty()).then(|| serde_json::to_string(&terms)).transpose()?))
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn messages(&self) -> Vec<PartitionField> {
        self.terms.iter().map(Term::message).collect()
    }

    /// For a statement that would take the whole table for one partition.
    pub fn require_known(&self) -> Result<()> {
        self.lost.clone().map_or(Ok(()), |cause| {
            Err(cause.context(
                "the table's partitioning cannot be read, or no longer fits its columns; if another writer changed those, declare it again with CREATE OR REPLACE TABLE",
            ))
        })
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.transform {
            Transform::Identity => write!(f, "{}", self.column),
            Transform::Bucket(count) => write!(f, "bucket({count}, {})", self.column),
            other => write!(f, "{}({})", other.name(), self.column),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let terms: Vec<_> = self.terms.iter().map(Term::to_string).collect();
        f.write_str(&if terms.is_empty() { "nothing".to_string() } else { terms.join(", ") })
    }
}
