//! Table properties: each takes effect or is refused.

use std::collections::BTreeMap;

use crate::proto::Field;
use crate::table::{FILE_FORMAT, OWN_CONFIG, STABLE_ROW_IDS, storage};
use crate::types::column_property;
use crate::{Error, Result};

/// What Spark adds to a table's properties for its own use.
const ENGINE_PROPERTIES: [&str; 5] = ["provider", "owner", "location", "external", "is_managed_location"];
/// A name this few edits from one that means something is taken for a slip.
const SLIP_EDITS: usize = 2;

/// The user's own among the properties that the engine gives a new table.
pub fn of_new_table(given: &BTreeMap<String, String>, columns: &[Field]) -> Result<BTreeMap<String, String>> {
    let is_ours = |provider: &str| {
        ["lance", "lancet"].contains(&provider.to_lowercase().as_str()) || provider.starts_with("io.lancet.")
    };
    let other_format = given.get("provider").filter(|provider| !is_ours(provider));
    let serde = ["hive.stored-as", "hive.serde", "hive.input-format"].iter().find_map(|key| given.get(*key));
    if let Some(format) = other_format.or(serde) {
        return Err(Error::unsupported(format!(
            "a Lancet catalog holds only Lance tables, not those of '{format}'; write USING lance"
        )));
    }
    let mut properties = given.clone();
    properties.retain(|key, _| !ENGINE_PROPERTIES.contains(&key.as_str()) && !key.starts_with("option."));
    // `catalog.createTable` gives the location a second time.
    properties.retain(|key, _| key != "path" || !given.contains_key("option.path"));
    properties.iter().try_for_each(|(key, value)| check(key, Some(value), columns))?;
    Ok(properties)
}

pub fn is_fixed(key: &str) -> bool {
    [STABLE_ROW_IDS, FILE_FORMAT].iter().any(|fixed| key.trim().eq_ignore_ascii_case(fixed))
}

/// Refuses to set, or without a value to unset, a property that would not do what it says.
pub fn check(key: &str, value: Option<&str>, columns: &[Field]) -> Result<()> {
    let lower = key.trim().to_lowercase();
    let refuse =
        |why: &str| Err(Error::unsupported(format!("property '{key}' cannot be set or unset: {why}")));
    if lower.starts_with(OWN_CONFIG) {
        return refuse("names that start so are Lancet's own");
    }
    let Some(value) = value else { return Ok(()) };
    storage::check_property(key)?;
    let is_slip_for = |known: &&str| (1..=SLIP_EDITS).contains(&strsim::damerau_levenshtein(&lower, known));
    if let Some(known) = [STABLE_ROW_IDS, FILE_FORMAT].into_iter().find(is_slip_for) {
        return refuse(&format!("did you mean '{known}'?"));
    }
    match lower.as_str() {
        "location" | "provider" | "external" => {
            return refuse("a table keeps its place and its format; copy it with CREATE TABLE ... AS SELECT");
        }
        "collation" if !value.eq_ignore_ascii_case("UTF8_BINARY") => {
            return refuse("Lance stores no collation; write COLLATE in the query");
        }
        _ if lower.starts_with("lance.auto_cleanup.") => return refuse("only VACUUM deletes old versions"),
        _ => {}
    }
    // A property may wait for a column that is added later, unless it looks like a slip.
    let Some(property) = column_property(key, value)? else { return Ok(()) };
    let edits = |column: &Field| strsim::damerau_levenshtein(&property.column, &column.name.to_lowercase());
    let is_numbered = property.column.ends_with(|letter: char| letter.is_ascii_digit());
    match columns.iter().min_by_key(|column| edits(column)) {
        Some(column) if edits(column) == 1 && property.column.chars().count() > 3 && !is_numbered => {
            refuse(&format!("there is no such column; did you mean '{}'?", column.name))
        }
        _ => Ok(()),
    }
}
