//! The control socket between different versions of mcphub. The mocks send and expect the lines of release 0.1.0.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::support::ProtocolGeneration::Legacy;
use crate::support::*;

/// With `--db state`.
const SOCKET_PATH: &str = "state/run/hub.sock";
const CONFIG_PATH: &str = ".config/mcphub/mcphub.yaml";

/// One end of a connection to the control socket.
struct ControlConnection(BufReader<UnixStream>);

impl ControlConnection {
    fn new(stream: UnixStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    fn connect_to_hub(environment: &TestEnvironment) -> Self {
        Self::new(UnixStream::connect(environment.resolve_path(SOCKET_PATH)).unwrap())
    }

    fn write_message(&mut self, message: Value) {
        self.0.get_mut().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    fn read_message(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

/// Holds the store's lock and listens on the control socket, as a 0.1.0 hub does.
struct MockHub {
    listener: UnixListener,
    _store_lock: File,
}

impl MockHub {
    fn start_server(environment: &TestEnvironment) -> Self {
        let store_lock = File::open(environment.write_file("state/run/store.lock", "")).unwrap();
        store_lock.lock().unwrap();
        let listener = UnixListener::bind(environment.resolve_path(SOCKET_PATH)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, _store_lock: store_lock }
    }

    /// Returns the next connection that sends `Stop`, with the members that 0.1.0 requires.
    fn accept_stop_request(&self) -> ControlConnection {
        loop {
            let (stream, _) = wait_until("`mcphub stop` connects", || self.listener.accept().ok());
            let mut connection = ControlConnection::new(stream);
            let envelope = connection.read_message();
            assert!(envelope["version"].is_string() && envelope["config"].is_string(), "{envelope}");
            if envelope["wish"] != "Ping" {
                assert_eq!(envelope["wish"], "Stop");
                return connection;
            }
        }
    }
}

fn get_hub_status(environment: &TestEnvironment) -> Value {
    environment.run_json_command("status --db state")["hub"].take()
}

#[test]
fn stop_ends_released_hub_that_has_clients() {
    let environment = TestEnvironment::new(&[], "");
    let hub = MockHub::start_server(&environment);
    std::thread::scope(|scope| {
        let stop_command = scope.spawn(|| environment.run_json_command("stop --db state"));
        let mut connection = hub.accept_stop_request();
        connection.write_message(json!({"Done": {"value": null, "warning": null}}));
        drop((hub, connection));
        assert_eq!(stop_command.join().unwrap(), json!({"stopped": true}));
    });
}

#[test]
fn stop_waits_for_idle_released_hub_to_unlock_store() {
    let environment = TestEnvironment::new(&[], "");
    let hub = MockHub::start_server(&environment);
    std::thread::scope(|scope| {
        let stop_command = scope.spawn(|| environment.run_json_command("stop --db state"));
        // An idle hub answers any request of another version with `Retiring`, and closes the connection at once.
        hub.accept_stop_request().write_message(json!("Retiring"));
        // The command keeps retrying, although it gets no response, for as long as the store is locked.
        for _ in 0..3 {
            hub.accept_stop_request();
        }
        drop(hub);
        assert_eq!(stop_command.join().unwrap(), json!({"stopped": true}));
    });
}

#[test]
fn released_stdio_proxy_attaches_to_idle_hub() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "linger: 1h\nagents: {codex: {}}");
    // A proxy that has outlived an upgrade starts the new executable, and is then the hub's only client.
    environment.run_command("hub --detach --db state");
    let mut connection = ControlConnection::connect_to_hub(&environment);
    let home_directory = environment.resolve_path("");
    connection.write_message(json!({
        "version": "0.1.0",
        "config": environment.resolve_path(CONFIG_PATH),
        "wish": {"Attach": {
            "grant": {"agent": "codex", "profiles": [], "has_chosen_profile": false, "server": null},
            "context": {"dir": home_directory, "env": {"HOME": home_directory}},
            "called": ["s__echo"],
        }},
    }));
    assert_eq!(connection.read_message(), json!({"Done": {"value": null, "warning": null}}));

    let initialize_params = json!({"protocolVersion": "2025-06-18", "capabilities": {}});
    connection.write_message(
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize_params}),
    );
    assert_eq!(connection.read_message()["result"]["serverInfo"]["name"], "mcphub");
    let call_params = json!({"name": "s__wait", "arguments": {"say": "attached"}});
    connection
        .write_message(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call_params}));
    let response = wait_until("the call completes", || {
        Some(connection.read_message()).filter(|message| message["id"] == 2)
    });
    assert_eq!(response["result"]["content"][0]["text"], "attached");
    assert_eq!(get_hub_status(&environment)["attached"], json!(["codex"]));
    environment.run_command("stop --db state");
}

#[test]
fn hub_exits_once_idle_after_newer_version_connects() {
    let environment = TestEnvironment::new(&[], "linger: 1h");
    let agent = environment.start_stdio_client("--db state", Legacy);
    let hub_pid = get_hub_status(&environment)["pid"].take();
    let mut connection = ControlConnection::connect_to_hub(&environment);
    connection.write_message(json!({"version": "99.0.0", "config": "x", "wish": "new"}));
    assert_contains(connection.read_message()["Refused"].as_str().unwrap(), "this is 99.0.0");
    assert_eq!(get_hub_status(&environment)["pid"], hub_pid);
    drop(agent);
    wait_until("the hub exits", || (!is_alive(&hub_pid)).then_some(()));
}
