//! Opens connections to PostgreSQL, with mcphub's TLS and session settings.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::Connect;
use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::error::{Result, StoreError, describe_postgres_error};
use crate::tls::{TrustedRoots, is_loopback};

/// Covers the TCP and TLS handshakes, authentication and `SESSION_SETTINGS`.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// - The server cancels a statement before the client's own timeout, so that it cannot take effect later.
/// - It rolls back the transaction of a replica that has stalled, whose row locks would block the others.
/// - It detects within a minute that a replica's host is down, which releases that replica's advisory locks.
const SESSION_SETTINGS: &str =
    "SET statement_timeout = '10s'; SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4";

#[derive(Clone)]
pub struct Connector {
    pub config: Config,
    tls: MakeRustlsConnect,
    /// Signalled when a connection that has run `LISTEN` receives a notification.
    pub notification: Arc<Notify>,
}

impl Connector {
    pub fn new(url: &str, roots: &TrustedRoots) -> Result<Self> {
        // The driver knows only `require`, and `tls` verifies every certificate and host name in any mode.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config =
            url.parse().map_err(|error| StoreError::InvalidConfig(describe_postgres_error(&error)))?;
        let is_remote = |host: &Host| matches!(host, Host::Tcp(name) if !is_loopback(name));
        if !url.contains("sslmode=") && !config.get_hosts().iter().any(is_remote) {
            config.ssl_mode(SslMode::Disable);
        }
        config.application_name("mcphub").keepalives_idle(Duration::from_secs(30));
        let tls_config =
            roots.build_client_config().map_err(|error| StoreError::InvalidConfig(error.to_string()))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls_config), notification: Arc::default() })
    }
}

impl Connect for Connector {
    /// Returns the client, and the task that performs its I/O.
    fn connect(
        &self,
        config: &Config,
    ) -> BoxFuture<'_, std::result::Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        let config = config.clone();
        Box::pin(async move {
            let (client, mut connection) = config.connect(self.tls.clone()).await?;
            let notification = self.notification.clone();
            let task = tokio::spawn(async move {
                while let Some(Ok(message)) =
                    std::future::poll_fn(|context| connection.poll_message(context)).await
                {
                    if matches!(message, AsyncMessage::Notification(_)) {
                        notification.notify_one();
                    }
                }
            });
            client.batch_execute(SESSION_SETTINGS).await?;
            Ok((client, task))
        })
    }
}
