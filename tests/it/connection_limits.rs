//! The limits on HTTP and control socket connections, and on request bodies that stall.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use crate::support::*;

const DESCRIPTOR_LIMIT: usize = 128;
const INITIALIZE_BODY: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}"#;

/// A keep-alive connection on which the test controls every byte.
struct RawConnection(BufReader<TcpStream>);

impl RawConnection {
    fn open_connection(hub: &HttpHub) -> Self {
        let stream = TcpStream::connect(&hub.address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    fn write_text(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Writes the head of a request whose body is [`INITIALIZE_BODY`].
    fn write_head(&mut self, token: &str) {
        let length = INITIALIZE_BODY.len();
        self.write_text(&format!(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n"
        ));
    }

    /// Returns the status line followed by the body.
    fn read_response(&mut self) -> String {
        let (status_line, headers) =
            h1::read_head(&mut self.0).expect("the connection closed without a response");
        format!("{status_line} {}", h1::read_body(&mut self.0, &headers).unwrap())
    }

    fn send_initialize(&mut self, token: &str) -> String {
        self.write_head(token);
        self.write_text(INITIALIZE_BODY);
        self.read_response()
    }

    #[track_caller]
    fn assert_closed_by_hub(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }
}

fn start_hub_with_descriptor_limit(environment: &TestEnvironment) -> HttpHub {
    let hub_command = environment.build_command("serve --listen 127.0.0.1:0");
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(format!("ulimit -n {DESCRIPTOR_LIMIT} && exec \"$0\" \"$@\""));
    command.arg(hub_command.get_program()).args(hub_command.get_args());
    command.env_clear().envs(hub_command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    HttpHub::start_process(command.current_dir(environment.resolve_path("")))
}

fn open_authenticated_connections(hub: &HttpHub, token: &str, count: usize) -> Vec<RawConnection> {
    let open_connection = |_| {
        let mut connection = RawConnection::open_connection(hub);
        assert_contains(connection.send_initialize(token), "200 OK");
        connection
    };
    (0..count).map(open_connection).collect()
}

#[test]
fn idle_unauthenticated_connections_do_not_exclude_callers() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let token = environment.create_token("t");
    let hub = start_hub_with_descriptor_limit(&environment);
    let mut established = open_authenticated_connections(&hub, &token, 1);
    let mut idle_connections =
        Vec::from_iter((0..DESCRIPTOR_LIMIT).map(|_| RawConnection::open_connection(&hub)));

    // Starting the server also needs free descriptors.
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    assert_eq!(client.call_tool("s__echo", json!({})).expect_json()["name"], "echo");
    idle_connections[0].assert_closed_by_hub();
    assert_contains(established[0].send_initialize(&token), "200 OK");
}

#[test]
fn connection_limit_is_at_most_half_of_the_descriptor_limit() {
    let environment = TestEnvironment::new(&[], "max_connections: 1000");
    let token = environment.create_token("t");
    let hub = start_hub_with_descriptor_limit(&environment);
    let _connections = open_authenticated_connections(&hub, &token, DESCRIPTOR_LIMIT / 2);
    assert_contains(RawConnection::open_connection(&hub).send_initialize(&token), "the limit is 64");
}

#[test]
fn connection_over_the_limit_gets_503_until_one_closes() {
    let environment = TestEnvironment::new(&[], "max_connections: 3");
    let token = environment.create_token("t");
    let hub = environment.start_http_hub();
    let mut connections = open_authenticated_connections(&hub, &token, 3);

    let mut rejected = RawConnection::open_connection(&hub);
    let response = rejected.send_initialize(&token);
    assert_contains(&response, "503 Service Unavailable");
    assert_contains(&response, "the limit is 3 (`max_connections`");
    rejected.assert_closed_by_hub();
    for path in ["/readyz", "/metrics"] {
        let client = hub.new_uninitialized_client(path, &token, ProtocolGeneration::Legacy);
        assert_eq!(client.send_raw_request("GET", "").status, 200, "{path}");
    }
    assert_contains(connections[0].send_initialize(&token), "200 OK");

    connections.pop();
    wait_until("a new connection is accepted", || {
        RawConnection::open_connection(&hub).send_initialize(&token).contains("200 OK").then_some(())
    });
}

#[test]
fn one_token_cannot_hold_every_connection() {
    let environment = TestEnvironment::new(&[], "max_connections: 3");
    let [first_token, second_token] = ["first", "second"].map(|name| environment.create_token(name));
    let hub = environment.start_http_hub();
    let mut first_connections = open_authenticated_connections(&hub, &first_token, 3);
    let _second_connections = open_authenticated_connections(&hub, &second_token, 1);

    first_connections[0].assert_closed_by_hub();
    assert_contains(first_connections[1].send_initialize(&first_token), "200 OK");
    assert_contains(RawConnection::open_connection(&hub).send_initialize(&first_token), "503");
}

#[test]
fn attached_clients_are_limited_and_do_not_exclude_commands() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let _hub = start_hub_with_descriptor_limit(&environment);
    let attach_client = |_| environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let mut clients = Vec::from_iter((0..DESCRIPTOR_LIMIT / 8).map(attach_client));

    for command in ["tools", "mcp serve"] {
        let error = environment.run_failing_command(command);
        assert_contains(error, "too many clients are attached to the hub: the limit is 16");
    }
    assert_eq!(clients[0].call_tool("s__echo", json!({})).expect_json()["name"], "echo");

    clients.pop();
    wait_until("a new client is accepted", || {
        environment.try_run_command("tools").stdout.contains("s__echo").then_some(())
    });
}

#[test]
fn status_and_stop_work_at_both_control_socket_limits() {
    let environment = TestEnvironment::new(&[], "");
    let hub = start_hub_with_descriptor_limit(&environment);
    let attach_client = |_| environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let _clients = Vec::from_iter((0..DESCRIPTOR_LIMIT / 8).map(attach_client));
    let paths = mcphub::config::Paths::resolve_paths(
        Some(&environment.resolve_path(".config/mcphub/mcphub.yaml")),
        Some(&environment.get_state_directory()),
    );
    let socket_path = paths.unwrap().get_socket_path();
    let open_idle_connections =
        |count| Vec::from_iter((0..count).map(|_| UnixStream::connect(&socket_path).unwrap()));

    let idle_connections = open_idle_connections(DESCRIPTOR_LIMIT);
    assert_eq!(environment.get_hub_pid(), hub.get_process_id());
    idle_connections[0].set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    assert_contains(std::io::read_to_string(&idle_connections[0]).unwrap(), "too many connections");

    let _idle_connections = open_idle_connections(DESCRIPTOR_LIMIT / 16);
    environment.run_command("stop");
    assert_ne!(environment.get_hub_pid(), hub.get_process_id());
}

#[test]
fn body_is_dropped_after_30_seconds_without_data() {
    let environment = TestEnvironment::new(&[], "");
    let token = environment.create_token("t");
    let hub = environment.start_http_hub();
    let [mut slow, mut stalled] = [(); 2].map(|()| {
        let mut connection = RawConnection::open_connection(&hub);
        connection.write_head(&token);
        connection.write_text(&INITIALIZE_BODY[..10]);
        connection
    });

    stalled.0.get_ref().set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    assert_eq!(stalled.0.fill_buf().unwrap_err().kind(), ErrorKind::WouldBlock, "dropped too early");
    slow.write_text(&INITIALIZE_BODY[10..20]);

    stalled.0.get_ref().set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let response = stalled.read_response();
    assert_contains(&response, "408 Request Timeout");
    assert_contains(&response, "no data arrived for 30 seconds");
    stalled.assert_closed_by_hub();

    // This body took longer than 30 seconds in total.
    slow.write_text(&INITIALIZE_BODY[20..]);
    assert_contains(slow.read_response(), "200 OK");
}
