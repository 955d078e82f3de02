//! The subcommands of `mcphub profile` that edit the config.

use anyhow::{bail, ensure};
use serde_json::json;

use super::args::{ProfileAdjustments, ProfileSettings};
use super::show::{format_summary, serialize_profile};
use crate::admin::operations::{
    ExplainAccess, ExplainTarget, GetStatus, ListTokens, RecordChange, RemoveOrphanedLogins,
};
use crate::cli::caller::CallerArgs;
use crate::cli::options::GlobalOptions;
use crate::cli::{doctor, output};
use crate::config::edit::{ConfigEdit, edit_config_file};
use crate::config::{Config, Profile, Tier, ToolPattern};

pub(super) fn create_profile(
    options: &GlobalOptions,
    name: &str,
    settings: ProfileSettings,
) -> anyhow::Result<()> {
    edit_profile(options, "create", name, |config| {
        ensure!(
            !config.profiles.contains_key(name),
            "profile {name} exists; change it with `mcphub profile update`"
        );
        warn_about_bound_tokens(options, name, "works again")?;
        let mut edits =
            build_edits(options, config, name, &Profile::default(), settings, ProfileAdjustments::default())?;
        if edits.is_empty() {
            edits.push(ConfigEdit::set_value(&["profiles", name], json!({})));
        }
        Ok(edits)
    })
}

pub(super) fn update_profile(
    options: &GlobalOptions,
    name: &str,
    settings: ProfileSettings,
    adjustments: ProfileAdjustments,
) -> anyhow::Result<()> {
    edit_profile(options, "update", name, |config| {
        let edits = build_edits(options, config, name, config.get_profile(name)?, settings, adjustments)?;
        ensure!(!edits.is_empty(), "nothing to change; `mcphub profile update --help` lists the settings");
        Ok(edits)
    })
}

pub(super) fn classify_tool(
    options: &GlobalOptions,
    name: &str,
    tool: &str,
    tier: Tier,
) -> anyhow::Result<()> {
    edit_profile(options, "classify", name, |config| {
        config.get_profile(name)?;
        let pattern = resolve_pattern(options, config, tool)?.to_string();
        Ok(vec![ConfigEdit::set_value(&["profiles", name, "tools", "classify", &pattern], tier)])
    })
}

pub(super) fn delete_profile(options: &GlobalOptions, name: &str) -> anyhow::Result<()> {
    edit_profile(options, "delete", name, |config| {
        config.get_profile(name)?;
        if let Some((agent_name, _)) =
            config.agents.iter().find(|(_, agent)| agent.profile.as_deref() == Some(name))
        {
            bail!("agent {agent_name} uses profile {name}; remove that agent's `profile` first");
        }
        warn_about_bound_tokens(options, name, "now gets nothing")?;
        Ok(vec![ConfigEdit::remove_key(&["profiles", name])])
    })?;
    options.send_request(RemoveOrphanedLogins)
}

fn warn_about_bound_tokens(options: &GlobalOptions, profile: &str, consequence: &str) -> anyhow::Result<()> {
    for token in options.send_request(ListTokens)? {
        if token.terms.profile.as_deref() == Some(profile) {
            let token_name = &token.terms.name;
            output::print_notice(format!(
                "warning: token {token_name} is bound to this profile, and {consequence}"
            ));
        }
    }
    Ok(())
}

/// Edits the config, records `verb` in the audit log, and prints the profile called `name`. A running hub has
/// applied the edit when this returns.
fn edit_profile(
    options: &GlobalOptions,
    verb: &str,
    name: &str,
    build_edits: impl FnOnce(&Config) -> anyhow::Result<Vec<ConfigEdit>>,
) -> anyhow::Result<()> {
    let config = edit_config_file(&options.paths.config, build_edits)?;
    for server in options.send_request(GetStatus)?.servers {
        for warning in doctor::find_unmatched_deny_patterns(&config, &server) {
            output::print_notice(format!("warning: {warning}"));
        }
    }
    let (report, summary) = match config.profiles.get(name) {
        Some(profile) => (serialize_profile(name, profile), Some(format_summary(profile))),
        None => (json!({"deleted": name}), None),
    };
    options.send_request(RecordChange {
        action: format!("profile {verb} {name}"),
        detail: summary.clone().unwrap_or_default(),
    })?;
    options.print_output(&report, |_| {
        output::print_notice(format!("Profile {name}: {}.", summary.as_deref().unwrap_or("deleted")));
    })
}

/// The edits that apply `settings` and `adjustments` to `profile`, which is called `name`.
fn build_edits(
    options: &GlobalOptions,
    config: &Config,
    name: &str,
    profile: &Profile,
    settings: ProfileSettings,
    adjustments: ProfileAdjustments,
) -> anyhow::Result<Vec<ConfigEdit>> {
    let mut edits = Vec::new();
    for (key, value) in [
        ("servers", json!(settings.servers.map(trim_names))),
        ("max_tier", json!(settings.max_tier)),
        ("unannotated", json!(settings.unannotated)),
        ("expose", json!(settings.expose)),
        ("pin", json!(settings.pin.map(trim_names))),
        ("response_budget", json!(settings.response_budget)),
        ("tool_schema_budget", json!(settings.tool_schema_budget)),
        ("rate_limit", json!(settings.rate_limit)),
        ("max_concurrent", json!(settings.max_concurrent)),
    ] {
        if !value.is_null() {
            edits.push(ConfigEdit::set_value(&["profiles", name, key], value));
        }
    }
    if !adjustments.add_servers.is_empty() {
        ensure!(!profile.servers.is_all(), "profile {name} already has every server; --servers narrows it");
        edits.push(ConfigEdit::append_items(
            &["profiles", name, "servers"],
            trim_names(adjustments.add_servers),
        ));
    }
    for (key, current_patterns, additions, removals) in [
        ("allow", &profile.tools.allow, settings.allow, adjustments.remove_allow),
        ("deny", &profile.tools.deny, settings.deny, adjustments.remove_deny),
    ] {
        if additions.is_empty() && removals.is_empty() {
            continue;
        }
        if let Some(pattern) = removals.iter().find(|pattern| !current_patterns.contains(pattern)) {
            bail!("profile {name} has no {key} pattern `{pattern}`; `mcphub profile show` lists them");
        }
        let mut patterns = current_patterns.clone();
        patterns.retain(|pattern| !removals.contains(pattern));
        for argument in &additions {
            let pattern = resolve_pattern(options, config, argument)?;
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        edits.push(ConfigEdit::set_value(&["profiles", name, "tools", key], patterns));
    }
    Ok(edits)
}

/// Trims each name and drops the empty ones, so that `--servers ""` is an empty list.
fn trim_names(names: Vec<String>) -> Vec<String> {
    names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).map(String::from).collect()
}

/// Patterns match upstream names, so an `argument` that is a public name is looked up in the server's catalog.
fn resolve_pattern(options: &GlobalOptions, config: &Config, argument: &str) -> anyhow::Result<ToolPattern> {
    if argument.contains([':', '*']) || config.split_tool_name(argument).is_none() {
        return Ok(argument.parse()?);
    }
    let explanation = options.send_request(ExplainAccess {
        caller: CallerArgs::default().build_inspected_caller(),
        token_name: None,
        target: ExplainTarget::Tool(argument.into()),
    })?;
    Ok(format!("{}:{}", explanation.server, explanation.tool).parse()?)
}
