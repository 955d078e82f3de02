//! Suggests pinning the tools that a lazy caller often reaches through `call_tool`.

use std::cmp::Reverse;

use super::inputs::{AdviceInputs, MAX_ITEMS, MIN_TOOL_CALLS, is_mostly_failing};
use crate::config::{Config, Expose};
use crate::policy::{AccessTarget, Grant, Scope};
use crate::stats::report::{Advice, ReportRow, StatsReport};
use crate::store::{self, tokens::OIDC_NAME_PREFIX};
use crate::text::{self, quote_shell_arg};

/// Each caller needs another report, so only those with the most indirect calls are examined.
const MAX_EXAMINED_CALLERS: usize = 3;
/// A tool must have this percentage of its caller's calls.
const MIN_CALL_PERCENTAGE: u64 = 5;

pub fn suggest_pins(
    inputs: &AdviceInputs,
    report: &StatsReport,
    build_caller_report: impl Fn(&str) -> store::Result<StatsReport>,
) -> store::Result<Vec<Advice>> {
    let mut callers =
        Vec::from_iter(report.agents.iter().filter(|row| row.counts.indirect_calls >= MIN_TOOL_CALLS));
    callers.sort_by_key(|row| Reverse(row.counts.indirect_calls));
    let mut advice: Vec<Advice> = Vec::new();
    for caller in callers.into_iter().take(MAX_EXAMINED_CALLERS) {
        let grant = inputs.get_caller_grant(&caller.name);
        let scope = Scope::resolve_grant(inputs.config, &grant);
        // Usage does not record an OIDC user's profile.
        if scope.presentation.expose != Expose::Lazy || caller.name.starts_with(OIDC_NAME_PREFIX) {
            continue;
        }
        let min_call_count = MIN_TOOL_CALLS.max(caller.counts.calls * MIN_CALL_PERCENTAGE / 100);
        let mut tool_rows = build_caller_report(&caller.name)?.tools;
        tool_rows.retain(|row| row.counts.indirect_calls >= min_call_count && !is_mostly_failing(row));
        tool_rows.sort_by_key(|row| Reverse(row.counts.indirect_calls));
        let (tool_names, call_counts): (Vec<_>, Vec<_>) = tool_rows
            .iter()
            .filter_map(|row| Some((get_pinnable_name(inputs, &scope, row)?, row.counts.indirect_calls)))
            .take(MAX_ITEMS)
            .unzip();
        let command = format_pin_command(inputs.config, &grant, &tool_names);
        if tool_names.is_empty() || advice.iter().any(|earlier_advice| earlier_advice.command == command) {
            continue;
        }
        let text = format!(
            "{} made {} calls to {} through call_tool; a pin spares the search.",
            caller.name,
            call_counts.iter().sum::<u64>(),
            text::join_with_commas(&tool_names)
        );
        advice.push(Advice { kind: "pin".into(), text, command });
    }
    Ok(advice)
}

/// The public name of the tool of `row`, if `scope` allows that tool and does not list it yet.
fn get_pinnable_name(inputs: &AdviceInputs, scope: &Scope, row: &ReportRow) -> Option<String> {
    let tool = inputs.catalogs.get(row.server.as_str())?.find_tool(&row.name)?;
    let attributes = tool.get_attributes(false);
    let is_allowed = scope.allows_access(&tool.server, AccessTarget::Tool(attributes));
    let is_listed = scope.presentation.lists_tool(&tool.server, attributes);
    (is_allowed && !is_listed).then(|| tool.public_name.to_string())
}

/// The command adds `tool_names` to the `pin` list that applies to `grant`: its agent's, its profile's or the
/// top-level one.
fn format_pin_command(config: &Config, grant: &Grant, tool_names: &[String]) -> String {
    let agent = grant.agent.as_ref().and_then(|name| config.agents.get_key_value(name));
    let agent_has_pins = agent.is_some_and(|(_, agent)| agent.pin.is_some());
    let agent_profile = agent.and_then(|(_, agent)| agent.profile.as_ref());
    let profile_with_pins = agent_profile
        .into_iter()
        .chain(&grant.profiles)
        .find_map(|name| Some((name, config.profiles.get(name)?.pin.as_ref()?)));
    match (agent, profile_with_pins) {
        (_, Some((profile, pins))) if !agent_has_pins => {
            let pins = [pins, tool_names].concat().join(",");
            format!("mcphub profile update {} --pin {}", quote_shell_arg(profile), quote_shell_arg(&pins))
        }
        (Some((name, _)), _) => {
            format!("mcphub pin --agent {} {}", quote_shell_arg(name), tool_names.join(" "))
        }
        (None, _) => format!("mcphub pin {}", tool_names.join(" ")),
    }
}
