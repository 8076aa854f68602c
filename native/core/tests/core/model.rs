//! What a search means, by brute force. It shares no code with Lancet or Lance.

use std::collections::BTreeSet;

use crate::table::Row;

pub const STOP_WORD: &str = "the";

#[derive(Debug, Clone)]
pub struct Call {
    pub columns: Vec<&'static str>,
    pub text: String,
    /// Present for a phrase.
    pub slop: Option<usize>,
    pub all: bool,
    pub fuzziness: usize,
    pub prefix: usize,
    pub cap: Option<usize>,
    pub boost: f64,
}

#[derive(Debug, Clone)]
pub enum Condition {
    Call(Call),
    IdBelow(i32),
    Not(Box<Condition>),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

type Tokens = Vec<(usize, String)>;

fn tokens(text: &str) -> Tokens {
    text.split_whitespace().map(str::to_lowercase).enumerate().filter(|(_, word)| word != STOP_WORD).collect()
}

fn edits(one: &[u8], other: &[u8]) -> usize {
    match (one, other) {
        ([], rest) | (rest, []) => rest.len(),
        ([a, one_rest @ ..], [b, other_rest @ ..]) if a == b => edits(one_rest, other_rest),
        ([_, one_rest @ ..], [_, other_rest @ ..]) => {
            1 + edits(one_rest, other).min(edits(one, other_rest)).min(edits(one_rest, other_rest))
        }
    }
}

fn has_phrase(
    document: &Tokens,
    query: &[(usize, String)],
    slop: usize,
    previous: Option<(usize, usize)>,
) -> bool {
    let Some(((place, term), rest)) = query.split_first() else { return true };
    let fits = |at: usize| {
        previous.is_none_or(|(was, was_place)| {
            (was + place - was_place..=was + place - was_place + slop).contains(&at)
        })
    };
    document
        .iter()
        .any(|(at, word)| word == term && fits(*at) && has_phrase(document, rest, slop, Some((*at, *place))))
}

/// For each row: NULL, no match, or its score.
fn column_scores(call: &Call, texts: Vec<Option<&String>>) -> Vec<Option<Option<f64>>> {
    let documents: Vec<Option<Tokens>> = texts.iter().map(|text| text.map(|text| tokens(text))).collect();
    let with_tokens: Vec<_> = documents.iter().flatten().filter(|document| !document.is_empty()).collect();
    let average =
        with_tokens.iter().map(|document| document.len()).sum::<usize>() as f64 / with_tokens.len() as f64;
    let vocabulary: BTreeSet<_> =
        with_tokens.iter().flat_map(|document| document.iter().map(|(_, word)| word)).collect();
    let count = |document: &Tokens, wanted: &String| {
        document.iter().filter(|(_, word)| word == wanted).count() as f64
    };
    let query = tokens(&call.text);
    let terms = query.iter().map(|(_, term)| {
        let near = vocabulary.iter().map(|word| (edits(word.as_bytes(), term.as_bytes()), *word));
        let near: BTreeSet<_> = near
            .filter(|(edits, word)| *edits <= call.fuzziness && word.starts_with(&term[..call.prefix]))
            .collect();
        let words: Vec<_> = near.into_iter().take(call.cap.unwrap_or(usize::MAX)).collect();
        let holders = words
            .iter()
            .map(|(_, word)| with_tokens.iter().filter(|document| count(document, word) > 0.0).count())
            .max()
            .unwrap_or(0) as f64;
        (words, (1.0 + (with_tokens.len() as f64 - holders + 0.5) / (holders + 0.5)).ln())
    });
    let terms: Vec<_> = terms.collect();
    let score = |document: &Tokens| {
        let parts = terms.iter().map(|(words, idf)| {
            let each = words
                .iter()
                .map(|(edits, word)| (edits, count(document, word)))
                .filter(|(_, count)| *count > 0.0);
            each.map(|(edits, count)| {
                idf * count * 2.2
                    / (count + 1.2 * (0.25 + 0.75 * document.len() as f64 / average))
                    / (1 + edits) as f64
            })
            .reduce(f64::max)
        });
        let parts: Vec<f64> = parts.flatten().collect();
        let complete = !call.all || parts.len() == terms.len();
        let in_order = call.slop.is_none_or(|slop| has_phrase(document, &query, slop, None));
        (!parts.is_empty() && complete && in_order).then(|| call.boost * parts.iter().sum::<f64>())
    };
    documents.iter().map(|document| document.as_ref().map(score)).collect()
}

impl Call {
    fn scores(&self, rows: &[Row]) -> Vec<Option<Option<f64>>> {
        let columns = self.columns.iter().map(|column| {
            column_scores(
                self,
                rows.iter()
                    .map(|row| if *column == "body" { &row.body } else { &row.title }.as_ref())
                    .collect(),
            )
        });
        // NULL is below no match, which is below any score.
        columns
            .reduce(|best, next| {
                best.into_iter().zip(next).map(|(best, next)| if next > best { next } else { best }).collect()
            })
            .unwrap()
    }
}

impl Condition {
    fn truth(&self, rows: &[Row]) -> Vec<Option<bool>> {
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
            Self::Call(call) => {
                call.scores(rows).into_iter().map(|score| score.map(|score| score.is_some())).collect()
            }
            Self::IdBelow(bound) => rows.iter().map(|row| Some(row.id < *bound)).collect(),
            Self::Not(operand) => {
                operand.truth(rows).into_iter().map(|truth| truth.map(|truth| !truth)).collect()
            }
            Self::And(operands) => junction(operands, false),
            Self::Or(operands) => junction(operands, true),
        }
    }

    pub fn scored_calls(&self) -> Vec<&Call> {
        match self {
            Self::Call(call) => vec![call],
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
