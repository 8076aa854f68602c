//! The options of the search functions.

use lancet_search::Bm25;
use lancet_search::syntax::{MAX_BOOST, Name, column_weights};

use crate::Result;
use crate::base::options::Options;
use crate::proto::Search;
use crate::proto::search::Kind;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fuzziness {
    Fixed(u8),
    Auto,
}

impl Fuzziness {
    pub const NONE: Self = Self::Fixed(0);

    pub fn edits(self, term: &str) -> u8 {
        match self {
            Self::Fixed(edits) => edits,
            Self::Auto => [2, 5].into_iter().filter(|most| term.chars().nth(*most).is_some()).count() as u8,
        }
    }
}

#[derive(Debug, Clone)]
pub struct SearchOptions {
    /// `operator=AND`, or a phrase.
    pub all_terms: bool,
    pub boost: f64,
    pub slop: u32,
    pub fuzziness: Fuzziness,
    pub prefix_length: usize,
    pub max_expansions: Option<usize>,
    pub bm25: Bm25,
    /// As they were typed.
    pub synonyms: Option<String>,
    /// `type=combined_fields`.
    pub combines: bool,
    pub weights: Option<Vec<f64>>,
    pub minimum_should_match: Option<usize>,
    pub search_columns: Vec<(Name, Option<f64>)>,
}

pub fn function(kind: Kind) -> &'static str {
    match kind {
        Kind::Phrase => "lance_phrase",
        Kind::MultiMatch => "lance_multi_match",
        Kind::Query => "lance_query",
        Kind::Match | Kind::Unspecified => "lance_match",
    }
}

fn weights(text: &str) -> Option<Vec<f64>> {
    let weight =
        |text: &str| text.parse().ok().filter(|weight| (0.0..=MAX_BOOST).contains(weight)).map(f64::abs);
    text.split([',', '，', ';', ' ', '[', ']']).filter(|text| !text.is_empty()).map(weight).collect()
}

impl SearchOptions {
    pub fn of(search: &Search) -> Result<Self> {
        Self::taken(search, Options::parse(function(search.kind()), &search.options)?)
    }

    fn taken(search: &Search, mut given: Options) -> Result<Self> {
        let slop = i32::try_from(search.slop).ok().and_then(|slop| u32::try_from(slop).ok());
        let slop = slop.ok_or_else(|| {
            given.error(format!("slop must be from 0 to {}, not {}", i32::MAX, search.slop))
        })?;
        let (kind, mut options) = (search.kind(), Self::plain(slop));
        if kind != Kind::Phrase {
            options.all_terms = given.choice("operator", &["OR", "AND"])? == Some("AND");
            options.boost = given.number("boost", 0.0..=MAX_BOOST)?.unwrap_or(1.0).abs();
            options.synonyms = given.text("synonyms");
            options.combines =
                given.choice("type", &["best_fields", "combined_fields"])? == Some("combined_fields");
        }
        if kind == Kind::Match {
            let fuzziness = given.take("fuzziness", "0, 1, 2 or auto", |value| match value {
                "auto" => Some(Fuzziness::Auto),
                _ => value.parse().ok().filter(|edits| *edits <= 2).map(Fuzziness::Fixed),
            })?;
            options.fuzziness = fuzziness.unwrap_or(options.fuzziness);
            options.max_expansions = given.count("max_expansions")?;
        }
        if matches!(kind, Kind::Match | Kind::Query) {
            options.prefix_length = given.number("prefix_length", 0..=i32::MAX as usize)?.unwrap_or(0);
        }
        if kind == Kind::Query {
            options.minimum_should_match = given.number("minimum_should_match", 0..=i32::MAX as usize)?;
            if options.all_terms && options.minimum_should_match.is_some() {
                return Err(
                    given.error("operator=AND needs every item; leave out it or minimum_should_match")
                );
            }
            if let Some(text) = given.text("search_columns") {
                options.search_columns = column_weights(&text).ok_or_else(|| {
                    given.error(format!(
                        "option 'search_columns' must be a list such as \"title^2, body\", not '{text}'"
                    ))
                })?;
            }
        }
        options.weights =
            given.take("weights", "a list of numbers up to 1000000, such as \"3, 1\"", weights)?;
        options.bm25.k1 = given.number("k1", 0.0..=100.0_f64)?.unwrap_or(options.bm25.k1).abs();
        options.bm25.b = given.number("b", 0.0..=1.0_f64)?.unwrap_or(options.bm25.b).abs();
        given.finish()?;
        Ok(options)
    }

    /// Those of a phrase.
    fn plain(slop: u32) -> Self {
        Self {
            all_terms: true,
            boost: 1.0,
            slop,
            fuzziness: Fuzziness::NONE,
            prefix_length: 0,
            max_expansions: None,
            bm25: Bm25::DEFAULT,
            synonyms: None,
            combines: false,
            weights: None,
            minimum_should_match: None,
            search_columns: Vec::new(),
        }
    }

    /// The most edits as Lance takes them, which has no way to say `auto`.
    pub fn fixed_fuzziness(&self) -> Option<u8> {
        if let Fuzziness::Fixed(edits) = self.fuzziness { Some(edits) } else { None }
    }

    /// Whether it has any that a catalog's server lacks.
    pub fn is_beyond_lance(&self) -> bool {
        self.bm25 != Bm25::DEFAULT || self.synonyms.is_some() || self.combines || self.weights.is_some()
    }

    pub fn is_capped(&self) -> bool {
        self.max_expansions.is_some() && self.fuzziness != Fuzziness::NONE
    }
}

/// A search without columns or a query, from options that may hold others beside its own.
pub fn take_search(options: &mut Options) -> Result<Search> {
    let (phrase, slop) = (options.flag("phrase")?, options.number("slop", 0..=i64::from(i32::MAX))?);
    let is_query = options.choice("syntax", &["text", "query"])? == Some("query");
    let mut take = |names: &[&'static str]| -> Vec<_> {
        names.iter().filter_map(|name| Some((*name, options.text(name)?))).collect()
    };
    let of_words = take(&[
        "operator",
        "fuzziness",
        "prefix_length",
        "max_expansions",
        "boost",
        "synonyms",
        "type",
        "minimum_should_match",
    ]);
    let own = [&of_words[..], &take(&["weights", "k1", "b"])].concat();
    let kind = match (phrase, slop) {
        (Some(false), Some(_)) => return Err(options.error("slop needs phrase to be true")),
        (Some(true), _) | (_, Some(_)) if is_query => {
            return Err(
                options.error("with syntax=query, a phrase stands in quotes; leave out phrase and slop")
            );
        }
        (Some(true), _) | (_, Some(_)) if !of_words.is_empty() => {
            return Err(options.error(format!("a phrase takes slop, but not {}", of_words[0].0)));
        }
        (Some(true), _) | (_, Some(_)) => Kind::Phrase,
        _ if is_query => Kind::Query,
        _ if own.iter().any(|(name, _)| *name == "minimum_should_match") => {
            return Err(options.error("minimum_should_match needs syntax=query"));
        }
        _ => Kind::Match,
    };
    let mut search = Search { kind: kind.into(), slop: slop.unwrap_or(0), ..Search::default() };
    SearchOptions::taken(&search, options.alike(own.iter().cloned())?)?;
    // Only synonyms can hold a quote, which parts words as a space does.
    let spelt = |(name, value): &(&str, String)| match value.contains([',', '"', '\'', '“']) {
        true => format!("{name}=\"{}\"", value.replace('"', " ")),
        false => format!("{name}={value}"),
    };
    search.options = own.iter().map(spelt).collect::<Vec<_>>().join(",");
    Ok(search)
}
