//! The results of `initialize` and `server/discover`.

use rmcp::model::{DiscoverResult, InitializeResult, ServerCapabilities};
use serde_json::json;

use super::index::ToolIndex;
use super::scoped_catalog::ScopedCatalog;
use crate::config::Expose;
use crate::protocol::{McpVersion, Object, ProtocolGeneration, meta};

/// The servers' instructions are limited in lazy mode, whose purpose is a small context.
const MAX_LAZY_INSTRUCTION_BYTES: usize = 8 << 10;
const LAZY_PREFACE: &str =
    "Most tools behind this gateway are not listed. Find one with search_tools, then run it with call_tool.";

pub fn build_initialize_result(index: &ToolIndex, version: McpVersion) -> Object {
    let mut result = InitializeResult::new(build_capabilities(index, ProtocolGeneration::Legacy));
    result.protocol_version = version.to_rmcp_version();
    result.server_info = meta::build_implementation_info();
    result.instructions = merge_instructions(index);
    Object::from_value(&result)
}

pub fn build_discover_result(index: &ToolIndex) -> Object {
    let versions = McpVersion::ALL.map(McpVersion::to_rmcp_version);
    let mut result =
        DiscoverResult::new(versions.into(), build_capabilities(index, ProtocolGeneration::Modern));
    result.instructions = merge_instructions(index);
    Object::from_value(&result.with_server_info(meta::build_implementation_info()))
}

/// Declares every core capability, because a server that has it may be added while the client runs.
fn build_capabilities(index: &ToolIndex, generation: ProtocolGeneration) -> ServerCapabilities {
    let mut capabilities = json!({
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"listChanged": true, "subscribe": true},
        "completions": {},
        "logging": {},
    });
    let mut extensions =
        index.catalogs.iter().filter_map(|scoped| scoped.catalog.capabilities.get_object("extensions"));
    let supports_tasks = extensions.any(|extensions| extensions.contains_key(meta::TASKS_EXTENSION));
    if generation == ProtocolGeneration::Modern && supports_tasks {
        capabilities["extensions"] = json!({meta::TASKS_EXTENSION: {}});
    }
    serde_json::from_value(capabilities).expect("these are the specification's names")
}

fn merge_instructions(index: &ToolIndex) -> Option<String> {
    let (mut sections, mut remaining_bytes) = match index.presentation.expose {
        Expose::Lazy => (vec![LAZY_PREFACE.to_owned()], MAX_LAZY_INSTRUCTION_BYTES),
        Expose::All => (Vec::new(), usize::MAX),
    };
    for scoped in index.catalogs.iter().filter(|scoped| !scoped.are_instructions_held) {
        let instructions = filter_instructions(index, scoped);
        if instructions.trim().is_empty() || instructions.len() > remaining_bytes {
            continue;
        }
        remaining_bytes -= instructions.len();
        sections.push(if index.is_single_server {
            instructions
        } else {
            format!("# {}\n{instructions}", scoped.server)
        });
    }
    (!sections.is_empty()).then(|| sections.join("\n\n"))
}

/// A server's instructions, without the lines that name a denied tool.
fn filter_instructions(index: &ToolIndex, scoped: &ScopedCatalog) -> String {
    let is_denied_tool = |word: &str| {
        let name = word.trim_end_matches('.');
        let public_name = scoped.catalog.find_tool(name).map_or(name, |tool| &tool.public_name);
        index.find_by_public_name(public_name).is_some_and(|entry| !entry.is_allowed)
    };
    let is_separator = |character: char| !character.is_alphanumeric() && !"_-.".contains(character);
    let lines = scoped.catalog.instructions.split_inclusive('\n');
    lines.filter(|line| !line.split(is_separator).any(is_denied_tool)).collect()
}
