//! The benchmark's native side: `search TABLE COLUMNS`. `bench/` runs it beside its peers.
//!
//! Each line of input is a task, a kind of query and its text, parted by tabs. Each answer is the
//! nanoseconds taken, a tab, and the count or the ten best scores.

use std::error::Error;
use std::time::Instant;

use lancet_core::proto::search::Kind;
use lancet_core::proto::{Configure, Request, Search, TableRef, request};
use lancet_core::{TableSearch, call};
use prost::Message;

/// As in the library that Spark loads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, uri, column] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: search TABLE COLUMN".into());
    };
    let configure = Configure { cores: 1, ..Configure::default() };
    call::invoke(&Request { kind: Some(request::Kind::Configure(configure)) }.encode_to_vec());
    let table = TableSearch::open(
        TableRef { uri: uri.clone(), ..TableRef::default() },
        &column.split(',').collect::<Vec<_>>(),
    )?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let [task, kind, text] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
            return Err(format!("expected a task, a kind and a query, not '{line}'").into());
        };
        let (kind, options, text) = match kind {
            "phrase" => (Kind::Phrase, "", text.to_string()),
            "intersection" => (Kind::Match, "operator=AND", text.to_string()),
            "prefix" => (Kind::Query, "", format!("{text}*")),
            "proximity" => (Kind::Query, "", format!("\"{text}\"~3")),
            "BM25F" => (Kind::MultiMatch, "type=combined_fields, weights='1, 3'", text.to_string()),
            _ => (Kind::Match, "", text.to_string()),
        };
        let started = Instant::now();
        let search = Search {
            kind: kind.into(),
            query: Some(text.into()),
            options: options.into(),
            ..Search::default()
        };
        if task == "count" {
            let count = table.count(search)?;
            println!("{}\t{count}", started.elapsed().as_nanos());
        } else {
            let (best, taken) = (table.top(search, 10)?, started.elapsed());
            let scores: Vec<_> = best.iter().map(|(score, _)| score.to_string()).collect();
            println!("{}\t{}", taken.as_nanos(), scores.join(","));
        }
    }
    Ok(())
}
