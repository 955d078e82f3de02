//! An MCP client that launches `mcphub mcp serve`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::assertions::TEST_TIMEOUT;
use super::client::{McpClient, ProtocolGeneration, ReceivedMessage, build_initialize_params};
use super::process::ChildGuard;

pub struct StdioClient {
    pub process: ChildGuard,
    pub generation: ProtocolGeneration,
    pub capabilities: Value,
    /// The result of `initialize` or `server/discover`.
    pub handshake_result: Value,
    /// Messages that were received but not yet returned by a wait.
    pub unread: Vec<ReceivedMessage>,
    lines: mpsc::Receiver<String>,
    last_id: u64,
}

impl StdioClient {
    pub fn start_process(command: &mut Command, generation: ProtocolGeneration) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        // With no capacity, stdout is read only while the test waits, as with a client that stops reading.
        let (sender, lines) = mpsc::sync_channel(0);
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self {
            process: ChildGuard(child),
            generation,
            capabilities: json!({}),
            handshake_result: Value::Null,
            unread: Vec::new(),
            lines,
            last_id: 1000,
        }
    }

    pub fn with_capabilities(mut self, capabilities: Value) -> Self {
        self.capabilities = capabilities;
        self
    }

    pub fn initialize_session(mut self) -> Self {
        self.handshake_result = match self.generation {
            ProtocolGeneration::Modern => self.send_request("server/discover", json!({})),
            ProtocolGeneration::Legacy => {
                self.send_request("initialize", build_initialize_params(&self.capabilities))
            }
        }
        .expect_result()
        .clone();
        if self.generation == ProtocolGeneration::Legacy {
            self.send_notification("notifications/initialized", json!({}));
        }
        self
    }

    pub fn write_line(&mut self, line: impl std::fmt::Display) {
        self.process.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn send_notification(&mut self, method: &str, params: Value) {
        self.write_line(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn start_request(&mut self, id: impl Into<Value>, method: &str, params: Value) {
        self.write_line(self.generation.build_request(id.into(), method, params, &self.capabilities));
    }

    pub fn start_call(&mut self, id: impl Into<Value>, tool: &str, arguments: Value) {
        self.start_request(id, "tools/call", json!({"name": tool, "arguments": arguments}));
    }

    #[track_caller]
    pub fn wait_for_message(&mut self, is_match: impl Fn(&Value) -> bool) -> ReceivedMessage {
        loop {
            if let Some(index) = self.unread.iter().position(|message| is_match(&message.json)) {
                return self.unread.remove(index);
            }
            let line = self
                .lines
                .recv_timeout(TEST_TIMEOUT)
                .unwrap_or_else(|error| panic!("{error}; unread: {:?}", self.unread));
            self.unread.push(ReceivedMessage::parse_message(line));
        }
    }

    #[track_caller]
    pub fn wait_for_response(&mut self, id: impl Into<Value>) -> ReceivedMessage {
        let id = id.into();
        self.wait_for_message(|message| message.get("id") == Some(&id) && message["method"].is_null())
    }

    /// The next request or notification with this method.
    #[track_caller]
    pub fn wait_for_method(&mut self, method: &str) -> Value {
        self.wait_for_message(|message| message["method"] == method).json
    }

    /// Removes the unread messages with this `method`, after a round trip that flushes earlier messages.
    pub fn drain_messages(&mut self, method: &str) -> Vec<Value> {
        self.send_request("tools/list", json!({}));
        self.unread
            .extract_if(.., |message| message.json["method"] == method)
            .map(|message| message.json)
            .collect()
    }

    /// Needed only in protocol version 2026-07-28; a legacy client gets notifications by default.
    pub fn subscribe_to_notifications(&mut self, notifications: Value) {
        if self.generation == ProtocolGeneration::Modern {
            self.start_request("listening", "subscriptions/listen", json!({"notifications": notifications}));
            assert_eq!(
                self.wait_for_method("notifications/subscriptions/acknowledged")["params"]["notifications"],
                notifications
            );
        }
    }
}

impl McpClient for StdioClient {
    fn send_request(&mut self, method: &str, params: Value) -> ReceivedMessage {
        self.last_id += 1;
        self.start_request(self.last_id, method, params);
        self.wait_for_response(self.last_id)
    }
}
