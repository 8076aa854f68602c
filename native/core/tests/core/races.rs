//! A rival commits during an index build: once before the commit, and once inside its window.

use lancet_core::Result;
use lancet_core::proto::{Rows, Value};

use crate::engine::{Engine, commit_window_passed, in_commit_window};
use crate::table::{Table, rows, wait};

const REFRESH: &str = "ALTER TABLE t REFRESH INDEX i WITH (num_segments = 1)";
const CREATE: &str = "ALTER TABLE t CREATE INDEX i USING fts (body) WITH (num_segments = 1)";

/// Ten covered rows in one fragment, and uncovered fragments of two, two and ten rows.
fn partly_indexed(stable: bool) -> Table {
    let table = Table::create(&rows(0..10, "old"), 100, stable);
    table.sql(CREATE);
    for ids in [10..12, 12..14, 14..24] {
        table.append(&rows(ids, "old"));
    }
    table
}

fn race(statement: &str, rival: fn(&Table), check: impl Fn(&Table, Result<Rows>)) {
    for (stable, in_window) in [(false, false), (false, true), (true, false), (true, true)] {
        let table = partly_indexed(stable);
        let (same, mut engine) = (table.clone(), Engine::default());
        if in_window {
            in_commit_window(&table.uri, move || rival(&same));
        } else {
            engine.after_tasks = Some(Box::new(move || rival(&same)));
        }
        let outcome = table.sql_on(&mut engine, statement);
        assert!(commit_window_passed(&table.uri) && engine.after_tasks.is_none());
        check(&table, outcome);
    }
}

fn number(number: u64) -> Value {
    number.into()
}

fn covered_rows(table: &Table) -> Value {
    table.sql("SHOW INDEXES IN t")[0][4].clone()
}

/// Lancet is right at once, and after a refresh plain Lance is too.
fn assert_finds(table: &Table, old: impl IntoIterator<Item = i32>, new: impl IntoIterator<Item = i32>) {
    let expected = (Vec::from_iter(old), Vec::from_iter(new));
    assert_eq!((table.finds("old"), table.finds("new")), expected);
    table.sql(REFRESH);
    assert_eq!(table.sql("SHOW INDEXES IN t")[0][7], 100.0.into());
    assert_eq!((table.finds("old"), table.finds("new")), expected);
    assert_eq!((table.lance_finds("old"), table.lance_finds("new")), expected);
}

fn assert_reports(outcome: Result<Rows>, fragments: u64, warns: bool) {
    let outcome = outcome.unwrap();
    assert_eq!((&outcome.rows[0].values[0], !outcome.warnings.is_empty()), (&number(fragments), warns));
}

fn assert_fails(outcome: Result<Rows>, words: &str) {
    let message = outcome.unwrap_err().message;
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_dropped_index_stays_dropped() {
    for statement in [REFRESH, CREATE] {
        race(
            statement,
            |table| drop(table.sql("ALTER TABLE t DROP INDEX i")),
            |table, outcome| {
                assert_fails(outcome, "was dropped");
                assert!(table.sql("SHOW INDEXES IN t").is_empty());
            },
        );
    }
}

#[test]
fn a_column_does_not_get_two_analysers() {
    let unstemmed = |table: &Table| {
        table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (stem = false)");
    };
    race("ALTER TABLE t CREATE INDEX j USING fts (body)", unstemmed, |table, outcome| {
        assert_fails(outcome, "with another analyser");
        assert_eq!(table.sql("SHOW INDEXES IN t").len(), 1);
    });
}

#[test]
fn a_recreated_index_is_not_mixed_with_the_old_build() {
    let dropped_first = |table: &Table| {
        table.sql("ALTER TABLE t DROP INDEX i");
        table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (train = false)");
    };
    let replaced = |table: &Table| {
        drop(table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (train = false, stem = false)"))
    };
    for rival in [dropped_first as fn(&Table), replaced] {
        race(REFRESH, rival, |table, outcome| {
            assert_fails(outcome, "created anew");
            assert_eq!(covered_rows(table), number(0));
        });
    }
}

#[test]
fn compacted_fragments_are_left_out() {
    for rival in [(|table| table.compact(4, false)) as fn(&Table), |table| table.compact(4, true)] {
        race(REFRESH, rival, |table, outcome| {
            assert_reports(outcome, 1, true);
            assert_eq!(covered_rows(table), number(20));
            assert_finds(table, 0..24, []);
        });
    }
}

#[test]
fn a_build_that_would_cover_nothing_fails() {
    race(
        REFRESH,
        |table| table.compact(1000, false),
        |table, outcome| {
            assert_fails(outcome, "nothing was committed");
            assert_finds(table, 0..24, []);
        },
    );
}

#[test]
fn a_column_rewritten_in_place_is_left_out() {
    fn rewrite<const AS_MERGE: bool>(table: &Table) {
        table.rewrite_in_place(&rows(10..11, "new"), |position| position == 1, AS_MERGE);
        table.append(&rows(24..25, "new"));
    }
    for (statement, fragments, rival) in [
        (REFRESH, 2, rewrite::<false> as fn(&Table)),
        (REFRESH, 2, rewrite::<true>),
        (CREATE, 3, rewrite::<true>),
    ] {
        race(statement, rival, |table, outcome| {
            assert_reports(outcome, fragments, true);
            assert_eq!(covered_rows(table), number(22));
            assert_finds(table, (0..24).filter(|id| *id != 10), [10, 24]);
        });
    }
}

#[test]
fn updates_and_deletes_cost_no_coverage() {
    let rival = |table: &Table| {
        table.update("id = 15", "body", "new");
        table.delete("id = 16");
    };
    race(REFRESH, rival, |table, outcome| {
        assert_reports(outcome, 3, false);
        assert_finds(table, (0..15).chain(17..24), [15]);
    });
}

#[test]
fn rows_that_a_restore_brings_back_are_not_taken_for_covered() {
    let table = partly_indexed(false);
    table.delete("id = 15");
    let (same, mut engine) = (table.clone(), Engine::default());
    engine.after_tasks = Some(Box::new(move || drop(same.sql("RESTORE t VERSION AS OF 5"))));
    assert_reports(table.sql_on(&mut engine, REFRESH), 2, true);
    assert_finds(&table, 0..24, []);
}

#[test]
fn a_dropped_column_gets_no_index() {
    race(
        "ALTER TABLE t CREATE INDEX j USING btree (body)",
        |table| wait(table.dataset().drop_columns(&["body"])),
        |table, outcome| {
            assert_fails(outcome, "column was dropped");
            assert!(table.sql("SHOW INDEXES IN t").is_empty());
            assert_eq!(wait(table.dataset().count_rows(Some("id < 3".to_string()))), 3);
        },
    );
}

#[test]
fn two_refreshes_both_succeed() {
    let equal = |table: &Table| drop(table.sql(REFRESH));
    let smaller_segments =
        |table: &Table| drop(table.sql("ALTER TABLE t REFRESH INDEX i WITH (num_segments = 3)"));
    let superset = |table: &Table| {
        table.append(&rows(24..25, "new"));
        table.sql(REFRESH);
    };
    for rival in [equal as fn(&Table), smaller_segments, superset] {
        race(REFRESH, rival, |table, outcome| {
            assert_reports(outcome, 0, false);
            assert_eq!(table.sql("SHOW INDEXES IN t")[0][7], 100.0.into());
            assert_eq!(
                (table.finds("old"), table.lance_finds("old")),
                ((0..24).collect(), (0..24).collect())
            );
        });
    }
}

#[test]
fn a_build_outlives_the_clean_up_of_its_version() {
    let rival = |table: &Table| {
        table.append(&rows(24..25, "new"));
        assert_ne!(table.sql("VACUUM t RETAIN 0 HOURS")[0][1], number(0));
    };
    race(REFRESH, rival, |table, outcome| {
        assert_reports(outcome, 3, false);
        assert_finds(table, 0..24, [24]);
    });
}

#[test]
fn repeated_tasks_change_nothing() {
    let (clean, repeated) = (partly_indexed(false), partly_indexed(false));
    for statement in ["ALTER TABLE t CREATE INDEX i USING fts (body) WITH (num_segments = 4)", "OPTIMIZE t"] {
        let outcome =
            repeated.sql_on(&mut Engine { repeat_tasks: true, ..Engine::default() }, statement).unwrap();
        assert_eq!(outcome.rows[0].values, clean.sql(statement)[0]);
        assert_eq!(
            crate::table::scored(&repeated.spec_for("old")),
            crate::table::scored(&clean.spec_for("old"))
        );
        assert_eq!(repeated.lance_finds("old"), Vec::from_iter(0..24));
    }
}

#[test]
fn a_failed_task_commits_nothing() {
    let table = partly_indexed(false);
    let dataset = table.dataset();
    let file = format!("{}/data/{}", table.uri, dataset.fragments()[3].files[0].path);
    std::fs::rename(&file, format!("{file}.away")).unwrap();
    let outcome =
        table.sql_on(&mut Engine::default(), "ALTER TABLE t REFRESH INDEX i WITH (num_segments = 3)");
    assert_fails(outcome, &dataset.fragments()[3].files[0].path);
    assert_eq!(table.dataset().manifest.version, dataset.manifest.version);
    std::fs::rename(format!("{file}.away"), &file).unwrap();
    assert_finds(&table, 0..24, []);
}

#[test]
fn compaction_does_not_bring_deleted_rows_back() {
    let table = Table::create(&rows(1..5, "old"), 2, false);
    let mut engine = Engine { after_tasks: Some(Box::new(|| table.delete("id = 2"))), ..Engine::default() };
    table.sql_on(&mut engine, "OPTIMIZE t").unwrap();
    assert_eq!((table.finds("old"), table.dataset().count_fragments()), (vec![1, 3, 4], 1));
}
