//! Errors from loading the config file and from looking up names in it.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::units::ByteSize;
use crate::text;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ConfigError {
    #[error("there is no config at {0}; create one with `mcphub init`, or name one with --config")]
    Missing(PathBuf),
    #[error("cannot read {path}: the file is larger than the limit of {limit}")]
    TooLarge { path: PathBuf, limit: ByteSize },
    #[error("cannot read {0}: the file is not UTF-8 text; save it as UTF-8")]
    NotUtf8(PathBuf),
    #[error("cannot read {path}: {error}")]
    Unreadable { path: PathBuf, error: Arc<io::Error> },
    #[error("{}", format_diagnostics(path, problems))]
    Invalid { path: PathBuf, problems: Vec<Diagnostic> },
}

impl ConfigError {
    /// `errors` have byte offsets into `source`, the text of the file at `path`.
    pub(super) fn from_offset_errors(
        path: &Path,
        source: &str,
        errors: impl IntoIterator<Item = OffsetError>,
    ) -> Self {
        let problems = errors.into_iter().map(|error| error.into_diagnostic(source)).collect();
        Self::Invalid { path: path.into(), problems }
    }
}

/// One `PATH:LINE: MESSAGE` line for each diagnostic.
fn format_diagnostics(path: &Path, diagnostics: &[Diagnostic]) -> String {
    let format_line = |diagnostic| format!("{}:{diagnostic}", path.display());
    Vec::from_iter(diagnostics.iter().map(format_line)).join("\n")
}

/// An error at a line of a file.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.line, self.message)
    }
}

/// An error at a byte offset of a file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct OffsetError {
    /// `None` for an error from serde, until the deserializer of the enclosing node sets it.
    pub offset: Option<usize>,
    pub message: String,
}

impl OffsetError {
    pub fn new(offset: usize, message: impl Display) -> Self {
        Self { offset: Some(offset), message: message.to_string() }
    }

    pub fn with_default_offset(mut self, offset: usize) -> Self {
        self.offset.get_or_insert(offset);
        self
    }

    fn into_diagnostic(self, source: &str) -> Diagnostic {
        let preceding_text = &source[..source.floor_char_boundary(self.offset.unwrap_or(0))];
        // A line ends with LF, CR or CRLF.
        let line_break_count =
            preceding_text.matches(['\n', '\r']).count() - preceding_text.matches("\r\n").count();
        Diagnostic { line: line_break_count + 1, message: self.message }
    }
}

/// The config has no server, agent, profile or secret with the requested name.
///
/// The message lists every name of that kind, so it is for operators and not for HTTP callers.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", text::format_unknown_name(kind, name, known_names.iter().map(String::as_str)))]
pub struct UnknownNameError {
    /// `server`, `agent`, `profile` or `secret`.
    pub kind: &'static str,
    pub name: String,
    known_names: Vec<String>,
}

impl UnknownNameError {
    pub(super) fn new(kind: &'static str, name: &str, known_names: impl Iterator<Item: ToString>) -> Self {
        Self { kind, name: name.into(), known_names: known_names.map(|name| name.to_string()).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_map_to_lines_with_every_line_ending() {
        for source in ["a\nb\nc", "a\r\nb\r\nc", "a\rb\rc"] {
            let error = OffsetError::new(source.len() - 1, "invalid");
            let error = ConfigError::from_offset_errors(Path::new("c.yaml"), source, [error]);
            assert_eq!(error.to_string(), "c.yaml:3: invalid", "{source:?}");
        }
    }

    #[test]
    fn unknown_name_suggests_the_closest_match() {
        let error = UnknownNameError::new("server", "gti", ["files", "git"].into_iter());
        assert_eq!(error.to_string(), "unknown server `gti`; did you mean `git`? (known: files, git)");
    }
}
