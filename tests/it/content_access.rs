//! A profile's `deny` patterns and `access explain`, applied to resources and prompts.

use proptest::sample::subsequence;

use crate::properties::check_property;
use crate::support::*;

const SERVERS: [&str; 2] = ["files", "notes"];

/// Each pattern with the servers that it removes from the scope.
const DENY_PATTERNS: [(&str, &[&str]); 7] = [
    ("*:*", &SERVERS),
    ("files:*", &["files"]),
    ("no*:*", &["notes"]),
    ("notes:**", &["notes"]),
    ("files:echo", &[]),
    ("*:*e*", &[]),
    ("other*:*", &[]),
];

fn build_server_specs() -> [(&'static str, Value); 2] {
    SERVERS.map(|server| (server, json!({"instructions": format!("Manual of {server}")})))
}

#[test]
fn fully_denied_server_is_never_started_and_serves_nothing() {
    let environment = TestEnvironment::new(
        &build_server_specs(),
        "profiles: {p: {tools: {deny: ['*:*'], allow: ['*:echo']}}}",
    );
    let hub = environment.start_http_hub();
    let token = environment.create_token("t --profile p");
    for (path, prompt_name) in [("/mcp", "files__greet"), ("/mcp/s/files", "greet")] {
        let mut client = hub.connect_client(path, &token, ProtocolGeneration::Legacy);
        assert!(client.list_field_values("resources/list", "resources", "uri").is_empty());
        assert!(client.list_field_values("resources/templates/list", "resourceTemplates", "name").is_empty());
        assert!(client.list_field_values("prompts/list", "prompts", "name").is_empty());
        let requests = [
            ("resources/read", json!({"uri": "note://files"})),
            ("resources/read", json!({"uri": "mcphub://files/note://files"})),
            ("resources/subscribe", json!({"uri": "note://files"})),
            ("prompts/get", json!({"name": prompt_name})),
            ("completion/complete", json!({"ref": {"type": "ref/prompt", "name": prompt_name}})),
        ];
        for (method, params) in requests {
            assert!(client.send_request(method, params).get_error_code().is_number(), "{method} on {path}");
        }
    }
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    assert_contains(client.call_tool("files__echo", json!({})).expect_error_text(), "profile p denies *:*");
    assert_eq!(client.call_tool("list_servers", json!({})).expect_json()["servers"], json!([]));
    assert!(SERVERS.iter().all(|server| environment.get_started_pids(server).is_empty()));
}

#[test]
fn content_access_agrees_with_explain_for_random_deny_lists() {
    let environment = TestEnvironment::new(&build_server_specs(), "profiles: {p: {}}");
    let hub = environment.start_http_hub();
    let token = environment.create_token("t --profile p");
    hub.connect_client("/mcp", &token, ProtocolGeneration::Modern).list_tool_names();
    check_property(12, subsequence(&DENY_PATTERNS[..], 0..=2), |deny_list| {
        let patterns = Vec::from_iter(deny_list.iter().map(|(pattern, _)| pattern));
        environment.write_config(
            &build_server_specs(),
            &format!("profiles: {}", json!({"p": {"tools": {"deny": patterns}}})),
        );
        for server in SERVERS {
            let is_allowed = deny_list.iter().all(|(_, denied_servers)| !denied_servers.contains(&server));
            let prompt_name = format!("{server}__greet");
            let uri = format!("note://{server}");
            for target in [
                format!("--prompt {prompt_name}"),
                format!("--resource {uri}"),
                format!("--resource {server}://items/1"),
            ] {
                let explanation = environment.run_json_command(&format!("access explain --token t {target}"));
                assert_eq!(
                    (&explanation["server"], &explanation["allowed"]),
                    (&json!(server), &json!(is_allowed)),
                    "{target}"
                );
            }
            let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
            let observed_access = [
                client.list_field_values("prompts/list", "prompts", "name").contains(&prompt_name),
                client.list_field_values("resources/list", "resources", "uri").contains(&uri),
                client.send_request("prompts/get", json!({"name": prompt_name})).get_error_code().is_null(),
                client
                    .send_request("resources/read", json!({"uri": format!("mcphub://{server}/{uri}")}))
                    .get_error_code()
                    .is_null(),
                client
                    .send_request("server/discover", json!({}))
                    .raw
                    .contains(&format!("Manual of {server}")),
            ];
            assert_eq!(observed_access, [is_allowed; 5], "{server}");
        }
    });
}

#[test]
fn explain_names_the_blocking_check_and_the_fix() {
    let config = "profiles: {p: {tools: {deny: ['files:*']}}}\nagents: {a: {tools: [notes__echo]}}";
    let environment = TestEnvironment::new(&build_server_specs(), config);
    for target in ["--prompt files:greet", "--resource mcphub://files/note://files"] {
        let output = environment.run_command(&format!("access explain --profile p {target}"));
        assert_contains(&output, "BLOCKS  profile p denies files:*");
        assert_contains(&output, "mcphub profile update p --remove-deny 'files:*'");
    }
    assert_contains(
        environment.run_command("access explain --profile p --prompt notes:greet"),
        "Prompt notes:greet is allowed",
    );
    assert_contains(
        environment.run_command("access explain --agent a --resource note://notes"),
        "gets no resources or prompts",
    );
    assert_contains(
        environment.run_failing_command("access explain --prompt notes:missing"),
        "has no prompt `missing`",
    );
    assert_contains(environment.run_failing_command("access explain --prompt greet"), "SERVER:PROMPT");
    assert_contains(
        environment.run_failing_command("access explain --resource unknown://x"),
        "mcphub://SERVER/unknown://x",
    );
    assert_eq!(environment.try_run_command("access explain --tool notes:echo --prompt notes:greet").code, 2);
}
