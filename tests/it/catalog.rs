//! Reading, naming, saving and refreshing what servers list.

use crate::support::*;

#[test]
fn pagination_reads_every_page_and_stops_at_a_repeated_cursor() {
    let tools = ["a", "b", "c", "d", "e"];
    let environment = TestEnvironment::new(
        &[
            ("paged", json!({"tools": tools, "page_size": 2})),
            ("loops", json!({"tools": ["x"], "cursor_loops": true})),
        ],
        "",
    );
    assert_eq!(
        environment.start_stdio_client("", ProtocolGeneration::Legacy).list_tool_names(),
        ["loops__x", "paged__a", "paged__b", "paged__c", "paged__d", "paged__e"]
    );
    assert_eq!(environment.get_received_messages("paged", "tools/list").len(), 3);
    assert_eq!(environment.get_received_messages("loops", "tools/list").len(), 2);
}

#[test]
fn saved_catalog_is_listed_without_starting_the_server() {
    let environment = TestEnvironment::new(
        &[("s", json!({"tools": ["a"], "config": {"env": {"ACCOUNT": "${ACCOUNT:-first}"}}}))],
        "",
    );
    environment.run_command("tools");
    environment.run_command("stop");
    let mut other_directory_client = StdioClient::start_process(
        environment.build_command("mcp serve").current_dir(environment.resolve_path("specs")),
        ProtocolGeneration::Modern,
    )
    .initialize_session();
    assert_eq!(other_directory_client.list_tool_names(), ["s__a"]);
    assert_eq!(environment.get_started_pids("s").len(), 1);

    environment.write_spec("s", &json!({"tools": ["private"]}));
    let mut other_account_client = StdioClient::start_process(
        environment.build_command("mcp serve").env("ACCOUNT", "second"),
        ProtocolGeneration::Legacy,
    )
    .initialize_session();
    assert_eq!(other_account_client.list_tool_names(), ["s__private"]);
    assert_eq!(
        other_directory_client.list_tool_names(),
        ["s__a"],
        "a catalog is not shared between credentials"
    );
}

#[test]
fn only_callers_whose_view_changed_are_notified() {
    for generation in PROTOCOL_GENERATIONS {
        let build_spec = |tools| json!({"era": generation.build_spec()["era"], "tools": tools});
        let environment = TestEnvironment::new(
            &[("s", build_spec(json!(["announce"])))],
            "agents: {narrow: {tools: [s__announce]}}",
        );
        let mut unscoped_client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        let mut scoped_client = environment.start_stdio_client("--agent narrow", ProtocolGeneration::Legacy);
        assert_eq!((unscoped_client.list_tool_names().len(), scoped_client.list_tool_names().len()), (1, 1));
        environment.write_spec("s", &build_spec(json!(["announce", "new"])));
        unscoped_client
            .call_tool("s__announce", json!({"method": "notifications/tools/list_changed"}))
            .expect_text();
        unscoped_client.call_tool("s__new", json!({})).expect_text();
        unscoped_client.wait_for_method("notifications/tools/list_changed");
        assert_eq!(unscoped_client.list_tool_names(), ["s__announce", "s__new"]);
        assert!(scoped_client.drain_messages("notifications/tools/list_changed").is_empty());
    }
}

#[test]
fn list_changed_after_every_list_is_rate_limited() {
    let environment = TestEnvironment::new(&[("s", json!({"announces_after_list": true}))], "");
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    agent.list_tool_names();
    environment.wait_for_received_messages("s", "tools/list", 4);
    for _ in 0..200 {
        agent.call_tool("s__echo", json!({})).expect_text();
    }
    assert!(environment.get_received_messages("s", "tools/list").len() < 10);
    assert!(agent.drain_messages("notifications/tools/list_changed").is_empty());
}

#[test]
fn public_names_are_valid_unique_and_stable() {
    let long_name = "l".repeat(90);
    let names = [
        "a.b",
        "a_b",
        "a b",
        "repo.list",
        "搜索",
        "查询",
        &long_name,
        &format!("{long_name}2"),
        "git_log",
        "git_status",
        "status",
    ];
    // Returns pairs of an upstream name and the public name that calls it.
    let list_routes = |names: &[&str]| {
        let environment = TestEnvironment::new(&[("git", json!({"tools": names}))], "");
        let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
        Vec::from_iter(agent.list_tool_names().into_iter().map(|name| {
            (agent.call_tool(&name, json!({})).expect_json()["name"].as_str().unwrap().to_owned(), name)
        }))
    };
    let routes = list_routes(&names);
    assert_eq!(routes, list_routes(&Vec::from_iter(names.into_iter().rev())));
    assert_eq!(routes.len(), names.len());
    for name in names {
        assert!(
            routes.iter().any(|(upstream_name, _)| upstream_name == name),
            "{name} is missing from {routes:?}"
        );
    }
    let is_valid = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    for (_, public_name) in &routes {
        assert!(public_name.len() <= 50 && public_name.chars().all(is_valid), "{public_name}");
    }
    for (upstream_name, name) in [
        ("a_b", "git__a_b"),
        ("repo.list", "git__repo_list"),
        ("git_log", "git__log"),
        ("git_status", "git__git_status"),
    ] {
        assert!(routes.contains(&(upstream_name.into(), name.into())), "{routes:?}");
    }
}

#[test]
fn definition_is_forwarded_unchanged_except_for_its_name() {
    let other_members = r##""inputSchema":{"type":"object","$defs":{"n":{"maximum":123456789012345678901234567890}},"properties":{"n":{"$ref":"#/$defs/n"}}},"icons":[{"src":"data:,"}],"_meta":{"k":1.50},"unheardOf":[null]"##;
    let output_schema = r#""outputSchema":{"type":"object"}"#;
    let environment = TestEnvironment::new(
        &[("s", json!({"tools": [format!(r#"{{"name":"t",{other_members},{output_schema}}}"#)]}))],
        "agents: {unlimited: {response_budget: 0}}",
    );
    let mut agent = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    assert_contains(
        agent.send_request("tools/list", json!({})).raw,
        &format!(r#"{{"name":"s__t",{other_members}}}"#),
    );
    let full_definition = format!(r#"{{"name":"s__t",{other_members},{output_schema}}}"#);
    assert_eq!(agent.call_tool("describe_tool", json!({"tool": "t"})).expect_text(), full_definition);
    assert_contains(
        environment
            .start_stdio_client("--agent unlimited", ProtocolGeneration::Legacy)
            .send_request("tools/list", json!({}))
            .raw,
        &full_definition,
    );
}

#[test]
fn invalid_definition_does_not_affect_other_tools() {
    let tools = json!([
        {"name": "empty", "inputSchema": {}, "description": null},
        {"name": "array", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}},
        {"name": "dangling", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}}},
        {"name": "header", "inputSchema": {"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": "a b"}}}},
        {"description": "nameless"},
    ]);
    let environment = TestEnvironment::new(&[("s", json!({"tools": tools}))], "verbatim: true");
    let list =
        environment.start_stdio_client("", ProtocolGeneration::Legacy).send_request("tools/list", json!({}));
    let expected =
        ["s__array", "s__empty"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
    assert_eq!(list.expect_result()["tools"].as_array().unwrap()[8..], expected);
    let report = environment.run_command("doctor");
    for issue in ["s__empty is repaired", "s__dangling is withheld", "s__header is withheld"] {
        assert_contains(&report, issue);
    }
}

#[test]
fn server_with_too_many_tools_fails() {
    let tools = Vec::from_iter((0..20_001).map(|number| format!(r#"{{"name":"t{number}"}}"#)));
    let environment = TestEnvironment::new(&[("s", json!({"tools": tools}))], "");
    assert_contains(environment.run_failing_command("call s__t1"), "limit of 20000 tools");
}

#[test]
fn private_instance_catalog_is_visible_only_to_its_client() {
    let environment = TestEnvironment::new(&[("s", json!({"tools": ["announce"]}))], "");
    let hub = environment.start_http_hub();
    let [a, b] = ["a", "b"].map(|name| {
        Box::new(hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern))
            as Box<dyn McpClient>
    });
    let [c, d] = [(); 2].map(|()| {
        Box::new(environment.start_stdio_client("", ProtocolGeneration::Legacy)) as Box<dyn McpClient>
    });
    let mut clients = [("a", a), ("b", b), ("c", c), ("d", d)];
    // Starts each client's instance while the server still lists only `announce`.
    for (_, client) in &mut clients {
        client.call_tool("s__announce", json!({"method": "notifications/nothing"})).expect_text();
    }
    for (name, client) in &mut clients {
        environment.write_spec("s", &json!({"tools": ["announce", name]}));
        client.call_tool("s__announce", json!({"method": "notifications/tools/list_changed"})).expect_text();
        client.call_tool(&format!("s__{name}"), json!({})).expect_text();
    }
    for (name, client) in &mut clients {
        assert_eq!(
            Vec::from_iter(client.list_tool_names().into_iter().filter(|tool| tool != "s__announce")),
            [format!("s__{name}")]
        );
    }
    assert_eq!(
        hub.connect_client("/mcp", &environment.create_token("new_client"), ProtocolGeneration::Modern)
            .list_tool_names(),
        ["s__announce"]
    );
}
