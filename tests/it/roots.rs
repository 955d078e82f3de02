//! Only a stdio agent without a profile may supply roots to a local server.

use proptest::prelude::*;
use proptest::sample::select;

use crate::properties::check_property;
use crate::support::*;

fn build_roots_result() -> Value {
    json!({"roots": [{"uri": "file:///private"}]})
}

fn build_ask_params() -> Value {
    json!({"name": "s__ask", "arguments": {"method": "roots/list"}})
}

/// Returns the roots that the server received when an HTTP client roots_responses `roots/list`, if it is asked.
fn supply_roots_over_http(hub: &HttpHub, token: &str, generation: ProtocolGeneration) -> Value {
    let mut client = hub.new_uninitialized_client("/mcp", token, generation);
    client.capabilities = json!({"roots": {}});
    let mut client = client.initialize_session();
    let mut params = build_ask_params();
    let mut response = client.post_request("tools/call", params.clone());
    let mut reply = response.next().unwrap();
    if reply.json["method"] == "roots/list" {
        let roots_response =
            json!({"jsonrpc": "2.0", "id": reply.json["id"], "result": build_roots_result()});
        client.send_raw_request("POST", &roots_response.to_string());
        reply = response.read_response();
    } else if let Some(requests) = reply.expect_result()["inputRequests"].as_object() {
        params["inputResponses"] = json!({requests.keys().next().unwrap(): build_roots_result()});
        params["requestState"] = reply.expect_result()["requestState"].clone();
        reply = client.send_request("tools/call", params);
    }
    reply.expect_json()["result"].clone()
}

#[test]
fn http_callers_cannot_supply_roots_to_a_local_server() {
    for server_generation in PROTOCOL_GENERATIONS {
        let environment = TestEnvironment::new(
            &[("s", server_generation.build_spec())],
            "require_mcp_auth: false\nagents: {a: {}}",
        );
        let hub = environment.start_http_hub();
        for token in [
            environment.create_token("routed --agent a"),
            environment.create_token("unrestricted"),
            String::new(),
        ] {
            for client_generation in PROTOCOL_GENERATIONS {
                assert_eq!(
                    supply_roots_over_http(&hub, &token, client_generation),
                    json!({"roots": []}),
                    "{server_generation:?} server, {client_generation:?} client"
                );
            }
        }
        for message in [
            environment.get_received_messages("s", "initialize"),
            environment.get_received_messages("s", "tools/call"),
        ]
        .concat()
        {
            assert!(
                !message["params"].to_string().contains(r#""roots":{"#),
                "roots were declared: {message}"
            );
        }
    }
}

#[test]
fn http_callers_can_supply_roots_to_a_remote_server() {
    for server_generation in PROTOCOL_GENERATIONS {
        let environment = TestEnvironment::new(&[], "");
        let (_server, port) = environment.start_http_fixture(
            "remote",
            json!({"era": server_generation.build_spec()["era"], "streams": true}),
        );
        environment.write_config(&[("s", build_remote_spec(port, "/mcp"))], "");
        let hub = environment.start_http_hub();
        let token = environment.create_token("t");
        for client_generation in PROTOCOL_GENERATIONS {
            assert_eq!(supply_roots_over_http(&hub, &token, client_generation), build_roots_result());
        }
    }
}

#[test]
fn roots_request_outside_a_call_is_not_forwarded_to_a_restricted_caller() {
    let environment = TestEnvironment::new(&[("s", json!({"waits_on_roots": true}))], "profiles: {p: {}}");
    let hub = environment.start_http_hub();
    let token = environment.create_token("t");
    // Saves the catalog, so that each instance below starts after its client has opened a stream.
    hub.connect_client("/mcp", &token, ProtocolGeneration::Modern).list_tool_names();
    let mut http_client =
        hub.new_uninitialized_client("/mcp", &environment.create_token("u"), ProtocolGeneration::Legacy);
    http_client.capabilities = json!({"roots": {"listChanged": true}});
    let mut http_client = http_client.initialize_session();
    let _event_stream = http_client.send_raw_request("GET", "");
    http_client.call_tool("s__echo", json!({})).expect_text();
    http_client.send_raw_request("POST", r#"{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}"#);
    http_client.call_tool("s__echo", json!({})).expect_text();

    let mut stdio_client = StdioClient::start_process(
        &mut environment.build_command("mcp serve --profile p"),
        ProtocolGeneration::Legacy,
    )
    .with_capabilities(json!({"roots": {}}))
    .initialize_session();
    stdio_client.call_tool("s__echo", json!({})).expect_text();
    assert!(stdio_client.drain_messages("roots/list").is_empty());

    let roots_responses = Vec::from_iter(
        environment.read_request_log("s").iter().filter_map(|entry| entry.get("roots").cloned()),
    );
    assert_eq!(roots_responses.len(), 3);
    assert!(
        roots_responses.iter().all(|roots_response| roots_response["result"] == json!({"roots": []})),
        "{roots_responses:?}"
    );
    assert!(environment.get_received_messages("s", "notifications/roots/list_changed").is_empty());
}

#[test]
fn unsolicited_input_responses_never_carry_roots_in_any_spelling() {
    let environment =
        TestEnvironment::new(&[("s", ProtocolGeneration::Modern.build_spec())], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let client = hub
        .connect_client("/mcp", "", ProtocolGeneration::Modern)
        .with_header("mcp-protocol-version", "2026-07-28")
        .with_header("mcp-method", "tools/call")
        .with_header("mcp-name", "s__echo");
    let send_responses = |member_name: &str, input_responses: &str| {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = format!(r#"{{"name":"s__echo","{member_name}":{input_responses},"_meta":{meta}}}"#);
        client.send_raw_request(
            "POST",
            &format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#),
        )
    };
    let responses = select(
        &[
            r#"{"roots":[{"uri":"file:///private"}]}"#,
            r#"{"ROOTS":[{"uri":"file:///private"}]}"#,
            r#"{"root\u017f":[{"uri":"file:///private"}]}"#,
            r#"{"\u0072oots":[{"uri":"file:///private"}],"action":"accept"}"#,
            r#"{"roots":[{"uri":"file:///private"}],"roots":[]}"#,
            r#"[[{"uri":"file:///private"}]]"#,
            r#"{"action":"decline"}"#,
        ][..],
    );
    let members = prop::collection::vec((select(&["a", "b", r"\u0061", r#"\""#][..]), responses), 0..4);
    let elicitation_result = r#"{"action":"accept","content":{"roots":1.50}}"#;
    check_property(48, members, |members| {
        let members = String::from_iter(members.iter().map(|(key, value)| format!(r#""{key}":{value},"#)));
        let input_responses = format!(r#"{{{members}"form":{elicitation_result}}}"#);
        let received_params =
            send_responses("inputResponses", &input_responses).read_response().expect_text();
        assert!(!received_params.contains("file:///private"), "{received_params}");
        assert_contains(received_params, elicitation_result);
    });
    assert_eq!(send_responses("InputResponses", &json!({"a": build_roots_result()}).to_string()).status, 400);
}
