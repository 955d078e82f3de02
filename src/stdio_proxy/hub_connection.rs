//! One connection to the hub, with the thread that forwards the hub's messages to the client.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::output::{write_line, write_to_client};
use super::replay::{ParsedMessage, ReplayState};
use crate::protocol::LineReader;

/// Shared by the main thread and the reader thread. It outlives each connection.
#[derive(Default)]
pub struct SharedState {
    pub replay: Mutex<ReplayState>,
    /// Notified after a pending request may have completed.
    pub replay_changed: Condvar,
}

pub struct HubConnection {
    stream: UnixStream,
    reader_thread: JoinHandle<()>,
    state: Arc<SharedState>,
}

impl HubConnection {
    pub fn new(stream: UnixStream, state: &Arc<SharedState>) -> io::Result<Self> {
        let read_stream = stream.try_clone()?;
        let reader_state = state.clone();
        state.replay.lock().is_connected = true;
        let reader_thread = std::thread::spawn(move || forward_hub_messages(read_stream, &reader_state));
        Ok(Self { stream, reader_thread, state: state.clone() })
    }

    /// Returns false if the connection is closed and `message` must be sent to a new hub.
    pub fn send_message(&mut self, message: &ParsedMessage) -> bool {
        {
            let mut replay = self.state.replay.lock();
            if !replay.is_connected {
                return false;
            }
            replay.record_client_message(message);
        }
        if write_line(&mut self.stream, &message.bytes).is_ok() {
            return true;
        }
        let mut replay = self.state.replay.lock();
        replay.remove_unsent_requests(message);
        // If the reader thread saw the disconnect first, it has already sent errors for these requests.
        !replay.is_connected
    }

    /// Sends the requests that restore the state that the client had in the previous hub.
    pub fn replay_requests(&mut self) -> io::Result<()> {
        let requests = self.state.replay.lock().start_replay();
        requests.iter().try_for_each(|request| write_line(&mut self.stream, request))
    }

    /// Waits until the reader thread has handled the disconnect.
    pub fn join_reader(self) {
        let _ = self.reader_thread.join();
    }
}

/// Runs until the hub closes `stream`, and then fails the pending requests.
///
/// Stdout is locked from each update of `state` until the matching write is complete, so that the main
/// thread cannot exit in between.
fn forward_hub_messages(stream: UnixStream, state: &SharedState) {
    for line in LineReader::iter_blocking(stream, usize::MAX) {
        let message = ParsedMessage::parse_message(line.as_bytes().clone());
        let _stdout_lock = io::stdout().lock();
        let client_message = state.replay.lock().handle_hub_message(message);
        if let Some(client_message) = client_message {
            write_to_client(&client_message);
        }
        state.replay_changed.notify_all();
    }
    let _stdout_lock = io::stdout().lock();
    let error_responses = state.replay.lock().handle_disconnect();
    for response in error_responses {
        write_to_client(&response);
    }
    state.replay_changed.notify_all();
}
