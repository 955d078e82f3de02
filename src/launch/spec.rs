//! A process to run or a URL to connect to, with every reference resolved.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderMap, Uri};

use super::account::Account;
use super::error::ExecutableError;
use super::oauth_settings::OAuthSettings;
use crate::http_client::NetworkSettings;

const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct ProcessSpec {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// If `None`, the process gets an empty private directory.
    pub cwd: Option<PathBuf>,
}

#[derive(Clone)]
pub struct RemoteSpec {
    pub url: Uri,
    pub headers: HeaderMap,
    /// Whether the server uses the HTTP+SSE transport of protocol version 2024-11-05.
    pub is_sse: bool,
    pub network: NetworkSettings,
    /// `None` if `headers` contains `Authorization`.
    pub oauth: Option<OAuthSettings>,
    /// `None` if `oauth` is, and outside a hub.
    pub account: Option<Arc<dyn Account>>,
}

impl ProcessSpec {
    /// Checks that `cwd` exists, and looks `command` up in the `PATH` of `env`.
    pub fn find_executable(&self) -> Result<PathBuf, ExecutableError> {
        if let Some(cwd) = &self.cwd
            && !cwd.is_dir()
        {
            return Err(ExecutableError::MissingDirectory(cwd.clone()));
        }
        let search_path = self.env.get("PATH").map_or(DEFAULT_SEARCH_PATH, String::as_str);
        // A relative entry would execute a file from the agent's project directory.
        let directories = std::env::split_paths(search_path).filter(|directory| directory.is_absolute());
        let search_path = std::env::join_paths(directories).ok().filter(|paths| !paths.is_empty());
        let executables = which::which_in_global(&self.command, search_path);
        executables.ok().and_then(|mut paths| paths.next()).ok_or_else(|| self.diagnose_missing_executable())
    }

    fn diagnose_missing_executable(&self) -> ExecutableError {
        if self.command.is_file() {
            ExecutableError::NotExecutable(self.command.clone())
        } else if self.command.is_relative() && self.command.to_string_lossy().contains(' ') {
            ExecutableError::ArgumentsInCommand
        } else {
            ExecutableError::NotFound(self.command.clone())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_executable(command: &str, search_path: &str) -> Result<PathBuf, ExecutableError> {
        let env = [("PATH".into(), search_path.into())].into();
        ProcessSpec { command: command.into(), args: Vec::new(), env, cwd: None }.find_executable()
    }

    #[test]
    fn searches_only_the_absolute_entries_of_the_process_path() {
        assert_eq!(find_executable("sh", "/nonexistent:/bin"), Ok("/bin/sh".into()));
        assert_eq!(find_executable("/bin/sh", ""), Ok("/bin/sh".into()));
        let relative_bin = format!("{}bin", "../".repeat(32));
        assert!(std::path::Path::new(&relative_bin).join("sh").exists());
        assert_eq!(find_executable("sh", &relative_bin), Err(ExecutableError::NotFound("sh".into())));
    }

    #[test]
    fn diagnoses_a_command_that_cannot_run() {
        let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        assert_eq!(find_executable(manifest, "/bin"), Err(ExecutableError::NotExecutable(manifest.into())));
        assert_eq!(find_executable("sh -c true", "/bin"), Err(ExecutableError::ArgumentsInCommand));
    }
}
