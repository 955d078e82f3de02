//! No message, batch, flood or config file takes memory or time out of proportion to its size.

use mcphub::protocol::MAX_MESSAGE_BYTES;

use crate::support::*;

const LARGE_MESSAGE_BYTES: usize = 16 * MIB;

/// A stdio client of protocol version 2025-03-26, the last one with batches.
fn start_batching_client(environment: &TestEnvironment) -> StdioClient {
    let mut client =
        StdioClient::start_process(&mut environment.build_command("mcp serve"), ProtocolGeneration::Legacy);
    client
        .send_request("initialize", json!({"protocolVersion": "2025-03-26", "capabilities": {}}))
        .expect_result();
    client
}

/// `element` repeated, with commas, to about [`LARGE_MESSAGE_BYTES`].
fn repeat_element(element: &str) -> String {
    format!("{element},").repeat(LARGE_MESSAGE_BYTES / (element.len() + 1)) + element
}

#[test]
fn batch_reply_stays_within_the_message_limit() {
    let tools = Vec::from_iter(
        (0..40).map(|index| build_tool_definition(&format!("t{index}"), &"x".repeat(5000), Value::Null)),
    );
    let environment = TestEnvironment::new(&[("s", json!({"tools": tools}))], "");
    let mut client = start_batching_client(&environment);
    let list = client.send_request("tools/list", json!({}));
    assert!(list.raw.len() * 1000 > 2 * MAX_MESSAGE_BYTES);
    let baseline = MemoryBaseline::new(&environment.get_hub_pid());

    let get_method = |id| if id < 999 { "tools/list" } else { "ping" };
    client.write_line(Value::from_iter(
        (0..1000).map(|id| json!({"jsonrpc": "2.0", "id": id, "method": get_method(id)})),
    ));
    let reply = client.wait_for_message(Value::is_array);
    baseline.assert_growth_below(2 * MAX_MESSAGE_BYTES);
    assert!(
        (MAX_MESSAGE_BYTES - MIB..=MAX_MESSAGE_BYTES).contains(&reply.raw.len()),
        "{} bytes",
        reply.raw.len()
    );
    let responses = reply.json.as_array().unwrap();
    assert!(responses.iter().map(|response| response["id"].as_u64().unwrap()).eq(0..1000));
    for response in responses[..999].iter().filter(|response| response["result"] != *list.expect_result()) {
        assert_contains(response["error"]["message"].as_str().unwrap(), "limit of 64 MiB");
    }
    assert_eq!(responses[999]["result"], json!({}));
}

/// Sends `message` to a new hub over stdio, and checks the reply and the memory of both processes.
fn check_large_message(message: &str, expected_reply: &str) {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut client = start_batching_client(&environment);
    client.list_tool_names();
    let baselines =
        [environment.get_hub_pid(), client.process.0.id().into()].map(|pid| MemoryBaseline::new(&pid));
    client.write_line(message);
    assert_contains(client.wait_for_message(|message| message["method"].is_null()).raw, expected_reply);
    // The message and one copy of it fit; a second copy does not.
    baselines.iter().for_each(|baseline| baseline.assert_growth_below(message.len() * 5 / 2));
}

#[test]
fn tiny_batch_items_take_under_three_times_the_message() {
    check_large_message(&format!("[{}]", repeat_element("0")), "1 to 1000 messages");
}

#[test]
fn tiny_members_take_under_three_times_the_message() {
    let members = repeat_element(r#""":0"#);
    for (rest, expected_reply) in [
        (format!(r#""method":"ping",{members}"#), "limit of 1024 members"),
        (format!(r#""method":"ping","params":{{{members}}}"#), "limit of 1024 members"),
        (format!(r#""method":"tools/call","params":{{"name":"stats","arguments":{{{members}}}}}"#), "totals"),
    ] {
        check_large_message(&format!(r#"{{"jsonrpc":"2.0","id":1,{rest}}}"#), expected_reply);
    }
}

#[test]
fn forwarded_arguments_take_under_three_times_the_message() {
    let params =
        json!({"name": "s__big", "arguments": {"bytes": 3, "text": "x".repeat(LARGE_MESSAGE_BYTES)}});
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    check_large_message(&message.to_string(), r#""text":"xxx""#);
}

#[test]
fn tiny_content_blocks_take_under_three_times_the_result() {
    let environment = TestEnvironment::new(&[("s", json!({"tools": ["file"]}))], "");
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    client.list_tool_names();
    let baseline = MemoryBaseline::new(&environment.get_hub_pid());
    let text_block = json!({"type": "text", "text": "x".repeat(20_000)});
    let result = format!(r#"{{"content":[{text_block},{}]}}"#, repeat_element(&format!("{:63}", "{}")));
    let receipt =
        client.call_tool("s__file", json!({"path": environment.write_file("result.json", &result)}));
    assert_eq!(receipt.expect_json()["status"], "stored");
    baseline.assert_growth_below(3 * result.len());
}

#[test]
fn yaml_is_refused_by_its_expanded_size() {
    let environment = TestEnvironment::new(&[], "");
    let long_scalar = format!("a: &a {}\nb: [{}]", "x".repeat(50_000), ["*a"; 2000].join(","));
    let anchors = String::from_iter((0..200).map(|index| format!("&a{index} [")));
    let nested_anchors = format!("a: {anchors}{}{}", ["x"; 10_000].join(","), "]".repeat(200));
    let format_link =
        |index| format!("\na{index}: &a{index} {}*a{}{}", "[".repeat(200), index - 1, "]".repeat(200));
    let deep_aliases = format!("a0: &a0 x{}", String::from_iter((1..40).map(format_link)));
    for config in [long_scalar, nested_anchors, deep_aliases] {
        environment.write_config(&[], &config);
        assert_contains(
            environment.run_failing_command("tools"),
            "expand to more than the limit of 16 MiB or 512 levels",
        );
    }
}

#[test]
fn cancelling_many_requests_with_string_ids_is_linear() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Modern);
    client.list_tool_names();
    let ids = Vec::from_iter((0..16_000).map(|index| format!("request \"{index}\"")));
    // A subscription is a request that stays in flight without a thread in the fixture.
    for id in &ids {
        client.start_request(
            &**id,
            "subscriptions/listen",
            json!({"notifications": {"toolsListChanged": true}}),
        );
        client.wait_for_method("notifications/subscriptions/acknowledged");
    }
    let cancel =
        |id| json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
    let cancellations = Vec::from_iter(ids[1..].iter().rev().map(|id| cancel(id).to_string())).join("\n");
    let writer = std::thread::spawn(move || {
        client.write_line(cancellations);
        client.list_tool_names();
        client
    });
    wait_until("the cancellations are processed", || writer.is_finished().then_some(()));

    let mut client = writer.join().unwrap();
    environment.write_config(&[], "");
    let notification = client.wait_for_method("notifications/tools/list_changed");
    assert_eq!(notification["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], ids[0]);
    assert_eq!(client.drain_messages("notifications/tools/list_changed"), [] as [Value; 0]);
}

#[test]
fn cancellation_finds_the_oldest_request_however_its_id_is_escaped() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    for (index, (id, text)) in [("é", "first"), ("é", "second"), ("f", "third")].into_iter().enumerate() {
        client.start_call(id, "s__wait", json!({"gate": environment.resolve_path("gate"), "say": text}));
        environment.wait_for_received_messages("s", "tools/call", index + 1);
    }
    client.send_notification("notifications/cancelled", json!({"requestId": "e"}));
    client.write_line(
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"\u00e9"}}"#,
    );
    environment.wait_for_received_messages("s", "notifications/cancelled", 1);
    environment.write_file("gate", "");
    assert_eq!(
        [client.wait_for_response("é").expect_text(), client.wait_for_response("f").expect_text()],
        ["second", "third"]
    );
}

#[test]
fn notification_flood_takes_bounded_memory() {
    // Masking these in each log line makes the hub log notifications more slowly than it reads them.
    let secrets =
        Value::from_iter((0..200).map(|index| (format!("TOKEN_{index}"), format!("secret-value-{index}"))));
    for method in ["notifications/message", "notifications/unknown"] {
        let environment = TestEnvironment::new(
            &[("s", json!({"tools": ["flood", "echo"], "config": {"env": secrets}}))],
            "",
        );
        let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        client.call_tool("s__echo", json!({})).expect_text();
        let baseline = MemoryBaseline::new(&environment.get_hub_pid());
        let gate_path = environment.resolve_path("gate");
        let done_path = environment.resolve_path("done");
        // The client reads nothing during the flood.
        let arguments =
            json!({"method": method, "count": 20_000, "bytes": 6000, "gate": gate_path, "done": done_path});
        client.call_tool("s__flood", arguments).expect_text();
        environment.write_file("gate", "");
        wait_until("the flood ends", || done_path.exists().then_some(()));
        baseline.assert_growth_below(64 * MIB);

        let mut other_client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        assert_eq!(other_client.call_tool("s__echo", json!({})).expect_json()["name"], "echo");
    }
}

#[test]
fn unauthenticated_requests_are_counted_exactly() {
    let environment = TestEnvironment::new(&[], "");
    environment.create_token("t");
    let listener = environment.start_http_hub();
    let client = listener.new_uninitialized_client("/mcp", "invalid", ProtocolGeneration::Modern);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..250).for_each(|_| assert_eq!(client.post_request("tools/list", json!({})).status, 401))
            });
        }
    });
    let entries = environment.run_json_command("audit --denied")["entries"].as_array().unwrap().clone();
    assert_eq!(entries.iter().map(|entry| entry["times"].as_u64().unwrap()).sum::<u64>(), 1000);
}
