//! A word's postings in a segment, still packed, and arranged by fragment.

use std::borrow::Cow;
use std::sync::Arc;

use lancet_search::postings::Postings;
use lancet_search::stored::Placer;

use super::{Segment, WORDS_AT_A_TIME};
use crate::base::cache::{Key, Weigh};
use crate::base::cancel::checkpoint;
use crate::base::error::Kind;
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;
use crate::table::indexes::List;
use crate::{Error, Result};

/// For each fragment that has the word, ascending.
pub struct ByFragment(Vec<(u32, Arc<Postings>)>);

impl Weigh for ByFragment {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, postings)| postings.bytes()).sum()
    }
}

impl ByFragment {
    pub fn get(&self, fragment: u32) -> Option<&Arc<Postings>> {
        Some(&self.0[self.0.binary_search_by_key(&fragment, |(id, _)| *id).ok()?].1)
    }
}

impl Segment<'_> {
    pub(super) async fn postings(
        &self,
        words: &[Cow<'_, str>],
        with_positions: bool,
    ) -> Result<Vec<Arc<ByFragment>>> {
        let mut postings = Vec::with_capacity(words.len());
        for words in words.chunks(WORDS_AT_A_TIME) {
            let keys: Vec<_> =
                words.iter().map(|word| Key::of((self.covering.key, word, with_positions))).collect();
            let read = |missing: Vec<usize>| {
                self.read(missing.iter().map(|index| &*words[*index]).collect(), with_positions)
            };
            postings.extend(runtime()?.cache.load_all(&keys, self.metrics, read).await?);
        }
        Ok(postings)
    }

    async fn read(&self, words: Vec<&str>, with_positions: bool) -> Result<Vec<ByFragment>> {
        const WHAT: &str = "the postings of a search's words";
        let (rows, mut lists) = futures::try_join!(self.rows(), self.reader.lists(&words, with_positions))?;
        let (mut placed, mut held, mut bytes) = (Vec::with_capacity(words.len()), Reservation::default(), 0);
        let mut placer = Placer::new(&rows.layout);
        for word in 0..words.len() {
            checkpoint();
            tokio::task::consume_budget().await;
            let own: Vec<_> = lists.iter_mut().map(|lists| lists.by_word[word].take()).collect();
            held.grow_to(bytes + own.iter().flatten().map(List::documents).sum::<usize>(), WHAT)?;
            for (partition, list) in own.iter().enumerate() {
                list.iter()
                    .try_for_each(|list| list.place(partition, &mut placer))
                    .ok_or_else(|| self.damaged())?;
            }
            let postings = ByFragment(placer.finish());
            bytes += postings.bytes();
            placed.push(postings);
        }
        held.grow_to(bytes, WHAT).map(|()| placed)
    }

    pub(super) fn damaged(&self) -> Error {
        let folder = format!("_indices/{}", self.covering.metadata.uuid);
        Error::new(
            Kind::Storage,
            format!("the postings in {folder} are damaged; build the index again with CREATE INDEX"),
        )
    }
}
