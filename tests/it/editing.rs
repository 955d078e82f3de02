//! The commands that edit the config, and those that report on it.

use crate::support::*;

#[test]
fn servers_are_added_disabled_and_removed_in_every_format() {
    for format in ["yaml", "toml", "json"] {
        let environment = TestEnvironment::new(&[], "");
        std::fs::remove_file(environment.resolve_path(".config/mcphub/mcphub.yaml")).unwrap();
        let file = environment.run_command(&format!("init --format {format}")).trim().to_owned();
        let comments = Vec::from_iter(
            environment.read_file(&file).lines().filter(|line| line.starts_with('#')).map(String::from),
        );
        environment.run_command("add files --env K=${K} -- npx -y pkg 1.10");
        environment.run_command("add remote https://example.com/mcp");
        environment.run_command(r#"add {"mcpServers":{"git":{"command":"uvx","args":["mcp-server-git"]}}}"#);
        assert_contains(environment.run_failing_command("add git x"), "server git exists");
        environment.run_command("disable files git");
        environment.run_command("enable git");
        environment.run_command("pin git files__read");
        environment.run_command("unpin git");
        let config = environment.parse_file(&file);
        assert_eq!(
            config["servers"],
            json!({
                "files": {"command": "npx", "args": ["-y", "pkg", "1.10"], "env": {"K": "${K}"}, "enabled": false},
                "remote": {"url": "https://example.com/mcp"},
                "git": {"command": "uvx", "args": ["mcp-server-git"], "enabled": true},
            })
        );
        assert_eq!(config["pin"], json!(["files__read"]));
        environment.run_command("remove files remote git");
        assert_eq!(
            (
                environment.run_json_command("list")["servers"].clone(),
                environment.run_json_command("pin")["pin"].clone()
            ),
            (json!([]), json!([]))
        );
        assert_eq!(comments.is_empty(), format == "json", "only the JSON template has no comments");
        for comment in &comments {
            assert_contains(environment.read_file(&file), comment);
        }
    }
}

#[test]
fn removing_a_server_does_not_widen_any_scope() {
    let config = "groups: {g: [a]}\nagents: {x: {servers: [a], tools: [a__echo]}}\nprofiles: {p: {servers: [a], tools: {classify: {'a:x': read}}}}";
    let environment = TestEnvironment::new(&[("a", json!({})), ("b", json!({}))], config);
    assert_eq!(environment.run_json_command("groups")["groups"], json!({"g": ["a"]}));
    environment.run_command("use g --only");
    assert_eq!(environment.run_json_command("status")["servers"][1]["state"], "disabled");
    environment.run_command("enable b");
    environment.run_command("remove a");
    for flags in ["--agent x", "--profile p"] {
        let tools = environment.start_stdio_client(flags, ProtocolGeneration::Legacy).list_tool_names();
        assert!(tools.is_empty(), "{flags}: {tools:?}");
    }
}

#[test]
fn recorded_calls_appear_in_pin_top_and_status() {
    let environment = TestEnvironment::new(
        &[("a", json!({})), ("b", json!({}))],
        "agents: {x: {servers: [a]}, y: {servers: [b]}}",
    );
    for tool in ["info", "echo", "echo"] {
        environment.run_command(&format!("call a__{tool} --agent x"));
    }
    environment.run_command("pin --top 1 --since 7d");
    assert_eq!(environment.run_json_command("pin")["pin"], json!(["a__echo"]));
    assert_eq!(environment.run_json_command("status")["never_used"], json!(["b"]));
    let status = environment.run_json_command("status --server a");
    assert_eq!(
        (&status["servers"][0]["calls"], &status["agents"][0]["name"], status["agents"].get(1)),
        (&json!(3), &json!("x"), None)
    );
    assert_contains(environment.run_command("doctor --server a"), "routed to x, and has had 3 calls");
    assert_contains(environment.run_command("status --markdown"), "| SERVER | STATE |");
    let context_sizes = environment.run_json_command("status --what-if")["agents"][0].clone();
    let mut client = environment.start_stdio_client("--agent x", ProtocolGeneration::Legacy);
    let tool_list = client.send_request("tools/list", json!({}));
    assert_eq!(context_sizes["all_bytes"], tool_list.expect_result().to_string().len());
    assert!(context_sizes["lazy_bytes"].as_u64().unwrap() < context_sizes["all_bytes"].as_u64().unwrap());
}

#[test]
fn schema_and_completion_script_are_generated() {
    let environment = TestEnvironment::new(&[], "");
    let schema = environment.run_json_command("schema");
    assert!(
        schema["additionalProperties"] == false
            && schema["$defs"]["Server"]["properties"]["share"].is_object()
    );
    assert_contains(environment.run_command("completion bash"), "offload");
}
