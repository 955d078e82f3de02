//! Detects edits of the config file.
//!
//! The file is polled, because change events miss symbolic links, renames and mounted volumes.

use std::mem::replace;
use std::path::{Path, PathBuf};

use crate::config::{Config, ConfigError, read_config_file};
use crate::digest::Digest;
use crate::os::{FileFingerprint, get_file_fingerprint};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReloadMode {
    /// Reads the file now, so that a command or a new client sees an edit that was saved just before it connected.
    Immediate,
    /// Reads a changed file only when two consecutive polls find the same fingerprint, because a partially written
    /// config can grant more access than the complete one.
    Debounced,
}

pub(super) struct ConfigWatcher {
    path: PathBuf,
    last_polled_fingerprint: FileFingerprint,
    last_read_fingerprint: FileFingerprint,
    /// `None` if the last read failed.
    content_digest: Option<Digest>,
    reload_error: Option<String>,
}

impl ConfigWatcher {
    /// Loads the config at `path`, and returns it with a watcher for later edits.
    pub fn load_config(path: &Path) -> Result<(Self, Config), ConfigError> {
        // The fingerprint is taken first, so that an edit during the read is detected by the next poll.
        let fingerprint = get_file_fingerprint(path);
        let source = read_config_file(path)?;
        let watcher = Self {
            path: path.into(),
            last_polled_fingerprint: fingerprint,
            last_read_fingerprint: fingerprint,
            content_digest: Some(Digest::from_bytes(&source)),
            reload_error: None,
        };
        Ok((watcher, Config::parse_source(&source, path)?))
    }

    /// Returns the new config if the file's content has changed and is valid. An invalid edit is logged once.
    pub fn poll_config(&mut self, mode: ReloadMode) -> Option<Config> {
        let fingerprint = get_file_fingerprint(&self.path);
        let is_stable = replace(&mut self.last_polled_fingerprint, fingerprint) == fingerprint;
        if mode == ReloadMode::Debounced && (!is_stable || self.last_read_fingerprint == fingerprint) {
            return None;
        }
        self.last_read_fingerprint = fingerprint;
        let source = read_config_file(&self.path);
        let content_digest = source.as_ref().ok().map(Digest::from_bytes);
        if replace(&mut self.content_digest, content_digest) == content_digest {
            return None;
        }
        match source.and_then(|source| Config::parse_source(&source, &self.path)) {
            Ok(config) => {
                self.reload_error = None;
                Some(config)
            }
            Err(error) => {
                let message = format!("the config was not reloaded, so the old one stays in force: {error}");
                tracing::error!("{message}");
                self.reload_error = Some(message);
                None
            }
        }
    }

    /// Why the file on disk is not the applied config.
    pub fn get_reload_error(&self) -> Option<String> {
        self.reload_error.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::ReloadMode::{Debounced, Immediate};
    use super::*;

    fn create_watcher() -> (tempfile::TempDir, ConfigWatcher) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("mcphub.yaml");
        std::fs::write(&path, "linger: 1s").unwrap();
        (directory, ConfigWatcher::load_config(&path).unwrap().0)
    }

    #[test]
    fn debounced_poll_waits_for_stable_fingerprint() {
        let (_directory, mut watcher) = create_watcher();
        std::fs::write(&watcher.path, "linger: 20s").unwrap();
        assert!(watcher.poll_config(Debounced).is_none());
        std::fs::write(&watcher.path, "linger: 300s").unwrap();
        assert!(watcher.poll_config(Debounced).is_none());
        assert_eq!(watcher.poll_config(Debounced).unwrap().linger.0.as_secs(), 300);
        assert!(watcher.poll_config(Debounced).is_none());
    }

    #[test]
    fn invalid_edit_sets_error_until_corrected() {
        let (_directory, mut watcher) = create_watcher();
        std::fs::write(&watcher.path, "lingr: 2s").unwrap();
        assert!(watcher.poll_config(Immediate).is_none());
        assert!(watcher.get_reload_error().unwrap().contains("lingr"));
        std::fs::write(&watcher.path, "linger: 2s").unwrap();
        assert_eq!(watcher.poll_config(Immediate).unwrap().linger.0.as_secs(), 2);
        assert_eq!(watcher.get_reload_error(), None);
    }
}
