//! The location and layout of each supported client's config file. A new client needs a constant here and a
//! `ClientType` variant.

use std::path::{Path, PathBuf};

use super::format::EnablementFlag::{DisabledIfFalse, DisabledIfTrue};
use super::format::{ClientConfigFormat, EnvForwarding, TransportField, VariableSyntax};
use crate::config::{ClientType, FileFormat};

impl ClientConfigFormat {
    pub fn for_client(client_type: ClientType) -> Self {
        match client_type {
            ClientType::Claude => CLAUDE,
            ClientType::ClaudeDesktop => CLAUDE_DESKTOP,
            ClientType::Codex => CODEX,
            ClientType::Copilot => COPILOT,
            ClientType::Crush => CRUSH,
            ClientType::Cursor => CURSOR,
            ClientType::Forge => FORGE,
            ClientType::Gemini => GEMINI,
            ClientType::Hermes => HERMES,
            ClientType::Kilo => KILO,
            ClientType::Kimi => KIMI,
            ClientType::LocalAgent => LOCAL_AGENT,
            ClientType::Opencode => OPENCODE,
            ClientType::Qwen => QWEN,
            ClientType::Vscode => VSCODE,
            ClientType::Windsurf => WINDSURF,
            ClientType::Zed => ZED,
        }
    }
}

/// The first candidate path that exists, or else the first whose directory exists, or else the first.
pub(super) fn find_default_path(client_type: ClientType, home: &Path) -> PathBuf {
    // Forge prefers `~/forge` to `~/.forge` if that directory exists.
    if client_type == ClientType::Forge && home.join("forge").is_dir() {
        return home.join("forge/.mcp.json");
    }
    let candidates = list_candidate_paths(ClientConfigFormat::for_client(client_type).default_paths, home);
    let existing_file = candidates.iter().find(|path| path.exists());
    let in_existing_directory = candidates.iter().find(|path| path.parent().is_some_and(Path::exists));
    existing_file.or(in_existing_directory).unwrap_or(&candidates[0]).clone()
}

/// Expands `templates` to paths. Those that start with a `$VAR/` that is set exclude all others. Otherwise a template is
/// relative to `home`, or with a leading `@/` to the platform's application config directory.
fn list_candidate_paths(templates: &[&str], home: &Path) -> Vec<PathBuf> {
    let expand_variable = |template: &&str| {
        let (variable, relative_path) = template.strip_prefix('$')?.split_once('/')?;
        Some(read_path_variable(variable)?.join(relative_path))
    };
    let overridden_paths = Vec::from_iter(templates.iter().filter_map(expand_variable));
    if !overridden_paths.is_empty() {
        return overridden_paths;
    }
    let application_directory = if cfg!(target_os = "macos") {
        home.join("Library/Application Support")
    } else {
        read_path_variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"))
    };
    let expand_base = |template: &&str| match template.strip_prefix("@/") {
        Some(relative_path) => application_directory.join(relative_path),
        None => home.join(template),
    };
    templates.iter().filter(|template| !template.starts_with('$')).map(expand_base).collect()
}

fn read_path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

const CLAUDE: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$CLAUDE_CONFIG_DIR/.claude.json", ".claude.json"],
    transport_field: TransportField::STANDARD,
    variable_syntax: VariableSyntax::Dollar,
    ..ClientConfigFormat::DEFAULT
};

const CLAUDE_DESKTOP: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["@/Claude/claude_desktop_config.json"],
    http_url_key: None,
    sse_url_key: None,
    env_forwarding: EnvForwarding::Minimal,
    ..ClientConfigFormat::DEFAULT
};

const CODEX: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$CODEX_HOME/config.toml", ".codex/config.toml"],
    file_format: FileFormat::Toml,
    servers_key: "mcp_servers",
    sse_url_key: None,
    headers_key: Some("http_headers"),
    supports_cwd: true,
    variable_syntax: VariableSyntax::Codex,
    env_forwarding: EnvForwarding::Minimal,
    enablement_flag: DisabledIfFalse("enabled"),
    included_tools_key: Some("enabled_tools"),
    excluded_tools_key: Some("disabled_tools"),
    ..ClientConfigFormat::DEFAULT
};

const COPILOT: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$COPILOT_HOME/mcp-config.json", ".copilot/mcp-config.json"],
    transport_field: TransportField { stdio: Some("local"), ..TransportField::STANDARD },
    supports_cwd: true,
    variable_syntax: VariableSyntax::Dollar,
    env_forwarding: EnvForwarding::AllExceptClientToken,
    included_tools_key: Some("tools"),
    ..ClientConfigFormat::DEFAULT
};

const CRUSH: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$XDG_CONFIG_HOME/crush/crush.json", ".config/crush/crush.json"],
    servers_key: "mcp",
    transport_field: TransportField::STANDARD,
    variable_syntax: VariableSyntax::Dollar,
    unsupported_syntax_pattern: Some(r"\$[A-Za-z_(]"),
    excluded_tools_key: Some("disabled_tools"),
    ..ClientConfigFormat::DEFAULT
};

const CURSOR: ClientConfigFormat = ClientConfigFormat {
    default_paths: &[".cursor/mcp.json"],
    variable_syntax: VariableSyntax::DollarEnv,
    env_forwarding: EnvForwarding::AllExceptSecrets,
    ..ClientConfigFormat::DEFAULT
};

const FORGE: ClientConfigFormat = ClientConfigFormat {
    default_paths: &[".forge/.mcp.json"],
    unsupported_syntax_pattern: Some(r"\{\{"),
    enablement_flag: DisabledIfTrue("disable"),
    ..ClientConfigFormat::DEFAULT
};

const GEMINI: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$GEMINI_CLI_HOME/.gemini/settings.json", ".gemini/settings.json"],
    transport_field: TransportField { stdio: None, ..TransportField::STANDARD },
    supports_cwd: true,
    variable_syntax: VariableSyntax::Dollar,
    unsupported_syntax_pattern: Some(r"\$[A-Za-z_]"),
    env_forwarding: EnvForwarding::AllExceptSecrets,
    included_tools_key: Some("includeTools"),
    excluded_tools_key: Some("excludeTools"),
    ..ClientConfigFormat::DEFAULT
};

const HERMES: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$HERMES_HOME/config.yaml", ".hermes/config.yaml"],
    file_format: FileFormat::Yaml,
    servers_key: "mcp_servers",
    transport_field: TransportField::SSE_ONLY,
    variable_syntax: VariableSyntax::Dollar,
    env_forwarding: EnvForwarding::Minimal,
    enablement_flag: DisabledIfFalse("enabled"),
    ..ClientConfigFormat::DEFAULT
};

const KILO: ClientConfigFormat = ClientConfigFormat {
    default_paths: &[
        "$XDG_CONFIG_HOME/kilo/kilo.jsonc",
        "$XDG_CONFIG_HOME/kilo/kilo.json",
        ".config/kilo/kilo.jsonc",
        ".config/kilo/kilo.json",
    ],
    ..OPENCODE
};

const KIMI: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$KIMI_CODE_HOME/mcp.json", ".kimi/mcp.json", ".kimi-code/mcp.json"],
    transport_field: TransportField::SSE_ONLY,
    supports_cwd: true,
    env_forwarding: EnvForwarding::Minimal,
    enablement_flag: DisabledIfFalse("enabled"),
    included_tools_key: Some("enabledTools"),
    excluded_tools_key: Some("disabledTools"),
    ..ClientConfigFormat::DEFAULT
};

const LOCAL_AGENT: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$XDG_CONFIG_HOME/local-agent/config.yaml", ".config/local-agent/config.yaml"],
    file_format: FileFormat::Yaml,
    servers_key: "servers",
    is_list: true,
    transport_field: TransportField { http: Some("streamable-http"), ..TransportField::SSE_ONLY },
    headers_key: None,
    ..ClientConfigFormat::DEFAULT
};

const OPENCODE: ClientConfigFormat = ClientConfigFormat {
    default_paths: &[
        "$XDG_CONFIG_HOME/opencode/opencode.jsonc",
        "$XDG_CONFIG_HOME/opencode/opencode.json",
        ".config/opencode/opencode.jsonc",
        ".config/opencode/opencode.json",
    ],
    servers_key: "mcp",
    transport_field: TransportField {
        key: "type",
        stdio: Some("local"),
        http: Some("remote"),
        sse: Some("remote"),
    },
    env_key: "environment",
    has_command_array: true,
    variable_syntax: VariableSyntax::BraceEnv,
    unsupported_syntax_pattern: Some(r"\{file:[^/~]"),
    enablement_flag: DisabledIfFalse("enabled"),
    ..ClientConfigFormat::DEFAULT
};

const QWEN: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$QWEN_HOME/settings.json", ".qwen/settings.json"],
    transport_field: TransportField::OMITTED,
    http_url_key: Some("httpUrl"),
    env_forwarding: EnvForwarding::All,
    ..GEMINI
};

const VSCODE: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["@/Code/User/mcp.json"],
    servers_key: "servers",
    transport_field: TransportField::STANDARD,
    supports_cwd: true,
    variable_syntax: VariableSyntax::DollarEnv,
    ..ClientConfigFormat::DEFAULT
};

const WINDSURF: ClientConfigFormat = ClientConfigFormat {
    default_paths: &[".codeium/windsurf/mcp_config.json"],
    http_url_key: Some("serverUrl"),
    sse_url_key: Some("serverUrl"),
    variable_syntax: VariableSyntax::DollarEnv,
    env_forwarding: EnvForwarding::AllExceptSecrets,
    excluded_tools_key: Some("disabledTools"),
    ..ClientConfigFormat::DEFAULT
};

const ZED: ClientConfigFormat = ClientConfigFormat {
    default_paths: &["$XDG_CONFIG_HOME/zed/settings.json", ".config/zed/settings.json"],
    servers_key: "context_servers",
    sse_url_key: None,
    enablement_flag: DisabledIfFalse("enabled"),
    ..ClientConfigFormat::DEFAULT
};
