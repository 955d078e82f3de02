//! Writing agents' own config files, and undoing that.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const MCPHUB_PATH: &str = env!("CARGO_BIN_EXE_mcphub");

/// Each client type, the path of its file, and the key of its servers. `APPS` depends on the platform.
const CLIENT_FILES: [(&str, &str, &str); 17] = [
    ("claude", ".claude.json", "mcpServers"),
    ("claude-desktop", "APPS/Claude/claude_desktop_config.json", "mcpServers"),
    ("codex", ".codex/config.toml", "mcp_servers"),
    ("copilot", ".copilot/mcp-config.json", "mcpServers"),
    ("crush", ".config/crush/crush.json", "mcp"),
    ("cursor", ".cursor/mcp.json", "mcpServers"),
    ("forge", ".forge/.mcp.json", "mcpServers"),
    ("gemini", ".gemini/settings.json", "mcpServers"),
    ("hermes", ".hermes/config.yaml", "mcp_servers"),
    ("kilo", ".config/kilo/kilo.jsonc", "mcp"),
    ("kimi", ".kimi/mcp.json", "mcpServers"),
    ("local-agent", ".config/local-agent/config.yaml", "servers"),
    ("opencode", ".config/opencode/opencode.jsonc", "mcp"),
    ("qwen", ".qwen/settings.json", "mcpServers"),
    ("vscode", "APPS/Code/User/mcp.json", "servers"),
    ("windsurf", ".codeium/windsurf/mcp_config.json", "mcpServers"),
    ("zed", ".config/zed/settings.json", "context_servers"),
];

#[test]
fn every_client_type_gets_a_gateway_entry() {
    let agents = String::from_iter(
        CLIENT_FILES
            .map(|(client_type, ..)| format!("  my-{client_type}: {{type: {client_type}, pin: []}}\n")),
    );
    let environment = TestEnvironment::new(&[("s", json!({"tools": ["a"]}))], &format!("agents:\n{agents}"));
    assert_contains(environment.run_command("sync"), r#"["mcp","serve","--agent","my-codex"]"#);
    assert!(!environment.resolve_path(".codex").exists() && environment.get_started_pids("s").is_empty());
    environment.run_command("sync --write");
    assert_eq!(
        environment.run_json_command("status")["servers"][0]["tools"],
        1,
        "`sync --write` caches the catalog"
    );
    let application_directory =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    for (client_type, file, key) in CLIENT_FILES {
        let servers = environment.parse_file(&file.replace("APPS", application_directory))[key].clone();
        let entry = servers.get("mcphub").unwrap_or(&servers[0]);
        // `command` is a string, or an array that includes the arguments.
        let mut command_line = entry["command"].as_array().cloned().unwrap_or(vec![entry["command"].clone()]);
        command_line.extend(entry["args"].as_array().cloned().unwrap_or_default());
        assert_eq!(
            json!(command_line),
            json!([MCPHUB_PATH, "mcp", "serve", "--agent", format!("my-{client_type}")]),
            "{client_type}"
        );
    }
    let reports = environment.run_json_command("sync --write")["agents"].as_array().unwrap().clone();
    assert_eq!(reports.len(), CLIENT_FILES.len());
    assert!(reports.iter().all(|report| report["changes"] == json!([])), "{reports:?}");
    environment.run_command("sync --rollback");
    assert!(CLIENT_FILES.iter().all(|(_, file, _)| {
        !environment.resolve_path(&file.replace("APPS", application_directory)).exists()
    }));
}

#[test]
fn gateway_entry_has_only_the_required_flags_and_variables() {
    let agents = "agents: {codex: {type: codex}, gemini: {type: gemini, response_budget: 0}, claude: {type: claude, disabled: true}}";
    let environment =
        TestEnvironment::new(&[("s", json!({"config": {"env": {"KEY": "${MY_KEY:-none}"}}}))], agents);
    environment.run_command("sync --write");
    let codex = environment.parse_file(".codex/config.toml")["mcp_servers"]["mcphub"].clone();
    let gemini = environment.parse_file(".gemini/settings.json")["mcpServers"]["mcphub"].clone();
    assert_eq!(
        (&codex["args"], &gemini["args"]),
        (&json!(["mcp", "serve"]), &json!(["mcp", "serve", "--agent", "gemini"]))
    );
    assert!(
        ["MY_KEY", "DOCKER_HOST", "SSH_AUTH_SOCK"]
            .iter()
            .all(|name| codex["env_vars"].as_array().unwrap().contains(&json!(name)))
    );
    assert_eq!(gemini["env"]["MY_KEY"], "${MY_KEY}");
    assert!(!environment.resolve_path(".claude.json").exists());

    let other_config = environment
        .write_file("other.json", r#"{"agents": {"a": {"type": "claude", "path": "~/elsewhere.json"}}}"#);
    environment.run_command("sync --write --config other.json --db state");
    assert_eq!(
        environment.parse_file("elsewhere.json")["mcpServers"]["mcphub"]["args"],
        json!(["mcp", "serve", "--config", other_config, "--db", environment.resolve_path("state")])
    );
    environment.run_command("stop --db state");
}

#[test]
fn unrelated_text_is_preserved_byte_for_byte() {
    let json = "// café\n{\n\t\"n\": 1.50E+3,\n\t\"mcpServers\": {\n\t\t\"mine\": {\"command\": \"x\"} // comment\n\t},\n\t\"z\": \"\\u00e9\"\n}";
    let toml = "# café\nn = 0x1F   # comment\n\n[mcp_servers.mine]\ncommand = 'x'\n\n[z]\na = [ 1,\n\t2 ]\n";
    let yaml = "# café\nn: 0755\nmcp_servers:\n    mine:   # comment\n        command: x\nz: |\n    text\n";
    let list = "servers:\n  - name: mine # comment\n    command: x\nz: 1\n";
    let sources = [
        ("gemini", json),
        ("claude", r#"{"a":1,"mcpServers":{"mine":{"command":"x"}}}"#),
        ("codex", toml),
        ("hermes", yaml),
        ("local-agent", list),
    ];
    for ((client_type, source), uses_crlf) in
        sources.into_iter().flat_map(|source| [(source, false), (source, true)])
    {
        let source =
            if uses_crlf { format!("\u{feff}{}", source.replace('\n', "\r\n")) } else { source.into() };
        let build_config =
            |mode| format!("agents: {{a: {{type: {client_type}, path: ~/link, mode: {mode}, servers: []}}}}");
        let environment = TestEnvironment::new(&[], &build_config("gateway"));
        std::fs::set_permissions(environment.write_file("real", &source), PermissionsExt::from_mode(0o640))
            .unwrap();
        std::os::unix::fs::symlink("real", environment.resolve_path("link")).unwrap();
        let backup =
            environment.run_json_command("sync --write")["agents"][0]["backup"].as_str().unwrap().to_owned();
        assert!(backup.ends_with(".bak") && environment.read_file(&backup) == source);

        let written = environment.read_file("real");
        let mut written_characters = written.chars();
        assert!(
            written.contains("mcphub")
                && source.chars().all(|expected| written_characters.any(|actual| actual == expected)),
            "the original text is not a subsequence of: {written}"
        );
        assert!(
            !uses_crlf || !written.replace("\r\n", "").contains('\n') || !source.contains('\n'),
            "{written:?}"
        );
        assert!(environment.resolve_path("link").is_symlink() && environment.get_file_mode("real") == 0o640);
        environment.write_config(&[], &build_config("direct"));
        environment.run_command("sync --write");
        assert_eq!(environment.read_file("real"), source, "removing the entry restores the original text");
    }
}

#[test]
fn direct_mode_writes_each_client_format_without_resolving_secrets() {
    let config = r#"servers:
  local: {command: ./bin/tool, args: [--x], env: {KEY: "${KEY}", PLAIN: MARKER-literal}}
  remote: {url: "https://example.com/mcp", headers: {Authorization: "Bearer ${TOKEN}"}}
  sse: {url: "https://example.com/events", transport: sse}
  file_secret: {command: x, env: {KEY: "${file:key}"}}
  off: {command: x, enabled: false}
agents:
  codex: {type: codex, mode: direct}
  opencode: {type: opencode, mode: direct, servers: [local, remote]}
  qwen: {type: qwen, mode: direct, servers: [remote, sse]}"#;
    let environment = TestEnvironment::new(&[], config);
    let output = capture_output(
        environment
            .build_command("sync --write")
            .env("KEY", "MARKER-resolved")
            .env("TOKEN", "MARKER-resolved"),
    );
    assert!(output.code == 0 && !(output.stdout + &output.stderr).contains("MARKER"));
    for note in ["server sse is skipped for codex: it has no sse transport", "server file_secret is skipped"]
    {
        assert_contains(&output.stderr, note);
    }
    let (tool_path, url) = (environment.resolve_path(".config/mcphub/bin/tool"), "https://example.com/mcp");
    assert_eq!(
        environment.parse_file(".codex/config.toml")["mcp_servers"],
        json!({
            "remote": {"url": url, "bearer_token_env_var": "TOKEN"},
            "local": {"command": tool_path, "args": ["--x"], "env": {"PLAIN": "MARKER-literal"}, "env_vars": ["KEY"]},
        })
    );
    assert_eq!(
        environment.parse_file(".config/opencode/opencode.jsonc")["mcp"],
        json!({
            "remote": {"type": "remote", "url": url, "headers": {"Authorization": "Bearer {env:TOKEN}"}},
            "local": {"type": "local", "command": [tool_path, "--x"], "environment": {"KEY": "{env:KEY}", "PLAIN": "MARKER-literal"}},
        })
    );
    assert_eq!(
        environment.parse_file(".qwen/settings.json")["mcpServers"],
        json!({
            "remote": {"httpUrl": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}, "sse": {"url": "https://example.com/events"},
        })
    );
}

#[test]
fn error_for_one_agent_does_not_stop_the_others() {
    let environment = TestEnvironment::new(
        &[],
        "agents: {claude: {type: claude}, codex: {type: codex}, cursor: {type: cursor}, gemini: {type: gemini}, hermes: {type: hermes}}",
    );
    let (invalid_json, conflicting_json) =
        ("{\n  \"a\": 1,\n  oops\n}", r#"{"mcpServers": {"mcphub": {"command": "mine"}}}"#);
    for (file, content) in [
        (".claude.json", invalid_json),
        (".cursor/mcp.json", conflicting_json),
        (".gemini/settings.json", ""),
        (".hermes/config.yaml", "mcp_servers:\nz: 1\n"),
    ] {
        environment.write_file(file, content);
    }
    let output = environment.run_failing_command("sync --write");
    assert_contains(&output, ".claude.json:4: ");
    assert_contains(&output, "your own entry `mcphub` conflicts with mcphub's");
    assert_eq!(
        [environment.read_file(".claude.json"), environment.read_file(".cursor/mcp.json")],
        [invalid_json, conflicting_json]
    );
    let states = Vec::from_iter(
        environment.run_json_command("agents")["agents"]
            .as_array()
            .unwrap()
            .iter()
            .map(|agent| agent["sync"].clone()),
    );
    assert_eq!(states, ["unreadable", "in sync", "clash", "in sync", "in sync"]);
    assert_contains(environment.run_failing_command("doctor"), "FAIL agent claude");
}

#[test]
fn rollback_preserves_later_changes_by_the_client() {
    let environment = TestEnvironment::new(&[], "agents: {claude: {type: claude}}");
    environment.write_file(".claude.json", "{}");
    environment.run_command("sync --write");
    let mut rewritten = environment.parse_file(".claude.json");
    rewritten["numStartups"] = json!(2);
    rewritten["mcpServers"]["added_by_client"] = json!({"command": "x"});
    environment.write_file(".claude.json", &rewritten.to_string());
    environment.write_config(&[], "agents: {claude: {type: claude, servers: []}}");
    assert_contains(environment.run_command("status"), "drifted");
    environment.run_command("sync --write");
    environment.run_command("sync --rollback");
    assert_eq!(environment.read_file(".claude.json"), rewritten.to_string());
    environment.run_command("sync --rollback");
    assert_eq!(
        environment.parse_file(".claude.json"),
        json!({"mcpServers": {"added_by_client": {"command": "x"}}, "numStartups": 2})
    );
    assert_contains(environment.run_failing_command("sync --rollback"), "no sync to undo");
}

#[test]
fn dry_run_masks_secrets() {
    let args =
        json!(["mcp", "serve", "--token", "SECRET-1", "--config", r#"{"apiKey":"SECRET-2"}"#, "-pSECRET-3"]);
    let server = json!({"command": "other", "args": args, "env": {"A": r#"{"Authorization":"SECRET-4"}"#}});
    let environment = TestEnvironment::new(&[], "");
    let config = json!({"servers": {"s": server}, "agents": {"claude": {"mode": "direct"}}});
    environment.write_file("c.json", &config.to_string());
    let output = environment.run_command("sync --config c.json");
    assert!(output.contains("--token") && !output.contains("SECRET"), "{output}");
}

#[test]
fn edited_list_preserves_comments() {
    let environment = TestEnvironment::new(&[], "");
    let list = "[\n  \"a__x\", # comment x\n  \"b__y\", # comment y\n]\n";
    let yaml =
        format!("servers: {{a: {{command: a}}, b: {{command: b}}}}\npin: {}", list.replace("\n]", "\n ]"));
    environment.write_file("c.yaml", &yaml);
    environment.write_file(
        "c.toml",
        &format!("pin = {list}[servers.a]\ncommand = 'a'\n[servers.b]\ncommand = 'b'\n"),
    );
    for file in ["c.yaml", "c.toml"] {
        environment.run_command(&format!("pin b__z --config {file}"));
        environment.run_command(&format!("remove a --config {file}"));
    }
    assert_contains(environment.read_file("c.yaml"), "# comment x\n# comment y\npin: [b__y, b__z]\n");
    assert_contains(environment.read_file("c.toml"), "pin = [\n  \"b__y\", # comment y\n  \"b__z\",\n]\n");
}

#[test]
fn updated_list_entry_preserves_comments_and_numbers() {
    let environment = TestEnvironment::new(&[], "agents: {local-agent: {}}");
    let file = ".config/local-agent/config.yaml";
    environment.write_file(file, "servers:\n  - name: mine\n    command: x\n");
    environment.run_command("sync --write");
    environment
        .write_file(file, &environment.read_file(file).replace("]}\n", "], weight: 1.50} # comment\n"));
    environment.write_config(&[], "agents: {local-agent: {pin: []}}");
    environment.run_command("sync --write");
    assert_contains(environment.read_file(file), "\n  # comment\n");
    let entry = &environment.parse_file(file)["servers"][1];
    assert_eq!((&entry["weight"], &entry["args"][2]), (&json!(1.5), &json!("--agent")));
}
