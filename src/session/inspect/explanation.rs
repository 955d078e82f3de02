//! An access decision with its reasons, as `mcphub access explain` prints it. The field names are those of `--json`.

use serde::{Deserialize, Serialize};

use crate::config::Tier;
use crate::policy::AccessDecision;
use crate::store::tokens::TokenInfo;

#[derive(Debug, Serialize, Deserialize)]
pub struct AccessExplanation {
    pub kind: TargetKind,
    pub name: String,
    pub server: String,
    /// The upstream's own name of the tool or prompt, or its own URI of the resource.
    pub tool: String,
    pub description: String,
    /// `None` is unannotated.
    pub tier: Option<Tier>,
    pub allowed: bool,
    /// Whether it is in `tools/list`; otherwise it is found by search.
    pub listed: bool,
    pub reason: String,
    pub checks: Vec<AccessCheck>,
    pub blocked_by: Option<String>,
    /// What would lift the refusal.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    Tool,
    Prompt,
    Resource,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AccessCheck {
    pub name: String,
    pub passed: bool,
    pub detail: String,
}

impl AccessExplanation {
    pub(super) fn from_decision(
        kind: TargetKind,
        server: &str,
        upstream_name: &str,
        public_name: &str,
        decision: &AccessDecision,
    ) -> Self {
        Self {
            kind,
            name: public_name.into(),
            server: server.into(),
            tool: upstream_name.into(),
            description: String::new(),
            tier: None,
            allowed: decision.is_allowed(),
            listed: false,
            reason: decision.format_reason(),
            checks: decision
                .list_checks()
                .map(|(name, passed, detail)| AccessCheck { name: name.into(), passed, detail })
                .collect(),
            blocked_by: decision.get_failed_check().map(|check| check.get_name().into()),
            fix: decision.suggest_fix(),
        }
    }

    /// Adds the check that the listener makes before any other.
    pub fn add_token_check(mut self, token: Option<&TokenInfo>) -> Self {
        let Some(token) = token else { return self };
        let (name, passed) = (crate::text::quote_shell_arg(&token.terms.name), !token.is_expired());
        let detail = if passed {
            format!("token {name} is valid for {}", token.terms)
        } else {
            format!("token {name} has expired")
        };
        if !passed {
            self.checks.clear();
            (self.allowed, self.reason, self.blocked_by) = (false, detail.clone(), Some("token".into()));
            self.fix = Some(format!("mcphub token rotate {name}"));
        }
        self.checks.insert(0, AccessCheck { name: "token".into(), passed, detail });
        self
    }
}
