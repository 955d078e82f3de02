//! Why a request received no JSON-RPC response, and whether it may be sent again.

use std::fmt;
use std::sync::Arc;

use crate::actor::ActorUnavailable;
use crate::launch::AuthorizationError;

const DETAILS_HINT: &str = "An operator can read the details with `mcphub logs [SERVER]`.";

/// Its message completes a sentence that starts with the server's name.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{reason}")]
pub struct UpstreamError {
    /// For the operator. It may quote a process's stderr or a server's response, which can contain
    /// other callers' data, and may name the host's paths and addresses.
    pub reason: Arc<str>,
    /// `reason` without such details, if it has any.
    summary: Option<Arc<str>>,
    /// The category in usage reports, if that is shorter than the summary.
    cause: Option<&'static str>,
    pub delivery: DeliveryStatus,
}

/// Whether the server executed the request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DeliveryStatus {
    /// It was not executed.
    NotSent,
    /// It was not executed, because the instance had closed. It may be sent to a new instance.
    InstanceClosed,
    /// The server is reachable, but rejected it without a JSON-RPC response.
    Rejected,
    /// It was not executed, and cannot be until someone logs in.
    LoginRequired,
    /// It may have been executed, so it must not be sent again.
    Unknown,
}

impl UpstreamError {
    /// Every caller may see `reason`. Add any text that mcphub did not write with [`Self::with_details`].
    pub fn new(delivery: DeliveryStatus, reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string().into(), summary: None, cause: None, delivery }
    }

    pub fn not_sent(reason: impl fmt::Display) -> Self {
        Self::new(DeliveryStatus::NotSent, reason)
    }

    pub fn login_required(reason: impl fmt::Display) -> Self {
        Self::new(DeliveryStatus::LoginRequired, reason)
    }

    pub fn outcome_unknown(reason: impl fmt::Display) -> Self {
        Self::new(DeliveryStatus::Unknown, reason)
    }

    /// A launch configuration that cannot be resolved or executed, for the given `cause`.
    pub fn from_launch_error(cause: impl fmt::Display) -> Self {
        Self::not_sent("cannot start").with_details(format_args!("cannot start: {cause}"))
    }

    /// Shows `detailed_reason` to the operator. HTTP callers still get the present reason.
    pub fn with_details(self, detailed_reason: impl fmt::Display) -> Self {
        let summary = self.summary.or(Some(self.reason));
        Self {
            reason: detailed_reason.to_string().into(),
            summary,
            cause: self.cause,
            delivery: self.delivery,
        }
    }

    /// Appends `suffix` to both the reason and the summary.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let append_suffix = |text: &Arc<str>| Arc::from(format!("{text}{suffix}"));
        let summary = self.summary.as_ref().map(append_suffix);
        Self { reason: append_suffix(&self.reason), summary, cause: self.cause, delivery: self.delivery }
    }

    pub fn with_delivery(&self, delivery: DeliveryStatus) -> Self {
        Self { delivery, ..self.clone() }
    }

    pub fn with_cause(self, cause: &'static str) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The category of the failure in usage reports. It never contains a server's text.
    pub fn get_cause(&self) -> &str {
        self.cause.unwrap_or_else(|| self.get_summary())
    }

    pub fn has_details(&self) -> bool {
        self.summary.is_some()
    }

    /// The reason without the details that only the operator may see.
    pub fn get_summary(&self) -> &str {
        self.summary.as_ref().unwrap_or(&self.reason)
    }

    /// The error as an HTTP caller may see it.
    pub fn redact_details(&self) -> Self {
        match &self.summary {
            Some(summary) => Self::new(self.delivery, format_args!("{summary}\n{DETAILS_HINT}")),
            None => self.clone(),
        }
    }

    /// The complete sentence, with any details.
    pub fn format_message(&self, server: &str) -> String {
        let warning = match self.delivery {
            DeliveryStatus::Unknown => "\nThe outcome of the call is unknown; it was not sent again.",
            _ => "",
        };
        format!("server {server} {}{warning}", self.reason)
    }
}

impl From<ActorUnavailable> for UpstreamError {
    fn from(error: ActorUnavailable) -> Self {
        Self::not_sent(format!("was not called: {error}"))
    }
}

impl From<AuthorizationError> for UpstreamError {
    fn from(error: AuthorizationError) -> Self {
        match error {
            AuthorizationError::LoginRequired { .. } => Self::login_required(error),
            AuthorizationError::RenewalFailed { .. } => {
                Self::not_sent("has no valid token").with_details(error)
            }
            AuthorizationError::ClientCredentialsRejected { .. } => Self::not_sent(error),
        }
    }
}
