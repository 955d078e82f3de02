//! MCP's HTTP headers. In protocol version 2026-07-28 they repeat parts of the request body, so that
//! a proxy can route a request without parsing it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::json::Json;
use super::object::Object;

pub static PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub static SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub static METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub static NAME: HeaderName = HeaderName::from_static("mcp-name");

/// The value that `Mcp-Name` must have for this request, or `None` if `method` needs no such header.
pub fn get_target_name<'a>(method: &str, params: &'a Object) -> Option<Cow<'a, str>> {
    let key = match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return None,
    };
    params.get_str(key)
}

/// The first `Mcp-*` header that is repeated with different values. A proxy that routes or authorizes
/// by one of the values could otherwise disagree with mcphub, which reads the first.
pub fn find_conflicting_header(headers: &HeaderMap) -> Option<&HeaderName> {
    if headers.len() == headers.keys_len() {
        return None;
    }
    headers.keys().filter(|name| name.as_str().starts_with("mcp-")).find(|name| {
        let first_value = &headers[*name];
        headers.get_all(*name).iter().any(|value| value != first_value)
    })
}

/// Encodes `text` as a header value, as `=?base64?…?=` if HTTP would not preserve it.
pub fn encode_value(text: &str) -> HeaderValue {
    let is_printable_ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let value = if is_printable_ascii && text.trim() == text && strip_base64_markers(text).is_none() {
        Cow::from(text)
    } else {
        format!("=?base64?{}?=", BASE64.encode(text)).into()
    };
    HeaderValue::from_str(&value).expect("the value is printable ASCII")
}

/// The inverse of [`encode_value`]. Returns `None` for invalid base64 or UTF-8.
pub fn decode_value(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match strip_base64_markers(text) {
        Some(base64) => String::from_utf8(BASE64.decode(base64).ok()?).ok().map(Cow::from),
        None => Some(text.into()),
    }
}

fn strip_base64_markers(text: &str) -> Option<&str> {
    text.strip_circumfix("=?base64?", "?=")
}

/// An `Mcp-Param-*` header, which repeats the argument that a tool's input schema annotates with
/// `x-mcp-header`.
#[derive(Debug, Clone)]
pub struct ParamHeader {
    pub name: HeaderName,
    /// The keys that lead from `arguments` to the argument.
    path: Vec<String>,
}

/// An invalid `x-mcp-header` annotation, with its value.
#[derive(Debug, thiserror::Error)]
pub enum ParamHeaderError {
    #[error("its x-mcp-header {0} is not a valid header name")]
    InvalidName(Json),
    #[error("its x-mcp-header {0} is on a property whose `type` is not string, integer or boolean")]
    UnsupportedType(Json),
    #[error("its x-mcp-header {0} is not on a property that is reached only through `properties`")]
    InvalidLocation(Json),
    #[error("its x-mcp-header {0} is used more than once")]
    Duplicate(Json),
}

impl ParamHeader {
    /// Returns a header for every annotated argument of the input `schema`.
    pub fn find_in_schema(schema: &Object) -> Result<Vec<Self>, ParamHeaderError> {
        let mut headers = Vec::new();
        if memchr::memmem::find(schema.as_json().as_bytes(), b"x-mcp-header").is_some() {
            collect_param_headers(schema.as_json(), Some(&[]), &mut headers)?;
        }
        Ok(headers)
    }

    /// The argument as header text; `None` if it is absent, null, an array or an object.
    pub fn format_argument(&self, arguments: &Json) -> Option<String> {
        let mut value = arguments.clone();
        for key in &self.path {
            value = value.as_object()?.get_member(key)?;
        }
        if value.is_null() || value.is_object() || value.is_array() {
            return None;
        }
        Some(value.as_str().map_or_else(|| value.to_string(), Cow::into_owned))
    }

    /// Whether `header` equals the argument, or both are absent. `1` and `1.0` are equal.
    pub fn matches_argument(&self, arguments: &Json, header: Option<&HeaderValue>) -> bool {
        match (self.format_argument(arguments), header.map(decode_value)) {
            (None, None) => true,
            (Some(argument), Some(Some(header))) => {
                argument == header
                    || argument.strip_suffix(".0") == Some(&header)
                    || header.strip_suffix(".0") == Some(&argument)
            }
            _ => false,
        }
    }

    /// Validates `annotation`, the `x-mcp-header` of the `property` at `path`.
    fn from_annotation(
        annotation: &Json,
        property: &Object,
        path: Option<&[String]>,
    ) -> Result<Self, ParamHeaderError> {
        let Some(path @ [_, ..]) = path else {
            return Err(ParamHeaderError::InvalidLocation(annotation.clone()));
        };
        if !matches!(property.get_str("type").as_deref(), Some("string" | "integer" | "boolean")) {
            return Err(ParamHeaderError::UnsupportedType(annotation.clone()));
        }
        let suffix = annotation.as_str().filter(|suffix| !suffix.is_empty());
        match suffix.map(|suffix| HeaderName::try_from(format!("mcp-param-{suffix}"))) {
            Some(Ok(name)) => Ok(Self { name, path: path.to_vec() }),
            _ => Err(ParamHeaderError::InvalidName(annotation.clone())),
        }
    }
}

/// Appends the headers of `schema` and its subschemas to `headers`. `path` is `None` below any keyword
/// other than `properties`, where annotations are invalid.
fn collect_param_headers(
    schema: &Json,
    path: Option<&[String]>,
    headers: &mut Vec<ParamHeader>,
) -> Result<(), ParamHeaderError> {
    for item in schema.iter_items() {
        collect_param_headers(&item, None, headers)?;
    }
    let Some(schema) = schema.as_object() else { return Ok(()) };
    for (keyword, value) in schema.iter_entries() {
        match &*keyword {
            "x-mcp-header" => {
                let header = ParamHeader::from_annotation(&value, &schema, path)?;
                if headers.iter().any(|other| other.name == header.name) {
                    return Err(ParamHeaderError::Duplicate(value));
                }
                headers.push(header);
            }
            "properties" => {
                for (name, property) in value.as_object().unwrap_or_default().iter_entries() {
                    let property_path = path.map(|path| [path, &[name.into()]].concat());
                    collect_param_headers(&property, property_path.as_deref(), headers)?;
                }
            }
            // These keywords hold data, not subschemas.
            "default" | "const" | "enum" | "examples" => {}
            _ => collect_param_headers(&value, None, headers)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use serde_json::{Value, json};

    use super::*;

    fn find_headers(properties: Value) -> Result<Vec<ParamHeader>, ParamHeaderError> {
        ParamHeader::find_in_schema(&Object::from_value(&json!({"properties": properties})))
    }

    #[test]
    fn any_text_round_trips_through_a_header() {
        assert_eq!(encode_value("plain text"), "plain text");
        for text in ["", " padded ", "line\nbreak", "日本語", "=?base64?YQ==?="] {
            assert_eq!(decode_value(&encode_value(text)).as_deref(), Some(text));
        }
    }

    #[test]
    fn nested_argument_is_compared_with_its_header() {
        let properties = json!({"a": {"properties": {"b": {"type": "integer", "x-mcp-header": "B"}}}});
        let [header] = &find_headers(properties).unwrap()[..] else { panic!("expected one header") };
        assert_eq!(header.name, "mcp-param-b");
        let arguments = Json::from_value(&json!({"a": {"b": 1.0}}));
        let matches = [Some("1"), Some("2"), None]
            .map(|value| header.matches_argument(&arguments, value.map(HeaderValue::from_static).as_ref()));
        assert_eq!(matches, [true, false, false]);
    }

    #[test]
    fn rejects_invalid_annotations() {
        let valid = json!({"type": "string", "x-mcp-header": "A"});
        assert_matches!(find_headers(json!({"a": valid, "b": valid})), Err(ParamHeaderError::Duplicate(_)));
        assert_matches!(
            find_headers(json!({"a": {"items": valid}})),
            Err(ParamHeaderError::InvalidLocation(_))
        );
        assert_matches!(
            find_headers(json!({"a": {"type": "number", "x-mcp-header": "A"}})),
            Err(ParamHeaderError::UnsupportedType(_))
        );
        assert_matches!(
            find_headers(json!({"a": {"type": "string", "x-mcp-header": "A B"}})),
            Err(ParamHeaderError::InvalidName(_))
        );
    }
}
