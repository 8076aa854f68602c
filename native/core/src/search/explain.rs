//! `lance_explain`: the parts of scores, as a column.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, ListArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use lancet_search::Reason;
use lancet_search::statistics::Standing;
use lancet_search::syntax::with_stars;

use super::Searches;
use crate::Result;
use crate::base::error::required;
use crate::proto::Field;
use crate::types::layout;

/// One row's terms, each with its call.
pub type Explanation = Vec<(usize, Reason)>;

fn distinct(names: impl Iterator<Item = String>) -> String {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect::<Vec<_>>().join(", ")
}

/// `field` has the type that the engine expects.
pub fn explanations(searches: &Searches, rows: &[Option<Explanation>], field: &Field) -> Result<ArrayRef> {
    let DataType::List(element) = layout(field)? else { return required(None) };
    let DataType::Struct(fields) = element.data_type() else { return required(None) };
    let parts = || rows.iter().flatten().flatten();
    let text = |of: &dyn Fn(usize, &Reason) -> String| -> ArrayRef {
        Arc::new(parts().map(|(call, reason)| Some(of(*call, reason))).collect::<StringArray>())
    };
    let number = |of: fn(&Reason) -> Option<f64>| -> ArrayRef {
        Arc::new(parts().map(|(_, reason)| of(reason)).collect::<Float64Array>())
    };
    let count = |of: fn(Standing) -> u64| -> ArrayRef {
        Arc::new(parts().map(|(_, reason)| Some(of(reason.standing?) as i64)).collect::<Int64Array>())
    };
    let column = |name: &str| match name {
        "search" => Some(text(&|call, _| searches.calls[call].text.clone())),
        "column" => Some(text(&|_, reason| {
            let fields =
                reason.words.iter().map(|(field, _)| *field).chain(reason.wildcard.map(|own| own.field));
            distinct(fields.map(|field| searches.corpora[field].path.join(".")))
        })),
        "term" => Some(text(&|_, reason| match reason.wildcard {
            Some(term) => with_stars(&searches.pattern(term).text),
            None => distinct(reason.words.iter().map(|(_, word)| word.to_string())),
        })),
        "tf" => Some(number(|reason| reason.standing.and(Some(reason.frequency)))),
        "length" => Some(number(|reason| reason.standing.and(Some(reason.length)))),
        "average_length" => Some(number(|reason| Some(reason.standing?.average_length))),
        "df" => Some(count(|standing| standing.frequency)),
        "n" => Some(count(|standing| standing.documents)),
        "idf" => Some(number(|reason| Some(reason.standing?.idf))),
        "boost" => Some(number(|reason| Some(reason.boost))),
        "score" => Some(number(|reason| Some(reason.score))),
        _ => None,
    };
    let columns = fields.iter().map(|field| required(column(field.name()))).collect::<Result<_>>()?;
    let values = Arc::new(StructArray::try_new(fields.clone(), columns, None)?);
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.as_ref().map_or(0, Vec::len)));
    let nulls = NullBuffer::from_iter(rows.iter().map(Option::is_some));
    Ok(Arc::new(ListArray::try_new(element, offsets, values, Some(nulls))?))
}
