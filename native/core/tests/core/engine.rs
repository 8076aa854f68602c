//! A small engine in Spark's place: it runs tasks one by one, and lets a test step in.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Once};
use std::time::Duration;

use arrow::array::{RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field};
use arrow::ffi::{FFI_ArrowArray, from_ffi_and_data_type};
use lancet_core::proto::{self, Prepared, ReadScan, Reply, Request, ScanSpec, TaskResults, reply, request};
use lancet_core::{Result, call, types};
use prost::Message;

type Rival = Box<dyn FnOnce() + Send>;

/// By table: what to do after Lancet's last check, just before its commit.
static IN_COMMIT_WINDOW: LazyLock<Mutex<HashMap<String, Rival>>> = LazyLock::new(Mutex::default);

/// Lancet logs a line at that point, and the logger runs on the committing thread.
struct CommitWatcher;

impl log::Log for CommitWatcher {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() == "lancet_core::table::transaction"
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let line = record.args().to_string();
            let rival = IN_COMMIT_WINDOW.lock().unwrap().remove(line.rsplit(' ').next().unwrap());
            if let Some(rival) = rival {
                tokio::task::block_in_place(|| std::thread::spawn(rival).join().unwrap());
            }
        }
    }

    fn flush(&self) {}
}

pub fn in_commit_window(uri: &str, rival: impl FnOnce() + Send + 'static) {
    IN_COMMIT_WINDOW.lock().unwrap().insert(uri.to_string(), Box::new(rival));
}

pub fn commit_window_passed(uri: &str) -> bool {
    !IN_COMMIT_WINDOW.lock().unwrap().contains_key(uri)
}

pub fn invoke(request: request::Kind) -> reply::Kind {
    call::invoke(&Request { kind: Some(request) }.encode_to_vec()).kind.unwrap()
}

fn configure() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        log::set_logger(&CommitWatcher).unwrap();
        let settings = [("log.level".to_string(), "debug".to_string())].into();
        assert!(matches!(
            invoke(request::Kind::Configure(proto::Configure { settings, cores: 2 })),
            reply::Kind::Done(_)
        ));
    });
}

#[derive(Default)]
pub struct Engine<'a> {
    /// Runs once, after the first tasks and before their results are handed in.
    pub after_tasks: Option<Box<dyn FnOnce() + 'a>>,
    /// Run each task twice and use the second result, as a retry or speculation would.
    pub repeat_tasks: bool,
    pub layout: Option<DataType>,
    pub batches: Vec<RecordBatch>,
}

impl Engine<'_> {
    pub fn call(&mut self, request: request::Kind) -> Result<reply::Kind> {
        match self.run(&Request { kind: Some(request) }.encode_to_vec()).kind.unwrap() {
            reply::Kind::Failure(failure) => Err(failure.into()),
            other => Ok(other),
        }
    }

    fn run(&mut self, request: &[u8]) -> Reply {
        configure();
        let wait = Duration::from_secs(300);
        let handle = call::start(request).unwrap();
        loop {
            let reply = call::poll(handle, wait).unwrap().expect("the call hangs");
            match reply.kind.as_ref().unwrap() {
                reply::Kind::Tasks(tasks) => {
                    let attempts = if self.repeat_tasks { 2 } else { 1 };
                    let run = |task: &proto::tasks::Task| {
                        (0..attempts)
                            .map(|_| Engine::default().run(&task.request))
                            .collect::<Vec<_>>()
                            .pop()
                            .unwrap()
                    };
                    let replies = tasks.tasks.iter().map(|task| run(task).encode_to_vec()).collect();
                    self.after_tasks.take().into_iter().for_each(|step| step());
                    assert!(
                        call::feed(handle, wait, || Ok(TaskResults { replies }.encode_to_vec())).unwrap()
                    );
                }
                reply::Kind::Batch(address) => {
                    // SAFETY: the address is of a live array until the next poll, and the C Data
                    // interface lets a consumer move an array out by leaving a released one.
                    let data = unsafe {
                        let array =
                            std::ptr::replace(*address as *mut FFI_ArrowArray, FFI_ArrowArray::empty());
                        from_ffi_and_data_type(array, self.layout.clone().unwrap())
                    };
                    self.batches.push(StructArray::from(data.unwrap()).into());
                }
                _ => {
                    call::close(handle);
                    return reply;
                }
            }
        }
    }
}

pub fn prepare(spec: &ScanSpec) -> Prepared {
    let reply::Kind::Prepared(prepared) =
        Engine::default().call(request::Kind::PrepareScan(spec.clone())).unwrap()
    else {
        panic!()
    };
    prepared
}

pub fn read(spec: &ScanSpec, prepared: &Prepared) -> Result<Vec<RecordBatch>> {
    let fields = spec
        .columns
        .iter()
        .map(|column| Arc::new(Field::new(&column.name, types::layout(column).unwrap(), true)));
    let mut engine = Engine { layout: Some(DataType::Struct(fields.collect())), ..Engine::default() };
    let reply::Kind::ScanPlan(plan) = engine.call(request::Kind::PlanScan(spec.clone()))? else { panic!() };
    for part in plan.parts {
        engine.call(request::Kind::ReadScan(ReadScan {
            spec: Some(spec.clone()),
            part: Some(part),
            prepared: Some(prepared.clone()),
            unread: Vec::new(),
        }))?;
    }
    Ok(engine.batches)
}
