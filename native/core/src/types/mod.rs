//! Stored Arrow types, the SQL types they are read as, and the conversions between them.
//!
//! Each SQL type has one Arrow *layout*. Only layouts cross the boundary.

mod convert;
mod declare;
mod exact;
mod properties;
mod records;
pub mod unsafe_row;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, TimeUnit};

pub use self::convert::{convert, convert_exactly};
pub use self::declare::{kept_field, stored_schema};
pub use self::exact::{
    dictionary_loads, has_narrow_keys, is_finer_than_sql, portable_type, require_storable, with_old_bits,
};
pub use self::properties::column_property;
pub use self::records::Records;
pub use self::values::{array, comparable, comparable_array, extreme, value_at};
use crate::base::error::required;
use crate::proto::sql_type::Kind;
use crate::proto::{Field, SqlType};
use crate::{Error, Result};

// Markers in a field's metadata, which let a copy of a column keep its stored type.
const FIXED_LIST: &str = "arrow.fixed-size-list.size";
const FLOAT16: &str = "arrow.float16";
const FIXED_BINARY: &str = "arrow.fixed-size-binary.byte-width";
const LARGE_TEXT: &str = "arrow:large-var-char";
const LARGE_BINARY: &str = "arrow:large-var-binary";
const DATE64: &str = "arrow.date-millisecond";
const JSON: &str = "arrow.json";
const BLOB: &str = "lance-encoding:blob";
pub const COMMENT: &str = "comment";

const EXTENSION: &str = "ARROW:extension:name";
/// In a stored field's metadata. It is no marker, since a UNION would pass it on to other text.
const MAX_CHARACTERS: &str = "lancet:max-characters";
/// In a stored field's metadata: the SQL of its default. Other Lance writers store NULL instead.
pub const DEFAULT: &str = "lancet:default";
/// Spark's key for that.
pub const CURRENT_DEFAULT: &str = "CURRENT_DEFAULT";

impl Field {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self::nested(name, kind, Vec::new())
    }

    pub fn nested(name: &str, kind: Kind, children: Vec<Self>) -> Self {
        let r#type = Some(SqlType { kind: kind.into(), children, ..SqlType::default() });
        Self { name: name.to_string(), r#type, nullable: true, metadata: BTreeMap::new() }
    }

    pub fn not_null(self) -> Self {
        Self { nullable: false, ..self }
    }

    /// With NULL allowed at every level.
    pub fn relaxed(&self) -> Self {
        let children = self.children().iter().map(Self::relaxed).collect();
        Self {
            nullable: true,
            r#type: self.r#type.clone().map(|sql| SqlType { children, ..sql }),
            ..self.clone()
        }
    }

    pub fn is_blob(&self) -> bool {
        self.metadata.contains_key(BLOB)
    }

    pub fn kind(&self) -> Kind {
        self.r#type.as_ref().map_or(Kind::Unreadable, SqlType::kind)
    }

    /// Whether equal values are alike in every bit, and are stored as they are given.
    pub fn is_discrete(&self) -> bool {
        use Kind::*;
        !matches!(self.kind(), Unreadable | Void | Float | Double | Array | Map | Struct)
            && ![JSON, BLOB].iter().any(|marker| self.metadata.contains_key(*marker))
    }

    pub fn children(&self) -> &[Self] {
        self.r#type.as_ref().map_or(&[], |sql| &sql.children)
    }

    pub fn child(&self, index: usize) -> Result<&Self> {
        required(self.children().get(index))
    }

    /// Whether both have the same types and field names, whatever is nullable.
    pub fn same_type(&self, other: &Self) -> bool {
        matches!((layout(self), layout(other)), (Ok(ours), Ok(theirs)) if ours == theirs)
    }

    /// The same, with a struct's names in any letter case.
    pub fn same_type_in_any_case(&self, other: &Self) -> bool {
        let is_struct = self.kind() == Kind::Struct;
        let mut children = self.children().iter().zip(other.children());
        self.same_kind(other)
            && self.children().len() == other.children().len()
            && children.all(|(ours, theirs)| {
                (!is_struct || ours.name.to_lowercase() == theirs.name.to_lowercase())
                    && ours.same_type_in_any_case(theirs)
            })
    }

    /// Whether a plan that was made for `known` gets this field's values unchanged.
    pub fn reads_as(&self, known: &Self) -> bool {
        let fits = |(index, known): (usize, &Self)| {
            let child = match self.kind() {
                Kind::Struct => self.children().iter().find(|child| child.name == known.name),
                _ => self.children().get(index),
            };
            child.is_none_or(|child| child.reads_as(known))
        };
        self.same_kind(known)
            && (known.nullable || !self.nullable)
            && known.children().iter().enumerate().all(fits)
    }

    fn same_kind(&self, other: &Self) -> bool {
        let outline = |field: &Self| field.r#type.as_ref().map(|sql| (sql.kind, sql.precision, sql.scale));
        outline(self) == outline(other)
    }
}

fn is_blob(field: &ArrowField) -> bool {
    let metadata = field.metadata();
    metadata.contains_key(BLOB) || metadata.get(EXTENSION).is_some_and(|name| name == "lance.blob.v2")
}

fn is_json(field: &ArrowField) -> bool {
    field.metadata().get(EXTENSION).is_some_and(|name| name == "lance.json" || name == "arrow.json")
}

/// How a stored field looks from SQL.
pub fn sql_field(stored: &ArrowField) -> Field {
    let mut metadata = BTreeMap::new();
    let mut mark = |key: &str, value: &dyn ToString| metadata.insert(key.to_string(), value.to_string());
    let sql = if is_blob(stored) {
        mark(BLOB, &true);
        simple(Kind::Binary)
    } else if is_json(stored) {
        mark(JSON, &true);
        simple(Kind::String)
    } else {
        match stored.data_type() {
            DataType::FixedSizeList(element, size) => {
                if element.data_type() == &DataType::Float16 {
                    mark(FLOAT16, &true);
                }
                mark(FIXED_LIST, size)
            }
            DataType::FixedSizeBinary(width) => mark(FIXED_BINARY, width),
            DataType::LargeUtf8 => mark(LARGE_TEXT, &true),
            DataType::LargeBinary => mark(LARGE_BINARY, &true),
            DataType::Date64 => mark(DATE64, &true),
            _ => None,
        };
        sql_type(stored.data_type())
    };
    if let Some(comment) = stored.metadata().get(COMMENT) {
        mark(COMMENT, comment);
    }
    if let Some(default) = stored.metadata().get(DEFAULT) {
        mark(CURRENT_DEFAULT, default);
        // Rows that were written without the column read as NULL.
        mark("EXISTS_DEFAULT", &"NULL");
    }
    Field { name: stored.name().clone(), r#type: Some(sql), nullable: stored.is_nullable(), metadata }
}

fn simple(kind: Kind) -> SqlType {
    SqlType { kind: kind.into(), ..SqlType::default() }
}

fn sql_type(stored: &DataType) -> SqlType {
    use DataType::*;
    let nested = |kind: Kind, fields: &[Arc<ArrowField>]| SqlType {
        children: fields.iter().map(|field| sql_field(field)).collect(),
        ..simple(kind)
    };
    simple(match stored {
        Null => Kind::Void,
        Boolean => Kind::Boolean,
        Int8 => Kind::Tinyint,
        Int16 | UInt8 => Kind::Smallint,
        Int32 | UInt16 => Kind::Int,
        Int64 | UInt32 | UInt64 | Time32(_) | Time64(_) => Kind::Bigint,
        Float16 | Float32 => Kind::Float,
        Float64 => Kind::Double,
        Utf8 | LargeUtf8 | Utf8View => Kind::String,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Kind::Binary,
        Date32 | Date64 => Kind::Date,
        Timestamp(_, Some(_)) => Kind::Timestamp,
        Timestamp(_, None) => Kind::TimestampNtz,
        Duration(_) => Kind::DayTimeInterval,
        Decimal128(precision, scale) | Decimal256(precision, scale) if *precision <= 38 && *scale >= 0 => {
            return SqlType { precision: (*precision).into(), scale: *scale as u32, ..simple(Kind::Decimal) };
        }
        Dictionary(_, values) => return sql_type(values),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            return nested(Kind::Array, std::slice::from_ref(element));
        }
        Struct(fields) => return nested(Kind::Struct, fields),
        Map(entries, _) => return SqlType { kind: Kind::Map.into(), ..sql_type(entries.data_type()) },
        _ => Kind::Unreadable,
    })
}

/// The one Arrow type in which values of this SQL type cross the boundary.
pub fn layout(field: &Field) -> Result<DataType> {
    let child = |name: &str, child: &Field| Ok::<_, Error>(ArrowField::new(name, layout(child)?, true));
    Ok(match field.kind() {
        Kind::Unreadable => {
            return Err(Error::unsupported(format!(
                "column '{}' has a stored type that SQL cannot hold; select the other columns by name",
                field.name
            )));
        }
        Kind::Void => DataType::Null,
        Kind::Boolean => DataType::Boolean,
        Kind::Tinyint => DataType::Int8,
        Kind::Smallint => DataType::Int16,
        Kind::Int => DataType::Int32,
        Kind::Bigint => DataType::Int64,
        Kind::Float => DataType::Float32,
        Kind::Double => DataType::Float64,
        Kind::Decimal => {
            let sql = required(field.r#type.as_ref())?;
            DataType::Decimal128(sql.precision as u8, sql.scale as i8)
        }
        Kind::String => DataType::Utf8,
        Kind::Binary => DataType::Binary,
        Kind::Date => DataType::Date32,
        Kind::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Kind::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
        Kind::DayTimeInterval => DataType::Duration(TimeUnit::Microsecond),
        Kind::Array => DataType::List(Arc::new(child("item", field.child(0)?)?)),
        Kind::Map => map_of(child("key", field.child(0)?)?, child("value", field.child(1)?)?),
        Kind::Struct => DataType::Struct(
            field.children().iter().map(|field| child(&field.name, field)).collect::<Result<_>>()?,
        ),
    })
}

fn map_of(key: ArrowField, value: ArrowField) -> DataType {
    let entries = ArrowField::new_struct("entries", vec![key.with_nullable(false), value], false);
    DataType::Map(Arc::new(entries), false)
}

/// Finds `name` as it is spelt or, failing that, in any letter case.
pub fn find_field<'a>(fields: &'a [Field], name: &str) -> Result<&'a Field> {
    let exact = fields.iter().find(|field| field.name == name);
    let found =
        exact.or_else(|| fields.iter().find(|field| field.name.to_lowercase() == name.to_lowercase()));
    found.ok_or_else(|| {
        let near = crate::base::options::nearest(name, fields.iter().map(|field| field.name.as_str()));
        let advice = near.map(|near| format!("; did you mean '{near}'?")).unwrap_or_default();
        Error::invalid(format!("there is no column '{name}'{advice}"))
    })
}
