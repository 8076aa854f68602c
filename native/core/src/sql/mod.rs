//! The statements that Spark's grammar lacks: their syntax, their output and what they run.

mod output;
mod parser;
mod tokens;

use self::parser::{Action, parse};
use crate::base::error::required;
use crate::base::options::Options;
use crate::base::port::Port;
use crate::base::settings::Settings;
use crate::maintenance::{Optimize, partitions, refs};
use crate::proto::{LoadTable, Rows, RunStatement, Statement};
use crate::table::{Snapshot, require_writable};
use crate::{Result, catalog, index, maintenance, row, write};

/// Describes text that starts like one of our statements, and `None` for any other.
pub fn recognise(text: &str) -> Option<Statement> {
    let (table, parsed) = parse(text)?;
    Some(match parsed {
        Ok(parsed) => {
            let view =
                if let Action::Backfill { view, .. } = &parsed.action { view.clone() } else { Vec::new() };
            let condition = if let Action::Optimize { condition, .. } = &parsed.action {
                condition.clone()
            } else {
                None
            };
            Statement { table, output: output::columns(&parsed.action), error: None, view, condition }
        }
        Err(error) => Statement { table, error: Some(error), ..Statement::default() },
    })
}

pub async fn run(request: RunStatement, port: &Port) -> Result<Rows> {
    let parsed = required(parse(&request.text).and_then(|(_, parsed)| parsed.ok()))?;
    let settings = Settings::of(request.settings.as_ref())?;
    let table = required(
        catalog::load_table(LoadTable { name: request.table.clone(), ..LoadTable::default() }).await?.table,
    )?;
    if !matches!(parsed.action, Action::ShowIndexes | Action::ShowRefs(_) | Action::ShowPartitions(_)) {
        require_writable(&table)?;
    }
    let snapshot = Snapshot::open(&table).await?;
    let options =
        |statement: &str| Options::new(statement, parsed.options.iter().map(|(name, value)| (name, value)));
    let mut warnings = Vec::new();
    let rows = match parsed.action {
        Action::CreateIndex(ref create) => {
            let (name, achieved) =
                Box::pin(index::create(&snapshot, create, options("CREATE INDEX")?, &settings, port)).await?;
            warnings = achieved.warnings;
            vec![row![achieved.fragments, name]]
        }
        Action::DropIndex { ref name, if_exists } => index::drop_index(&snapshot, name, if_exists)
            .await?
            .map(|name| row![name, "dropped".to_string()])
            .into_iter()
            .collect(),
        Action::RefreshIndex(ref name) => {
            let (name, achieved) =
                Box::pin(index::refresh(&snapshot, name, options("REFRESH INDEX")?, &settings, port)).await?;
            warnings = achieved.warnings;
            vec![row![achieved.newly_covered, achieved.segments, name]]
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
            Box::pin(partitions::remove(&snapshot, required(request.table.as_ref())?, specs, if_exists))
                .await?;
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
        Action::CreateRef { kind, name, at, if_not_exists } => {
            refs::create(&snapshot, kind, &name, at, if_not_exists).await?;
            vec![row![name]]
        }
        Action::DropRef { kind, name, if_exists } => {
            refs::remove(&snapshot, kind, &name, if_exists).await?;
            vec![row![name]]
        }
        Action::ShowRefs(kind) => refs::show(&snapshot, kind).await?,
        Action::Backfill { add, ref columns, ref view } => {
            Box::pin(write::backfill(
                &snapshot,
                write::Backfill { add, columns, view, view_fields: &request.view_fields },
                port,
            ))
            .await?;
            Vec::new()
        }
        Action::SetPrimaryKey(ref columns) => {
            vec![row!["OK".to_string(), write::set_primary_key(&snapshot, columns).await?]]
        }
    };
    Ok(Rows { rows, warnings, table: Some(table) })
}
