//! Accepts TCP connections and serves HTTP/1.1 on each, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::TaskTracker;

use super::connection_limit::ConnectionLimiter;
use super::listener::HttpListener;
use super::router::{ConnectionState, route_request};

const LISTEN_BACKLOG: u32 = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// A connection that sends no complete request head for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// Limits a request head, and the read buffer that a connection retains after a large body.
const MAX_READ_BUFFER_BYTES: usize = 64 << 10;

pub fn bind_listener(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

impl HttpListener {
    /// Accepts connections on `socket` until shutdown. Each one's task is added to `connection_tasks`.
    pub async fn accept_connections(self: Arc<Self>, socket: TcpListener, connection_tasks: TaskTracker) {
        let limiter = ConnectionLimiter::from_descriptor_limit();
        let accept_loop = async {
            loop {
                let stream = accept_stream(&socket).await;
                let (abort_handle, abort_registration) = AbortHandle::new_pair();
                let slot = limiter.acquire_slot(abort_handle).await;
                let task = serve_connection(self.clone(), ConnectionState::new(slot), stream);
                connection_tasks.spawn(Abortable::new(task, abort_registration));
            }
        };
        self.shutdown.run_until_cancelled(accept_loop).await;
        self.close_streams();
    }
}

async fn accept_stream(socket: &TcpListener) -> TcpStream {
    loop {
        match socket.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// The kernel closes a connection whose client accepts no data for this long, which releases its unread reply.
#[cfg(target_os = "linux")]
const WRITE_STALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

async fn serve_connection(listener: Arc<HttpListener>, connection: ConnectionState, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(WRITE_STALL_TIMEOUT));
    // The futures are boxed so that the task does not reserve space for all three.
    match &listener.certificate {
        None => Box::pin(serve_requests(&listener, &connection, stream)).await,
        Some(certificate) => {
            if let Some(stream) = Box::pin(certificate.accept_connection(stream)).await {
                Box::pin(serve_requests(&listener, &connection, stream)).await;
            }
        }
    }
}

/// Returns when the connection closes. At shutdown, the response in progress is completed first.
async fn serve_requests(
    listener: &HttpListener,
    connection: &ConnectionState,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) {
    let service =
        service_fn(|request| Box::pin(route_request(listener, connection, request).map(Ok::<_, Infallible>)));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_READ_BUFFER_BYTES)
        .auto_date_header(false);
    let mut http_connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // Polling a token locks it, so each connection polls a child and not the shared token.
    let shutdown = listener.shutdown.child_token();
    if shutdown.run_until_cancelled(&mut http_connection).await.is_none() {
        http_connection.as_mut().graceful_shutdown();
        let _ = http_connection.await;
    }
}
