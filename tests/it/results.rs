//! Results: unchanged when small, stored and paged when large.

use base64::Engine;
use rustix::process::Signal;

use crate::support::*;

fn start_environment(config: &str) -> (TestEnvironment, StdioClient) {
    let environment = TestEnvironment::new(&[("s", json!({}))], config);
    let agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    (environment, agent)
}

fn call_raw_result(agent: &mut impl McpClient, result: impl ToString) -> ReceivedMessage {
    agent.call_tool("s__raw", json!({"result": result.to_string()}))
}

fn build_text_block(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

fn generate_log(lines: usize) -> String {
    (1..=lines).map(|number| format!("line {number}: naïve \"日本語\" 🦀\n")).collect()
}

const NUMBERS: &str = r#"{"a":9007199254740993,"b":123456789012345678901234567890,"c":0.1000000000000000055511151231257827,"d":1E400}"#;

#[test]
fn number_precision_and_unknown_members_are_preserved_in_both_directions() {
    let (_environment, mut agent) = start_environment("");
    let direct = format!(r#"{{"name":"s__echo","arguments":{NUMBERS}}}"#);
    for params in
        [direct, format!(r#"{{"name":"call_tool","arguments":{{"tool":"echo","arguments":{NUMBERS}}}}}"#)]
    {
        agent.write_line(format!(
            r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{params}}}"#
        ));
        assert_contains(agent.wait_for_response(9007199254740993u64).expect_text(), NUMBERS);
    }
    let result = format!(
        r#"{{ "content": [{{"type":"hologram","depth":1.0}}], "isError": true, "structuredContent": {NUMBERS}, "new": "\ud83d" }}"#
    );
    agent.start_call(1, "s__raw", json!({"result": result}));
    // This result is beyond what serde_json reads.
    assert_eq!(
        agent.wait_for_message(Value::is_null).raw,
        format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#)
    );
    assert_eq!(
        agent.send_request("tools/call", json!({"name": "s__echo"})).expect_json()["arguments"],
        json!({})
    );
}

#[test]
fn server_error_becomes_error_result_unless_it_is_a_protocol_error() {
    let (_environment, mut agent) = start_environment("");
    assert_contains(
        agent.call_tool("s__fail", json!({"code": -32603, "message": "boom"})).expect_error_text(),
        "server s failed with error -32603: boom",
    );
    let invalid = json!({"code": -32602, "message": "bad", "data": {"at": 1}});
    assert_eq!(agent.call_tool("s__fail", invalid.clone()).json["error"], invalid);
}

#[test]
fn pages_fit_the_budget_and_concatenate_to_the_result() {
    let environment =
        TestEnvironment::new(&[("s", json!({}))], "agents: {'512': {response_budget: 512B}, '16384': {}}");
    for (budget, era) in [(512, ProtocolGeneration::Modern), (16384, ProtocolGeneration::Legacy)] {
        let mut agent = environment.start_stdio_client(&format!("--agent {budget}"), era);
        let receipt = agent.call_tool("s__big", json!({"lines": 2500}));
        let metadata = receipt.expect_json();
        assert_eq!(
            (&metadata["status"], &metadata["lines"], &metadata["totalBytes"]),
            (&json!("stored"), &json!(2500), &json!(generate_log(2500).len()))
        );
        assert!(
            receipt.raw.len() <= budget
                && !receipt.expect_text_block(1).is_empty()
                && generate_log(2500).starts_with(&receipt.expect_text_block(1)),
            "{}",
            receipt.raw
        );

        let pages = agent.read_result_pages(json!({"callId": metadata["callId"]}));
        assert!(
            pages.iter().all(|page| page.raw.len() <= budget && page.expect_text_block(1).ends_with('\n'))
        );
        assert_eq!(String::from_iter(pages.iter().map(|page| page.expect_text_block(1))), generate_log(2500));

        let exact = format!(
            r#"{{"content":[ {}, {} ],"n":1.50}}"#,
            build_text_block("\u{1}\t\\".repeat(7000)),
            r#"{"type":"text","text":"\u00e9\ud83e\udd80"}"#
        );
        let id = call_raw_result(&mut agent, &exact).expect_json()["callId"].clone();
        assert_eq!(agent.read_result_text(json!({"callId": id})), "\u{1}\t\\".repeat(7000) + "\né🦀");
        let pages = agent.read_result_pages(json!({"callId": id, "format": "raw"}));
        assert!(pages.iter().all(|page| page.raw.len() <= budget));
        let bytes = pages.iter().flat_map(|page| {
            base64::engine::general_purpose::STANDARD.decode(page.expect_text_block(1)).unwrap()
        });
        assert_eq!(String::from_utf8(bytes.collect()).unwrap(), exact);
    }
}

#[test]
fn budget_counts_only_text() {
    let (_environment, mut agent) = start_environment("");
    let image = json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(400_000)});
    let small = json!({"content": [build_text_block("x".repeat(16384 - 2) + "\n\""), image]});
    assert_eq!(call_raw_result(&mut agent, &small).expect_result(), &small);
    let receipt = call_raw_result(
        &mut agent,
        json!({"content": [image, build_text_block("x".repeat(16385))], "isError": true}),
    );
    assert_contains(receipt.expect_error_text(), "stored");
    assert_eq!(receipt.expect_result()["content"][2], image);
    for config in ["verbatim: true", "response_budget: 0"] {
        assert_eq!(
            start_environment(config).1.call_tool("s__big", json!({"lines": 2000})).expect_text(),
            generate_log(2000)
        );
    }
}

#[test]
fn json_has_outline_and_path_preserves_number_precision() {
    let (_environment, mut agent) = start_environment("");
    let items = Vec::from_iter(
        (0..2000).map(|number| format!(r#"{{"id":{number},"big":1234567890123456789012{number}}}"#)),
    );
    let document = format!(r#"{{"total":2000,"items":[{}]}}"#, items.join(","));
    for result in [
        json!({"content": [build_text_block(&document)]}).to_string(),
        format!(r#"{{"content":[],"structuredContent":{document}}}"#),
    ] {
        let receipt = call_raw_result(&mut agent, result);
        let (id, outline) =
            (receipt.expect_json()["callId"].clone(), receipt.expect_json()["outline"].clone());
        assert_eq!(
            (outline, receipt.expect_result().get("structuredContent")),
            (json!("{total, items: [2000 × {id, big}]}"), None)
        );
        assert_eq!(agent.read_result_text(json!({"callId": id})), document);
        assert_eq!(
            agent.read_result_text(json!({"callId": id, "path": "$.items[?@.id == 77].big"})),
            "[123456789012345678901277]"
        );
        assert_eq!(
            agent.read_result_text(json!({"callId": id, "path": "items[*]"})),
            format!("[{}]", items.join(",\n"))
        );
        let mut query_path = |path: &str| agent.call_tool("get_result", json!({"callId": id, "path": path}));
        assert_eq!(query_path("$.items[?@.id == '../../../[[[[[[[']").expect_json()["matches"], 0);
        assert_contains(query_path("$..a..b..c").expect_error_text(), "over a limit");
        assert_contains(query_path("$.items[").expect_error_text(), "not JSONPath");
    }
}

#[test]
fn grep_returns_only_matching_lines_and_context() {
    let (_environment, mut agent) = start_environment("");
    let receipt = agent.call_tool("s__big", json!({"lines": 30_000}));
    let id = receipt.expect_json()["callId"].clone();
    let search_result =
        agent.call_tool("get_result", json!({"callId": id, "grep": "^line (17000|29999):", "context": 1}));
    let line =
        |number: usize, mark| format!("{number}{mark}{}", generate_log(number).lines().last().unwrap());
    let expected = [
        line(16999, '-'),
        line(17000, ':'),
        line(17001, '-'),
        "--".into(),
        line(29998, '-'),
        line(29999, ':'),
        line(30000, '-'),
    ];
    assert_eq!(
        (search_result.expect_text_block(1), &search_result.expect_json()["matches"]),
        (expected.join("\n") + "\n", &json!(2))
    );
    assert!(receipt.raw.len() + search_result.raw.len() < generate_log(30_000).len() / 200);
    assert_contains(
        agent.call_tool("get_result", json!({"callId": id, "grep": "("})).expect_error_text(),
        "not a valid regular expression",
    );
    assert_eq!(
        agent.call_tool("get_result", json!({"callId": id, "grep": r"\w{64}@"})).expect_json()["matches"],
        0
    );
    assert_contains(
        agent.call_tool("get_result", json!({"callId": id, "grep": r"\w{999}"})).expect_error_text(),
        "repeats too much",
    );
    assert_contains(
        agent.call_tool("get_result", json!({"callId": id, "cursor": 1 << 30})).expect_error_text(),
        "past the end",
    );

    let long = ["é".repeat(1_500_000), "needle".into(), "x".repeat(2_000_000)].concat();
    let id =
        call_raw_result(&mut agent, json!({"content": [build_text_block(long)]})).expect_json()["callId"]
            .clone();
    let search_result = agent.read_result_text(json!({"callId": id, "grep": "needle"}));
    assert!(
        search_result.starts_with("1@2999880:…éé")
            && search_result.contains("needle")
            && search_result.len() < 400,
        "{search_result}"
    );
    assert_contains(
        agent.call_tool("get_result", json!({"callId": id, "cursor": 2999880})).expect_text_block(1),
        "éneedlex",
    );
}

#[test]
fn receipts_and_detached_calls_survive_sigkill() {
    let (environment, mut agent) = start_environment("");
    let mut detach = |tool: &str, arguments| {
        let receipt = agent
            .call_tool("call_tool", json!({"tool": tool, "arguments": arguments, "detach": true}))
            .expect_json();
        assert_eq!(receipt["status"], "accepted");
        json!({"callId": receipt["callId"]})
    };
    let interrupted = detach("wait", json!({"gate": environment.resolve_path("gate")}));
    let finished = [
        detach("wait", json!({"say": "small"})),
        detach("big", json!({"lines": 2000})),
        detach("fail", json!({"code": -32602, "message": "bad"})),
    ];
    for id in &finished {
        wait_until("it finishes", || {
            (!agent.call_tool("poll_result", id.clone()).expect_text_block(0).contains("pending"))
                .then_some(())
        });
    }
    assert_eq!(agent.call_tool("poll_result", interrupted.clone()).expect_json()["status"], "pending");
    let hub = environment.get_hub_pid();
    let stored = json!({"callId": agent.call_tool("s__big", json!({"lines": 9000})).expect_json()["callId"]});
    send_signal(&hub, Signal::KILL);

    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Modern);
    assert_eq!(agent.read_result_text(stored), generate_log(9000));
    let [small, large, failed] = finished.map(|id| agent.call_tool("poll_result", id));
    assert_eq!((small.expect_text(), &large.expect_json()["status"]), ("small".into(), &json!("stored")));
    assert_contains(failed.expect_error_text(), r#""status":"failed","error":"bad""#);
    // In a shared store, it might be another replica's until that has been silent for a while.
    wait_until("it is given up", || {
        (environment.store_url.is_none()
            || agent.call_tool("poll_result", interrupted.clone()).is_tool_error())
        .then_some(())
    });
    assert_contains(
        agent.call_tool("poll_result", interrupted).expect_error_text(),
        "its outcome is unknown",
    );
}

#[test]
fn timeout_ms_is_clamped() {
    let (environment, mut agent) = start_environment("call_timeout: 2s");
    for (requested_ms, limit) in [(200, "200ms"), (600_000, "2s")] {
        let call = json!({"tool": "wait", "arguments": {"gate": environment.resolve_path("gate")}, "timeout_ms": requested_ms});
        assert_contains(
            agent.call_tool("call_tool", call).expect_error_text(),
            &format!("no reply within {limit}"),
        );
    }
}

#[test]
fn results_expire_and_one_owner_cannot_evict_another() {
    let environment = TestEnvironment::new(
        &[("s", json!({}))],
        "spool: {max_size: 500KB}\nagents: {quiet: {}, greedy: {}}",
    );
    let (mut quiet, mut greedy) = (
        environment.start_stdio_client("--agent quiet", ProtocolGeneration::Legacy),
        environment.start_stdio_client("--agent greedy", ProtocolGeneration::Legacy),
    );
    let store_result = |agent: &mut StdioClient| json!({"callId": agent.call_tool("s__big", json!({"bytes": 100_000})).expect_json()["callId"]});
    let kept = store_result(&mut quiet);
    let greedy_ids = Vec::from_iter((0..10).map(|_| store_result(&mut greedy)));
    quiet.call_tool("get_result", kept.clone()).expect_json();
    let readable = greedy_ids.iter().map(|id| !greedy.call_tool("get_result", id.clone()).is_tool_error());
    assert_eq!(Vec::from_iter(readable), [[false; 6].as_slice(), &[true; 4]].concat());
    assert_eq!(
        greedy.call_tool("s__big", json!({"bytes": 600_000})).expect_text().len(),
        600_000,
        "what cannot be stored goes through whole"
    );
    assert_contains(environment.run_command("logs"), "went through whole");

    environment.write_file(
        ".config/mcphub/mcphub.yaml",
        &environment.read_config().replace("max_size: 500KB", "ttl: 1ms"),
    );
    wait_until("they expire", || {
        (environment.run_json_command("results list")["results"] == json!([])).then_some(())
    });
    assert_contains(quiet.call_tool("get_result", kept).expect_error_text(), "run the call again");
}

#[test]
fn results_command_lists_shows_and_purges() {
    let (environment, mut agent) = start_environment("");
    let id = agent.call_tool("s__big", json!({"lines": 2000})).expect_json()["callId"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_contains(environment.run_command("results list"), &id);
    environment.run_command("stop");
    assert_eq!(environment.run_command(&format!("results show {id}")), generate_log(2000));
    assert_eq!(
        environment.run_json_command(&format!("results show {id}"))["content"][0]["text"],
        generate_log(2000)
    );
    assert_eq!(environment.run_json_command("results purge")["purged"], 1);
    assert_contains(environment.run_failing_command(&format!("results show {id}")), "no result");
}

#[test]
fn path_and_grep_select_exactly_their_matches() {
    let (_environment, mut agent) = start_environment("response_budget: 1KB");
    let rows =
        Vec::from_iter((700..800).map(|end| format!(r#"{{"id":1234567890123456{end},"user":"u{end}"}}"#)));
    let id =
        call_raw_result(&mut agent, json!({"content": [build_text_block(format!("[{}]", rows.join(",")))]}))
            .expect_json()["callId"]
            .clone();
    assert_eq!(
        agent.read_result_text(json!({"callId": id, "path": "$[?@.id == 1234567890123456789].user"})),
        r#"["u789"]"#
    );
    assert_eq!(
        agent.read_result_text(json!({"callId": id, "path": "$[?@.id > 1234567890123456798].id"})),
        "[1234567890123456799]"
    );

    let line =
        ["x".repeat(2000), "CODE_1".into(), "y".repeat(117), "CODE_2".into(), "z".repeat(2000)].concat();
    let id =
        call_raw_result(&mut agent, json!({"content": [build_text_block(line)]})).expect_json()["callId"]
            .clone();
    assert_contains(agent.read_result_text(json!({"callId": id, "grep": r"CODE_\d"})), "CODE_2");
    assert!(agent.call_tool("s__fail", json!({"code": 1, "message": "x".repeat(100_000)})).raw.len() <= 1024);
}
