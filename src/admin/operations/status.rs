//! The state of the hub and of each server, as `mcphub status` and the studio show it.

use serde::{Deserialize, Serialize};

use crate::admin::context::ExecutionContext;
use crate::admin::hub_status::HubStatus;
use crate::admin::request::AdminRequest;
use crate::catalog::{Catalog, Definition};
use crate::config::{Server, ServerName};
use crate::upstream::{UpstreamStatus, oauth};

#[derive(Clone, Serialize, Deserialize)]
pub struct GetStatus;

#[derive(Serialize, Deserialize)]
pub struct StatusReport {
    /// `None` if no hub is running.
    pub hub: Option<HubStatus>,
    pub servers: Vec<ServerStatus>,
    /// Why the store cannot be written, with or without a hub.
    pub store_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerStatus {
    pub name: String,
    pub is_enabled: bool,
    /// `disabled`, or the value of `UpstreamStatus::get_state`.
    pub state: String,
    pub instance_count: usize,
    pub error: Option<String>,
    /// The tools of the latest saved catalog, or `None` if there is no catalog.
    pub tools: Option<Vec<ToolNames>>,
    /// The labels of the definitions that are held for review.
    pub held_definitions: Vec<String>,
    /// One message for each invalid definition that was repaired or omitted.
    pub definition_issues: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ToolNames {
    /// The name that clients see, such as `github__create_issue`.
    pub public_name: String,
    /// The server's own name, such as `create_issue`.
    pub upstream_name: String,
}

impl AdminRequest for GetStatus {
    type Response = StatusReport;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<StatusReport> {
        let config = context.load_config()?;
        let catalogs = &context.get_stores().catalogs;
        let mut servers = Vec::new();
        for (name, server) in &config.servers {
            let upstream_status = get_upstream_status(context, name, server).await;
            let catalog = catalogs.list_catalogs(name).into_iter().next();
            let held_definitions = catalogs.list_held_definitions(&config, name);
            servers.push(ServerStatus {
                name: name.to_string(),
                is_enabled: server.enabled,
                state: if server.enabled { upstream_status.get_state() } else { "disabled" }.into(),
                instance_count: upstream_status.running_count,
                error: upstream_status.error.map(|error| error.to_string()),
                tools: catalog.as_deref().map(list_tool_names),
                held_definitions: held_definitions.iter().map(Definition::format_label).collect(),
                definition_issues: catalog.map(|catalog| catalog.list_issues()).unwrap_or_default(),
            });
        }
        Ok(StatusReport {
            hub: context.get_hub().map(|hub| hub.get_status()),
            servers,
            store_error: context.get_stores().store.find_failure(),
        })
    }
}

/// Without a hub, the status has no instances, but still reports a saved login that is no longer valid.
async fn get_upstream_status(
    context: &ExecutionContext,
    name: &ServerName,
    server: &Server,
) -> UpstreamStatus {
    let (status, live_login_error) = match context.get_hub() {
        Some(hub) => {
            let app_state = hub.get_app_state();
            let status = app_state.upstreams.get_upstream(name).get_status(None).await;
            let accounts = app_state.credentials.accounts.as_ref();
            (status, accounts.and_then(|accounts| accounts.get_login_error(name)))
        }
        None => (UpstreamStatus::default(), None),
    };
    let logins = &context.get_stores().logins;
    status.with_login_error(live_login_error.or_else(|| oauth::get_stored_login_error(logins, name, server)))
}

fn list_tool_names(catalog: &Catalog) -> Vec<ToolNames> {
    let tools = catalog.tools.iter();
    tools
        .map(|tool| ToolNames {
            public_name: tool.public_name.to_string(),
            upstream_name: tool.name.to_string(),
        })
        .collect()
}
