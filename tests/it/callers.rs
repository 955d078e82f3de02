//! Isolation between callers that share one instance.

use crate::support::*;

fn create_shared_server_environment() -> TestEnvironment {
    TestEnvironment::new(
        &[("s", json!({"config": {"share": "all"}}))],
        "require_mcp_auth: false\nresponse_budget: 0\nagents: {a: {}, b: {}}",
    )
}

#[test]
fn equal_request_ids_and_progress_tokens_do_not_collide() {
    let environment = create_shared_server_environment();
    let mut agents = [("a", json!(1)), ("b", json!(1)), ("b", json!("1"))].map(|(name, id)| {
        (environment.start_stdio_client(&format!("--agent {name}"), ProtocolGeneration::Legacy), id)
    });
    for (index, (agent, id)) in agents.iter_mut().enumerate() {
        let arguments = json!({"gate": environment.resolve_path("gate"), "say": index.to_string()});
        agent.start_request(
            id.clone(),
            "tools/call",
            json!({"name": "s__progress", "arguments": arguments, "_meta": {"progressToken": id}}),
        );
    }
    environment.wait_for_received_messages("s", "tools/call", 3);
    environment.write_file("gate", "");
    for (index, (agent, id)) in agents.iter_mut().enumerate() {
        assert_eq!(agent.wait_for_response(id.clone()).expect_text(), index.to_string());
        let progress: Vec<_> = agent
            .drain_messages("notifications/progress")
            .iter()
            .map(|notification| notification["params"].clone())
            .collect();
        assert_eq!(progress, [json!({"progressToken": id, "progress": 1, "message": index.to_string()})]);
    }
}

#[test]
fn one_session_may_reuse_an_id_in_flight() {
    let environment = create_shared_server_environment();
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    let mut slow_response = client.post_request("tools/call", json!({"name": "s__wait", "arguments": {"gate": environment.resolve_path("gate"), "say": "slow"}, "_meta": {"progressToken": 1}}));
    assert_eq!(slow_response.next().unwrap().json["method"], "notifications/progress");
    assert_eq!(client.call_tool("s__wait", json!({"say": "quick"})).expect_text(), "quick");
    environment.write_file("gate", "");
    assert_eq!(slow_response.read_response().expect_text(), "slow");
}

#[test]
fn cancellation_affects_only_its_call() {
    let environment = create_shared_server_environment();
    let (mut agent_a, mut agent_b) = (
        environment.start_stdio_client("--agent a", ProtocolGeneration::Legacy),
        environment.start_stdio_client("--agent b", ProtocolGeneration::Modern),
    );
    agent_a.start_call(101, "s__wait", json!({"gate": environment.resolve_path("gate"), "say": "a"}));
    agent_b.start_call(101, "s__wait", json!({"gate": environment.resolve_path("gate"), "say": "b"}));
    let calls = environment.wait_for_received_messages("s", "tools/call", 2);
    agent_a.send_notification("notifications/cancelled", json!({"requestId": 101}));
    let upstream_id = &calls.iter().find(|call| call["params"]["arguments"]["say"] == "a").unwrap()["id"];
    assert_eq!(
        &environment.wait_for_received_messages("s", "notifications/cancelled", 1)[0]["params"]["requestId"],
        upstream_id
    );
    environment.write_file("gate", "");
    assert_eq!(agent_b.wait_for_response(101).expect_text(), "b");
    agent_b.send_notification("notifications/cancelled", json!({"requestId": 101}));
    [&mut agent_a, &mut agent_b]
        .iter_mut()
        .for_each(|agent| drop(agent.call_tool("s__echo", json!({})).expect_text()));
    assert!(agent_a.unread.is_empty(), "{:?}", agent_a.unread);
    assert_eq!(environment.get_received_messages("s", "notifications/cancelled").len(), 1);
}

#[test]
fn disconnect_cancels_only_in_the_modern_generation() {
    let environment = create_shared_server_environment();
    let hub = environment.start_http_hub();
    for generation in PROTOCOL_GENERATIONS {
        let params = json!({"name": "s__wait", "arguments": {"gate": environment.resolve_path("gate"), "say": format!("{generation:?}")}, "_meta": {"progressToken": 1}});
        hub.connect_client("/mcp", "", generation).post_request("tools/call", params).next();
    }
    let cancelled = environment.wait_for_received_messages("s", "notifications/cancelled", 1);
    assert_eq!(
        cancelled[0]["params"]["requestId"],
        environment.get_received_messages("s", "tools/call")[1]["id"]
    );
    environment.write_file("gate", "");
    let totals = wait_until("both are counted", || {
        Some(environment.run_json_command("stats")["totals"].clone()).filter(|totals| totals["calls"] == 2)
    });
    assert_eq!(totals["cancelled"], 1);
}

#[test]
fn log_messages_reach_only_their_caller_at_its_level() {
    for server in PROTOCOL_GENERATIONS {
        let environment = TestEnvironment::new(&[("s", server.build_spec())], "");
        let drain_log_levels = |agent: &mut StdioClient| {
            Vec::from_iter(
                agent
                    .drain_messages("notifications/message")
                    .iter()
                    .map(|notification| notification["params"]["level"].clone()),
            )
        };
        let mut legacy_agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        legacy_agent.send_request("logging/setLevel", json!({"level": "warning"})).expect_result();
        legacy_agent.call_tool("s__log", json!({})).expect_text();
        assert_eq!(drain_log_levels(&mut legacy_agent), ["error"]);

        let mut modern_agent = environment.start_stdio_client("", ProtocolGeneration::Modern);
        modern_agent.call_tool("s__log", json!({})).expect_text();
        assert!(drain_log_levels(&mut modern_agent).is_empty());
        modern_agent
            .send_request(
                "tools/call",
                json!({"name": "s__log", "_meta": {"io.modelcontextprotocol/logLevel": "debug"}}),
            )
            .expect_text();
        assert_eq!(drain_log_levels(&mut modern_agent), ["debug", "error"]);
        assert!(drain_log_levels(&mut legacy_agent).is_empty());
    }
}

#[test]
fn unattributable_messages_of_a_shared_server_reach_no_client() {
    let environment = create_shared_server_environment();
    let start_elicitation_client = |name| {
        StdioClient::start_process(
            &mut environment.build_command(&format!("mcp serve --agent {name}")),
            ProtocolGeneration::Legacy,
        )
        .with_capabilities(json!({"elicitation": {}}))
        .initialize_session()
    };
    let (mut agent_a, mut agent_b) = (start_elicitation_client("a"), start_elicitation_client("b"));
    agent_b.start_call(1, "s__wait", json!({"gate": environment.resolve_path("gate")}));
    environment.wait_for_received_messages("s", "tools/call", 1);
    agent_a.call_tool("s__log", json!({"say": "private to a"})).expect_text();
    assert_eq!(
        agent_a.call_tool("s__ask", json!({"method": "elicitation/create"})).expect_json()["error"]["code"],
        -32601
    );
    environment.write_file("gate", "");
    agent_b.wait_for_response(1).expect_text();
    assert!(agent_b.drain_messages("notifications/message").is_empty() && agent_b.unread.is_empty());
    wait_until("it is logged", || environment.run_command("logs s").contains("private to a").then_some(()));
    let handshakes = environment.get_received_messages("s", "initialize");
    assert_eq!((handshakes.len(), &handshakes[0]["params"]["capabilities"]), (1, &json!({})));
}

#[test]
fn roots_request_during_start_gets_an_empty_list() {
    let environment = TestEnvironment::new(&[("s", json!({"waits_on_roots": true, "tools": ["a"]}))], "");
    assert_eq!(environment.start_stdio_client("", ProtocolGeneration::Modern).list_tool_names(), ["s__a"]);
    assert!(
        environment
            .read_request_log("s")
            .iter()
            .any(|entry| entry["roots"]["result"] == json!({"roots": []}))
    );
}

#[test]
fn client_that_stops_reading_blocks_no_other_client() {
    let environment = create_shared_server_environment();
    let (mut stalled_agent, mut other_agent) = (
        environment.start_stdio_client("--agent a", ProtocolGeneration::Legacy),
        environment.start_stdio_client("--agent b", ProtocolGeneration::Legacy),
    );
    (0..20).for_each(|id| stalled_agent.start_call(id, "s__big", json!({"bytes": 8 << 20})));
    wait_until("all are answered", || {
        (environment.run_json_command("stats")["totals"]["calls"] == 20).then_some(())
    });
    other_agent.call_tool("s__echo", json!({})).expect_text();
    let dropped = (0..20).map(|id| stalled_agent.wait_for_response(id)).filter(|reply| {
        reply.json["error"]["message"].as_str().is_some_and(|message| message.contains("128 MiB unread"))
    });
    assert!((1..4).contains(&dropped.count()));
    stalled_agent.call_tool("s__echo", json!({})).expect_text();
}
