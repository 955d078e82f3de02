//! Reading and editing the config file.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mcphub::config::{Config, Transport};

use crate::support::*;

#[test]
fn config_errors_report_file_and_line() {
    let environment = TestEnvironment::new(&[], "");
    let cases = [
        ("servers: [git, gti]", "unknown server `gti`; did you mean `git`?"),
        ("server: [git]", "unknown key `server`; did you mean `servers`?"),
        ("servers:", "`servers` is blank"),
        ("servers: git", "expected a list"),
        ("tools: [log]", "not an exact server__tool"),
        ("tools: [git__]", "not an exact server__tool"),
        ("tools: ['git__*']", "wildcard"),
        ("tools: [svn__log]", "unknown server `svn`"),
        ("{servers: [], tools: [git__log]}", "missing from this agent's `servers`"),
        ("profile: nope", "unknown profile"),
        ("response_budget: 100", "at least 512B"),
        ("expose: lazyy", "did you mean `lazy`?"),
        ("{servers: [], servers: [git]}", "duplicate key `servers`"),
    ];
    let direct_mode_cases = [
        "tools: []",
        "pin: []",
        "profile: p",
        "expose: all",
        "response_budget: 0",
        "tool_schema_budget: 1KB",
    ];
    let direct_mode_cases =
        direct_mode_cases.map(|key| (format!("{{mode: direct, {key}}}"), "nothing would enforce"));
    for (agent, expected_message) in cases
        .map(|(agent, expected_message)| (agent.to_owned(), expected_message))
        .into_iter()
        .chain(direct_mode_cases)
    {
        environment.write_file(
            "c.yaml",
            &format!(
                "profiles: {{p: {{}}}}\nservers:\n  git: {{command: git}}\nagents:\n  a:\n    {agent}\n"
            ),
        );
        for command in ["doctor", "list", "mcp serve"] {
            let output = environment.run_failing_command(&format!("{command} --config c.yaml"));
            assert_contains(&output, &format!("{}:6: ", environment.resolve_path("c.yaml").display()));
            assert_contains(&output, expected_message);
        }
    }
    for (file, content, expected_message) in [
        (
            "c.toml",
            "[servers.git]\ncommand = 'git'\n[agents.a]\nservers = [\n'svn']",
            ":5: agents.a.servers: unknown server",
        ),
        ("c.json", "{\n\"agents\": {\"a\": {\n\"servers\": null}}}", ":3: `servers` is blank"),
        ("c.yaml", "servers:\n  a__b: {command: x}", ":2: `a__b`: a server name cannot contain `__`"),
        ("c.yaml", "servers:\n  s: {url: 'http://x', oauth: {callback_port: 70000}}", "at most 65535"),
        ("c.yaml", "servers:\n  s: {command: x, args: ['${A:-${HOME}/x}']}", "cannot be nested"),
        ("c.json", "```json\n{}\n```", "remove the Markdown fence"),
        ("c.toml", "```toml\nversion = 1\n```", "remove the Markdown fence"),
        ("c.yaml", "servers:\n\tgit: {command: x}", "not tabs"),
        (
            "c.yaml",
            "listen: 0.0.0.0:1\nrequire_mcp_auth: false",
            ":2: require_mcp_auth: false is accepted on a loopback address only",
        ),
    ] {
        environment.write_file(file, content);
        assert_contains(environment.run_failing_command(&format!("list --config {file}")), expected_message);
    }
}

#[test]
fn numeric_arguments_are_preserved_as_text() {
    let source = "\u{feff}servers:\r\n  base: &base {command: x, args: [1.10, 0755, no, 1e3]}\r\n  é: {<<: *base, enabled: no}\r\n";
    let config = Config::parse_source(source, Path::new("c.yaml")).unwrap();
    assert_eq!(config.servers["é"].args, ["1.10", "0755", "no", "1e3"]);
    assert!(!config.servers["é"].enabled);
}

#[test]
fn working_directory_is_not_searched_for_a_config() {
    let environment = TestEnvironment::new(&[], "");
    std::fs::remove_file(environment.resolve_path(".config/mcphub/mcphub.yaml")).unwrap();
    environment.write_file("mcphub.yaml", "servers: {local_server: {command: x}}");
    assert_contains(environment.run_failing_command("tools"), "create one with `mcphub init`");
    assert_contains(
        capture_output(environment.build_command("list").env("MCPHUB_CONFIG", "mcphub.yaml")).stdout,
        "local_server",
    );
    let created_path = capture_output(
        environment.build_command("init").env("XDG_CONFIG_HOME", environment.resolve_path("xdg")),
    )
    .stdout;
    assert_eq!(Path::new(created_path.trim()), environment.resolve_path("xdg/mcphub/mcphub.yaml"));
}

#[test]
fn example_config_is_valid() {
    let example =
        Config::load_file(&Path::new(env!("CARGO_MANIFEST_DIR")).join("mcphub.example.yaml")).unwrap();
    assert!(example.servers.len() > 2 && !example.agents.is_empty() && !example.profiles.is_empty());
}

#[test]
fn edits_preserve_comments_symlinks_and_permissions() {
    let yaml = "# head\nservers:\n    s: {command: x}  # side\nprofiles:\n    old:\n        servers:\n        - s # kept\n\n# tail\n";
    let toml = "# head\n[servers.s]\ncommand = 'x'  # side\n\n[profiles.old]\nservers = ['s'] # kept\n";
    let json = "// head\n{\n\t\"servers\": {\"s\": {\"command\": \"x\"}}, // side\n\t\"profiles\": {\n\t\t\"old\": {}\n\t}\n}\n";
    let crlf_yaml = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    for (name, source) in [("a.yaml", yaml), ("b.yaml", &crlf_yaml), ("c.toml", toml), ("d.json", json)] {
        let environment = TestEnvironment::new(&[], "");
        let target_path = environment.write_file(&format!("dotfiles/{name}"), source);
        std::fs::set_permissions(&target_path, PermissionsExt::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink(&target_path, environment.resolve_path(name)).unwrap();
        let run_profile_command =
            |arguments: &str| environment.run_json_command(&format!("profile {arguments} --config {name}"));
        run_profile_command("create new --servers s --max-tier write --allow s:a,s:b --max-concurrent 2");
        run_profile_command("update new --max-tier read --remove-allow s:a --deny *:x*");
        let profile = run_profile_command("classify new s:tree write");
        assert_eq!(
            (&profile["max_tier"], &profile["tools"]),
            (&json!("read"), &json!({"allow": ["s:b"], "deny": ["*:x*"], "classify": {"s:tree": "write"}}))
        );
        assert_contains(
            environment.run_failing_command(&format!("profile update new --servers t --config {name}")),
            "nothing was changed",
        );
        run_profile_command("delete new");
        assert_eq!(std::fs::read_to_string(&target_path).unwrap(), source);
        assert!(environment.resolve_path(name).is_symlink());
        assert_eq!(target_path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        run_profile_command("delete old");
        assert_eq!(run_profile_command("list")["profiles"], json!([]));
    }
}

#[test]
fn every_option_of_add_and_profile_is_written() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    environment.run_command(
        "add remote --transport sse --header X-Key:${KEY} --description Notes http://127.0.0.1:1/events",
    );
    environment.run_command(
        "profile create p --servers s --deny s:a,s:b --unannotated as_write --expose lazy --pin s__echo \
         --response-budget 2KB --tool-schema-budget 1500 --rate-limit 60/m --max-concurrent 3",
    );
    environment.run_command("profile update p --add-servers remote --remove-deny s:a");
    let config = Config::parse_source(&environment.read_config(), Path::new("c.yaml")).unwrap();
    let server = &config.servers["remote"];
    assert_eq!(
        (server.get_transport(), &server.headers["X-Key"][..], &server.description[..]),
        (Transport::Sse, "${KEY}", "Notes")
    );
    let expected_source = "servers: {s: {command: x}, remote: {command: x}}\n\
                   profiles: {p: {servers: [s, remote], tools: {deny: ['s:b']}, unannotated: as_write, expose: lazy, \
                   pin: [s__echo], response_budget: 2KB, tool_schema_budget: 1500, rate_limit: 60/m, max_concurrent: 3}}";
    assert_eq!(config.profiles, Config::parse_source(expected_source, Path::new("c.yaml")).unwrap().profiles);
}
