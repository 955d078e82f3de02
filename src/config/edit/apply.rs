//! Applies edits to a document, and verifies each by parsing the result.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::document::{stringify_scalars, to_untyped_value};
use super::json::apply_json_edit;
use super::operation::{ConfigEdit, nest_value};
use super::toml::apply_toml_edit;
use super::yaml::apply_yaml_edit;
use crate::config::error::ConfigError;
use crate::config::file_format::FileFormat;
use crate::config::load::read_config_file;
use crate::config::schema::Config;
use crate::{os, text};

/// Applies the edits that `build_edits` derives from the config at `path`, and returns the new config.
/// Writes nothing if the result is not a valid config.
pub fn edit_config_file(
    path: &Path,
    build_edits: impl FnOnce(&Config) -> anyhow::Result<Vec<ConfigEdit>>,
) -> anyhow::Result<Config> {
    // The write replaces the file, so concurrent commands lock its directory instead.
    let directory_lock = path.parent().and_then(|directory| File::open(directory).ok());
    if let Some(directory) = &directory_lock {
        directory.lock()?;
    }
    let old_source = read_config_file(path)?;
    let edits = build_edits(&Config::parse_source(&old_source, path)?)?;
    let new_source = apply_edits(&old_source, FileFormat::from_path(path), &edits).with_context(|| {
        format!("cannot edit {} while preserving its formatting; make this change by hand", path.display())
    })?;
    let new_config = match Config::parse_source(&new_source, path) {
        // The line numbers would refer to text that is never written.
        Err(ConfigError::Invalid { problems, .. }) => {
            let messages = problems.iter().map(|diagnostic| &diagnostic.message);
            bail!("nothing was changed: {}", text::join_with_commas(messages));
        }
        result => result?,
    };
    ensure!(
        read_config_file(path)? == old_source,
        "{} was modified by another process during the edit; run the command again",
        path.display()
    );
    if new_source != old_source {
        os::write_atomically(path, new_source.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(new_config)
}

/// Returns `source` with `edits` applied in order. Preserves a byte order mark and CRLF line endings.
pub fn apply_edits(source: &str, format: FileFormat, edits: &[ConfigEdit]) -> anyhow::Result<String> {
    let body = text::strip_byte_order_mark(source);
    let byte_order_mark = &source[..source.len() - body.len()];
    let uses_crlf = body.contains("\r\n") && body.matches("\r\n").count() == body.matches('\n').count();
    let mut edited = if uses_crlf { body.replace("\r\n", "\n") } else { body.into() };
    for edit in edits {
        edited = apply_verified_edit(edited, format, edit)?;
    }
    if uses_crlf {
        edited = edited.replace('\n', "\r\n");
    }
    Ok(format!("{byte_order_mark}{edited}"))
}

/// Fails unless the edited text differs from `source` in the value at the edit's path and in no other.
fn apply_verified_edit(source: String, format: FileFormat, edit: &ConfigEdit) -> anyhow::Result<String> {
    let root = format.parse_source(&source)?;
    let current = to_untyped_value(&root);
    let edit = edit.resolve_append(&current);
    let mut expected = current.clone();
    apply_to_value(&mut expected, &edit.path, edit.value.as_ref().map(stringify_scalars));
    if expected == current {
        return Ok(source);
    }
    let edited = match format {
        FileFormat::Yaml => apply_yaml_edit(&source, &root, &edit),
        FileFormat::Toml => apply_toml_edit(&source, &root, &edit)?,
        FileFormat::Json => apply_json_edit(&source, &root, &edit)?,
    };
    let actual = to_untyped_value(&format.parse_source(&edited)?);
    ensure!(actual == expected, "changing `{}` would change other keys too", edit.path.join("."));
    Ok(edited)
}

/// Sets the member at `path` to `value`, or removes it if `value` is `None`.
fn apply_to_value(document: &mut Value, path: &[String], value: Option<Value>) {
    let (Some(members), [key, child_path @ ..]) = (document.as_object_mut(), path) else { return };
    if !child_path.is_empty()
        && let Some(child) = members.get_mut(key)
    {
        apply_to_value(child, child_path, value);
    } else if let Some(value) = value {
        members.insert(key.clone(), nest_value(child_path, &value));
    } else {
        members.shift_remove(key);
    }
}
