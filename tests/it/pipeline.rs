//! Subscriptions, suspended calls and tasks are admitted, bounded and recorded like any other call.

use crate::support::*;

fn count_recorded_calls(environment: &TestEnvironment) -> [Value; 2] {
    let totals = &environment.run_json_command("stats")["totals"];
    [totals["calls"].clone(), totals["refusals"].clone()]
}

#[test]
fn subscriptions_count_toward_the_callers_limits() {
    let config = "profiles: {few: {max_concurrent: 2}, slow: {rate_limit: 2/h}}";
    let environment = TestEnvironment::new(&[("s", json!({}))], config);
    let hub = environment.start_http_hub();
    for (profile, expected_error) in [("few", "too many subscriptions"), ("slow", "the rate limit of")] {
        let token = environment.create_token(&format!("{profile} --profile {profile}"));
        // Each subscription comes from another session of the same token.
        let mut clients = [(); 3].map(|()| hub.connect_client("/mcp", &token, ProtocolGeneration::Legacy));
        let params = json!({"uri": "note://s"});
        let responses =
            clients.each_mut().map(|client| client.send_request("resources/subscribe", params.clone()));
        assert_eq!([responses[0].expect_result(), responses[1].expect_result()], [&json!({}); 2]);
        assert_contains(&responses[2].raw, expected_error);
        if profile == "few" {
            clients[2].call_tool("s__wait", json!({})).expect_text();
            clients[0].send_request("resources/unsubscribe", params.clone()).expect_result();
            wait_until("the permit is released", || {
                clients[2].send_request("resources/subscribe", params.clone()).json.get("result").cloned()
            });
        }
    }
    assert_contains(environment.run_command("audit --denied"), "resources/subscribe");
}

/// Starts a call that the server interrupts with a request. Returns the params of the retry that answers it.
fn suspend_call(client: &mut impl McpClient) -> Value {
    let mut params = json!({"name": "s__ask", "arguments": {"method": "elicitation/create"}});
    let interim_result = client.send_request("tools/call", params.clone()).expect_result().clone();
    let key = interim_result["inputRequests"].as_object().unwrap().keys().next().unwrap();
    params["requestState"] = interim_result["requestState"].clone();
    params["inputResponses"] = json!({key: {"action": "accept"}});
    params
}

#[test]
fn suspended_call_keeps_its_permit_and_is_recorded_once() {
    let environment = TestEnvironment::new(&[("s", json!({"era": "legacy"}))], "");
    let (token, hub) = (environment.create_token("t --max-concurrent 1"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    client.capabilities = json!({"elicitation": {}});
    let retry_params = suspend_call(&mut client);

    assert_contains(client.call_tool("s__echo", json!({})).expect_error_text(), "too many calls at once");
    // The state of a suspended call lets no other call bypass the limit.
    let mut other_call = retry_params.clone();
    other_call["name"] = "s__echo".into();
    assert_eq!(client.send_request("tools/call", other_call).get_error_code(), -32602);

    assert_contains(client.send_request("tools/call", retry_params).expect_text(), "accept");
    assert_eq!(count_recorded_calls(&environment), [1, 1]);
    client.call_tool("s__echo", json!({})).expect_text();
}

#[test]
fn abandoned_suspended_call_ends_at_its_deadline_and_is_recorded() {
    let environment = TestEnvironment::new(&[("s", json!({"era": "legacy"}))], "call_timeout: 3s");
    let (token, hub) = (environment.create_token("t --max-concurrent 1"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    client.capabilities = json!({"elicitation": {}});
    let retry_params = suspend_call(&mut client);

    environment.wait_for_received_messages("s", "notifications/cancelled", 1);
    assert_eq!(client.send_request("tools/call", retry_params).get_error_code(), -32602);
    assert_eq!(count_recorded_calls(&environment), [1, 0]);
    client.call_tool("s__echo", json!({})).expect_text();
}

#[test]
fn lost_session_after_task_creation_does_not_repeat_the_tool() {
    let environment = TestEnvironment::new(&[], "");
    let tool =
        json!({"name": "slow", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}});
    let (_server, port) = environment
        .start_http_fixture("remote", json!({"tools": [tool], "not_found_method": "tasks/result"}));
    environment.write_config(&[("s", build_remote_spec(port, "/mcp"))], "");
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_contains(
        client.call_tool("s__slow", json!({})).expect_error_text(),
        "outcome of the call is unknown",
    );
    assert_eq!(environment.get_received_messages("remote", "tools/call").len(), 1);
}

#[test]
fn refusal_through_call_tool_is_recorded_once() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "profiles: {p: {tools: {deny: ['s:echo']}}}");
    let (token, hub) = (environment.create_token("t --profile p"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    client.call_tool("call_tool", json!({"tool": "s__echo"})).expect_error_text();
    let report = environment.run_json_command("stats --tools");
    assert_eq!(report["totals"]["refusals"], 1);
    assert!(!report.to_string().contains("\"call_tool\""), "{report}");
}

#[test]
fn out_of_scope_prompt_and_resource_are_audited_but_reported_as_unknown() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "profiles: {p: {tools: {deny: ['s:*']}}}");
    environment.run_command("tools");
    let (token, hub) = (environment.create_token("t --profile p"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    assert_contains(client.send_request("prompts/get", json!({"name": "s__greet"})).raw, "unknown prompt");
    for uri in ["note://s", "note://nowhere"] {
        assert_contains(client.send_request("resources/read", json!({"uri": uri})).raw, "Resource not found");
    }
    let audit_log = environment.run_command("audit --denied");
    assert_eq!(["prompts/get", "resources/read"].map(|method| audit_log.matches(method).count()), [1, 1]);
}

/// Above 128 identities, a session actor is stopped between uses and started again for each lease.
#[test]
fn first_calls_of_many_identities_all_succeed() {
    use mcphub::store::tokens::{TokenSettings, TokenStore};

    let environment = TestEnvironment::new(&[("s", json!({"config": {"share": "all"}}))], "");
    environment.run_command("tools");
    environment.run_command("stop");
    let paths = mcphub::config::Paths::resolve_paths(
        Some(&environment.resolve_path("unused")),
        Some(&environment.get_state_directory()),
    )
    .unwrap();
    let token_store = TokenStore::open_store(&environment.open_store(&paths)).unwrap();
    let create_token = |index: usize| {
        token_store
            .create_token(TokenSettings { name: index.to_string(), ..TokenSettings::default() })
            .unwrap()
            .token
    };
    let tokens: Vec<String> = (0..200).map(create_token).collect();
    drop(token_store);

    // On one thread, an actor never starts before the task that spawned it yields.
    let hub = HttpHub::start_process(
        environment.build_command("serve --listen 127.0.0.1:0").env("TOKIO_WORKER_THREADS", "1"),
    );
    for token in &tokens {
        hub.connect_client("/mcp", token, ProtocolGeneration::Legacy)
            .call_tool("s__echo", json!({}))
            .expect_text();
    }
}
