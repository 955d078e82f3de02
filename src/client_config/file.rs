//! A client's config file: lists its server entries, and renders changes that leave all other text intact.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

use super::backup::read_optional_file;
use super::clients::find_default_path;
use super::format::ClientConfigFormat;
use crate::config::edit::{self, ConfigEdit};
use crate::config::{Agent, ClientType, expand_home};

/// The name of the entry through which a client connects to mcphub.
pub const GATEWAY_ENTRY_NAME: &str = "mcphub";

pub struct ClientFile {
    pub path: PathBuf,
    pub client_type: ClientType,
    pub format: ClientConfigFormat,
    /// `None` if the file does not exist.
    pub text: Option<String>,
    /// The parsed `text`.
    pub document: Value,
}

/// The addition, modification or removal of one entry.
#[derive(Debug, Clone)]
pub struct EntryChange {
    pub name: String,
    /// `None` if the entry is added.
    pub before: Option<Value>,
    /// `None` if the entry is removed.
    pub after: Option<Value>,
}

impl ClientFile {
    /// The `path` of `agent`, relative to `config_directory`, or else the client's default path.
    pub fn resolve_path(
        client_type: ClientType,
        agent: Option<&Agent>,
        config_directory: &Path,
    ) -> anyhow::Result<PathBuf> {
        let home = std::env::home_dir().context("cannot determine the home directory; set HOME")?;
        Ok(match agent.and_then(|agent| agent.path.as_ref()) {
            Some(path) => config_directory.join(expand_home(Path::new(path), Some(&home))),
            None => find_default_path(client_type, &home),
        })
    }

    /// A file that does not exist has no entries.
    pub fn open_file(client_type: ClientType, path: PathBuf) -> anyhow::Result<Self> {
        let format = ClientConfigFormat::for_client(client_type);
        let text = read_optional_file(&path)?;
        let document = edit::parse_document(text.as_deref().unwrap_or_default(), &path, format.file_format)?;
        let servers = &document[format.servers_key];
        let has_expected_type = if format.is_list { servers.is_array() } else { servers.is_object() };
        ensure!(
            document.is_object() && (servers.is_null() || has_expected_type),
            "{}: `{}` is not a {} of servers, which {client_type} requires",
            path.display(),
            format.servers_key,
            if format.is_list { "list" } else { "map" }
        );
        Ok(Self { path, client_type, format, text, document })
    }

    /// The entries by name, in the client's format. An entry of a list is returned without its `name`.
    pub fn list_entries(&self) -> BTreeMap<String, Value> {
        let extract_name = |item: &Value| {
            let mut members = item.as_object()?.clone();
            let name = members.shift_remove("name")?.as_str()?.to_owned();
            Some((name, Value::Object(members)))
        };
        match &self.document[self.format.servers_key] {
            Value::Array(items) => items.iter().filter_map(extract_name).collect(),
            Value::Object(entries) => entries.clone().into_iter().collect(),
            _ => BTreeMap::new(),
        }
    }

    /// The text of the file after `changes`. Writes nothing.
    pub fn render_changes(&self, changes: &[EntryChange]) -> anyhow::Result<String> {
        let edits = if self.format.is_list {
            vec![self.build_list_edit(changes)]
        } else {
            self.build_map_edits(changes)
        };
        edit::apply_edits(self.text.as_deref().unwrap_or_default(), self.format.file_format, &edits)
            .with_context(|| format!("cannot edit {} while preserving its formatting", self.path.display()))
    }

    /// Removes each changed entry from the list, and appends its new version.
    fn build_list_edit(&self, changes: &[EntryChange]) -> ConfigEdit {
        let servers_key = self.format.servers_key;
        let mut items = self.document[servers_key].as_array().cloned().unwrap_or_default();
        items.retain(|item| changes.iter().all(|change| item["name"] != change.name));
        for change in changes {
            if let Some(Value::Object(members)) = &change.after {
                let mut item = Map::from_iter([("name".to_owned(), json!(change.name))]);
                item.extend(members.clone());
                items.push(item.into());
            }
        }
        ConfigEdit::set_value(&[servers_key], items)
    }

    fn build_map_edits(&self, changes: &[EntryChange]) -> Vec<ConfigEdit> {
        let servers_key = self.format.servers_key;
        let mut edits = Vec::new();
        if self.document.get(servers_key) == Some(&Value::Null) {
            edits.push(ConfigEdit::set_value(&[servers_key], json!({})));
        }
        for EntryChange { name, before, after } in changes {
            match (before, after) {
                (_, None) => edits.push(ConfigEdit::remove_key(&[servers_key, name])),
                // One edit for each member preserves the comments inside the entry.
                (Some(Value::Object(old_members)), Some(Value::Object(new_members))) => {
                    for (key, value) in new_members {
                        edits.push(ConfigEdit::set_value(&[servers_key, name, key], value));
                    }
                    for key in old_members.keys().filter(|key| !new_members.contains_key(*key)) {
                        edits.push(ConfigEdit::remove_key(&[servers_key, name, key]));
                    }
                }
                (_, Some(entry)) => edits.push(ConfigEdit::set_value(&[servers_key, name], entry)),
            }
        }
        edits
    }
}
