//! Turns a query string's tree into the rows for which it is true, and those for which it is false.
//!
//! For the others it is NULL, as the SQL made of its leaves would be.

use lancet_search::syntax::{Fault, Leaf, Syntax};
use lancet_search::{Order, Query};

use super::columns;
use super::leaves::{Field, Leaves};
use super::options::Fuzziness;
use crate::proto::Search;

pub struct Truth {
    pub holds: Query,
    /// Its scores mean nothing.
    pub fails: Query,
}

impl Truth {
    pub fn of(query: Query, fields: &[Field]) -> Self {
        Self { fails: query.clone().denied(fields.iter().map(|(field, _)| *field)), holds: query }
    }

    /// What was denied before must not score now.
    fn not(self) -> Self {
        let unscored = |query| Query::Not(Box::new(Query::Not(Box::new(query))));
        Self { holds: if self.fails.scores() { unscored(self.fails) } else { self.fails }, fails: self.holds }
    }

    /// `needed` is at most the number of `parts`.
    fn at_least(needed: usize, parts: Vec<Self>) -> Self {
        let spare = parts.len() - needed;
        let (holds, fails) = parts.into_iter().map(|part| (part.holds, part.fails)).unzip();
        Self { holds: Query::at_least(needed, holds), fails: Query::at_least(spare + 1, fails) }
    }

    fn all(parts: Vec<Self>) -> Option<Self> {
        (!parts.is_empty()).then(|| Self::at_least(parts.len(), parts))
    }
}

/// A leaf without terms leaves the tree, and so does a node that has no leaf left.
pub struct Compiler<'a, 'l> {
    pub leaves: &'a mut Leaves<'l>,
    pub search: &'a Search,
    /// For each of the search's columns.
    pub corpora: &'a [usize],
}

impl Compiler<'_, '_> {
    pub fn query(&mut self, syntax: &Syntax, fields: &[Field]) -> Result<Option<Truth>, Fault> {
        self.list(syntax.parts(), fields, self.leaves.options.minimum_should_match)
    }

    fn each(&mut self, parts: &[Syntax], fields: &[Field]) -> Result<Vec<Truth>, Fault> {
        parts.iter().filter_map(|part| self.node(part, fields).transpose()).collect()
    }

    fn node(&mut self, syntax: &Syntax, fields: &[Field]) -> Result<Option<Truth>, Fault> {
        Ok(match syntax {
            Syntax::Leaf(left, leaf) => {
                let query = match leaf {
                    Leaf::Word(text) => self.leaves.bare_word(fields, text, Fuzziness::NONE),
                    Leaf::Fuzzy(text, edits) => {
                        self.leaves.bare_word(fields, text, edits.map_or(Fuzziness::Auto, Fuzziness::Fixed))
                    }
                    Leaf::Wildcard(text) => self.leaves.wildcard(fields, text),
                    Leaf::Phrase(text, 0) => self.leaves.phrase(fields, text, Order::Kept(0)),
                    Leaf::Phrase(text, slop) => self.leaves.phrase(fields, text, Order::Free(*slop)),
                };
                let query = query.map_err(|error| Fault { left: *left, problem: error.message })?;
                query.map(|query| Truth::of(query, fields))
            }
            Syntax::Required(part) => self.node(part, fields)?,
            Syntax::Not(part) | Syntax::Excluded(part) => self.node(part, fields)?.map(Truth::not),
            Syntax::And(parts) => Truth::all(self.each(parts, fields)?),
            Syntax::Or(parts) => Some(self.each(parts, fields)?)
                .filter(|parts| !parts.is_empty())
                .map(|parts| Truth::at_least(1, parts)),
            Syntax::List(items) => self.list(items, fields, None)?,
            Syntax::Boost(factor, part) => {
                self.node(part, fields)?.map(|truth| Truth { holds: truth.holds.boosted(*factor), ..truth })
            }
            Syntax::Column(name, part) => {
                let column = columns::find(self.search, name).ok_or_else(|| columns::unknown(name))?;
                self.node(part, &[(self.corpora[column], 1.0)])?
            }
        })
    }

    fn list(
        &mut self,
        items: &[Syntax],
        fields: &[Field],
        least: Option<usize>,
    ) -> Result<Option<Truth>, Fault> {
        let (mut needed, mut plain, mut has_required) = (Vec::new(), Vec::new(), false);
        for item in items {
            let Some(truth) = self.node(item, fields)? else { continue };
            has_required |= matches!(item, Syntax::Required(_));
            let is_signed = matches!(item, Syntax::Required(_) | Syntax::Excluded(_));
            if is_signed || self.leaves.options.all_terms { &mut needed } else { &mut plain }.push(truth);
        }
        let least = least.unwrap_or(0).max(usize::from(!has_required && !plain.is_empty()));
        if least > plain.len() {
            needed.push(Truth::of(Query::Any(Vec::new()), fields));
        } else if !plain.is_empty() {
            needed.push(Truth::at_least(least, plain));
        }
        Ok(Truth::all(needed))
    }
}
