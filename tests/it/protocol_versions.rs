//! Clients and servers of both protocol generations, on every transport.

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;

use crate::support::*;

#[test]
fn every_client_and_server_combination_lists_and_calls_tools() {
    let environment = TestEnvironment::new(&[], "");
    let remotes = [
        ("json", ProtocolGeneration::Legacy, false),
        ("stream", ProtocolGeneration::Legacy, true),
        ("json2", ProtocolGeneration::Modern, false),
        ("stream2", ProtocolGeneration::Modern, true),
        ("sse", ProtocolGeneration::Legacy, true),
    ];
    let remotes = remotes.map(|(name, generation, streams)| {
        (
            name,
            environment.start_http_fixture(
                &format!("{name}-remote"),
                json!({"era": generation.build_spec()["era"], "streams": streams}),
            ),
        )
    });
    let mut servers = vec![
        ("old", ProtocolGeneration::Legacy.build_spec()),
        ("new", ProtocolGeneration::Modern.build_spec()),
    ];
    servers.extend(remotes.iter().map(|(name, (_, port))| {
        (*name, build_remote_spec(*port, if *name == "sse" { "/sse" } else { "/mcp" }))
    }));
    servers[6].1["config"]["transport"] = "sse".into();
    environment.write_config(&servers, "");
    let (hub, token) = (environment.start_http_hub(), environment.create_token("t"));

    for generation in PROTOCOL_GENERATIONS {
        let clients: [Box<dyn McpClient>; 2] = [
            Box::new(environment.start_stdio_client("", generation)),
            Box::new(hub.connect_client("/mcp", &token, generation)),
        ];
        for mut client in clients {
            let tools = client.list_tool_names();
            for (server, _) in &servers {
                assert!(tools.contains(&format!("{server}__echo")), "{server} for {generation:?}");
                let reply = client.call_tool(&format!("{server}__echo"), json!({"say": "é🦀"}));
                assert_eq!(
                    (&reply.expect_json()["name"], &reply.expect_json()["arguments"]),
                    (&json!("echo"), &json!({"say": "é🦀"}))
                );
                assert_eq!(
                    reply.expect_result().get("resultType").is_some(),
                    generation == ProtocolGeneration::Modern
                );
                assert_eq!(
                    reply.expect_json().get("_meta").is_some(),
                    ["new", "json2", "stream2"].contains(server)
                );
            }
            let list = client.send_request("tools/list", json!({})).expect_result().clone();
            assert_eq!(
                (list["cacheScope"] == "private", list["ttlMs"] == 0),
                (generation == ProtocolGeneration::Modern, generation == ProtocolGeneration::Modern)
            );
        }
    }
}

#[tokio::test]
async fn rust_sdk_client_lists_and_calls_tools() {
    let environment = TestEnvironment::new(&[("s", ProtocolGeneration::Modern.build_spec())], "");
    let client = ()
        .serve(
            TokioChildProcess::new(tokio::process::Command::from(environment.build_command("mcp serve")))
                .unwrap(),
        )
        .await
        .unwrap();
    assert!(client.list_all_tools().await.unwrap().iter().any(|tool| tool.name == "s__echo"));
    let result = client.call_tool(CallToolRequestParams::new("s__echo")).await.unwrap();
    assert_contains(&result.content[0].as_text().unwrap().text, r#""arguments":{}"#);
    client.cancel().await.unwrap();
}

#[test]
fn client_may_discover_twice_and_then_initialize() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Modern).initialize_session();
    assert_eq!(agent.handshake_result["supportedVersions"][0], "2026-07-28");
    agent.generation = ProtocolGeneration::Legacy;
    for (requested_version, expected_version) in
        [("2024-11-05", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("1999-01-01", "2025-11-25")]
    {
        let reply = agent.send_request("initialize", json!({"protocolVersion": requested_version, "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}));
        assert_eq!(reply.expect_result()["protocolVersion"], expected_version);
    }
    agent.call_tool("s__echo", json!({})).expect_text();
    let unsupported_reply = agent.send_request(
        "tools/list",
        json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}}),
    );
    assert_eq!(
        (unsupported_reply.get_error_code(), &unsupported_reply.json["error"]["data"]["requested"]),
        (&json!(-32022), &json!("2099-01-01"))
    );
}

#[test]
fn server_generation_is_probed_once_or_configured() {
    let servers = [
        ("silent", json!({"on_probe": "silence", "config": {"connect_timeout": "4s"}})),
        ("exits", json!({"on_probe": "exit"})),
        ("pinned", json!({"config": {"protocol": "legacy"}})),
        ("wrong", json!({"config": {"protocol": "modern"}})),
    ];
    let environment = TestEnvironment::new(&servers, "");
    for _ in 0..2 {
        let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        ["silent", "exits", "pinned"]
            .iter()
            .for_each(|server| drop(agent.call_tool(&format!("{server}__echo"), json!({})).expect_text()));
        assert_contains(
            agent.call_tool("wrong__echo", json!({})).expect_error_text(),
            "refused server/discover",
        );
        environment.run_command("stop");
    }
    let count_probes = |server| environment.get_received_messages(server, "server/discover").len();
    assert_eq!([count_probes("silent"), count_probes("exits"), count_probes("pinned")], [1, 1, 0]);
    assert!(environment.get_received_messages("wrong", "initialize").is_empty());
}

#[test]
fn server_certificate_is_verified() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) =
        environment.start_http_fixture("remote", json!({"certificate": environment.resolve_path("ca.pem")}));
    environment
        .write_config(&[("s", json!({"config": {"url": format!("https://localhost:{port}/mcp")}}))], "");
    assert_contains(
        environment
            .start_stdio_client("", ProtocolGeneration::Legacy)
            .call_tool("s__echo", json!({}))
            .expect_error_text(),
        "certificate",
    );
    let mut trusting_agent = StdioClient::start_process(
        environment.build_command("mcp serve").env("SSL_CERT_FILE", environment.resolve_path("ca.pem")),
        ProtocolGeneration::Legacy,
    )
    .initialize_session();
    trusting_agent.call_tool("s__echo", json!({})).expect_text();
}

#[test]
fn headers_are_recomputed_after_renaming() {
    let environment = TestEnvironment::new(&[], "");
    let schema =
        json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let (_server, port) = environment.start_http_fixture(
        "remote",
        json!({"era": "modern", "tools": [{"name": "查询", "inputSchema": schema}]}),
    );
    environment.write_config(&[("s", build_remote_spec(port, "/mcp"))], "require_mcp_auth: false");
    let hub = environment.start_http_hub();
    let name = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy).list_tool_names().remove(0);
    let mut modern_client = hub.connect_client("/mcp", "", ProtocolGeneration::Modern);
    assert_eq!(modern_client.call_tool(&name, json!({"region": "eu"})).get_error_code(), -32020);
    modern_client
        .with_header("mcp-param-region", "eu")
        .call_tool(&name, json!({"region": "eu"}))
        .expect_text();
    hub.connect_client("/mcp", "", ProtocolGeneration::Legacy)
        .call_tool("call_tool", json!({"tool": name, "arguments": {"region": "a\r\nb"}}))
        .expect_text();

    let calls = environment.get_received_messages("remote", "tools/call");
    let get_sent_headers = |call: &Value| {
        ["mcp-method", "mcp-name", "mcp-param-region"]
            .map(|header| call["headers"][header].as_str().unwrap().to_owned())
    };
    assert_eq!(
        calls.iter().map(get_sent_headers).collect::<Vec<_>>(),
        [
            ["tools/call", "=?base64?5p+l6K+i?=", "eu"],
            ["tools/call", "=?base64?5p+l6K+i?=", "=?base64?YQ0KYg==?="]
        ]
    );
}

#[test]
fn batches_are_accepted_only_in_2025_03_26() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let call = |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "s__wait", "arguments": {"say": id}}});
    let batch = json!([call("a"), {"jsonrpc": "2.0", "method": "notifications/initialized"}, call("b"), 7]);
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    agent.write_line(&batch);
    assert_eq!(agent.wait_for_response(Value::Null).get_error_code(), -32600);
    agent.send_request("initialize", json!({"protocolVersion": "2025-03-26", "capabilities": {}}));
    agent.write_line(&batch);
    let replies = agent.wait_for_message(Value::is_array).json;
    assert_eq!(
        json!([replies[0]["result"]["content"][0]["text"], replies[1]["id"], replies[2]["error"]["code"]]),
        json!(["a", "b", -32600])
    );
}

#[test]
fn invalid_message_fails_only_its_request() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {a: {tools: [s__echo]}}");
    let mut agent = environment.start_stdio_client("--agent a", ProtocolGeneration::Legacy);
    let call =
        |params: &str| format!(r#"{{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{params}}}"#);
    let deeply_nested_params =
        format!(r#"{{"name":"s__echo","arguments":{{"a":{}{}}}}}"#, "[".repeat(600), "]".repeat(600));
    let oversized_params = format!(r#"{{"name":"s__echo","arguments":{{"a":"{}"}}}}"#, "x".repeat(65 << 20));
    for (params, expected_error) in [
        (r#"{"name":"s__echo","name":"s__crash"}"#, "repeated"),
        (r#"{"name":"s__echo","NAME":"s__crash"}"#, "repeated"),
        (r#"{"name":"s__echo","n\u0061me":"s__crash"}"#, "repeated"),
        (r#"{"name":"s__echo",}"#, "invalid JSON"),
        (r#"{"name":"s__echo","arguments":[]}"#, "must be an object"),
        (r#"{"name":"nope"}"#, "unknown tool"),
        (&deeply_nested_params, "512 levels"),
        (&oversized_params, "64 MiB"),
    ] {
        agent.write_line(call(params));
        assert_contains(
            agent.wait_for_response(5).json["error"]["message"].as_str().unwrap(),
            expected_error,
        );
    }
    assert_eq!(agent.send_request("no/such", json!({})).get_error_code(), -32601);
    assert!(environment.get_received_messages("s", "tools/call").is_empty());
    agent.call_tool("s__echo", json!({})).expect_text();
}
