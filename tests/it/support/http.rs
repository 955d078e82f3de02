//! `mcphub serve`, and a client of it that opens a connection for each request.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::assertions::TEST_TIMEOUT;
use super::client::{McpClient, ProtocolGeneration, ReceivedMessage, build_initialize_params};
use super::h1;
use super::process::ChildGuard;

pub struct HttpHub {
    pub process: ChildGuard,
    pub address: String,
}

impl HttpHub {
    pub fn start_process(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = lines
            .find_map(|line| Some(line.split_once("listening on http")?.1.split('/').nth(2)?.to_owned()));
        std::thread::spawn(move || lines.count());
        Self { process: ChildGuard(child), address: address.expect("the hub did not start") }
    }

    /// An empty `token` sends no `Authorization` header.
    pub fn new_uninitialized_client(
        &self,
        path: &str,
        token: &str,
        generation: ProtocolGeneration,
    ) -> HttpClient {
        let mut headers = BTreeMap::from([
            ("host".into(), self.address.clone()),
            ("accept".into(), "application/json, text/event-stream".into()),
        ]);
        headers.extend((!token.is_empty()).then(|| ("authorization".into(), format!("Bearer {token}"))));
        HttpClient {
            address: self.address.clone(),
            path: path.into(),
            headers,
            generation,
            capabilities: json!({}),
        }
    }

    pub fn connect_client(&self, path: &str, token: &str, generation: ProtocolGeneration) -> HttpClient {
        self.new_uninitialized_client(path, token, generation).initialize_session()
    }
}

#[derive(Clone)]
pub struct HttpClient {
    address: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub generation: ProtocolGeneration,
    pub capabilities: Value,
}

pub struct HttpResponse {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    stream: BufReader<TcpStream>,
    buffer: String,
}

impl HttpClient {
    pub fn with_header(mut self, header: &str, value: &str) -> Self {
        self.headers.insert(header.into(), value.into());
        self
    }

    pub fn initialize_session(self) -> Self {
        if self.generation == ProtocolGeneration::Modern {
            return self;
        }
        let response = self.post_request("initialize", build_initialize_params(&self.capabilities));
        assert_eq!(response.status, 200);
        let client = self
            .with_header("mcp-session-id", &response.headers["mcp-session-id"])
            .with_header("mcp-protocol-version", "2025-11-25");
        assert_eq!(
            client
                .send_raw_request("POST", r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#)
                .status,
            202
        );
        client
    }

    /// Returns `None` if the connection fails or the status is not 200.
    pub fn try_call_tool(&self, tool: &str, arguments: Value) -> Option<ReceivedMessage> {
        let response = self.try_post_request("tools/call", json!({"name": tool, "arguments": arguments}));
        response.filter(|response| response.status == 200)?.next()
    }

    pub fn post_request(&self, method: &str, params: Value) -> HttpResponse {
        self.try_post_request(method, params).expect("no response")
    }

    pub fn send_raw_request(&self, method: &str, body: &str) -> HttpResponse {
        self.try_send_raw_request(method, body).expect("no response")
    }

    /// The id is always 1. The client's own headers override those derived from the body.
    fn try_post_request(&self, method: &str, params: Value) -> Option<HttpResponse> {
        let mut client = self.clone();
        let name = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str());
        let derived_headers =
            [("mcp-protocol-version", Some("2026-07-28")), ("mcp-method", Some(method)), ("mcp-name", name)];
        for (header, value) in derived_headers {
            if let Some(value) = value
                && self.generation == ProtocolGeneration::Modern
            {
                client.headers.entry(header.into()).or_insert(value.into());
            }
        }
        client.try_send_raw_request(
            "POST",
            &self.generation.build_request(1.into(), method, params, &self.capabilities).to_string(),
        )
    }

    fn try_send_raw_request(&self, method: &str, body: &str) -> Option<HttpResponse> {
        let mut stream = TcpStream::connect(&self.address).ok()?;
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "{method} {} HTTP/1.1\r\n{headers}content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            self.path,
            body.len()
        );
        stream.write_all((head + body).as_bytes()).ok()?;
        let mut stream = BufReader::new(stream);
        let (status_line, headers) = h1::read_head(&mut stream)?;
        let buffer = h1::read_body(&mut stream, &headers)?;
        Some(HttpResponse { status: status_line[9..12].parse().unwrap(), headers, stream, buffer })
    }
}

impl HttpResponse {
    /// Skips any notifications and server requests that precede the response.
    pub fn read_response(mut self) -> ReceivedMessage {
        self.find(|message| message.json["method"].is_null()).expect("no reply")
    }
}

/// Yields the body, or each event of a chunked event stream.
impl Iterator for HttpResponse {
    type Item = ReceivedMessage;

    fn next(&mut self) -> Option<ReceivedMessage> {
        if !self.headers.contains_key("transfer-encoding") {
            return Some(std::mem::take(&mut self.buffer))
                .filter(|body| !body.is_empty())
                .map(ReceivedMessage::parse_message);
        }
        loop {
            while let Some(end) = self.buffer.find('\n') {
                if let Some(data) = self.buffer.drain(..=end).as_str().strip_prefix("data: ") {
                    return Some(ReceivedMessage::parse_message(data.trim_end().into()));
                }
            }
            let chunk_size =
                self.stream.by_ref().lines().next()?.expect("timed out reading the event stream");
            let mut chunk =
                vec![
                    0;
                    usize::from_str_radix(&chunk_size, 16).ok().filter(|chunk_size| *chunk_size > 0)? + 2
                ];
            self.stream.read_exact(&mut chunk).unwrap();
            self.buffer += str::from_utf8(&chunk[..chunk.len() - 2]).unwrap();
        }
    }
}

impl McpClient for HttpClient {
    fn send_request(&mut self, method: &str, params: Value) -> ReceivedMessage {
        self.post_request(method, params).read_response()
    }
}

/// Does not follow redirects.
pub fn send_get_request(url: &str) -> HttpResponse {
    let rest = url.strip_prefix("http://").unwrap();
    let (address, path) = rest.split_at(rest.find('/').unwrap());
    let headers = [("host".into(), address.into())].into();
    HttpClient {
        address: address.into(),
        path: path.into(),
        headers,
        generation: ProtocolGeneration::Modern,
        capabilities: Value::Null,
    }
    .send_raw_request("GET", "")
}
