//! Named options as people type them: in any letter case, with spaces, and with typos.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, Result};

/// Options are taken out as they are understood, so that what remains is unknown.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// What takes these options, for errors.
    owner: String,
    entries: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Options {
    pub fn new(
        owner: impl Display,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let mut options = Self { owner: owner.to_string(), ..Self::default() };
        for (name, value) in pairs {
            options.add(name.as_ref(), value.as_ref().to_string())?;
        }
        Ok(options)
    }

    pub fn add(&mut self, name: &str, value: String) -> Result<()> {
        let name = name.trim().to_lowercase();
        match self.entries.insert(name.clone(), value) {
            Some(_) => Err(self.error(format!("option '{name}' is given twice"))),
            None => Ok(()),
        }
    }

    /// Parses `name=value,name=value`. A value in quotes may hold commas.
    pub fn parse(owner: impl Display, text: &str) -> Result<Self> {
        let mut pairs = Vec::new();
        let mut rest = text;
        while !rest.is_empty() {
            let end = rest.find([',', '=']).unwrap_or(rest.len());
            let (name, after) = rest.split_at(end);
            rest = match after.strip_prefix('=') {
                Some(after) => {
                    let (value, after) = split_value(after.trim_start());
                    pairs.push((name, value));
                    after
                }
                None if name.trim().is_empty() => after.strip_prefix(',').unwrap_or(after),
                None => {
                    return Err(Error::invalid(format!(
                        "{owner}: '{}' is not an option; write options as 'name=value,name=value', and a value with commas in double quotes",
                        name.trim()
                    )));
                }
            };
        }
        Self::new(owner, pairs)
    }

    /// Others of the same owner.
    pub fn alike(&self, pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        Self::new(&self.owner, pairs)
    }

    pub fn into_pairs(self) -> impl Iterator<Item = (String, String)> {
        self.entries.into_iter()
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::invalid(format!("{}: {problem}", self.owner))
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        if self.entries.is_empty() {
            return None;
        }
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        self.entries.remove(&name.to_lowercase())
    }

    /// Takes an option that `parse` understands. It sees the value trimmed and in lower case.
    pub fn take<T>(
        &mut self,
        name: &'static str,
        allowed: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.text(name) else { return Ok(None) };
        match parse(&value.trim().to_lowercase()) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(self.error(format!("option '{name}' must be {allowed}, not '{value}'"))),
        }
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.take(name, "true or false", |value| value.parse().ok())
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        name: &'static str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        let allowed = fmt::from_fn(|f| {
            let whole = if "0.5".parse::<T>().is_ok() { "" } else { "whole " };
            write!(f, "a {whole}number from {} to {}", range.start(), range.end())
        });
        self.take(name, allowed, |value| value.parse().ok().filter(|number| range.contains(number)))
    }

    /// A number of rows, segments or the like.
    pub fn count(&mut self, name: &'static str) -> Result<Option<usize>> {
        self.number(name, 1..=i32::MAX as usize)
    }

    /// A size such as `512m` or `2GB`.
    pub fn bytes(&mut self, name: &'static str) -> Result<Option<u64>> {
        self.take(name, "a size such as 512m or 2g", |value| {
            let (digits, unit) =
                value.split_at(value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len()));
            let unit = unit.trim().trim_end_matches('b').trim_end_matches('i');
            let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
            digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
        })
    }

    /// One of a few words, returned as it is spelt in `words`.
    pub fn choice(&mut self, name: &'static str, words: &[&'static str]) -> Result<Option<&'static str>> {
        let allowed = fmt::from_fn(|f| write!(f, "one of {}", words.join(", ")));
        self.take(name, allowed, |value| words.iter().copied().find(|word| word.eq_ignore_ascii_case(value)))
    }

    /// Fails if one of lance-spark's options that we leave out is given.
    pub fn refuse(&self, names: &[&str], advice: &str) -> Result<()> {
        match names.iter().find(|name| self.entries.contains_key(&name.to_lowercase())) {
            Some(name) => {
                Err(Error::unsupported(format!("{}: option '{name}' is not supported; {advice}", self.owner)))
            }
            None => Ok(()),
        }
    }

    /// Fails if an option was not taken.
    pub fn finish(self) -> Result<()> {
        self.finish_among(&[])
    }

    /// The same, where a misspelt name may also be one of `others`, which are too many to list.
    pub fn finish_among(self, others: &[&str]) -> Result<()> {
        let Some(name) = self.entries.keys().next() else { return Ok(()) };
        let known = self.known.join(", ");
        let advice = match nearest(name, self.known.iter().chain(others).copied()) {
            Some(near) if known.is_empty() => format!("; did you mean '{near}'?"),
            Some(near) => format!("; did you mean '{near}'? The options are {known}"),
            None if known.is_empty() => "; it takes no options".to_string(),
            None => format!(". The options are {known}"),
        };
        Err(self.error(format!("unknown option '{name}'{advice}")))
    }
}

fn split_value(text: &str) -> (&str, &str) {
    for (open, close) in [('"', '"'), ('\'', '\''), ('“', '”')] {
        if let Some(split) = text.strip_prefix(open).and_then(|inner| inner.split_once(close)) {
            return split;
        }
    }
    let (value, rest) = text.split_once(',').unwrap_or((text, ""));
    (value.trim_end(), rest)
}

/// The name that `typed` is a slip of: a few letters away from it, or else a good part of it.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let near = known.into_iter().filter_map(|name| {
        let folded = name.to_lowercase();
        let edits = strsim::damerau_levenshtein(&typed, &folded);
        let is_slip = edits < length && edits <= (length / 3).clamp(1, 3);
        (is_slip || length >= 4 && folded.contains(&typed)).then_some((edits, name))
    });
    near.min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}
