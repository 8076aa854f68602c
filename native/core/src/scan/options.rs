//! The read options and the settings that a scan follows.

use std::collections::BTreeMap;

use crate::base::options::Options;
use crate::base::settings::{CACHE_ADVICE, Execution, Settings};
use crate::table::DEFAULT_BATCH_ROWS;
use crate::{Result, proto};

#[derive(Clone)]
pub struct ReadOptions {
    pub settings: Settings,
    pub batch_rows: usize,
    pub use_scalar_index: bool,
}

impl ReadOptions {
    pub fn of(given: &BTreeMap<String, String>, settings: Option<&proto::Settings>) -> Result<Self> {
        let mut options = Options::new("read options", given)?;
        options.refuse(&["nearest", "fullTextQuery"], "use VECTOR_SEARCH, SEARCH or lance_match")?;
        options.refuse(&["index_cache_size", "metadata_cache_size"], CACHE_ADVICE)?;
        options.refuse(&["block_size"], "leave it out")?;
        if options.flag("executor_credential_refresh")? == Some(false) {
            return Err(options.error(
                "executor_credential_refresh cannot be false; credentials that expire are always renewed",
            ));
        }
        let mut settings = Settings::of(settings)?;
        if let Some(distributed) = options.flag("fts.distributed_topn")? {
            settings.execution = if distributed { Execution::Distributed } else { Execution::Driver };
        }
        let batch_rows = options.count("batch_size")?.unwrap_or(DEFAULT_BATCH_ROWS);
        let use_scalar_index = options.flag("use_scalar_index")?.unwrap_or(true);
        Ok(Self { settings, batch_rows, use_scalar_index })
    }
}
