//! A column, or a field inside structs, resolved against one version's schema.

use std::collections::HashSet;
use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use lance_core::datatypes::{Schema, format_field_path};

use super::{Snapshot, metadata_fields};
use crate::base::error::required;
use crate::proto::Field;
use crate::proto::sql_type::Kind;
use crate::types::find_field;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// The names as they are stored.
    pub path: Vec<String>,
    pub leaf: Field,
    /// The top-level column, pruned to this path.
    pub root: Field,
    /// Lance's field id. Metadata columns have none.
    pub id: Option<i32>,
}

impl Column {
    pub fn resolve(snapshot: &Snapshot, names: &[String]) -> Result<Self> {
        let column = Self::among(&snapshot.fields, names)?;
        Ok(Self { id: column.id_in(snapshot.schema()), ..column })
    }

    pub fn id_in(&self, schema: &Schema) -> Option<i32> {
        let top = schema.fields.iter().find(|field| field.name == self.path[0]);
        self.path[1..].iter().fold(top, |field, name| field?.child(name)).map(|field| field.id)
    }

    /// Like `resolve`, but without the id.
    pub fn among(fields: &[Field], names: &[String]) -> Result<Self> {
        let (first, rest) = required(names.split_first())?;
        let mut chain = vec![match find_field(fields, first) {
            Ok(field) => field.clone(),
            Err(error) => find_field(&metadata_fields(fields), first).map_err(|_| error)?.clone(),
        }];
        for name in rest {
            let parent = required(chain.last())?;
            if parent.kind() != Kind::Struct {
                return Err(Error::invalid(format!(
                    "'{}' is not a struct, so it has no field '{name}'",
                    parent.name
                )));
            }
            chain.push(find_field(parent.children(), name)?.clone());
        }
        let path: Vec<_> = chain.iter().map(|field| field.name.clone()).collect();
        let leaf = required(chain.pop())?;
        let wrap = |child: Field, parent: &Field| Field::nested(&parent.name, Kind::Struct, vec![child]);
        let root = chain.iter().rev().fold(leaf.clone(), wrap);
        Ok(Self { id: None, path, leaf, root })
    }

    /// The leaf's values within those of `root`. A NULL struct has NULL fields.
    pub fn values(&self, root: &ArrayRef) -> Result<ArrayRef> {
        let mut values = root.clone();
        for _ in 1..self.path.len() {
            let child = required(values.as_struct_opt().and_then(|parent| parent.columns().first()))?;
            values =
                if values.null_count() == 0 { child.clone() } else { nullif(child, &is_null(&values)?)? };
        }
        Ok(values)
    }

    pub fn is_text(&self) -> bool {
        let element = self.leaf.children().first().map(Field::kind);
        matches!((self.leaf.kind(), element), (Kind::String, _) | (Kind::Array, Some(Kind::String)))
    }

    pub fn is_vector(&self) -> bool {
        let element = self.leaf.children().first().map(Field::kind);
        // Unsigned bytes, which Hamming distances take, are SMALLINT in SQL.
        self.leaf.kind() == Kind::Array
            && matches!(element, Some(Kind::Float | Kind::Double | Kind::Smallint))
    }

    /// The path as Lance's functions take it, quoted where needed.
    pub fn lance_path(&self) -> String {
        format_field_path(&self.path.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

impl Snapshot {
    /// Lance 0.10 could give a new column the id of a dropped one. Any commit then renumbers that
    /// column, and files in the legacy format that hold it beside others give garbage for it.
    pub fn require_distinct_ids(&self) -> Result<()> {
        for fragment in self.dataset.fragments().iter().filter(|fragment| fragment.files.len() > 1) {
            let (mut seen, mut ids) =
                (HashSet::new(), fragment.files.iter().flat_map(|file| file.fields.iter()));
            if let Some(id) = ids.find(|id| **id >= 0 && !seen.insert(**id)) {
                let name = self.dataset.schema().field_path_minimal(*id).unwrap_or_else(|_| id.to_string());
                return Err(Error::unsupported(format!(
                    "an old release of Lance gave column '{name}' the id of a dropped one, and a change could damage it; copy the rows to a new table, and check that column's values"
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.path.join("."))
    }
}
