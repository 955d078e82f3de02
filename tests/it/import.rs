//! `init --from-agents`, followed by `sync`, `offload` and `sync --rollback`.

use crate::support::*;

const CONFIG_PATH: &str = ".config/mcphub/mcphub.yaml";

#[test]
fn import_preserves_the_servers_and_tools_of_each_client() {
    let environment = TestEnvironment::new(&[], "");
    std::fs::remove_file(environment.resolve_path(CONFIG_PATH)).unwrap();
    let build_entry = |name: &str| {
        let spec_path = environment.write_spec(name, &json!({"tools": ["a", "b", "c"]}));
        json!({"command": get_fixture_path(), "args": [spec_path]})
    };
    let (shared, mut with_allowlist, mut with_denylist) =
        (build_entry("shared"), build_entry("shared"), build_entry("other"));
    let claude = json!({"mcpServers": {
        "shared": shared, "broken": {"command": "no-such-command", "env": {"KEY": "${KEY:-x}"}, "timeout": 30},
        "mcphub-old": {"command": "/usr/bin/mcphub", "args": ["mcp", "serve"]}, "relative": {"command": "./run"},
    }});
    with_allowlist["includeTools"] = json!(["a"]);
    with_denylist["excludeTools"] = json!(["b"]);
    let codex = format!(
        "# mine\n[mcp_servers.shared]\ncommand = {}\nargs = {}\nenabled = false\n\n[mcp_servers.remote]\nurl = 'http://127.0.0.1:1/'\nbearer_token_env_var = 'T'\nenabled = false\n",
        shared["command"], shared["args"]
    );
    let files = [
        (".claude.json", format!("{claude:#}")),
        (
            ".gemini/settings.json",
            format!("{:#}", json!({"mcpServers": {"renamed": with_allowlist, "shared": with_denylist}})),
        ),
        (".codex/config.toml", codex),
    ];
    for (file, content) in &files {
        environment.write_file(file, content);
    }

    let stderr = environment.try_run_command("init --from-agents").stderr;
    for note in [
        "gemini's renamed is imported as shared (the two are identical)",
        "imported as shared-gemini (a conflict",
        "relative stays in claude's own file",
    ] {
        assert_contains(&stderr, note);
    }
    let config = environment.parse_file(CONFIG_PATH);
    assert_eq!(environment.get_file_mode(CONFIG_PATH), 0o600);
    assert_eq!(
        Vec::from_iter(config["servers"].as_object().unwrap().keys()),
        ["broken", "remote", "shared", "shared-gemini"]
    );
    assert_eq!(
        config["servers"]["broken"],
        json!({"command": "no-such-command", "env": {"KEY": "${KEY:-x}"}, "inherit_env": true})
    );
    assert_eq!(
        config["servers"]["remote"],
        json!({"url": "http://127.0.0.1:1/", "headers": {"Authorization": "Bearer ${T}"}, "enabled": false})
    );
    assert!(config["servers"]["shared-gemini"].get("inherit_env").is_none());
    let list_tools = |agent| {
        environment
            .start_stdio_client(&format!("--agent {agent}"), ProtocolGeneration::Legacy)
            .list_tool_names()
    };
    assert_eq!(
        ["claude", "codex", "gemini"].map(list_tools),
        [
            &["shared__a", "shared__b", "shared__c"][..],
            &[],
            &["shared-gemini__a", "shared-gemini__c", "shared__a"]
        ]
    );

    assert_contains(environment.run_failing_command("offload"), "run `mcphub sync --write` first");
    environment.run_command("sync --write");
    let synced_text = environment.read_file(".claude.json");
    assert_contains(
        environment.try_run_command("offload").stderr,
        "broken stays: through the gateway it cannot start",
    );
    assert_eq!(environment.read_file(".claude.json"), synced_text);
    environment.run_command("offload --write");
    let list_entry_names = |file| {
        Vec::from_iter(environment.parse_file(file)["mcpServers"].as_object().unwrap().keys().cloned())
    };
    assert_eq!(
        [list_entry_names(".claude.json"), list_entry_names(".gemini/settings.json")],
        [&["broken", "mcphub-old", "relative", "mcphub"][..], &["mcphub"]]
    );
    // The first rollback undoes `offload`, and the second `sync`.
    environment.run_command("sync --rollback");
    environment.run_command("sync --rollback");
    for (file, content) in &files {
        assert_eq!(environment.read_file(file), *content);
    }
}

#[test]
fn import_preserves_tool_filters_and_skips_non_portable_entries() {
    let environment = TestEnvironment::new(&[], "");
    std::fs::remove_file(environment.resolve_path(CONFIG_PATH)).unwrap();
    let spec_path = environment.write_spec("s", &json!({"tools": ["a", "b"]}));
    let base_entry = json!({"command": get_fixture_path(), "args": [spec_path]});
    let build_entry_with = |key: &str, value: Value| {
        let mut entry = base_entry.clone();
        entry[key] = value;
        entry
    };
    let claude_servers =
        json!({"s": base_entry, "socket": {"url": "ws://127.0.0.1:1"}, "blank": {"command": ""}});
    let files = [
        (".claude.json", json!({"mcpServers": claude_servers})),
        (".claude/settings.json", json!({"permissions": {"deny": ["mcp__s__b", "Bash"]}})),
        (
            ".kimi-code/mcp.json",
            json!({"mcpServers": {"s": build_entry_with("disabledTools", json!(["a"]))}}),
        ),
        (".hermes/config.yaml", json!({"mcp_servers": {"s": build_entry_with("enabled", json!("no"))}})),
        (
            ".gemini/settings.json",
            json!({"mcpServers": {"s": base_entry, "bare": build_entry_with("args", json!(["$HOME/x"]))}}),
        ),
        (".gemini/mcp-server-enablement.json", json!({"s": {"enabled": false}})),
    ];
    for (file, content) in &files {
        environment.write_file(file, &content.to_string());
    }
    let stderr = environment.try_run_command("init --from-agents").stderr;
    for note in ["socket stays", "blank stays", "bare stays"] {
        assert_contains(&stderr, note);
    }
    let list_tools = |agent| {
        environment
            .start_stdio_client(&format!("--agent {agent}"), ProtocolGeneration::Legacy)
            .list_tool_names()
    };
    assert_eq!(["claude", "kimi", "hermes", "gemini"].map(list_tools), [&["s__a"][..], &["s__b"], &[], &[]]);
}

#[test]
fn offload_preserves_comments_and_entries_without_an_equivalent() {
    let environment =
        TestEnvironment::new(&[("s", json!({"tools": ["a", "b"]}))], "agents: {codex: {type: codex}}");
    let server = &environment.parse_file(CONFIG_PATH)["servers"]["s"];
    let (file, leading_comments) = (".codex/config.toml", "# mine\n\n# [mcp_servers.old]\n");
    let duplicate_entry =
        format!("[mcp_servers.s]\ncommand = {}\nargs = {}\n", server["command"], server["args"]);
    environment.write_file(file, &format!("{leading_comments}{duplicate_entry}disabled_tools = ['b']\n"));
    environment.run_command("sync --write");
    assert_contains(environment.try_run_command("offload --write").stderr, "s stays: it hides b");

    let unfiltered = environment.read_file(file).replace("disabled_tools = ['b']\n", "");
    environment.write_file(file, &format!("{unfiltered}enabled = false\n"));
    assert_contains(environment.run_failing_command("offload --write"), "settings disable `mcphub`");
    assert_eq!(environment.run_json_command("agents")["agents"][0]["sync"], "off");

    environment.write_file(file, &unfiltered);
    environment.run_command("offload --write");
    assert_eq!(environment.read_file(file), unfiltered.replace(&duplicate_entry, ""));
}
