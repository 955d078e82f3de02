//! Explains access decisions and probes servers, through the view of a client that stands for the caller.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use foldhash::HashSet;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::explanation::{AccessExplanation, TargetKind};
use crate::catalog::{CatalogStore, Tool};
use crate::config::{Expose, ServerName};
use crate::policy::{AccessTarget, PromptAttributes, Scope, decide_access, get_classified_tier};
use crate::protocol::{Capabilities, ProtocolGeneration};
use crate::proxy::{self, RequestContext, uris};
use crate::session::client::Client;
use crate::text::collapse_whitespace;
use crate::upstream::LeasePurpose;
use crate::view::{ServerBinding, ToolEntry, ToolIndex, ToolList, UriTable, View};

#[derive(Debug, Serialize, Deserialize)]
pub struct ProbeResult {
    pub server: String,
    pub era: Option<ProtocolGeneration>,
    pub tools: usize,
    /// The tools that were repaired or withheld, each with the reason.
    pub flaws: Vec<String>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolAccessReport {
    pub tools: Vec<AccessExplanation>,
    /// An error message for each server in scope whose catalog could not be fetched.
    pub failures: Vec<String>,
}

pub struct Inspector {
    request: RequestContext,
}

impl Inspector {
    pub fn new(client: &Client) -> Self {
        Self {
            request: RequestContext::new_background(&client.connection, Capabilities::NONE, Arc::default()),
        }
    }

    /// Explains every tool of the servers in scope, and the saved tools of the other servers.
    pub async fn report_tool_access(&self) -> anyhow::Result<ToolAccessReport> {
        let (view, failures) = self.fetch_catalogs(|_| true).await?;
        let mut entries = view.get_index().list_entries().to_vec();
        for (server, _) in
            view.get_config().list_enabled_servers().filter(|(server, _)| !view.servers.contains_key(*server))
        {
            entries.extend(
                self.list_saved_tools(server)
                    .into_iter()
                    .map(|tool| ToolEntry::new(&view.scope, tool, false)),
            );
        }
        let listed_names = collect_listed_names(&view);
        let mut tools: Vec<_> =
            entries.iter().map(|entry| explain_entry(&view.scope, entry, &listed_names)).collect();
        tools.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(ToolAccessReport { tools, failures })
    }

    pub async fn explain_tool(&self, name: &str) -> anyhow::Result<AccessExplanation> {
        let config = self.request.get_proxy().config.load_full();
        let named_server = config.split_tool_name(name).map(|(server, _)| server);
        let (view, failures) =
            self.fetch_catalogs(|binding| named_server.is_none_or(|server| *server == binding.name)).await?;
        let mut entry = view.find_by_any_name(name, None)?;
        if !view.servers.contains_key(&entry.tool.server) {
            let is_same_tool =
                |tool: &Arc<Tool>| tool.name == entry.tool.name || tool.public_name == entry.tool.public_name;
            if let Some(saved_tool) = self.list_saved_tools(&entry.tool.server).into_iter().find(is_same_tool)
            {
                entry = ToolEntry::new(&view.scope, saved_tool, false);
            }
        }
        if !entry.tool.is_listed && !entry.explain_decision(&view.scope).is_denied_by_name() {
            bail!(failures.into_iter().next().unwrap_or_else(|| view.report_unknown_tool(name).to_string()));
        }
        Ok(explain_entry(&view.scope, &entry, &collect_listed_names(&view)))
    }

    /// `name` is `server:prompt` or `server__prompt`.
    pub async fn explain_prompt(&self, name: &str) -> anyhow::Result<AccessExplanation> {
        let (config, catalogs) = (self.request.get_proxy().config.load_full(), self.get_catalog_store());
        let (server, short_name) = config
            .split_tool_name(name)
            .with_context(|| format!("`{name}` names no server; write the prompt as SERVER:PROMPT"))?;
        let (view, failures) = self.fetch_catalogs(|binding| binding.name == *server).await?;
        let catalog = match view.servers.get(server) {
            Some(binding) => binding.get_catalog().cloned(),
            None => catalogs.list_catalogs(server).into_iter().next(),
        };
        let prompt = catalog.as_ref().and_then(|catalog| {
            let by_public_name = catalog.prompts.iter().find(|prompt| *prompt.public_name == *name);
            by_public_name.or_else(|| catalog.find_prompt(short_name))
        });
        let (upstream_name, public_name) =
            prompt.map_or((short_name, name), |prompt| (&prompt.name, &prompt.public_name));
        let is_held = catalog
            .as_ref()
            .is_some_and(|catalog| catalogs.is_prompt_held(&config, server, catalog, upstream_name));
        let decision = decide_access(
            &view.scope,
            server,
            AccessTarget::Prompt(PromptAttributes { name: upstream_name, is_held }),
        );
        if prompt.is_none() && !decision.is_denied_by_name() {
            bail!(
                failures
                    .into_iter()
                    .next()
                    .unwrap_or_else(|| format!("server {server} has no prompt `{short_name}`"))
            );
        }
        let explanation = AccessExplanation::from_decision(
            TargetKind::Prompt,
            server,
            upstream_name,
            public_name,
            &decision,
        );
        Ok(AccessExplanation { listed: decision.is_allowed(), ..explanation })
    }

    pub async fn explain_resource(&self, uri: &str) -> anyhow::Result<AccessExplanation> {
        let (view, _) = self.fetch_catalogs(|_| true).await?;
        let (server, upstream_uri) = self.find_resource_server(&view, uri).with_context(|| {
            format!("no saved catalog shows which server has `{uri}`; write it as mcphub://SERVER/{uri}")
        })?;
        let decision = decide_access(&view.scope, &server, AccessTarget::Content);
        let is_in_catalog = view.get_index().get_uri_table().find_server(upstream_uri).is_some();
        let explanation =
            AccessExplanation::from_decision(TargetKind::Resource, &server, upstream_uri, uri, &decision);
        Ok(AccessExplanation { listed: decision.is_allowed() && is_in_catalog, ..explanation })
    }

    /// The size in bytes of `tools/list` with `expose: all`, with `expose: lazy`, and as configured.
    pub async fn measure_tool_lists(&self) -> anyhow::Result<[usize; 3]> {
        let (view, _) = self.fetch_catalogs(|_| true).await?;
        let index = view.get_index();
        Ok([Expose::All, Expose::Lazy, index.presentation.expose].map(|expose| {
            let mut presentation = index.presentation.clone();
            presentation.expose = expose;
            let variant = ToolIndex::new(
                index.config.clone(),
                presentation,
                index.is_single_server,
                index.catalogs.clone(),
            );
            ToolList::new(&variant, ProtocolGeneration::Legacy).result.as_json().get_size_bytes()
        }))
    }

    /// Starts or connects to `server`, and reads its catalog.
    pub async fn probe_server(&self, server: &str) -> anyhow::Result<ProbeResult> {
        let view = self.request.get_view().await?;
        let binding = view
            .servers
            .get(server)
            .with_context(|| format!("server {server} is not enabled in the running hub"))?;
        let mut result =
            ProbeResult { server: server.into(), era: None, tools: 0, flaws: Vec::new(), error: None };
        match proxy::acquire_lease(&self.request, &view, binding, LeasePurpose::Call).await {
            Ok(lease) => {
                let catalog = lease.instance.get_catalog();
                result.era = Some(lease.instance.get_generation());
                result.tools = catalog.tools.len();
                result.flaws = catalog.list_issues();
            }
            Err(error) => result.error = Some(error.to_string()),
        }
        Ok(result)
    }

    /// The server that has `uri`, and its own URI for it. Unlike routing, this also finds a server that is out of scope,
    /// by its saved catalogs.
    fn find_resource_server<'a>(&self, view: &View, uri: &'a str) -> Option<(ServerName, &'a str)> {
        let servers = &view.get_config().servers;
        if let Some((prefix, upstream_uri)) = uris::split_server_prefix(uri) {
            return Some((
                servers.keys().find(|server| server.get_public_prefix() == prefix)?.clone(),
                upstream_uri,
            ));
        }
        let list_catalogs = |server: &'_ ServerName| self.get_catalog_store().list_catalogs(server);
        let saved_catalogs: Vec<_> = servers
            .keys()
            .flat_map(|server| list_catalogs(server).into_iter().map(move |catalog| (server, catalog)))
            .collect();
        let saved_uris = UriTable::new(saved_catalogs.iter().map(|(server, catalog)| (*server, &**catalog)));
        let server = (view.get_index().get_uri_table().find_server(uri))
            .or_else(|| saved_uris.find_server(uri))
            .or_else(|| Some(&uris::find_server(&self.request, view, uri)?.0.name))
            .or_else(|| servers.keys().next().filter(|_| servers.len() == 1))?;
        Some((server.clone(), uri))
    }

    /// Starts the servers that satisfy `is_needed` and have no catalog yet. Returns the resulting view, and an error
    /// message for each server that failed.
    async fn fetch_catalogs(
        &self,
        is_needed: impl Fn(&ServerBinding) -> bool,
    ) -> anyhow::Result<(Arc<View>, Vec<String>)> {
        let view = self.request.get_view().await?;
        let start_server = async |binding: &ServerBinding| {
            let outcome = proxy::acquire_lease(&self.request, &view, binding, LeasePurpose::Call).await;
            outcome.err().map(|error| error.format_message(&binding.name))
        };
        let bindings =
            view.servers.values().filter(|binding| binding.cached_catalog.is_none() && is_needed(binding));
        let failures = join_all(bindings.map(start_server)).await.into_iter().flatten().collect();
        Ok((self.request.get_view().await?, failures))
    }

    /// The tools of the latest saved catalog of `server`.
    fn list_saved_tools(&self, server: &str) -> Vec<Arc<Tool>> {
        self.get_catalog_store()
            .list_catalogs(server)
            .first()
            .map(|catalog| catalog.tools.clone())
            .unwrap_or_default()
    }

    fn get_catalog_store(&self) -> &CatalogStore {
        &self.request.get_proxy().catalogs
    }
}

/// The names in the result of `tools/list`.
fn collect_listed_names(view: &View) -> HashSet<String> {
    let definitions = view.get_tool_list(ProtocolGeneration::Legacy).result.iter_items("tools");
    definitions.filter_map(|definition| Some(definition.as_object()?.get_str("name")?.into())).collect()
}

fn explain_entry(scope: &Scope, entry: &ToolEntry, listed_names: &HashSet<String>) -> AccessExplanation {
    let tool = &entry.tool;
    let classified_tier =
        scope.list_profiles().find_map(|profile| get_classified_tier(profile, &tool.server, &tool.name));
    AccessExplanation {
        description: collapse_whitespace(&tool.get_description()),
        tier: classified_tier.or(tool.tier),
        listed: listed_names.contains(&*tool.public_name),
        ..AccessExplanation::from_decision(
            TargetKind::Tool,
            &tool.server,
            &tool.name,
            &tool.public_name,
            &entry.explain_decision(scope),
        )
    }
}
