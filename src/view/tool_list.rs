//! The result of `tools/list`, serialized once for each index and protocol generation.

use super::index::ToolIndex;
use super::meta_tools::MetaTool;
use crate::catalog::Tool;
use crate::config::Expose;
use crate::digest::Digest;
use crate::protocol::result_metadata::{Cacheability, apply_result_metadata};
use crate::protocol::{Json, Object, ProtocolGeneration};

/// The lists whose changes a client can be notified of.
#[derive(Clone, Copy, PartialEq)]
pub enum ListType {
    Tools,
    Prompts,
    Resources,
}

impl ListType {
    pub const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    /// As it appears in method names.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
        }
    }
}

/// A digest of each list, in the order of `ListType::ALL`. They show which lists a change has affected.
pub type ListDigests = [Digest; 3];

/// It is a single page, because some clients never request a second.
pub struct ToolList {
    pub result: Object,
    pub digests: ListDigests,
    pub meta_tool_bytes: usize,
    /// The size of the definitions that lazy mode omits.
    pub unpinned_bytes: usize,
    /// The size of the definitions that `tool_schema_budget` omits.
    pub over_budget_bytes: usize,
}

impl ToolList {
    pub fn new(index: &ToolIndex, generation: ProtocolGeneration) -> Self {
        let presentation = &index.presentation;
        let mut definitions = Vec::new();
        if !index.is_single_server {
            definitions.extend(
                MetaTool::list_definitions().iter().map(|definition| mark_if_lazy(index, definition)),
            );
        }
        let meta_tool_bytes = definitions.iter().map(Json::get_size_bytes).sum();

        let mut remaining_bytes =
            presentation.tool_schema_budget.map_or(usize::MAX, |budget| budget.0 as usize);
        let (mut unpinned_bytes, mut over_budget_bytes) = (0, 0);
        for tool in index.list_allowed_tools().filter(|tool| !tool.is_withheld()) {
            if !presentation.lists_tool(&tool.server, tool.get_attributes(false)) {
                unpinned_bytes += tool.definition.as_json().get_size_bytes();
                continue;
            }
            let definition = build_public_definition(index, tool, generation);
            if definition.get_size_bytes() <= remaining_bytes {
                remaining_bytes -= definition.get_size_bytes();
                definitions.push(definition);
            } else {
                over_budget_bytes += definition.get_size_bytes();
            }
        }

        let result = Object::from_members([("tools", &Json::from_item_refs(&definitions))]);
        let result = apply_result_metadata(result, generation, Cacheability::Cacheable);
        let digests =
            [Digest::from_bytes(result.as_json().as_bytes()), hash_prompts(index), hash_resources(index)];
        Self { result, digests, meta_tool_bytes, unpinned_bytes, over_budget_bytes }
    }
}

fn build_public_definition(index: &ToolIndex, tool: &Tool, generation: ProtocolGeneration) -> Json {
    let name =
        if index.is_single_server { tool.quoted_name.clone() } else { Json::from_value(&tool.public_name) };
    let mut changes = vec![("name", Some(&name))];
    // A receipt has no `structuredContent`, and clients reject that when a tool declares an output schema.
    let may_return_receipt = index.presentation.response_budget.get_limit_bytes().is_some();
    let is_schema_unsupported = generation == ProtocolGeneration::Legacy && !tool.has_object_output_schema();
    if may_return_receipt || is_schema_unsupported {
        changes.push(("outputSchema", None));
    }
    // The gateway runs such a tool as a task on the client's behalf.
    if tool.needs_task {
        changes.push(("execution", None));
    }
    mark_if_lazy(index, &tool.definition.with_changes(&changes))
}

/// In lazy mode, keeps Claude from hiding the listed tool behind its own tool search.
fn mark_if_lazy(index: &ToolIndex, definition: &Object) -> Json {
    if index.presentation.expose != Expose::Lazy {
        return definition.as_json().clone();
    }
    let meta =
        definition.get_object("_meta").unwrap_or_default().with_member("anthropic/alwaysLoad", &Json::TRUE);
    definition.with_member("_meta", meta.as_json()).into_json()
}

fn hash_prompts(index: &ToolIndex) -> Digest {
    let prompts = index.list_allowed_prompts();
    Digest::from_parts(
        prompts.flat_map(|prompt| [prompt.public_name.as_bytes(), prompt.definition.as_json().as_bytes()]),
    )
}

fn hash_resources(index: &ToolIndex) -> Digest {
    let resources = index
        .list_content_catalogs()
        .flat_map(|scoped| scoped.catalog.resources.iter().chain(&scoped.catalog.templates));
    Digest::from_parts(resources.map(|resource| resource.as_json().as_bytes()))
}
