//! Lancet's full-text builder against Lance's: the same options must give the same files' contents.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{AsArray, RecordBatch};
use fst::Streamer;
use lance::Dataset;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::IndexStore;
use lance_index::scalar::inverted::InvertedIndexParams;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::IndexMetadata;
use rand::prelude::*;

use crate::table::{Row, Table, wait};

const PIECES: [&str; 26] = [
    "Running",
    "runs",
    "the",
    "The",
    "wills",
    "x86_64",
    "HTTPServer2",
    "3.14",
    "can't",
    "a-b",
    "café",
    "CAFÉ",
    "e\u{301}",
    "“quoted”",
    "東京都に住む",
    "ภาษาไทย",
    "\u{93f}हिन्दी",
    "İstanbul",
    "straße",
    "🙂",
    "\u{200d}",
    "ﬁn",
    "der",
    "\0",
    "==",
    "0123456789abcdef0123456789abcdef01234567",
];

/// Its first rows are long, so that some frequencies and lengths are.
fn rows(count: i32) -> Vec<Row> {
    let rng = &mut StdRng::seed_from_u64(5);
    let mut text = |id: i32| {
        let mut text = String::new();
        for _ in 0..rng.random_range(0..if id < 4 { 3000 } else { 9 }) {
            match rng.random_range(0..3) {
                0 => text += PIECES.choose(rng).unwrap(),
                1 => text += "often",
                _ => text += &format!("w{}", 3000_f64.powf(rng.random()) as u32),
            }
            text += [" ", " ", " ", "", "\n", ", "].choose(rng).unwrap();
        }
        (id % 50 != 7).then_some(text)
    };
    (0..count).map(|id| Row { id, body: text(id), title: None }).collect()
}

fn read(dataset: &Dataset, segment: &IndexMetadata, name: &str) -> (HashMap<String, String>, RecordBatch) {
    wait(async {
        let file =
            LanceIndexStore::from_dataset_for_existing(dataset, segment).await?.open_index_file(name).await?;
        Ok((file.schema().metadata.clone(), file.read_range(0..file.num_rows(), None).await?))
    })
}

/// Each word's row of postings.
fn lists(dataset: &Dataset, segment: &IndexMetadata) -> BTreeMap<Vec<u8>, RecordBatch> {
    let (tokens, postings) =
        (read(dataset, segment, "part_0_tokens.lance").1, read(dataset, segment, "part_0_invert.lance").1);
    let dictionary = fst::Map::new(tokens.column(0).as_binary::<i64>().value(0)).unwrap();
    let (mut words, mut lists) = (dictionary.stream(), BTreeMap::new());
    while let Some((word, row)) = words.next() {
        lists.insert(word.to_vec(), postings.slice(row as usize, 1));
    }
    assert_eq!(lists.len(), postings.num_rows());
    lists
}

fn check(table: &Table, options: &str) {
    table.sql(&format!("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (num_segments = 1, {options})"));
    let mut dataset = table.dataset();
    let ours = wait(dataset.load_indices())[0].clone();
    assert!(ours.files.iter().flatten().any(|file| file.path.starts_with("lancet_")), "{options}");
    let params: InvertedIndexParams =
        serde_json::from_str(&read(&dataset, &ours, "metadata.lance").0["params"]).unwrap();
    let params = params.num_workers(1);
    let mut builder =
        dataset.create_index_builder(&["body"], IndexType::Inverted, &params).name("theirs".into());
    let theirs = wait(builder.execute_uncommitted());
    let record = |own: &IndexMetadata| {
        (own.fields.clone(), own.index_details.clone(), own.index_version, own.fragment_bitmap.clone())
    };
    assert_eq!(record(&ours), record(&theirs), "{options}");
    let both = |name: &str| [&ours, &theirs].map(|segment| read(&dataset, segment, name));
    for [own, other] in ["metadata.lance", "part_0_docs.lance"].map(both) {
        assert_eq!((own.0, own.1.columns()), (other.0, other.1.columns()), "{options}");
    }
    let [own, other] = both("part_0_tokens.lance");
    assert_eq!(own.1.columns()[1..], other.1.columns()[1..], "{options}");
    let [own, other] = both("part_0_invert.lance");
    assert_eq!(own.0, other.0, "{options}");
    let (own, other) = (lists(&dataset, &ours), lists(&dataset, &theirs));
    assert!(own.keys().eq(other.keys()), "{options}");
    for (word, list) in &own {
        assert_eq!(list, &other[word], "{} with {options}", String::from_utf8_lossy(word));
    }
}

#[test]
fn long_lists_are_the_ones_that_lance_writes() {
    for stable in [false, true] {
        let table = Table::create(&rows(9000), 4000, stable);
        table.delete("id % 97 = 11");
        check(&table, &format!("with_position = {}", !stable));
    }
}

#[test]
fn every_analyser_gives_the_terms_and_positions_of_lances() {
    let table = Table::create(&rows(700), 1000, false);
    for options in [
        "defaults = 'lance'",
        "defaults = 'lance', base_tokenizer = 'icu/split'",
        "base_tokenizer = 'icu'",
        "base_tokenizer = 'whitespace', lower_case = false, ascii_folding = false",
        "base_tokenizer = 'raw', max_token_length = 'none'",
        "language = 'German', remove_stop_words = true",
    ] {
        check(&table, &format!("with_position = true, {options}"));
    }
    check(&table, "base_tokenizer = 'ngram', min_ngram_length = 2");
}
