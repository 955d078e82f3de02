//! `mcphub profile list` and `show`.

use serde_json::{Value, json};

use crate::admin::operations::ReportToolAccess;
use crate::cli::caller::CallerArgs;
use crate::cli::options::GlobalOptions;
use crate::cli::output;
use crate::config::Profile;
use crate::text;

pub(super) fn list_profiles(options: &GlobalOptions) -> anyhow::Result<()> {
    let profiles = options.load_config()?.profiles;
    let serialized_profiles =
        Vec::from_iter(profiles.iter().map(|(name, profile)| serialize_profile(name, profile)));
    options.print_output(&json!({"profiles": serialized_profiles}), |_| {
        if profiles.is_empty() {
            output::print_notice(
                "There are no profiles; create one with `mcphub profile create NAME --max-tier read`.",
            );
        } else {
            let rows = profiles.iter().map(|(name, profile)| [name.clone(), format_summary(profile)]);
            output::print_table(["PROFILE", "RULES"], rows);
        }
    })
}

/// With `includes_tools`, also shows the profile's decision on each tool, which may start servers.
pub(super) fn show_profile(options: &GlobalOptions, name: &str, includes_tools: bool) -> anyhow::Result<()> {
    let config = options.load_config()?;
    let profile = config.get_profile(name)?;
    let mut report = serialize_profile(name, profile);
    let heading = format!("Profile {name}: {}.", format_summary(profile));
    if !includes_tools {
        return options.print_output(&report, |_| output::print_line(heading));
    }
    let caller = CallerArgs { agent: None, profile: Some(name.into()) }.build_inspected_caller();
    let access_report = options.send_request(ReportToolAccess { caller })?;
    for failure in &access_report.failures {
        output::print_notice(format!("warning: {failure}"));
    }
    report["effective"] = json!(access_report.tools);
    let rows = access_report.tools.into_iter().map(|access| {
        let tier = access.tier.map_or("unannotated".into(), |tier| tier.to_string());
        let verdict = if access.allowed { "allowed" } else { "refused" };
        [format!("{}:{}", access.server, access.tool), tier, verdict.into(), access.reason]
    });
    options.print_output(&report, |_| {
        output::print_line(heading);
        output::print_line("");
        output::print_table(["TOOL", "TIER", "VERDICT", "REASON"], rows);
    })
}

/// The profile's settings and name, with the defaults of `max_tier` and `unannotated` filled in.
pub(super) fn serialize_profile(name: &str, profile: &Profile) -> Value {
    let mut settings = json!(profile);
    settings["name"] = json!(name);
    settings["max_tier"] = json!(profile.get_max_tier());
    settings["unannotated"] = json!(profile.get_unannotated_rule());
    settings
}

/// The profile's settings in one line.
pub(super) fn format_summary(profile: &Profile) -> String {
    let classifications = profile.tools.classify.iter().map(|(pattern, tier)| format!("{pattern} as {tier}"));
    let clauses = [
        Some(format!("servers {}", profile.servers)),
        Some(format!("up to {}", profile.get_max_tier())),
        Some(format!("unannotated {}", profile.get_unannotated_rule())),
        format_list_clause("allow", &profile.tools.allow),
        format_list_clause("deny", &profile.tools.deny),
        format_list_clause("classify", classifications),
        profile.expose.map(|expose| format!("expose {expose}")),
        format_list_clause("pin", profile.pin.iter().flatten()),
        profile.response_budget.map(|budget| format!("response budget {budget}")),
        profile.tool_schema_budget.map(|budget| format!("schema budget {budget}")),
        profile.rate_limit.map(|rate| format!("at most {rate}")),
        profile.max_concurrent.map(|call_count| format!("{call_count} at once")),
    ];
    Vec::from_iter(clauses.into_iter().flatten()).join("; ")
}

/// Returns `None` if there are no `items`.
fn format_list_clause(label: &str, items: impl IntoIterator<Item: std::fmt::Display>) -> Option<String> {
    let list = text::join_with_commas(items);
    (!list.is_empty()).then(|| format!("{label} {list}"))
}
