//! The grammar of query strings. From the loosest to the tightest: a list, OR, AND, a sign or NOT, an atom.

use nom::branch::alt;
use nom::bytes::complete::{tag, take_while, take_while1};
use nom::character::complete::{anychar, char, none_of, one_of, satisfy};
use nom::combinator::{all_consuming, eof, not, opt, peek, recognize, value};
use nom::error::{ErrorKind, ParseError};
use nom::multi::{fold_many0, fold_many1, many0, separated_list1};
use nom::sequence::{delimited, preceded, terminated};
use nom::{Err, IResult, Parser};

use super::{Fault, Leaf, MAX_BOOST, MAX_DEPTH, Name, Syntax};
use crate::Pattern;

/// Each with what word processors and East Asian keyboards make of it.
const QUOTES: &str = "\"“”„‟＂";
const OPENING: &str = "(（";
const CLOSING: &str = ")）";
const COLONS: &str = ":：";

/// `Err::Error` means that something else may stand there. Only `Err::Failure` has a problem to tell.
type Parsed<'a, T> = IResult<&'a str, T, Fault>;

impl ParseError<&str> for Fault {
    fn from_error_kind(rest: &str, _: ErrorKind) -> Self {
        Self { left: rest.len(), problem: String::new() }
    }

    fn append(_: &str, _: ErrorKind, fault: Self) -> Self {
        fault
    }
}

fn fail<'a, T>(at: &str, problem: impl Into<String>) -> Parsed<'a, T> {
    Err(Err::Failure(Fault { left: at.len(), problem: problem.into() }))
}

/// Makes a fault at `at` of a part that is missing.
fn needed<'a, T>(part: Parsed<'a, T>, at: &str, problem: impl Fn() -> String) -> Parsed<'a, T> {
    if let Err(Err::Error(_)) = part { fail(at, problem()) } else { part }
}

fn is_space(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\u{200b}' | '\u{feff}')
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric()
        || !is_space(letter)
            && ![QUOTES, OPENING, CLOSING, COLONS, "^~\\"].iter().any(|own| own.contains(letter))
}

fn spaces(input: &str) -> Parsed<'_, &str> {
    take_while(is_space).parse(input)
}

fn keyword<'a>(word: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = Fault> {
    let ends =
        satisfy(|next| is_space(next) || [QUOTES, OPENING, CLOSING].iter().any(|own| own.contains(next)));
    terminated(tag(word), peek(alt((eof, recognize(ends)))))
}

fn and_operator(input: &str) -> Parsed<'_, &str> {
    alt((keyword("AND"), keyword("&&"))).parse(input)
}

fn or_operator(input: &str) -> Parsed<'_, &str> {
    alt((keyword("OR"), keyword("||"))).parse(input)
}

fn escaped(input: &str) -> Parsed<'_, char> {
    let (rest, _) = char('\\').parse(input)?;
    needed(anychar(rest), input, || "the \\ escapes nothing; for the character itself, write \\\\".into())
}

fn pushed(mut text: String, letter: char) -> String {
    text.push(letter);
    text
}

fn name(input: &str) -> Parsed<'_, Name> {
    let inside = fold_many1(alt((none_of("`"), value('`', tag("``")))), String::new, pushed);
    let plain = satisfy(|letter| is_in_word(letter) && !".,，`".contains(letter));
    let part = alt((
        delimited(char('`'), inside, char('`')),
        fold_many1(alt((plain, escaped)), String::new, pushed),
    ));
    separated_list1(char('.'), part).map(|parts| Name { left: input.len(), parts }).parse(input)
}

/// What follows `~` or `^`, if one of them comes next.
fn suffix(mark: char, input: &str) -> Parsed<'_, Option<&str>> {
    opt(preceded(char(mark), take_while(is_in_word))).parse(input)
}

fn word(input: &str) -> Parsed<'_, Leaf> {
    not(alt((and_operator, or_operator, keyword("NOT"), recognize(one_of("+-!"))))).parse(input)?;
    if input.starts_with(['[', '{', '<', '>']) {
        return fail(input, "a query has no ranges; compare the column in SQL, or put the text in quotes");
    } else if input.starts_with('/') {
        return fail(input, "a query has no regular expressions; use RLIKE, or put the text in quotes");
    }
    let stars = alt((value(Pattern::ANY, char('*')), value(Pattern::ONE, char('?'))));
    let (rest, text) =
        fold_many1(alt((stars, satisfy(is_in_word), escaped)), String::new, pushed).parse(input)?;
    let (after, edits) = suffix('~', rest)?;
    let leaf = match (text.contains([Pattern::ANY, Pattern::ONE]), edits) {
        (false, None) => Leaf::Word(text),
        (true, None) => Leaf::Wildcard(text),
        (true, Some(_)) => return fail(rest, "a word cannot be both a wildcard and fuzzy; drop one of them"),
        (false, Some("")) => Leaf::Fuzzy(text, None),
        (false, Some(edits @ ("0" | "1" | "2"))) => Leaf::Fuzzy(text, edits.parse().ok()),
        _ => return fail(rest, "after a word, ~ takes 0, 1 or 2, or no number"),
    };
    Ok((after, leaf))
}

fn phrase(input: &str) -> Parsed<'_, Leaf> {
    let inside = fold_many0(alt((escaped, none_of(QUOTES))), String::new, pushed);
    let (rest, text) = preceded(one_of(QUOTES), inside).parse(input)?;
    let open = || "this quote is open; close it, or write \\\" for the character itself".into();
    let (rest, _) = needed(one_of(QUOTES).parse(rest), input, open)?;
    let (after, slop) = suffix('~', rest)?;
    match slop.map_or(Ok(0), str::parse) {
        Ok(slop) => Ok((after, Leaf::Phrase(text, slop))),
        _ => fail(rest, "after a phrase, ~ needs a whole number, as in \"cold tea\"~2"),
    }
}

fn deeper(at: &str, depth: usize) -> Result<usize, Err<Fault>> {
    if depth == MAX_DEPTH {
        fail::<()>(at, format!("groups and NOT nest deeper than {MAX_DEPTH} here; flatten the query"))?;
    }
    Ok(depth + 1)
}

fn group(input: &str, depth: usize) -> Parsed<'_, Syntax> {
    let (rest, _) = one_of(OPENING).parse(input)?;
    let (rest, items) = list(rest, deeper(input, depth)?)?;
    let (rest, _) =
        needed(one_of(CLOSING).parse(rest), input, || "this bracket is open; add ) or remove it".into())?;
    Ok((rest, items))
}

fn greatest_boost(syntax: &Syntax) -> f64 {
    let below = syntax.parts().iter().map(greatest_boost).reduce(f64::max).unwrap_or(1.0);
    if let Syntax::Boost(factor, _) = syntax { factor.max(1.0) * below } else { below }
}

fn boost(text: &str) -> Option<f64> {
    text.parse().ok().filter(|factor| (0.0..=MAX_BOOST).contains(factor)).map(f64::abs)
}

fn atom(input: &str, depth: usize) -> Parsed<'_, Syntax> {
    let (rest, column) = opt(terminated(name, (one_of(COLONS), spaces))).parse(input)?;
    if column.is_some() && rest.starts_with("//") {
        return fail(input, "this reads as a column's name; put an address in quotes");
    }
    let leaf = alt((phrase, word)).map(|leaf| Syntax::Leaf(rest.len(), leaf));
    let operand = alt((|rest| group(rest, depth), leaf)).parse(rest);
    let (rest, syntax) = match column {
        None => operand?,
        Some(name) => {
            let alone =
                || "a column needs a word, a phrase or a group after it; for a colon, write \\:".into();
            let (rest, syntax) = needed(operand, input, alone)?;
            (rest, Syntax::Column(name, Box::new(syntax)))
        }
    };
    let (after, Some(factor)) = suffix('^', rest)? else { return Ok((rest, syntax)) };
    match boost(factor).map(|factor| Syntax::Boost(factor, Box::new(syntax))) {
        Some(boosted) if greatest_boost(&boosted) <= MAX_BOOST => Ok((after, boosted)),
        Some(_) => fail(rest, format!("the boosts multiply to more than {MAX_BOOST}; lower them")),
        None => fail(rest, format!("^ needs a number from 0 to {MAX_BOOST}, as in fox^2")),
    }
}

fn unary(input: &str, depth: usize) -> Parsed<'_, Syntax> {
    let (rest, sign) =
        opt(alt((terminated(keyword("NOT"), spaces), recognize(one_of("+-!"))))).parse(input)?;
    let Some(sign) = sign else { return atom(input, depth) };
    let alone = || match sign {
        "NOT" => "NOT needs a word, a phrase or a group after it; for the word itself, write not".into(),
        _ => format!(
            "{sign} needs a word, a phrase or a group right after it; for the character itself, write \\{sign}"
        ),
    };
    let (rest, part) = needed(unary(rest, deeper(input, depth)?), input, alone)?;
    let node = if sign == "+" {
        Syntax::Required
    } else if sign == "-" {
        Syntax::Excluded
    } else {
        Syntax::Not
    };
    Ok((rest, node(Box::new(part))))
}

fn one_sided(operator: &str) -> String {
    format!("{operator} needs a word, a phrase or a group on each side; to search for it, put it in quotes")
}

/// One or more operands with operators between them, each with the text from its start on.
fn chain<'a>(
    input: &'a str,
    operator: impl Fn(&'a str) -> Parsed<'a, &'a str>,
    operand: impl Fn(&'a str) -> Parsed<'a, Syntax>,
) -> Parsed<'a, Vec<(&'a str, Syntax)>> {
    let later = |at: &'a str| {
        let (start, word) = terminated(&operator, spaces).parse(at)?;
        needed(operand(start), at, || one_sided(word)).map(|(rest, syntax)| (rest, (start, syntax)))
    };
    let (rest, (first, mut operands)) = (&operand, many0(preceded(spaces, later))).parse(input)?;
    operands.insert(0, (input, first));
    Ok((rest, operands))
}

fn conjunction(input: &str, depth: usize) -> Parsed<'_, Syntax> {
    let operator = |rest| alt((and_operator, peek(keyword("NOT")))).parse(rest);
    let (rest, operands) = chain(input, operator, |rest| unary(rest, depth))?;
    let parts: Vec<_> = operands.into_iter().map(|(_, part)| part).collect();
    // A sign must not lose its force in a list because AND follows it.
    let is_negative = |part: &Syntax| matches!(part, Syntax::Excluded(_) | Syntax::Not(_));
    let is_required = parts.iter().any(|part| matches!(part, Syntax::Required(_)))
        || matches!(parts[0], Syntax::Excluded(_)) && parts.iter().all(is_negative);
    let whole =
        |parts| if is_required { Syntax::Required(Box::new(Syntax::And(parts))) } else { Syntax::And(parts) };
    Ok((rest, <[Syntax; 1]>::try_from(parts).map_or_else(whole, |[only]| only)))
}

fn disjunction(input: &str, depth: usize) -> Parsed<'_, Syntax> {
    let (rest, operands) = chain(input, or_operator, |rest| conjunction(rest, depth))?;
    let is_required =
        |(at, part): &&(&str, Syntax)| matches!(part, Syntax::Required(_)) && at.starts_with('+');
    if let Some((at, _)) = operands.iter().find(is_required).filter(|_| operands.len() > 1) {
        return fail(at, "+ requires what OR leaves open; drop the + or the OR");
    }
    let parts: Vec<_> = operands.into_iter().map(|(_, part)| part).collect();
    Ok((rest, <[Syntax; 1]>::try_from(parts).map_or_else(Syntax::Or, |[only]| only)))
}

/// It ends at a closing bracket, or with the query.
fn list(input: &str, depth: usize) -> Parsed<'_, Syntax> {
    let (rest, items) =
        preceded(spaces, many0(terminated(|rest| disjunction(rest, depth), spaces))).parse(input)?;
    if let (_, Some(operator)) = opt(alt((and_operator, or_operator))).parse(rest)? {
        return fail(rest, one_sided(operator));
    }
    match rest.chars().next().filter(|next| !CLOSING.contains(*next)) {
        Some(mark) => fail(
            rest,
            format!("{mark} has nothing before it to apply to; for the character itself, write \\{mark}"),
        ),
        None => Ok((rest, Syntax::List(items))),
    }
}

pub fn parse(query: &str) -> Result<Syntax, Fault> {
    match list(query, 0) {
        Ok(("", syntax)) => Ok(syntax),
        Ok((rest, _)) => {
            Err(Fault { left: rest.len(), problem: "this bracket closes none; add ( or remove it".into() })
        }
        Err(Err::Error(fault) | Err::Failure(fault)) => Err(fault),
        Err(Err::Incomplete(_)) => Err(Fault { left: 0, problem: "the query ends too soon".into() }),
    }
}

/// A list such as `title^2, body`.
pub fn column_weights(text: &str) -> Option<Vec<(Name, Option<f64>)>> {
    let weight =
        preceded(char('^'), take_while1(|digit: char| digit.is_ascii_digit() || digit == '.').map_opt(boost));
    let columns = separated_list1(one_of(",，"), delimited(spaces, (name, opt(weight)), spaces));
    all_consuming(columns).parse(text).ok().map(|(_, columns)| columns)
}
