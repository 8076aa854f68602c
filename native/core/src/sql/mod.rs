//! The statements that Spark's grammar lacks: their syntax, their output and what they run.

mod output;
mod parser;
mod tokens;
mod versions;

use std::sync::Arc;

use self::parser::{Action, parse};
use self::versions::AsOf;
use crate::base::error::required;
use crate::base::options::Options;
use crate::base::port::Port;
use crate::base::settings::Settings;
use crate::maintenance::{Optimize, describe, partitions, refs};
use crate::proto::{LoadTable, Rows, RunStatement, Statement};
use crate::table::indexes::Method;
use crate::table::{Snapshot, require_writable};
use crate::{Result, catalog, index, maintenance, row, write};

/// Describes text that starts like one of our statements, and `None` for any other.
pub fn recognise(text: &str) -> Option<Statement> {
    let (table, parsed) = parse(text)?;
    let action = match parsed {
        Ok(parsed) => parsed.action,
        Err(error) => return Some(Statement { table, error: Some(error), ..Statement::default() }),
    };
    let statement = Statement { table, output: output::columns(&action), ..Statement::default() };
    Some(match action {
        Action::Backfill(backfill) => Statement { source: Some(backfill.source), ..statement },
        Action::Optimize { condition, .. } => Statement { condition, ..statement },
        Action::Restore(at) => Statement { timestamp: at.timestamp, ..statement },
        Action::Clone { target, at, what } => {
            Statement { target, timestamp: at.timestamp, location: what.location, ..statement }
        }
        _ => statement,
    })
}

async fn open(request: &RunStatement, at: &AsOf) -> Result<Arc<Snapshot>> {
    let load = LoadTable {
        name: request.table.clone(),
        version: at.version.clone(),
        timestamp_micros: request.timestamp_micros,
    };
    Snapshot::open(&required(catalog::load_table(load).await?.table)?).await
}

pub async fn run(request: RunStatement, port: &Port) -> Result<Rows> {
    let parsed = required(parse(&request.text).and_then(|(_, parsed)| parsed.ok()))?;
    let settings = Settings::of(request.settings.as_ref())?;
    let mut table = required(
        catalog::load_table(LoadTable { name: request.table.clone(), ..LoadTable::default() }).await?.table,
    )?;
    let name = required(request.table.as_ref())?;
    let only_shows = matches!(
        parsed.action,
        Action::ShowIndexes
            | Action::ShowRefs(_)
            | Action::ShowPartitions(_)
            | Action::History { .. }
            | Action::Detail
    );
    if !only_shows {
        require_writable(&table)?;
    }
    let snapshot = Snapshot::open(&table).await?;
    let options =
        |statement: &str| Options::new(statement, parsed.options.iter().map(|(name, value)| (name, value)));
    let mut warnings = Vec::new();
    let rows = match parsed.action {
        Action::CreateIndex(ref create) => {
            let options = options("CREATE INDEX")?;
            let snapshot = Box::pin(indexable(snapshot, create, &options, &settings, port)).await?;
            let (name, achieved) =
                Box::pin(index::create(&snapshot, create, options, &settings, port)).await?;
            warnings = achieved.warnings;
            vec![row![achieved.fragments, name]]
        }
        Action::DropIndex { ref name, if_exists } => index::drop_index(&snapshot, name, if_exists)
            .await?
            .map(|name| row![name, "dropped".to_string()])
            .into_iter()
            .collect(),
        Action::RefreshIndex(ref name) => {
            let options = options("REFRESH INDEX")?;
            let refreshed = match name {
                Some(name) => {
                    vec![Box::pin(index::refresh(&snapshot, name, options, &settings, port)).await?]
                }
                None => Box::pin(index::refresh_all(&snapshot, options, &settings, port)).await?,
            };
            warnings.extend(refreshed.iter().flat_map(|(_, achieved)| achieved.warnings.clone()));
            refreshed
                .into_iter()
                .map(|(name, achieved)| row![achieved.newly_covered, achieved.segments, name])
                .collect()
        }
        Action::OptimizeIndex(ref name) => {
            let done =
                Box::pin(index::optimize(&snapshot, name, options("OPTIMIZE INDEX")?, &settings, port))
                    .await?;
            warnings = done.refreshed.warnings;
            vec![row![done.name, done.refreshed.newly_covered, done.segments_before, done.segments_after]]
        }
        Action::ShowIndexes => index::show(&snapshot).await?,
        Action::ShowPartitions(ref spec) => partitions::show(&snapshot, spec).await?,
        Action::DropPartitions { ref specs, if_exists } => {
            Box::pin(partitions::remove(&snapshot, name, specs, if_exists)).await?;
            Vec::new()
        }
        Action::Optimize { ref order, .. } => {
            let optimize =
                Optimize { condition: &request.condition, order: order.as_ref(), settings: &settings, port };
            let done;
            (done, warnings) = Box::pin(optimize.run(&snapshot, options("OPTIMIZE")?)).await?;
            vec![row![done.fragments_removed, done.fragments_added, done.files_removed, done.files_added]]
        }
        Action::Vacuum => {
            let options = options("VACUUM")?;
            let is_dry = options.clone().flag("dry_run")?.unwrap_or(false);
            let snapshot = if is_dry { snapshot } else { write::migrate_positions(&snapshot).await? };
            let removed = maintenance::vacuum(&snapshot, options).await?;
            vec![row![removed.bytes_removed, removed.old_versions]]
        }
        Action::CreateRef(create) => {
            Box::pin(refs::create(&snapshot, &create)).await?;
            vec![row![create.name]]
        }
        Action::DropRef { kind, name, if_exists } => {
            refs::remove(&snapshot, kind, &name, if_exists).await?;
            vec![row![name]]
        }
        Action::ShowRefs(kind) => refs::show(&snapshot, kind).await?,
        Action::Backfill(what) => {
            vec![row![Box::pin(write::backfill(&snapshot, name, *what, &request.source_fields, port)).await?]]
        }
        Action::History { limit } => describe::history(&snapshot, limit).await?,
        Action::Detail => {
            let shown =
                [&[required(name.catalog.as_ref())?.name.clone()], &name.parts[..]].concat().join(".");
            vec![describe::detail(&snapshot, Some(shown).filter(|shown| !shown.contains('/'))).await?]
        }
        Action::Restore(at) => {
            vec![Box::pin(maintenance::restore(&snapshot, &*open(&request, &at).await?)).await?]
        }
        Action::Publish(branch) => {
            let version;
            (version, warnings) = Box::pin(maintenance::publish(&snapshot, &branch)).await?;
            vec![row![catalog::MAIN_BRANCH.to_string(), snapshot.version(), version]]
        }
        Action::Clone { at, what, .. } => {
            let (source, target) = (open(&request, &at).await?, required(request.target.clone())?);
            let (files, bytes) = describe::files(&source);
            let made = Box::pin(write::shallow_clone(source, target.clone(), what)).await?;
            table = Snapshot::latest(&catalog::locate_branch(&target).await?).await?.table.clone();
            warnings = made.clone().unwrap_or_default();
            made.map(|_| row![bytes, files]).into_iter().collect()
        }
        Action::SetPrimaryKey(ref columns) => {
            vec![row!["OK".to_string(), write::set_primary_key(&snapshot, columns).await?]]
        }
    };
    Ok(Rows { rows, warnings, table: Some(table) })
}

/// The version to build an index on. A plain array is stored as a vector first, if all else is in order.
async fn indexable(
    snapshot: Arc<Snapshot>,
    create: &index::CreateIndex,
    options: &Options,
    settings: &Settings,
    port: &Port,
) -> Result<Arc<Snapshot>> {
    if !Method::parse(&create.method)?.is_vector() {
        return Ok(snapshot);
    }
    let Some(plain) = write::PlainVectors::of(&snapshot, &create.column).await? else { return Ok(snapshot) };
    match index::check(&plain.target, create, options.clone()).await? {
        Ok(_) => plain.store(settings, port).await,
        Err(_) => Ok(plain.target),
    }
}
