//! Builds the hub process and runs its loops.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config_watcher::ConfigWatcher;
use super::control_limit::ControlLimiter;
use super::control_server::accept_control_connections;
use super::hub::Hub;
use super::logging::start_logging;
use super::maintenance::run_maintenance_loop;
use super::mode::{DaemonMode, ServeOptions};
use super::replica_sync::run_replica_sync;
use super::shutdown::shut_down_hub;
use super::store_maintenance::run_store_maintenance_loop;
use crate::admin::control::client::{is_hub_listening, retry_until_timeout, stop_idle_hub};
use crate::config::{Config, Paths};
use crate::inbound::http::{self, HttpListener, TlsCertificate};
use crate::os;
use crate::protocol::run_blocking;
use crate::session::{AppState, Stores, Tracer};
use crate::store::{Store, StoreLocation};

/// The validated settings of the HTTP listener.
struct HttpSettings {
    address: SocketAddr,
    force_auth: bool,
    certificate: Option<TlsCertificate>,
}

/// Runs a hub until it is told to stop or, if it was started on demand, until it is no longer needed.
pub async fn run_daemon(paths: Paths, mode: DaemonMode) -> anyhow::Result<()> {
    let (config_watcher, config) = ConfigWatcher::load_config(&paths.config)?;
    let termination = os::listen_for_termination()?;
    os::ignore_file_size_signal()?;
    os::raise_descriptor_limit();
    paths.create_directories()?;

    // Invalid settings are reported here, before a running hub is asked to release the store.
    let (http_settings, tracer) = match mode {
        DaemonMode::OnDemand => (None, None),
        DaemonMode::Serve(options) => {
            let settings = resolve_http_settings(&config, options)?;
            let ca_file = config.get_ca_file();
            (Some(settings), run_blocking(|| Tracer::from_env(ca_file)).await?)
        }
    };
    let Some(store) = acquire_store(&paths, &StoreLocation::from_config(&config)?, mode)? else {
        return Ok(());
    };
    let tcp_listener = http_settings.as_ref().map(|settings| {
        let address = settings.address;
        http::bind_listener(address)
            .with_context(|| format!("cannot listen on {address}; choose another address with --listen"))
    });
    let tcp_listener = tcp_listener.transpose()?;
    start_logging(&paths, mode);

    let app_state = AppState::new(&paths, config, Stores::open_stores(store).await?, tracer)?;
    let control_listener = bind_control_socket(&paths)?;
    let close_signal = CancellationToken::new();
    let http_connections = TaskTracker::new();
    let http_listener = match tcp_listener.zip(http_settings) {
        Some((tcp_listener, HttpSettings { force_auth, certificate, .. })) => {
            let address = tcp_listener.local_addr()?;
            let listener =
                HttpListener::new(app_state.clone(), address, force_auth, certificate, close_signal.clone());
            tokio::spawn(listener.clone().accept_connections(tcp_listener, http_connections.clone()));
            log_listener_start(&app_state, &listener, force_auth);
            Some(listener)
        }
        None => {
            // The client that started this hub reads standard error until it closes, and then connects.
            os::close_stderr()?;
            None
        }
    };
    let hub = Arc::new(Hub {
        paths,
        app_state,
        http_listener,
        config_watcher: config_watcher.into(),
        attached_clients: Default::default(),
        control_connections: TaskTracker::new(),
        control_limiter: ControlLimiter::new(os::get_descriptor_limit()),
        http_connections,
        is_outdated: false.into(),
        stop_signal: CancellationToken::new(),
        close_signal,
    });
    tracing::info!("mcphub {} is running as process {}", crate::VERSION, std::process::id());

    tokio::select! {
        () = accept_control_connections(&hub, control_listener) => {}
        () = run_maintenance_loop(&hub) => {}
        () = run_store_maintenance_loop(&hub.app_state.stores) => {}
        () = run_replica_sync(&hub) => {}
        () = hub.stop_signal.cancelled() => {}
        () = termination => {}
    }
    shut_down_hub(&hub).await;
    Ok(())
}

fn resolve_http_settings(config: &Config, options: ServeOptions) -> anyhow::Result<HttpSettings> {
    let address = options.listen_address.unwrap_or(config.listen);
    if !address.ip().is_loopback() {
        if !config.require_mcp_auth && !options.force_auth {
            bail!(
                "`require_mcp_auth: false` is accepted on a loopback address only; remove it, or listen on \
                 127.0.0.1 and not {address}"
            );
        }
        if config.tls.is_none() && !config.tls_terminated_by_proxy {
            bail!(
                "on {address}, tokens would cross the network in the clear; set `tls: {{cert, key}}`, or \
                 `tls_terminated_by_proxy: true` if a proxy in front does that"
            );
        }
    }
    let certificate = config.tls.as_ref().map(|tls| TlsCertificate::load_files(config, tls));
    let certificate = certificate.transpose()?;
    Ok(HttpSettings { address, force_auth: options.force_auth, certificate })
}

/// Opens the store, which only one process can hold. If another hub holds it, `mcphub serve` asks that hub to stop,
/// whereas a hub that was started on demand gets `None`, because its client can use the other one.
fn acquire_store(paths: &Paths, location: &StoreLocation, mode: DaemonMode) -> anyhow::Result<Option<Store>> {
    retry_until_timeout(paths, || match (Store::try_open(paths, location)?, mode) {
        (Some(store), _) => Ok(Some(Some(store))),
        (None, DaemonMode::OnDemand) if is_hub_listening(paths) => Ok(Some(None)),
        (None, DaemonMode::OnDemand) => Ok(None),
        (None, DaemonMode::Serve(_)) => stop_idle_hub(paths).map(|()| None),
    })
}

/// The caller must hold the store, which proves that an existing socket file is stale.
fn bind_control_socket(paths: &Paths) -> anyhow::Result<UnixListener> {
    let socket_path = paths.get_socket_path();
    let _ = std::fs::remove_file(&socket_path);
    UnixListener::bind(&socket_path).with_context(|| format!("cannot listen on {}", socket_path.display()))
}

fn log_listener_start(app_state: &AppState, listener: &HttpListener, force_auth: bool) {
    let scheme = if listener.is_tls() { "https" } else { "http" };
    tracing::info!("listening on {scheme}://{}/mcp", listener.address);
    let config = app_state.get_config();
    if !config.require_mcp_auth && !force_auth {
        tracing::warn!("no token is required, so any program on this machine can call every tool");
    } else if config.oidc.is_none() && app_state.stores.tokens.list_tokens().is_empty() {
        tracing::info!("callers need a token; make one with `mcphub token create --name NAME`");
    }
}
