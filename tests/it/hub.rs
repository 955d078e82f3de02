//! The hub's lifecycle: starting on demand, sharing, reloading and stopping.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::ProtocolGeneration::{Legacy, Modern};
use crate::support::*;

fn wait_until_no_client_is_attached(environment: &TestEnvironment) {
    wait_until("no client is attached", || {
        (environment.run_json_command("status")["hub"]["attached"] == json!([])).then_some(())
    });
}

#[test]
fn concurrent_clients_share_one_hub_that_survives_their_termination() {
    let environment =
        TestEnvironment::new(&[("s", json!({"era": "modern", "config": {"share": "all"}}))], "");
    let uninitialized_agents: Vec<_> = (0..8)
        .map(|_| StdioClient::start_process(environment.build_command("mcp serve").process_group(0), Legacy))
        .collect();
    let mut agents: Vec<_> = uninitialized_agents.into_iter().map(StdioClient::initialize_session).collect();
    let status = environment.run_json_command("status");
    assert_eq!(status["hub"]["attached"].as_array().unwrap().len(), 8);
    assert_eq!(environment.run_command("logs").matches("is running as process").count(), 1);

    while let Some(killed_agent) = agents.pop() {
        let release_file = environment.resolve_path(&format!("gate{}", agents.len()));
        for agent in &mut agents {
            agent.start_call(1, "s__wait", json!({"gate": release_file, "say": "alive"}));
        }
        kill_process_group(Pid::from_child(&killed_agent.process.0), Signal::KILL).unwrap();
        drop(killed_agent);
        std::fs::write(release_file, "").unwrap();
        for agent in &mut agents {
            assert_eq!(agent.wait_for_response(1).expect_text(), "alive");
        }
    }
    assert_eq!(environment.get_hub_pid(), status["hub"]["pid"]);
    assert_eq!(environment.get_started_pids("s").len(), 1);
}

#[test]
fn stdio_client_reconnects_after_hub_is_killed() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut agent = environment.start_stdio_client("", Legacy);
    agent.list_tool_names();
    agent.start_call(1, "s__wait", json!({"gate": environment.resolve_path("gate")}));
    environment.wait_for_received_messages("s", "tools/call", 1);
    let first_pid = environment.get_hub_pid();
    send_signal(&first_pid, Signal::KILL);
    assert_contains(agent.wait_for_response(1).expect_error_text(), "outcome is unknown");

    environment.write_config(&[("s", json!({})), ("added", json!({}))], "");
    agent.call_tool("s__echo", json!({})).expect_text();
    agent.wait_for_method("notifications/tools/list_changed");
    let status = environment.run_json_command("status");
    assert_ne!(status["hub"]["pid"], first_pid);
    assert_eq!(status["hub"]["attached"], json!(["tester"]), "the handshake was replayed");
    let response_count = agent.unread.iter().filter(|message| !message.json["id"].is_null()).count();
    assert_eq!(response_count, 0, "the response to the replayed handshake must not reach the client");
}

#[test]
fn idle_hub_exits_after_detached_call_completes() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "linger: 100ms");
    let mut agent = environment.start_stdio_client("", Legacy);
    let detached_call = json!({"tool": "s__wait", "detach": true, "arguments": {"gate": environment.resolve_path("gate"), "say": "done"}});
    let call_id = agent.call_tool("call_tool", detached_call).expect_json()["callId"].clone();
    let hub_pid = environment.get_hub_pid();
    drop(agent);
    wait_until_no_client_is_attached(&environment);
    assert_contains(environment.run_failing_command("serve --listen 0"), "1 detached call");
    environment.write_file("gate", "");
    wait_until("the hub exits", || (!is_alive(&hub_pid)).then_some(()));
    assert!(!is_alive(&environment.get_started_pids("s")[0]));
    assert_eq!(
        environment
            .start_stdio_client("", Legacy)
            .call_tool("poll_result", json!({"callId": call_id}))
            .expect_text(),
        "done"
    );
}

#[test]
fn serve_replaces_only_an_idle_hub() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {codex: {}}");
    let agent = environment.start_stdio_client("--agent codex", Legacy);
    assert_contains(
        environment.run_failing_command("up --listen 0"),
        "attached: codex; `mcphub stop` ends it",
    );
    drop(agent);
    wait_until_no_client_is_attached(&environment);
    let hub = environment.start_http_hub();
    assert_eq!(environment.get_hub_pid(), hub.process.0.id());
    assert_contains(environment.run_failing_command("serve --listen 0"), &hub.address);
    environment.run_command("stop");
    assert!(environment.get_hub_pid().is_null());
}

#[test]
fn sigterm_drains_calls_flushes_stats_and_stops_servers() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let mut hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", "", Legacy);
    let release_file = environment.resolve_path("gate");
    let call_thread = std::thread::spawn(move || {
        client.call_tool("s__wait", json!({"gate": release_file, "say": "finished"})).expect_text()
    });
    environment.wait_for_received_messages("s", "tools/call", 1);
    send_signal(&hub.process.0.id().into(), Signal::TERM);
    let probe_client = hub.new_uninitialized_client("/readyz", "", Legacy);
    wait_until("/readyz returns 503", || {
        (probe_client.send_raw_request("GET", "").status == 503).then_some(())
    });
    environment.write_file("gate", "");
    assert_eq!(call_thread.join().unwrap(), "finished");
    assert!(hub.process.0.wait().unwrap().success());
    assert!(!is_alive(&environment.get_started_pids("s")[0]));
    assert_eq!(environment.run_json_command("stats")["totals"]["calls"], 1);
}

#[test]
fn config_edit_applies_without_restart() {
    let unchanged_server = ("kept", json!({"tools": ["info"]}));
    let build_changed_server = |value| ("changed", json!({"config": {"env": {"V": value}}}));
    let agents = "agents: {wide: {}, narrow: {servers: [kept]}}";
    let environment = TestEnvironment::new(&[unchanged_server.clone(), build_changed_server("1")], agents);
    let mut unrestricted_client = environment.start_stdio_client("--agent wide", Modern);
    let mut restricted_client = environment.start_stdio_client("--agent narrow", Legacy);
    restricted_client.list_tool_names();
    unrestricted_client.subscribe_to_notifications(json!({"toolsListChanged": true}));
    let [kept_pid, old_pid] = ["kept__info", "changed__info"]
        .map(|tool| unrestricted_client.call_tool(tool, json!({})).expect_json()["pid"].clone());
    unrestricted_client.start_call(
        1,
        "changed__wait",
        json!({"gate": environment.resolve_path("gate"), "say": "finished"}),
    );
    environment.wait_for_received_messages("changed", "tools/call", 2);

    environment.write_config(
        &[unchanged_server, build_changed_server("2"), ("added", json!({"tools": ["x"]}))],
        agents,
    );
    let notification = unrestricted_client.wait_for_method("notifications/tools/list_changed");
    assert_eq!(notification["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], "listening");
    assert!(unrestricted_client.list_tool_names().contains(&"added__x".into()));
    assert_eq!(unrestricted_client.call_tool("changed__info", json!({})).expect_json()["env"]["V"], "2");
    assert_eq!(unrestricted_client.call_tool("kept__info", json!({})).expect_json()["pid"], kept_pid);
    environment.write_file("gate", "");
    assert_eq!(unrestricted_client.wait_for_response(1).expect_text(), "finished");
    wait_until("the old instance stops", || (!is_alive(&old_pid)).then_some(()));
    assert!(restricted_client.drain_messages("notifications/tools/list_changed").is_empty());

    environment.write_file(
        ".config/mcphub/mcphub.yaml",
        &environment.read_config().replace("{servers:", "{server:"),
    );
    wait_until("the edit is refused", || {
        environment.run_command("logs").contains("old one stays in force").then_some(())
    });
    assert_contains(
        environment.try_run_command("status").stderr,
        "mcphub.yaml:5: unknown key `server`; did you mean `servers`?",
    );
    assert_eq!(restricted_client.list_tool_names(), ["kept__info"]);
    assert_eq!(environment.start_stdio_client("--agent narrow", Legacy).list_tool_names(), ["kept__info"]);
}

#[test]
fn state_directory_with_long_path_is_private_and_bound_to_one_config() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let state_directory = environment.resolve_path(&"deep/".repeat(30));
    let mut agent = environment.start_stdio_client(&format!("--db {}", state_directory.display()), Legacy);
    agent.call_tool("s__echo", json!({})).expect_text();
    for directory in ["run", "store", "logs"] {
        assert_eq!(state_directory.join(directory).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
    let other_config = environment.write_file("other.yaml", "version: 1");
    assert_contains(
        environment.run_failing_command(&format!(
            "tools --db {} --config {}",
            state_directory.display(),
            other_config.display()
        )),
        "runs another config",
    );
    environment.run_command(&format!("stop --db {}", state_directory.display()));
}

#[test]
fn stdio_proxy_answers_pending_requests_after_stdin_closes() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut agent = StdioClient::start_process(&mut environment.build_command("mcp serve"), Modern);
    agent.start_call(1, "s__wait", json!({"say": "answered"}));
    agent.write_line(json!([{"jsonrpc": "2.0", "id": 2, "method": "ping"}]));
    drop(agent.process.0.stdin.take());
    assert_eq!(agent.wait_for_response(Value::Null).get_error_code(), -32600);
    assert_eq!(agent.wait_for_response(1).expect_text(), "answered");
    assert!(wait_until("the stdio proxy exits", || agent.process.0.try_wait().unwrap()).success());
}

#[test]
fn concurrent_commands_serialize_store_access() {
    let environment = &TestEnvironment::new(&[], "");
    std::thread::scope(|scope| {
        for index in 0..8 {
            scope.spawn(move || environment.create_token(&format!("t{index}")));
        }
    });
    assert_eq!(environment.run_json_command("token list")["tokens"].as_array().unwrap().len(), 8);
}
