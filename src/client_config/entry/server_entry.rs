//! A server entry in a form that is independent of any client.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::config::{Server, Transport, expand_home};

/// How to start or connect to a server. Its strings are templates in mcphub's syntax, and it serializes as a
/// server of mcphub's config.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ServerEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `None` unless it is SSE, since `command` and `url` imply the other transports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

impl ServerEntry {
    pub fn from_server(server: &Server) -> Self {
        let (command, args) = server.build_command_line();
        Self {
            command: server.command.is_some().then_some(command),
            args,
            env: server.env.clone(),
            cwd: server.cwd.clone(),
            url: server.url.clone(),
            transport: server.transport.filter(|transport| *transport == Transport::Sse),
            headers: server.headers.clone(),
        }
    }

    /// Resolves `~` and the paths that are relative to `config_directory`, which a client would not do.
    pub fn with_absolute_paths(mut self, config_directory: &Path) -> Self {
        let home = std::env::home_dir();
        let command_path = self.command.iter_mut().filter(|command| command.contains('/'));
        let home_arguments = self.args.iter_mut().filter(|arg| *arg == "~" || arg.starts_with("~/"));
        for path in command_path.chain(&mut self.cwd).chain(home_arguments) {
            if !path.starts_with("${") {
                let absolute_path = config_directory.join(expand_home(Path::new(path), home.as_deref()));
                // Iterating over the components removes `.` segments.
                *path = PathBuf::from_iter(absolute_path.components()).display().to_string();
            }
        }
        self
    }

    /// Whether the entry starts mcphub, or connects with one of its tokens.
    pub fn is_gateway(&self) -> bool {
        let starts_mcphub =
            self.command.as_ref().is_some_and(|command| Path::new(command).ends_with("mcphub"))
                && self.args.iter().any(|arg| arg == "serve");
        starts_mcphub || self.headers.values().any(|value| value.contains("mcphub_"))
    }
}
