//! Random histories and random conditions, against the brute-force model.

use std::collections::BTreeMap;

use lancet_core::proto::search::Kind;
use lancet_core::proto::{
    self, Predicate, ScanSpec, Search, comparison, match_row, predicate, reply, request, value,
};
use rand::prelude::*;

use crate::engine;
use crate::model::{Call, Condition, Node, Ranking, STOP_WORD, SYNONYMS};
use crate::table::{Row, Table, counts, path, scored, search};

/// Several are one or two edits apart. The rarer half are pairs that a query must not tell apart.
const WORDS: [&str; 21] = [
    "cart",
    STOP_WORD,
    "card",
    "oak",
    "Elm",
    "dart",
    "fox",
    "cord",
    "box",
    "crat",
    "salt",
    "yew",
    "salting",
    "saltng",
    "ink",
    "İnk",
    "zürn",
    "zu\u{308}rn",
    "서울",
    "서울은",
    "fox's",
];

fn text(rng: &mut StdRng, most: usize) -> String {
    let words = (0..rng.random_range(0..=most))
        .map(|_| WORDS[(rng.random::<f64>().powi(2) * WORDS.len() as f64) as usize]);
    words.collect::<Vec<_>>().join(" ")
}

fn row(rng: &mut StdRng, id: i32) -> Row {
    Row {
        id,
        body: rng.random_bool(0.9).then(|| text(rng, 12)),
        title: rng.random_bool(0.7).then(|| text(rng, 3)),
    }
}

pub const USUAL: Ranking = Ranking { k1: 1.2, b: 0.75, is_combined: false, has_synonyms: false };
const BOTH: [(&str, f64); 2] = [("body", 1.0), ("title", 3.0)];

fn ranking(rng: &mut StdRng) -> Ranking {
    let (k1, b) = *[(1.2, 0.75), (1.2, 0.75), (0.0, 0.3), (0.5, 0.0), (9.0, 1.0)].choose(rng).unwrap();
    Ranking { k1, b, is_combined: rng.random_bool(0.3), has_synonyms: rng.random_bool(0.3) }
}

pub fn plain(text: String, ranking: Ranking) -> Call {
    let columns = if ranking.is_combined { BOTH.into() } else { vec![("body", 1.0)] };
    let (is_near, is_wildcard, all) = Default::default();
    Call {
        columns,
        text,
        slop: None,
        is_near,
        is_wildcard,
        all,
        fuzziness: 0,
        prefix: 0,
        cap: None,
        boost: 1.0,
        ranking,
    }
}

fn call(rng: &mut StdRng) -> Call {
    let (all, boost) = (rng.random_bool(0.3), *[1.0, 1.0, 0.5, 3.0].choose(rng).unwrap());
    let ranked = Call { all, boost, ..plain(text(rng, 4), ranking(rng)) };
    let usual = Call { all, ..plain(ranked.text.clone(), USUAL) };
    match rng.random_range(0..7) {
        0 => Call { slop: Some(rng.random_range(0..3)), ..usual },
        1 => Call { columns: BOTH.into(), ..ranked },
        2 => Call {
            fuzziness: rng.random_range(1..3),
            prefix: rng.random_range(0..2),
            cap: rng.random_bool(0.5).then(|| rng.random_range(1..4)),
            boost,
            ..usual
        },
        3 => Call { columns: vec![("title", 1.0)], ..ranked },
        4 => usual,
        _ => ranked,
    }
}

/// A tree, and its text.
fn query(rng: &mut StdRng, depth: usize, ranking: Ranking) -> (Node, String) {
    let some = |rng: &mut StdRng, least| -> (Vec<_>, Vec<_>) {
        (0..rng.random_range(least..3)).map(|_| query(rng, depth - 1, ranking)).unzip()
    };
    match rng.random_range(if depth == 0 { 7..12 } else { 0..9 }) {
        kind @ 0..2 => {
            let (nodes, texts) = some(rng, 2);
            ([Node::And, Node::Or][kind](nodes), format!("({})", texts.join([" AND ", " OR "][kind])))
        }
        2 => {
            let (node, text) = query(rng, depth - 1, ranking);
            (Node::Not(Box::new(node)), format!("NOT {text}"))
        }
        3 => {
            let (node, text) = query(rng, depth - 1, ranking);
            (Node::Boost(2.5, Box::new(node)), format!("({text})^2.5"))
        }
        4..7 => {
            let lists = [0, 0, 0].map(|least| some(rng, least));
            let items = lists
                .iter()
                .zip(["+", "-", ""])
                .flat_map(|((_, texts), sign)| texts.iter().map(move |text| format!("{sign}({text})")));
            let text = format!("({})", items.collect::<Vec<_>>().join(" "));
            (Node::List(lists.map(|(nodes, _)| nodes)), text)
        }
        _ => leaf(rng, ranking),
    }
}

fn leaf(rng: &mut StdRng, ranking: Ranking) -> (Node, String) {
    let word = plain(WORDS.choose(rng).unwrap().to_string(), ranking);
    let (mut call, mut typed) = match rng.random_range(0..5) {
        0 => {
            let glob = ["car*", "c?r?", "*o*", "*t", "*", "zz*"].choose(rng).unwrap().to_string();
            (Call { is_wildcard: true, text: glob.clone(), ..word }, glob)
        }
        1 => {
            let (text, slop) = (text(rng, 3), rng.random_range(0..4));
            (
                Call { slop: Some(slop), is_near: true, text: text.clone(), ..word },
                format!("\"{text}\"~{slop}"),
            )
        }
        2 => (Call { fuzziness: 1, ..word.clone() }, format!("{}~1", word.text)),
        _ => (word.clone(), word.text),
    };
    if rng.random_bool(0.3) {
        (call.columns, typed) = (vec![("title", 1.0)], format!("title:{typed}"));
    }
    (Node::Leaf(call), typed)
}

fn any_search(rng: &mut StdRng) -> Condition {
    if rng.random_bool(0.6) {
        return Condition::Call(call(rng));
    }
    let ranking = ranking(rng);
    let (node, text) = query(rng, 2, ranking);
    Condition::Query(node, ranking, text)
}

fn condition(rng: &mut StdRng, depth: usize, ids: i32) -> Condition {
    let operands =
        |rng: &mut StdRng| (0..rng.random_range(2..4)).map(|_| condition(rng, depth - 1, ids)).collect();
    match rng.random_range(if depth == 0 { 3..8 } else { 0..5 }) {
        0 => Condition::And(operands(rng)),
        1 => Condition::Or(operands(rng)),
        2 => Condition::Not(Box::new(condition(rng, depth - 1, ids))),
        7 => Condition::IdBelow(rng.random_range(0..ids)),
        _ => any_search(rng),
    }
}

fn options(Ranking { k1, b, is_combined, has_synonyms }: Ranking) -> String {
    let synonyms = format!(",synonyms='{}'", SYNONYMS.map(|group| group.join(", ")).join("; "));
    let kind = if is_combined { "combined_fields" } else { "best_fields" };
    format!("k1={k1},b={b},type={kind}{}", if has_synonyms { &synonyms } else { "" })
}

fn message(condition: &Condition) -> Search {
    let call = match condition {
        Condition::Call(call) => call,
        Condition::Query(_, ranking, text) => {
            let columns = if ranking.is_combined { ",search_columns='title^3, body'" } else { "" };
            return search(Kind::Query, &["body", "title"], text, &(options(*ranking) + columns));
        }
        _ => unreachable!(),
    };
    let (columns, weights): (Vec<_>, Vec<_>) =
        call.columns.iter().map(|(name, weight)| (*name, weight.to_string())).unzip();
    let mut options = options(call.ranking) + &format!(",weights='{}'", weights.join(","));
    options += &format!(",operator={},boost={}", if call.all { "AND" } else { "OR" }, call.boost);
    if call.fuzziness > 0 {
        options += &format!(",fuzziness={},prefix_length={}", call.fuzziness, call.prefix);
        options.extend(call.cap.map(|cap| format!(",max_expansions={cap}")));
    }
    match call.slop {
        Some(slop) => Search { slop: slop as i64, ..search(Kind::Phrase, &columns, &call.text, "") },
        None => search(
            if columns.len() > 1 { Kind::MultiMatch } else { Kind::Match },
            &columns,
            &call.text,
            &options,
        ),
    }
}

fn predicate(condition: &Condition) -> Predicate {
    let junction =
        |operands: &[Condition]| predicate::Junction { operands: operands.iter().map(predicate).collect() };
    let kind = match condition {
        Condition::Call(_) | Condition::Query(..) => predicate::Kind::Search(message(condition)),
        Condition::Not(operand) => predicate::Kind::Negation(Box::new(predicate(operand))),
        Condition::And(operands) => predicate::Kind::All(junction(operands)),
        Condition::Or(operands) => predicate::Kind::Any(junction(operands)),
        Condition::IdBelow(bound) => {
            let values = vec![(*bound as u64).into()];
            predicate::Kind::Comparison(proto::Comparison {
                operator: comparison::Operator::Less.into(),
                column: path("id"),
                values,
            })
        }
    };
    Predicate { kind: Some(kind) }
}

/// Rows, scores, the count, facets and a top-k, under a random split and route.
fn check(table: &Table, rows: &[Row], condition: &Condition, rng: &mut StdRng, story: &[String]) {
    let mut spec =
        table.spec(predicate(condition), condition.scored_calls().into_iter().map(message).collect());
    let task_bytes = if rows.len() > 1000 { ["128m", "40k"] } else { ["128m", "600"] };
    let settings = [("search.execution", ["driver", "distributed"]), ("scan.taskBytes", task_bytes)];
    let entries = settings
        .iter()
        .map(|(name, values)| (name.to_string(), values.choose(rng).unwrap().to_string()))
        .collect();
    spec.settings = Some(proto::Settings { entries, parallelism: 2 });
    let context = format!("{condition:?} with {:?} after {story:?}", spec.settings);

    let (expected, found) = (condition.answer(rows), scored(&spec));
    assert_eq!(
        found.iter().map(|row| row.0).collect::<Vec<_>>(),
        expected.iter().map(|row| row.0).collect::<Vec<_>>(),
        "{context}"
    );
    for ((id, score), (_, right)) in found.iter().zip(&expected) {
        assert!(
            (f64::from(*score) - right).abs() <= 1e-5 * right,
            "row {id} scores {score}, not {right}: {context}"
        );
    }
    assert_eq!(counts(&spec, None), [(None, expected.len() as i64)].into(), "{context}");
    let mut by_title = BTreeMap::new();
    for row in rows.iter().filter(|row| expected.binary_search_by_key(&row.id, |hit| hit.0).is_ok()) {
        *by_title.entry(row.title.clone()).or_default() += 1;
    }
    assert_eq!(counts(&spec, Some("title")), by_title, "{context}");

    let k = *[1, 3, 10].choose(rng).unwrap();
    let mut scores: Vec<_> = found.iter().map(|row| row.1).collect();
    scores.sort_by(|one, other| other.total_cmp(one));
    let cut = scores.get(k - 1).copied().unwrap_or(0.0);
    let key = |name, descending| proto::SortKey { column: path(name), descending, nulls_first: false };
    let with_tie = scored(&ScanSpec {
        limit: Some(k as u64),
        order: vec![key("score", true), key("id", false)],
        ..spec.clone()
    });
    // The engine sorts again, so a few more of the tied rows may come with the winners.
    let mut first = found.clone();
    first.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
    assert!(first.iter().take(k).all(|row| with_tie.contains(row)), "top {k}: {context}");
    assert!(with_tie.iter().all(|row| row.1 >= cut && found.contains(row)), "top {k}: {context}");
    assert!(with_tie.len() <= k + 16, "top {k}: {context}");
    let exact = scored(&ScanSpec { limit: Some(k as u64), order: vec![key("score", true)], ..spec });
    assert_eq!(exact.len(), k.min(found.len()), "top {k}: {context}");
    assert!(
        exact.iter().all(|row| row.1 >= cut && found.contains(row))
            && with_tie.iter().all(|row| row.1 == cut || exact.contains(row)),
        "top {k}: {context}"
    );
}

/// Changes the table and the model alike, and says how.
fn step(table: &Table, rows: &mut Vec<Row>, next_id: &mut i32, rng: &mut StdRng) -> String {
    let (modulus, remainder) = (rng.random_range(3..9), rng.random_range(0..3));
    let (chosen, picks) =
        (format!("id % {modulus} = {remainder}"), |row: &&mut Row| row.id % modulus == remainder);
    let indexed = table.sql("SHOW INDEXES IN t").iter().any(|index| index[0] == "body".to_string().into());
    let statement = match rng.random_range(0..12) {
        0 | 1 => {
            let fresh: Vec<_> = (*next_id..*next_id + 15).map(|id| row(rng, id)).collect();
            table.append(&fresh);
            rows.extend(fresh);
            *next_id += 15;
            return "append".to_string();
        }
        2 => {
            table.delete(&chosen);
            rows.retain(|row| row.id % modulus != remainder);
            return format!("delete {chosen}");
        }
        3 | 4 => {
            let (column, new) = (*["body", "title"].choose(rng).unwrap(), text(rng, 5));
            table.update(&chosen, column, &new);
            rows.iter_mut().filter(picks).for_each(|row| {
                *if column == "body" { &mut row.body } else { &mut row.title } = Some(new.clone())
            });
            return format!("update {column} where {chosen}");
        }
        5 => {
            let last = table.dataset().get_fragments().pop().unwrap();
            let ids = crate::table::wait(last.scan().try_into_batch())["id"].clone();
            let ids = arrow::array::AsArray::as_primitive::<arrow::datatypes::Int32Type>(&ids).values();
            rows.iter_mut()
                .filter(picks)
                .filter(|row| ids.contains(&row.id))
                .for_each(|row| row.body = Some(text(rng, 5)));
            let last = table.dataset().count_fragments() - 1;
            table.rewrite_in_place(rows, |position| position == last, rng.random());
            return "rewrite in place".to_string();
        }
        6 => {
            let defer = rng.random();
            table.compact(50, defer);
            return format!("compact, deferring the remap: {defer}");
        }
        7 => "OPTIMIZE t WITH (target_rows_per_fragment = 60)".to_string(),
        8 | 9 if indexed => "ALTER TABLE t REFRESH INDEX body".to_string(),
        10 if indexed => "ALTER TABLE t OPTIMIZE INDEX body WITH (num_segments = 2)".to_string(),
        _ => create_index(["body", "title"].choose(rng).unwrap(), rng),
    };
    table.sql(&statement);
    statement
}

fn create_index(column: &str, rng: &mut StdRng) -> String {
    let build = if rng.random_bool(0.1) {
        "train = false".to_string()
    } else {
        format!("num_segments = {}", rng.random_range(1..4))
    };
    format!(
        "ALTER TABLE t CREATE INDEX {column} USING fts ({column}) WITH (with_position = {}, {build})",
        rng.random::<bool>()
    )
}

fn histories(stable: bool) {
    let count = std::env::var("LANCET_HISTORIES").map_or(3, |count| count.parse().unwrap());
    for seed in 0..count {
        let rng = &mut StdRng::seed_from_u64(2 * seed + u64::from(stable));
        let mut next_id = 60;
        let mut rows: Vec<_> = (0..next_id).map(|id| row(rng, id)).collect();
        let table = Table::create(&rows, 20, stable);
        let mut story = vec![format!("seed {seed}"), create_index("body", rng)];
        table.sql(&story[1]);
        for _ in 0..10 {
            story.push(step(&table, &mut rows, &mut next_id, rng));
            for _ in 0..3 {
                check(&table, &rows, &condition(rng, 2, next_id), rng, &story);
            }
        }
    }
}

#[test]
fn histories_with_row_addresses() {
    histories(false);
}

#[test]
fn histories_with_stable_row_ids() {
    histories(true);
}

/// Large enough for several windows and posting blocks, so that top-k really skips rows.
#[test]
fn pruning_loses_no_winner() {
    let rng = &mut StdRng::seed_from_u64(7);
    // Later fragments have longer texts, so their own average is far from the table's.
    let rows: Vec<_> =
        (0..20_000).map(|id| Row { body: Some(text(rng, 4 + id as usize / 1000)), ..row(rng, id) }).collect();
    let table = Table::create(&rows, 9_000, false);
    table.sql("ALTER TABLE t CREATE INDEX i USING fts (body) WITH (with_position = true, num_segments = 2)");
    for round in 0..12 {
        let some = Condition::Or((0..1 + round % 2).map(|_| any_search(rng)).collect());
        let condition = if round % 3 == 0 {
            Condition::And(vec![some, Condition::IdBelow(20_000 >> round)])
        } else {
            some
        };
        check(&table, &rows, &condition, rng, &[]);
    }
}

#[test]
fn one_row_at_a_time_means_the_same() {
    let rng = &mut StdRng::seed_from_u64(11);
    let rows: Vec<_> = (0..40).map(|id| row(rng, id)).collect();
    for _ in 0..300 {
        let condition = match any_search(rng) {
            Condition::Call(call) => Condition::Call(Call { cap: None, ..call }),
            query => query,
        };
        let search = message(&condition);
        let truth = |row: &Row| {
            let texts = search
                .columns
                .iter()
                .map(|column| if column.name == "body" { &row.body } else { &row.title });
            let documents = texts.map(|text| match_row::Document {
                is_null: text.is_none(),
                strings: text.iter().map(|text| text.clone().into()).collect(),
            });
            let request = proto::MatchRow {
                search: prost::Message::encode_to_vec(&search),
                documents: documents.collect(),
                expansions: Vec::new(),
            };
            match engine::invoke(request::Kind::MatchRow(request)) {
                reply::Kind::Value(found) => found.kind.map(|kind| kind == value::Kind::Boolean(true)),
                other => panic!("{other:?} for {condition:?}"),
            }
        };
        assert_eq!(rows.iter().map(truth).collect::<Vec<_>>(), condition.truth(&rows), "{condition:?}");
    }
}
