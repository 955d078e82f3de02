//! Binding a client or a subagent to a profile.

use crate::support::*;

fn create_environment() -> TestEnvironment {
    TestEnvironment::new(
        &[("s", json!({"tools": ["a", "b"]}))],
        "agents: {claude: {type: claude}}\nprofiles: {p: {tools: {deny: ['s:b']}}}",
    )
}

fn extract_token(entry: &Value) -> &str {
    entry["headers"]["Authorization"].as_str().unwrap().strip_prefix("Bearer ").unwrap()
}

#[test]
fn connect_writes_a_token_that_sync_preserves_and_disconnect_revokes() {
    let environment = create_environment();
    std::fs::write(
        environment.resolve_path(".claude.json"),
        r#"{"mcpServers": {"unscoped": {"command": "x"}}}"#,
    )
    .unwrap();
    let hub = environment.start_http_hub();
    environment.run_command("sync --write");
    let read_entry = || environment.parse_file(".claude.json")["mcpServers"]["mcphub"].clone();
    let get_http_status = |entry: &Value| {
        hub.new_uninitialized_client("/mcp", extract_token(entry), ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}))
            .status
    };
    assert_eq!(
        environment.run_json_command("connect claude-code --profile p")["wider_entries"],
        json!(["unscoped"])
    );
    let first_entry = read_entry();
    assert_eq!(
        (&first_entry["type"], &first_entry["url"], first_entry.get("command")),
        (&json!("http"), &json!(format!("http://{}/mcp", hub.address)), None)
    );
    let mut client = hub.connect_client("/mcp", extract_token(&first_entry), ProtocolGeneration::Legacy);
    assert_eq!(client.list_tool_names(), ["s__a"]);
    assert_eq!(environment.get_file_mode(".claude.json"), 0o600);
    environment.run_command("sync --write");
    assert_eq!(read_entry(), first_entry);

    environment.run_command("connect claude --profile p");
    let second_entry = read_entry();
    assert_eq!([get_http_status(&first_entry), get_http_status(&second_entry)], [401, 200]);
    environment.run_command("disconnect claude");
    assert_eq!((get_http_status(&second_entry), read_entry()), (401, Value::Null));
}

#[test]
fn connect_without_a_listener_writes_a_stdio_entry() {
    let environment = create_environment();
    assert_contains(
        environment.try_run_command("connect claude --profile p").stderr,
        "no HTTP listener is running",
    );
    environment.run_command("sync --write");
    assert_eq!(
        environment.parse_file(".claude.json")["mcpServers"]["mcphub"]["args"],
        json!(["mcp", "serve", "--profile", "p"])
    );
    assert_eq!(environment.run_json_command("token list")["tokens"], json!([]));
}

#[test]
fn subagent_gets_an_inline_gateway_and_no_other_server() {
    let environment = create_environment();
    let hub = environment.start_http_hub();
    let file = ".claude/agents/reviewer.md";
    environment.write_file(
        file,
        "---\nname: reviewer # mine\ntools: Read, Bash, mcp__unscoped__*\n---\nReview it.\n---\n",
    );
    // The second run must replace the entry of the first.
    for _ in 0..2 {
        environment.run_command("connect claude-code --subagent reviewer --profile p");
    }
    let text = environment.read_file(file);
    assert_contains(&text, "# mine");
    assert!(text.ends_with("\n---\nReview it.\n---\n"), "{text}");
    assert_eq!(environment.get_file_mode(file), 0o600);
    environment.write_file("front.yaml", text.split("---\n").nth(1).unwrap());
    let front_matter = environment.parse_file("front.yaml");
    assert_eq!(
        (&front_matter["tools"], front_matter["mcpServers"].as_array().unwrap().len()),
        (&json!("Read, Bash, mcp__mcphub-reviewer__*"), 1)
    );
    let token = extract_token(&front_matter["mcpServers"][0]["mcphub-reviewer"]);
    assert_eq!(hub.connect_client("/mcp", token, ProtocolGeneration::Modern).list_tool_names(), ["s__a"]);

    let git_status =
        std::process::Command::new("git").args(["init", "-q"]).arg(environment.resolve_path("repo")).status();
    assert!(git_status.unwrap().success());
    let connect_in_repository = "connect claude --subagent new --profile p --dir repo/.claude/agents";
    assert_contains(environment.run_failing_command(connect_in_repository), "Git would track");
    assert!(!environment.resolve_path("repo/.claude").exists());
    environment.run_command(&format!("{connect_in_repository} --allow-git"));
    assert_contains(
        environment.read_file("repo/.claude/agents/new.md"),
        "Read, Grep, Glob, mcp__mcphub-new__*",
    );
}

#[test]
fn disconnect_revokes_the_token_if_the_file_is_invalid() {
    let environment = create_environment();
    let hub = environment.start_http_hub();
    environment.run_command("connect claude --profile p");
    let entry = environment.parse_file(".claude.json")["mcpServers"]["mcphub"].clone();
    environment.write_file(".claude.json", "{");
    assert_contains(environment.run_failing_command("disconnect claude"), "token is revoked");
    assert_eq!(
        hub.new_uninitialized_client("/mcp", extract_token(&entry), ProtocolGeneration::Modern)
            .post_request("tools/list", json!({}))
            .status,
        401
    );
}
