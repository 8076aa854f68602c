//! The options of the search functions.

use lancet_search::Pattern;

use crate::Result;
use crate::base::options::Options;
use crate::proto::Search;
use crate::proto::search::Kind;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fuzziness {
    Fixed(u8),
    Auto,
}

#[derive(Debug, Clone, Copy)]
pub struct SearchOptions {
    /// `operator=AND`, or a phrase.
    pub all_terms: bool,
    pub boost: f64,
    pub slop: u32,
    fuzziness: Fuzziness,
    pub prefix_length: usize,
    pub max_expansions: Option<usize>,
}

pub(super) fn function(kind: Kind) -> &'static str {
    match kind {
        Kind::Phrase => "lance_phrase",
        Kind::MultiMatch => "lance_multi_match",
        Kind::Match | Kind::Unspecified => "lance_match",
    }
}

impl SearchOptions {
    pub fn of(search: &Search) -> Result<Self> {
        let mut given = Options::parse(function(search.kind()), &search.options)?;
        let slop = i32::try_from(search.slop).ok().and_then(|slop| u32::try_from(slop).ok());
        let slop = slop.ok_or_else(|| {
            given.error(format!("slop must be from 0 to {}, not {}", i32::MAX, search.slop))
        })?;
        let mut options = Self {
            all_terms: true,
            boost: 1.0,
            slop,
            fuzziness: Fuzziness::Fixed(0),
            prefix_length: 0,
            max_expansions: None,
        };
        if search.kind() != Kind::Phrase {
            options.all_terms = given.choice("operator", &["OR", "AND"])? == Some("AND");
            options.boost = given.number("boost", 0.0..=1e6_f64)?.unwrap_or(1.0).abs();
        }
        if search.kind() == Kind::Match {
            let fuzziness = given.take("fuzziness", "0, 1, 2 or auto", |value| match value {
                "auto" => Some(Fuzziness::Auto),
                _ => value.parse().ok().filter(|edits| *edits <= 2).map(Fuzziness::Fixed),
            })?;
            options.fuzziness = fuzziness.unwrap_or(options.fuzziness);
            options.prefix_length = given.number("prefix_length", 0..=i32::MAX as usize)?.unwrap_or(0);
            options.max_expansions = given.count("max_expansions")?;
        }
        given.finish()?;
        Ok(options)
    }

    /// The most edits as Lance takes them, which has no way to say `auto`.
    pub fn fixed_fuzziness(&self) -> Option<u8> {
        if let Fuzziness::Fixed(edits) = self.fuzziness { Some(edits) } else { None }
    }

    pub fn is_capped(&self) -> bool {
        self.max_expansions.is_some() && self.fuzziness != Fuzziness::Fixed(0)
    }

    pub(super) fn pattern(&self, text: String, needs_positions: bool) -> Pattern {
        let distance = match (self.fuzziness, text.chars().count()) {
            (Fuzziness::Fixed(edits), _) => edits,
            (Fuzziness::Auto, ..=2) => 0,
            (Fuzziness::Auto, ..=5) => 1,
            (Fuzziness::Auto, _) => 2,
        };
        let prefix = text.char_indices().nth(self.prefix_length).map_or(text.len(), |(index, _)| index);
        let cap = self.max_expansions.filter(|_| distance > 0);
        Pattern { text, distance, prefix, cap, needs_positions }
    }
}

/// A search without columns or a query, from options that may hold others beside its own.
pub fn take_search(options: &mut Options) -> Result<Search> {
    let (phrase, slop) = (options.flag("phrase")?, options.number("slop", 0..=i64::from(i32::MAX))?);
    let mut own = Vec::new();
    for name in ["operator", "fuzziness", "prefix_length", "max_expansions", "boost"] {
        let plain = |value: &str| (!value.contains([',', '=', '"', '\''])).then(|| format!("{name}={value}"));
        own.extend(options.take(name, "one word or number", plain)?);
    }
    let kind = match (phrase, slop) {
        (Some(false), Some(_)) => return Err(options.error("slop needs phrase to be true")),
        (Some(true), _) | (_, Some(_)) if !own.is_empty() => {
            return Err(options.error(format!("a phrase takes slop, but not {}", own.join(", "))));
        }
        (Some(true), _) | (_, Some(_)) => Kind::Phrase,
        _ => Kind::Match,
    };
    let search =
        Search { kind: kind.into(), options: own.join(","), slop: slop.unwrap_or(0), ..Search::default() };
    SearchOptions::of(&search)
        .map_err(|error| options.error(error.message.trim_start_matches("lance_match: ")))?;
    Ok(search)
}
