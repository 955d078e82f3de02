//! Graceful shutdown: drains calls, stops every server, closes connections, and flushes buffered data.

use std::time::Duration;

use tokio::time::timeout;

use super::hub::Hub;
use crate::catalog::SaveMode;
use crate::os;
use crate::protocol::run_blocking;
use crate::session::Tracer;

/// How long the calls in flight may continue.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the remaining calls get to report their errors, after their servers have stopped.
const CALL_FAILURE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long connections get to write their queued responses.
const CONNECTION_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn shut_down_hub(hub: &Hub) {
    let app_state = &hub.app_state;
    let calls = &app_state.call_tracker;
    let _ = std::fs::remove_file(hub.paths.get_socket_path());
    // Once `calls` is closed, new calls are refused and `/readyz` fails.
    for tracker in [calls, &hub.http_connections, &hub.control_connections] {
        tracker.close();
    }

    // Another termination signal ends the drain early.
    let termination = os::listen_for_termination().expect("the signal handlers were installed at startup");
    tokio::select! {
        _ = timeout(DRAIN_TIMEOUT, calls.wait()) => {}
        () = termination => {}
    }

    // Stopping the servers fails the remaining calls, whose callers get the errors before their connections close.
    app_state.upstreams.stop_all().await;
    let _ = timeout(CALL_FAILURE_TIMEOUT, calls.wait()).await;
    hub.close_signal.cancel();
    let connections_closed =
        async { tokio::join!(hub.http_connections.wait(), hub.control_connections.wait()) };
    let _ = timeout(CONNECTION_CLOSE_TIMEOUT, connections_closed).await;

    app_state.stores.stats.flush_pending().await;
    let catalogs = app_state.stores.catalogs.clone();
    if let Err(error) = run_blocking(move || catalogs.save_pending(SaveMode::Immediate)).await {
        tracing::error!("cannot save the latest catalogs: {error}");
    }
    let app_state = app_state.clone();
    run_blocking(move || app_state.tracer.as_ref().map(Tracer::flush_spans)).await;
    tracing::info!("stopped");
}
