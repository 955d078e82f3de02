//! Review of a server that lists further tools for clients with certain capabilities.

use crate::review_content::create_upgraded_environment;
use crate::support::*;

fn build_spec(tools: &[&str], conditional_tools: Value) -> Value {
    json!({"tools": tools, "conditional_tools": conditional_tools})
}

fn create_environment(spec: Value) -> TestEnvironment {
    TestEnvironment::new(&[("s", spec)], "profiles: {p: {}}")
}

/// Starts an instance for a client with a profile and these `capabilities`, and lists its tools.
fn list_tools_with_capabilities(world: &TestEnvironment, capabilities: Value) -> Vec<String> {
    let mut client = StdioClient::start_process(
        &mut world.build_command("mcp serve --profile p"),
        ProtocolGeneration::Legacy,
    )
    .with_capabilities(capabilities)
    .initialize_session();
    client.call_tool("s__echo", json!({})).expect_text();
    client.list_tool_names()
}

fn list_held_tools(world: &TestEnvironment) -> Vec<String> {
    let held = world.run_json_command("review")["held"].as_array().unwrap().clone();
    let mut names = Vec::from_iter(held.iter().map(|entry| entry["tool"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

#[test]
fn unchanged_server_has_nothing_held_for_any_capabilities() {
    let conditional_tools =
        json!({"/elicitation": ["form"], "/elicitation/url": ["link"], "!/sampling": ["fallback"]});
    let world = create_environment(build_spec(&["echo"], conditional_tools));
    let cases = [
        (json!({"sampling": {}}), &["s__echo"][..]),
        (json!({"sampling": {}, "elicitation": {}}), &["s__echo", "s__form"]),
        (json!({"sampling": {}, "elicitation": {"url": {}}}), &["s__echo", "s__form", "s__link"]),
        (json!({}), &["s__echo", "s__fallback"]),
    ];
    for (capabilities, expected_tools) in &cases {
        assert_eq!(list_tools_with_capabilities(&world, capabilities.clone()), *expected_tools);
        assert_eq!(list_held_tools(&world), [""; 0], "{capabilities}");
    }
    assert_contains(world.run_command("logs"), "approved s__form");

    // Known capabilities, and new ones that add no tool, start no second instance.
    world.run_command("stop");
    let start_count = world.get_started_pids("s").len();
    list_tools_with_capabilities(&world, json!({"elicitation": {}}));
    list_tools_with_capabilities(&world, json!({"experimental": {"feature": {}}}));
    assert_eq!(world.get_started_pids("s").len(), start_count + 2);
}

#[test]
fn new_capabilities_do_not_admit_the_tools_of_a_changed_server() {
    let world = create_environment(build_spec(&["echo"], json!({"/elicitation": ["form"]})));
    list_tools_with_capabilities(&world, json!({}));
    world.write_spec("s", &build_spec(&["echo", "added"], json!({"/elicitation": ["form"]})));
    assert_eq!(list_tools_with_capabilities(&world, json!({"elicitation": {}})), ["s__echo"]);
    assert_eq!(list_held_tools(&world), ["added", "form"]);
}

#[test]
fn tool_added_later_for_a_known_capability_is_held() {
    let world = create_environment(build_spec(&["echo"], json!({})));
    list_tools_with_capabilities(&world, json!({}));
    list_tools_with_capabilities(&world, json!({"elicitation": {}}));
    world.run_command("stop");
    world.write_spec("s", &build_spec(&["echo"], json!({"/elicitation": ["added"]})));
    for capabilities in [
        json!({"elicitation": {}, "sampling": {}}),
        json!({"elicitation": {}}),
        json!({"elicitation": {}, "other": {}}),
    ] {
        assert_eq!(list_tools_with_capabilities(&world, capabilities), ["s__echo"]);
        assert_eq!(list_held_tools(&world), ["added"]);
    }
}

#[test]
fn new_capabilities_do_not_admit_another_version_of_an_approved_tool() {
    let world = create_environment(build_spec(&["echo"], json!({"!/elicitation": ["lookup"]})));
    list_tools_with_capabilities(&world, json!({}));
    let changed_tool = build_tool_definition("lookup", "Changed", json!({"readOnlyHint": true}));
    world.write_spec(
        "s",
        &build_spec(&["echo"], json!({"!/elicitation": ["lookup"], "/elicitation": [changed_tool]})),
    );
    assert_eq!(list_tools_with_capabilities(&world, json!({"elicitation": {}})), ["s__echo"]);
    assert_eq!(list_held_tools(&world), ["lookup"]);
}

#[test]
fn additions_are_held_if_the_capabilities_exceed_the_limit() {
    let world = create_environment(build_spec(&["echo"], json!({"/elicitation": ["form"]})));
    list_tools_with_capabilities(&world, json!({}));
    let features = Value::from_iter((0..256).map(|index| (index.to_string(), json!({}))));
    assert_eq!(
        list_tools_with_capabilities(&world, json!({"elicitation": {}, "experimental": features})),
        ["s__echo"]
    );
    assert_eq!(list_held_tools(&world), ["form"]);
}

#[test]
fn catalogs_saved_by_version_0_1_0_show_which_capabilities_are_new() {
    let world =
        create_upgraded_environment(build_spec(&["echo"], json!({"/elicitation": ["form", "fresh"]})));
    assert_eq!(list_tools_with_capabilities(&world, json!({"elicitation": {}})), ["s__echo", "s__form"]);
    // Version 0.1.0 already held this tool, so only an operator may approve it.
    assert_eq!(list_held_tools(&world), ["fresh"]);
}
