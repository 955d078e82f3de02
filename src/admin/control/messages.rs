//! The messages of the control socket. A client sends one [`ControlEnvelope`] and receives one [`ControlResponse`],
//! each as a line of JSON. After an accepted [`AttachRequest`], the connection carries MCP messages.
//!
//! Different versions of mcphub exchange these messages during an upgrade, so their serialized names must not change.
//! Only the content of `Command` may differ between versions.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::admin::dispatch::Operation;
use crate::launch::LaunchEnvironment;
use crate::policy::Grant;

/// `R` is a [`ControlRequest`], or unparsed JSON until the hub has checked `version`.
#[derive(Serialize, Deserialize)]
pub struct ControlEnvelope<R> {
    /// The client's version of mcphub.
    pub version: String,
    #[serde(rename = "config")]
    pub config_path: PathBuf,
    #[serde(rename = "wish")]
    pub request: R,
}

#[derive(Serialize, Deserialize)]
pub enum ControlRequest {
    Attach(AttachRequest),
    Command(Operation),
    /// Stops the hub, which keeps the connection open until its process exits.
    Stop,
    /// Like `Stop`, but refused if the hub has an HTTP listener, attached clients or calls in flight.
    Yield,
    /// Checks that the hub is responsive.
    Ping,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AttachRequest {
    pub grant: Grant,
    /// The client's directory and variables, with which its servers are launched.
    #[serde(rename = "context")]
    pub environment: Arc<LaunchEnvironment>,
    /// The tools that the client called through a previous hub process.
    #[serde(rename = "called")]
    pub called_tools: Vec<String>,
}

/// `T` is the response type of the operation, and `()` for the other requests.
#[derive(Serialize, Deserialize)]
pub enum ControlResponse<T> {
    Done {
        value: T,
        /// Why the hub has not applied the config file that is on disk.
        warning: Option<String>,
    },
    /// The error message.
    Refused(String),
    /// The request was not handled: the hub is idle and of another version, and exits so that the client can start
    /// its own.
    Retiring,
}
