//! Reads, tokenises and caches the rows that no segment covers.

use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::TryStreamExt;
use lancet_search::postings::{Chunk, Inverter, Lengths, Words};
use roaring::RoaringBitmap;

use super::calls::Corpus;
use crate::Result;
use crate::analysis::{Analyser, document};
use crate::base::cache::{Key, Weigh};
use crate::base::cancel::blocking;
use crate::base::error::required;
use crate::base::memory::Reservation;
use crate::base::runtime::runtime;
use crate::proto::Slice;
use crate::table::{Column, Fetcher};

const WHAT: &str = "the words of rows that no index covers";

struct Tokenised {
    chunks: Vec<Chunk>,
    lengths: Arc<Lengths>,
}

/// What one query found. It is small, so it outlives tokens that do not fit the cache, and the
/// second step of a ranked search does not tokenise again.
struct Found {
    words: Words,
    bytes: usize,
}

fn tokenise(mut analyser: &Analyser, texts: &ArrayRef, addresses: &[u64]) -> Chunk {
    let mut chunk = Chunk::default();
    for (row, address) in addresses.iter().enumerate() {
        if let Some(text) = document(texts, row) {
            chunk.push(*address as u32, &text, &mut analyser);
        }
    }
    chunk
}

impl Weigh for Tokenised {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::bytes).sum::<usize>() + self.lengths.bytes()
    }
}

impl Weigh for Found {
    const OUTLIVES_TABLES: bool = true;

    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Found {
    fn of(inverter: Inverter, lengths: Arc<Lengths>, mut held: Reservation) -> Result<Self> {
        let words = inverter.finish(lengths, |bytes| held.grow_to(bytes, WHAT))?;
        Ok(Self { words, bytes: held.bytes() as usize })
    }
}

pub async fn words(fetcher: &Fetcher, column: &Column, corpus: &Corpus, slice: Slice) -> Result<Words> {
    let cache = &runtime()?.cache;
    let text = Key::of((
        fetcher.snapshot.rows_key(slice.fragment)?,
        slice.start,
        slice.end,
        column.id,
        &corpus.analyser.settings,
    ));
    let find = || async {
        let (mut inverter, mut held) = (Inverter::new(&corpus.patterns), Reservation::default());
        if let Some(tokenised) = cache.get::<Tokenised>(text) {
            fetcher.metrics.cache_hits.add(1);
            tokenised.chunks.iter().try_for_each(|chunk| held.grow_to(inverter.add(chunk), WHAT))?;
            return Found::of(inverter, tokenised.lengths.clone(), held);
        }
        let mut rows = RoaringBitmap::new();
        rows.insert_range(slice.start..slice.end);
        let mut batches =
            fetcher.fetch(std::slice::from_ref(&column.root), vec![(slice.fragment, rows)]).await?;
        let mut lengths = vec![0; (slice.end - slice.start) as usize];
        // The chunks are kept for later queries only while there is room for them.
        let mut kept = Some((Vec::new(), Reservation::default()));
        while let Some(batch) = batches.try_next().await? {
            fetcher.metrics.uncovered_rows_scanned.add(batch.addresses.len() as u64);
            let (analyser, texts) = (corpus.analyser.clone(), column.values(&batch.columns[0])?);
            let chunk = blocking(move || tokenise(&analyser, &texts, &batch.addresses)).await?;
            for (row, length) in chunk.rows() {
                *required(lengths.get_mut((row - slice.start) as usize))? = *length;
            }
            held.grow_to(inverter.add(&chunk), WHAT)?;
            kept = kept.and_then(|(mut chunks, mut held)| {
                let fits = held.bytes() + chunk.bytes() as u64 <= cache.capacity / 4
                    && held.grow(chunk.bytes(), WHAT).is_ok();
                chunks.push(chunk);
                fits.then_some((chunks, held))
            });
        }
        let lengths = Arc::new(Lengths::new(slice.start, &lengths));
        if let Some(chunks) = kept.map(|(chunks, _)| chunks) {
            cache.put(text, Arc::new(Tokenised { chunks, lengths: lengths.clone() }));
        }
        Found::of(inverter, lengths, held)
    };
    Ok(cache.load(Key::of((text, &corpus.patterns)), &fetcher.metrics, find).await?.words.clone())
}
