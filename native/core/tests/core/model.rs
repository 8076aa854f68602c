//! What a search means, by brute force. It shares no code with Lancet or Lance.

use std::collections::BTreeSet;

use crate::table::Row;

pub const STOP_WORD: &str = "the";

#[derive(Debug, Clone)]
pub struct Call {
    /// Each with its weight.
    pub columns: Vec<(&'static str, f64)>,
    pub text: String,
    /// Present for a phrase.
    pub slop: Option<usize>,
    /// The phrase's words may stand in any order.
    pub is_near: bool,
    pub is_wildcard: bool,
    pub all: bool,
    pub fuzziness: usize,
    pub prefix: usize,
    pub cap: Option<usize>,
    pub boost: f64,
    pub ranking: Ranking,
}

#[derive(Debug, Clone, Copy)]
pub struct Ranking {
    pub k1: f64,
    pub b: f64,
    pub is_combined: bool,
    pub has_synonyms: bool,
}

pub const SYNONYMS: [[&str; 2]; 3] = [["oak", "elm"], ["elm", "yew"], ["fox", "cart card"]];

/// A query string.
#[derive(Debug, Clone)]
pub enum Node {
    Leaf(Call),
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
    /// Items with `+`, with `-`, and with no sign.
    List([Vec<Node>; 3]),
    Boost(f64, Box<Node>),
}

#[derive(Debug, Clone)]
pub enum Condition {
    Call(Call),
    /// With its text. Under BM25F its words are looked for in both columns.
    Query(Node, Ranking, String),
    IdBelow(i32),
    Not(Box<Condition>),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

type Tokens = Vec<(usize, String)>;

const UMLAUT: char = '\u{308}';

/// All that the analyser does to the tests' words.
fn term(word: &str) -> String {
    word.to_lowercase().replace('ü', "u").replace("ing", "")
}

fn tokens(text: &str) -> Tokens {
    let words = text.split([' ', UMLAUT, '\'']).filter(|word| !word.is_empty());
    words.map(term).enumerate().filter(|(_, word)| word != STOP_WORD).collect()
}

fn composed(text: &str) -> String {
    text.replace(&format!("u{UMLAUT}"), "ü")
}

fn decomposed(text: &str) -> String {
    text.replace('ü', &format!("u{UMLAUT}"))
}

/// The terms that count as this one.
fn spellings(term: &str) -> Vec<&str> {
    match term {
        "ink" | "i\u{307}nk" => vec!["ink", "i\u{307}nk"],
        "서울" => vec!["서울", "서울은"],
        _ => vec![term],
    }
}

fn edits(one: &str, other: &str) -> usize {
    let mut row: Vec<_> = (0..=other.chars().count()).collect();
    for letter in one.chars() {
        let mut next = vec![row[0] + 1];
        for (at, own) in other.chars().enumerate() {
            next.push((row[at] + usize::from(own != letter)).min(row[at + 1] + 1).min(next[at] + 1));
        }
        row = next;
    }
    row[row.len() - 1]
}

fn fits(glob: &[char], word: &[char]) -> bool {
    match (glob, word) {
        (['*', rest @ ..], _) => (0..=word.len()).any(|skipped| fits(rest, &word[skipped..])),
        ([sought, rest @ ..], [own, more @ ..]) => (*sought == '?' || sought == own) && fits(rest, more),
        _ => glob.is_empty() && word.is_empty(),
    }
}

/// `chosen` are the positions of the phrase's first words.
fn has_phrase(document: &Tokens, query: &Tokens, (slop, is_near): (i64, bool), chosen: &[usize]) -> bool {
    let Some((_, term)) = query.get(chosen.len()) else {
        let shifts: Vec<_> =
            chosen.iter().zip(query).map(|(at, (place, _))| *at as i64 - *place as i64).collect();
        return match is_near {
            true => shifts.iter().all(|one| shifts.iter().all(|other| one - other <= slop)),
            false => shifts.windows(2).all(|two| (0..=slop).contains(&(two[1] - two[0]))),
        };
    };
    document.iter().any(|(at, word)| {
        spellings(term).contains(&word.as_str())
            && !chosen.contains(at)
            && has_phrase(document, query, (slop, is_near), &[chosen, &[*at]].concat())
    })
}

/// NULL, no match, or a score. Each is below the next.
type Outcome = Option<Option<f64>>;
type Scores = Vec<Option<f64>>;

fn text<'a>(row: &'a Row, column: &str) -> Option<&'a String> {
    if column == "body" { &row.body } else { &row.title }.as_ref()
}

/// A column's rows, and its weight. NULL is empty.
type Field = (Vec<Tokens>, f64);

fn count(document: &Tokens, wanted: &str) -> f64 {
    document.iter().filter(|(_, word)| word == wanted).count() as f64
}

fn holders(documents: &[Tokens], word: &str) -> f64 {
    documents.iter().filter(|document| count(document, word) > 0.0).count() as f64
}

/// For `words` as one term that is in so many rows, through all of `fields`.
fn bm25(fields: &[&Field], words: &BTreeSet<&str>, rows: f64, Ranking { k1, b, .. }: Ranking) -> Scores {
    let with_tokens = |field: &&Field| field.0.iter().filter(|document| !document.is_empty()).count();
    let all = fields.iter().map(with_tokens).max().unwrap() as f64;
    let sum = |row: usize, of: &dyn Fn(&Tokens) -> f64| {
        fields.iter().map(|(own, weight)| weight * of(&own[row])).sum::<f64>()
    };
    let lengths: Vec<_> =
        (0..fields[0].0.len()).map(|row| sum(row, &|document| document.len() as f64)).collect();
    let (average, idf) = (lengths.iter().sum::<f64>() / all, (1.0 + (all - rows + 0.5) / (rows + 0.5)).ln());
    let score = |(row, length): (usize, &f64)| {
        let found = sum(row, &|document| words.iter().map(|word| count(document, word)).sum());
        (found > 0.0).then(|| idf * found * (k1 + 1.0) / (found + k1 * (1.0 - b + b * length / average)))
    };
    lengths.iter().enumerate().map(score).collect()
}

fn best(rows: usize, all: impl Iterator<Item = Scores>) -> Scores {
    let better = |(one, other)| if other > one { other } else { one };
    all.fold(vec![None; rows], |best, next| best.into_iter().zip(next).map(better).collect())
}

fn times(factor: f64, scores: Scores) -> Scores {
    scores.into_iter().map(|score| Some(factor * score?)).collect()
}

fn sum(rows: usize, parts: &[Scores], needs_all: bool) -> Scores {
    let of_row = |row: usize| {
        let own: Vec<_> = parts.iter().filter_map(|part| part[row]).collect();
        (!own.is_empty() && (!needs_all || own.len() == parts.len())).then(|| own.iter().sum())
    };
    (0..rows).map(of_row).collect()
}

impl Call {
    /// The best of what `of` gives for each field alone, times its weight.
    fn in_best(fields: &[&Field], of: impl Fn(&Field) -> Scores) -> Scores {
        best(fields[0].0.len(), fields.iter().map(|(own, weight)| times(*weight, of(&(own.clone(), 1.0)))))
    }

    fn fuzzy(&self, field: &Field, typed: &str) -> Scores {
        let (term, unstemmed) = (term(typed), typed.to_lowercase().replace('ü', "u"));
        let mut forms: Vec<_> = spellings(&term).into_iter().map(|form| (form, 0)).collect();
        forms.extend((self.fuzziness > 0).then_some((unstemmed.as_str(), 0)));
        forms.extend((edits(typed, "salting") == 1).then_some(("salt", 1)));
        let prefix: String = term.chars().take(self.prefix).collect();
        let vocabulary: BTreeSet<_> = field.0.iter().flatten().map(|(_, word)| word.as_str()).collect();
        let distance = |word| forms.iter().map(|(form, spent)| spent + edits(word, form)).min().unwrap();
        let near = vocabulary.into_iter().map(|word| (distance(word), word));
        let near: BTreeSet<_> =
            near.filter(|(edits, word)| *edits <= self.fuzziness && word.starts_with(&prefix)).collect();
        let words: Vec<_> = near.into_iter().take(self.cap.unwrap_or(usize::MAX)).collect();
        let rows = words.iter().map(|(_, word)| holders(&field.0, word)).fold(0.0, f64::max);
        let each = |(edits, word): &(usize, &str)| {
            times(1.0 / (1 + edits) as f64, bm25(&[field], &[*word].into(), rows, self.ranking))
        };
        best(field.0.len(), words.iter().map(each))
    }

    /// In one Unicode form.
    fn phrase(&self, field: &Field, text: &str, slop: usize) -> Scores {
        let (query, exact) = (tokens(text), Self { fuzziness: 0, prefix: 0, cap: None, ..self.clone() });
        let parts: Vec<_> = query.iter().map(|(_, term)| exact.fuzzy(field, term)).collect();
        let scores = sum(field.0.len(), &parts, true).into_iter().zip(&field.0);
        scores
            .map(|(score, own)| score.filter(|_| has_phrase(own, &query, (slop as i64, self.is_near), &[])))
            .collect()
    }

    /// A word, or an entry of the synonyms.
    fn item(&self, fields: &[&Field], item: &str) -> Scores {
        let groups = SYNONYMS
            .iter()
            .filter(|group| self.ranking.has_synonyms && self.fuzziness == 0 && group.contains(&item));
        let pieces = Some(decomposed(item)).filter(|pieces| pieces != item);
        let all = groups.flatten().copied().chain([item]).chain(pieces.as_deref());
        let (phrases, words): (BTreeSet<_>, BTreeSet<_>) = all.partition(|own| own.contains([' ', UMLAUT]));
        let terms: Vec<_> = words.iter().map(|word| term(word)).collect();
        let terms: BTreeSet<_> = terms.iter().flat_map(|term| spellings(term)).collect();
        let rows = fields
            .iter()
            .flat_map(|field| terms.iter().map(|word| holders(&field.0, word)))
            .fold(0.0, f64::max);
        let single = match self.fuzziness > 0 || words.len() == 1 && fields.len() == 1 {
            true => Self::in_best(fields, |field| self.fuzzy(field, item)),
            false => bm25(fields, &terms, rows, self.ranking),
        };
        let phrases =
            phrases.iter().map(|phrase| Self::in_best(fields, |field| self.phrase(field, phrase, 0)));
        best(fields[0].0.len(), phrases.chain([single]))
    }

    fn words(&self, fields: &[&Field]) -> Scores {
        let (text, mut items) = (composed(&self.text).to_lowercase().replace("'s", ""), Vec::<String>::new());
        for word in text.split_whitespace().filter(|word| *word != STOP_WORD) {
            match items.last_mut() {
                Some(last) if self.ranking.has_synonyms && last == "cart" && word == "card" => {
                    *last += " card"
                }
                _ => items.push(word.to_string()),
            }
        }
        sum(
            fields[0].0.len(),
            &items.iter().map(|item| self.item(fields, item)).collect::<Vec<_>>(),
            self.all,
        )
    }

    fn scores(&self, rows: &[Row]) -> Vec<Outcome> {
        let documents = |column| {
            rows.iter().map(|row| text(row, column).map_or(Vec::new(), |text| tokens(text))).collect()
        };
        let fields: Vec<Field> =
            self.columns.iter().map(|(column, weight)| (documents(column), *weight)).collect();
        let fields: Vec<_> = fields.iter().collect();
        let letters = |text: &str| text.chars().collect::<Vec<_>>();
        let matches = |own: &Tokens| {
            own.iter().any(|(_, word)| fits(&letters(&self.text), &letters(word))).then_some(1.0)
        };
        let scores = match self.slop {
            _ if self.is_wildcard => Self::in_best(&fields, |field| field.0.iter().map(matches).collect()),
            Some(slop) => Self::in_best(&fields, |field| {
                let forms = [composed(&self.text), decomposed(&self.text), self.text.clone()];
                best(rows.len(), forms.iter().map(|form| self.phrase(field, form, slop)))
            }),
            None if self.ranking.is_combined => self.words(&fields),
            None => Self::in_best(&fields, |field| self.words(&[field])),
        };
        let has_text = |row: &Row| self.columns.iter().any(|(column, _)| text(row, column).is_some());
        times(self.boost, scores)
            .into_iter()
            .zip(rows)
            .map(|(score, row)| has_text(row).then_some(score))
            .collect()
    }
}

impl Node {
    /// Absent if it has no term.
    fn scores(&self, rows: &[Row]) -> Option<Vec<Outcome>> {
        let each = |nodes: &[Self]| -> Vec<_> { nodes.iter().filter_map(|node| node.scores(rows)).collect() };
        let not = |own: Vec<Outcome>| {
            own.into_iter().map(|own| own.map(|score| score.is_none().then_some(0.0))).collect()
        };
        let junction = |parts: Vec<Vec<Outcome>>, is_and: bool| {
            let of_row = |row: usize| {
                let has = |matches: bool| {
                    parts.iter().any(|part| part[row].is_some_and(|own| own.is_some() == matches))
                };
                let is_known = parts.iter().all(|part| part[row].is_some());
                let truth = if has(!is_and) { Some(!is_and) } else { is_known.then_some(is_and) };
                truth.map(|holds| holds.then(|| parts.iter().filter_map(|part| part[row].flatten()).sum()))
            };
            (!parts.is_empty()).then(|| (0..rows.len()).map(of_row).collect::<Vec<_>>())
        };
        match self {
            Self::Leaf(call) => (!tokens(&call.text).is_empty()).then(|| call.scores(rows)),
            Self::Not(node) => node.scores(rows).map(not),
            Self::And(nodes) => junction(each(nodes), true),
            Self::Or(nodes) => junction(each(nodes), false),
            Self::Boost(factor, node) => Some(
                node.scores(rows)?.into_iter().map(|own| own.map(|score| Some(factor * score?))).collect(),
            ),
            Self::List([required, excluded, plain]) => {
                let (mut parts, mut plain) = (each(required), junction(each(plain), false));
                if !parts.is_empty() {
                    plain.iter_mut().flatten().for_each(|own| *own = Some(own.flatten().or(Some(0.0))));
                }
                parts.extend(plain.into_iter().chain(each(excluded).into_iter().map(not)));
                junction(parts, true)
            }
        }
    }
}

impl Condition {
    /// Of a search.
    fn scores(&self, rows: &[Row]) -> Vec<Outcome> {
        match self {
            Self::Call(call) => call.scores(rows),
            Self::Query(node, ranking, _) => node.scores(rows).unwrap_or_else(|| {
                let has_text = |row: &Row| row.body.is_some() || ranking.is_combined && row.title.is_some();
                rows.iter().map(|row| has_text(row).then_some(None)).collect()
            }),
            _ => unreachable!(),
        }
    }

    pub fn truth(&self, rows: &[Row]) -> Vec<Option<bool>> {
        let junction = |operands: &[Self], decisive: bool| {
            let truths: Vec<_> = operands.iter().map(|operand| operand.truth(rows)).collect();
            let has = |row: usize, value| truths.iter().any(|truth| truth[row] == value);
            (0..rows.len())
                .map(|row| {
                    if has(row, Some(decisive)) {
                        Some(decisive)
                    } else {
                        (!has(row, None)).then_some(!decisive)
                    }
                })
                .collect()
        };
        match self {
            Self::Call(_) | Self::Query(..) => {
                self.scores(rows).into_iter().map(|score| score.map(|score| score.is_some())).collect()
            }
            Self::IdBelow(bound) => rows.iter().map(|row| Some(row.id < *bound)).collect(),
            Self::Not(operand) => {
                operand.truth(rows).into_iter().map(|truth| truth.map(|truth| !truth)).collect()
            }
            Self::And(operands) => junction(operands, false),
            Self::Or(operands) => junction(operands, true),
        }
    }

    pub fn scored_calls(&self) -> Vec<&Self> {
        match self {
            Self::Call(_) | Self::Query(..) => vec![self],
            Self::And(operands) | Self::Or(operands) => {
                operands.iter().flat_map(Self::scored_calls).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The ids that pass, with their scores, in the order of `rows`.
    pub fn answer(&self, rows: &[Row]) -> Vec<(i32, f64)> {
        let scores: Vec<_> = self.scored_calls().iter().map(|call| call.scores(rows)).collect();
        let passing = self.truth(rows).into_iter().enumerate().filter(|(_, truth)| *truth == Some(true));
        passing
            .map(|(row, _)| (rows[row].id, scores.iter().filter_map(|scores| scores[row].flatten()).sum()))
            .collect()
    }
}
