//! Table properties of the form `<column>.arrow.*` and `<column>.lance.*`, which choose a stored type.

use super::{BLOB, FIXED_BINARY, FIXED_LIST, FLOAT16, JSON, LARGE_TEXT};
use crate::base::options::nearest;
use crate::{Error, Result};

enum Values {
    Words(&'static [&'static str]),
    Size,
    Level,
    Share,
}

const FLAG: Values = Values::Words(&["true", "false"]);

/// What follows the column's name, the marker that it sets, and its values.
const PROPERTIES: [(&str, &str, Values); 11] = [
    (FIXED_LIST, FIXED_LIST, Values::Size),
    (FLOAT16, FLOAT16, FLAG),
    (FIXED_BINARY, FIXED_BINARY, Values::Size),
    ("arrow.large_var_char", LARGE_TEXT, FLAG),
    (JSON, JSON, FLAG),
    ("lance.encoding", BLOB, Values::Words(&["blob"])),
    ("lance.compression", "lance-encoding:compression", Values::Words(&["zstd", "lz4", "fsst", "none"])),
    ("lance.compression-level", "lance-encoding:compression-level", Values::Level),
    (
        "lance.structural-encoding",
        "lance-encoding:structural-encoding",
        Values::Words(&["miniblock", "fullzip"]),
    ),
    ("lance.rle-threshold", "lance-encoding:rle-threshold", Values::Share),
    ("lance.bss", "lance-encoding:bss", Values::Words(&["off", "on", "auto"])),
];

pub struct ColumnProperty {
    /// In lower case.
    pub column: String,
    pub marker: &'static str,
    pub value: String,
}

/// `None` for a property of any other form.
pub fn column_property(key: &str, value: &str) -> Result<Option<ColumnProperty>> {
    let lower = key.trim().to_lowercase();
    let Some(dot) = lower.rfind(".arrow.").max(lower.rfind(".lance.")) else { return Ok(None) };
    let (column, setting) = (&lower[..dot], &lower[dot + 1..]);
    let spelt_alike = |known: &str| known.replace('_', "-") == setting.replace('_', "-");
    let Some((_, marker, values)) = PROPERTIES.iter().find(|(known, ..)| spelt_alike(known)) else {
        let known = PROPERTIES.iter().map(|(known, ..)| *known);
        let advice = match nearest(setting, known.clone()) {
            Some(near) => format!("did you mean '{column}.{near}'?"),
            None => format!("a column takes {}", known.collect::<Vec<_>>().join(", ")),
        };
        return Err(Error::invalid(format!("unknown property '{key}'; {advice}")));
    };
    let clean = value.trim().to_lowercase();
    let (is_allowed, allowed) = match values {
        Values::Words(words) => (words.contains(&clean.as_str()), words.join(" or ")),
        Values::Size => {
            (clean.parse().is_ok_and(|size: i32| size > 0), "a positive whole number".to_string())
        }
        Values::Level => (clean.parse::<i32>().is_ok(), "a whole number".to_string()),
        Values::Share => (clean.parse().is_ok_and(|share: f64| share >= 0.0), "a number from 0".to_string()),
    };
    if !is_allowed {
        return Err(Error::invalid(format!("property '{key}' must be {allowed}, not '{value}'")));
    }
    let value = if *marker == BLOB { "true".to_string() } else { clean };
    Ok(Some(ColumnProperty { column: column.to_string(), marker, value }))
}
