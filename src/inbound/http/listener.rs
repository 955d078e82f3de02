//! The state that all connections of the HTTP listener share, and its periodic maintenance.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;

use super::auth::Authenticator;
use super::certificate::TlsCertificate;
use super::sessions::HttpSessions;
use crate::launch::LaunchEnvironment;
use crate::session::AppState;
use crate::store;

pub struct HttpListener {
    pub address: SocketAddr,
    /// The environment of the `mcphub serve` process, in which servers start for HTTP callers.
    pub launch_environment: Arc<LaunchEnvironment>,
    /// Set while PostgreSQL has been unreachable for longer than `store_grace`. Another replica may have
    /// revoked any token in that time, so requests are rejected.
    pub is_store_grace_expired: AtomicBool,
    pub(super) app_state: Arc<AppState>,
    pub(super) authenticator: Authenticator,
    pub(super) certificate: Option<TlsCertificate>,
    pub(super) sessions: HttpSessions,
    pub(super) shutdown: CancellationToken,
}

impl HttpListener {
    /// With `force_auth`, or if `address` is not loopback, a token is required even with
    /// `require_mcp_auth: false`. Cancelling `shutdown` closes the listener and its connections.
    pub fn new(
        app_state: Arc<AppState>,
        address: SocketAddr,
        force_auth: bool,
        certificate: Option<TlsCertificate>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let launch_environment = Arc::new(LaunchEnvironment::from_current_process(None));
        let force_auth = force_auth || !address.ip().is_loopback();
        Arc::new(Self {
            address,
            authenticator: Authenticator::new(app_state.clone(), launch_environment.clone(), force_auth),
            launch_environment,
            is_store_grace_expired: AtomicBool::new(false),
            sessions: HttpSessions::new(&app_state.stores.store),
            app_state,
            certificate,
            shutdown,
        })
    }

    pub fn is_tls(&self) -> bool {
        self.certificate.is_some()
    }

    pub fn get_session_count(&self) -> usize {
        self.sessions.get_session_count()
    }

    /// Cancels the requests and event streams of every caller, and closes this replica's sessions.
    pub fn close_streams(&self) {
        self.authenticator.cancel_all_callers();
        self.sessions.close_local_sessions();
    }

    /// Closes the sessions that were deleted at other replicas. Blocks on the store.
    pub fn sync_closed_sessions(&self) -> store::Result<()> {
        self.sessions.sync_closed_sessions()
    }

    /// Removes expired OIDC subjects and sessions, and reloads a changed TLS certificate.
    pub fn run_maintenance(&self) {
        let config = self.app_state.get_config();
        self.authenticator.remove_expired_subjects(&config);
        self.sessions.remove_expired_sessions(config.session_timeout.0);
        if let Some(certificate) = &self.certificate {
            certificate.reload_if_changed();
        }
    }
}
