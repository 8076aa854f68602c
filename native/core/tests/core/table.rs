//! A table that Lance itself changes, and that Lancet indexes and searches.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, AsArray, Int32Array, RecordBatch, RecordBatchIterator, RecordBatchReader, StringArray,
};
use arrow::datatypes::{Float32Type, Int32Type, Int64Type};
use lance::Dataset;
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance::dataset::transaction::{Operation, Transaction, UpdateMode};
use lance::dataset::{CommitBuilder, UpdateBuilder, WriteMode, WriteParams};
use lance_index::scalar::FullTextSearchQuery;
use lancet_core::Result;
use lancet_core::proto::sql_type::Kind;
use lancet_core::proto::{
    self, Field, HiddenColumn, Predicate, ScanSpec, Search, Value, hidden_column, predicate, reply, request,
};

use crate::engine::{self, Engine};

#[derive(Debug, Clone)]
pub struct Row {
    pub id: i32,
    pub body: Option<String>,
    pub title: Option<String>,
}

pub fn rows(ids: std::ops::Range<i32>, body: &str) -> Vec<Row> {
    ids.map(|id| Row { id, body: Some(body.to_string()), title: None }).collect()
}

pub fn wait<T: Send>(work: impl Future<Output = lance::Result<T>> + Send) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(32 << 20).enable_all().build().unwrap()
    });
    // A test's own stack is too small for Lance when it is not optimised.
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(64 << 20)
            .spawn_scoped(scope, || RUNTIME.block_on(work))
            .unwrap()
            .join()
    })
    .unwrap()
    .unwrap()
}

fn reader(rows: &[Row], columns: &[usize]) -> impl RecordBatchReader + Send + 'static {
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("id", Arc::new(rows.iter().map(|row| row.id).collect::<Int32Array>()) as _, true),
        ("body", Arc::new(rows.iter().map(|row| row.body.clone()).collect::<StringArray>()) as _, true),
        ("title", Arc::new(rows.iter().map(|row| row.title.clone()).collect::<StringArray>()) as _, true),
    ]);
    let batch = batch.unwrap().project(columns).unwrap();
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}

pub fn path(name: &str) -> Option<proto::ColumnPath> {
    Some(proto::ColumnPath { names: vec![name.to_string()] })
}

pub fn search(kind: proto::search::Kind, columns: &[&str], text: &str, options: &str) -> Search {
    let columns = columns
        .iter()
        .map(|name| proto::SearchColumn { path: path(name), analyser: String::new(), name: name.to_string() })
        .collect();
    Search {
        kind: kind.into(),
        columns,
        query: Some(text.into()),
        options: options.to_string(),
        ..Search::default()
    }
}

#[derive(Clone)]
pub struct Table {
    pub uri: String,
    pub stable: bool,
    _folder: Arc<tempfile::TempDir>,
}

impl Table {
    pub fn create(rows: &[Row], rows_per_fragment: usize, stable: bool) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let uri = folder.path().join("t.lance").to_str().unwrap().to_string();
        let params = WriteParams {
            max_rows_per_file: rows_per_fragment,
            enable_stable_row_ids: stable,
            ..Default::default()
        };
        wait(Dataset::write(reader(rows, &[0, 1, 2]), &uri, Some(params)));
        Self { uri, stable, _folder: folder }
    }

    pub fn dataset(&self) -> Dataset {
        wait(Dataset::open(&self.uri))
    }

    pub fn append(&self, rows: &[Row]) {
        wait(Dataset::write(
            reader(rows, &[0, 1, 2]),
            &self.uri,
            Some(WriteParams { mode: WriteMode::Append, ..Default::default() }),
        ));
    }

    pub fn delete(&self, condition: &str) {
        wait(self.dataset().delete(condition));
    }

    pub fn update(&self, condition: &str, column: &str, text: &str) {
        let update = UpdateBuilder::new(self.dataset().into())
            .update_where(condition)
            .unwrap()
            .set(column, &format!("'{text}'"));
        wait(update.unwrap().build().unwrap().execute());
    }

    /// Gives `body` a new file in each of `fragments`, committed as an Update or as a Merge.
    pub fn rewrite_in_place(&self, rows: &[Row], fragments: impl Fn(usize) -> bool, as_merge: bool) {
        let dataset = self.dataset();
        let mut all = dataset.fragments().to_vec();
        let (mut updated_fragments, mut fields_modified) = (Vec::new(), Vec::new());
        for (position, mut fragment) in
            dataset.get_fragments().into_iter().enumerate().filter(|(position, _)| fragments(*position))
        {
            (all[position], fields_modified) =
                wait(fragment.update_columns(reader(rows, &[0, 1]), "id", "id"));
            updated_fragments.push(all[position].clone());
        }
        let operation = match as_merge {
            true => Operation::Merge {
                fragments: all,
                schema: dataset.schema().clone(),
                preserves_nullability: true,
            },
            false => Operation::Update {
                removed_fragment_ids: Vec::new(),
                updated_fragments,
                new_fragments: Vec::new(),
                fields_modified,
                compacted_sstables: Vec::new(),
                fields_for_preserving_frag_bitmap: Vec::new(),
                update_mode: Some(UpdateMode::RewriteColumns),
                inserted_rows_filter: None,
                updated_fragment_offsets: None,
            },
        };
        let transaction = Transaction::new_from_version(dataset.manifest.version, operation);
        wait(CommitBuilder::new(Arc::new(dataset)).execute(transaction));
    }

    pub fn compact(&self, target_rows_per_fragment: usize, defer: bool) {
        let options = CompactionOptions {
            target_rows_per_fragment,
            defer_index_remap: defer && !self.stable,
            ..Default::default()
        };
        wait(compact_files(&mut self.dataset(), options, None));
    }

    /// The ids that Lance's own search gives.
    pub fn lance_finds(&self, word: &str) -> Vec<i32> {
        let mut scanner = self.dataset().scan();
        scanner
            .project(&["id"])
            .unwrap()
            .full_text_search(
                FullTextSearchQuery::new(word.to_string()).with_column("body".to_string()).unwrap(),
            )
            .unwrap();
        let mut ids = wait(scanner.try_into_batch())["id"].as_primitive::<Int32Type>().values().to_vec();
        ids.sort_unstable();
        ids
    }

    pub fn sql_on(&self, engine: &mut Engine, text: &str) -> Result<proto::Rows> {
        let table = proto::Name {
            catalog: Some(Default::default()),
            parts: vec![self.uri.clone()],
            ..Default::default()
        };
        let settings = Some(proto::Settings { parallelism: 2, ..Default::default() });
        let statement = proto::RunStatement {
            text: text.to_string(),
            table: Some(table),
            settings,
            ..Default::default()
        };
        let reply::Kind::Rows(rows) = engine.call(request::Kind::RunStatement(statement))? else { panic!() };
        Ok(rows)
    }

    pub fn sql(&self, text: &str) -> Vec<Vec<Value>> {
        self.sql_on(&mut Engine::default(), text).unwrap().rows.into_iter().map(|row| row.values).collect()
    }

    /// Reads `id`, and the sum of `scored` as `score`.
    pub fn spec(&self, filter: Predicate, scored: Vec<Search>) -> ScanSpec {
        let latest =
            request::Kind::RefreshTable(proto::TableRef { uri: self.uri.clone(), ..Default::default() });
        let reply::Kind::TableRef(table) = Engine::default().call(latest).unwrap() else { panic!() };
        let score = HiddenColumn {
            name: "score".to_string(),
            kind: Some(hidden_column::Kind::Score(hidden_column::Score { searches: scored })),
        };
        let columns = vec![Field::new("id", Kind::Int), Field::new("score", Kind::Float)];
        ScanSpec {
            table: Some(table),
            columns,
            hidden: vec![score],
            filters: vec![filter],
            ..Default::default()
        }
    }

    pub fn spec_for(&self, word: &str) -> ScanSpec {
        let search = search(proto::search::Kind::Match, &["body"], word, "");
        self.spec(Predicate { kind: Some(predicate::Kind::Search(search.clone())) }, vec![search])
    }

    pub fn finds(&self, word: &str) -> Vec<i32> {
        scored(&self.spec_for(word)).into_iter().map(|(id, _)| id).collect()
    }
}

/// Ids and scores, by id.
pub fn scored(spec: &ScanSpec) -> Vec<(i32, f32)> {
    let mut found = Vec::new();
    for batch in engine::read(spec, &engine::prepare(spec)).unwrap() {
        let (ids, scores) =
            (batch.column(0).as_primitive::<Int32Type>(), batch.column(1).as_primitive::<Float32Type>());
        found.extend(ids.values().iter().copied().zip(scores.values().iter().copied()));
    }
    found.sort_by_key(|(id, _)| *id);
    found
}

/// The number of rows for each value of a text column, or of all rows.
pub fn counts(spec: &ScanSpec, by: Option<&str>) -> BTreeMap<Option<String>, i64> {
    let key = by.map(|name| Field::new(name, Kind::String));
    let columns = key.into_iter().chain([Field::new("count", Kind::Bigint)]).collect();
    let (facets, aggregates) = (by.and_then(path).into_iter().collect(), vec![Default::default()]);
    let spec = ScanSpec { count: true, facets, aggregates, columns, ..spec.clone() };
    let mut counts = BTreeMap::new();
    for batch in engine::read(&spec, &engine::prepare(&spec)).unwrap() {
        let keys = batch.column(0).as_string_opt::<i32>();
        for (row, count) in batch["count"].as_primitive::<Int64Type>().values().iter().enumerate() {
            let key = keys.filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row).to_string());
            *counts.entry(key).or_default() += count;
        }
    }
    counts
}
