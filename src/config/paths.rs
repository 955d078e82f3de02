//! The locations of the config file and the state directory. The working directory is never searched.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail};

use crate::digest::Digest;
use crate::os;

const CONFIG_FILE_NAMES: [&str; 4] = ["mcphub.yaml", "mcphub.yml", "mcphub.toml", "mcphub.json"];
/// `sockaddr_un` has 104 bytes for the path on macOS.
const MAX_SOCKET_PATH_BYTES: usize = 100;

#[derive(Debug, Clone)]
pub struct Paths {
    /// The config file.
    pub config: PathBuf,
    /// The state directory.
    pub state: PathBuf,
    /// The directory into which `mcphub model pull` downloads. All configs share it.
    pub model: Option<PathBuf>,
}

impl Paths {
    /// `config` and `state` are the values of `--config` and `--db`.
    pub fn resolve_paths(config: Option<&Path>, state: Option<&Path>) -> anyhow::Result<Self> {
        let config = match config {
            Some(path) => normalize_path(path)?,
            None => normalize_path(&find_default_config()?)?,
        };
        let state = match state {
            Some(path) => normalize_path(path)?,
            None => normalize_path(&get_data_directory()?.join(derive_state_name(&config)))?,
        };
        let model = get_data_directory().ok().map(|directory| directory.join("models/all-MiniLM-L6-v2"));
        Ok(Self { config, state, model })
    }

    /// The flags with which a process resolves these paths when `HOME` is its only environment variable.
    pub fn list_path_flags(&self) -> Vec<String> {
        let home = std::env::home_dir().unwrap_or_default();
        let is_at = |path: &Path, relative_to_home: String| {
            normalize_path(&home.join(relative_to_home)).is_ok_and(|default_path| default_path == path)
        };
        let mut flags = Vec::new();
        if !CONFIG_FILE_NAMES.iter().any(|name| is_at(&self.config, format!(".config/mcphub/{name}"))) {
            flags.extend(["--config".into(), self.config.display().to_string()]);
        }
        if !is_at(&self.state, format!(".local/share/mcphub/{}", derive_state_name(&self.config))) {
            flags.extend(["--db".into(), self.state.display().to_string()]);
        }
        flags
    }

    pub fn get_store_directory(&self) -> PathBuf {
        self.state.join("store")
    }

    pub fn get_log_directory(&self) -> PathBuf {
        self.state.join("logs")
    }

    /// The directory of lock files and of the records of running child processes.
    pub fn get_run_directory(&self) -> PathBuf {
        self.state.join("run")
    }

    /// Depends only on the state directory, because agents pass different values of variables like `TMPDIR`.
    pub fn get_socket_path(&self) -> PathBuf {
        let preferred_path = self.get_run_directory().join("hub.sock");
        if preferred_path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return preferred_path;
        }
        let name = Digest::from_bytes(self.state.as_os_str().as_encoded_bytes()).to_short_hex(12);
        format!("/tmp/mcphub-{}/{name}.sock", os::get_user_id()).into()
    }

    /// Creates the state directories, accessible only to the current user.
    pub fn create_directories(&self) -> anyhow::Result<()> {
        let socket_directory = self.get_socket_path().parent().unwrap_or(&self.state).to_owned();
        for directory in
            [self.get_run_directory(), self.get_log_directory(), self.get_store_directory(), socket_directory]
        {
            os::ensure_private_directory(&directory).with_context(|| {
                format!("cannot use {} for state; choose a directory with --db", directory.display())
            })?;
        }
        Ok(())
    }
}

/// Hashes the path without its extension, so that a config retains its state when its format changes.
fn derive_state_name(config_path: &Path) -> String {
    Digest::from_bytes(config_path.with_extension("").as_os_str().as_encoded_bytes()).to_short_hex(6)
}

fn find_default_config() -> anyhow::Result<PathBuf> {
    let directory = get_base_directory("XDG_CONFIG_HOME", ".config")?;
    let mut existing_names = CONFIG_FILE_NAMES.into_iter().filter(|name| directory.join(name).exists());
    let name = existing_names.next().unwrap_or(CONFIG_FILE_NAMES[0]);
    if let Some(other_name) = existing_names.next() {
        bail!(
            "{} contains both {name} and {other_name}; remove one, or choose with --config",
            directory.display()
        );
    }
    Ok(directory.join(name))
}

fn get_data_directory() -> anyhow::Result<PathBuf> {
    get_base_directory("XDG_DATA_HOME", ".local/share")
}

/// The `mcphub` directory under `$variable`, or under `~/home_subdirectory` if that is not an absolute path.
fn get_base_directory(variable: &str, home_subdirectory: &str) -> anyhow::Result<PathBuf> {
    let base_directory = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|directory| directory.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(home_subdirectory)))
        .context("cannot determine the home directory; set HOME, or pass --config and --db")?;
    Ok(base_directory.join("mcphub"))
}

/// Canonicalizes a path that may not exist yet. A final symbolic link to a file is not resolved.
fn normalize_path(path: &Path) -> anyhow::Result<PathBuf> {
    let absolute_path = std::path::absolute(expand_home(path, std::env::home_dir().as_deref()))?;
    let mut normalized = PathBuf::new();
    for component in absolute_path.components() {
        normalized = normalized.canonicalize().unwrap_or(normalized);
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    Ok(if normalized.is_dir() { normalized.canonicalize()? } else { normalized })
}

/// Replaces a leading `~` component of `path` with `home`.
pub fn expand_home(path: &Path, home: Option<&Path>) -> PathBuf {
    match (path.strip_prefix("~"), home) {
        (Ok(relative_path), Some(home)) => home.components().chain(relative_path.components()).collect(),
        _ => path.into(),
    }
}
