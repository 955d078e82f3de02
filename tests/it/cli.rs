//! The commands for a person at a terminal.

use crate::support::ProtocolGeneration::{Legacy, Modern};
use crate::support::*;

#[test]
fn demo_runs_in_empty_directory_and_leaves_no_files() {
    let environment = TestEnvironment::new(&[], "");
    std::fs::create_dir(environment.resolve_path("tmp")).unwrap();
    let output =
        capture_output(environment.build_command("demo").env("TMPDIR", environment.resolve_path("tmp")));
    assert_eq!(output.code, 0, "{}", output.stderr);
    for expected in [
        "scout: 8 meta-tools and nothing else",
        "README.md:1:# mcphub",
        "is out of scope for this agent",
        "\"done\":true",
        "2 calls, 0 errors, 1 refusal",
    ] {
        assert_contains(&output.stdout, expected);
    }
    assert_eq!(environment.resolve_path("tmp").read_dir().unwrap().count(), 0);
    assert!(!environment.resolve_path(".local").exists());
}

#[test]
fn init_writes_valid_config_and_does_not_overwrite_it() {
    let environment = TestEnvironment::new(&[], "");
    for name in ["a.yaml", "b.toml", "c.json"] {
        environment.run_command(&format!("init --config {name}"));
        assert_eq!(environment.run_json_command(&format!("doctor --config {name}"))["ok"], true);
        assert_contains(environment.run_failing_command(&format!("init --config {name}")), "left as it is");
    }
    assert_eq!(environment.try_run_command("no-such-command").code, 2);
}

#[test]
fn tools_call_and_doctor_apply_agent_routing() {
    let servers = [("s", json!({})), ("gone", json!({"config": {"command": "no-such-command"}}))];
    let environment = TestEnvironment::new(&servers, "agents: {a: {tools: [s__wait, s__ehco]}}");
    assert_contains(
        environment.run_failing_command("doctor"),
        "FAIL server gone: the command `no-such-command` was not found",
    );
    assert!(environment.get_started_pids("s").is_empty());
    let probe_output = environment.run_failing_command("doctor --probe");
    assert_contains(&probe_output, "server s: answers with 13 tools");
    assert_contains(&probe_output, "agent a: s has no tool `s__ehco`; did you mean `s__echo`?");
    assert_eq!(environment.run_json_command("list")["agents"][0]["servers"], json!(["s"]));
    assert_contains(environment.try_run_command("tools").stderr, "warning: server gone cannot start");
    assert_eq!(environment.run_json_command("tools --agent a")["tools"].as_array().unwrap().len(), 9);
    assert_eq!(environment.run_command(r#"call wait {"say":"hello"} --agent a"#), "hello\n");
    assert_contains(
        environment.run_failing_command("call s__echo --agent a"),
        "error: tool s__echo is out of scope for this agent",
    );
    assert_contains(environment.run_failing_command("call s__echo {say:1}"), "must be a JSON object");
    assert_eq!(
        environment.run_json_command("search echo --max-hits 1")["matches"].as_array().unwrap().len(),
        1
    );
    assert_eq!(environment.run_command("logs --lines 1").lines().count(), 1);
}

#[test]
fn stats_are_identical_with_and_without_running_hub() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {a: {tools: [s__echo]}}");
    assert_contains(environment.try_run_command("stats").stderr, "No calls yet");
    let mut named_client = environment.start_stdio_client("--agent a", Legacy);
    let mut unnamed_client = environment.start_stdio_client("", Modern);
    for id in 0..500 {
        named_client.start_call(
            id,
            if id % 2 == 0 { "s__echo" } else { "call_tool" },
            json!({"tool": "echo"}),
        );
    }
    for id in 0..500 {
        named_client.wait_for_response(id).expect_text();
    }
    for index in 0..3 {
        named_client.call_tool(&format!("s__unknown_{index}"), json!({})).expect_error_text();
    }
    unnamed_client.call_tool("s__fail", json!({"code": 1, "message": "no"})).expect_error_text();
    unnamed_client.call_tool("s__big", json!({"bytes": 100_000})).expect_text();
    unnamed_client.search_tools("echo");
    assert_eq!(unnamed_client.call_tool("stats", json!({})).expect_json()["totals"]["calls"], 2);

    // The timeline may advance by a minute between two reports.
    let remove_time_series = |mut report: Value| {
        report["timeline"].take();
        report["totals"]["trend"].take();
        for table in ["servers", "tools", "agents", "meta_tools"] {
            report[table].as_array_mut().unwrap().iter_mut().for_each(|row| drop(row["trend"].take()));
        }
        report
    };
    let live_report = remove_time_series(environment.run_json_command("stats"));
    let get_counts = |row: &Value| json!([row["name"], row["calls"], row["errors"], row["refusals"]]);
    assert_eq!(get_counts(&live_report["totals"]), json!([null, 502, 1, 3]));
    assert_eq!(
        [get_counts(&live_report["agents"][0]), get_counts(&live_report["agents"][1])],
        [json!(["a", 500, 0, 3]), json!(["tester", 2, 1, 0])]
    );
    assert_eq!(live_report["tools"].as_array().unwrap().len(), 4, "unknown tool names share one row");
    assert!(live_report["totals"]["p99_ms"].as_f64() >= live_report["totals"]["p50_ms"].as_f64());
    assert!(live_report["totals"]["bytes_kept_out"].as_u64() > Some(95_000));
    environment.run_command("stop");
    assert_eq!(remove_time_series(environment.run_json_command("stats")), live_report);
    assert_eq!(environment.run_json_command("stats --agent tester --since 1h")["totals"]["calls"], 2);
    assert!(environment.get_hub_pid().is_null());
}

#[test]
fn control_characters_from_server_are_escaped() {
    let escape_sequences = "x\u{1b}]0;owned\u{7}\u{9b}2J";
    let environment = TestEnvironment::new(
        &[(
            "s",
            json!({"tools": [build_tool_definition(escape_sequences, escape_sequences, Value::Null), "crash"]}),
        )],
        "profiles: {p: {}}",
    );
    let mut agent = environment.start_stdio_client("", Legacy);
    agent.call_tool("call_tool", json!({"tool": escape_sequences})).expect_text();
    agent.call_tool("s__crash", json!({"say": escape_sequences})).expect_error_text();
    for command in
        ["tools", "stats --tools", "search owned", "logs s", "profile show p --effective", "--json tools"]
    {
        let output = environment.run_command(command);
        assert!(
            output.contains("owned")
                && !output.contains(|character: char| character.is_control() && character != '\n'),
            "{command}: {output:?}"
        );
    }
}

#[test]
fn man_writes_pages_for_visible_commands() {
    let environment = TestEnvironment::new(&[], "");
    environment.run_command("man pages");
    assert_contains(environment.read_file("pages/mcphub.1"), r"mcphub\-stats(1)");
    assert_contains(
        environment.read_file("pages/mcphub-token-create.1"),
        r"mcphub token create [OPTIONS] \-\-name <NAME>",
    );
    assert!(!environment.resolve_path("pages/mcphub-hub.1").exists());
}
