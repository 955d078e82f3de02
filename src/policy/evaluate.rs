//! The access checks, in their order of evaluation.

use super::decision::{AccessDecision, PolicyCheck};
use super::scope::Scope;
use super::target::{AccessTarget, ToolAttributes};
use crate::config::{Profile, ServerName, Tier, Unannotated};

/// Runs the checks in order and stops at the first that fails.
pub fn decide_access<'a>(
    scope: &'a Scope,
    server: &'a ServerName,
    target: AccessTarget<'a>,
) -> AccessDecision<'a> {
    let mut decision = AccessDecision::new(server, target);
    run_checks(scope, server, target, &mut decision);
    decision
}

impl Scope {
    pub fn allows_access(&self, server: &ServerName, target: AccessTarget) -> bool {
        decide_access(self, server, target).is_allowed()
    }

    /// The servers of which the caller may use any part.
    pub fn list_servers(&self) -> Vec<ServerName> {
        let is_allowed = |server: &&ServerName| self.allows_access(server, AccessTarget::Server);
        self.enabled_servers.iter().filter(is_allowed).cloned().collect()
    }
}

/// Records each check in `decision`. Returns `None` as soon as one fails.
fn run_checks<'a>(
    scope: &'a Scope,
    server: &'a ServerName,
    target: AccessTarget<'a>,
    decision: &mut AccessDecision<'a>,
) -> Option<()> {
    if scope.has_invalid_binding {
        decision.record_check(PolicyCheck::Binding, false)?;
    }
    decision.record_check(PolicyCheck::Enabled, scope.enabled_servers.contains(server))?;
    if !scope.endpoint_servers.is_all() {
        decision.record_check(PolicyCheck::Endpoint, scope.endpoint_servers.includes_item(server))?;
    }
    if !scope.agent_servers.is_all() {
        decision.record_check(PolicyCheck::AgentServers, scope.agent_servers.includes_item(server))?;
    }
    if !scope.agent_tools.is_all() {
        let is_listed = scope.agent_tools.includes_any(|entry| match target {
            AccessTarget::Server => server.strip_server_prefix(entry).is_some(),
            AccessTarget::Content | AccessTarget::Prompt(_) => false,
            AccessTarget::Tool(tool) => tool.matches_name(server, entry),
        });
        decision.record_check(PolicyCheck::AgentTools, is_listed)?;
    }
    for (name, profile) in &scope.profiles {
        decision.record_check(
            PolicyCheck::ProfileServers { profile: name },
            profile.servers.includes_item(server),
        )?;
        if let AccessTarget::Tool(tool) = target {
            check_tool(name, profile, server, tool, decision)?;
        } else {
            let pattern = profile.tools.deny.iter().find(|pattern| pattern.matches_whole_server(server));
            decision.record_check(PolicyCheck::Deny { profile: name, pattern }, pattern.is_none())?;
        }
    }
    let is_held = match target {
        AccessTarget::Prompt(prompt) if scope.has_profile() => prompt.is_held,
        AccessTarget::Tool(tool) if scope.has_profile() => tool.is_held,
        _ => return Some(()),
    };
    decision.record_check(PolicyCheck::Review, !is_held)
}

/// Applies one profile's rules to `tool`: `deny`, then `allow`, then `max_tier`.
fn check_tool<'a>(
    name: &'a str,
    profile: &'a Profile,
    server: &str,
    tool: ToolAttributes,
    decision: &mut AccessDecision<'a>,
) -> Option<()> {
    let deny_pattern = profile.tools.deny.iter().find(|pattern| pattern.matches_tool(server, tool.name));
    decision
        .record_check(PolicyCheck::Deny { profile: name, pattern: deny_pattern }, deny_pattern.is_none())?;
    if let Some(pattern) = profile.tools.allow.iter().find(|pattern| pattern.matches_tool(server, tool.name))
    {
        return decision.record_check(PolicyCheck::Allow { profile: name, pattern }, true);
    }
    let tier = match get_classified_tier(profile, server, tool.name).or(tool.tier) {
        Some(tier) => tier,
        None => {
            let rule = profile.get_unannotated_rule();
            decision
                .record_check(PolicyCheck::Unannotated { profile: name, rule }, rule != Unannotated::Deny)?;
            if rule == Unannotated::AsWrite { Tier::Write } else { Tier::Read }
        }
    };
    let max_tier = profile.get_max_tier();
    decision.record_check(PolicyCheck::Tier { profile: name, tier, max_tier }, tier <= max_tier)
}

/// The tier that the profile's `classify` assigns to a tool. An exact pattern takes precedence over one with a
/// wildcard; among patterns of the same kind, the highest tier applies.
pub fn get_classified_tier(profile: &Profile, server: &str, tool: &str) -> Option<Tier> {
    let matches = profile.tools.classify.iter().filter(|(pattern, _)| pattern.matches_tool(server, tool));
    matches.max_by_key(|(pattern, tier)| (pattern.is_exact(), **tier)).map(|(_, tier)| *tier)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::policy::grant::Grant;
    use crate::policy::target::PromptAttributes;

    const READ_TOOL: ToolAttributes =
        ToolAttributes { name: "log", public_name: "git__log", tier: Some(Tier::Read), is_held: false };

    /// The scope of an agent with the settings `agent`, bound to a profile for each of `profiles`.
    fn build_scope(agent: &str, profiles: &[&str]) -> Scope {
        let names = Vec::from_iter((0..profiles.len()).map(|index| format!("p{index}")));
        let entries = names.iter().zip(profiles).map(|(name, settings)| format!("{name}: {{{settings}}}"));
        let source = format!(
            "servers: {{git: {{command: x}}, files: {{command: x}}, off: {{command: x, enabled: false}}}}\n\
             agents: {{a: {{{agent}}}}}\nprofiles: {{{}}}",
            crate::text::join_with_commas(entries)
        );
        let config = Config::parse_source(&source, "c.yaml".as_ref()).unwrap();
        Scope::resolve_grant(&config, &Grant { agent: Some("a".into()), profiles: names, ..Grant::default() })
    }

    /// The name of the check that denies `target` on the server `git`.
    fn find_failed_check(scope: &Scope, target: AccessTarget) -> Option<&'static str> {
        let server = "git".parse().unwrap();
        decide_access(scope, &server, target).get_failed_check().map(PolicyCheck::get_name)
    }

    fn check_profile(settings: &str, tier: Option<Tier>) -> Option<&'static str> {
        find_failed_check(
            &build_scope("", &[settings]),
            AccessTarget::Tool(ToolAttributes { tier, ..READ_TOOL }),
        )
    }

    fn list_server_names(scope: &Scope) -> Vec<String> {
        scope.list_servers().iter().map(ServerName::to_string).collect()
    }

    #[test]
    fn omitted_list_allows_all_servers_and_empty_list_none() {
        assert_eq!(list_server_names(&build_scope("", &[])), ["files", "git"]);
        assert_eq!(list_server_names(&build_scope("servers: [git, off]", &[])), ["git"]);
        assert_eq!(list_server_names(&build_scope("tools: [files__read]", &[])), ["files"]);
        assert!(list_server_names(&build_scope("servers: []", &[])).is_empty());
        assert!(list_server_names(&build_scope("", &["servers: []"])).is_empty());
    }

    #[test]
    fn grant_with_an_unknown_name_denies_everything() {
        let config = Config::parse_source("servers: {git: {command: x}}", "c.yaml".as_ref()).unwrap();
        for grant in [
            Grant { agent: Some("deleted".into()), ..Grant::default() },
            Grant { profiles: vec!["deleted".into()], ..Grant::default() },
            Grant { server: Some("deleted".into()), ..Grant::default() },
        ] {
            assert_eq!(
                find_failed_check(&Scope::resolve_grant(&config, &grant), AccessTarget::Server),
                Some("binding")
            );
        }
    }

    #[test]
    fn deny_overrides_allow_and_allow_overrides_max_tier() {
        let tier = Some(Tier::Destructive);
        assert_eq!(check_profile("max_tier: write", tier), Some("tier"));
        assert_eq!(check_profile("max_tier: read, tools: {allow: ['git:log']}", tier), None);
        assert_eq!(check_profile("tools: {allow: ['git:log'], deny: ['*:l*']}", tier), Some("deny"));
    }

    #[test]
    fn unannotated_tool_is_denied_by_default_only_below_the_highest_tier() {
        assert_eq!(check_profile("", None), None);
        assert_eq!(check_profile("max_tier: write", None), Some("unannotated"));
        assert_eq!(check_profile("max_tier: write, unannotated: as_write", None), None);
        assert_eq!(check_profile("max_tier: read, unannotated: as_write", None), Some("tier"));
        assert_eq!(check_profile("max_tier: read, unannotated: as_read", None), None);
    }

    #[test]
    fn exact_classification_overrides_wildcards_and_annotations() {
        let check_classification = |patterns: &str, tier| {
            check_profile(&format!("max_tier: read, tools: {{classify: {{{patterns}}}}}"), Some(tier))
        };
        assert_eq!(check_classification("'git:log': read, '*:*': destructive", Tier::Write), None);
        assert_eq!(check_classification("'git:l*': read, '*:*': write", Tier::Read), Some("tier"));
    }

    #[test]
    fn every_profile_must_allow_access() {
        let (allowing, denying) = ("tools: {allow: ['*:*']}", "tools: {deny: ['git:log']}");
        for profiles in [[allowing, denying], [denying, allowing]] {
            let scope = build_scope("", &profiles);
            assert_eq!(find_failed_check(&scope, AccessTarget::Tool(READ_TOOL)), Some("deny"));
        }
    }

    #[test]
    fn content_is_denied_by_a_tools_list_or_a_whole_server_pattern() {
        let check_content = |scope| find_failed_check(&scope, AccessTarget::Content);
        assert_eq!(check_content(build_scope("tools: [git__log]", &[])), Some("agent tools"));
        assert_eq!(check_content(build_scope("", &["tools: {deny: ['git:*']}"])), Some("deny"));
        assert_eq!(check_content(build_scope("", &["tools: {deny: ['git:log']}"])), None);
    }

    #[test]
    fn held_definitions_are_denied_only_under_a_profile() {
        let tool = AccessTarget::Tool(ToolAttributes { is_held: true, ..READ_TOOL });
        let prompt = AccessTarget::Prompt(PromptAttributes { name: "summarize", is_held: true });
        for target in [tool, prompt] {
            assert_eq!(find_failed_check(&build_scope("", &[]), target), None);
            assert_eq!(
                find_failed_check(&build_scope("", &["tools: {allow: ['*:*']}"]), target),
                Some("review")
            );
        }
    }

    #[test]
    fn denial_names_the_rule_and_the_fix() {
        let (scope, server) = (build_scope("", &["tools: {deny: ['git:log']}"]), "git".parse().unwrap());
        let decision = decide_access(&scope, &server, AccessTarget::Tool(READ_TOOL));
        assert!(decision.is_denied_by_name());
        assert_eq!(
            decision.format_denial().unwrap(),
            "tool git__log is out of scope for this agent: profile p0 denies git:log"
        );
        assert_eq!(decision.suggest_fix().unwrap(), "mcphub profile update p0 --remove-deny git:log");
    }
}
