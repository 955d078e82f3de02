//! The HTTP client towards servers: HTTP/2, compression, size limits, and when a request is sent again.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use flate2::write::GzEncoder;
use h2::Reason;
use h2::server::SendResponse;
use mcphub::http_client::{HttpError, NetworkSettings, download_file, fetch_body};
use tokio::sync::{Barrier, Notify};
use tokio_rustls::TlsAcceptor;

use crate::support::*;

const MAX_STREAMS_PER_CONNECTION: u32 = 100;
const CONCURRENT_CALL_COUNT: usize = 150;

/// The reply of a 2026-07-28 server whose one tool, `echo`, returns `say` repeated `repeat` times.
fn build_reply(request: &Value) -> String {
    let arguments = &request["params"]["arguments"];
    let result = match request["method"].as_str().unwrap() {
        "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
        "tools/list" => json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}),
        _ => json!({"content": [{"type": "text", "text": "TEXT"}]}),
    };
    let text = arguments["say"]
        .as_str()
        .unwrap_or_default()
        .repeat(arguments["repeat"].as_u64().unwrap_or(1) as usize);
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string().replace("TEXT", &text)
}

fn connect_agent(environment: &TestEnvironment, mut server_config: Value) -> StdioClient {
    server_config["protocol"] = "modern".into();
    environment.write_config(&[("s", json!({"config": server_config}))], "");
    environment.start_stdio_client("", ProtocolGeneration::Legacy)
}

/// Starts an HTTP/1.1 server that compresses every response, and returns its URL. The arguments of a call
/// select the response's `media_type`, the size of a `padding` header, and whether to `truncate` the body.
fn start_gzip_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            std::thread::spawn(move || serve_gzip_connection(BufReader::new(stream)));
        }
    });
    url
}

fn serve_gzip_connection(mut stream: BufReader<std::net::TcpStream>) -> Option<()> {
    loop {
        let (_, headers) = h1::read_head(&mut stream)?;
        assert_contains(&headers["accept-encoding"], "gzip");
        let request: Value = serde_json::from_str(&h1::read_body(&mut stream, &headers)?).unwrap();
        let arguments = &request["params"]["arguments"];
        let media_type = arguments["media_type"].as_str().unwrap_or("application/json");
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        match media_type {
            "text/event-stream" => write!(encoder, "data: {}\n\n", build_reply(&request)).unwrap(),
            _ => write!(encoder, "{}", build_reply(&request)).unwrap(),
        }
        let mut body = encoder.finish().unwrap();
        if arguments["truncate"] == true {
            body.truncate(body.len() / 2);
        }
        let padding = "x".repeat(arguments["padding"].as_u64().unwrap_or(1) as usize);
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ncontent-encoding: gzip\r\n\
             content-length: {}\r\nx-padding: {padding}\r\n\r\n",
            body.len()
        );
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat()).ok()?;
    }
}

#[test]
fn decompresses_responses_and_limits_their_decompressed_size() {
    let environment = TestEnvironment::new(&[], "");
    let mut agent = connect_agent(&environment, json!({"url": start_gzip_server()}));
    for media_type in ["application/json", "text/event-stream"] {
        let reply = agent.call_tool("s__echo", json!({"media_type": media_type, "say": "é", "repeat": 3}));
        assert_eq!(reply.expect_text(), "ééé");
        let reply =
            agent.call_tool("s__echo", json!({"media_type": media_type, "say": "x", "repeat": 65 << 20}));
        assert_contains(reply.expect_error_text(), "limit of 64 MiB");
        let reply = agent.call_tool("s__echo", json!({"media_type": media_type, "truncate": true}));
        assert_contains(reply.expect_error_text(), "outcome of the call is unknown");
    }
}

#[test]
fn oversized_response_headers_fail_only_their_call() {
    let environment = TestEnvironment::new(&[], "");
    let mut agent = connect_agent(&environment, json!({"url": start_gzip_server()}));
    let reply = agent.call_tool("s__echo", json!({"padding": 1 << 20}));
    assert_contains(reply.expect_error_text(), "outcome of the call is unknown");
    assert_eq!(agent.call_tool("s__echo", json!({"padding": 200 << 10, "say": "ok"})).expect_text(), "ok");
}

#[test]
fn refused_connection_reports_that_the_call_was_not_sent() {
    let environment = TestEnvironment::new(&[], "");
    let (server, port) = environment.start_http_fixture("remote", ProtocolGeneration::Modern.build_spec());
    let mut agent = connect_agent(&environment, json!({"url": format!("http://127.0.0.1:{port}/mcp")}));
    agent.call_tool("s__echo", json!({})).expect_text();
    drop(server);
    // A call may first meet an idle connection whose close the hub has not seen yet.
    let error = wait_until("a call needs a new connection", || {
        Some(agent.call_tool("s__echo", json!({})).expect_error_text())
            .filter(|error| error.contains("cannot be reached"))
    });
    assert_contains(&error, "Connection refused");
    assert!(!error.contains("unknown"), "{error}");
}

#[tokio::test]
async fn only_a_download_follows_a_redirect_to_another_origin() {
    let environment = TestEnvironment::new(&[], "");
    let (_target, target_port) = environment.start_http_fixture("target", json!({}));
    let spec = json!({"moved_to": format!("http://127.0.0.1:{target_port}/file.json")});
    let (_source, source_port) = environment.start_http_fixture("source", spec);
    let (network, url) = (NetworkSettings::default(), format!("http://127.0.0.1:{source_port}/moved"));

    assert_eq!(download_file(&network, &url, 2).await.unwrap(), b"{}");
    assert!(matches!(download_file(&network, &url, 1).await, Err(HttpError::BodyTooLarge(1))));
    let result = fetch_body(&network, &url, 2).await;
    assert!(matches!(result, Err(HttpError::UnexpectedStatus(status)) if status == 307));
}

/// A TLS server that supports only HTTP/2. The argument `fault` of a call selects how it misbehaves.
struct Http2Server {
    /// The number of `tools/call` requests received, including the refused ones.
    call_count: AtomicUsize,
    all_calls_arrived: Barrier,
}

impl Http2Server {
    /// The server runs until the returned runtime is dropped.
    fn start_with_agent(environment: &TestEnvironment) -> (tokio::runtime::Runtime, Arc<Self>, StdioClient) {
        let certified_key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let certificate_path = environment.write_file("ca.pem", &certified_key.cert.pem());
        let key_path = environment.write_file("key.pem", &certified_key.signing_key.serialize_pem());
        let mut tls = mcphub::tls::build_server_config(&certificate_path, &key_path).unwrap();
        tls.alpn_protocols = vec![b"h2".into()];

        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://localhost:{}/mcp", listener.local_addr().unwrap().port());
        let server =
            Arc::new(Self { call_count: 0.into(), all_calls_arrived: Barrier::new(CONCURRENT_CALL_COUNT) });
        let (acceptor, accepting_server) = (TlsAcceptor::from(Arc::new(tls)), server.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(accepting_server.clone().serve_connection(acceptor.accept(stream)));
            }
        });
        (runtime, server, connect_agent(environment, json!({"url": url, "ca_file": certificate_path})))
    }

    async fn serve_connection(
        self: Arc<Self>,
        tls_handshake: tokio_rustls::Accept<tokio::net::TcpStream>,
    ) -> Option<()> {
        let stream = tls_handshake.await.ok()?;
        let handshake =
            h2::server::Builder::new().max_concurrent_streams(MAX_STREAMS_PER_CONNECTION).handshake(stream);
        let mut connection = handshake.await.ok()?;
        let shutdown_requested = Arc::new(Notify::new());
        loop {
            tokio::select! {
                accepted = connection.accept() => {
                    let (request, responder) = accepted?.ok()?;
                    tokio::spawn(self.clone().handle_request(request.into_body(), responder, shutdown_requested.clone()));
                }
                () = shutdown_requested.notified() => connection.abrupt_shutdown(Reason::NO_ERROR),
            }
        }
    }

    async fn handle_request(
        self: Arc<Self>,
        mut body: h2::RecvStream,
        mut responder: SendResponse<Bytes>,
        shutdown_requested: Arc<Notify>,
    ) {
        let mut bytes = Vec::new();
        while let Some(Ok(chunk)) = body.data().await {
            body.flow_control().release_capacity(chunk.len()).unwrap();
            bytes.extend(chunk);
        }
        let request: Value = serde_json::from_slice(&bytes).unwrap();
        let is_first_call = request["method"] == "tools/call" && self.call_count.fetch_add(1, SeqCst) == 0;
        match request["params"]["arguments"]["fault"].as_str() {
            Some("refuse_first") if is_first_call => return responder.send_reset(Reason::REFUSED_STREAM),
            Some("refuse") => return responder.send_reset(Reason::REFUSED_STREAM),
            Some("reset") => return responder.send_reset(Reason::INTERNAL_ERROR),
            Some("go_away") => {
                shutdown_requested.notify_one();
                return std::future::pending().await;
            }
            Some("wait_for_all") => _ = self.all_calls_arrived.wait().await,
            _ => {}
        }
        let response = http::Response::builder().header("content-type", "application/json").body(()).unwrap();
        responder
            .send_response(response, false)
            .unwrap()
            .send_data(build_reply(&request).into(), true)
            .unwrap();
    }
}

#[test]
fn http2_request_is_repeated_only_if_its_stream_was_refused() {
    let environment = TestEnvironment::new(&[], "");
    let (_runtime, server, mut agent) = Http2Server::start_with_agent(&environment);
    assert_eq!(agent.call_tool("s__echo", json!({"fault": "refuse_first", "say": "ok"})).expect_text(), "ok");
    assert_eq!(server.call_count.load(SeqCst), 2);

    for (fault, expected_request_count, is_outcome_unknown) in
        [("refuse", 3, false), ("reset", 1, true), ("go_away", 1, true)]
    {
        let previous_count = server.call_count.load(SeqCst);
        let error = agent.call_tool("s__echo", json!({"fault": fault})).expect_error_text();
        assert_eq!(error.contains("outcome of the call is unknown"), is_outcome_unknown, "{fault}: {error}");
        assert_eq!(server.call_count.load(SeqCst) - previous_count, expected_request_count, "{fault}");
    }
    assert_eq!(agent.call_tool("s__echo", json!({"say": "reconnected"})).expect_text(), "reconnected");
}

#[test]
fn http2_stream_limit_does_not_queue_calls() {
    let environment = TestEnvironment::new(&[], "");
    let (_runtime, server, mut agent) = Http2Server::start_with_agent(&environment);
    for id in 0..CONCURRENT_CALL_COUNT {
        agent.start_call(id, "s__echo", json!({"fault": "wait_for_all", "say": id.to_string()}));
    }
    for id in 0..CONCURRENT_CALL_COUNT {
        assert_eq!(agent.wait_for_response(id).expect_text(), id.to_string());
    }
    assert_eq!(server.call_count.load(SeqCst), CONCURRENT_CALL_COUNT);
}
