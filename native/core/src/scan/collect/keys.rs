//! The keys of a count's groups: stored values, times that are cut to a unit, or an array's elements.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use prost::Message;

use super::calendar::{Calendar, Unit};
use crate::Result;
use crate::base::cache::Key;
use crate::base::error::required;
use crate::proto::sql_type::Kind;
use crate::proto::{Field, ScanSpec};
use crate::table::{Column, Snapshot};
use crate::types::layout;

#[derive(Hash)]
enum Grain {
    Value,
    Time(Calendar),
    /// Each element is an array of its own, which the engine explodes. An empty array stays one.
    Elements,
}

/// `None` if a count cannot be grouped by the column.
fn grain(spec: &ScanSpec, column: &Field) -> Option<Grain> {
    let uses: Vec<_> =
        spec.uses.iter().filter(|own| own.column == column.name).map(|own| &own.function).collect();
    // The engine has its own idea of which floats are equal.
    let is_simple = |field: &Field| {
        !matches!(field.kind(), Kind::Float | Kind::Double | Kind::Void | Kind::Unreadable)
            && field.children().is_empty()
    };
    let units: Option<Vec<_>> = uses.iter().map(|name| Unit::named(name)).collect();
    match (column.kind(), units.and_then(|units| units.into_iter().reduce(Unit::within))) {
        (Kind::Array, _) => {
            (uses == ["explode"] && column.children().iter().all(is_simple)).then_some(Grain::Elements)
        }
        (kind @ (Kind::Date | Kind::Timestamp | Kind::TimestampNtz), Some(unit)) => Some(Grain::Time(
            Calendar::new(unit, &spec.zone.clone().unwrap_or_default(), kind == Kind::Timestamp),
        )),
        _ => is_simple(column).then_some(Grain::Value),
    }
}

/// The scan's first columns are its facets.
fn grains(spec: &ScanSpec) -> Option<Vec<Grain>> {
    spec.columns.iter().take(spec.facets.len()).map(|column| grain(spec, column)).collect()
}

/// With `uses`, counting pays only if some key stands for many values.
pub fn are_possible(spec: &ScanSpec) -> bool {
    let is_stored = spec.hidden.is_empty() || spec.uses.is_empty();
    grains(spec).filter(|_| is_stored).is_some_and(|grains| {
        spec.uses.is_empty() || grains.iter().any(|grain| !matches!(grain, Grain::Value))
    })
}

pub struct Keys(Vec<(Column, Grain)>);

/// Gives each element of one of the columns a row of its own.
fn exploded(columns: &[ArrayRef], index: usize) -> Result<Vec<ArrayRef>> {
    let lists = required(columns[index].as_list_opt::<i32>())?;
    let DataType::List(element) = lists.data_type() else { return required(None) };
    let (mut rows, mut elements, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for (ends, row) in lists.value_offsets().windows(2).zip(0_u32..) {
        let own = if lists.is_valid(row as usize) { ends[0] as u32..ends[1] as u32 } else { 0..0 };
        rows.extend(std::iter::repeat_n(row, own.len().max(1)));
        lengths.resize(rows.len(), own.len().min(1));
        elements.extend(own);
    }
    let nulls = NullBuffer::from_iter(rows.iter().map(|row| lists.is_valid(*row as usize)));
    let values = take(lists.values(), &UInt32Array::from(elements), None)?;
    let single: ArrayRef = Arc::new(ListArray::try_new(
        element.clone(),
        OffsetBuffer::from_lengths(lengths),
        values,
        Some(nulls),
    )?);
    let rows = UInt32Array::from(rows);
    let column =
        |(number, column)| if number == index { Ok(single.clone()) } else { Ok(take(column, &rows, None)?) };
    columns.iter().map(AsRef::as_ref).enumerate().map(column).collect()
}

impl Keys {
    pub fn of(spec: &ScanSpec, snapshot: &Snapshot) -> Result<Self> {
        let columns = spec.facets.iter().map(|path| Column::resolve(snapshot, &path.names));
        let grains = grains(spec).into_iter().flatten().chain(std::iter::repeat_with(|| Grain::Value));
        Ok(Self(columns.zip(grains).map(|(column, grain)| Ok((column?, grain))).collect::<Result<_>>()?))
    }

    pub fn roots(&self) -> impl Iterator<Item = Field> {
        self.0.iter().map(|(column, _)| column.root.clone())
    }

    /// Absent if a row can have several keys.
    pub fn identity(&self) -> Option<Key> {
        let keys: Vec<_> =
            self.0.iter().map(|(own, grain)| (own.id, own.root.encode_to_vec(), grain)).collect();
        keys.iter().all(|key| !matches!(key.2, Grain::Elements)).then(|| Key::of(keys))
    }

    pub fn converter(&self) -> Result<RowConverter> {
        let fields = self.0.iter().map(|(column, _)| Ok(SortField::new(layout(&column.leaf)?)));
        Ok(RowConverter::new(fields.collect::<Result<_>>()?)?)
    }

    /// Those of a batch of the [roots](Self::roots).
    pub fn rows(&self, roots: &[ArrayRef], converter: &RowConverter) -> Result<Rows> {
        let mut columns =
            self.0.iter().zip(roots).map(|((own, _), root)| own.values(root)).collect::<Result<Vec<_>>>()?;
        for (index, (_, grain)) in self.0.iter().enumerate() {
            match grain {
                Grain::Value => {}
                Grain::Time(calendar) => columns[index] = calendar.coarse(&columns[index]),
                Grain::Elements => columns = exploded(&columns, index)?,
            }
        }
        Ok(converter.convert_columns(&columns)?)
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.0.iter().map(|(column, grain)| match grain {
            Grain::Value => column.to_string(),
            Grain::Time(calendar) => format!("{} of {column}", format!("{:?}", calendar.unit).to_lowercase()),
            Grain::Elements => format!("elements of {column}"),
        });
        f.write_str(&keys.collect::<Vec<_>>().join(", "))
    }
}
