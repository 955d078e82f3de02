//! The searchable text of a tool, from its definition and from the config of its server.

use super::tokenizer::split_words;
use crate::catalog::tool::Tool;
use crate::config::{Config, Server};
use crate::text;

pub const FIELD_COUNT: usize = 8;
/// The index of the tool's name in the result of `build_fields`.
pub const NAME_FIELD_INDEX: usize = 0;
const MAX_SENTENCE_BYTES: usize = 400;

pub struct SearchDocument<'a> {
    tool: &'a Tool,
    server: Option<&'a Server>,
}

pub struct WeightedText {
    pub text: String,
    pub weight: f32,
}

impl<'a> SearchDocument<'a> {
    pub fn from_tool(config: &'a Config, tool: &'a Tool) -> Self {
        Self { tool, server: config.servers.get(&tool.server).map(|server| &**server) }
    }

    /// The fields of the BM25F index.
    pub fn build_fields(&self) -> [WeightedText; FIELD_COUNT] {
        let title = self.tool.get_title().unwrap_or_default();
        let parameters = self.tool.get_input_schema().get_object("properties").unwrap_or_default();
        let parameter_descriptions = parameters
            .iter_entries()
            .filter_map(|(_, schema)| Some(schema.as_object()?.get_str("description")?.into_owned()));
        let server_descriptions = self.server.into_iter().flat_map(|server| {
            std::iter::once(&server.description).chain(&server.tags).chain(&server.use_when)
        });
        [
            (self.tool.name.to_string(), 5.0),
            (format!("{title} {}", self.get_first_sentence()), 0.5),
            (format!("{title} {}", self.tool.get_description()), 1.0),
            (text::join_with_commas(parameters.iter_keys()), 1.0),
            (text::join_with_commas(parameter_descriptions), 0.1),
            (self.tool.server.to_string(), 3.0),
            (text::join_with_commas(server_descriptions), 0.7),
            (self.get_usage_hints(), 4.0),
        ]
        .map(|(text, weight)| WeightedText { text, weight })
    }

    /// The texts whose embeddings are averaged into the tool's vector. The name is a passage of its own, because
    /// in a single text a long description would dominate it.
    pub fn build_passages(&self) -> [WeightedText; 2] {
        let name = split_words(&self.tool.name).join(" ");
        let server_name = split_words(&self.tool.server).join(" ");
        let description = format!("{name}: {} {}", self.get_first_sentence(), self.get_usage_hints());
        [
            WeightedText { text: description.trim_end().into(), weight: 0.6 },
            WeightedText { text: format!("{server_name} {name}"), weight: 0.4 },
        ]
    }

    /// The first sentence of a description usually states the tool's purpose, and the rest its usage.
    fn get_first_sentence(&self) -> String {
        let description = self.tool.get_description();
        let first_line = description.trim().lines().next().unwrap_or_default();
        let sentence = first_line.split_inclusive(". ").next().unwrap_or_default();
        text::truncate_bytes(sentence.trim_end(), MAX_SENTENCE_BYTES).into()
    }

    /// The phrases of the server's `tool_use_when` for this tool.
    fn get_usage_hints(&self) -> String {
        let hints = self.server.into_iter().flat_map(|server| &server.tool_use_when);
        let phrases = hints.filter(|(name, _)| self.tool.matches_name(name)).flat_map(|(_, phrases)| phrases);
        text::join_with_commas(phrases)
    }
}
