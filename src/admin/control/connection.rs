//! One request and its response on the control socket, with detection of an unresponsive hub.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context as _, bail};
use serde::de::DeserializeOwned;

use super::messages::{ControlEnvelope, ControlRequest, ControlResponse};
use crate::config::Paths;
use crate::os;

/// Longer than a hub takes to drain its calls and exit.
pub(super) const CONTROL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client waits for its response before it pings the hub.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A hub that does not answer a ping within this time counts as unresponsive.
const PING_TIMEOUT: Duration = Duration::from_secs(6);

/// A response, and the warning that the hub sent with it.
pub struct AdminReply<T> {
    pub response: T,
    /// Why the hub has not applied the config file that is on disk.
    pub warning: Option<String>,
}

pub(super) enum ExchangeOutcome<T> {
    /// The hub handled the request. The connection is still open.
    Handled(AdminReply<T>, UnixStream),
    /// The hub is of another version, and exits without handling the request.
    HubRetiring,
    /// Nothing listens on the socket, or the connection closed without a response.
    NoHub,
}

/// Connects, sends `request` and reads the response. A refusal is returned as an error.
pub(super) fn exchange_messages<T: DeserializeOwned>(
    paths: &Paths,
    request: &ControlRequest,
) -> anyhow::Result<ExchangeOutcome<T>> {
    let Ok(stream) = UnixStream::connect(paths.get_socket_path()) else { return Ok(ExchangeOutcome::NoHub) };
    let line = match write_request(paths, &stream, request).and_then(|()| read_response(paths, &stream)) {
        Ok(line) if !line.is_empty() => line,
        Err(error) if is_timeout(&error) => bail!(
            "the hub ({}) does not respond; it may be suspended, and may still carry out this command. Resume it \
             with `kill -CONT`, or end it with `kill -KILL`",
            describe_peer(stream)
        ),
        _ => return Ok(ExchangeOutcome::NoHub),
    };
    // On macOS these calls fail once the hub has closed the connection, which the next read reports anyway.
    let _ = stream.set_read_timeout(None);
    let _ = stream.set_write_timeout(None);
    let response = serde_json::from_slice(&line)
        .context("cannot parse the hub's response; it may be another version, and `mcphub stop` ends it")?;
    match response {
        ControlResponse::Done { value, warning } => {
            Ok(ExchangeOutcome::Handled(AdminReply { response: value, warning }, stream))
        }
        ControlResponse::Refused(message) => bail!(message),
        ControlResponse::Retiring => Ok(ExchangeOutcome::HubRetiring),
    }
}

/// Waits until the hub's exit closes `stream`, on which it has accepted `Stop` or `Yield`.
pub(super) fn wait_for_exit(mut stream: UnixStream) -> anyhow::Result<()> {
    let _ = stream.set_read_timeout(Some(CONTROL_TIMEOUT));
    if io::copy(&mut stream, &mut io::sink()).is_err_and(|error| is_timeout(&error)) {
        bail!(
            "the hub ({}) has not exited after {} seconds; end it with `kill -KILL`",
            describe_peer(stream),
            CONTROL_TIMEOUT.as_secs()
        );
    }
    Ok(())
}

/// Whether a hub accepts connections on the control socket.
pub fn is_hub_listening(paths: &Paths) -> bool {
    UnixStream::connect(paths.get_socket_path()).is_ok()
}

fn write_request(paths: &Paths, mut stream: &UnixStream, request: &ControlRequest) -> io::Result<()> {
    let envelope =
        ControlEnvelope { version: crate::VERSION.into(), config_path: paths.config.clone(), request };
    let mut line = serde_json::to_vec(&envelope)?;
    line.push(b'\n');
    stream.set_write_timeout(Some(PING_TIMEOUT))?;
    stream.write_all(&line)
}

/// Waits for the response line for as long as the hub answers pings, since some operations take minutes.
fn read_response(paths: &Paths, stream: &UnixStream) -> io::Result<Vec<u8>> {
    let _ = stream.set_read_timeout(Some(PING_INTERVAL));
    // Dropping the buffer loses no data: after its response, the hub sends nothing until the client does.
    let mut reader = BufReader::new(stream);
    let mut line = Vec::new();
    let mut is_responsive = true;
    loop {
        match reader.read_until(b'\n', &mut line) {
            // After a failed ping there is one more read, for a response that arrived during the ping.
            Err(error) if is_timeout(&error) && is_responsive => is_responsive = ping_hub(paths),
            result => return result.map(|_| line),
        }
    }
}

/// Returns false on a timeout only: a hub that is stopping has removed its socket, but still answers earlier requests.
fn ping_hub(paths: &Paths) -> bool {
    let result = UnixStream::connect(paths.get_socket_path()).and_then(|mut stream| {
        stream.set_read_timeout(Some(PING_TIMEOUT))?;
        write_request(paths, &stream, &ControlRequest::Ping)?;
        stream.read(&mut [0]).map(drop)
    });
    !result.is_err_and(|error| is_timeout(&error))
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}

fn describe_peer(stream: UnixStream) -> String {
    os::get_peer_process_id(stream).map_or("process unknown".into(), |id| format!("process {id}"))
}
