//! The main thread of the stdio proxy: reads the client's messages and sends them to the hub.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;

use super::hub_connection::{HubConnection, SharedState};
use super::output::write_to_client;
use super::replay::ParsedMessage;
use crate::os;
use crate::protocol::{Line, LineReader, MAX_MESSAGE_BYTES, MalformedMessage};

/// How often stdout is checked for a reader while the last responses are awaited.
const STDOUT_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Forwards messages until stdin ends. `connect` connects to the hub, starting one if necessary; its
/// argument lists the tools that the client called through earlier hubs.
pub fn run_stdio_proxy(connect: impl Fn(Vec<String>) -> anyhow::Result<UnixStream>) -> anyhow::Result<()> {
    let state = Arc::<SharedState>::default();
    let connection = HubConnection::new(connect(Vec::new())?, &state)?;
    let mut forwarder = Forwarder { connect, connection: Some(connection), state };
    for line in LineReader::iter_blocking(io::stdin().lock(), MAX_MESSAGE_BYTES) {
        match line {
            Line::Complete(bytes) => forwarder.forward_message(&ParsedMessage::parse_message(bytes)),
            Line::TooLong(excerpt) => {
                write_to_client(&MalformedMessage::from_oversized(&excerpt).into_response().to_bytes())
            }
        }
    }
    wait_for_pending_responses(&forwarder.state);
    Ok(())
}

struct Forwarder<F> {
    connect: F,
    /// `None` from a disconnect until the next request that reconnects.
    connection: Option<HubConnection>,
    state: Arc<SharedState>,
}

impl<F: Fn(Vec<String>) -> anyhow::Result<UnixStream>> Forwarder<F> {
    fn forward_message(&mut self, message: &ParsedMessage) {
        if self.connection.as_mut().is_some_and(|connection| connection.send_message(message)) {
            return;
        }
        if let Some(closed_connection) = self.connection.take() {
            closed_connection.join_reader();
        }
        // A notification or a response does not start a new hub.
        if message.iter_requests().next().is_none() {
            self.state.replay.lock().record_client_message(message);
            return;
        }
        match self.reconnect_and_send(message) {
            Ok(connection) => self.connection = Some(connection),
            Err(error) => {
                let reason = format!("the mcphub hub cannot be reached: {error:#}");
                message.build_error_responses(&reason).for_each(|response| write_to_client(&response));
            }
        }
    }

    /// Connects to a new hub, restores the client's state in it, and sends `message`.
    fn reconnect_and_send(&self, message: &ParsedMessage) -> anyhow::Result<HubConnection> {
        let called_tools = self.state.replay.lock().list_called_tools();
        let mut connection = HubConnection::new((self.connect)(called_tools)?, &self.state)?;
        connection.replay_requests()?;
        ensure!(connection.send_message(message), "the new connection closed before the request was sent");
        Ok(connection)
    }
}

/// Lets a script pipe requests in and close stdin before it reads the responses.
fn wait_for_pending_responses(state: &SharedState) {
    let mut replay = state.replay.lock();
    while replay.has_pending_requests() && os::stdout_has_reader() {
        state.replay_changed.wait_for(&mut replay, STDOUT_POLL_INTERVAL);
    }
    drop(replay);
    // The reader thread holds this lock until it has written the response that it last recorded.
    drop(io::stdout().lock());
}
