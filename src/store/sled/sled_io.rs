//! Opens and flushes a sled database without the failure modes of sled 0.34's own calls.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::store::error::{Result, StoreError};

const CACHE_BYTES: u64 = 8 << 20;
/// sled's file lock outlives the previous handle or process briefly.
const FILE_LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const FILE_LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);
const FAILURE_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Opens or creates the database in `directory`, with no background flusher: that would sync an idle database
/// twice a second.
pub fn open_database(directory: &Path) -> Result<sled::Db> {
    // sled mistakes a snapshot whose write was interrupted for the latest complete one.
    remove_files(directory, |name| name.starts_with("snap.") && name.ends_with(".generating"))?;
    let started = Instant::now();
    loop {
        let open =
            || sled::Config::new().path(directory).cache_capacity(CACHE_BYTES).flush_every_ms(None).open();
        match std::panic::catch_unwind(open) {
            Ok(Err(error))
                if error.to_string().contains("acquire lock") && started.elapsed() < FILE_LOCK_TIMEOUT =>
            {
                thread::sleep(FILE_LOCK_RETRY_INTERVAL);
            }
            Ok(opened) => return opened.map_err(|error| convert_error(directory, error)),
            Err(_) => {
                return Err(StoreError::Damaged {
                    directory: directory.into(),
                    reason: "it cannot be read".into(),
                });
            }
        }
    }
}

/// Writes sled's buffers to its file, which does not `fsync` it.
///
/// When a background write fails, sled records the error without waking the threads that wait for that write.
/// So the flush runs on sled's thread pool while this thread polls for the error.
pub fn flush_buffers(database: &sled::Db) -> sled::Result<()> {
    let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
    let mut flush = pin!(database.flush_async());
    loop {
        if let Poll::Ready(outcome) = flush.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome.map(drop);
        }
        thread::park_timeout(FAILURE_POLL_INTERVAL);
        if has_failed(database) {
            // A flush that starts after the failure returns the error at once, and wakes the waiting threads.
            let _ = database.flush();
        }
    }
}

/// After one failed write, sled rejects all writes until the database is opened again.
pub fn has_failed(database: &sled::Db) -> bool {
    database.context.global_error().is_err()
}

/// Reports damage only for an error that concerns the file's contents, never for an exhausted resource.
pub fn convert_error(directory: &Path, error: sled::Error) -> StoreError {
    match error {
        sled::Error::Io(error)
            if !matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidData) =>
        {
            error.into()
        }
        other => StoreError::Damaged { directory: directory.into(), reason: other.to_string() },
    }
}

/// Removes the files of `directory` whose name satisfies `is_selected`.
pub fn remove_files(directory: &Path, is_selected: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in directory.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&is_selected) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
