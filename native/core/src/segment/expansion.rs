//! The words of a segment that patterns stand for. Fuzzy terms share many, and each is listed once.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use lancet_search::Pattern;

use super::Segment;
use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;

/// What a search spends on each word of each fuzzy term: in its statistics, its slices and its scorer.
const PAIR_BYTES: usize = 80;
/// What it spends on each distinct word, beside its postings.
const TEXT_BYTES: usize = 128;

/// A fuzzy pattern's words, and their edits.
struct Near(Vec<(Box<str>, u8)>);

impl Weigh for Near {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        size_of::<(Box<str>, u8)>() * self.0.capacity()
            + self.0.iter().map(|(word, _)| word.len().next_multiple_of(8)).sum::<usize>()
    }
}

/// The indexes of a pattern and of a word that it stands for.
#[derive(Clone, Copy)]
pub struct Pair {
    pub pattern: u32,
    pub word: u32,
    pub edits: u8,
}

#[derive(Default)]
pub struct Expanded<'p> {
    pub words: Vec<Cow<'p, str>>,
    /// Those of one pattern stand together.
    pub pairs: Vec<Pair>,
    pub held: Reservation,
}

impl Segment<'_> {
    async fn near(&self, pattern: &Pattern) -> Result<Arc<Near>> {
        let walk = || async {
            let words = pattern.words_in(self.reader.dictionaries().await?).into_iter();
            Ok(Near(
                words.filter_map(|word| pattern.edits(&word).map(|edits| (word.into(), edits))).collect(),
            ))
        };
        runtime()?.cache.load(Key::of((self.covering.metadata.uuid, pattern)), self.metrics, walk).await
    }

    pub(super) async fn expand<'p>(
        &self,
        patterns: &'p [Pattern],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Expanded<'p>> {
        let Expanded { mut words, mut pairs, mut held } = Expanded::default();
        let mut numbers = HashMap::<Box<str>, u32>::new();
        for (number, pattern) in patterns.iter().enumerate() {
            if !wanted(number) || pattern.is_wildcard() {
                continue;
            }
            if pattern.is_listed() {
                for form in pattern.forms() {
                    pairs.push(Pair { pattern: number as u32, word: words.len() as u32, edits: 0 });
                    words.push(form.into());
                }
                continue;
            }
            tokio::task::consume_budget().await;
            for (text, edits) in &Box::pin(self.near(pattern)).await?.0 {
                let word = numbers.get(text).copied().unwrap_or_else(|| {
                    words.push(text.to_string().into());
                    *numbers.entry(text.clone()).or_insert(words.len() as u32 - 1)
                });
                pairs.push(Pair { pattern: number as u32, word, edits: *edits });
            }
            let bytes = PAIR_BYTES * pairs.len() + TEXT_BYTES * words.len();
            held.grow_to(bytes, "the words that fuzzy terms stand for")?;
        }
        Ok(Expanded { words, pairs, held })
    }
}
