//! Top-k and counts over many windows of rows, where bounds, bitsets and rare-word paths take over.

use lancet_core::TableSearch;
use lancet_core::proto::search::Kind;
use lancet_core::proto::{Search, TableRef};
use rand::prelude::*;

use crate::histories::{USUAL, plain};
use crate::model::{Call, Condition};
use crate::table::{Row, Table, search};

const ROWS_PER_FRAGMENT: u64 = 9_000;

/// From words in most rows to words in a handful.
fn word(rng: &mut StdRng) -> String {
    format!("w{}", 400_f64.powf(rng.random::<f64>().powi(2)) as u32)
}

fn text(rng: &mut StdRng, most: usize) -> String {
    (0..rng.random_range(1..=most)).map(|_| word(rng)).collect::<Vec<_>>().join(" ")
}

#[test]
fn pruned_answers_are_those_of_the_model() {
    let rng = &mut StdRng::seed_from_u64(7);
    let mut rows: Vec<_> = (0..22_000).map(|id| Row { id, body: Some(text(rng, 6)), title: None }).collect();
    let table = Table::create(&rows[..18_000], ROWS_PER_FRAGMENT as usize, false);
    table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (with_position = true, num_segments = 1)");
    table.append(&rows[18_000..]);
    table.delete("id % 11 = 0");
    rows.retain(|row| row.id % 11 != 0);
    let open =
        TableSearch::open(TableRef { uri: table.uri.clone(), ..TableRef::default() }, &["body"]).unwrap();
    for round in 0..18 {
        let (all, slop) = [(false, None), (true, None), (true, Some(1))][round % 3];
        let text = format!("{} w{}", text(rng, if all { 1 } else { 4 }), [2, 9, 120][round / 3 % 3]);
        let asked = match slop {
            Some(slop) => Search { slop: slop as i64, ..search(Kind::Phrase, &[], &text, "") },
            None => search(Kind::Match, &[], &text, if all { "operator=AND" } else { "" }),
        };
        let call = Call { slop, all, ..plain(text, USUAL) };
        let mut expected = Condition::Call(call.clone()).answer(&rows);
        assert_eq!(open.count(asked.clone()).unwrap(), expected.len() as u64, "{call:?}");
        expected.sort_by(|one, other| (other.1 as f32).total_cmp(&(one.1 as f32)).then(one.0.cmp(&other.0)));
        for k in [1, 10, 300] {
            let id = |address: u64| ((address >> 32) * ROWS_PER_FRAGMENT + (address & 0xffff_ffff)) as i32;
            let found: Vec<_> =
                open.top(asked.clone(), k).unwrap().iter().map(|(_, address)| id(*address)).collect();
            assert_eq!(
                found,
                expected.iter().take(k).map(|(id, _)| *id).collect::<Vec<_>>(),
                "{k} of {call:?}"
            );
        }
    }
}

#[test]
fn intersections_of_common_and_rare_words_are_counted_exactly() {
    let rng = &mut StdRng::seed_from_u64(8);
    let rows: Vec<_> = (0..22_000).map(|id| Row { id, body: Some(text(rng, 12)), title: None }).collect();
    let table = Table::create(&rows[..18_000], ROWS_PER_FRAGMENT as usize, false);
    table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (num_segments = 1)");
    table.append(&rows[18_000..]);
    // A clean segment is counted as a whole, and any other a fragment at a time.
    check_intersections(&table, rows.iter());
    table.delete("id % 3 = 0 AND id >= 9000 AND id < 18000");
    check_intersections(
        &table,
        rows.iter().filter(|row| row.id % 3 != 0 || !(9_000..18_000).contains(&row.id)),
    );
}

fn check_intersections<'a>(table: &Table, live: impl Iterator<Item = &'a Row>) {
    let texts: Vec<Vec<_>> = live.map(|row| row.body.as_ref().unwrap().split(' ').collect()).collect();
    let open =
        TableSearch::open(TableRef { uri: table.uri.clone(), ..TableRef::default() }, &["body"]).unwrap();
    let rare = (40..52).map(|rank| format!("w{rank} w{}", rank + 1));
    let mixed = ["w1", "w1 w2", "w1 w1", "w1 w2 w3 w4", "w1 w60", "w2 w45 w47", "w1 absent", "w300 w41"];
    let mut found = 0;
    for query in rare.chain(mixed.map(String::from)) {
        let expected = texts.iter().filter(|text| query.split(' ').all(|word| text.contains(&word))).count();
        let count = open.count(search(Kind::Match, &[], &query, "operator=AND")).unwrap();
        assert_eq!(count, expected as u64, "{query}");
        found += usize::from(count > 0);
    }
    assert!(found > 12);
}
