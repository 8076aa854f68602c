//! The part of a text that shows best why it matched.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::interrupt::checkpoint;
use crate::{Pattern, Query, Tokenizer, phrase};

pub struct Style {
    pub pre_tag: String,
    pub post_tag: String,
    /// For HTML.
    pub escape: bool,
    /// In characters of the text, without marks and escapes.
    pub max_length: usize,
}

/// A matched word, in characters of the text.
struct Hit {
    span: Range<usize>,
    pattern: usize,
}

impl Style {
    fn write(&self, letters: &[char], snippet: &mut String) {
        for letter in letters {
            match letter {
                '&' if self.escape => snippet.push_str("&amp;"),
                '<' if self.escape => snippet.push_str("&lt;"),
                '>' if self.escape => snippet.push_str("&gt;"),
                '"' if self.escape => snippet.push_str("&quot;"),
                '\'' if self.escape => snippet.push_str("&#39;"),
                _ => snippet.push(*letter),
            }
        }
    }

    /// Hits that overlap or touch, as n-grams and Chinese words do, share one pair of marks.
    fn render(&self, letters: &[char], window: Range<usize>, hits: &[Hit]) -> String {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for hit in hits {
            let span = hit.span.start.max(window.start)..hit.span.end.min(window.end);
            match spans.last_mut() {
                _ if span.is_empty() => {}
                Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
                _ => spans.push(span),
            }
        }
        let (mut snippet, mut done) = (String::new(), window.start);
        for span in spans {
            self.write(&letters[done..span.start], &mut snippet);
            snippet.push_str(&self.pre_tag);
            self.write(&letters[span.clone()], &mut snippet);
            snippet.push_str(&self.post_tag);
            done = span.end;
        }
        self.write(&letters[done..window.end], &mut snippet);
        snippet
    }
}

/// The words of `text` that the query's terms and phrases match, in order. Those under NOT do not count.
fn hits(query: &Query, patterns: &[Pattern], tokenizer: &mut impl Tokenizer, text: &str) -> Vec<Hit> {
    let starts: Vec<_> = text.char_indices().map(|(start, _)| start).collect();
    let letter = |byte: usize| starts.partition_point(|start| *start < byte);
    let mut found = Vec::new();
    tokenizer.each(text, |token| {
        checkpoint();
        for (pattern, _) in patterns.iter().enumerate().filter(|(_, own)| own.accepts(&token)) {
            found.push((
                token.position,
                Hit { span: letter(token.span.start)..letter(token.end_with_marks()), pattern },
            ));
        }
    });
    let (mut alone, mut in_phrases) = (HashSet::new(), HashSet::new());
    let positions = |pattern: usize| {
        found.iter().filter(|(_, hit)| hit.pattern == pattern).map(|(position, _)| *position).collect()
    };
    let mut pending = vec![query];
    while let Some(query) = pending.pop() {
        match query {
            Query::Term(term) | Query::Wildcard(term) => alone.extend([term.pattern]),
            Query::Blend(blend) => alone.extend(blend.terms.iter().map(|term| term.pattern)),
            Query::Phrase(phrase) => {
                let patterns: HashSet<_> = phrase.terms().map(|term| term.pattern).collect();
                let members =
                    phrase::members(phrase, phrase.terms().map(|term| positions(term.pattern)).collect());
                let own =
                    found.iter().filter(|(at, hit)| members.contains(at) && patterns.contains(&hit.pattern));
                in_phrases.extend(own.map(|(at, hit)| (*at, hit.pattern)));
            }
            Query::Not(_) => {}
            _ => pending.extend(query.parts()),
        }
    }
    found.retain(|(at, hit)| alone.contains(&hit.pattern) || in_phrases.contains(&(*at, hit.pattern)));
    found.sort_by_key(|(_, hit)| (hit.span.start, hit.span.end));
    found.into_iter().map(|(_, hit)| hit).collect()
}

/// The first run of hits that fits and has the most different terms, and then the most hits.
fn best_run(hits: &[Hit], length: usize) -> Range<usize> {
    let (mut best, mut merit) = (0..0, (0, 0));
    let (mut counts, mut first) = (HashMap::<usize, usize>::new(), 0);
    for (last, hit) in hits.iter().enumerate() {
        *counts.entry(hit.pattern).or_default() += 1;
        while first < last && hit.span.end.saturating_sub(hits[first].span.start) > length {
            counts.entry(hits[first].pattern).and_modify(|count| *count -= 1);
            first += 1;
        }
        counts.retain(|_, count| *count > 0);
        if (counts.len(), last + 1 - first) > merit {
            merit = (counts.len(), last + 1 - first);
            best = hits[first].span.start..hit.span.end.min(hits[first].span.start + length);
        }
    }
    best
}

/// `run` with context on both sides, cut at spaces where there are any.
fn with_context(letters: &[char], run: Range<usize>, length: usize) -> Range<usize> {
    let end = (run.start.saturating_sub((length - run.len()) / 2) + length).min(letters.len());
    let start = end.saturating_sub(length);
    let is_edge = |at: &usize| {
        *at == 0 || *at == letters.len() || letters[at - 1].is_whitespace() != letters[*at].is_whitespace()
    };
    let start = (start..=run.start)
        .find(|at| is_edge(at) && (*at == 0 || !letters[*at].is_whitespace()))
        .unwrap_or(start);
    let ends_word =
        |at: &usize| is_edge(at) && (*at == letters.len() || *at > start && letters[*at].is_whitespace());
    start..(run.end..=end).rfind(ends_word).unwrap_or(end)
}

/// `query` has one field, with these `patterns`.
pub fn snippet(
    query: &Query,
    patterns: &[Pattern],
    tokenizer: &mut impl Tokenizer,
    text: &str,
    style: &Style,
) -> String {
    let (letters, hits): (Vec<_>, _) = (text.chars().collect(), hits(query, patterns, tokenizer, text));
    let window = with_context(&letters, best_run(&hits, style.max_length), style.max_length);
    style.render(&letters, window, &hits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Spaces, exact, fuzzy, placed};
    use crate::{Order, Term};

    fn shown(query: &Query, patterns: &[Pattern], text: &str, max_length: usize) -> String {
        let style = Style { pre_tag: "[".to_string(), post_tag: "]".to_string(), escape: true, max_length };
        snippet(query, patterns, &mut Spaces, text, &style)
    }

    #[test]
    fn a_phrase_is_marked_only_where_it_is_whole() {
        let phrase = crate::model::phrase(vec![(0, 0), (1, 1)], Order::Kept(0));
        let query = Query::Any(vec![phrase, Query::Term(Term { field: 0, pattern: 2 })]);
        let patterns = [placed("red"), placed("fox"), fuzzy("bär", 1)];
        assert_eq!(
            shown(&query, &patterns, "fox <red> red fox & bar red", 99),
            "fox &lt;red&gt; [red] [fox] &amp; [bar] red"
        );
    }

    #[test]
    fn a_short_snippet_has_the_most_different_terms_and_whole_words() {
        let query = Query::Any((0..2).map(|pattern| Query::Term(Term { field: 0, pattern })).collect());
        let text = "fox fox fox and a long way from there an owl met fox at last night";
        assert_eq!(shown(&query, &[exact("fox"), exact("owl")], text, 20), "an [owl] met [fox] at");
        assert_eq!(shown(&query, &[exact("cat"), exact("dog")], text, 9), "fox fox");
    }
}
