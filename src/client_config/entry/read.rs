//! Converts an entry from a client's format to mcphub's.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::server_entry::ServerEntry;
use crate::client_config::format::{ClientConfigFormat, VariableSyntax};
use crate::config::Transport;
use crate::config::template::{self, TemplateError};

/// The keys, in any client's format, that mcphub's config has no equivalent for.
const UNSUPPORTED_KEYS: [&str; 5] = ["envFile", "oauth", "auth", "headersHelper", "authProviderType"];
/// In order of precedence.
const URL_KEYS: [&str; 3] = ["httpUrl", "url", "serverUrl"];

/// The reason why mcphub could not run a client's entry the way the client does.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EntryReadError {
    #[error("it uses `{0}`, which mcphub has no equivalent for")]
    UnsupportedKey(&'static str),
    #[error("it has neither a command nor an HTTP URL")]
    MissingTarget,
    #[error("it uses ${{{0}}}, which only that client can expand")]
    ClientVariable(String),
    #[error("it has a reference that only that client can expand")]
    ClientSyntax,
    #[error("its path `{0}` is relative to the project")]
    RelativePath(String),
    #[error(transparent)]
    Template(#[from] TemplateError),
}

type Result<T> = std::result::Result<T, EntryReadError>;

impl ServerEntry {
    pub fn from_client_value(value: &Value, format: &ClientConfigFormat) -> Result<Self> {
        let is_set = |key: &&str| !matches!(value[key], Value::Null | Value::Bool(false));
        if let Some(key) = UNSUPPORTED_KEYS.into_iter().find(is_set) {
            return Err(EntryReadError::UnsupportedKey(key));
        }
        match URL_KEYS.into_iter().find(|key| value[key].is_string()) {
            Some(url_key) => read_remote_entry(value, url_key, format),
            None => read_stdio_entry(value, format),
        }
    }
}

fn read_stdio_entry(value: &Value, format: &ClientConfigFormat) -> Result<ServerEntry> {
    if !value["command"].is_string() && !value["command"].is_array() {
        return Err(EntryReadError::MissingTarget);
    }
    let syntax = format.variable_syntax;
    let command_line = as_list(&value["command"]).iter().chain(as_list(&value["args"]));
    let mut command_line = command_line.map(|argument| read_template(argument, syntax));
    let mut entry = ServerEntry {
        command: command_line.next().transpose()?,
        args: command_line.collect::<Result<_>>()?,
        env: read_template_map(&value[format.env_key], syntax)?,
        ..ServerEntry::default()
    };
    if !value["cwd"].is_null() {
        entry.cwd = Some(read_template(&value["cwd"], syntax)?);
    }
    // Codex lists the variables that it forwards.
    for name in value["env_vars"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        entry.env.entry(name.into()).or_insert(format!("${{{name}}}"));
    }
    Ok(entry)
}

/// `url_key` is the member of `value` that holds the URL.
fn read_remote_entry(value: &Value, url_key: &str, format: &ClientConfigFormat) -> Result<ServerEntry> {
    let url = read_template(&value[url_key], format.variable_syntax)?;
    let is_sse_key = format.sse_url_key == Some(url_key) && format.http_url_key != Some(url_key);
    let has_sse_path = url_key != "httpUrl" && url.trim_end_matches('/').ends_with("/sse");
    let is_sse = match value["type"].as_str().or(value["transport"].as_str()) {
        None => is_sse_key || has_sse_path,
        Some("remote") => has_sse_path,
        Some(transport) => transport == "sse",
    };
    let mut headers = match format.headers_key {
        Some(key) => read_template_map(&value[key], format.variable_syntax)?,
        None => BTreeMap::new(),
    };
    // These members name the variable that holds a header's value.
    if let Some(variable) = value["bearer_token_env_var"].as_str().or(value["bearerTokenEnvVar"].as_str()) {
        headers.insert("Authorization".into(), format!("Bearer ${{{variable}}}"));
    }
    for (header, variable) in value["env_http_headers"].as_object().into_iter().flatten() {
        if let Some(variable) = variable.as_str() {
            headers.insert(header.clone(), format!("${{{variable}}}"));
        }
    }
    Ok(ServerEntry {
        url: Some(url),
        transport: is_sse.then_some(Transport::Sse),
        headers,
        ..ServerEntry::default()
    })
}

/// Treats null as an empty list, and any other value that is not an array as a list of one item.
fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        item => std::slice::from_ref(item),
    }
}

/// Reads a map, or a list of `NAME=value` strings.
fn read_template_map(value: &Value, syntax: VariableSyntax) -> Result<BTreeMap<String, String>> {
    let mut templates = BTreeMap::new();
    let assignments = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    for (name, text) in assignments.filter_map(|assignment| assignment.split_once('=')) {
        templates.insert(name.into(), import_references(text, syntax)?);
    }
    for (name, member) in value.as_object().into_iter().flatten() {
        templates.insert(name.clone(), read_template(member, syntax)?);
    }
    Ok(templates)
}

/// A value that is not a string, such as a port number, is read as its JSON text.
fn read_template(value: &Value, syntax: VariableSyntax) -> Result<String> {
    match value {
        Value::String(text) => import_references(text, syntax),
        _ => import_references(&value.to_string(), syntax),
    }
}

/// Rewrites the references in `text` from `syntax` to mcphub's syntax.
fn import_references(text: &str, syntax: VariableSyntax) -> Result<String> {
    /// A value that is only `$NAME` or `Bearer $NAME`.
    static UNBRACED_REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(Bearer )?\$([A-Z_][A-Z0-9_]*)$").expect("the pattern is valid"));
    let template = match syntax {
        VariableSyntax::Unsupported | VariableSyntax::Codex => template::escape_literal(text),
        VariableSyntax::Dollar => UNBRACED_REFERENCE.replace(text, "$1$${$2}").into_owned(),
        VariableSyntax::DollarEnv => {
            let is_portable =
                |reference: &str| reference.starts_with("env:") || reference.starts_with("userHome}");
            if let Some(reference) = text.split("${").skip(1).find(|reference| !is_portable(reference)) {
                let name = reference.split('}').next().unwrap_or_default();
                return Err(EntryReadError::ClientVariable(name.into()));
            }
            text.replace("${env:", "${").replace("${userHome}", "${HOME}")
        }
        VariableSyntax::BraceEnv => {
            template::escape_literal(text).replace("{env:", "${").replace("{file:", "${file:")
        }
    };
    template::validate_template(&template)?;
    Ok(template)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::ClientType;

    fn read_entry(client_type: ClientType, value: Value) -> Result<ServerEntry> {
        ServerEntry::from_client_value(&value, &ClientConfigFormat::for_client(client_type))
    }

    #[test]
    fn references_are_converted_from_each_syntax() {
        for (syntax, text, expected) in [
            (VariableSyntax::Unsupported, "${KEY}", "$${KEY}"),
            (VariableSyntax::Dollar, "Bearer $KEY", "Bearer ${KEY}"),
            (VariableSyntax::Dollar, "${KEY:-x}", "${KEY:-x}"),
            (VariableSyntax::DollarEnv, "${userHome}/${env:KEY}", "${HOME}/${KEY}"),
            (VariableSyntax::BraceEnv, "{env:KEY} {file:~/key} ${x}", "${KEY} ${file:~/key} $${x}"),
        ] {
            assert_eq!(import_references(text, syntax).unwrap(), expected);
        }
    }

    #[test]
    fn entries_that_mcphub_cannot_reproduce_are_rejected() {
        let get_error = |value| read_entry(ClientType::Vscode, value).unwrap_err();
        assert_eq!(get_error(json!({"args": ["x"]})), EntryReadError::MissingTarget);
        assert_eq!(
            get_error(json!({"command": "x", "envFile": ".env"})),
            EntryReadError::UnsupportedKey("envFile")
        );
        assert_eq!(
            get_error(json!({"command": "x", "args": ["${workspaceFolder}/a"]})),
            EntryReadError::ClientVariable("workspaceFolder".into())
        );
    }

    #[test]
    fn sse_is_inferred_from_the_type_the_url_key_or_the_path() {
        for (client_type, value, is_sse) in [
            (ClientType::Claude, json!({"type": "sse", "url": "https://a/mcp"}), true),
            (ClientType::Claude, json!({"type": "http", "url": "https://a/sse"}), false),
            (ClientType::Cursor, json!({"url": "https://a/sse/"}), true),
            (ClientType::Cursor, json!({"url": "https://a/mcp"}), false),
            (ClientType::Opencode, json!({"type": "remote", "url": "https://a/sse"}), true),
            (ClientType::Qwen, json!({"url": "https://a/mcp"}), true),
            (ClientType::Qwen, json!({"httpUrl": "https://a/sse"}), false),
        ] {
            let transport = read_entry(client_type, value.clone()).unwrap().transport;
            assert_eq!(transport, is_sse.then_some(Transport::Sse), "{client_type}: {value}");
        }
    }
}
