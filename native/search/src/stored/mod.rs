//! Postings as Lance stores them, in its full-text format 2: by partition and document, not by fragment and row.
//!
//! A word's list is a run of blocks. Each starts with its greatest score. A full one goes on with its first
//! document, the packed gaps and the packed frequencies, and the last with varints of gaps and of frequencies.

mod encode;
mod place;
mod runs;

pub use self::encode::{Columns, Encoder, Items};
pub use self::place::{Layout, Placer, StoredList};
pub use self::runs::{Merge, Run};
use crate::postings::K1;

/// What a partition's stored scores assume.
#[derive(Debug, Clone, Copy)]
pub struct Scoring {
    pub documents: u32,
    pub tokens: u64,
}

/// In single precision and in Lance's order, so that the scores are the ones that it would store.
impl Scoring {
    fn average_length(self) -> f32 {
        self.tokens as f32 / self.documents as f32
    }

    /// A word's score for a saturation of one.
    fn weight(self, with_word: u32) -> f32 {
        let with_word = with_word as f32;
        ((self.documents as f32 - with_word + 0.5) / (with_word + 0.5) + 1.0).ln() * (K1 as f32 + 1.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;
    use crate::model::word;
    use crate::postings::{Cursor, Lengths, phrase};
    use crate::spelling::Terms;

    /// A document's fragment and row.
    type Place = fn(u32) -> Option<(u32, u32)>;
    type Occurrences = BTreeMap<String, BTreeMap<usize, Vec<u32>>>;

    /// Inverts random documents in runs of so many.
    fn partition(documents: usize, per_run: usize) -> (Occurrences, Vec<u32>, Vec<(String, u32, Columns)>) {
        let rng = &mut StdRng::seed_from_u64(12);
        let (mut expected, mut lengths, mut runs) = (Occurrences::new(), Vec::new(), Vec::new());
        for first in (0..documents).step_by(per_run) {
            let (mut run, mut terms, mut bytes) = (Run::new(true), Terms::default(), Vec::new());
            for document in first..documents.min(first + per_run) {
                lengths.push(rng.random_range(1..30));
                for position in (0..lengths[document]).map(|nth| nth * 9) {
                    let word = word(rng);
                    run.add(terms.number(&word), document as u32, position);
                    expected.entry(word).or_default().entry(document).or_default().push(position);
                }
            }
            run.write(&terms, &mut bytes).unwrap();
            runs.push(std::io::Cursor::new(bytes));
        }
        let (mut merge, mut encoder) = (Merge::new(runs).unwrap(), Encoder::new(lengths.clone(), true));
        let mut lists = Vec::new();
        while let Some(word) = merge.next_word(&mut encoder).unwrap() {
            let columns = encoder.take();
            lists.push((String::from_utf8(word).unwrap(), columns.documents[0], columns));
        }
        (expected, lengths, lists)
    }

    #[test]
    fn the_size_of_runs_changes_no_byte() {
        assert_eq!(partition(3000, 3000).2, partition(3000, 70).2);
    }

    #[test]
    fn lists_come_back_by_row_whatever_the_layout() {
        let (expected, lengths, lists) = partition(3000, 1100);
        assert!(lists.iter().map(|(word, ..)| word).eq(expected.keys()));
        let scoring =
            Scoring { documents: 3000, tokens: lengths.iter().map(|length| u64::from(*length)).sum() };
        let layouts: [Place; 4] = [
            |document| Some((7, document)),
            |document| Some((document / 1000, document % 1000 + document % 1000 / 400)),
            |document| (document % 3 > 0).then_some((document / 1500, document)),
            |document| Some((document % 2, 3000 - document)),
        ];
        for (place, scoring) in layouts.into_iter().flat_map(|place| [(place, None), (place, Some(scoring))])
        {
            let (mut layout, mut by_fragment) = (Layout::default(), BTreeMap::new());
            layout.add_partition();
            for (document, (fragment, row)) in
                (0..3000).filter_map(|document| Some((document, place(document)?)))
            {
                layout.add(document, fragment, row);
                by_fragment.entry(fragment).or_insert(vec![0; 3001])[row as usize] =
                    lengths[document as usize];
            }
            layout.finish(by_fragment.iter().map(|(id, lengths)| (*id, Lengths::new(0, lengths))).collect());
            let mut placer = Placer::new(&layout);
            for (word, documents, columns) in &lists {
                let positions = Some((&columns.positions.bytes[..], &columns.position_starts[..]));
                let list =
                    StoredList { documents: *documents, blocks: &columns.blocks.bytes, positions, scoring };
                let cut_short = StoredList { blocks: &list.blocks[..list.blocks.len() - 1], ..list };
                assert_eq!(Placer::new(&layout).add(0, cut_short), None);
                placer.add(0, list).unwrap();
                let placed: BTreeMap<_, _> = placer.finish().into_iter().collect();
                let rows =
                    expected[word].iter().filter_map(|(document, own)| Some((place(*document as u32)?, own)));
                assert_eq!(
                    placed.values().map(|postings| postings.count).sum::<usize>(),
                    rows.clone().count()
                );
                let mut marked = layout.no_documents();
                list.each_document(|document| marked[0].grow_and_insert(document as usize)).unwrap();
                let marked = layout.rows_of(&marked).into_iter();
                let marked = marked.flat_map(|(id, rows)| rows.into_ones().map(move |row| (id, row as u32)));
                let wanted: std::collections::BTreeSet<_> = rows.clone().map(|(place, _)| place).collect();
                assert!(marked.eq(wanted), "{word}");
                for ((fragment, row), positions) in rows {
                    let (postings, lengths) = (&placed[&fragment], &layout.lengths[&fragment]);
                    let found: Vec<_> = phrase::positions(Cursor::new(postings).gaps(row)).collect();
                    assert_eq!(&found, positions, "{word} in {row}");
                    let own = crate::Bm25::DEFAULT.saturation(
                        positions.len() as f64,
                        lengths.get(row).into(),
                        lengths.average,
                    ) as f32;
                    assert!(own <= postings.blocks[postings.seek(0, row)].impact.saturation() + 1e-6);
                }
            }
        }
    }
}
