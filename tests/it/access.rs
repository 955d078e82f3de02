//! Profiles and tiers, which are enforced before any request is sent to a server.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::properties::check_property;
use crate::support::*;

/// Each tool's name, annotations and tier: 0 is read, and `None` is unannotated.
fn list_annotated_tools() -> [(&'static str, Value, Option<usize>); 6] {
    [
        ("get_issue", json!({"readOnlyHint": true, "destructiveHint": true}), Some(0)),
        ("create_issue", json!({"destructiveHint": false}), Some(1)),
        ("delete_repo", json!({"destructiveHint": true}), Some(2)),
        ("merge", json!({"readOnlyHint": false}), Some(2)),
        ("get_plain", json!({"idempotentHint": true}), None),
        ("unhinted", Value::Null, None),
    ]
}

fn build_server_specs() -> [(&'static str, Value); 3] {
    let tools = list_annotated_tools()
        .map(|(name, annotations, _)| build_tool_definition(name, "A common tool", annotations));
    [
        ("github", json!({"tools": tools})),
        ("notion", json!({"tools": tools, "era": "modern"})),
        ("shell", json!({"tools": tools})),
    ]
}

#[test]
fn documented_profile_workflow_works_with_and_without_a_hub() {
    for is_hub_running in [true, false] {
        let environment = TestEnvironment::new(&build_server_specs(), "# my notes");
        let hub = is_hub_running.then(|| {
            HttpHub::start_process(&mut environment.build_command("serve --require-mcp-auth --listen 0"))
        });
        environment.run_command("profile create reviewer-readonly --servers github,notion --max-tier read");
        let token = environment.run_command("token create --name pr-reviewer --profile reviewer-readonly");
        let effective_access = environment
            .run_command("profile show reviewer-readonly --effective")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        for row in [
            "github:get_issue read allowed",
            "notion:merge destructive refused it is a destructive tool",
            "github:unhinted unannotated refused",
        ] {
            assert_contains(&effective_access, row);
        }
        let explain_command = "access explain --tool github:create_issue --token pr-reviewer";
        assert_contains(
            environment.run_command(explain_command),
            "BLOCKS  it is a write tool, and profile reviewer-readonly allows read tools only",
        );
        assert!(environment.get_started_pids("shell").is_empty());

        let hub = hub.unwrap_or_else(|| environment.start_http_hub());
        let mut client = hub.connect_client("/mcp", token.trim(), ProtocolGeneration::Legacy);
        assert_eq!(client.list_tool_names(), ["github__get_issue", "notion__get_issue"]);
        for tool in ["github:create_issue", "github:unhinted", "shell__get_issue"] {
            let explain_command = format!("access explain --tool {tool} --token pr-reviewer");
            let explanation = environment.run_json_command(&explain_command);
            environment.run_command(explanation["fix"].as_str().unwrap().strip_prefix("mcphub ").unwrap());
            assert_eq!(environment.run_json_command(&explain_command)["allowed"], true);
            client.call_tool("call_tool", json!({"tool": tool})).expect_text();
        }
        assert_contains(environment.read_config(), "# my notes");
    }
}

#[test]
fn denied_calls_never_reach_a_server() {
    let config = "agents: {a: {tools: [github__get_plain]}}
profiles:
  wide: {}
  p: {servers: [github, notion], max_tier: read, tools: {deny: ['notion:get_*'], allow: ['notion:*']}}";
    let environment = TestEnvironment::new(&build_server_specs(), config);
    let hub = environment.start_http_hub();
    let (profile_token, agent_token) =
        (environment.create_token("bound --profile p"), environment.create_token("routed --agent a"));
    let denials = [
        (&profile_token, "shell", "get_issue", "server shell is not in profile p"),
        (&profile_token, "notion", "get_issue", "profile p denies notion:get_*"),
        (&profile_token, "github", "unhinted", "it is unannotated"),
        (
            &profile_token,
            "github",
            "create_issue",
            "it is a write tool, and profile p allows read tools only",
        ),
        (&agent_token, "github", "get_issue", "is out of scope for this agent"),
    ];
    for ((token, server, tool, expected_message), generation) in
        denials.into_iter().flat_map(|denial| PROTOCOL_GENERATIONS.map(|generation| (denial, generation)))
    {
        for path in ["/mcp", "/mcp/p/wide"] {
            let mut client = hub.connect_client(path, token, generation);
            assert_contains(
                client.call_tool(&format!("{server}__{tool}"), json!({})).expect_error_text(),
                expected_message,
            );
            assert_contains(
                client
                    .call_tool("call_tool", json!({"server": server, "tool": tool, "detach": true}))
                    .expect_error_text(),
                expected_message,
            );
        }
        assert_contains(
            hub.connect_client(&format!("/mcp/s/{server}"), token, generation)
                .call_tool(tool, json!({}))
                .expect_error_text(),
            expected_message,
        );
    }
    hub.connect_client("/mcp/s/github", &profile_token, ProtocolGeneration::Modern)
        .call_tool("not_listed", json!({}))
        .expect_error_text();
    for server in ["github", "notion"] {
        assert!(environment.get_received_messages(server, "tools/call").is_empty(), "{server} was called");
    }
    assert!(environment.get_started_pids("shell").is_empty());

    let audit_entries =
        environment.run_json_command("audit --denied --token routed")["entries"].as_array().unwrap().clone();
    assert!(!audit_entries.is_empty());
    assert!(
        audit_entries.iter().all(|entry| entry["who"] == "routed" && entry["what"] == "github__get_issue")
    );
    assert_eq!(audit_entries.iter().map(|entry| entry["times"].as_u64().unwrap()).sum::<u64>(), 10);
    assert_eq!(environment.run_json_command("stats")["totals"]["calls"], 0);
}

#[test]
fn profile_restricts_routing_and_sets_presentation() {
    let config = "agents: {a: {servers: [github], profile: p}}
profiles: {p: {max_tier: write, expose: lazy, pin: [github, notion__merge]}, q: {tools: {deny: ['*:create_*']}}}";
    let environment = TestEnvironment::new(&build_server_specs(), config);
    assert_eq!(
        environment.start_stdio_client("--agent a", ProtocolGeneration::Legacy).list_tool_names(),
        ["github__create_issue", "github__get_issue"]
    );
    assert_eq!(
        environment.start_stdio_client("--agent a --profile q", ProtocolGeneration::Legacy).list_tool_names(),
        ["github__get_issue"]
    );
    assert_eq!(
        environment
            .start_stdio_client("--profile p", ProtocolGeneration::Legacy)
            .call_tool("list_servers", json!({}))
            .expect_json()["servers"][2]["tools"],
        2
    );
    assert_contains(environment.run_failing_command("mcp serve --profile r"), "(known: p, q)");
    assert_contains(
        environment.try_run_command("profile update q --deny github:marge").stderr,
        "matches no tool; patterns use the server's own names, such as `github:merge`",
    );
    assert_contains(environment.run_failing_command("profile delete p"), "agent a uses profile p");
}

#[derive(Debug, Clone)]
struct AccessRules {
    agent_servers: Option<Vec<&'static str>>,
    agent_tools: Option<Vec<(&'static str, &'static str)>>,
    servers: Option<Vec<&'static str>>,
    /// An index into `TIERS`.
    max_tier: usize,
    unannotated: Option<&'static str>,
    allow: Vec<&'static str>,
    deny: Vec<&'static str>,
    /// The tier that `classify` assigns to the tool `unhinted`.
    classified_tier: Option<usize>,
}

const TIERS: [&str; 3] = ["read", "write", "destructive"];
const PATTERNS: [&str; 5] = ["*:get_*", "github:*", "notion:merge", "*:*_issue", "sh*:*e*e*"];

fn list_all_tools() -> Vec<(&'static str, &'static str)> {
    build_server_specs()
        .iter()
        .flat_map(|(server, _)| list_annotated_tools().map(|(tool, ..)| (*server, tool)))
        .collect()
}

impl AccessRules {
    fn build_strategy() -> impl Strategy<Value = Self> {
        let build_server_list =
            || proptest::option::weighted(0.4, subsequence(vec!["github", "notion", "shell"], 0..=3));
        let tool_list = proptest::option::weighted(0.3, subsequence(list_all_tools(), 0..=18));
        let build_pattern_list = || subsequence(&PATTERNS[..], 0..=2);
        let unannotated = proptest::option::of(select(&["deny", "as_write", "as_read"][..]));
        (
            build_server_list(),
            tool_list,
            build_server_list(),
            0..3usize,
            unannotated,
            build_pattern_list(),
            build_pattern_list(),
            proptest::option::of(0..3usize),
        )
            .prop_map(
                |(
                    agent_servers,
                    mut agent_tools,
                    servers,
                    max_tier,
                    unannotated,
                    allow,
                    deny,
                    classified_tier,
                )| {
                    // A config is invalid if an agent lists a tool of a server that it excludes.
                    if let (Some(tools), Some(servers)) = (&mut agent_tools, &agent_servers) {
                        tools.retain(|(server, _)| servers.contains(server));
                    }
                    Self {
                        agent_servers,
                        agent_tools,
                        servers,
                        max_tier,
                        unannotated,
                        allow,
                        deny,
                        classified_tier,
                    }
                },
            )
    }

    fn render_config(&self) -> String {
        let remove_nulls = |value: Value| {
            Value::from_iter(
                value.as_object().unwrap().clone().into_iter().filter(|(_, value)| !value.is_null()),
            )
        };
        let tools = self
            .agent_tools
            .as_ref()
            .map(|tools| Vec::from_iter(tools.iter().map(|(server, tool)| format!("{server}__{tool}"))));
        let classify = remove_nulls(json!({"*:unhinted": self.classified_tier.map(|tier| TIERS[tier])}));
        let profile = remove_nulls(json!({
            "servers": self.servers,
            "max_tier": TIERS[self.max_tier],
            "unannotated": self.unannotated,
            "tools": {"allow": self.allow, "deny": self.deny, "classify": classify},
        }));
        format!(
            "agents: {{a: {}}}\nprofiles: {{p: {profile}}}",
            remove_nulls(json!({"servers": self.agent_servers, "tools": tools}))
        )
    }

    /// The reference model: the documented order of checks, implemented without mcphub's code.
    fn allows_tool(&self, server: &'static str, tool: &'static str) -> bool {
        let matches = |pattern: &&str| {
            regex::Regex::new(&format!("^{}$", pattern.replace('*', "[^:]*")))
                .unwrap()
                .is_match(&format!("{server}:{tool}"))
        };
        let includes_server =
            |list: &Option<Vec<&str>>| list.as_ref().is_none_or(|list| list.contains(&server));
        let is_routed = includes_server(&self.agent_servers)
            && self.agent_tools.as_ref().is_none_or(|tools| tools.contains(&(server, tool)));
        let annotated_tier = list_annotated_tools().into_iter().find(|(name, ..)| *name == tool).unwrap().2;
        let unannotated_tier = ["as_read", "as_write"].iter().position(|rule| {
            *rule == self.unannotated.unwrap_or(if self.max_tier < 2 { "deny" } else { "as_read" })
        });
        let tier =
            self.classified_tier.filter(|_| tool == "unhinted").or(annotated_tier).or(unannotated_tier);
        is_routed
            && includes_server(&self.servers)
            && !self.deny.iter().any(matches)
            && (self.allow.iter().any(matches) || tier.is_some_and(|tier| tier <= self.max_tier))
    }
}

#[test]
fn every_access_path_matches_the_reference_model() {
    let environment = TestEnvironment::new(&build_server_specs(), "agents: {a: {}}\nprofiles: {p: {}}");
    let (hub, token) = (environment.start_http_hub(), environment.create_token("t --agent a --profile p"));
    let mut unrestricted_client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let store_result = |(server, tool): &(&str, &str)| {
        let arguments = json!({"pad": "x".repeat(20_000)});
        unrestricted_client.call_tool(&format!("{server}__{tool}"), arguments).expect_json()["callId"].clone()
    };
    let call_ids: Vec<_> = list_all_tools().iter().map(store_result).collect();

    check_property(16, AccessRules::build_strategy(), |rules| {
        environment.write_config(&build_server_specs(), &rules.render_config());
        let expected_decisions = Vec::from_iter(
            list_all_tools()
                .into_iter()
                .map(|(server, tool)| (format!("{server}__{tool}"), rules.allows_tool(server, tool))),
        );
        for (name, is_allowed) in &expected_decisions {
            assert_eq!(
                environment.run_json_command(&format!("access explain --token t --tool {name}"))["allowed"],
                *is_allowed,
                "explain {name}"
            );
        }
        for generation in PROTOCOL_GENERATIONS {
            let mut client = hub.connect_client("/mcp", &token, generation);
            let (listed, search_results) = (client.list_tool_names(), client.search_tools("common"));
            for ((name, is_allowed), call_id) in expected_decisions.iter().zip(&call_ids) {
                let requests = [
                    ("describe_tool", json!({"tool": name})),
                    ("call_tool", json!({"tool": name})),
                    (name, json!({})),
                    ("get_result", json!({"callId": call_id})),
                ];
                let successes = requests.map(|(tool, arguments)| {
                    client.call_tool(tool, arguments).expect_result()["isError"] != true
                });
                assert_eq!(
                    (listed.contains(name), search_results.contains(name), successes),
                    (*is_allowed, *is_allowed, [*is_allowed; 4]),
                    "{name} in {generation:?}"
                );
            }
        }
    });
}
