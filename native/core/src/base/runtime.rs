//! What the process shares: threads, the log, and the memory budget.

use std::ffi::{CStr, CString};
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use lance::session::Session;
use lance_io::object_store::ObjectStoreRegistry;
use log4rs::append::console::{ConsoleAppender, Target};
use log4rs::config::{Appender, Config, Logger, Root};
use log4rs::encode::pattern::PatternEncoder;
use once_cell::sync::OnceCell;
use parking_lot::RwLock;
use tokio::task::JoinSet;

use crate::base::cache::Cache;
use crate::base::cancel::{Token, checkpoint};
use crate::base::settings::{CACHE_ADVICE, Settings};
use crate::{Error, Result, proto};

/// Lance's futures are deep, above all when unoptimised. Untouched stack costs no memory.
const STACK_BYTES: usize = 16 << 20;
const OVERLAPPED_READS: usize = 32;
/// The allocator keeps freed memory for each thread, and one sparse read would start hundreds.
const FILE_THREADS_PER_CORE: usize = 8;

/// What one task's read holds: batches of about this size, and this much read ahead of them.
pub const BATCH_BYTES: u64 = 16 << 20;
pub const READ_AHEAD_BYTES: u64 = 64 << 20;
/// An index build is far slower than storage. Lance would read 256 MiB ahead of it, and 2 GiB on S3.
const BUILD_READ_AHEAD_BYTES: &CStr = c"33554432";
pub const TIDY_EVERY: Duration = Duration::from_secs(1);

/// Makes the kinds of object store that a session can reach.
type Stores = fn() -> ObjectStoreRegistry;

pub struct Runtime {
    pub tokio: tokio::runtime::Runtime,
    /// Times the engine's waits. The workers' own timers stand still while all of them compute.
    /// Long work runs on its blocking threads, where no file's read waits behind it.
    pub clock: tokio::runtime::Runtime,
    pub cache: Cache,
    pub cores: usize,
    /// What the cache and all reservations may hold together. Lance's caches have the rest.
    pub pool_bytes: u64,
    memory: u64,
    stores: Stores,
    session: RwLock<Arc<Session>>,
}

static RUNTIME: OnceCell<Runtime> = OnceCell::new();
static CPU_THREADS: OnceCell<CString> = OnceCell::new();

/// The value for a limit that Lance takes only from the environment, where the user has set none.
pub fn lance_limit(variable: &CStr) -> Option<&'static CStr> {
    match variable.to_bytes() {
        b"LANCE_CPU_THREADS" => CPU_THREADS.get().map(CString::as_c_str),
        b"LANCE_DEFAULT_IO_BUFFER_SIZE" => Some(BUILD_READ_AHEAD_BYTES),
        _ => None,
    }
}

pub fn runtime() -> Result<&'static Runtime> {
    RUNTIME.get().ok_or_else(|| Error::internal("the native library is not configured"))
}

/// The first call sizes the threads and the memory. Later calls change only the log level.
pub fn configure(request: &proto::Configure, stores: Stores) -> Result<()> {
    let settings = Settings::parse(&request.settings, request.cores)?;
    RUNTIME.get_or_try_init(|| Runtime::new(&settings, stores))?;
    set_log(settings.log_level)
}

impl Runtime {
    fn new(settings: &Settings, stores: Stores) -> Result<Self> {
        let cores = settings.parallelism;
        CPU_THREADS.get_or_try_init(|| CString::new(cores.to_string()).map_err(Error::internal))?;
        set_log(settings.log_level)?;
        lancet_search::set_checkpoint(checkpoint);
        for name in ["LANCE_INDEX_CACHE_SIZE", "LANCE_METADATA_CACHE_SIZE", "LANCE_ALLOCATOR_SIZE"] {
            if std::env::var_os(name).is_some() {
                log::warn!("{name} has no effect; {CACHE_ADVICE}");
            }
        }
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.max(2))
            .max_blocking_threads(FILE_THREADS_PER_CORE * cores.max(2))
            .thread_name("lancet")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        let clock = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("lancet-clock")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build()?;
        clock.spawn(tidy());
        let memory = settings.memory;
        let session = {
            let _context = tokio.enter();
            RwLock::new(new_session(memory, stores))
        };
        let pool_bytes = memory / 5 * 4;
        let cache = Cache::new(pool_bytes / 2, pool_bytes);
        Ok(Self { tokio, clock, cache, cores, pool_bytes, memory, stores, session })
    }

    pub fn session(&self) -> Arc<Session> {
        self.session.read().clone()
    }

    /// Empties Lance's caches, some of which know a table only by its path and version, and
    /// drops whatever of ours leads to them.
    pub fn forget_tables(&self) {
        *self.session.write() = new_session(self.memory, self.stores);
        self.cache.forget_tables();
    }

    /// What one index build, or one group of a join's queries, may hold with every core at work.
    pub fn build_bytes(&self) -> u64 {
        self.pool_bytes / 2 / self.cores as u64
    }
}

async fn tidy() {
    loop {
        tokio::time::sleep(TIDY_EVERY).await;
        if let Some(runtime) = RUNTIME.get() {
            runtime.cache.release_unused();
        }
    }
}

fn new_session(memory: u64, stores: Stores) -> Arc<Session> {
    let twentieth = (memory / 20) as usize;
    Arc::new(Session::new(3 * twentieth, twentieth, Arc::new(stores())))
}

fn set_log(level: log::LevelFilter) -> Result<()> {
    static HANDLE: OnceCell<Option<log4rs::Handle>> = OnceCell::new();
    // A program that embeds this library may have a logger already, and then keeps it.
    match HANDLE.get_or_try_init(|| log_config(level).map(|config| log4rs::init_config(config).ok()))? {
        Some(handle) => handle.set_config(log_config(level)?),
        None => log::set_max_level(level),
    }
    Ok(())
}

fn log_config(level: log::LevelFilter) -> Result<Config> {
    let pattern = PatternEncoder::new("{d(%y/%m/%d %H:%M:%S)} {l} {t}: {m}{n}");
    let stderr = ConsoleAppender::builder().target(Target::Stderr).encoder(Box::new(pattern)).build();
    // These warn about Lance's own budget whenever a segment's files are only copied, as ours are, and
    // about the limit on a batch's bytes for every file of format 2.0, and twice about not knowing HDFS.
    // Users can do nothing about any of it.
    let noisy = [
        "lance_index::scalar::inverted::builder",
        "lance_encoding::decoder",
        "lance_io::object_store",
        "lance_table::io::commit",
    ];
    let quieter = if level == log::LevelFilter::Warn { log::LevelFilter::Error } else { level };
    Config::builder()
        .loggers(noisy.map(|name| Logger::builder().build(name, quieter)))
        .loggers(
            ["lance_io::object_store::throttle", "lance_io::object_store::providers"]
                .map(|name| Logger::builder().build(name, level)),
        )
        .appender(Appender::builder().build("stderr", Box::new(stderr)))
        .build(Root::builder().appender("stderr").build(level))
        .map_err(Error::internal)
}

/// Runs `work` on any worker thread, and cancels it if this future is dropped.
pub async fn spawned<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let mut set = JoinSet::new();
    set.spawn(Token::current().over(work));
    set.join_next().await.ok_or_else(|| Error::internal("a spawned task vanished"))??
}

/// Waits for independent reads side by side, and gives their results in order.
pub async fn overlapped<T>(reads: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(reads).buffered(OVERLAPPED_READS).try_collect().await
}
