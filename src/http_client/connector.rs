//! Opens connections to one origin: directly or through a proxy, with or without TLS.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Intercept;
use tokio_rustls::rustls::ClientConfig;
use tower_service::Service;

use super::error::{BoxError, SetupError};
use crate::tls::TrustedRoots;

/// hyper-util clones its connector for every request, so this is a single `Arc`.
#[derive(Clone)]
pub(super) struct Connector(Arc<ConnectorState>);

struct ConnectorState {
    tcp: HttpConnector,
    proxy: Option<Intercept>,
    /// `None` for an `http` origin.
    origin_tls: Option<Arc<ClientConfig>>,
    /// Set if TLS is used for the origin or the proxy. It offers no ALPN, so a proxy uses HTTP/1.1.
    proxy_tls: Option<Arc<ClientConfig>>,
    /// Covers name resolution, TCP, the tunnel and the TLS handshakes.
    timeout: Duration,
}

impl Connector {
    /// Blocks to read `roots`, if `origin` or `proxy` uses TLS.
    pub fn new(
        origin: &Uri,
        proxy: Option<Intercept>,
        roots: &TrustedRoots,
        timeout: Duration,
        allows_http2: bool,
    ) -> Result<Self, SetupError> {
        let proxy_scheme = proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str());
        if let Some(scheme) = proxy_scheme.filter(|scheme| !matches!(*scheme, "http" | "https")) {
            return Err(SetupError::UnsupportedProxy(scheme.into()));
        }
        let is_https = origin.scheme() == Some(&Scheme::HTTPS);
        let tls =
            (is_https || proxy_scheme == Some("https")).then(|| roots.build_client_config()).transpose()?;
        let origin_tls = tls.clone().filter(|_| is_https).map(|mut tls| {
            if allows_http2 {
                tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            }
            Arc::new(tls)
        });
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        Ok(Self(Arc::new(ConnectorState { tcp, proxy, origin_tls, proxy_tls: tls.map(Arc::new), timeout })))
    }
}

impl ConnectorState {
    /// The inner connectors are always ready, so `poll_ready` is not called on them.
    async fn open_stream(&self, origin: Uri) -> Result<ClientStream, BoxError> {
        let mut tcp = self.tcp.clone();
        let stream: Box<dyn Io> = match (&self.proxy, self.origin_tls.clone(), self.proxy_tls.clone()) {
            (None, None, _) => Box::new(tcp.call(origin).await?),
            (None, Some(tls), _) => Box::new(HttpsConnector::from((tcp, tls)).call(origin).await?),
            (Some(proxy), _, None) => Box::new(tcp.call(proxy.uri().clone()).await?),
            (Some(proxy), None, Some(tls)) => {
                Box::new(HttpsConnector::from((tcp, tls)).call(proxy.uri().clone()).await?)
            }
            (Some(proxy), Some(origin_tls), Some(proxy_tls)) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((tcp, proxy_tls)));
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                Box::new(HttpsConnector::from((tunnel, origin_tls)).call(origin).await?)
            }
        };
        Ok(ClientStream { stream, is_forward_proxy: self.proxy.is_some() && self.origin_tls.is_none() })
    }
}

impl Service<Uri> for Connector {
    type Response = ClientStream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<ClientStream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let state = self.0.clone();
        Box::pin(async move { tokio::time::timeout(state.timeout, state.open_stream(origin)).await? })
    }
}

trait Io: Read + Write + Connection + Unpin + Send {}

impl<T: Read + Write + Connection + Unpin + Send> Io for T {}

pub(super) struct ClientStream {
    stream: Box<dyn Io>,
    /// Makes hyper-util put the absolute URL in each request line, as a proxy without a tunnel requires.
    is_forward_proxy: bool,
}

impl Connection for ClientStream {
    fn connected(&self) -> Connected {
        // A new value omits the socket addresses, which hyper-util would copy into every response.
        let connected = Connected::new().proxy(self.is_forward_proxy);
        if self.stream.connected().is_negotiated_h2() { connected.negotiated_h2() } else { connected }
    }
}

impl Read for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_read(context, buffer)
    }
}

impl Write for ClientStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(context)
    }
}
