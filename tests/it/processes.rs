//! Servers as child processes.

use rustix::process::Signal;

use crate::support::*;

/// Starts a server through a shell whose background worker ignores EOF and SIGTERM. Returns its pid.
fn start_sigterm_ignoring_worker(environment: &TestEnvironment) -> Value {
    let script = format!(
        "trap '' TERM; sleep 600 & echo $! > worker; {} {}; wait",
        get_fixture_path().display(),
        environment.write_spec("inner", &json!({})).display()
    );
    environment.write_config(&[("s", json!({"config": {"command": "sh", "args": ["-c", script]}}))], "");
    environment.run_command("call s__echo");
    serde_json::from_str(&std::fs::read_to_string(environment.resolve_path("worker")).unwrap()).unwrap()
}

#[test]
fn stop_kills_a_worker_that_ignores_sigterm() {
    let environment = TestEnvironment::new(&[], "");
    let worker_pid = start_sigterm_ignoring_worker(&environment);
    environment.run_command("stop");
    wait_until("the worker exits", || (!is_alive(&worker_pid)).then_some(()));
}

#[test]
fn next_hub_kills_the_orphans_of_a_killed_hub() {
    let environment = TestEnvironment::new(&[], "");
    start_sigterm_ignoring_worker(&environment);
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    agent.call_tool("s__echo", json!({})).expect_text();
    let worker_pid: Value =
        serde_json::from_str(&std::fs::read_to_string(environment.resolve_path("worker")).unwrap()).unwrap();
    let hub = environment.get_hub_pid();
    send_signal(&hub, Signal::KILL);
    wait_until("the hub exits", || (!is_alive(&hub)).then_some(()));
    assert!(is_alive(&worker_pid));
    environment.run_command("tools");
    wait_until("the worker exits", || (!is_alive(&worker_pid)).then_some(()));
}

#[test]
fn abandoned_http_sessions_expire_and_stop_their_instances() {
    let servers = [("s", json!({})), ("own", json!({"config": {"share": "none"}}))];
    let environment = TestEnvironment::new(&servers, "require_mcp_auth: false\nsession_timeout: 3s");
    let hub = environment.start_http_hub();
    (0..200).for_each(|_| {
        drop(
            hub.connect_client("/mcp", "", ProtocolGeneration::Legacy)
                .call_tool("s__echo", json!({}))
                .expect_text(),
        )
    });
    assert_eq!(environment.get_started_pids("s").len(), 1);
    let mut last_client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    let private_pid = last_client.call_tool("own__info", json!({})).expect_json()["pid"].clone();
    let last_used = std::time::Instant::now();
    wait_until("the sessions expire", || {
        (environment.run_json_command("status")["hub"]["http_sessions"] == 0).then_some(())
    });
    // Another replica might be using it, so a shared store keeps it longer. A request would renew it.
    wait_until("the stored session expires", || {
        (environment.store_url.is_none() || last_used.elapsed().as_secs() > 5).then_some(())
    });
    assert_eq!(last_client.post_request("ping", json!({})).status, 404);
    wait_until("its instance stops", || (!is_alive(&private_pid)).then_some(()));
}

#[test]
fn concurrent_first_calls_share_one_start() {
    for generation in PROTOCOL_GENERATIONS {
        let environment = TestEnvironment::new(&[], "");
        environment.write_config(
            &[("s", json!({"era": generation.build_spec()["era"], "start_gate": environment.resolve_path("gate")}))],
            "",
        );
        let mut agent = StdioClient::start_process(
            &mut environment.build_command("mcp serve"),
            ProtocolGeneration::Modern,
        );
        (0..20).for_each(|id| agent.start_call(id, "s__wait", json!({"say": id.to_string()})));
        wait_until("all are in flight", || {
            (environment.run_json_command("status")["hub"]["calls_in_flight"] == 20).then_some(())
        });
        environment.write_file("gate", "");
        (0..20).for_each(|id| assert_eq!(agent.wait_for_response(id).expect_text(), id.to_string()));
        assert_eq!(environment.get_started_pids("s").len(), 1);
    }
}

#[test]
fn crash_fails_pending_calls_and_restarts_with_backoff() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    agent.start_call(1, "s__wait", json!({"gate": environment.resolve_path("gate")}));
    environment.wait_for_received_messages("s", "tools/call", 1);
    for error in [
        agent.call_tool("s__crash", json!({"say": "disk failure"})).expect_error_text(),
        agent.wait_for_response(1).expect_error_text(),
    ] {
        ["server s exited", "status: 3", "last words: disk failure"]
            .iter()
            .for_each(|part| assert_contains(&error, part));
    }
    let restarted = agent.call_tool("s__info", json!({}));
    assert_eq!(restarted.expect_json()["count"], 1);
    assert_contains(restarted.expect_text_block(1), "state was reset");
    assert_eq!(agent.call_tool("s__info", json!({})).expect_result()["content"].as_array().unwrap().len(), 1);

    let backoff_error = wait_until("it backs off", || {
        Some(agent.call_tool("s__crash", json!({})).expect_error_text())
            .filter(|error| error.contains("tried again in"))
    });
    assert_contains(backoff_error, "status: 3");
    assert!(environment.get_started_pids("s").len() < 10);
}

#[test]
fn non_mcp_output_is_drained_into_a_bounded_log() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_eq!(agent.call_tool("s__junk", json!({})).expect_text(), "clean");
    let log = wait_until("all is logged", || {
        Some(environment.run_command("logs s -n 0")).filter(|log| log.contains("noise 39999"))
    });
    assert_contains(&log, "(not MCP) Listening on stdout…");
    assert!(log.len() < 2_200_000, "{}", log.len());
    let request_log = environment.read_request_log("s");
    assert!(!request_log.is_empty());
    assert!(
        request_log.iter().all(|entry| !entry["line"].to_string().contains("error")),
        "the hub replied to non-MCP output"
    );
}

#[test]
fn lists_healthy_servers_first_and_adds_the_others_when_they_start() {
    let environment = TestEnvironment::new(&[], "");
    let port = environment.start_http_fixture("probe", json!({})).1;
    let servers = [
        ("good", json!({"tools": ["a"]})),
        ("missing", json!({"config": {"command": "no-such-command"}})),
        ("closed", build_remote_spec(port, "/mcp")),
        ("slow", json!({"tools": ["b"], "start_gate": environment.resolve_path("gate")})),
    ];
    environment.write_config(&servers, "connect_timeout: 5s");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_eq!(agent.list_tool_names(), ["good__a"]);
    let servers = agent.call_tool("list_servers", json!({})).expect_json()["servers"].clone();
    assert_eq!(
        Vec::from_iter((0..4).map(|index| servers[index]["state"].as_str().unwrap())),
        ["failed", "running", "failed", "starting"]
    );
    assert_contains(
        agent.call_tool("missing__x", json!({})).expect_error_text(),
        "the command `no-such-command` was not found",
    );

    environment.write_file("gate", "");
    let _remote = environment.start_http_fixture("remote", json!({"tools": ["c"], "port": port}));
    while agent.list_tool_names() != ["closed__c", "good__a", "slow__b"] {
        agent.wait_for_method("notifications/tools/list_changed");
    }
}

#[test]
fn process_inherits_the_agent_environment_without_secrets() {
    let spec = json!({"config": {"env": {"KEY": "${MINE}", "ELSE": "${UNSET:-fallback}", "PLAIN": "$${X}"}}});
    let environment = TestEnvironment::new(
        &[("s", spec), ("all", json!({"config": {"inherit_env": true, "cwd": "../../specs"}}))],
        "require_mcp_auth: false",
    );
    let hub = HttpHub::start_process(environment.build_command("serve --listen 0").env("MINE", "the hub's"));
    let variables = [
        ("MINE", "the agent's"),
        ("ANTHROPIC_API_KEY", "model key"),
        ("DOCKER_HOST", "d"),
        ("DOCKER_PASSWORD", "p"),
        ("https_proxy", "x"),
    ];
    let mut agent = StdioClient::start_process(
        environment.build_command("mcp serve").envs(variables),
        ProtocolGeneration::Legacy,
    )
    .initialize_session();
    let info = agent.call_tool("s__info", json!({})).expect_json();
    let expected = json!({
        "KEY": "the agent's", "ELSE": "fallback", "PLAIN": "${X}", "DOCKER_HOST": "d", "https_proxy": "x", "HOME": environment.resolve_path(""), "PATH": "/usr/bin:/bin",
    });
    assert_eq!(
        (&info["env"], &info["cwd"]),
        (&expected, &json!(environment.resolve_path("").canonicalize().unwrap()))
    );
    let info = agent.call_tool("all__info", json!({})).expect_json();
    assert_eq!(
        (&info["env"]["ANTHROPIC_API_KEY"], &info["cwd"]),
        (&json!("model key"), &json!(environment.resolve_path("specs")))
    );

    let info = hub
        .connect_client("/mcp", "", ProtocolGeneration::Modern)
        .call_tool("s__info", json!({}))
        .expect_json();
    assert_eq!(info["env"]["KEY"], "the hub's");
    assert_eq!(std::fs::read_dir(info["cwd"].as_str().unwrap()).unwrap().count(), 0);
    assert_contains(
        environment
            .start_stdio_client("", ProtocolGeneration::Legacy)
            .call_tool("s__info", json!({}))
            .expect_error_text(),
        "${MINE} is not set",
    );
}

#[test]
fn process_sharing_follows_the_share_setting_in_both_generations() {
    let build_spec = |share| json!({"config": {"share": share}});
    let servers = [
        ("old", json!({})),
        ("new", ProtocolGeneration::Modern.build_spec()),
        ("agent", build_spec("agent")),
        ("all", build_spec("all")),
    ];
    let environment = TestEnvironment::new(&servers, "agents: {a: {}, b: {}}");
    let mut agents =
        Vec::from(["a", "a", "b"].map(|name| {
            environment.start_stdio_client(&format!("--agent {name}"), ProtocolGeneration::Legacy)
        }));
    agents.push(
        StdioClient::start_process(
            environment.build_command("mcp serve --agent a").current_dir(environment.resolve_path("specs")),
            ProtocolGeneration::Legacy,
        )
        .initialize_session(),
    );
    // For each agent, the first one that has the same process. Another directory is never shared.
    for (server, expected) in
        [("old", [0, 1, 2, 3]), ("new", [0, 1, 2, 3]), ("agent", [0, 0, 2, 3]), ("all", [0, 0, 0, 3])]
    {
        let pids: Vec<_> = agents
            .iter_mut()
            .map(|agent| agent.call_tool(&format!("{server}__info"), json!({})).expect_json()["pid"].clone())
            .collect();
        assert_eq!(
            Vec::from_iter(pids.iter().map(|pid| pids.iter().position(|other| other == pid).unwrap())),
            expected,
            "{server}"
        );
    }
}

#[test]
fn idle_instances_of_tokens_time_out_and_are_evicted() {
    let servers = [
        ("few", json!({"config": {"max_instances": 2}})),
        ("brief", json!({"config": {"idle_timeout": "100ms"}})),
    ];
    let environment = TestEnvironment::new(&servers, "");
    let hub = environment.start_http_hub();
    let mut stdio_client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let [attached_pid, _] = ["brief__info", "few__info"]
        .map(|tool| stdio_client.call_tool(tool, json!({})).expect_json()["pid"].clone());
    let [mut client_a, mut client_b] = ["a", "b"]
        .map(|name| hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern));
    let idle_pid = client_a.call_tool("brief__info", json!({})).expect_json()["pid"].clone();
    wait_until("the token's instance stops", || (!is_alive(&idle_pid)).then_some(()));
    assert!(is_alive(&attached_pid));

    client_a.call_tool("few__info", json!({})).expect_text();
    let gate = environment.resolve_path("gate");
    let busy_call =
        std::thread::spawn(move || client_b.call_tool("few__wait", json!({"gate": gate})).expect_text());
    environment.wait_for_received_messages("few", "tools/call", 3);
    assert_contains(client_a.call_tool("few__info", json!({})).expect_error_text(), "`share: agent`");
    environment.write_file("gate", "");
    busy_call.join().unwrap();
    assert_contains(client_a.call_tool("few__info", json!({})).expect_text_block(1), "state was reset");
}

#[test]
fn each_token_has_its_own_directory_until_it_is_revoked() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let hub = environment.start_http_hub();
    let [mut client_a, mut client_b] = ["a", "b"]
        .map(|name| hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern));
    let [info_a, info_b] =
        [&mut client_a, &mut client_b].map(|client| client.call_tool("s__info", json!({})).expect_json());
    assert_ne!(info_a["cwd"], info_b["cwd"]);
    client_a
        .call_tool(
            "call_tool",
            json!({"tool": "wait", "arguments": {"gate": environment.resolve_path("gate")}, "detach": true}),
        )
        .expect_json();
    environment.run_command("token revoke a");
    wait_until("its instance stops", || (!is_alive(&info_a["pid"])).then_some(()));
    assert!(is_alive(&info_b["pid"]));
    let has_directory = |info: &Value| std::fs::exists(info["cwd"].as_str().unwrap()).unwrap();
    wait_until("its empty directory is removed", || (!has_directory(&info_a)).then_some(()));
    assert!(has_directory(&info_b));
}

#[test]
fn reports_state_reset_after_a_config_change_or_hub_restart() {
    let servers = |value| {
        [("s", json!({"config": {"env": {"V": value, "KEY": "${file:../../key}"}}})), ("unused", json!({}))]
    };
    let environment = TestEnvironment::new(&servers("1"), "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_contains(
        agent.call_tool("s__info", json!({})).expect_error_text(),
        "${file:../../key} cannot be read",
    );
    environment.write_file("key", "secret\n");
    wait_until("the file is read", || {
        Some(agent.call_tool("s__info", json!({}))).filter(|reply| !reply.is_tool_error())
    });
    environment.write_config(&servers("2"), "");
    environment.run_command("status");
    assert_eq!(
        agent.call_tool("s__fail", json!({"code": -32602, "message": "invalid params"})).get_error_code(),
        -32602
    );
    let reply = agent.call_tool("s__info", json!({}));
    assert_eq!(reply.expect_json()["env"]["KEY"], "secret");
    assert_contains(reply.expect_text_block(1), "state was reset");
    environment.run_command("stop");
    assert!(!agent.call_tool("unused__echo", json!({})).raw.contains("state was reset"));
    assert_contains(agent.call_tool("s__info", json!({})).expect_text_block(1), "state was reset");
    assert_contains(
        agent.call_tool("s__fail", json!({"code": 1, "message": "bad key secret"})).expect_error_text(),
        "bad key ***",
    );
}

#[test]
fn server_disabled_during_its_start_is_stopped() {
    let environment = TestEnvironment::new(&[], "");
    environment.write_config(&[("s", json!({"start_gate": environment.resolve_path("gate")}))], "");
    let mut agent =
        StdioClient::start_process(&mut environment.build_command("mcp serve"), ProtocolGeneration::Modern);
    agent.start_call(1, "s__echo", json!({}));
    let pid = wait_until("it starts", || environment.get_started_pids("s").pop());
    environment.write_file(
        ".config/mcphub/mcphub.yaml",
        &environment.read_config().replace("{\"command", "{enabled: false, \"command"),
    );
    environment.run_command("status");
    environment.write_file("gate", "");
    assert_contains(agent.wait_for_response(1).expect_error_text(), "out of scope");
    wait_until("it stops", || (!is_alive(&pid)).then_some(()));
}
