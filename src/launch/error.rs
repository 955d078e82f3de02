//! Why a server's settings cannot be resolved. The messages contain no secret values.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use crate::config::ConfigDuration;

#[derive(Debug, Clone, thiserror::Error)]
pub enum LaunchError {
    /// A malformed template, or the name of a server or secret that the config does not define.
    #[error(transparent)]
    InvalidConfig(Arc<dyn std::error::Error + Send + Sync>),
    #[error("${{{name}}} is not set; set it in the environment of {process}")]
    UnsetVariable { name: String, process: &'static str },
    #[error("${{file:{path}}} cannot be read: {cause}")]
    UnreadableFile { path: String, cause: Arc<io::Error> },
    #[error("${{secret:{name}}} cannot be read: {cause}")]
    UnreadableSecret { name: String, cause: SecretError },
    #[error("its `url` is not a valid http:// or https:// address")]
    InvalidUrl,
    #[error("`{0}` is not a valid header name")]
    InvalidHeaderName(String),
    #[error("the value of the header {0} contains a control character")]
    InvalidHeaderValue(String),
}

impl LaunchError {
    pub(super) fn from_config_error(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::InvalidConfig(Arc::from(error.into()))
    }
}

/// Why a command cannot be executed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ExecutableError {
    #[error("the directory {0} does not exist; check `cwd`")]
    MissingDirectory(PathBuf),
    #[error("`{0}` is not executable; run `chmod +x` on it")]
    NotExecutable(PathBuf),
    #[error("its `command` has a space and was not found; put its arguments in `args`")]
    ArgumentsInCommand,
    #[error("the command `{0}` was not found; install it, or give its full path in `command`")]
    NotFound(PathBuf),
}

/// Why a secret's command produced no value.
#[derive(Debug, Clone, thiserror::Error)]
pub enum SecretError {
    #[error(transparent)]
    Executable(#[from] ExecutableError),
    #[error(transparent)]
    Io(Arc<io::Error>),
    #[error("its command did not finish within {0}")]
    TimedOut(ConfigDuration),
    #[error("its command printed more than the limit of {limit_kib} KiB")]
    OutputTooLarge { limit_kib: u64 },
    #[error("its command's output is not UTF-8")]
    OutputNotUtf8,
    #[error("its command printed nothing")]
    EmptyOutput,
    #[error("its command ended with {status}.{}{stderr}", if stderr.is_empty() { "" } else { " " })]
    CommandFailed { status: ExitStatus, stderr: String },
}

impl From<io::Error> for SecretError {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}
