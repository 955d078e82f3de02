//! Reports what one caller would see, from the same view that the caller gets. These requests may start servers.

use std::sync::Arc;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::launch::LaunchEnvironment;
use crate::policy::Grant;
use crate::policy::Identity;
use crate::session::Client;
use crate::session::inspect::{AccessExplanation, Inspector, ProbeResult, ToolAccessReport};
use crate::store::tokens::TokenInfo;
use crate::upstream::ConnectionKind;

/// The caller whose view a request inspects.
#[derive(Clone, Serialize, Deserialize)]
pub struct InspectedCaller {
    pub grant: Grant,
    /// The directory and the variables with which servers are launched for this caller.
    pub environment: Arc<LaunchEnvironment>,
}

/// Responds with the access decision for every known tool.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReportToolAccess {
    pub caller: InspectedCaller,
}

impl AdminRequest for ReportToolAccess {
    type Response = ToolAccessReport;
    const REQUIRES_HUB: bool = true;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<ToolAccessReport> {
        create_inspector(context, self.caller, None)?.report_tool_access().await
    }
}

/// Responds with each check that a request for `target` would pass or fail.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExplainAccess {
    pub caller: InspectedCaller,
    /// If set, this token's grant replaces the caller's, and the caller's profiles narrow it further.
    pub token_name: Option<String>,
    pub target: ExplainTarget,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ExplainTarget {
    Tool(String),
    Prompt(String),
    ResourceUri(String),
}

impl AdminRequest for ExplainAccess {
    type Response = AccessExplanation;
    const REQUIRES_HUB: bool = true;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<AccessExplanation> {
        let token = match self.token_name {
            Some(name) => {
                Some(context.run_on_stores(move |stores| stores.tokens.get_token_info(&name)).await?)
            }
            None => None,
        };
        let inspector = create_inspector(context, self.caller, token.as_ref())?;
        let explanation = match &self.target {
            ExplainTarget::Tool(name) => inspector.explain_tool(name).await?,
            ExplainTarget::Prompt(name) => inspector.explain_prompt(name).await?,
            ExplainTarget::ResourceUri(uri) => inspector.explain_resource(uri).await?,
        };
        Ok(explanation.add_token_check(token.as_ref()))
    }
}

/// Starts or connects to one server, and reads its catalog.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProbeServer {
    pub caller: InspectedCaller,
    pub server: String,
}

impl AdminRequest for ProbeServer {
    type Response = ProbeResult;
    const REQUIRES_HUB: bool = true;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<ProbeResult> {
        create_inspector(context, self.caller, None)?.probe_server(&self.server).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MeasureToolLists {
    pub caller: InspectedCaller,
}

/// The size of a caller's `tools/list` result with `expose: all`, with `expose: lazy`, and as configured.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ToolListSizes {
    pub all_bytes: u64,
    pub lazy_bytes: u64,
    pub current_bytes: u64,
}

impl AdminRequest for MeasureToolLists {
    type Response = ToolListSizes;
    const REQUIRES_HUB: bool = true;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<ToolListSizes> {
        let sizes = create_inspector(context, self.caller, None)?.measure_tool_lists().await?;
        let [all_bytes, lazy_bytes, current_bytes] = sizes.map(|size| size as u64);
        Ok(ToolListSizes { all_bytes, lazy_bytes, current_bytes })
    }
}

fn create_inspector(
    context: &ExecutionContext,
    caller: InspectedCaller,
    token: Option<&TokenInfo>,
) -> anyhow::Result<Inspector> {
    let hub = context.get_hub().context("this request needs a running hub")?;
    let app_state = hub.get_app_state();
    let grant = match token {
        Some(token) => {
            let mut token_grant = token.terms.to_grant();
            token_grant.profiles.extend(caller.grant.profiles);
            token_grant
        }
        None => {
            caller.grant.validate_names(&app_state.get_config()).map_err(anyhow::Error::msg)?;
            caller.grant
        }
    };
    // A token, or a profile without an agent, describes an HTTP caller. Its servers are launched in the environment
    // of `mcphub serve`, not in that of the inspecting command.
    let is_http_caller = token.is_some() || (grant.agent.is_none() && !grant.profiles.is_empty());
    let environment = match hub.get_http_launch_environment() {
        Some(http_environment) if is_http_caller => http_environment,
        _ => caller.environment,
    };
    let session = app_state.get_session(Identity::Local);
    let client = Client::new(app_state, session, environment, Arc::new(grant), ConnectionKind::Stdio);
    Ok(Inspector::new(&client))
}
