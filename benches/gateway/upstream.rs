//! A low-overhead MCP server for both protocol generations, which runs as a child process of this binary.
//!
//! Its tool `read` returns the argument `marker`, followed by `bytes` bytes of log text.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::net::{TcpSocket, TcpStream};

use crate::http1::Connection;
use crate::machine::Machine;
use crate::process::{Process, build_pinned_command};
use crate::text;

pub const HTTP_FLAG: &str = "--upstream-over-http";
pub const STDIO_FLAG: &str = "--upstream-over-stdio";

pub const SSE_FLAG: &str = "--sse";
const SSE_RESPONSE_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n";
const JSON_RESPONSE_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n";

/// If `use_sse` is true, the server responds to `tools/call` with an SSE stream.
pub fn start_http_server(
    machine: &Machine,
    tool_count: usize,
    use_sse: bool,
) -> Result<(Process, SocketAddr)> {
    let mut command = build_pinned_command(&machine.driver_core.to_string(), std::env::current_exe()?);
    let log_file = tempfile::NamedTempFile::new()?;
    let parse_address = |stderr: &str| stderr.strip_suffix('\n')?.parse().ok();
    Process::start_server(
        command.args([HTTP_FLAG, &tool_count.to_string()]).args(use_sse.then_some(SSE_FLAG)),
        log_file.path(),
        parse_address,
    )
}

pub async fn serve_http(tool_count: usize, use_sse: bool) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let (listener, server) = (socket.listen(4096)?, Arc::new(Server::new(tool_count)));
    eprintln!("{}", listener.local_addr()?);
    loop {
        tokio::spawn(serve_connection(listener.accept().await?.0, server.clone(), use_sse));
    }
}

async fn serve_connection(stream: TcpStream, server: Arc<Server>, use_sse: bool) -> Result<()> {
    let mut connection = Connection::new(stream)?;
    let initialize_head = format!("{JSON_RESPONSE_HEAD}mcp-session-id: {:032}\r\n", 1);
    loop {
        let message = connection.receive_message().await?;
        if !message.head.starts_with("POST") {
            connection.send_message("HTTP/1.1 405 Method Not Allowed\r\n", Default::default()).await?;
            continue;
        }
        let request: Request = serde_json::from_slice(message.body)?;
        let head = if request.method == "initialize" { &initialize_head } else { JSON_RESPONSE_HEAD };
        match server.handle_request(&request) {
            Some(response) if use_sse && request.method == "tools/call" => {
                connection.send_event(SSE_RESPONSE_HEAD, response.get_parts()).await?
            }
            Some(response) => connection.send_message(head, response.get_parts()).await?,
            None => connection.send_message("HTTP/1.1 202 Accepted\r\n", Default::default()).await?,
        }
    }
}

pub fn serve_stdio(tool_count: usize) -> Result<()> {
    let (server, mut line) = (Server::new(tool_count), String::new());
    let mut input = BufReader::with_capacity(64 << 10, std::io::stdin());
    let mut output = BufWriter::with_capacity(64 << 10, std::io::stdout());
    while input.read_line(&mut line)? > 0 {
        if let Some(response) = server.handle_request(&serde_json::from_str(&line)?) {
            response.get_parts().iter().try_for_each(|part| output.write_all(part))?;
            output.write_all(b"\n")?;
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    arguments: Arguments,
    #[serde(rename = "_meta")]
    meta: Meta,
}

#[derive(Default, Deserialize)]
struct Arguments {
    marker: String,
    bytes: usize,
    #[serde(default)]
    as_json: bool,
}

#[derive(Default, Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<serde::de::IgnoredAny>,
}

/// A prefix, a shared payload and a suffix, so that a large payload is not copied.
struct Response(String, Arc<[u8]>, &'static str);

impl Response {
    fn get_parts(&self) -> [&[u8]; 3] {
        [self.0.as_bytes(), &self.1, self.2.as_bytes()]
    }
}

/// The arguments `bytes` and `as_json`.
type LogCacheKey = (usize, bool);

struct Server {
    serialized_tools: Arc<[u8]>,
    log_cache: Mutex<HashMap<LogCacheKey, Arc<[u8]>>>,
}

impl Server {
    fn new(tool_count: usize) -> Self {
        let tools = Value::from_iter((0..tool_count).map(build_tool_definition)).to_string();
        Self { serialized_tools: tools.as_bytes().into(), log_cache: Mutex::default() }
    }

    fn handle_request(&self, request: &Request) -> Option<Response> {
        let envelope = format!(r#"{{"jsonrpc":"2.0","id":{}"#, request.id?);
        let result_type =
            if request.params.meta.version.is_some() { r#""resultType":"complete","# } else { "" };
        let build_response = |prefix: &str, payload, suffix| {
            Response(format!(r#"{envelope},"result":{{{result_type}{prefix}"#), payload, suffix)
        };
        let server_info = r#""capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}}"#;
        Some(match request.method {
            "tools/call" => {
                let Arguments { marker, bytes, as_json } = &request.params.arguments;
                let mut log_cache = self.log_cache.lock();
                let log = log_cache.entry((*bytes, *as_json)).or_insert_with(|| {
                    let generate_text = if *as_json { text::generate_json_log } else { text::generate_log };
                    text::escape_json(&generate_text(*bytes)).into()
                });
                let prefix = format!(r#""content":[{{"type":"text","text":"{marker}"#);
                build_response(&prefix, log.clone(), r#""}]}}"#)
            }
            "ping" => build_response("", Arc::default(), "}}"),
            "tools/list" => build_response(r#""tools":"#, self.serialized_tools.clone(), "}}"),
            "initialize" => build_response(r#""protocolVersion":"2025-11-25","#, Arc::default(), server_info),
            "server/discover" => {
                build_response(r#""supportedVersions":["2026-07-28"],"#, Arc::default(), server_info)
            }
            _ => Response(
                envelope,
                Arc::default(),
                r#","error":{"code":-32601,"message":"Method not found"}}"#,
            ),
        })
    }
}

pub fn format_tool_name(index: usize) -> String {
    if index == 0 { "read".into() } else { format!("read_{index}") }
}

fn build_tool_definition(index: usize) -> Value {
    json!({
        "name": format_tool_name(index),
        "description": format!("Read the log of build {index} from its start, after a marker of your choice."),
        "inputSchema": {
            "type": "object",
            "properties": {
                "marker": {"type": "string", "description": "Text that the result starts with"},
                "bytes": {"type": "integer", "description": "How much of the log to return"},
            },
            "required": ["marker", "bytes"],
        },
        "annotations": {"readOnlyHint": true},
    })
}
