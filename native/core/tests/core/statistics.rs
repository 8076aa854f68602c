//! A task refuses statistics that are not exactly its own.

use lancet_core::proto::FtsGlobalStatistics;

use crate::engine;
use crate::table::{Table, rows};

#[test]
fn statistics_count_live_and_uncovered_rows_and_are_checked() {
    let table = Table::create(&rows(0..4, "red fox fox"), 2, false);
    table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (num_segments = 2)");
    table.delete("id = 0");
    table.append(&rows(4..6, "red"));
    let spec = table.spec_for("red owl fox");
    let prepared = engine::prepare(&spec);
    let statistics = prepared.statistics.as_ref().unwrap();
    let corpus = &statistics.corpora[0];
    assert_eq!(
        (statistics.terms.join(" "), &corpus.document_frequencies[..]),
        ("fox red".to_string(), &[3, 5][..])
    );
    assert_eq!(
        (corpus.document_count, corpus.token_count, corpus.segment_uuids.len()),
        (Some(5), Some(11), 2)
    );
    assert!(!statistics.leaves[0].every_position_kept);
    assert!(engine::read(&spec, &prepared).is_ok());

    type Damage = fn(&mut FtsGlobalStatistics);
    let damages: [(&str, Damage); 16] = [
        ("schema version", |message| message.schema_version += 1),
        ("dataset version", |message| message.dataset_version = None),
        ("dataset version", |message| message.dataset_version = Some(1)),
        ("another query", |message| message.query_fingerprint ^= 1),
        ("another query", |message| message.leaves.clear()),
        ("segment set", |message| drop(message.corpora[0].segment_uuids.pop())),
        ("column or index", |message| message.corpora[0].column.push('x')),
        ("enum value", |message| message.corpora[0].granularity = 9),
        ("enum value", |message| message.corpora[0].count_unit = 0),
        ("count is missing", |message| message.corpora[0].token_count = None),
        ("count is missing", |message| message.corpora[0].document_frequencies.truncate(1)),
        ("contradict", |message| message.corpora[0].document_frequencies[0] = 6),
        ("sorted", |message| message.terms.reverse()),
        ("kind", |message| message.leaves[0].kind = 9),
        ("out of range", |message| message.leaves[0].tokens[0].term_index = 2),
        ("corpora are wrong", |message| message.leaves[0].corpus_indices[0] = 1),
    ];
    for (reason, damage) in damages {
        let mut damaged = prepared.clone();
        damage(damaged.statistics.as_mut().unwrap());
        let message = engine::read(&spec, &damaged).unwrap_err().message;
        assert!(message.contains("rejected") && message.contains(reason), "{reason}: {message}");
    }
}
