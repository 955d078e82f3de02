//! Sends requests to one origin over pooled connections.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_http::decompression::Decompression;
use tower_service::Service;

use super::body::ResponseBody;
use super::connector::Connector;
use super::error::{HttpError, SetupError, is_refused_stream};
use super::network::NetworkSettings;
use super::url_parts::parse_origin;
use crate::tls::get_host;

const DEFAULT_USER_AGENT: &str = concat!("mcphub/", env!("CARGO_PKG_VERSION"));
const MAX_HEADER_BYTES: u32 = 256 << 10;
const MAX_HEADER_COUNT: usize = 128;

/// A request that is sent while the server closes an idle connection has an unknown outcome. So these stay
/// below the common server timeouts: 5 s in Node.js and uvicorn, and 60 s in load balancers that end TLS.
const PLAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const TLS_IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// hyper-util opens one HTTP/2 connection for each pool, and queues the requests above the server's stream
/// limit, which is commonly 100 or 128. MCP keeps streams open indefinitely, so further requests use
/// another pool instead.
const MAX_STREAMS_PER_POOL: u32 = 64;
/// A connection's window is the sum of its streams' windows, so an unread response blocks no other.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Detects a dead HTTP/2 connection, which would otherwise receive every new request.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How often a request is sent if an HTTP/2 server refuses its stream, as it does during a graceful close.
const MAX_SEND_ATTEMPTS: usize = 3;

pub struct ClientOptions {
    pub connect_timeout: Duration,
    /// Sent with every request. They replace the client's own `Host` and `User-Agent`.
    pub default_headers: HeaderMap,
}

pub struct HttpClient {
    scheme: Scheme,
    /// Without user information.
    authority: Authority,
    proxy_host: Option<String>,
    default_headers: HeaderMap,
    connector: Connector,
    first_pool: ConnectionPool,
    /// Only HTTP/2 needs these.
    overflow_pools: Mutex<Vec<Arc<ConnectionPool>>>,
    allows_http2: bool,
}

struct ConnectionPool {
    client: Client<Connector, Full<Bytes>>,
    stream_permits: Arc<Semaphore>,
}

impl HttpClient {
    /// A client for the origin of `url`. Blocks to read the trusted certificates.
    pub fn new(url: &Uri, network: &NetworkSettings, options: ClientOptions) -> Result<Self, SetupError> {
        let (scheme, authority) = parse_origin(url).ok_or(SetupError::InvalidUrl)?;
        let is_https = scheme == Scheme::HTTPS;
        // HTTP/2 sends the URL's host as `:authority`, and servers reject a `Host` that differs from it.
        let allows_http2 = is_https && !options.default_headers.contains_key(HOST);
        let proxy = network.select_proxy(url);

        let mut default_headers = HeaderMap::new();
        if !is_https {
            // hyper-util would format this header again for every request.
            default_headers.insert(HOST, authority.as_str().parse().map_err(|_| SetupError::InvalidUrl)?);
            if let Some(credentials) = proxy.as_ref().and_then(|proxy| proxy.basic_auth()) {
                default_headers.insert(PROXY_AUTHORIZATION, credentials.clone());
            }
        }
        default_headers.insert(USER_AGENT, HeaderValue::from_static(DEFAULT_USER_AGENT));
        default_headers.extend(options.default_headers);

        let proxy_host = proxy.as_ref().map(|proxy| get_host(proxy.uri()).into());
        let connector = Connector::new(url, proxy, &network.roots, options.connect_timeout, allows_http2)?;
        Ok(Self {
            first_pool: ConnectionPool::new(connector.clone(), &scheme),
            overflow_pools: Mutex::default(),
            scheme,
            authority,
            proxy_host,
            default_headers,
            connector,
            allows_http2,
        })
    }

    /// The scheme, host and port. Unlike the rest of a URL, they may appear in messages.
    pub fn format_origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }

    pub fn get_proxy_host(&self) -> Option<&str> {
        self.proxy_host.as_deref()
    }

    /// The URL of `path` on this client's origin.
    pub fn build_url(&self, path: PathAndQuery) -> Uri {
        let builder = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        builder.path_and_query(path).build().expect("all three parts are set and valid")
    }

    /// Returns when the response's headers have arrived. The request is repeated only if the server
    /// provably did not process it.
    pub async fn send_request(
        &self,
        method: Method,
        path: &PathAndQuery,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<ResponseBody>, HttpError> {
        let (overflow_pool, stream_permit) = self.reserve_stream();
        let pool = overflow_pool.as_deref().unwrap_or(&self.first_pool);
        let mut attempt_count = 0;
        loop {
            attempt_count += 1;
            let response =
                Decompression::new(&pool.client).call(self.build_request(&method, path, headers, body));
            match response.await {
                Ok(response) => return Ok(response.map(|body| ResponseBody::new(body, stream_permit))),
                Err(error) if is_refused_stream(&error) && attempt_count < MAX_SEND_ATTEMPTS => {}
                Err(error) => return Err(HttpError::from_request_error(error)),
            }
        }
    }

    fn build_request(
        &self,
        method: &Method,
        path: &PathAndQuery,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Request<Full<Bytes>> {
        // The two spare entries are for `Accept-Encoding` and `Content-Length`.
        let mut all_headers = HeaderMap::with_capacity(self.default_headers.len() + headers.len() + 2);
        for (name, value) in self.default_headers.iter().chain(headers) {
            all_headers.insert(name, value.clone());
        }
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = method.clone();
        *request.uri_mut() = self.build_url(path.clone());
        *request.headers_mut() = all_headers;
        request
    }

    /// Takes a permit of the first pool that has one, and returns that pool unless it is `first_pool`.
    fn reserve_stream(&self) -> (Option<Arc<ConnectionPool>>, Option<OwnedSemaphorePermit>) {
        if !self.allows_http2 {
            return (None, None);
        }
        if let Some(permit) = self.first_pool.try_reserve_stream() {
            return (None, Some(permit));
        }
        let mut pools = self.overflow_pools.lock();
        for pool in pools.iter() {
            if let Some(permit) = pool.try_reserve_stream() {
                return (Some(pool.clone()), Some(permit));
            }
        }
        let pool = Arc::new(ConnectionPool::new(self.connector.clone(), &self.scheme));
        pools.push(pool.clone());
        let permit = pool.try_reserve_stream();
        (Some(pool), permit)
    }
}

impl ConnectionPool {
    fn new(connector: Connector, scheme: &Scheme) -> Self {
        let client = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(if *scheme == Scheme::HTTPS { TLS_IDLE_TIMEOUT } else { PLAIN_IDLE_TIMEOUT })
            .http1_max_buf_size(MAX_HEADER_BYTES as usize)
            .http1_max_headers(MAX_HEADER_COUNT)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
            .http2_initial_connection_window_size(STREAM_WINDOW_BYTES * MAX_STREAMS_PER_POOL)
            .http2_keep_alive_interval(PING_INTERVAL)
            .build(connector);
        Self { client, stream_permits: Arc::new(Semaphore::new(MAX_STREAMS_PER_POOL as usize)) }
    }

    fn try_reserve_stream(&self) -> Option<OwnedSemaphorePermit> {
        self.stream_permits.clone().try_acquire_owned().ok()
    }
}
