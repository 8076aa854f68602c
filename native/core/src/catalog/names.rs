//! Names that a catalog can hold, and the one that a name in another letter case means.

use super::Catalog;
use crate::base::error::Kind;
use crate::proto::Name;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Object {
    Namespace,
    /// A table, or the entry of one that has no version yet.
    Table,
}

pub fn no_table(parts: &[String]) -> Error {
    Error::new(Kind::NoTable, format!("there is no table {}", parts.join(".")))
}

/// Names become folder names and are joined with `$`, so some cannot be stored.
pub fn check_name(parts: &[String]) -> Result<()> {
    let unfit = |c: char| ['$', '/', '\\'].contains(&c) || c.is_ascii_control();
    match parts.iter().find(|part| part.trim_matches('.').is_empty() || part.contains(unfit)) {
        Some(part) => {
            Err(Error::invalid(format!("'{part}' cannot name a table or a namespace; leave out $, / and \\")))
        }
        None => Ok(()),
    }
}

/// The name in the letter case that the catalog holds it in, as far as it does.
pub async fn stored(catalog: &(impl Catalog + ?Sized), name: &Name, object: Object) -> Result<Name> {
    let id = stored_id(catalog, &catalog.site().id(&name.parts), object).await?;
    let own = &id[catalog.site().parent.len()..];
    Ok(Name { parts: [&name.parts[..name.parts.len() - own.len()], own].concat(), ..name.clone() })
}

/// `id` with each part as the catalog spells it. A part that it lacks stays as it was typed.
pub async fn stored_id(
    catalog: &(impl Catalog + ?Sized),
    id: &[String],
    object: Object,
) -> Result<Vec<String>> {
    let (site, mut stored) = (catalog.site(), id.to_vec());
    for level in (site.parent.len()..id.len()).filter(|_| !site.catalog.case_sensitive) {
        let object = if level + 1 == id.len() { object } else { Object::Namespace };
        match &catalog.spellings(&stored[..level], &id[level].to_lowercase(), object).await?[..] {
            spellings if spellings.is_empty() || spellings.contains(&id[level]) => {}
            [only] => stored[level] = only.clone(),
            twins => {
                return Err(Error::invalid(format!(
                    "the name '{}' is ambiguous; type it as one of {}",
                    id[level],
                    twins.join(", ")
                )));
            }
        }
    }
    Ok(stored)
}
