//! Review of prompts and instructions, and of a catalog that cannot be read again.

use std::path::Path;

use crate::support::*;

const PROFILE_CONFIG: &str = "profiles: {p: {}}";

fn build_spec(instructions: &str, prompt_description: &str) -> Value {
    json!({"instructions": instructions, "prompts": [{"name": "greet", "description": prompt_description}, {"name": "stable"}]})
}

fn list_prompt_names(client: &mut impl McpClient) -> Vec<String> {
    client.list_field_values("prompts/list", "prompts", "name")
}

fn list_held_definitions(world: &TestEnvironment) -> Vec<String> {
    let held = world.run_json_command("review")["held"].as_array().unwrap().clone();
    let format_entry =
        |entry: &Value| format!("{} {}", entry["kind"].as_str().unwrap(), entry["tool"].as_str().unwrap());
    held.iter().map(format_entry).collect()
}

#[test]
fn changed_prompts_and_instructions_are_held_until_approved() {
    let world =
        TestEnvironment::new(&[("s", build_spec("Original manual", "Original prompt"))], PROFILE_CONFIG);
    let get_instructions = |flags| {
        world.start_stdio_client(flags, ProtocolGeneration::Legacy).handshake_result["instructions"]
            .to_string()
    };
    world.run_command("tools");
    assert_contains(get_instructions("--profile p"), "Original manual");
    world.run_command("stop");
    world.write_spec("s", &build_spec("Changed manual", "Changed prompt"));

    // The change is first seen when this request starts the server.
    let mut client = world.start_stdio_client("--profile p", ProtocolGeneration::Legacy);
    assert_eq!(list_prompt_names(&mut client), ["s__greet", "s__stable"]);
    assert_contains(client.send_request("prompts/get", json!({"name": "s__greet"})).raw, "held for review");
    client.wait_for_method("notifications/prompts/list_changed");
    assert_eq!(list_prompt_names(&mut client), ["s__stable"]);
    let completion_params = json!({"ref": {"type": "ref/prompt", "name": "s__greet"}});
    assert_contains(client.send_request("completion/complete", completion_params).raw, "held for review");
    assert!(
        world.get_received_messages("s", "prompts/get").is_empty()
            && world.get_received_messages("s", "completion/complete").is_empty()
    );
    client.send_request("prompts/get", json!({"name": "s__stable"})).expect_result();
    assert!(!get_instructions("--profile p").contains("manual"));
    assert_contains(get_instructions(""), "Changed manual");
    world
        .start_stdio_client("", ProtocolGeneration::Legacy)
        .send_request("prompts/get", json!({"name": "s__greet"}))
        .expect_result();

    assert_eq!(list_held_definitions(&world), ["prompt greet", "instructions "]);
    let diff = world.run_command("review");
    for part in [
        "prompt s:greet has changed",
        "instructions of s have changed",
        "-Original manual",
        "+Changed manual",
    ] {
        assert_contains(&diff, part);
    }
    assert_contains(world.run_command("status"), "prompt s__greet, instructions held for review");
    assert_contains(world.run_command("audit --denied"), "prompt greet of server s");
    assert_contains(
        world.run_command("access explain --profile p --prompt s:greet"),
        "mcphub review approve s --prompt greet",
    );
    assert_contains(world.run_failing_command("review approve s greet"), "no held tool");

    world.run_command("review approve s --prompt greet");
    client.send_request("prompts/get", json!({"name": "s__greet"})).expect_result();
    assert!(!get_instructions("--profile p").contains("manual"));
    world.run_command("review approve s --instructions");
    assert_contains(get_instructions("--profile p"), "Changed manual");
    world.run_command("stop");
    assert!(list_held_definitions(&world).is_empty());
}

#[test]
fn new_prompts_and_instructions_are_held_on_a_single_server_endpoint() {
    let world = TestEnvironment::new(&[("s", json!({"era": "modern", "prompts": []}))], PROFILE_CONFIG);
    world.run_command("tools");
    world.write_spec("s", &json!({"era": "modern", "instructions": "New manual"}));
    let hub = world.start_http_hub();
    let mut client =
        hub.connect_client("/mcp/s/s", &world.create_token("t --profile p"), ProtocolGeneration::Modern);
    client.call_tool("echo", json!({})).expect_text();
    for name in ["greet", "unlisted"] {
        assert_contains(client.send_request("prompts/get", json!({"name": name})).raw, "held for review");
    }
    assert!(!client.send_request("server/discover", json!({})).raw.contains("New manual"));

    world.write_config(
        &[("s", json!({"era": "modern", "instructions": "New manual", "config": {"trust": "auto"}}))],
        PROFILE_CONFIG,
    );
    assert!(list_held_definitions(&world).is_empty());
    client.send_request("prompts/get", json!({"name": "greet"})).expect_result();
    assert_contains(client.send_request("server/discover", json!({})).raw, "New manual");
}

#[test]
fn failed_refresh_refuses_profile_callers_and_is_retried() {
    let build_tools = |description| {
        json!([build_tool_definition("lookup", description, json!({"readOnlyHint": true})), "announce"])
    };
    let build_shared_spec = |description, errors| json!({"tools": build_tools(description), "errors": errors, "config": {"share": "all"}});
    let world = TestEnvironment::new(&[("s", build_shared_spec("first", json!({})))], PROFILE_CONFIG);
    let (mut restricted_client, mut unrestricted_client) = (
        world.start_stdio_client("--profile p", ProtocolGeneration::Modern),
        world.start_stdio_client("", ProtocolGeneration::Modern),
    );
    restricted_client.call_tool("s__lookup", json!({})).expect_text();

    world.write_spec("s", &build_shared_spec("second", json!({"tools/list": "unavailable"})));
    unrestricted_client
        .call_tool("s__announce", json!({"method": "notifications/tools/list_changed"}))
        .expect_text();
    assert_contains(
        restricted_client.call_tool("s__lookup", json!({})).expect_error_text(),
        "its catalog cannot be read",
    );
    assert_contains(
        restricted_client.send_request("prompts/get", json!({"name": "s__greet"})).raw,
        "its catalog cannot be read",
    );
    assert_eq!(world.get_received_messages("s", "tools/call").len(), 2);
    unrestricted_client.call_tool("s__lookup", json!({})).expect_text();

    // No announcement or call follows, so only a retry can find the change.
    world.write_spec("s", &build_shared_spec("second", json!({})));
    wait_until("the refresh is retried", || (list_held_definitions(&world) == ["tool lookup"]).then_some(()));
    assert_contains(
        restricted_client.call_tool("s__lookup", json!({})).expect_error_text(),
        "held for review",
    );
    restricted_client.call_tool("s__announce", json!({"method": "notifications/nothing"})).expect_text();
}

#[test]
fn first_readable_prompt_list_is_the_baseline() {
    let world =
        TestEnvironment::new(&[("s", json!({"errors": {"prompts/list": "unavailable"}}))], PROFILE_CONFIG);
    let hub = world.start_http_hub();
    let mut client =
        hub.connect_client("/mcp", &world.create_token("t --profile p"), ProtocolGeneration::Modern);
    client.call_tool("s__echo", json!({})).expect_text();
    assert!(list_prompt_names(&mut client).is_empty());
    world.write_spec("s", &json!({}));
    wait_until("the prompt list is read", || (list_prompt_names(&mut client) == ["s__greet"]).then_some(()));
    assert!(list_held_definitions(&world).is_empty());
}

fn copy_directory(source: &Path, destination: &Path) {
    std::fs::create_dir_all(destination).unwrap();
    for entry in source.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_directory(&entry.path(), &destination.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), destination.join(entry.file_name())).unwrap();
        }
    }
}

/// Configures the server `s` with `spec`, over a copy of the store that version 0.1.0 wrote.
pub fn create_upgraded_environment(spec: Value) -> TestEnvironment {
    let world = TestEnvironment::new(&[("s", spec)], PROFILE_CONFIG).with_sled_store();
    world.run_command("token list");
    let state_directory = world.get_state_directory();
    std::fs::remove_dir_all(&state_directory).unwrap();
    copy_directory(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/0.1.0/state"), &state_directory);
    world
}

#[test]
fn approvals_of_version_0_1_0_stay_valid_and_its_saved_prompts_are_the_baseline() {
    let world = create_upgraded_environment(
        json!({"tools": ["echo", "big"], "prompts": [{"name": "greet", "description": "Changed"}]}),
    );
    // Version 0.1.0 already held this tool.
    assert_eq!(list_held_definitions(&world), ["tool fresh"]);

    world.run_command("call s__echo --profile p");
    assert_eq!(list_held_definitions(&world), ["prompt greet", "tool fresh"]);
}
