//! Query strings, as trees. Their words are not analysed yet.

mod parser;

use std::fmt;

pub use self::parser::{column_weights, parse};
use crate::Pattern;

pub const MAX_DEPTH: usize = 64;
pub const MAX_BOOST: f64 = 1e6;

#[derive(Debug, Clone, PartialEq)]
pub enum Syntax {
    /// With the number of bytes that the query has from its start on.
    Leaf(usize, Leaf),
    Not(Box<Syntax>),
    /// `+x` and `-x`. Outside a list they mean `x` and `NOT x`.
    Required(Box<Syntax>),
    Excluded(Box<Syntax>),
    And(Vec<Syntax>),
    Or(Vec<Syntax>),
    /// The whole query, or a group.
    List(Vec<Syntax>),
    Boost(f64, Box<Syntax>),
    Column(Name, Box<Syntax>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Leaf {
    Word(String),
    /// Without a number, the word's length decides the edits.
    Fuzzy(String, Option<u8>),
    /// With [`Pattern::ANY`] and [`Pattern::ONE`].
    Wildcard(String),
    /// With the slop of a proximity search.
    Phrase(String, u32),
}

/// A column, or a field inside structs.
#[derive(Debug, Clone, PartialEq)]
pub struct Name {
    /// As for a leaf.
    pub left: usize,
    pub parts: Vec<String>,
}

/// What is wrong with a query, and how to mend it.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    /// As for a leaf.
    pub left: usize,
    pub problem: String,
}

impl Fault {
    /// With its place in `query`, counted in characters from one.
    pub fn describe(&self, query: &str) -> String {
        let (before, rest) =
            query.split_at_checked(query.len().saturating_sub(self.left)).unwrap_or(("", query));
        format!(
            "at character {} of the query, near '{rest:.20}': {}",
            before.chars().count() + 1,
            self.problem
        )
    }
}

impl Syntax {
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Leaf(..) => &[],
            Self::And(parts) | Self::Or(parts) | Self::List(parts) => parts,
            Self::Not(part) | Self::Required(part) | Self::Excluded(part) => std::slice::from_ref(part),
            Self::Boost(_, part) | Self::Column(_, part) => std::slice::from_ref(part),
        }
    }

    /// The columns that it names, from left to right.
    pub fn names(&self) -> Vec<&Name> {
        let own = if let Self::Column(name, _) = self { Some(name) } else { None };
        own.into_iter().chain(self.parts().iter().flat_map(Self::names)).collect()
    }
}

/// A wildcard's text as it was typed.
pub fn with_stars(text: &str) -> String {
    text.replace(Pattern::ANY, "*").replace(Pattern::ONE, "?")
}

/// With every group in brackets.
impl fmt::Display for Syntax {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let between = match self {
            Self::Leaf(_, Leaf::Word(text)) => return f.write_str(text),
            Self::Leaf(_, Leaf::Fuzzy(text, None)) => return write!(f, "{text}~"),
            Self::Leaf(_, Leaf::Fuzzy(text, Some(edits))) => return write!(f, "{text}~{edits}"),
            Self::Leaf(_, Leaf::Wildcard(text)) => return f.write_str(&with_stars(text)),
            Self::Leaf(_, Leaf::Phrase(text, 0)) => return write!(f, "\"{text}\""),
            Self::Leaf(_, Leaf::Phrase(text, slop)) => return write!(f, "\"{text}\"~{slop}"),
            Self::Not(part) => return write!(f, "(NOT {part})"),
            Self::Required(part) => return write!(f, "+{part}"),
            Self::Excluded(part) => return write!(f, "-{part}"),
            Self::Boost(factor, part) => return write!(f, "{part}^{factor}"),
            Self::Column(name, part) => return write!(f, "{}:{part}", name.parts.join(".")),
            Self::List(parts)
                if parts.len() == 1 && !matches!(parts[0], Self::Required(_) | Self::Excluded(_)) =>
            {
                return parts[0].fmt(f);
            }
            Self::And(_) => " AND ",
            Self::Or(_) => " OR ",
            Self::List(_) => " ",
        };
        f.write_str("(")?;
        for (number, part) in self.parts().iter().enumerate() {
            write!(f, "{}{part}", if number == 0 { "" } else { between })?;
        }
        f.write_str(")")
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn operators_bind_as_in_sql() {
        for (query, tree) in [
            ("a AND b OR c AND NOT d", "((a AND b) OR (c AND (NOT d)))"),
            ("a b OR c NOT d", "(a (b OR (c AND (NOT d))))"),
            ("a && !b || c", "((a AND (NOT b)) OR c)"),
            ("+a -b c and ORE", "(+a -b c and ORE)"),
            ("-a AND b", "(-a AND b)"),
            ("x +a NOT b", "(x +(+a AND (NOT b)))"),
            ("NOT(a)OR(b)", "((NOT a) OR b)"),
            ("title: (a b)^2 `a b`.c:x~ meta.t:y~1^0.5", "(title:(a b)^2 a b.c:x~ meta.t:y~1^0.5)"),
            ("C++ e-mail wow! a/b \\AND \\-1 a\\:b", "(C++ e-mail wow! a/b AND -1 a:b)"),
            ("“cold tea”~2\u{3000}title：（猫\u{a0}„a“）", "(\"cold tea\"~2 title:(猫 \"a\"))"),
            ("lear* colo?r * \"a \\\" b*\"", "(lear* colo?r * \"a \" b*\")"),
            (" ", "()"),
        ] {
            assert_eq!(parse(query).map(|tree| tree.to_string()).as_deref(), Ok(tree), "{query}");
        }
        assert_eq!(parse("a\\*"), Ok(Syntax::List(vec![Syntax::Leaf(3, Leaf::Word("a*".into()))])));
    }

    #[test]
    fn a_fault_has_its_place_and_its_fix() {
        let deep = |levels: usize| "(".repeat(levels) + "a" + &")".repeat(levels);
        assert!(parse(&deep(MAX_DEPTH)).is_ok());
        for (query, place, words) in [
            ("é (a OR b", 3, "add )"),
            ("a) b", 2, "remove it"),
            ("a “b c", 3, "close it"),
            ("a AND", 3, "AND needs"),
            ("a AND OR b", 3, "AND needs"),
            ("OR a", 1, "OR needs"),
            ("a - b", 3, "\\-"),
            ("NOT", 1, "NOT needs"),
            ("+a OR b", 1, "drop the +"),
            ("title:", 1, "after it"),
            ("a~3", 2, "0, 1 or 2"),
            ("a~0.8", 2, "0, 1 or 2"),
            ("a*~", 3, "both"),
            ("\"a b\"~", 6, "whole number"),
            ("a^", 2, "number from 0"),
            ("a^2x", 2, "number from 0"),
            ("(a^1000000)^2", 12, "multiply"),
            ("a ^2", 3, "nothing before it"),
            ("year:[1 TO 5]", 6, "SQL"),
            ("year:>5", 6, "SQL"),
            ("/ab+c/", 1, "RLIKE"),
            ("see http://x", 5, "quotes"),
            ("a\\", 2, "\\\\"),
            (&deep(MAX_DEPTH + 1), 65, "64"),
            (&"NOT ".repeat(100_000), 257, "64"),
        ] {
            let message = parse(query).unwrap_err().describe(query);
            assert!(
                message.starts_with(&format!("at character {place} ")) && message.contains(words),
                "{message}"
            );
        }
    }

    #[test]
    fn columns_take_weights() {
        let names = column_weights("title^2, `a,b`.c ，body").unwrap().into_iter();
        let names: Vec<_> = names.map(|(name, weight)| (name.parts.join("/"), weight)).collect();
        assert_eq!(names, [("title".into(), Some(2.0)), ("a,b/c".into(), None), ("body".into(), None)]);
        assert!(column_weights("a^x").is_none() && column_weights("a b").is_none());
    }

    #[test]
    fn any_text_gives_a_tree_or_a_fault_and_a_printed_tree_reads_back() {
        let pieces =
            "a|é|東| | | |\u{3000}|AND| AND | OR |NOT |+|-|!|&&|(|)|（|\"|“|~|^|2|.|:|*|?|[|/|\\|`|\u{fdd0}";
        let (pieces, rng): (Vec<_>, _) = (pieces.split('|').collect(), &mut StdRng::seed_from_u64(12));
        let (rounds, mut trees) = (std::env::var("LANCET_FUZZ").map_or(50_000, |n| n.parse().unwrap()), 0);
        for _ in 0..rounds {
            let query: String = (0..rng.random_range(0..9)).map(|_| *pieces.choose(rng).unwrap()).collect();
            match parse(&query) {
                Err(fault) => {
                    assert!(query.is_char_boundary(query.len() - fault.left) && fault.left > 0, "{query}")
                }
                // Printing drops escapes.
                Ok(_) if query.contains(['\\', '`', '\u{fdd0}']) => {}
                Ok(tree) => {
                    let bare = |tree: &Syntax| tree.to_string().replace(['(', ')', '+'], "");
                    assert_eq!(
                        parse(&tree.to_string()).map(|again| bare(&again)),
                        Ok(bare(&tree)),
                        "{query}"
                    );
                    trees += 1;
                }
            }
        }
        assert!((rounds / 10..rounds / 2).contains(&trees), "{trees}");
    }
}
