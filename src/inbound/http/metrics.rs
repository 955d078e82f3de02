//! The Prometheus endpoint, `/metrics`.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::auth::AuthenticatedCaller;
use super::error::HttpError;
use super::listener::HttpListener;
use super::response::{ResponseBody, build_response};
use crate::config::Config;
use crate::policy::Grant;
use crate::stats::metrics::{CONTENT_TYPE, MetricsSnapshot};
use crate::stats::{GATEWAY_SERVER, UNLISTED_TOOL};

/// Metrics cover every caller, so a token that is bound to an agent or a profile is rejected.
pub async fn handle_metrics_request(
    listener: &HttpListener,
    config: &Config,
    caller: &AuthenticatedCaller,
) -> Result<Response<ResponseBody>, HttpError> {
    if caller.to_grant() != Grant::default() {
        return Err(HttpError::MetricsForbidden);
    }
    let app_state = &listener.app_state;
    app_state.stores.stats.flush_pending().await;
    let stats_store = &app_state.stores.stats_store;
    let mut snapshot = MetricsSnapshot::default();
    for (server_name, _) in config.list_enabled_servers() {
        let status = app_state.upstreams.get_upstream(server_name).get_status(None).await;
        snapshot.add_server(stats_store, server_name, Some(status.running_count));
    }
    for reserved_name in [GATEWAY_SERVER, UNLISTED_TOOL] {
        snapshot.add_server(stats_store, reserved_name, None);
    }
    snapshot.gauges = vec![
        (
            "mcphub_calls_in_flight",
            "Calls that are running, detached ones included.",
            app_state.call_tracker.len(),
        ),
        ("mcphub_http_sessions", "Open HTTP sessions.", listener.get_session_count()),
    ];
    Ok(build_response(StatusCode::OK, CONTENT_TYPE, Bytes::from(snapshot.into_text()).into()))
}
