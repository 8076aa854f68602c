//! The rows of a segment that a wildcard finds. It may stand for most words, so none of them is kept.

use std::sync::Arc;

use lancet_search::Pattern;
use lancet_search::postings::RowSet;

use super::Segment;
use crate::Result;
use crate::base::cache::{Key, Weigh};
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;
use crate::table::indexes::List;

/// For each fragment that has any, ascending.
pub struct Marked(Vec<(u32, Arc<RowSet>)>);

impl Weigh for Marked {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, rows)| 64 + rows.bytes()).sum()
    }
}

impl Marked {
    pub fn get(&self, fragment: u32) -> Option<&Arc<RowSet>> {
        Some(&self.0[self.0.binary_search_by_key(&fragment, |(id, _)| *id).ok()?].1)
    }
}

impl Segment<'_> {
    pub(super) async fn marked(&self, pattern: &Pattern) -> Result<Arc<Marked>> {
        let find = || async {
            let layout = &self.rows().await?.layout;
            let rows: usize = layout.lengths.values().map(|lengths| lengths.rows().len()).sum();
            let _held = Reservation::new(rows / 4, "the rows that a wildcard finds")?;
            if pattern.matches_any_word() {
                let all = layout
                    .lengths
                    .iter()
                    .map(|(id, lengths)| (*id, Arc::new(lengths.with_tokens().clone().into())));
                return Ok(Marked(all.collect()));
            }
            let mut documents = layout.no_documents();
            let mark = |partition: usize, list: &List| {
                let marked = documents.get_mut(partition).and_then(|documents| list.mark(documents));
                marked.ok_or_else(|| self.damaged())
            };
            self.reader.each_list(pattern, mark).await?;
            Ok(Marked(
                layout
                    .rows_of(&documents)
                    .into_iter()
                    .map(|(id, rows)| (id, Arc::new(rows.into())))
                    .collect(),
            ))
        };
        runtime()?.cache.load(Key::of((self.covering.key, pattern)), self.metrics, find).await
    }
}
