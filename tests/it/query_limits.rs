//! `grep` and `path` take bounded memory and time, and delay no other caller.

use crate::support::*;

fn create_environment() -> TestEnvironment {
    TestEnvironment::new(&[("s", json!({"tools": ["file"]}))], "agents: {first: {}, second: {}}")
}

/// Stores a result whose only block is `text`, and returns its call id.
fn store_text(environment: &TestEnvironment, client: &mut impl McpClient, text: &str) -> Value {
    let result = json!({"content": [{"type": "text", "text": text}]});
    let path = environment.write_file("result.json", &result.to_string());
    client.call_tool("s__file", json!({"path": path})).expect_json()["callId"].clone()
}

fn format_rows(row_count: usize) -> String {
    let format_row = |index| format!(r#"{{"id":{index},"name":"user{index}","tags":[1,2]}}"#);
    format!("[{}]", Vec::from_iter((0..row_count).map(format_row)).join(","))
}

#[test]
fn nested_unions_are_paged_or_refused_in_bounded_memory() {
    let environment = create_environment();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let call_id = store_text(&environment, &mut client, &format!(r#"[[[[1,"{}"]]]]"#, "x".repeat(20_000)));
    let baseline = MemoryBaseline::new(&environment.get_hub_pid());
    let mut query = |path: String| client.call_tool("get_result", json!({"callId": call_id, "path": path}));
    let format_union = |index: &str, count| format!("[{}]", vec![index; count].join(","));

    let page = query(format_union("0", 25).repeat(4));
    assert_eq!(
        (&page.expect_json()["matches"], &page.expect_json()["done"]),
        (&json!(25usize.pow(4)), &json!(false))
    );
    assert!(page.expect_text_block(1).starts_with("[1,\n1,\n"));
    assert_contains(query(format_union("0", 60).repeat(4)).expect_error_text(), "work limit");
    assert_contains(query(format_union("0", 60).repeat(3) + "[1]").expect_error_text(), "limit of 128 MiB");
    baseline.assert_growth_below(16 * MIB);
}

#[test]
fn query_of_large_result_takes_under_three_times_its_size() {
    let environment = create_environment();
    let rows = format_rows(250_000);
    let call_id =
        store_text(&environment, &mut environment.start_stdio_client("", ProtocolGeneration::Legacy), &rows);
    // A new hub, whose peak excludes storing the result.
    environment.run_command("stop");
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let baseline = MemoryBaseline::new(&environment.get_hub_pid());
    assert_eq!(
        client.read_result_text(json!({"callId": call_id, "path": "$[0]"})),
        r#"[{"id":0,"name":"user0","tags":[1,2]}]"#
    );
    baseline.assert_growth_below(3 * rows.len());
}

#[test]
fn filter_compiles_its_regex_and_evaluates_absolute_queries_once() {
    let environment = create_environment();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let call_id = store_text(&environment, &mut client, &format_rows(20_000));
    for (filter, expected) in [
        (r"match(@.name, '\\w{4,50}19999')", "[19999]"),
        (r"search(@.name, '\\w{4,50}19999')", "[19999]"),
        ("@.name == $[-2].name", "[19998]"),
    ] {
        assert_eq!(
            client.read_result_text(json!({"callId": call_id, "path": format!("$[?{filter}].id")})),
            expected
        );
    }
}

#[test]
fn grep_is_linear_in_the_line_length() {
    let environment = create_environment();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let call_id = store_text(&environment, &mut client, &"A".repeat(500_000));
    for pattern in [".*[^A-Z]|[A-Z]", "(...)*[^A-Z]|[A-Z]"] {
        assert_eq!(
            client.call_tool("get_result", json!({"callId": call_id, "grep": pattern})).expect_json()["matches"],
            500_000
        );
    }
}

#[test]
fn grep_output_is_not_held_in_memory() {
    let environment = create_environment();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let call_id = store_text(&environment, &mut client, &format!(r#"["{}"]"#, "x".repeat(20_000)));
    let baseline = MemoryBaseline::new(&environment.get_hub_pid());
    let path = format!("${}", format_args!("[{}]", ["0"; 500].join(",")));
    let page =
        client.call_tool("get_result", json!({"callId": call_id, "path": path, "grep": "x+"})).expect_json();
    assert!(page["matches"] == 500 && page["totalBytes"].as_u64() > Some(10_000_000), "{page}");
    baseline.assert_growth_below(8 * MIB);
}

#[test]
fn slow_queries_block_no_other_caller_and_stop_when_cancelled() {
    let environment = create_environment();
    let mut slow_client = environment.start_stdio_client("--agent first", ProtocolGeneration::Legacy);
    let mut other_client = environment.start_stdio_client("--agent second", ProtocolGeneration::Legacy);
    // The pattern's DFA has 2^900 states, and this aperiodic text keeps hundreds of NFA states active.
    let bits = String::from_iter((0..200_000).map(|number| format!("{number:b}")));
    let call_id = store_text(&environment, &mut slow_client, &format!(r#"["{bits}"]"#));
    let slow_queries = [("grep", "1[01]{900}[^01\"]"), ("path", "$[?search(@, '1[01]{900}[^01]')]")];
    for (argument, query) in slow_queries {
        for id in 0..32 {
            slow_client.start_call(id, "get_result", json!({"callId": call_id, argument: query}));
        }
        slow_client.send_request("ping", json!({}));

        let other_id = store_text(&environment, &mut other_client, &format_rows(1000));
        assert_eq!(other_client.read_result_text(json!({"callId": other_id, "path": "$[7].id"})), "[7]");
        assert_contains(
            slow_client.call_tool("get_result", json!({"callId": call_id})).expect_text_block(1),
            "0110111",
        );
        assert!(slow_client.unread.is_empty(), "{:?}", slow_client.unread);

        for id in (0..32).rev() {
            slow_client.send_notification("notifications/cancelled", json!({"requestId": id}));
        }
        // This needs one of the identity's slots, which only a stopped query releases.
        assert_eq!(slow_client.read_result_text(json!({"callId": call_id, "path": "$[1]"})), "[]");
    }
}

#[test]
fn deepest_document_is_queryable() {
    let environment = create_environment();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let format_nested = |leaf| format!("{}{leaf}{}", r#"{"a":"#.repeat(500), "}".repeat(500));
    let document = format!(
        r#"[{},{},"{}"]"#,
        format_nested("1"),
        "[".repeat(510) + &"]".repeat(510),
        "x".repeat(20_000)
    );
    let call_id = store_text(&environment, &mut client, &document);
    for path in ["$..[?@ == 1]".into(), format!("$[0]{}", ".a".repeat(500))] {
        assert_eq!(client.read_result_text(json!({"callId": call_id, "path": path})), "[1]");
    }
    let document = format!(r#"[{},{},"{}"]"#, format_nested("1"), format_nested("1.0"), "x".repeat(20_000));
    let call_id = store_text(&environment, &mut client, &document);
    assert_eq!(
        client.call_tool("get_result", json!({"callId": call_id, "path": "$[?@ == $[1]]"})).expect_json()["matches"],
        2
    );
}
