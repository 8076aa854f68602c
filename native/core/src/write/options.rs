//! The options of a write.

use lance::dataset::WriteParams;
use lance_file::version::LanceFileVersion;

use crate::base::options::Options;
use crate::proto::{ColumnPath, Name, PartitionField, WritePlan};
use crate::table::storage::settings::COMMON_KEYS;
use crate::table::{FILE_FORMAT, STABLE_ROW_IDS};
use crate::{Error, Result, catalog};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: u64 = 4 << 20;
const MAX_BATCH_BYTES: u64 = 256 << 20;

/// What the engine acts on itself, and passes along. A stream's id comes from its checkpoint.
const ENGINE_OPTIONS: [&str; 8] = [
    "catalog",
    "checkpointLocation",
    "queryName",
    "streamingQueryId",
    "asyncProgressTrackingEnabled",
    "asyncProgressTrackingCheckpointIntervalMs",
    "_asyncProgressTrackingOverrideSinkSupportCheck",
    "lancet.save_mode",
];

pub struct WriteOptions {
    /// The sizes of files.
    pub params: WriteParams,
    pub batch_rows: u32,
    pub batch_bytes: u32,
    pub path: Option<String>,
    pub overwrite: bool,
    /// An overwrite leaves the partitions that get no rows.
    pub only_written_partitions: Option<bool>,
    /// From `partitionBy`, in a save to a path.
    pub partitioning: Vec<PartitionField>,
    pub overwrite_schema: Option<bool>,
    pub merge_schema: bool,
    /// The engine turns this into the condition of an overwrite, and then asks for `checks_rows`.
    pub replace_where: Option<String>,
    /// The written rows must meet that condition too.
    pub checks_rows: bool,
    pub user_metadata: Option<String>,
    /// DELETE, UPDATE or MERGE.
    pub command: Option<String>,
    pub large_types: bool,
    pub layout: Layout,
    /// Which rows are inserted depends on which were absent.
    pub serializable: bool,
    /// To lose the race for a new table is no error.
    pub if_not_exists: bool,
}

/// What is fixed when a table is created. Options and properties both give it.
#[derive(Clone, Copy)]
pub struct Layout {
    pub file_format: Option<LanceFileVersion>,
    pub stable_row_ids: Option<bool>,
}

impl Layout {
    pub fn take(given: &mut Options) -> Result<Self> {
        let formats = "a Lance file format such as 2.1, STABLE or LEGACY";
        Ok(Self {
            file_format: given.take(FILE_FORMAT, formats, |name| name.parse().ok())?,
            stable_row_ids: given.flag(STABLE_ROW_IDS)?,
        })
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            file_format: self.file_format.or(other.file_format),
            stable_row_ids: self.stable_row_ids.or(other.stable_row_ids),
        }
    }
}

/// Spark gives each list of columns as JSON.
fn partitioning(options: &mut Options) -> Result<Vec<PartitionField>> {
    let mut fields = Vec::new();
    for (option, transform) in [("__partition_columns", "identity"), ("__clustering_columns", "cluster_by")] {
        let names: Vec<String> = serde_json::from_str(&options.text(option).unwrap_or("[]".to_string()))?;
        fields.extend(names.into_iter().map(|name| PartitionField {
            transform: transform.to_string(),
            columns: vec![ColumnPath { names: vec![name] }],
            constants: Vec::new(),
        }));
    }
    Ok(fields)
}

impl WriteOptions {
    /// A `replaceWhere` that is left over would replace every row, or none.
    pub fn require_replace_where_taken(&self) -> Result<()> {
        if self.replace_where.is_none() || self.checks_rows {
            return Ok(());
        }
        Err(Error::invalid(
            "'replaceWhere' needs the mode overwrite without another condition, the table's own partitions or none, and io.lancet.spark.LancetExtensions in spark.sql.extensions",
        ))
    }

    pub fn of(plan: &WritePlan) -> Result<Self> {
        Self::parse(&Name { options: plan.options.clone(), ..Name::default() })
    }

    pub fn parse(name: &Name) -> Result<Self> {
        let mut options = catalog::own_options("write options", name)?;
        options.refuse(
            &["use_queued_write_buffer", "queue_depth"],
            "leave it out, as writing always overlaps with the conversion of rows",
        )?;
        options.refuse(
            &["lance.streaming.dedupe.lookback.versions"],
            "leave it out, as the table keeps each stream's last batch",
        )?;
        options
            .refuse(&["version", "versionAsOf", "timestampAsOf"], "a past version or a tag is read-only")?;
        // The table was found by it.
        options.text("branch");
        let command = options.text("lancet.command");
        let defaults = WriteParams::default();
        let params = WriteParams {
            max_rows_per_file: options
                .count("max_row_per_file")?
                .or(options.count("max_rows_per_file")?)
                .unwrap_or(defaults.max_rows_per_file),
            max_rows_per_group: options.count("max_rows_per_group")?.unwrap_or(defaults.max_rows_per_group),
            max_bytes_per_file: options
                .bytes("max_bytes_per_file")?
                .map_or(defaults.max_bytes_per_file, |bytes| bytes.max(1) as usize),
            blob_pack_file_size_threshold: options
                .bytes("blob_pack_file_size_threshold")?
                .map(|bytes| bytes as usize),
            auto_cleanup: None,
            ..defaults
        };
        let parsed = Self {
            params,
            batch_rows: options.count("batch_size")?.unwrap_or(BATCH_ROWS) as u32,
            batch_bytes: options.bytes("max_batch_bytes")?.unwrap_or(BATCH_BYTES).min(MAX_BATCH_BYTES) as u32,
            path: options.text("path"),
            overwrite: options.choice("write_mode", &["append", "overwrite"])? == Some("overwrite"),
            only_written_partitions: options
                .choice("partitionOverwriteMode", &["static", "dynamic"])?
                .map(|mode| mode == "dynamic"),
            partitioning: partitioning(&mut options)?,
            overwrite_schema: options.flag("overwriteSchema")?,
            merge_schema: options.flag("mergeSchema")?.or(options.flag("merge-schema")?).unwrap_or(false),
            replace_where: options.text("replaceWhere"),
            checks_rows: options.flag("lancet.checks_rows")?.unwrap_or(false),
            user_metadata: options.text("userMetadata"),
            large_types: options.flag("use_large_var_types")?.unwrap_or(false),
            layout: Layout::take(&mut options)?,
            serializable: options.flag("lancet.serializable")?.unwrap_or(command.as_deref() == Some("MERGE")),
            command,
            if_not_exists: options.flag("lancet.if_not_exists")?.unwrap_or(false),
        };
        if parsed.replace_where.is_some()
            && (parsed.only_written_partitions == Some(true) || parsed.overwrite_schema == Some(true))
        {
            return Err(options.error(
                "'replaceWhere' goes with neither 'overwriteSchema' nor a dynamic 'partitionOverwriteMode'",
            ));
        }
        ENGINE_OPTIONS.into_iter().for_each(|known| drop(options.text(known)));
        options.finish_among(&COMMON_KEYS).map(|()| parsed)
    }
}
