//! The options that every command receives, and the actions that depend on them.

use serde::Serialize;

use super::output;
use crate::admin::control::client;
use crate::admin::operations::RecordChange;
use crate::admin::{AdminRequest, Operation};
use crate::config::edit::{self, ConfigEdit};
use crate::config::{Config, Paths};
use crate::text;

#[derive(Clone)]
pub struct GlobalOptions {
    pub paths: Paths,
    /// `--json`.
    pub json: bool,
    /// Suppresses the confirmation of edits and the hub's warnings, while the studio controls the terminal.
    pub is_quiet: bool,
}

impl GlobalOptions {
    pub fn load_config(&self) -> anyhow::Result<Config> {
        Ok(Config::load_file(&self.paths.config)?)
    }

    /// Runs `request` in the hub or, if none is running, on the store. Prints the hub's warning, if it has one.
    pub fn send_request<R>(&self, request: R) -> anyhow::Result<R::Response>
    where
        R: AdminRequest + Into<Operation>,
    {
        // A mistyped --config must be reported as a missing file, not as an empty store.
        if !self.paths.state.exists() && !self.paths.config.exists() {
            self.load_config()?;
        }
        let reply = client::send_request(&self.paths, request)?;
        if let Some(warning) = reply.warning
            && !self.is_quiet
        {
            output::print_notice(format!("warning: {warning}"));
        }
        Ok(reply.response)
    }

    /// Edits the config file, and records `verb` and `subjects` in the audit log. A running hub has applied the edit
    /// when this returns.
    pub fn edit_config(
        &self,
        verb: &str,
        subjects: &[String],
        build_edits: impl FnOnce(&Config) -> anyhow::Result<Vec<ConfigEdit>>,
    ) -> anyhow::Result<()> {
        edit::edit_config_file(&self.paths.config, build_edits)?;
        let action = format!("{verb} {}", text::join_with_commas(subjects));
        self.send_request(RecordChange { action: action.clone(), detail: String::new() })?;
        if self.is_quiet {
            return Ok(());
        }
        self.print_output(&serde_json::json!({verb: subjects}), |_| {
            output::print_notice(format!("Done: {action}."))
        })
    }

    /// Prints `data` as JSON under `--json`, and otherwise passes it to `print_text`.
    pub fn print_output<T: Serialize>(&self, data: &T, print_text: impl FnOnce(&T)) -> anyhow::Result<()> {
        if self.json {
            output::print_json(&serde_json::to_string_pretty(data)?);
        } else {
            print_text(data);
        }
        Ok(())
    }
}

/// Sets the exit code for a failure whose explanation the command has already printed.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct AlreadyReportedError;
