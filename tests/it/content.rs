//! Resources, prompts, completion, instructions and tasks.

use crate::support::*;

fn create_environment() -> TestEnvironment {
    let servers = [
        ("a", json!({"instructions": "Use a well."})),
        ("b", json!({"era": "modern", "instructions": "Use b well.\nNever call crash."})),
    ];
    TestEnvironment::new(&servers, "agents: {only_b: {servers: [b]}, by_tool: {tools: [b__echo]}}")
}

fn read_resource(client: &mut impl McpClient, uri: &str) -> String {
    let contents =
        client.send_request("resources/read", json!({"uri": uri})).expect_result()["contents"][0].clone();
    assert_eq!(contents["uri"], uri);
    contents["text"].as_str().unwrap().into()
}

#[test]
fn merges_content_of_two_servers_and_routes_requests_to_each() {
    let environment = create_environment();
    environment.run_command("doctor --probe");
    for generation in PROTOCOL_GENERATIONS {
        let mut client = environment.start_stdio_client("", generation);
        assert_eq!(
            client.handshake_result["instructions"],
            "# a\nUse a well.\n\n# b\nUse b well.\nNever call crash."
        );
        assert_eq!(client.list_field_values("prompts/list", "prompts", "name"), ["a__greet", "b__greet"]);
        assert_eq!(
            client.send_request("prompts/get", json!({"name": "b__greet"})).expect_result()["messages"][0]["content"]
                ["text"],
            "b \"greet\""
        );
        assert_eq!(
            client.list_field_values("resources/list", "resources", "uri"),
            ["note://shared", "note://a", "mcphub://b/note://shared", "note://b"]
        );
        assert_eq!(
            client.list_field_values("resources/templates/list", "resourceTemplates", "uriTemplate"),
            ["a://items/{id}", "b://items/{id}"]
        );
        for (uri, text) in [
            ("note://shared", "a \"note://shared\""),
            ("mcphub://b/note://shared", "b \"note://shared\""),
            ("b://items/7", "b \"b://items/7\""),
        ] {
            assert_eq!(read_resource(&mut client, uri), text);
        }
        for (reference, values) in [
            (json!({"type": "ref/prompt", "name": "a__greet"}), ["a", "greet"]),
            (json!({"type": "ref/resource", "uri": "b://items/{id}"}), ["b", "b://items/{id}"]),
        ] {
            assert_eq!(
                client.send_request("completion/complete", json!({"ref": reference})).expect_result()["completion"]
                    ["values"],
                json!(values)
            );
        }
        let cache_scope =
            client.send_request("resources/read", json!({"uri": "note://b"})).expect_result()["cacheScope"]
                .clone();
        assert_eq!(
            cache_scope,
            if generation == ProtocolGeneration::Modern { json!("private") } else { Value::Null }
        );
        assert_eq!(
            client.send_request("resources/read", json!({"uri": "nowhere://x"})).get_error_code(),
            if generation == ProtocolGeneration::Modern { -32602 } else { -32002 }
        );
    }
}

#[test]
fn resource_links_in_results_can_be_read() {
    let environment = create_environment();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    client.list_tool_names();
    let links = ["report://fresh", "note://shared"]
        .map(|uri| json!({"type": "resource_link", "uri": uri, "name": "n"}));
    let reply = client.call_tool("b__raw", json!({"result": json!({"content": links}).to_string()}));
    let uris =
        [0, 1].map(|index| reply.expect_result()["content"][index]["uri"].as_str().unwrap().to_owned());
    assert_eq!(uris[0], "report://fresh");
    assert_eq!(
        uris.map(|uri| read_resource(&mut client, &uri)),
        ["b \"report://fresh\"", "b \"note://shared\""]
    );
}

#[test]
fn agent_scope_limits_resources_prompts_and_instructions() {
    let environment = create_environment();
    environment.run_command("doctor --probe");
    let mut only_b = environment.start_stdio_client("--agent only_b", ProtocolGeneration::Legacy);
    assert_eq!(only_b.list_field_values("resources/list", "resources", "uri"), ["note://shared", "note://b"]);
    assert_eq!(
        only_b.send_request("resources/read", json!({"uri": "mcphub://a/note://a"})).get_error_code(),
        -32002
    );
    assert_eq!(only_b.send_request("prompts/get", json!({"name": "a__greet"})).get_error_code(), -32602);

    let mut by_tool = environment.start_stdio_client("--agent by_tool", ProtocolGeneration::Legacy);
    assert_eq!(by_tool.handshake_result["instructions"], "# b\nUse b well.\n");
    assert!(
        by_tool.list_field_values("resources/list", "resources", "uri").is_empty()
            && by_tool.list_field_values("prompts/list", "prompts", "name").is_empty()
    );
    for method in ["resources/read", "resources/subscribe", "prompts/get"] {
        assert!(
            by_tool
                .send_request(method, json!({"uri": "note://b", "name": "b__greet"}))
                .get_error_code()
                .is_number()
        );
        assert!(
            environment.get_received_messages("a", method).is_empty()
                && environment.get_received_messages("b", method).is_empty()
        );
    }
}

#[test]
fn subscriptions_work_for_every_pair_of_protocol_generations() {
    let environment = create_environment();
    for (generation, server) in
        PROTOCOL_GENERATIONS.into_iter().flat_map(|generation| [(generation, "a"), (generation, "b")])
    {
        let mut client = environment.start_stdio_client("", generation);
        let mut other_client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        let uri = format!("note://{server}");
        client.subscribe_to_notifications(
            json!({"resourcesListChanged": true, "resourceSubscriptions": [uri]}),
        );
        if generation == ProtocolGeneration::Legacy {
            client.send_request("resources/subscribe", json!({"uri": uri})).expect_result();
        }
        for uri in ["note://other", &uri] {
            client
                .call_tool(
                    &format!("{server}__announce"),
                    json!({"method": "notifications/resources/updated", "uri": uri}),
                )
                .expect_text();
        }
        assert_eq!(client.wait_for_method("notifications/resources/updated")["params"]["uri"], uri);
        assert!(other_client.drain_messages("notifications/resources/updated").is_empty());
        client
            .call_tool(
                &format!("{server}__announce"),
                json!({"method": "notifications/resources/list_changed"}),
            )
            .expect_text();
        client.wait_for_method("notifications/resources/list_changed");
        if (generation, server) == (ProtocolGeneration::Legacy, "a") {
            client.send_request("resources/unsubscribe", json!({"uri": uri})).expect_result();
            environment.wait_for_received_messages("a", "resources/unsubscribe", 1);
        }
    }
}

#[test]
fn task_is_accessible_only_to_its_owner() {
    let environment = create_environment();
    let hub = environment.start_http_hub();
    let [mut owner, mut other] = ["owner", "other"]
        .map(|name| hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern));
    let id = json!({"taskId": owner.call_tool("b__task", json!({})).expect_result()["taskId"]});
    assert!(owner.send_request("server/discover", json!({})).expect_result()["capabilities"]["extensions"]["io.modelcontextprotocol/tasks"].is_object());
    let status = owner.send_request("tasks/get", id.clone()).expect_result().clone();
    assert_eq!(
        (&status["taskId"], &status["result"]["content"][0]["text"]),
        (&id["taskId"], &json!("task-1"))
    );
    assert_eq!(other.send_request("tasks/cancel", id.clone()).get_error_code(), -32602);
    assert_eq!(owner.send_request("tasks/cancel", json!({"taskId": "task-1"})).get_error_code(), -32602);
    assert!(environment.get_received_messages("b", "tasks/cancel").is_empty());
    owner.send_request("tasks/cancel", id).expect_result();
}

#[test]
fn tool_that_requires_a_legacy_task_is_called_like_any_other() {
    let definition =
        json!({"name": "slow", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}});
    let environment = TestEnvironment::new(&[("s", json!({"tools": [definition]}))], "");
    for generation in PROTOCOL_GENERATIONS {
        let mut client = environment.start_stdio_client("", generation);
        assert!(!client.send_request("tools/list", json!({})).raw.contains("taskSupport"));
        assert_eq!(client.call_tool("s__slow", json!({})).expect_text(), "task-0");
    }
}
