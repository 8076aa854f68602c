//! Local index files that stay open between searches. They are few, and close when left unused.

use std::any::Any;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::Result;
use crate::base::cache::Key;
use crate::base::runtime::{TIDY_EVERY, runtime};

const MOST: NonZeroUsize = NonZeroUsize::MIN.saturating_add(127);
/// A deleted file keeps its disk space while it is open.
const IDLE: Duration = Duration::from_secs(5);

type Reader = Box<dyn Any + Send>;

pub struct OpenFiles(Mutex<LruCache<Key, (Reader, Instant)>>);

/// The process's.
pub fn open_files() -> Result<&'static OpenFiles> {
    static FILES: OnceCell<OpenFiles> = OnceCell::new();
    FILES.get_or_try_init(|| {
        runtime()?.clock.spawn(async {
            loop {
                tokio::time::sleep(TIDY_EVERY).await;
                FILES.get().into_iter().for_each(OpenFiles::close_idle);
            }
        });
        Ok(OpenFiles(Mutex::new(LruCache::new(MOST))))
    })
}

impl OpenFiles {
    pub fn get<T: Any + Clone>(&self, key: Key) -> Option<T> {
        let mut files = self.0.lock();
        let (reader, used) = files.get_mut(&key)?;
        *used = Instant::now();
        reader.downcast_ref().cloned()
    }

    pub fn put(&self, key: Key, reader: impl Any + Send) {
        self.0.lock().put(key, (Box::new(reader), Instant::now()));
    }

    fn close_idle(&self) {
        let mut files = self.0.lock();
        while files.peek_lru().is_some_and(|(_, (_, used))| used.elapsed() > IDLE) {
            files.pop_lru();
        }
    }
}
