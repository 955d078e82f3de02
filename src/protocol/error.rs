//! The error object of a JSON-RPC response.

use std::borrow::Cow;
use std::fmt;

use rmcp::model::{ErrorCode, ErrorData};

use super::json::Json;
use super::object::Object;
use crate::text;

/// The `error` member of a response. One from an upstream server keeps its original bytes.
#[derive(Debug, Clone)]
pub struct RpcError(Json);

impl RpcError {
    pub fn new(code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Json::from_value(&ErrorData::new(code, message, None)))
    }

    pub fn invalid_params(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorCode::INVALID_PARAMS, message)
    }

    pub fn new_internal(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorCode::INTERNAL_ERROR, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(
            ErrorCode::METHOD_NOT_FOUND,
            format!("method not found: {}", text::truncate_bytes(method, 100)),
        )
    }

    /// Returns `None` unless `json` is an object.
    pub(super) fn from_json(json: Json) -> Option<Self> {
        json.is_object().then_some(Self(json))
    }

    pub fn with_member(self, key: &str, value: &Json) -> Self {
        Self(self.to_object().with_member(key, value).into_json())
    }

    /// Returns `INTERNAL_ERROR` if `code` is missing or is not an integer.
    pub fn get_code(&self) -> ErrorCode {
        let code = self.to_object().get_member("code").and_then(|code| code.deserialize_as().ok());
        code.unwrap_or(ErrorCode::INTERNAL_ERROR)
    }

    pub fn as_json(&self) -> &Json {
        &self.0
    }

    pub fn to_object(&self) -> Object {
        self.0.as_object().unwrap_or_default()
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.to_object().get_str("message").unwrap_or_default())
    }
}

impl std::error::Error for RpcError {}
