//! One tool of one server.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::names::{NamedDefinition, PublicName};
use super::review_text::format_reviewed_members;
use super::signature;
use super::validation::{self, DefinitionIssue, SchemaError};
use crate::config::{ServerName, Tier};
use crate::digest::Digest;
use crate::policy::ToolAttributes;
use crate::protocol::headers::ParamHeader;
use crate::protocol::{Json, Object};

/// The members that a model reads, and that a review therefore covers.
const REVIEWED_MEMBERS: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

pub struct Tool {
    pub server: ServerName,
    /// The name that the server uses.
    pub name: Arc<str>,
    pub public_name: PublicName,
    /// The server's definition, unchanged unless `issue` records a repair.
    pub definition: Object,
    /// Derived from the annotations; `None` if the tool has neither `readOnlyHint` nor `destructiveHint`.
    pub tier: Option<Tier>,
    pub issue: Option<DefinitionIssue>,
    /// The arguments that are also sent as HTTP headers.
    pub param_headers: Vec<ParamHeader>,
    /// `name` as a JSON string, to splice into each call.
    pub quoted_name: Json,
    /// Whether the tool runs only as a task of protocol version 2025-11-25. mcphub awaits the task for the caller.
    pub needs_task: bool,
    /// False for a tool that was called although the catalog does not list it.
    pub is_listed: bool,
    fingerprint: OnceLock<Digest>,
    /// The required arguments that have no default.
    required_arguments: OnceLock<Vec<String>>,
}

impl Tool {
    pub(super) fn new(server: &ServerName, named: NamedDefinition) -> Self {
        let (definition, mut issue) = validation::validate_definition(named.definition);
        let input_schema = definition.get_object("inputSchema").unwrap_or_default();
        let param_headers = ParamHeader::find_in_schema(&input_schema).unwrap_or_else(|error| {
            issue = Some(DefinitionIssue::Withheld(SchemaError::InvalidParamHeader(error.to_string())));
            Vec::new()
        });
        let execution = definition.get_object("execution").unwrap_or_default();
        let needs_task = execution.get_str("taskSupport").as_deref() == Some("required");
        Self {
            server: server.clone(),
            name: named.upstream_name.as_str().into(),
            public_name: named.public_name,
            tier: derive_tier(&definition.get_object("annotations").unwrap_or_default()),
            definition,
            issue,
            param_headers,
            quoted_name: Json::from_value(&named.upstream_name),
            needs_task,
            is_listed: true,
            fingerprint: OnceLock::new(),
            required_arguments: OnceLock::new(),
        }
    }

    /// A placeholder for a `name` that the catalog lacks, so that the policy can still decide on a call to it.
    pub fn new_unlisted(server: &ServerName, name: &str) -> Self {
        let public_name = PublicName::for_unlisted(server, name);
        let named =
            NamedDefinition { upstream_name: name.into(), public_name, definition: Object::default() };
        Self { is_listed: false, issue: None, ..Self::new(server, named) }
    }

    pub fn get_attributes(&self, is_held: bool) -> ToolAttributes<'_> {
        ToolAttributes { name: &self.name, public_name: &self.public_name, tier: self.tier, is_held }
    }

    /// Whether `name` is the upstream or the public name, with or without the server's prefix.
    pub fn matches_name(&self, name: &str) -> bool {
        *self.name == *name
            || self.server.strip_server_prefix(&self.public_name) == Some(name)
            || self.get_attributes(false).matches_name(&self.server, name)
    }

    /// Whether the tool is omitted from `tools/list`, because its definition would make some clients drop all tools.
    pub fn is_withheld(&self) -> bool {
        matches!(self.issue, Some(DefinitionIssue::Withheld(_)))
    }

    /// Falls back to the title.
    pub fn get_description(&self) -> Cow<'_, str> {
        self.definition.get_str("description").or_else(|| self.get_title()).unwrap_or_default()
    }

    pub fn get_title(&self) -> Option<Cow<'_, str>> {
        self.definition.get_str("title").or_else(|| {
            let annotations = self.definition.get_object("annotations")?;
            Some(annotations.get_str("title")?.into_owned().into())
        })
    }

    pub fn get_input_schema(&self) -> Object {
        self.definition.get_object("inputSchema").unwrap_or_default()
    }

    /// Whether `outputSchema` is a valid schema of an object, which clients before version 2026-07-28 require.
    pub fn has_object_output_schema(&self) -> bool {
        self.definition.get_object("outputSchema").is_some_and(|schema| {
            validation::describes_object(&schema)
                && validation::find_dangling_reference(schema.as_json()).is_none()
        })
    }

    /// The parameters in one line, such as `(path: string, lines?: integer = 20)`.
    pub fn format_signature(&self) -> String {
        signature::format_signature(&self.decode_input_schema())
    }

    /// The required arguments, with a placeholder for each value.
    pub fn build_argument_template(&self) -> Value {
        signature::build_argument_template(&self.decode_input_schema())
    }

    /// The required arguments that `arguments` lacks. One that has a default is left for the server to check.
    pub fn list_missing_arguments(&self, arguments: &Object) -> Vec<String> {
        let required_arguments =
            self.required_arguments.get_or_init(|| list_required_arguments(&self.get_input_schema()));
        required_arguments.iter().filter(|name| !arguments.contains_key(name)).cloned().collect()
    }

    fn decode_input_schema(&self) -> Value {
        self.get_input_schema().as_json().deserialize_as().unwrap_or_default()
    }

    pub(super) fn format_review_text(&self) -> String {
        format_reviewed_members(&self.definition, &REVIEWED_MEMBERS)
    }

    /// The digest of the reviewed members. It does not depend on the order of keys.
    pub fn get_fingerprint(&self) -> Digest {
        *self.fingerprint.get_or_init(|| Digest::from_bytes(self.format_review_text()))
    }
}

fn derive_tier(annotations: &Object) -> Option<Tier> {
    match (annotations.get_bool("readOnlyHint"), annotations.get_bool("destructiveHint")) {
        (Some(true), _) => Some(Tier::Read),
        (_, Some(false)) => Some(Tier::Write),
        (None, None) => None,
        // MCP's default for `destructiveHint` is true.
        _ => Some(Tier::Destructive),
    }
}

/// The required properties of `schema` that have no default.
fn list_required_arguments(schema: &Object) -> Vec<String> {
    let properties = schema.get_object("properties").unwrap_or_default();
    let has_default =
        |name: &str| properties.get_object(name).is_some_and(|property| property.contains_key("default"));
    let names = schema.collect_items("required");
    names.iter().filter_map(Json::as_str).filter(|name| !has_default(name)).map(String::from).collect()
}
