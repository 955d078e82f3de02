//! The parsed definitions of one server.

use std::sync::Arc;

use foldhash::HashMap;

use super::listing::Listing;
use super::names::assign_public_names;
use super::prompt::Prompt;
use super::tool::Tool;
use crate::config::ServerName;
use crate::digest::Digest;
use crate::protocol::{Json, Object, ProtocolGeneration};

pub struct Catalog {
    /// The digest of the listing from which it was parsed.
    pub digest: Digest,
    pub generation: ProtocolGeneration,
    pub capabilities: Object,
    pub instructions: String,
    pub tools: Vec<Arc<Tool>>,
    pub prompts: Vec<Arc<Prompt>>,
    /// False if `prompts` is empty because `prompts/list` failed.
    pub has_prompt_list: bool,
    pub resources: Vec<Object>,
    pub templates: Vec<Object>,
    /// Maps each tool's upstream name to its index in `tools`.
    tool_indexes: HashMap<Arc<str>, usize>,
}

impl Catalog {
    pub fn new(server: &ServerName, listing: Listing) -> Self {
        let digest = listing.compute_digest(server);
        let has_prompt_list = !listing.prompts.is_empty();
        let tools: Vec<_> = assign_public_names(server, parse_objects(listing.tools))
            .into_iter()
            .map(|named| Arc::new(Tool::new(server, named)))
            .collect();
        let prompts = assign_public_names(server, parse_objects(listing.prompts))
            .into_iter()
            .map(|named| Arc::new(Prompt::new(named)))
            .collect();
        Self {
            digest,
            generation: listing.generation,
            capabilities: Json::parse_bytes(listing.capabilities)
                .ok()
                .and_then(|json| json.as_object())
                .unwrap_or_default(),
            instructions: listing.instructions,
            tool_indexes: tools.iter().enumerate().map(|(index, tool)| (tool.name.clone(), index)).collect(),
            tools,
            prompts,
            has_prompt_list,
            resources: parse_objects(listing.resources),
            templates: parse_objects(listing.templates),
        }
    }

    /// A message for each tool that was repaired or withheld.
    pub fn list_issues(&self) -> Vec<String> {
        let format_issue =
            |tool: &Arc<Tool>| Some(format!("{} is {}", tool.public_name, tool.issue.as_ref()?));
        self.tools.iter().filter_map(format_issue).collect()
    }

    pub fn find_prompt(&self, upstream_name: &str) -> Option<&Arc<Prompt>> {
        self.prompts.iter().find(|prompt| prompt.name == upstream_name)
    }

    pub fn find_tool(&self, upstream_name: &str) -> Option<&Arc<Tool>> {
        self.tool_indexes.get(upstream_name).map(|&index| &self.tools[index])
    }
}

/// The objects in a JSON array. Other items are skipped, and anything but an array has none.
fn parse_objects(json: Vec<u8>) -> Vec<Object> {
    let items = Json::parse_bytes(json).ok().and_then(|array| array.as_array()).unwrap_or_default();
    items.iter().filter_map(Json::as_object).collect()
}
