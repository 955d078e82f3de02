//! Converts an entry from mcphub's format to a client's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::server_entry::ServerEntry;
use crate::client_config::format::{ClientConfigFormat, VariableSyntax};
use crate::config::Transport;
use crate::config::template::{self, TemplateError, TemplateToken};

/// The part of an entry that a client's format cannot express. In the messages, "it" is the client.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EntryWriteError {
    #[error("it has no {0} transport")]
    Transport(Transport),
    #[error("it cannot set a working directory")]
    WorkingDirectory,
    #[error("it cannot send headers")]
    Headers,
    #[error("it cannot express the reference to {0}, and secrets are never written out")]
    Variable(String),
    #[error("it cannot read ${{secret:{0}}}, and secrets are never written out")]
    Secret(String),
    #[error("it cannot read ${{file:{0}}}, and secrets are never written out")]
    File(String),
    #[error(transparent)]
    Template(#[from] TemplateError),
}

type Result<T> = std::result::Result<T, EntryWriteError>;

impl ServerEntry {
    pub fn to_client_value(&self, format: &ClientConfigFormat) -> Result<Value> {
        let syntax = format.variable_syntax;
        let mut entry = self.clone();
        let codex_members =
            if syntax == VariableSyntax::Codex { entry.take_codex_references() } else { json!({}) };

        let mut value = entry.write_target(format)?;
        if let Some(cwd) = &entry.cwd {
            if !format.supports_cwd {
                return Err(EntryWriteError::WorkingDirectory);
            }
            value["cwd"] = export_references(cwd, syntax)?.into();
        }
        if !entry.env.is_empty() {
            let env = export_template_map(&entry.env, syntax)?;
            // The client whose entries are a list also has its environment as a list.
            value[format.env_key] = if format.is_list {
                env.iter().map(|(name, text)| format!("{name}={text}")).collect()
            } else {
                json!(env)
            };
        }
        if !entry.headers.is_empty() {
            let headers_key = format.headers_key.ok_or(EntryWriteError::Headers)?;
            value[headers_key] = json!(export_template_map(&entry.headers, syntax)?);
        }
        for (key, member) in codex_members.as_object().into_iter().flatten() {
            value[key] = member.clone();
        }
        // Copilot exposes no tools of an entry without this allowlist.
        if format.included_tools_key == Some("tools") {
            value["tools"] = json!(["*"]);
        }
        Ok(value)
    }

    /// An object with the transport, and with the URL or the command line.
    fn write_target(&self, format: &ClientConfigFormat) -> Result<Value> {
        let syntax = format.variable_syntax;
        let transport = match self.url {
            Some(_) => self.transport.unwrap_or(Transport::Http),
            None => Transport::Stdio,
        };
        let mut value = json!({});
        if let Some(transport_name) = format.transport_field.get_value(transport) {
            value[format.transport_field.key] = transport_name.into();
        }
        if let Some(url) = &self.url {
            let url_key = if transport == Transport::Sse { format.sse_url_key } else { format.http_url_key };
            let url_key = url_key.ok_or(EntryWriteError::Transport(transport))?;
            value[url_key] = export_references(url, syntax)?.into();
            return Ok(value);
        }
        let templates = self.command.iter().chain(&self.args);
        let command_line: Vec<_> =
            templates.map(|template| export_references(template, syntax)).collect::<Result<_>>()?;
        if format.has_command_array {
            value["command"] = json!(command_line);
        } else if let [program, arguments @ ..] = &command_line[..] {
            value["command"] = json!(program);
            value["args"] = json!(arguments);
        }
        Ok(value)
    }

    /// Codex expands no references, but has members that name variables. Removes the variables and headers
    /// that those members can express, and returns an object with the members.
    fn take_codex_references(&mut self) -> Value {
        let mut members = json!({});
        let forwarded_variables: Vec<_> = self
            .env
            .extract_if(.., |name, template| parse_sole_variable(template) == Some(name.as_str()))
            .map(|(name, _)| name)
            .collect();
        if !forwarded_variables.is_empty() {
            members["env_vars"] = json!(forwarded_variables);
        }
        self.headers.retain(|name, template| {
            if name.eq_ignore_ascii_case("authorization")
                && let Some(variable) = template.strip_prefix("Bearer ").and_then(parse_sole_variable)
            {
                members["bearer_token_env_var"] = variable.into();
                false
            } else if let Some(variable) = parse_sole_variable(template) {
                members["env_http_headers"][name] = variable.into();
                false
            } else {
                true
            }
        });
        members
    }
}

/// The `NAME` of a template that is exactly `${NAME}`.
fn parse_sole_variable(template: &str) -> Option<&str> {
    use TemplateToken::{Text, Variable};
    match template::parse_template(template).ok()?[..] {
        [Text(""), Variable { name, default: None }, Text("")] => Some(name),
        _ => None,
    }
}

fn export_template_map(
    templates: &BTreeMap<String, String>,
    syntax: VariableSyntax,
) -> Result<BTreeMap<&str, String>> {
    templates
        .iter()
        .map(|(name, template)| Ok((name.as_str(), export_references(template, syntax)?)))
        .collect()
}

/// Rewrites the references in `template` to `syntax`. A reference that `syntax` cannot express is an error, and
/// is never resolved, because that would write a secret into the client's file.
fn export_references(template: &str, syntax: VariableSyntax) -> Result<String> {
    let export_token = |token| match token {
        TemplateToken::Text(text) => Ok(text.to_owned()),
        TemplateToken::Variable { name, default } => match (syntax, default) {
            (VariableSyntax::Dollar, Some(default)) => Ok(format!("${{{name}:-{default}}}")),
            (VariableSyntax::Dollar, None) => Ok(format!("${{{name}}}")),
            (VariableSyntax::DollarEnv, None) => Ok(format!("${{env:{name}}}")),
            (VariableSyntax::BraceEnv, None) => Ok(format!("{{env:{name}}}")),
            _ => Err(EntryWriteError::Variable(name.into())),
        },
        TemplateToken::Secret(name) => Err(EntryWriteError::Secret(name.into())),
        TemplateToken::File(path) => Err(EntryWriteError::File(path.into())),
    };
    template::parse_template(template)?.into_iter().map(export_token).collect()
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::config::ClientType;

    #[test]
    fn stdio_entry_round_trips_through_every_client_format() {
        for &client_type in ClientType::value_variants() {
            let format = ClientConfigFormat::for_client(client_type);
            let has_variables = format.variable_syntax != VariableSyntax::Unsupported;
            let entry = ServerEntry {
                command: Some("npx".into()),
                args: vec!["-y".into(), "1.10".into()],
                env: [("KEY".into(), if has_variables { "${KEY}" } else { "a=b" }.into())].into(),
                ..ServerEntry::default()
            };
            let value = entry.to_client_value(&format).unwrap();
            assert_eq!(ServerEntry::from_client_value(&value, &format), Ok(entry), "{client_type}: {value}");
        }
    }

    #[test]
    fn inexpressible_references_are_errors() {
        for (template, syntax, expected) in [
            ("${KEY}", VariableSyntax::Unsupported, EntryWriteError::Variable("KEY".into())),
            ("${KEY:-x}", VariableSyntax::DollarEnv, EntryWriteError::Variable("KEY".into())),
            ("${file:key}", VariableSyntax::Dollar, EntryWriteError::File("key".into())),
            ("${secret:key}", VariableSyntax::Dollar, EntryWriteError::Secret("key".into())),
        ] {
            assert_eq!(export_references(template, syntax), Err(expected));
        }
    }
}
