//! Lists and approves the new and changed definitions that are held for review.

use anyhow::bail;
use serde::{Deserialize, Serialize};

use super::audit::write_audit_entry;
use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::catalog::{Definition, DefinitionKind, PendingToolChange};
use crate::config::Config;
use crate::digest::Digest;
use crate::session::Stores;
use crate::text;

#[derive(Clone, Serialize, Deserialize)]
pub struct ListPendingChanges;

impl AdminRequest for ListPendingChanges {
    type Response = Vec<PendingToolChange>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        let config = context.load_config()?;
        let list_changes = move |stores: &Stores| {
            let mut changes = Vec::new();
            for server in config.servers.keys() {
                for definition in stores.catalogs.list_held_definitions(&config, server) {
                    changes.push(stores.catalogs.describe_change(server, &definition)?);
                }
            }
            Ok(changes)
        };
        context.run_on_stores(list_changes).await
    }
}

/// One definition of a server.
#[derive(Clone, Serialize, Deserialize)]
pub struct DefinitionSelector {
    pub kind: DefinitionKind,
    /// Empty for the server's instructions.
    pub name: String,
}

/// Responds with the changes that it approved.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApproveChanges {
    pub server: String,
    /// `None` selects all of the server's held definitions.
    pub selector: Option<DefinitionSelector>,
    /// The text that the operator has read. If set, a definition that has changed again since is not approved.
    pub expected_text: Option<String>,
}

impl AdminRequest for ApproveChanges {
    type Response = Vec<PendingToolChange>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        let config = context.load_config()?;
        context.run_on_stores(move |stores| approve_changes(stores, &config, &self)).await
    }
}

fn approve_changes(
    stores: &Stores,
    config: &Config,
    request: &ApproveChanges,
) -> anyhow::Result<Vec<PendingToolChange>> {
    let (server, _) = config.get_server(&request.server).map_err(anyhow::Error::msg)?;
    let mut definitions = stores.catalogs.list_held_definitions(config, server);
    if let Some(expected_text) = &request.expected_text {
        let expected_fingerprint = Digest::from_bytes(expected_text);
        definitions.retain(|definition| definition.get_fingerprint() == expected_fingerprint);
    }
    if let Some(DefinitionSelector { kind, name }) = &request.selector {
        definitions
            .retain(|definition| definition.get_kind() == *kind && definition.matches_name(server, name));
        if definitions.is_empty() {
            let quoted_name = if name.is_empty() { String::new() } else { format!(" `{name}`") };
            bail!(
                "{server} has no held {}{quoted_name}; `mcphub review` shows those that are held",
                kind.as_str()
            );
        }
    }
    // The changes are described first, because the approval replaces the previous text.
    let changes = definitions.iter().map(|definition| stores.catalogs.describe_change(server, definition));
    let changes = changes.collect::<Result<Vec<_>, _>>()?;
    if !definitions.is_empty() {
        stores.catalogs.approve_definitions(server, &definitions)?;
        let labels = text::join_with_commas(definitions.iter().map(Definition::format_label));
        write_audit_entry(stores, format!("review approve {server}"), labels)?;
    }
    Ok(changes)
}
