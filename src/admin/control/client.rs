//! What other processes ask of the hub: run an operation, attach an MCP connection, or stop.

use std::fs::TryLockError;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::de::DeserializeOwned;

use super::autostart::start_hub;
pub use super::connection::{AdminReply, is_hub_listening};
use super::connection::{CONTROL_TIMEOUT, ExchangeOutcome, exchange_messages, wait_for_exit};
use super::messages::{AttachRequest, ControlRequest};
use crate::admin::context::ExecutionContext;
use crate::admin::dispatch::Operation;
use crate::admin::request::AdminRequest;
use crate::config::{Config, Paths};
use crate::session::Stores;
use crate::store::{Store, StoreLocation};
use crate::{os, text};

const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Runs `request` in the hub. If no hub is running, it runs in this process, or starts a hub if it requires one.
pub fn send_request<R>(paths: &Paths, request: R) -> anyhow::Result<AdminReply<R::Response>>
where
    R: AdminRequest + Into<Operation>,
{
    let control_request = ControlRequest::Command(request.clone().into());
    if R::REQUIRES_HUB {
        let (reply, _stream) = send_with_autostart(paths, &control_request)?;
        return Ok(reply);
    }
    paths.create_directories()?;
    retry_until_timeout(paths, || {
        if let ExchangeOutcome::Handled(reply, _) = exchange_messages(paths, &control_request)? {
            return Ok(Some(reply));
        }
        // The store is locked while another command uses it, and while a hub starts or exits.
        let Some(store) = Store::try_open(paths, &StoreLocation::from_config_file(&paths.config)?)? else {
            return Ok(None);
        };
        let response = run_without_hub(paths, store, request.clone())?;
        Ok(Some(AdminReply { response, warning: None }))
    })
}

/// Returns a connection that carries MCP messages. Starts a hub if none is running.
pub fn attach_to_hub(paths: &Paths, request: AttachRequest) -> anyhow::Result<UnixStream> {
    let (reply, stream) = send_with_autostart::<()>(paths, &ControlRequest::Attach(request))?;
    if let Some(warning) = reply.warning {
        eprintln!("warning: {}", text::escape_control_characters(&warning));
    }
    Ok(stream)
}

/// Stops the hub and waits until it has exited. Returns false if no hub was running.
pub fn stop_hub(paths: &Paths) -> anyhow::Result<bool> {
    paths.create_directories()?;
    let mut is_retiring = false;
    retry_until_timeout(paths, || match exchange_messages::<()>(paths, &ControlRequest::Stop)? {
        ExchangeOutcome::Handled(_, stream) => wait_for_exit(stream).map(|()| Some(true)),
        ExchangeOutcome::HubRetiring => {
            is_retiring = true;
            Ok(None)
        }
        // A retiring hub closes the connection at once, so only the store's lock shows when it has finished.
        ExchangeOutcome::NoHub if is_retiring && is_store_locked(paths)? => Ok(None),
        ExchangeOutcome::NoHub => Ok(Some(is_retiring)),
    })
}

/// Stops a hub that was started on demand, so that `mcphub serve` can replace it. Fails if that hub is in use.
pub fn stop_idle_hub(paths: &Paths) -> anyhow::Result<()> {
    match exchange_messages::<()>(paths, &ControlRequest::Yield)? {
        ExchangeOutcome::Handled(_, stream) => wait_for_exit(stream),
        ExchangeOutcome::HubRetiring | ExchangeOutcome::NoHub => Ok(()),
    }
}

/// Repeats `attempt`, which returns `None` while another process has locked the store but accepts no requests.
pub fn retry_until_timeout<T>(
    paths: &Paths,
    mut attempt: impl FnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let start_time = Instant::now();
    while start_time.elapsed() < CONTROL_TIMEOUT {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    bail!(
        "another mcphub process has locked {} and has not responded for {} seconds; end it, or choose another \
         directory with --db",
        paths.state.display(),
        CONTROL_TIMEOUT.as_secs()
    )
}

fn run_without_hub<R: AdminRequest>(paths: &Paths, store: Store, request: R) -> anyhow::Result<R::Response> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let stores = Stores::open_stores(store).await?;
        request.handle_request(&ExecutionContext::Standalone { paths: paths.clone(), stores }).await
    })
}

fn send_with_autostart<T: DeserializeOwned>(
    paths: &Paths,
    request: &ControlRequest,
) -> anyhow::Result<(AdminReply<T>, UnixStream)> {
    if !paths.config.exists() && !paths.state.exists() {
        // Reports the missing config file before a state directory is created for it.
        Config::load_file(&paths.config)?;
    }
    // This also verifies that the socket's directory belongs to this user, before the environment is sent to it.
    paths.create_directories()?;
    retry_until_timeout(paths, || {
        if let ExchangeOutcome::Handled(reply, stream) = exchange_messages(paths, request)? {
            return Ok(Some((reply, stream)));
        }
        let config = Config::load_file(&paths.config)?;
        if let ControlRequest::Attach(attach_request) = request {
            // No hub is started for a request that it would refuse.
            attach_request.grant.validate_names(&config).map_err(anyhow::Error::msg)?;
        }
        start_hub(paths, &StoreLocation::from_config(&config)?)?;
        match exchange_messages(paths, request)? {
            ExchangeOutcome::Handled(reply, stream) => Ok(Some((reply, stream))),
            ExchangeOutcome::HubRetiring | ExchangeOutcome::NoHub => Ok(None),
        }
    })
}

/// Tests the lock that every version of mcphub holds on an open store. Opening the store instead could migrate it.
fn is_store_locked(paths: &Paths) -> std::io::Result<bool> {
    match os::open_private_for_append(&paths.get_run_directory().join("store.lock"))?.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
