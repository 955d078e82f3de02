//! Lets OpenTelemetry's exporter send its requests through mcphub's own HTTP client.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use opentelemetry_http::HttpError;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use crate::http_client::{HttpClient, NetworkSettings, build_fetch_client, fetch_with_client};

const MAX_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct TraceClient {
    runtime: Handle,
    network: NetworkSettings,
    request_timeout: Duration,
    /// Built for the first request, because only the exporter knows the collector's URL.
    client: Arc<OnceCell<HttpClient>>,
}

impl TraceClient {
    /// Must be called on a thread of the tokio runtime that is to run the requests.
    pub fn new(network: NetworkSettings, request_timeout: Duration) -> Self {
        Self { runtime: Handle::current(), network, request_timeout, client: Arc::default() }
    }

    async fn send_request(self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let url = request.uri().clone();
        let client = self.client.get_or_try_init(|| build_fetch_client(&self.network, url)).await?;
        let pending_response = fetch_with_client(client, request, MAX_RESPONSE_BYTES);
        Ok(tokio::time::timeout(self.request_timeout, pending_response).await??.map(Bytes::from))
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for TraceClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        // The exporter polls this future on its own thread, which has no tokio runtime.
        self.runtime.spawn(self.clone().send_request(request)).await?
    }
}

/// Omits `network`, whose proxy URLs may hold credentials.
impl fmt::Debug for TraceClient {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("TraceClient").finish_non_exhaustive()
    }
}
