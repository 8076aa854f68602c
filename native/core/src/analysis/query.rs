//! The words of a query, each with the terms that a text may have made of it.
//!
//! Stored terms are Lance's, which tell apart what a reader does not. So the query asks for each form.

use std::collections::HashSet;
use std::ops::Range;

use lancet_search::Token;
use serde_json::json;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::Analyser;
use super::lost::spans;
use crate::Result;

const APOSTROPHES: [char; 3] = ['\'', '’', '＇'];
/// These never stand for themselves after an apostrophe.
const ENGLISH_CLITICS: [&str; 7] = ["s", "t", "d", "m", "ll", "re", "ve"];
/// Nor do these before one.
const ELISIONS: [&str; 11] = ["c", "d", "j", "l", "m", "n", "o", "qu", "s", "t", "un"];
/// Korean joins these to a noun, and no tokenizer of Lance's takes them off without model files.
const KOREAN_PARTICLES: &str =
    "은 는 이 가 을 를 의 에 에서 에는 에서는 에게 로 으로 와 과 도 만 부터 까지 보다 이다 입니다";

/// One term.
#[derive(Debug, Clone, PartialEq)]
pub struct Sought {
    pub position: u32,
    pub text: String,
    /// Other terms that count as the same.
    pub others: Vec<String>,
    /// What is left of a decomposed word. As a whole word, it is another one.
    pub is_piece: bool,
    /// As it was typed, but composed.
    pub word: String,
    pub span: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct QueryWord {
    pub span: Range<usize>,
    /// The usual one comes first. One with several terms is a phrase, and none is empty.
    pub spellings: Vec<Vec<Sought>>,
}

/// Lance lowers `İ` to two characters, and `I` to `i` also in Turkish.
fn other_cases(word: &str, is_turkish: bool) -> Vec<String> {
    if !is_turkish && !word.starts_with(['i', 'I']) && !word.contains('İ') {
        return Vec::new();
    }
    let dotted = word.replace('İ', "i");
    let lower = [dotted.to_lowercase()]
        .into_iter()
        .chain(is_turkish.then(|| dotted.replace('I', "ı").to_lowercase()));
    let upper = |text: &str| text.replace('i', "İ").to_uppercase();
    let cases = lower.flat_map(|lower| {
        let (first, rest) = lower.split_at(lower.ceil_char_boundary(1));
        [Some(upper(first) + rest), is_turkish.then(|| upper(&lower)), Some(lower.clone())]
    });
    cases.flatten().collect()
}

fn is_hangul_word(term: &str) -> bool {
    // Most words of one syllable make another word with a particle.
    term.chars().all(|letter| ('가'..='힣').contains(&letter)) && term.chars().nth(1).is_some()
}

fn terms(analyser: &Analyser, text: &str) -> Vec<Sought> {
    let mut terms = Vec::new();
    analyser.each_token(text, |token: Token| {
        terms.push(Sought {
            position: token.position,
            text: token.text.to_string(),
            others: Vec::new(),
            is_piece: false,
            word: text.get(token.span.clone()).unwrap_or_default().to_string(),
            span: token.span,
        })
    });
    terms.sort_by_key(|term| term.position);
    let (lowers, is_turkish) = (analyser.lowers, analyser.language == "Turkish");
    for term in terms.iter_mut().filter(|_| !analyser.makes_ngrams) {
        for case in other_cases(&term.word, is_turkish).iter().filter(|_| lowers) {
            analyser.each_token(case, |token| {
                if token.span.len() == case.len() && token.text != term.text {
                    term.others.push(token.text.to_string());
                }
            });
        }
        if is_hangul_word(&term.text) {
            term.others
                .extend(KOREAN_PARTICLES.split(' ').map(|particle| format!("{}{particle}", term.text)));
        }
        term.others.sort_unstable();
        term.others.dedup();
    }
    terms
}

/// How many runs of letters and marks have a term.
fn runs_with_terms(analyser: &Analyser, text: &str) -> usize {
    let (mut runs, mut end) = (0, 0);
    analyser.each_token(text, |token| {
        let gap = text.get(std::mem::replace(&mut end, token.span.end)..token.span.start).unwrap_or_default();
        runs += usize::from(
            runs == 0 || gap.contains(|own: char| !own.is_alphanumeric() && !is_combining_mark(own)),
        );
    });
    runs
}

/// `known` are the terms of `text` as it is.
fn spellings(analyser: &Analyser, text: &str, known: Vec<Sought>) -> Vec<Vec<Sought>> {
    if text.is_ascii() {
        return if known.is_empty() { Vec::new() } else { vec![known] };
    }
    let mut forms: Vec<String> =
        vec![text.nfc().collect(), text.nfd().collect(), text.nfkc().collect(), text.into()];
    let mut seen = HashSet::new();
    forms.retain(|form| seen.insert(form.clone()));
    let mut spellings = vec![if forms[0] == text { known } else { terms(analyser, &forms[0]) }];
    if spellings[0].is_empty() {
        return Vec::new();
    }
    let outline = |terms: &[Sought]| -> Vec<_> {
        terms.iter().map(|term| (term.position - terms[0].position, term.text.clone())).collect()
    };
    for form in &forms[1..] {
        let mut own = terms(analyser, form);
        // A form that has lost a word to the stop list would find the others alone.
        if spellings.iter().any(|other| outline(other) == outline(&own))
            || runs_with_terms(analyser, form) < runs_with_terms(analyser, &forms[0]).max(1)
        {
            continue;
        }
        for term in &mut own {
            term.is_piece = Token { text: "", position: 0, source: form, span: term.span.clone() }.is_piece();
        }
        if let ([usual], [only @ Sought { is_piece: false, .. }]) = (&mut spellings[0][..], &own[..]) {
            usual.others.extend((!usual.others.contains(&only.text)).then(|| only.text.clone()));
            continue;
        }
        spellings.push(own);
    }
    spellings
}

/// Those of `text` as one phrase.
pub fn phrase_spellings(analyser: &Analyser, text: &str) -> Vec<Vec<Sought>> {
    spellings(analyser, text, terms(analyser, text))
}

/// The `s` of `miller's` and the `l` of `l'avion`, which would find every other such word.
fn is_clitic(text: &str, span: &Range<usize>, is_turkish: bool) -> bool {
    let (before, word, after) = (&text[..span.start], &text[span.clone()], &text[span.end..]);
    let length = |letters: &mut dyn Iterator<Item = char>| {
        letters.take(3).take_while(|own| own.is_alphanumeric()).count()
    };
    let host_before = before.strip_suffix(APOSTROPHES).map_or(0, |before| length(&mut before.chars().rev()));
    let host_after = after.strip_prefix(APOSTROPHES).map_or(0, |after| length(&mut after.chars()));
    let is_among = |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(word));
    match host_before {
        0 => host_after > 1 && !is_turkish && is_among(&ELISIONS),
        // Turkish puts any suffix of a name there.
        _ => is_turkish || is_among(&ENGLISH_CLITICS),
    }
}

/// The words of a text with combining marks. Some tokenizers cut a word at each accent or tone mark.
fn marked_words(analyser: &Analyser, text: &str) -> Result<Vec<Range<usize>>> {
    let keeping = json!({"base_tokenizer": "icu", "remove_stop_words": false, "max_token_length": null});
    let starts: HashSet<_> =
        spans(&*Analyser::with(&Default::default(), keeping)?, text).into_iter().map(|own| own.0).collect();
    let mut words = Vec::<Range<usize>>::new();
    analyser.probes()?.words.each_token(text, |token| {
        let (start, end) = (token.span.start, token.end_with_marks());
        let goes_on = text[..start].ends_with(is_combining_mark) && !starts.contains(&start);
        match words.last_mut() {
            Some(last) if start < last.end || start == last.end && goes_on => last.end = last.end.max(end),
            _ => words.push(start..end),
        }
    });
    Ok(words)
}

pub fn query_words(analyser: &Analyser, text: &str) -> Result<Vec<QueryWord>> {
    let terms = terms(analyser, text);
    if analyser.makes_ngrams {
        return Ok(terms
            .into_iter()
            .map(|term| QueryWord { span: term.span.clone(), spellings: vec![vec![term]] })
            .collect());
    }
    let word = |(span, known): (Range<usize>, Vec<Sought>)| {
        let spellings = spellings(analyser, text.get(span.clone())?, known);
        (!spellings.is_empty() && !is_clitic(text, &span, analyser.language == "Turkish"))
            .then_some(QueryWord { span, spellings })
    };
    if text.is_ascii() || !text.contains(is_combining_mark) {
        return Ok(terms.into_iter().map(|term| (term.span.clone(), vec![term])).filter_map(word).collect());
    }
    let mut terms = terms.into_iter().peekable();
    let with_terms = |span: Range<usize>| {
        let known = std::iter::from_fn(|| terms.next_if(|term| term.span.start < span.end)).collect();
        (span, known)
    };
    Ok(marked_words(analyser, text)?.into_iter().map(with_terms).filter_map(word).collect())
}
