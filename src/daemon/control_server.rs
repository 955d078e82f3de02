//! The hub's side of the control socket. `admin/control/messages.rs` describes the protocol.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use futures_util::FutureExt;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, SemaphorePermit};

use super::config_watcher::ReloadMode;
use super::hub::Hub;
use crate::admin::control::messages::{ControlEnvelope, ControlRequest, ControlResponse};
use crate::admin::{AttachRequest, ExecutionContext};
use crate::inbound::unix_socket;
use crate::policy::Identity;
use crate::protocol::{LineReader, MAX_MESSAGE_BYTES};
use crate::session::Client;
use crate::upstream::ConnectionKind;
use crate::{VERSION, text};

const SPARE_DESCRIPTOR_COUNT: usize = 4;
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Never returns.
pub(super) async fn accept_control_connections(hub: &Arc<Hub>, listener: UnixListener) {
    // Closing one of these lets an operator connect while the process is out of file descriptors.
    let mut spare_descriptors = Vec::new();
    loop {
        while spare_descriptors.len() < SPARE_DESCRIPTOR_COUNT
            && let Ok(descriptor) = listener.as_fd().try_clone_to_owned()
        {
            spare_descriptors.push(descriptor);
        }
        let mut accept_result = listener.accept().await;
        if accept_result.is_err() && spare_descriptors.pop().is_some() {
            // The retry does not wait, since another task would take the freed descriptor.
            accept_result = listener.accept().now_or_never().unwrap_or(accept_result);
        }
        match accept_result {
            Ok((stream, _)) => {
                let permit = hub.control_limiter.acquire_command_permit().await;
                hub.control_connections.spawn(handle_control_connection(hub.clone(), stream, permit));
            }
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
        }
    }
}

async fn handle_control_connection(hub: Arc<Hub>, stream: UnixStream, command_permit: OwnedSemaphorePermit) {
    let (read_half, mut writer) = stream.into_split();
    let mut reader = LineReader::new(read_half, MAX_MESSAGE_BYTES);
    let line = tokio::select! {
        biased;
        line = reader.read_line() => line,
        error = hub.control_limiter.wait_for_eviction() => {
            return write_result::<()>(&hub, &mut writer, Err(error.into())).await;
        }
    };
    let Some(line) = line else { return };
    let Ok(envelope) = serde_json::from_slice::<ControlEnvelope<Box<RawValue>>>(line.as_bytes()) else {
        return;
    };
    let request = serde_json::from_str(envelope.request.get()).ok();

    if hub.http_listener.is_none() && should_replace_hub(&envelope.version, request.as_ref()) {
        hub.is_outdated.store(true, Ordering::Relaxed);
        let is_only_connection = hub.control_connections.len() == 1;
        if is_only_connection && hub.app_state.call_tracker.is_empty() {
            hub.stop_signal.cancel();
            return write_response(&mut writer, &ControlResponse::<()>::Retiring).await;
        }
    }
    hub.reload_config(ReloadMode::Immediate);
    let request = validate_request(&hub, request, &envelope);
    // An attached connection lives long, and must not retain the first line, which holds the client's environment.
    drop((line, envelope));

    match request {
        Ok(ControlRequest::Attach(attach_request)) => match create_client(&hub, attach_request) {
            Ok((client, _attach_permit)) => {
                drop(command_permit);
                hub.attached_clients.lock().push(client.clone());
                write_result(&hub, &mut writer, Ok(())).await;
                unix_socket::serve_client(&client, reader, writer, &hub.close_signal).await;
                hub.attached_clients.lock().retain(|other| !Arc::ptr_eq(other, &client));
            }
            Err(error) => write_result::<()>(&hub, &mut writer, Err(error)).await,
        },
        Ok(ControlRequest::Command(operation)) => {
            let context = ExecutionContext::Hub(hub.clone());
            // Boxing keeps the handlers' large future out of the task of every attached client.
            let result = Box::pin(operation.run_handler(&context)).await;
            write_result(&hub, &mut writer, result).await;
        }
        Ok(ControlRequest::Ping) => write_result(&hub, &mut writer, Ok(())).await,
        Ok(ControlRequest::Yield) if let Err(error) = ensure_replaceable(&hub) => {
            write_result::<()>(&hub, &mut writer, Err(error)).await;
        }
        Ok(ControlRequest::Stop | ControlRequest::Yield) => {
            write_result(&hub, &mut writer, Ok(())).await;
            // The connection is leaked so that only the process's exit closes it, which the client waits for.
            std::mem::forget((reader, writer));
            hub.stop_signal.cancel();
        }
        Err(error) => write_result::<()>(&hub, &mut writer, Err(error)).await,
    }
}

/// Whether this hub should exit in favor of one that the client starts. `request` is `None` if it cannot be parsed.
fn should_replace_hub(client_version: &str, request: Option<&ControlRequest>) -> bool {
    // A stdio proxy that has outlived an upgrade would only start this version again, from the replaced executable.
    let is_attach = matches!(request, Some(ControlRequest::Attach(_)));
    let is_older_proxy = is_attach && parse_version(client_version) < parse_version(VERSION);
    client_version != VERSION && !is_older_proxy
}

/// The leading numbers of a version such as `0.2.0` or `0.2.0-rc1`.
fn parse_version(version: &str) -> Vec<u64> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

fn validate_request<R>(
    hub: &Hub,
    request: Option<ControlRequest>,
    envelope: &ControlEnvelope<R>,
) -> anyhow::Result<ControlRequest> {
    let request = request.with_context(|| {
        format!("the running hub is mcphub {VERSION} and this is {}; `mcphub stop` ends it", envelope.version)
    })?;
    let may_start_servers = match &request {
        ControlRequest::Attach(_) => true,
        ControlRequest::Command(operation) => operation.requires_hub(),
        ControlRequest::Stop | ControlRequest::Yield | ControlRequest::Ping => false,
    };
    if may_start_servers && !is_same_file(&envelope.config_path, &hub.paths.config) {
        bail!(
            "the hub for {} runs another config, {}; give this one its own --db, or run `mcphub stop`",
            hub.paths.state.display(),
            hub.paths.config.display()
        );
    }
    Ok(request)
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    first.canonicalize().ok() == second.canonicalize().ok()
}

/// Returns the client with the permit that counts it toward the limit on attached clients.
fn create_client(hub: &Hub, request: AttachRequest) -> anyhow::Result<(Arc<Client>, SemaphorePermit<'_>)> {
    let attach_permit = hub.control_limiter.try_acquire_attach_permit()?;
    let AttachRequest { grant, environment, called_tools } = request;
    if let Err(error) = grant.validate_names(&hub.app_state.get_config()) {
        // The unknown name may be defined in an edit of the config that the hub has rejected.
        return Err(match hub.get_config_error() {
            Some(config_error) => anyhow!("{error}\n{config_error}"),
            None => anyhow!("{error}"),
        });
    }
    let session = hub.app_state.get_session(grant.agent.clone().map_or(Identity::Local, Identity::Agent));
    let client = Client::new(&hub.app_state, session, environment, Arc::new(grant), ConnectionKind::Stdio);
    client.restore_called_tools(&called_tools);
    Ok((client, attach_permit))
}

/// Fails if stopping this hub in favor of `mcphub serve` would interrupt a client or a call.
fn ensure_replaceable(hub: &Hub) -> anyhow::Result<()> {
    if let Some(listener) = &hub.http_listener {
        bail!(
            "a hub for this config already listens on {} (process {}); `mcphub stop` ends it",
            listener.address,
            std::process::id()
        );
    }
    let labels = hub.list_attached_labels();
    ensure!(
        labels.is_empty(),
        "a hub is running with agents attached: {}; `mcphub stop` ends it, and they reattach by themselves",
        text::join_with_commas(&labels)
    );
    let call_count = hub.app_state.call_tracker.len();
    ensure!(
        call_count == 0,
        "a hub is running with {} in flight; wait, or `mcphub stop` ends it",
        text::format_count(call_count, "detached call")
    );
    Ok(())
}

async fn write_result<T: Serialize>(hub: &Hub, writer: &mut OwnedWriteHalf, result: anyhow::Result<T>) {
    let response = match result {
        Ok(value) => ControlResponse::Done { value, warning: hub.get_config_error() },
        Err(error) => ControlResponse::Refused(format!("{error:#}")),
    };
    write_response(writer, &response).await;
}

/// Ignores write errors, which mean that the client has disconnected.
async fn write_response<T: Serialize>(writer: &mut OwnedWriteHalf, response: &ControlResponse<T>) {
    let mut line = serde_json::to_vec(response).expect("a response holds only strings and serialized JSON");
    line.push(b'\n');
    let _ = writer.write_all(&line).await;
}

#[cfg(test)]
mod tests {
    use super::parse_version;

    #[test]
    fn versions_compare_numerically() {
        assert!(parse_version("0.9.0") < parse_version("0.10.0"));
        assert!(parse_version("0.10.3") < parse_version("1.0.0"));
        assert_eq!(parse_version("0.2.0-rc1"), [0, 2, 0]);
    }
}
