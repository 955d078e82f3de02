//! Usage reports in each format, their advice, and what hosts collect.

use std::io::{BufReader, Write};

use rustix::process::Signal;

use crate::support::*;

fn call_repeatedly(agent: &mut impl McpClient, call_count: usize, tool: &str, arguments: Value) {
    (0..call_count).for_each(|_| drop(agent.call_tool(tool, arguments.clone())));
}

fn list_advice_commands(environment: &TestEnvironment) -> Vec<String> {
    let advice = environment.run_json_command("stats")["advice"].as_array().unwrap().clone();
    advice.iter().map(|advice| advice["command"].as_str().unwrap().into()).collect()
}

#[test]
fn running_advice_commands_removes_the_advice() {
    let servers = ["busy", "other", "idle"].map(|name| (name, json!({})));
    let environment = TestEnvironment::new(
        &servers,
        "agents: {a: {expose: lazy}, b: {servers: [other]}}\nprofiles: {p: {}}",
    );
    environment.run_command("tools");
    let (token, hub) = (environment.create_token("bot --profile p"), environment.start_http_hub());
    let mut lazy = environment.start_stdio_client("--agent a", ProtocolGeneration::Legacy);
    call_repeatedly(&mut lazy, 25, "call_tool", json!({"tool": "busy__echo"}));
    call_repeatedly(&mut lazy, 1, "call_tool", json!({"tool": "busy__info"}));
    call_repeatedly(
        &mut lazy,
        6,
        "call_tool",
        json!({"tool": "busy__fail", "arguments": {"code": 1, "message": "no"}}),
    );
    call_repeatedly(
        &mut hub.connect_client("/mcp", &token, ProtocolGeneration::Modern),
        20,
        "other__echo",
        json!({}),
    );

    let advice_commands = list_advice_commands(&environment);
    assert_eq!(
        advice_commands,
        [
            "mcphub disable idle",
            "mcphub disable --agent a other",
            "mcphub profile update p --servers idle,other",
            "mcphub pin --agent a busy__echo",
            "mcphub stats --recent 20 --server busy",
        ]
    );
    assert_contains(
        environment.run_command("stats"),
        "busy:fail failed in 6 of 6 calls.\n  mcphub stats --recent 20",
    );
    advice_commands
        .iter()
        .for_each(|command| drop(environment.run_command(command.strip_prefix("mcphub ").unwrap())));
    assert_eq!(list_advice_commands(&environment), advice_commands[4..]);
    assert_eq!(lazy.list_tool_names(), ["busy__echo"]);
    assert_contains(lazy.call_tool("other__echo", json!({})).expect_error_text(), "out of scope");
}

#[test]
fn context_savings_subtract_meta_tool_bytes() {
    let config = "agents: {lazy: {expose: lazy}, tight: {tool_schema_budget: 512B}}";
    let environment = TestEnvironment::new(&[("s", json!({}))], config);
    environment.run_command("doctor --probe");
    let mut lazy = environment.start_stdio_client("--agent lazy", ProtocolGeneration::Legacy);
    let size = |value: &Value| value.to_string().len() as u64;
    lazy.list_tool_names();
    let list = lazy.send_request("tools/list", json!({}));
    let receipt = lazy.call_tool("s__big", json!({"bytes": 100_000}));
    let replies = [
        lazy.call_tool("search_tools", json!({"query": "echo"})),
        lazy.call_tool("get_result", json!({"callId": receipt.expect_json()["callId"]})),
    ];
    environment.start_stdio_client("--agent tight", ProtocolGeneration::Legacy).list_tool_names();

    let report = environment.run_json_command("stats --agent lazy");
    let meta_tools: u64 = list.expect_result()["tools"].as_array().unwrap().iter().map(size).sum();
    let read_back = meta_tools + replies.iter().map(|reply| size(reply.expect_result())).sum::<u64>();
    let spooled = report["totals"]["bytes_out"].as_u64().unwrap() - size(receipt.expect_result());
    let unlisted = report["servers"][0]["definition_bytes"].as_u64().unwrap();
    let net = unlisted + spooled - read_back;
    assert_eq!(
        report["context"],
        json!({"lazy_bytes": unlisted, "budget_bytes": 0, "spooled_bytes": spooled, "read_back_bytes": read_back, "net_bytes": net})
    );
    assert_eq!(report["totals"]["estimated_tokens"], size(receipt.expect_result()).div_ceil(4));
    assert!(
        environment.run_json_command("stats --agent tight")["context"]["budget_bytes"].as_u64()
            > Some(unlisted - 512)
    );
    assert_contains(environment.run_command("stats"), "by schema budgets");
}

#[test]
fn names_are_escaped_in_every_format_and_payloads_are_never_stored() {
    let hostile_name = "=cmd|' /C calc'!A0;@x,\"<script>alert(1)</script>\u{1b}[2J[a](http://b)";
    let environment = TestEnvironment::new(
        &[("s", json!({"tools": [build_tool_definition(hostile_name, "", Value::Null), "fail", "crash"]}))],
        "",
    )
    .with_sled_store();
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    agent
        .call_tool("call_tool", json!({"tool": hostile_name, "arguments": {"say": "marker-1"}}))
        .expect_text();
    agent.call_tool("s__fail", json!({"code": 7, "message": "marker-2"})).expect_error_text();
    assert_contains(agent.call_tool("s__crash", json!({"say": "marker-3"})).expect_error_text(), "marker-3");

    let recent = environment.run_json_command("stats --recent 2")["recent"].clone();
    assert_eq!(
        [&recent[0]["cause"], &recent[1]["cause"], &recent[2]],
        [&json!("answered with error 7"), &json!("exited"), &Value::Null]
    );
    environment.run_command("stats --html report.html");
    let page = environment.read_file("report.html");
    assert_contains(&page, "&lt;script&gt;alert(1)");
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(["<script", "src=", "href=", "\u{1b}"].iter().all(|part| !page.contains(part)), "{page}");
    for rows in ["--tools", "--recent 9"] {
        assert_contains(
            environment.run_command(&format!("stats {rows} --markdown")),
            r#"=cmd\|' /C calc'\!A0;@x,"\<script\>"#,
        );
        assert_contains(
            environment.run_command(&format!("stats {rows} --csv")),
            r#","'=cmd|' /C calc'!A0;'@x,""<script>"#,
        );
        for format in ["", "--json", "--markdown", "--csv"] {
            let printed = environment.run_command(&format!("stats {rows} {format}"));
            assert!(!printed.contains(['\u{1b}']) && !printed.contains("marker"), "{printed}");
        }
    }
    environment.run_command("stop");
    let stored = std::fs::read(environment.get_state_directory().join("store/db")).unwrap();
    assert!(
        memchr::memmem::find(&stored, b"exited").is_some()
            && memchr::memmem::find(&stored, b"marker").is_none()
    );
}

#[test]
fn table_fits_terminal_width() {
    let long = "a_tool_whose_name_goes_on_for_ever_and_日本語_ever_and_ever";
    let environment = TestEnvironment::new(&[("s", json!({"tools": [long]}))], "");
    environment
        .start_stdio_client("", ProtocolGeneration::Legacy)
        .call_tool("call_tool", json!({"tool": long}))
        .expect_text();
    for (width, has_all) in [(60, false), (80, false), (160, true)] {
        let screen = Terminal::start_process(environment.build_command("stats --tools"), width)
            .wait_for_screen_text("tool list.");
        let rows = Vec::from_iter(screen.lines().skip_while(|line| !line.starts_with("TOOL")).take(3));
        assert!(
            rows[0].contains("~TOKENS") && rows[1].starts_with("s:a_tool_whose") && rows[2].is_empty(),
            "{screen}"
        );
        assert_eq!((rows[0].contains("RESULTS"), rows[1].contains(long)), (has_all, has_all), "{screen}");
    }
}

#[test]
fn refusal_through_call_tool_counts_for_its_tool_and_fits_terminal_width() {
    let long = "add_pull_request_review_comment";
    let environment =
        TestEnvironment::new(&[("github", json!({"tools": [long]}))], "profiles: {p: {rate_limit: 1/h}}");
    call_repeatedly(
        &mut environment.start_stdio_client("--profile p", ProtocolGeneration::Legacy),
        2,
        "call_tool",
        json!({"tool": long}),
    );
    assert_eq!(environment.run_json_command("stats --server github")["tools"][0]["refusals"], 1);
    let screen = Terminal::start_process(environment.build_command("stats --recent 2"), 80)
        .wait_for_screen_text("seconds");
    assert!(screen.starts_with("UTC") && screen.trim_end().lines().count() < 8, "{screen}");
}

#[test]
fn usage_older_than_one_second_survives_sigkill() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let (mut agent, hub) =
        (environment.start_stdio_client("", ProtocolGeneration::Legacy), environment.get_hub_pid());
    call_repeatedly(&mut agent, 30, "s__echo", json!({}));
    // Asking the hub would make it write, so the passing of time is the condition here.
    let called = std::time::Instant::now();
    wait_until("a second has passed", || (called.elapsed().as_secs() >= 1).then_some(()));
    send_signal(&hub, Signal::KILL);
    assert_eq!(environment.run_json_command("stats")["totals"]["calls"], 30);
}

#[test]
fn metrics_require_unbound_token() {
    let environment =
        TestEnvironment::new(&[("s", json!({})), ("secret", json!({}))], "profiles: {p: {servers: [s]}}");
    let (unbound_token, bound_token, hub) = (
        environment.create_token("wide"),
        environment.create_token("narrow --profile p"),
        environment.start_http_hub(),
    );
    let mut client = hub.connect_client("/mcp", &bound_token, ProtocolGeneration::Legacy);
    call_repeatedly(&mut client, 3, "s__echo", json!({}));
    call_repeatedly(&mut client, 1, "s__fail", json!({"code": 1, "message": "no"}));
    (0..20).for_each(|number| drop(client.call_tool(&format!("secret__made_up_{number}"), json!({}))));

    let scrape = |token: &str| {
        hub.new_uninitialized_client("/metrics", token, ProtocolGeneration::Modern)
            .send_raw_request("GET", "")
    };
    assert_eq!([scrape("").status, scrape(&bound_token).status], [401, 403]);
    let all = scrape(&unbound_token).next().unwrap().raw;
    for line in [
        "mcphub_calls_total{server=\"s\",outcome=\"done\"} 3\n",
        "mcphub_calls_total{server=\"s\",outcome=\"failed\"} 1\n",
        "mcphub_call_duration_seconds_count{server=\"s\"} 4\n",
        "mcphub_server_instances{server=\"s\"} 1\n",
    ] {
        assert_contains(&all, line);
    }
    assert_contains(&all, "mcphub_refusals_total{server=\"secret\"} 20\n");
    assert!(!all.contains("made_up"), "{all}");
}

#[test]
fn logs_can_be_json() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let hub = HttpHub::start_process(
        &mut environment.build_command("serve --listen 127.0.0.1:0 --log-format json"),
    );
    let mut client = hub.connect_client("/mcp", "", ProtocolGeneration::Legacy);
    call_repeatedly(&mut client, 2, "s__crash", json!({"say": "two\nlines"}));
    let lines = Vec::from_iter(
        environment.run_command("logs").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert!(
        lines
            .iter()
            .any(|line| line["level"] == "WARN" && line["message"].as_str().unwrap().contains("two\nlines"))
    );
}

#[test]
fn trace_context_propagates_from_client_to_server() {
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let params = json!({"name": "call_tool", "arguments": {"tool": "s__echo", "arguments": {"say": "marker"}}, "_meta": {"traceparent": format!("00-{trace}-{parent}-01"), "baggage": "a=b"}});
    let environment = TestEnvironment::new(&[("s", json!({}))], "require_mcp_auth: false");
    let untraced = environment
        .start_http_hub()
        .connect_client("/mcp", "", ProtocolGeneration::Legacy)
        .send_request("tools/call", params.clone())
        .expect_json();
    assert_eq!(untraced["_meta"], params["_meta"]);

    let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut serve = environment.build_command("serve --listen 127.0.0.1:0");
    serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    assert_contains(
        capture_output(serve.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")).stderr,
        "to http/protobuf",
    );
    serve.env("OTEL_SERVICE_NAME", "edge").env("OTEL_RESOURCE_ATTRIBUTES", "service.name=outranked");
    let hub = HttpHub::start_process(
        serve.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").env("OTEL_BSP_SCHEDULE_DELAY", "10"),
    );
    let upstream = hub
        .connect_client("/mcp", "", ProtocolGeneration::Modern)
        .send_request("tools/call", params)
        .expect_json();

    let mut stream = BufReader::new(collector.accept().unwrap().0);
    let (request, headers) = h1::read_head(&mut stream).unwrap();
    let body = h1::read_body(&mut stream, &headers).unwrap();
    stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").unwrap();
    assert!(
        request.starts_with("POST /v1/traces") && body.contains("mcphub") && !body.contains("marker"),
        "{body}"
    );
    assert!(body.contains("\"edge\"") && !body.contains("outranked"), "{body}");
    let span =
        &serde_json::from_str::<Value>(&body).unwrap()["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
    assert_eq!(
        [&span["name"], &span["traceId"], &span["parentSpanId"]],
        ["tools/call s__echo", trace, parent]
    );
    assert_eq!(
        upstream["_meta"]["traceparent"],
        format!("00-{trace}-{}-01", span["spanId"].as_str().unwrap())
    );
    assert_eq!(upstream["_meta"]["baggage"], "a=b");
}
