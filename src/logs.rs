//! Log files with size-based rotation.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rolling_file::{BasicRollingFileAppender, RollingConditionBasic};

use crate::clock;

/// A file of this size is renamed to `NAME.log.1`, which replaces the previous file of that name.
const MAX_FILE_BYTES: u64 = 1 << 20;
const ROTATED_FILE_COUNT: usize = 1;

pub struct LogFile {
    path: PathBuf,
    /// Opened by the first write, so that reading a log creates no file.
    appender: Mutex<Option<BasicRollingFileAppender>>,
}

impl LogFile {
    /// The standard error of the server with the public prefix `server_prefix` or, for `None`, the hub's own log. The files get the default mode, so
    /// `log_directory` must be private.
    pub fn new(log_directory: &Path, server_prefix: Option<&str>) -> Self {
        let file_name = match server_prefix {
            Some(prefix) => format!("server-{prefix}.log"),
            None => "hub.log".into(),
        };
        Self { path: log_directory.join(file_name), appender: Mutex::new(None) }
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    /// Appends `line` with a timestamp. Write errors are ignored, since they must not fail a call.
    pub fn write_line(&self, line: &str) {
        let timestamp = clock::format_rfc3339(clock::get_unix_seconds());
        let _ = self.append_bytes(format!("{timestamp} {line}\n").as_bytes());
    }

    /// The rotated file's content, followed by the current file's.
    pub fn read_contents(&self) -> String {
        let rotated_bytes = std::fs::read(self.path.with_added_extension("1")).unwrap_or_default();
        let current_bytes = std::fs::read(&self.path).unwrap_or_default();
        String::from_utf8_lossy(&[rotated_bytes, current_bytes].concat()).into()
    }

    fn append_bytes(&self, bytes: &[u8]) -> io::Result<()> {
        let mut appender = self.appender.lock();
        let appender = match &mut *appender {
            Some(appender) => appender,
            None => appender.insert(self.open_appender()?),
        };
        appender.write_all(bytes)
    }

    fn open_appender(&self) -> io::Result<BasicRollingFileAppender> {
        let condition = RollingConditionBasic::new().max_size(MAX_FILE_BYTES);
        // Without a buffer, `mcphub logs` sees each line at once and a crash loses none.
        let buffer_bytes = 0;
        BasicRollingFileAppender::new_with_buffer_capacity(
            &self.path,
            condition,
            ROTATED_FILE_COUNT,
            buffer_bytes,
        )
    }
}

impl Write for &LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append_bytes(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes one line that fills a file, so that the next write rotates it.
    fn fill_file(log_file: &LogFile, label: &str) {
        log_file.write_line(&format!("{label} {}", "x".repeat(MAX_FILE_BYTES as usize)));
    }

    fn read_labels(log_file: &LogFile) -> Vec<String> {
        log_file.read_contents().lines().map(|line| line.split(' ').nth(1).unwrap().into()).collect()
    }

    #[test]
    fn keeps_one_rotated_file() {
        let directory = tempfile::tempdir().unwrap();
        let log_file = LogFile::new(directory.path(), None);
        fill_file(&log_file, "first");
        fill_file(&log_file, "second");
        log_file.write_line("third");
        assert_eq!(read_labels(&log_file), ["second", "third"]);
        assert_eq!(directory.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn continues_after_operator_deletes_rotated_file() {
        let directory = tempfile::tempdir().unwrap();
        let log_file = LogFile::new(directory.path(), None);
        fill_file(&log_file, "first");
        fill_file(&log_file, "second");
        std::fs::remove_file(directory.path().join("hub.log.1")).unwrap();
        log_file.write_line("third");
        assert_eq!(read_labels(&log_file), ["second", "third"]);
    }
}
