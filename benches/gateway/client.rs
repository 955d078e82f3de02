//! An MCP client with its own connection and at most one request in flight.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use crate::http1::{Connection, Message, find_header};
use crate::process::Process;
use crate::text::format_excerpt;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const INITIALIZED_NOTIFICATION: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub enum McpClient {
    Http { connection: Connection, request_head: String },
    Stdio { stdin: ChildStdin, stdout: BufReader<ChildStdout>, line: Vec<u8> },
}

/// Returns an id that is unique across clients, so that a response sent to the wrong client is detected.
pub fn allocate_request_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Relaxed)
}

impl McpClient {
    pub async fn connect_with_session(url: &str, token: &str) -> Result<Self> {
        let (mut connection, mut request_head) = open_connection(url, token).await?;
        let request =
            json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": build_initialize_params()});
        connection.send_message(&request_head, [request.to_string().as_bytes(), b"", b""]).await?;
        let response = timeout(REQUEST_TIMEOUT, connection.receive_message()).await??;
        ensure!(
            response.head.starts_with("HTTP/1.1 200"),
            "`initialize` at {url} failed: {}",
            format_excerpt(response.body)
        );
        request_head += "mcp-protocol-version: 2025-11-25\r\n";
        if let Some(session_id) = find_header(response.head, "mcp-session-id") {
            request_head += &format!("mcp-session-id: {session_id}\r\n");
        }
        let mut client = Self::Http { connection, request_head };
        timeout(REQUEST_TIMEOUT, client.send_raw_request(INITIALIZED_NOTIFICATION)).await??;
        Ok(client)
    }

    /// Uses protocol version 2026-07-28, which requires `tool_name` in the `Mcp-Name` header.
    pub async fn connect_without_session(url: &str, token: &str, tool_name: &str) -> Result<Self> {
        let (connection, mut request_head) = open_connection(url, token).await?;
        request_head += "mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\n";
        request_head += &format!("mcp-name: {tool_name}\r\n");
        Ok(Self::Http { connection, request_head })
    }

    /// Takes the stdin and stdout of `proxy`, an `mcphub mcp serve` process, and initializes a session.
    pub async fn connect_stdio(proxy: &mut Process) -> Result<Self> {
        let child = proxy.child.as_mut().context("`proxy` is not a child process")?;
        let stdin = ChildStdin::from_std(child.stdin.take().context("the proxy's stdin is not piped")?)?;
        let stdout = ChildStdout::from_std(child.stdout.take().context("the proxy's stdout is not piped")?)?;
        let mut client =
            Self::Stdio { stdin, stdout: BufReader::with_capacity(64 << 10, stdout), line: Vec::new() };
        client.send_request("initialize", build_initialize_params()).await?;
        if let Self::Stdio { stdin, .. } = &mut client {
            stdin.write_all(format!("{INITIALIZED_NOTIFICATION}\n").as_bytes()).await?;
        }
        Ok(client)
    }

    /// Sends the serialized `request`, and returns the response without parsing it.
    pub async fn send_raw_request(&mut self, request: &str) -> Result<&[u8]> {
        match self {
            Self::Http { connection, request_head } => {
                connection.send_message(request_head, [request.as_bytes(), b"", b""]).await?;
                let Message { head, body } = connection.receive_message().await?;
                ensure!(head.starts_with("HTTP/1.1 20"), "{head}{}", format_excerpt(body));
                Ok(body)
            }
            Self::Stdio { stdin, stdout, line } => {
                stdin.write_all(format!("{request}\n").as_bytes()).await?;
                loop {
                    line.clear();
                    ensure!(stdout.read_until(b'\n', line).await? > 0, "the stdio proxy closed its stdout");
                    if memchr::memmem::find(line, br#""method":"notifications/"#).is_none() {
                        return Ok(line);
                    }
                }
            }
        }
    }

    /// Returns the parsed `result` of a successful response. It is too slow for generating load.
    pub async fn send_request(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = allocate_request_id();
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string();
        let raw_response = timeout(REQUEST_TIMEOUT, self.send_raw_request(&request)).await??;
        let mut response: Value = serde_json::from_slice(raw_response)?;
        let is_success = response["result"].is_object() && response["result"]["isError"] != true;
        ensure!(
            response["id"] == id && is_success,
            "unexpected response to {request}: {}",
            format_excerpt(raw_response)
        );
        Ok(response["result"].take())
    }
}

/// Returns a connection to `url`, and the request line and headers that all its requests share.
async fn open_connection(url: &str, token: &str) -> Result<(Connection, String)> {
    let url: http::Uri = url.parse()?;
    let address = url.authority().with_context(|| format!("the URL {url} has no host"))?.as_str();
    ensure!(
        mcphub::tls::is_loopback(mcphub::tls::get_host(&url)),
        "{url} is not a loopback URL; the benchmark sends load only to loopback"
    );
    let request_head = format!(
        "POST {} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
         content-type: application/json\r\naccept: application/json, text/event-stream\r\n",
        url.path()
    );
    Ok((Connection::new(TcpStream::connect(address).await?)?, request_head))
}

fn build_initialize_params() -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}})
}
