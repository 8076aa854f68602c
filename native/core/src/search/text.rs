//! Postings for rows that no segment covers, made from their text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::analyser::{Analyser, document};
use super::pattern::Pattern;
use super::postings::{Lengths, Postings, Word, Words};
use super::query::Corpus;
use crate::Result;
use crate::cache::{Key, Weigh};
use crate::error::required;
use crate::proto::Slice;
use crate::runtime::runtime;
use crate::scan::Fetcher;
use crate::table::Column;

/// A batch of rows, tokenised. It serves any later query without the analyser.
struct Chunk {
    vocabulary: HashMap<Arc<str>, u32>,
    /// Each row's offset and number of tokens.
    rows: Vec<(u32, u32)>,
    words: Vec<u32>,
    positions: Vec<u32>,
}

struct Tokenised {
    chunks: Vec<Chunk>,
    lengths: Arc<Lengths>,
}

/// What one query found. It is small, so it outlives tokens that do not fit the cache, and the
/// second step of a ranked search does not tokenise again.
struct Found(Words);

impl Chunk {
    fn new(analyser: &Analyser, texts: &ArrayRef, addresses: &[u64]) -> Self {
        let mut chunk =
            Self { vocabulary: HashMap::new(), rows: Vec::new(), words: Vec::new(), positions: Vec::new() };
        let mut tokenizer = analyser.tokenizer();
        for (row, address) in addresses.iter().enumerate() {
            let Some(text) = document(texts, row) else { continue };
            let before = chunk.words.len();
            tokenizer.each(&text, |token| {
                let next = chunk.vocabulary.len() as u32;
                let known = chunk.vocabulary.get(token.text.as_str()).copied();
                chunk.words.push(
                    known.unwrap_or_else(|| {
                        *chunk.vocabulary.entry(token.text.as_str().into()).or_insert(next)
                    }),
                );
                chunk.positions.push(token.position as u32);
            });
            chunk.rows.push((*address as u32, (chunk.words.len() - before) as u32));
        }
        chunk
    }

    fn bytes(&self) -> usize {
        48 * self.vocabulary.len() + 8 * (self.rows.len() + self.words.capacity())
    }
}

impl Weigh for Tokenised {
    fn bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::bytes).sum::<usize>() + 4 * self.lengths.rows().len()
    }
}

impl Weigh for Found {
    fn bytes(&self) -> usize {
        let postings: usize = self.0.by_pattern.iter().flatten().map(|word| word.postings.bytes()).sum();
        postings + 4 * self.0.lengths.rows().len()
    }
}

/// Gathers the postings of the wanted words, chunk by chunk.
struct Collector<'a> {
    patterns: &'a [Pattern],
    with_positions: bool,
    numbers: HashMap<Arc<str>, usize>,
    postings: Vec<Postings>,
}

impl Collector<'_> {
    fn add(&mut self, chunk: &Chunk) {
        const UNWANTED: u32 = u32::MAX;
        let mut wanted = vec![UNWANTED; chunk.vocabulary.len()];
        let mut want = |(word, id): (&Arc<str>, &u32)| {
            wanted[*id as usize] = *self.numbers.entry(word.clone()).or_insert_with(|| {
                self.postings.push(Postings::default());
                self.postings.len() - 1
            }) as u32;
        };
        for pattern in self.patterns {
            match pattern.distance {
                0 => chunk.vocabulary.get_key_value(pattern.text.as_str()).into_iter().for_each(&mut want),
                _ => chunk
                    .vocabulary
                    .iter()
                    .filter(|(word, _)| pattern.edits(word).is_some())
                    .for_each(&mut want),
            }
        }
        let mut rows = chunk.rows.iter();
        let (mut row, mut row_end) = (0, 0);
        for (index, id) in chunk.words.iter().enumerate().filter(|(_, id)| wanted[**id as usize] != UNWANTED)
        {
            while index >= row_end
                && let Some((next, length)) = rows.next()
            {
                (row, row_end) = (*next, row_end + *length as usize);
            }
            self.postings[wanted[*id as usize] as usize]
                .push_occurrence(row, self.with_positions.then(|| chunk.positions[index]));
        }
    }

    fn finish(self, lengths: Arc<Lengths>) -> Words {
        let postings: Vec<_> = self.postings.into_iter().map(|postings| postings.finish(&lengths)).collect();
        let words_of = |pattern: &Pattern| {
            let word = |(text, number): (&Arc<str>, &usize)| {
                Some(Word {
                    text: text.clone(),
                    edits: pattern.edits(text)?,
                    postings: postings[*number].clone(),
                })
            };
            match pattern.distance {
                0 => self.numbers.get_key_value(pattern.text.as_str()).and_then(word).into_iter().collect(),
                _ => self.numbers.iter().filter_map(word).collect(),
            }
        };
        Words { by_pattern: self.patterns.iter().map(words_of).collect(), lengths, has_positions: true }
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
        let with_positions = corpus.patterns.iter().any(|pattern| pattern.needs_positions);
        let mut collector = Collector {
            patterns: &corpus.patterns,
            with_positions,
            numbers: HashMap::new(),
            postings: Vec::new(),
        };
        if let Some(tokenised) = cache.get::<Tokenised>(text).await {
            fetcher.metrics.cache_hits.add(1);
            tokenised.chunks.iter().for_each(|chunk| collector.add(chunk));
            return Ok(Found(collector.finish(tokenised.lengths.clone())));
        }
        let mut rows = RoaringBitmap::new();
        rows.insert_range(slice.start..slice.end);
        let mut batches =
            fetcher.fetch(std::slice::from_ref(&column.root), vec![(slice.fragment, rows)]).await?;
        let mut lengths = vec![0; (slice.end - slice.start) as usize];
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        let room = cache.capacity as usize / 4;
        while let Some(batch) = batches.try_next().await? {
            fetcher.metrics.uncovered_rows_scanned.add(batch.addresses.len() as u64);
            let (analyser, texts) = (corpus.analyser.clone(), column.values(&batch.columns[0])?);
            let chunk =
                tokio::task::spawn_blocking(move || Chunk::new(&analyser, &texts, &batch.addresses)).await?;
            for (row, length) in &chunk.rows {
                *required(lengths.get_mut((row - slice.start) as usize))? = *length;
            }
            collector.add(&chunk);
            bytes += chunk.bytes();
            chunks.push(chunk);
            if bytes > room {
                chunks.clear();
            }
        }
        let lengths = Arc::new(Lengths::new(slice.start, lengths));
        if bytes <= room {
            cache.put(text, Arc::new(Tokenised { chunks, lengths: lengths.clone() })).await;
        }
        Ok(Found(collector.finish(lengths)))
    };
    let found = cache.load(Key::of((text, &corpus.patterns)), &fetcher.metrics, find).await?;
    Ok(Words {
        lengths: found.0.lengths.clone(),
        by_pattern: found.0.by_pattern.clone(),
        has_positions: true,
    })
}
