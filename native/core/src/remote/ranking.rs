//! A top-k that a remote catalog ranks, because its answer would be ours. The winners' columns are
//! read here, and any failure of the server only means that the search runs here too.

use std::time::Duration;

use lance_namespace::models::QueryTableRequest;

use super::request::convert;
use crate::base::cache::{Key, Weigh};
use crate::base::error::Kind;
use crate::base::port::Port;
use crate::base::runtime::runtime;
use crate::base::settings::Backend;
use crate::catalog::{Server, measures};
use crate::proto::{Prepared, ReadScan, Value, request, value};
use crate::scan::{Measure, Program, Ranked, Scan};
use crate::table::indexes::{Method, records_moves};
use crate::table::{ROW_ADDRESS, SCORE, addresses_of, fragment_of};
use crate::{Error, Result, replies};

/// How long the server has, before the search runs here.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Ranking<'a> {
    scan: &'a Scan<'a>,
    ranked: &'a Ranked,
    server: Server,
    request: QueryTableRequest,
}

/// Whether the searched segments of one version have no dead postings.
struct Clean(bool);

impl Weigh for Clean {
    fn bytes(&self) -> usize {
        0
    }
}

/// Whether Lance gives our rows and scores, as far as the manifest tells.
async fn agrees(program: &Program) -> Result<bool> {
    let snapshot = &program.fetcher.snapshot;
    let exact = program.searcher.searches.calls.iter().all(|call| {
        let terms = call.query.terms();
        call.corpora.iter().all(|corpus| terms.iter().any(|term| term.field == *corpus))
            && call.options.fixed_fuzziness() == Some(0)
            && !call.is_respelt
            && call.options.slop == 0
            && call.options.boost > 0.0
    });
    let complete = program.sources().all(|source| {
        source.coverage.index_name.is_some() && source.coverage.covered_rows == snapshot.live_rows()
    });
    let compared: Vec<_> =
        program.filter.comparisons().iter().map(|comparison| comparison.column.id).collect();
    let indexes = snapshot.segments().await?;
    // The server would believe a stale scalar index, or search another index of the column than ours.
    let doubtful = indexes.iter().any(|index| match Method::of(index) {
        Some(Method::FullText) => program.sources().any(|source| {
            source.column.id == index.keyed_field()
                && source.coverage.index_name.as_ref() != Some(&index.name)
        }),
        _ => records_moves(index) || compared.contains(&index.keyed_field()),
    });
    Ok(exact && complete && !doubtful && snapshot.fragments.iter().all(|size| size.live == size.rows))
}

pub async fn check_segments(task: ReadScan, port: &Port) -> Result<Value> {
    let program = Scan::for_task(&task, &port.metrics).await?.program;
    Ok(Value { kind: Some(value::Kind::Boolean(program.searcher.is_clean(&program.slices).await?)) })
}

fn cleanliness_key(program: &Program) -> Key {
    let indexes: Vec<_> = program.sources().map(|source| &source.coverage.index_name).collect();
    Key::of((program.fetcher.snapshot.key, indexes))
}

impl<'a> Ranking<'a> {
    /// `None` if the server is not to be asked.
    pub async fn of(scan: &'a Scan<'a>) -> Result<Option<Self>> {
        let (spec, program, snapshot) = (scan.spec, &scan.program, &scan.program.fetcher.snapshot);
        let (Some(ranked @ Ranked { measure: Measure::Score(_), .. }), Some(name)) =
            (scan.gathered_ranking(), &spec.name)
        else {
            return Ok(None);
        };
        if program.options.settings.backend != Backend::Auto || snapshot.table.branch.is_some() {
            return Ok(None);
        }
        let Some(server) = Server::remote(name).await?.filter(Server::is_worth_offering) else {
            return Ok(None);
        };
        let known = runtime()?.cache.get::<Clean>(cleanliness_key(program));
        if known.is_some_and(|clean| !clean.0) || !agrees(program).await? {
            return Ok(None);
        }
        let request = convert(spec, &snapshot.fields, &[ROW_ADDRESS]).ok();
        Ok(request.map(|request| Self { scan, ranked, server, request }))
    }

    /// Only a segment's files tell whether it has dead postings, so tasks look, once for each version.
    async fn is_clean(&self, port: &Port) -> Result<bool> {
        let (cache, key) = (&runtime()?.cache, cleanliness_key(&self.scan.program));
        if let Some(clean) = cache.get::<Clean>(key) {
            return Ok(clean.0);
        }
        let verdicts = self.scan.on_whole_table(port, "check segments", request::Kind::CheckSegments).await?;
        let clean =
            replies!(Value, verdicts)?.iter().all(|verdict| verdict.kind == Some(value::Kind::Boolean(true)));
        cache.put(key, Clean(clean).into());
        Ok(clean)
    }

    async fn ask(&self) -> Result<Prepared> {
        let snapshot = &self.scan.program.fetcher.snapshot;
        let reply = self.server.query_best(snapshot.version(), &self.request, self.ranked.k, SCORE).await?;
        let mut top = self.ranked.top();
        for (score, address) in measures(&reply, SCORE)?.values().iter().zip(&addresses_of(&reply)?) {
            if *address as u32 >= snapshot.size(fragment_of(*address))?.rows {
                return Err(Error::invalid("its reply names a row that the table lacks"));
            }
            top.offer(*score, *address);
        }
        top.settle();
        Ranked::prepared(&top)
    }

    /// `None` if the search has to run here after all.
    pub async fn prepare(&self, port: &Port) -> Result<Option<Prepared>> {
        if !self.is_clean(port).await? {
            return Ok(None);
        }
        let answer = tokio::time::timeout(PATIENCE, self.ask()).await;
        match answer.unwrap_or_else(|_| Err(Error::new(Kind::Storage, "the catalog did not answer in time")))
        {
            Ok(prepared) => return Ok(Some(prepared)),
            Err(error) if matches!(error.kind, Kind::Unsupported | Kind::NoTable | Kind::NoNamespace) => {
                self.server.stop_offering();
                log::info!("searches of this catalog run here from now on: {error}");
            }
            Err(error) => log::warn!("the search runs here: {error}"),
        }
        Ok(None)
    }
}
