//! The client for outbound HTTP, built on hyper-util and rustls. It supports HTTP/1.1, HTTP/2 over TLS,
//! proxies and compressed responses.

mod body;
mod client;
mod connector;
mod error;
mod fetch;
mod network;
mod url_parts;

pub use body::ResponseBody;
pub use client::{ClientOptions, HttpClient};
pub use error::{HttpError, SetupError};
pub use fetch::{build_fetch_client, download_file, fetch_body, fetch_response, fetch_with_client};
pub use network::NetworkSettings;
pub use url_parts::{encode_basic_credentials, get_request_path};
