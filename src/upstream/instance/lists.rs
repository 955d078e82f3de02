//! Reads all pages of a server's tools, prompts, resources and resource templates.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use rmcp::model::ErrorCode;

use super::handshake::{HandshakeResult, build_rejection_error};
use crate::catalog::{Listing, MAX_LIST_ENTRIES};
use crate::config::ConfigDuration;
use crate::protocol::{Json, MAX_MESSAGE_BYTES, Object, ProtocolGeneration};
use crate::upstream::error::UpstreamError;
use crate::upstream::transport::{Connection, OutgoingRequest, send_request};

/// How long a start waits for each list other than the tools. A slower list is read in the background.
pub(super) const INITIAL_LIST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ListKind {
    pub method: &'static str,
    /// The member of the result that contains the entries.
    pub key: &'static str,
    /// The server capability that declares the list.
    pub capability: &'static str,
}

impl ListKind {
    pub const TOOLS: Self = Self { method: "tools/list", key: "tools", capability: "tools" };
    pub const PROMPTS: Self = Self { method: "prompts/list", key: "prompts", capability: "prompts" };
    pub const RESOURCES: Self = Self { method: "resources/list", key: "resources", capability: "resources" };
    pub const TEMPLATES: Self =
        Self { method: "resources/templates/list", key: "resourceTemplates", capability: "resources" };
}

/// Fails only if the tools cannot be read. The flag is false if another list failed or exceeded `timeout`.
pub(super) async fn fetch_all_lists(
    connection: &Arc<Connection>,
    handshake: &HandshakeResult,
    timeout: Duration,
) -> Result<(Listing, bool), UpstreamError> {
    let is_declared = |kind: ListKind| handshake.capabilities.contains_key(kind.capability);
    let tools = if is_declared(ListKind::TOOLS) || handshake.capabilities.is_empty() {
        fetch_list(connection, handshake.generation, ListKind::TOOLS).await?
    } else {
        Vec::new()
    };
    let fetch_optional_list = async |kind: ListKind| {
        if !is_declared(kind) {
            return Some(Vec::new());
        }
        fetch_list_with_timeout(connection, handshake.generation, kind, timeout).await
    };
    let (prompts, templates, resources) = tokio::join!(
        fetch_optional_list(ListKind::PROMPTS),
        fetch_optional_list(ListKind::TEMPLATES),
        fetch_optional_list(ListKind::RESOURCES),
    );
    let is_complete = prompts.is_some() && templates.is_some() && resources.is_some();

    let serialize_entries = |entries: Vec<Json>| Json::from_item_refs(&entries).as_bytes().to_vec();
    let listing = Listing {
        generation: handshake.preferred_generation,
        capabilities: handshake.capabilities.as_json().as_bytes().to_vec(),
        instructions: handshake.instructions.clone(),
        tools: serialize_entries(tools),
        // Zero bytes mean that the prompts are unknown, which the review distinguishes from `[]`.
        prompts: prompts.map(serialize_entries).unwrap_or_default(),
        resources: serialize_entries(resources.unwrap_or_default()),
        templates: serialize_entries(templates.unwrap_or_default()),
    };
    Ok((listing, is_complete))
}

/// Returns `None`, and writes the error to the server's log, if the request fails or exceeds `timeout`.
pub(super) async fn fetch_list_with_timeout(
    connection: &Arc<Connection>,
    generation: ProtocolGeneration,
    kind: ListKind,
    timeout: Duration,
) -> Option<Vec<Json>> {
    let error = match tokio::time::timeout(timeout, fetch_list(connection, generation, kind)).await {
        Ok(Ok(entries)) => return Some(entries),
        Ok(Err(error)) => error,
        Err(_) => UpstreamError::outcome_unknown(format!("did not reply within {}", ConfigDuration(timeout))),
    };
    connection.demultiplexer.log_line(&format!("({}) the server {error}", kind.method));
    None
}

async fn fetch_list(
    connection: &Arc<Connection>,
    generation: ProtocolGeneration,
    kind: ListKind,
) -> Result<Vec<Json>, UpstreamError> {
    let mut entries = Vec::new();
    let mut total_bytes = 0;
    let mut seen_cursors = HashSet::default();
    let mut params = Object::default();
    loop {
        let request = OutgoingRequest::new_internal(kind.method, &params);
        let page = match send_request(connection, generation, request)?.wait_for_reply().await? {
            Ok(page) => page,
            Err(error) if error.get_code() == ErrorCode::METHOD_NOT_FOUND => return Ok(entries),
            Err(error) => return Err(build_rejection_error(connection, kind.method, &error)),
        };
        entries.extend(page.iter_items(kind.key).take(MAX_LIST_ENTRIES + 1));
        total_bytes += page.as_json().get_size_bytes();
        if entries.len().max(seen_cursors.len()) > MAX_LIST_ENTRIES || total_bytes > MAX_MESSAGE_BYTES {
            return Err(UpstreamError::not_sent(format!(
                "lists more than the limit of {MAX_LIST_ENTRIES} {} or {} MiB",
                kind.key,
                MAX_MESSAGE_BYTES >> 20
            )));
        }

        let is_nonempty_string = |cursor: &Json| cursor.as_escaped_str().is_some_and(|text| !text.is_empty());
        let Some(cursor) = page.get_member("nextCursor").filter(is_nonempty_string) else {
            return Ok(entries);
        };
        if !seen_cursors.insert(cursor.clone()) {
            let message =
                format!("({}) `nextCursor` repeats an earlier cursor, so the list ends here", kind.method);
            connection.demultiplexer.log_line(&message);
            return Ok(entries);
        }
        params = Object::from_members([("cursor", &cursor)]);
    }
}
