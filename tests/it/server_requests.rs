//! A server's requests (elicitation, sampling and roots) reach the client whose call caused them.

use crate::support::*;

const METHODS: [&str; 3] = ["elicitation/create", "sampling/createMessage", "roots/list"];

fn build_all_capabilities() -> Value {
    json!({"elicitation": {}, "sampling": {}, "roots": {}})
}

fn start_capable_client(
    environment: &TestEnvironment,
    flags: &str,
    generation: ProtocolGeneration,
) -> StdioClient {
    StdioClient::start_process(&mut environment.build_command(&format!("mcp serve {flags}")), generation)
        .with_capabilities(build_all_capabilities())
        .initialize_session()
}

/// The params of the retry that responds to the single input request in `interim`.
fn build_retry_params(params: &Value, interim: &ReceivedMessage, response: Value) -> Value {
    let key = interim.expect_result()["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let mut retry = params.clone();
    (retry["requestState"], retry["inputResponses"]) =
        (interim.expect_result()["requestState"].clone(), json!({key: response}));
    retry
}

#[test]
fn server_requests_reach_the_caller_in_every_generation_combination() {
    for (server, client) in PROTOCOL_GENERATIONS
        .into_iter()
        .flat_map(|server| PROTOCOL_GENERATIONS.map(|client| (server, client)))
    {
        let environment = TestEnvironment::new(&[("s", server.build_spec())], "");
        let (mut agent, mut other_agent) =
            (start_capable_client(&environment, "", client), start_capable_client(&environment, "", client));
        for method in METHODS {
            let direct_params = json!({"name": "s__ask", "arguments": {"method": method}});
            for params in [
                direct_params,
                json!({"name": "call_tool", "arguments": {"tool": "s__ask", "arguments": {"method": method}}}),
            ] {
                agent.start_request(1, "tools/call", params.clone());
                let reply = if client == ProtocolGeneration::Legacy {
                    let server_request = agent.wait_for_method(method);
                    assert_eq!(server_request["params"]["message"], "well?");
                    agent.write_line(
                        json!({"jsonrpc": "2.0", "id": server_request["id"], "result": {"said": "yes"}}),
                    );
                    agent.wait_for_response(1)
                } else {
                    let interim = agent.wait_for_response(1);
                    assert_contains(&interim.raw, method);
                    agent.send_request(
                        "tools/call",
                        build_retry_params(&params, &interim, json!({"said": "yes"})),
                    )
                };
                assert_eq!(
                    reply.expect_json()["result"],
                    json!({"said": "yes"}),
                    "{server:?} server, {client:?} client"
                );
            }
            assert!(other_agent.drain_messages(method).is_empty());
        }
        assert_eq!(environment.run_json_command("stats")["totals"]["calls"], 6);
    }
}

#[test]
fn request_state_is_bound_to_its_caller_and_a_suspended_call_resumes_once() {
    for server in PROTOCOL_GENERATIONS {
        let environment = TestEnvironment::new(&[("s", server.build_spec())], "agents: {a: {}, b: {}}");
        let (mut owner, mut other) = (
            start_capable_client(&environment, "--agent a", ProtocolGeneration::Modern),
            start_capable_client(&environment, "--agent b", ProtocolGeneration::Modern),
        );
        let params = json!({"name": "s__ask", "arguments": {"method": METHODS[0]}});
        let valid_retry =
            build_retry_params(&params, &owner.send_request("tools/call", params.clone()), json!({}));
        let modify_retry = |key: &str, value: &str| {
            let mut invalid_retry = valid_retry.clone();
            invalid_retry[key] = value.into();
            invalid_retry
        };
        assert_eq!(other.send_request("tools/call", valid_retry.clone()).get_error_code(), -32602);
        for invalid_retry in [modify_retry("name", "s__echo"), modify_retry("requestState", "asked 1")] {
            assert_eq!(owner.send_request("tools/call", invalid_retry).get_error_code(), -32602);
        }
        assert_eq!(environment.get_received_messages("s", "tools/call").len(), 1);
        owner.send_request("tools/call", valid_retry.clone()).expect_text();
        if server == ProtocolGeneration::Legacy {
            assert_eq!(owner.send_request("tools/call", valid_retry).get_error_code(), -32602);
            assert_eq!(environment.get_received_messages("s", "tools/call").len(), 1);
        }
    }
}

#[test]
fn input_rounds_are_limited_and_require_the_client_capability() {
    let environment = TestEnvironment::new(&[("s", ProtocolGeneration::Modern.build_spec())], "");
    let mut agent = start_capable_client(&environment, "", ProtocolGeneration::Legacy);
    agent.start_call("call", "s__ask", json!({"method": METHODS[0], "rounds": 1000}));
    let error = loop {
        let message = agent.wait_for_message(|message| !message["id"].is_null());
        if message.json["id"] == "call" {
            break message.expect_error_text();
        }
        agent.write_line(json!({"jsonrpc": "2.0", "id": message.json["id"], "result": {}}));
    };
    assert_contains(error, "limit of 16 rounds");
    assert_contains(
        environment
            .start_stdio_client("", ProtocolGeneration::Legacy)
            .call_tool("s__ask", json!({"method": METHODS[0]}))
            .expect_error_text(),
        "this client cannot be asked",
    );
}

#[test]
fn server_request_uses_the_http_stream_of_its_call() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) = environment.start_http_fixture("remote", json!({"streams": true}));
    environment.write_config(&[("far", build_remote_spec(port, "/mcp")), ("near", json!({}))], "");
    let hub = environment.start_http_hub();
    let mut client =
        hub.new_uninitialized_client("/mcp", &environment.create_token("t"), ProtocolGeneration::Legacy);
    client.capabilities = build_all_capabilities();
    let client = client.initialize_session();
    for tool in ["far__ask", "near__ask"] {
        let mut stream =
            client.post_request("tools/call", json!({"name": tool, "arguments": {"method": METHODS[1]}}));
        let response = json!({"jsonrpc": "2.0", "id": stream.next().unwrap().json["id"], "error": {"code": -1, "message": "no"}});
        assert_eq!(client.send_raw_request("POST", &response.to_string()).status, 202);
        assert_eq!(stream.read_response().expect_json()["error"], response["error"]);
    }
}

#[test]
fn caller_with_a_profile_supplies_no_roots_to_a_local_server() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "profiles: {p: {}}");
    let mut agent = start_capable_client(&environment, "--profile p", ProtocolGeneration::Legacy);
    assert_eq!(
        agent.call_tool("s__ask", json!({"method": "roots/list"})).expect_json()["result"],
        json!({"roots": []})
    );
    assert_eq!(
        environment.get_received_messages("s", "initialize")[0]["params"]["capabilities"],
        json!({"elicitation": {}, "sampling": {}})
    );
}

#[test]
fn detached_call_fails_a_server_request_without_waiting() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut agent = start_capable_client(&environment, "", ProtocolGeneration::Modern);
    let id = agent
        .call_tool("call_tool", json!({"tool": "ask", "arguments": {"method": METHODS[0]}, "detach": true}))
        .expect_json()["callId"]
        .clone();
    let outcome = wait_until("it ends", || {
        Some(agent.call_tool("poll_result", json!({"callId": id})).expect_json())
            .filter(|outcome| outcome["status"] != "pending")
    });
    assert!(outcome["error"].is_object() && agent.unread.is_empty());
}
