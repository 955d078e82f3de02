//! Which tools each agent sees and may call.

use crate::support::*;

fn create_environment(agents: &str) -> TestEnvironment {
    let git = json!({"tools": ["git_log", "status", "big"]});
    let disabled_server = json!({"tools": ["x"], "config": {"enabled": false}});
    TestEnvironment::new(
        &[("files", json!({"tools": ["read", "write"]})), ("git", git), ("off", disabled_server)],
        agents,
    )
}

const ALL_TOOLS: [&str; 5] = ["files__read", "files__write", "git__big", "git__log", "git__status"];

#[test]
fn omitted_empty_and_explicit_lists_select_different_tools() {
    let environment = create_environment(
        "agents:
  open: {}
  no_servers: {servers: []}
  no_tools: {tools: []}
  by_server: {servers: [git, off]}
  by_tool: {tools: [files__read, git__git_log]}
  by_both: {servers: [git], tools: [git__status]}",
    );
    let cases: [(&str, &[&str]); 7] = [
        ("", &ALL_TOOLS),
        ("--agent open", &ALL_TOOLS),
        ("--agent no_servers", &[]),
        ("--agent no_tools", &[]),
        ("--agent by_server", &ALL_TOOLS[2..]),
        ("--agent by_tool", &["files__read", "git__log"]),
        ("--agent by_both", &["git__status"]),
    ];
    // All agents are connected at once, to detect a scope that leaks into another agent's view.
    let mut agents =
        cases.map(|(flags, _)| environment.start_stdio_client(flags, ProtocolGeneration::Legacy));
    for (agent, (flags, expected)) in agents.iter_mut().zip(cases) {
        assert_eq!(agent.list_tool_names(), expected, "{flags}");
        assert_eq!(agent.list_field_values("tools/list", "tools", "name")[..8], META_TOOLS);
        for tool in ALL_TOOLS.into_iter().filter(|tool| *tool != "git__big") {
            let reply = agent.call_tool(tool, json!({}));
            if expected.contains(&tool) {
                reply.expect_text();
            } else {
                assert_eq!(reply.expect_error_text(), format!("tool {tool} is out of scope for this agent"));
            }
        }
    }
    assert!(environment.get_started_pids("off").is_empty());
}

#[test]
fn server_out_of_scope_is_never_started() {
    let environment = create_environment("agents: {a: {servers: [git]}, b: {tools: [git__log]}}");
    for name in ["a", "b"] {
        let mut agent =
            environment.start_stdio_client(&format!("--agent {name}"), ProtocolGeneration::Modern);
        let matches = agent.search_tools("read write log");
        assert!(!matches.is_empty() && matches.iter().all(|name| name.starts_with("git__")), "{matches:?}");
        assert_eq!(
            agent.call_tool("list_servers", json!({})).expect_json()["servers"].as_array().unwrap().len(),
            1
        );
        for meta_tool in ["call_tool", "describe_tool"] {
            for arguments in [json!({"tool": "files__read"}), json!({"server": "files", "tool": "read"})] {
                assert_contains(
                    agent.call_tool(meta_tool, arguments).expect_error_text(),
                    "tool files__read is out of scope for this agent",
                );
            }
        }
        assert!(!agent.call_tool("resolve_tool", json!({"query": "files__read"})).raw.contains("files__"));
    }
    assert!(environment.get_started_pids("files").is_empty());
}

#[test]
fn unknown_agent_fails_and_lists_the_known_names() {
    let environment = create_environment("agents: {codex: {}, claude: {}}");
    assert_contains(
        environment.run_failing_command("mcp serve --agent codx"),
        "did you mean `codex`? (known: claude, codex)",
    );
    assert!(environment.get_hub_pid().is_null());
    let _running = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_contains(environment.run_failing_command("mcp serve --agent codx"), "claude, codex");
}

#[test]
fn lazy_mode_lists_pinned_tools_and_searches_all() {
    let environment = create_environment(
        "expose: lazy
pin: [files, git__git_log]
agents:
  inherits: {}
  none: {pin: []}
  own: {pin: ['git__*'], servers: [git, files], tools: [git__status, files__read]}
  eager: {expose: all, pin: []}",
    );
    let cases: [(&str, &[&str]); 4] = [
        ("inherits", &["files__read", "files__write", "git__log"]),
        ("none", &[]),
        ("own", &["git__status"]),
        ("eager", &ALL_TOOLS),
    ];
    for (name, expected) in cases {
        let mut agent =
            environment.start_stdio_client(&format!("--agent {name}"), ProtocolGeneration::Legacy);
        assert_eq!(agent.list_tool_names(), expected, "{name}");
        let response = agent.send_request("tools/list", json!({}));
        let tools = response.expect_result()["tools"].as_array().unwrap().clone();
        assert_eq!(tools.len(), META_TOOLS.len() + expected.len());
        for tool in tools {
            assert_eq!(tool["_meta"]["anthropic/alwaysLoad"] == true, name != "eager", "{tool}");
        }
        assert!(name != "none" || response.raw.len() < 4000, "{}", response.raw.len());
        assert_eq!(agent.search_tools("read")[0], "files__read");
        agent.call_tool("files__read", json!({})).expect_text();
        agent.call_tool("mcphub_call_tool", json!({"tool": "status"})).expect_text();
    }
}

#[test]
fn tool_schema_budget_omits_tools_that_do_not_fit() {
    let tools = [("a", 100), ("b", 900), ("c", 100), ("d", 600), ("e", 10)]
        .map(|(name, size)| build_tool_definition(name, &"x".repeat(size), Value::Null));
    let config = "agents: {tight: {tool_schema_budget: 600B}, zero: {tool_schema_budget: 0}, lazy: {expose: lazy, pin: [s__b, s__c], tool_schema_budget: 600}}";
    let environment = TestEnvironment::new(&[("s", json!({"tools": tools}))], config);
    for (name, expected) in [("tight", &["s__a", "s__c", "s__e"][..]), ("zero", &[]), ("lazy", &["s__c"])] {
        let mut agent =
            environment.start_stdio_client(&format!("--agent {name}"), ProtocolGeneration::Legacy);
        assert_eq!(agent.list_tool_names(), expected);
        assert_eq!(
            agent.call_tool("describe_tool", json!({"tool": "s__b"})).expect_json()["description"]
                .as_str()
                .unwrap()
                .len(),
            900
        );
        agent.call_tool("s__b", json!({})).expect_text();
    }
}

#[test]
fn stored_result_is_checked_against_the_current_scope() {
    let environment = create_environment("agents: {a: {servers: [git]}, b: {}}");
    let mut owner = environment.start_stdio_client("--agent a", ProtocolGeneration::Legacy);
    let mut other_agent = environment.start_stdio_client("--agent b", ProtocolGeneration::Legacy);
    let arguments =
        json!({"callId": owner.call_tool("git__big", json!({"lines": 2000})).expect_json()["callId"]});
    owner.call_tool("get_result", arguments.clone()).expect_json();
    let unknown_id_error =
        other_agent.call_tool("get_result", json!({"callId": "00000000deadbeef"})).expect_error_text();
    assert_eq!(other_agent.call_tool("get_result", arguments.clone()).expect_error_text(), unknown_id_error);

    environment.write_file(
        ".config/mcphub/mcphub.yaml",
        &environment.read_config().replace("servers: [git]", "tools: [git__log]"),
    );
    owner.wait_for_method("notifications/tools/list_changed");
    assert_eq!(owner.call_tool("get_result", arguments.clone()).expect_error_text(), unknown_id_error);
    assert_eq!(owner.call_tool("poll_result", arguments).expect_error_text(), unknown_id_error);
}
