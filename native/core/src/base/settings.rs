//! The `spark.lancet.*` settings. `docs/configuration.md` describes them.

use std::collections::BTreeMap;

use log::LevelFilter;

use crate::base::options::Options;
use crate::{Result, proto};

pub const CACHE_ADVICE: &str = "the caches are sized by spark.lancet.memory";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Execution {
    Auto,
    Driver,
    Distributed,
}

/// Who searches: this library, or the server of the table's catalog.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Backend {
    Auto,
    Namespace,
    Local,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub memory: u64,
    pub log_level: LevelFilter,
    pub execution: Execution,
    pub backend: Backend,
    pub driver_max_bytes: u64,
    pub task_bytes: u64,
    /// The cluster's task slots.
    pub parallelism: usize,
}

impl Settings {
    pub fn parse(entries: &BTreeMap<String, String>, parallelism: u32) -> Result<Self> {
        let mut options = Options::new("spark.lancet settings", entries)?;
        let levels = "one of off, error, warn, info, debug, trace";
        // The engine itself reads these two, to load this library.
        options.text("native.library");
        options.text("native.directory");
        let settings = Self {
            memory: options.bytes("memory")?.unwrap_or(1 << 30).max(64 << 20),
            log_level: options
                .take("log.level", levels, |level| level.parse().ok())?
                .unwrap_or(LevelFilter::Warn),
            execution: match options.choice("search.execution", &["auto", "driver", "distributed"])? {
                Some("driver") => Execution::Driver,
                Some("distributed") => Execution::Distributed,
                _ => Execution::Auto,
            },
            backend: match options.choice("search.backend", &["auto", "namespace", "local"])? {
                Some("namespace") => Backend::Namespace,
                Some("local") => Backend::Local,
                _ => Backend::Auto,
            },
            driver_max_bytes: options.bytes("search.driverMaxBytes")?.unwrap_or(512 << 20),
            task_bytes: options.bytes("scan.taskBytes")?.unwrap_or(128 << 20).max(1),
            parallelism: parallelism.max(1) as usize,
        };
        options.finish().map(|()| settings)
    }

    pub fn of(settings: Option<&proto::Settings>) -> Result<Self> {
        let settings = settings.cloned().unwrap_or_default();
        Self::parse(&settings.entries, settings.parallelism)
    }
}
