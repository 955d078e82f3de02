//! The errors of the HTTP client. No message contains a URL, which may hold a secret.

use std::error::Error;
use std::fmt;

use hyper_util::client::legacy;

use crate::tls::TlsError;

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// Why a client cannot be built.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the URL must have a valid host and the scheme http or https")]
    InvalidUrl,
    #[error("a {0} proxy is not supported; set HTTPS_PROXY to an HTTP proxy, or list the host in NO_PROXY")]
    UnsupportedProxy(String),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The server did not process the request, so sending it again is safe.
    #[error("{0}")]
    NotSent(ErrorChain),
    /// The connection failed after the server may have received the request.
    #[error("{0}")]
    Interrupted(ErrorChain),
    #[error("the response body exceeds the limit of {0} bytes")]
    BodyTooLarge(usize),
    #[error("the server responded with HTTP {0}")]
    UnexpectedStatus(http::StatusCode),
    #[error("the server redirected more than {0} times")]
    TooManyRedirects(usize),
}

impl HttpError {
    pub(super) fn from_request_error(error: legacy::Error) -> Self {
        // hyper-util attaches `connect_info` to every error that occurs after it has chosen a connection.
        if error.connect_info().is_none() || is_refused_stream(&error) {
            Self::NotSent(ErrorChain(error.into()))
        } else {
            Self::from_interruption(error)
        }
    }

    pub(super) fn from_interruption(cause: impl Into<BoxError>) -> Self {
        Self::Interrupted(ErrorChain(cause.into()))
    }
}

/// Whether an HTTP/2 server guarantees that it did not process the request (RFC 9113, section 8.7).
pub(super) fn is_refused_stream(error: &legacy::Error) -> bool {
    iter_causes(error).filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|error| {
        // h2 reports a received GOAWAY only for the streams above its last stream id.
        error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

fn iter_causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Displays an error followed by its causes, since hyper's own messages omit them.
#[derive(Debug)]
pub struct ErrorChain(BoxError);

impl fmt::Display for ErrorChain {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // hyper-util's own message is only a category, such as "client error (Connect)".
        let causes =
            iter_causes(&*self.0).filter(|cause| !cause.is::<legacy::Error>() || cause.source().is_none());
        formatter.write_str(&causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}
