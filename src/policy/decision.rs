//! The result of an access decision: the checks that ran, and their explanation for callers and operators.

use super::target::AccessTarget;
use crate::config::{ServerName, Tier, ToolPattern, Unannotated};
use crate::text::{quote_shell_arg, truncate_bytes};

/// One check. `profile` is the name of the profile that it belongs to.
#[derive(Debug, Clone, Copy)]
pub enum PolicyCheck<'a> {
    /// Everything that the grant names exists in the config.
    Binding,
    /// The server is enabled.
    Enabled,
    /// The server is that of the `/mcp/s/<server>` endpoint.
    Endpoint,
    AgentServers,
    AgentTools,
    ProfileServers {
        profile: &'a str,
    },
    /// `pattern` is the `deny` pattern that matched, if any.
    Deny {
        profile: &'a str,
        pattern: Option<&'a ToolPattern>,
    },
    Allow {
        profile: &'a str,
        pattern: &'a ToolPattern,
    },
    Unannotated {
        profile: &'a str,
        rule: Unannotated,
    },
    Tier {
        profile: &'a str,
        tier: Tier,
        max_tier: Tier,
    },
    /// The definition is not held for review.
    Review,
}

impl PolicyCheck<'_> {
    /// The name that `mcphub access explain` prints.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Binding => "binding",
            Self::Enabled => "enabled",
            Self::Endpoint => "endpoint",
            Self::AgentServers => "agent servers",
            Self::AgentTools => "agent tools",
            Self::ProfileServers { .. } => "profile servers",
            Self::Deny { .. } => "deny",
            Self::Allow { .. } => "allow",
            Self::Unannotated { .. } => "unannotated",
            Self::Tier { .. } => "tier",
            Self::Review => "review",
        }
    }
}

#[derive(Debug)]
pub struct AccessDecision<'a> {
    server: &'a ServerName,
    target: AccessTarget<'a>,
    /// Each check with whether it passed. Only the last one can have failed.
    checks: Vec<(PolicyCheck<'a>, bool)>,
}

impl<'a> AccessDecision<'a> {
    pub(super) fn new(server: &'a ServerName, target: AccessTarget<'a>) -> Self {
        Self { server, target, checks: Vec::new() }
    }

    /// Returns `None` if the check failed, so that `?` ends the evaluation.
    pub(super) fn record_check(&mut self, check: PolicyCheck<'a>, has_passed: bool) -> Option<()> {
        self.checks.push((check, has_passed));
        has_passed.then_some(())
    }

    pub fn is_allowed(&self) -> bool {
        self.get_failed_check().is_none()
    }

    pub fn get_failed_check(&self) -> Option<PolicyCheck<'a>> {
        match self.checks.last() {
            Some(&(check, false)) => Some(check),
            _ => None,
        }
    }

    /// Whether access is denied regardless of the target's definition, and of whether the target exists.
    pub fn is_denied_by_name(&self) -> bool {
        self.get_failed_check().is_some_and(|check| {
            !matches!(check, PolicyCheck::Unannotated { .. } | PolicyCheck::Tier { .. } | PolicyCheck::Review)
        })
    }

    /// The name of each check, whether it passed, and its description.
    pub fn list_checks(&self) -> impl Iterator<Item = (&'static str, bool, String)> {
        self.checks.iter().map(|&(check, has_passed)| {
            (check.get_name(), has_passed, self.describe_check(check, has_passed))
        })
    }

    /// Describes the check that determined the result. A passed review check is never that one.
    pub fn format_reason(&self) -> String {
        let deciding_check =
            self.checks.iter().rfind(|result| !matches!(result, (PolicyCheck::Review, true)));
        deciding_check.map(|&(check, has_passed)| self.describe_check(check, has_passed)).unwrap_or_default()
    }

    /// The error message for the caller, if access is denied. It quotes nothing from the target's definition.
    pub fn format_denial(&self) -> Option<String> {
        let detail = match self.get_failed_check()? {
            PolicyCheck::Enabled
            | PolicyCheck::Endpoint
            | PolicyCheck::AgentServers
            | PolicyCheck::AgentTools => String::new(),
            check => format!(": {}", self.describe_check(check, false)),
        };
        let subject = match self.target {
            AccessTarget::Tool(tool) => format!("tool {}", tool.public_name),
            AccessTarget::Prompt(prompt) => {
                format!("prompt {} of server {}", truncate_bytes(prompt.name, 128), self.server)
            }
            AccessTarget::Server | AccessTarget::Content => format!("server {}", self.server),
        };
        Some(format!("{subject} is out of scope for this agent{detail}"))
    }

    /// The command or config change with which an operator makes the failed check pass.
    pub fn suggest_fix(&self) -> Option<String> {
        let (tool_name, public_name) = match self.target {
            AccessTarget::Tool(tool) => (tool.name, tool.public_name),
            _ => ("*", "its tools"),
        };
        let server = quote_shell_arg(self.server);
        let tool_pattern = format!("{}:{tool_name}", self.server);
        let format_update = |profile, flag, value: &str| {
            format!("mcphub profile update {} {flag} {}", quote_shell_arg(profile), quote_shell_arg(value))
        };
        Some(match self.get_failed_check()? {
            PolicyCheck::Binding => {
                "restore it in the config, or make a new token with `mcphub token create`".into()
            }
            PolicyCheck::Enabled => format!("set `enabled: true` on server {server} in the config"),
            PolicyCheck::Endpoint => "use the /mcp endpoint".into(),
            PolicyCheck::AgentServers => format!("add {server} to the agent's `servers` in the config"),
            PolicyCheck::AgentTools if self.is_for_content() => {
                "remove the agent's `tools` from the config".into()
            }
            PolicyCheck::AgentTools => format!("add {public_name} to the agent's `tools` in the config"),
            PolicyCheck::ProfileServers { profile } => format_update(profile, "--add-servers", self.server),
            PolicyCheck::Deny { profile, pattern } => {
                format_update(profile, "--remove-deny", &pattern?.to_string())
            }
            PolicyCheck::Allow { profile, .. } | PolicyCheck::Tier { profile, .. } => {
                format_update(profile, "--allow", &tool_pattern)
            }
            PolicyCheck::Unannotated { profile, .. } => {
                format!(
                    "mcphub profile classify {} {} read",
                    quote_shell_arg(profile),
                    quote_shell_arg(&tool_pattern)
                )
            }
            PolicyCheck::Review if let AccessTarget::Prompt(prompt) = self.target => {
                format!("mcphub review approve {server} --prompt {}", quote_shell_arg(prompt.name))
            }
            PolicyCheck::Review => format!("mcphub review approve {server} {}", quote_shell_arg(tool_name)),
        })
    }

    fn is_for_content(&self) -> bool {
        matches!(self.target, AccessTarget::Content | AccessTarget::Prompt(_))
    }

    fn describe_check(&self, check: PolicyCheck, has_passed: bool) -> String {
        let server = self.server;
        let verb = if has_passed { "is" } else { "is not" };
        match check {
            PolicyCheck::Binding => {
                "the agent, profile or server that it is bound to is not in the config".into()
            }
            PolicyCheck::Enabled => format!("server {server} {verb} enabled"),
            PolicyCheck::Endpoint => format!("this endpoint {verb} for server {server}"),
            PolicyCheck::AgentServers => format!("server {server} {verb} in the agent's `servers`"),
            PolicyCheck::AgentTools if self.is_for_content() => {
                "an agent with a `tools` list gets no resources or prompts".into()
            }
            PolicyCheck::AgentTools => format!("it {verb} in the agent's `tools`"),
            PolicyCheck::ProfileServers { profile } => format!("server {server} {verb} in profile {profile}"),
            PolicyCheck::Deny { profile, pattern: None } => format!("no deny pattern of profile {profile} matches"),
            PolicyCheck::Deny { profile, pattern: Some(pattern) } => format!("profile {profile} denies {pattern}"),
            PolicyCheck::Allow { profile, pattern } => {
                format!("profile {profile} allows {pattern}, whatever its tier")
            }
            PolicyCheck::Unannotated { profile, rule } => {
                let treatment = match rule {
                    Unannotated::Deny => "refuses such tools",
                    Unannotated::AsWrite => "counts such tools as write",
                    Unannotated::AsRead => "counts such tools as read",
                };
                format!(
                    "it is unannotated (it does not say whether it writes), and profile {profile} {treatment}"
                )
            }
            PolicyCheck::Tier { profile, tier, max_tier } => {
                let allowed_tiers = match max_tier {
                    Tier::Read => "read tools only",
                    Tier::Write => "read and write tools only",
                    Tier::Destructive => "every tier",
                };
                format!("it is a {tier} tool, and profile {profile} allows {allowed_tiers}")
            }
            PolicyCheck::Review if has_passed => "it is not held for review".into(),
            PolicyCheck::Review => {
                "it is new or has changed, and is held for review until an operator approves it (`mcphub review`)"
                    .into()
            }
        }
    }
}
