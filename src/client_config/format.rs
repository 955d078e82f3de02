//! Describes the layout of an MCP client's config file. `clients.rs` has the description of each client.

use crate::config::{FileFormat, Transport};

#[derive(Clone, Copy)]
pub struct ClientConfigFormat {
    /// The candidate locations of the file, relative to the home directory. A leading `@/` stands for the
    /// platform's application config directory. If the variable of a leading `$VAR/` is set, only the paths
    /// with such a variable are candidates.
    pub(super) default_paths: &'static [&'static str],
    pub(super) file_format: FileFormat,
    /// The top-level key of the server entries.
    pub(super) servers_key: &'static str,
    /// Whether the entries are a list of objects with a `name`, and not a map by name.
    pub(super) is_list: bool,
    pub(super) transport_field: TransportField,
    /// `None` if the client lacks the Streamable HTTP transport.
    pub(super) http_url_key: Option<&'static str>,
    /// `None` if the client lacks the SSE transport.
    pub(super) sse_url_key: Option<&'static str>,
    /// `None` if the client cannot send custom headers.
    pub(super) headers_key: Option<&'static str>,
    pub(super) env_key: &'static str,
    /// Whether `command` is an array that also holds the arguments.
    pub(super) has_command_array: bool,
    pub(super) supports_cwd: bool,
    pub(super) variable_syntax: VariableSyntax,
    /// A regular expression for further references that the client expands and mcphub cannot.
    pub(super) unsupported_syntax_pattern: Option<&'static str>,
    pub(super) env_forwarding: EnvForwarding,
    pub(super) enablement_flag: EnablementFlag,
    /// The key of an entry's allowlist of tools.
    pub(super) included_tools_key: Option<&'static str>,
    /// The key of an entry's denylist of tools.
    pub(super) excluded_tools_key: Option<&'static str>,
}

/// The member of an entry that names its transport. A transport whose value is `None` omits the member.
#[derive(Clone, Copy)]
pub(super) struct TransportField {
    pub key: &'static str,
    pub stdio: Option<&'static str>,
    pub http: Option<&'static str>,
    pub sse: Option<&'static str>,
}

/// How an entry refers to an environment variable.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum VariableSyntax {
    Unsupported,
    /// Only as a whole value, through keys such as `env_vars`.
    Codex,
    /// `${NAME}` or `${NAME:-default}`.
    Dollar,
    /// `${env:NAME}`.
    DollarEnv,
    /// `{env:NAME}`.
    BraceEnv,
}

/// Which of its own environment variables a client passes to the servers that it starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EnvForwarding {
    All,
    AllExceptClientToken,
    AllExceptSecrets,
    Minimal,
}

/// The boolean member that disables an entry.
#[derive(Clone, Copy)]
pub(super) enum EnablementFlag {
    DisabledIfTrue(&'static str),
    DisabledIfFalse(&'static str),
}

impl ClientConfigFormat {
    /// The most common layout, which each client's description overrides.
    pub(super) const DEFAULT: Self = Self {
        default_paths: &[],
        file_format: FileFormat::Json,
        servers_key: "mcpServers",
        is_list: false,
        transport_field: TransportField::OMITTED,
        http_url_key: Some("url"),
        sse_url_key: Some("url"),
        headers_key: Some("headers"),
        env_key: "env",
        has_command_array: false,
        supports_cwd: false,
        variable_syntax: VariableSyntax::Unsupported,
        unsupported_syntax_pattern: None,
        env_forwarding: EnvForwarding::All,
        enablement_flag: EnablementFlag::DisabledIfTrue("disabled"),
        included_tools_key: None,
        excluded_tools_key: None,
    };

    /// The layout of the `mcpServers` snippets in servers' READMEs.
    pub const README: Self =
        Self { supports_cwd: true, variable_syntax: VariableSyntax::Dollar, ..Self::DEFAULT };

    /// Whether the client can connect over Streamable HTTP with an `Authorization` header.
    pub fn supports_bearer_token(&self) -> bool {
        self.http_url_key.is_some() && self.headers_key.is_some()
    }
}

impl TransportField {
    pub const OMITTED: Self = Self { key: "type", stdio: None, http: None, sse: None };
    pub const STANDARD: Self =
        Self { key: "type", stdio: Some("stdio"), http: Some("http"), sse: Some("sse") };
    pub const SSE_ONLY: Self = Self { key: "transport", sse: Some("sse"), ..Self::OMITTED };

    pub fn get_value(&self, transport: Transport) -> Option<&'static str> {
        match transport {
            Transport::Stdio => self.stdio,
            Transport::Http => self.http,
            Transport::Sse => self.sse,
        }
    }
}
