//! Which callers share a server's instance and working directory by default.

use std::path::PathBuf;

use crate::support::*;

fn get_process_info(client: &mut impl McpClient) -> Value {
    client.call_tool("s__info", json!({})).expect_json()
}

fn get_working_directory(client: &mut impl McpClient) -> PathBuf {
    get_process_info(client)["cwd"].as_str().unwrap().into()
}

#[test]
fn each_token_gets_its_own_process_and_directory_in_both_protocol_generations() {
    for server_generation in PROTOCOL_GENERATIONS {
        let environment = TestEnvironment::new(&[("s", server_generation.build_spec())], "");
        let hub = environment.start_http_hub();
        let tokens = ["a", "b"].map(|name| environment.create_token(name));
        let [first, second] = tokens.each_ref().map(|token| {
            get_process_info(&mut hub.connect_client("/mcp", token, ProtocolGeneration::Modern))
        });
        assert_ne!(first["pid"], second["pid"], "{server_generation:?}");
        assert_ne!(first["cwd"], second["cwd"], "{server_generation:?}");
        assert_eq!(second["count"], 1);
        assert_eq!(
            get_process_info(&mut hub.connect_client("/mcp", &tokens[0], ProtocolGeneration::Legacy))["pid"],
            first["pid"]
        );
    }
}

#[test]
fn remote_server_without_sessions_is_still_shared() {
    let environment = TestEnvironment::new(&[], "");
    let (_server, port) = environment.start_http_fixture("remote", ProtocolGeneration::Modern.build_spec());
    environment.write_config(&[("s", build_remote_spec(port, "/mcp"))], "");
    let hub = environment.start_http_hub();
    for name in ["a", "b"] {
        hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern)
            .call_tool("s__echo", json!({}))
            .expect_text();
    }
    assert_eq!(environment.get_received_messages("remote", "server/discover").len(), 1);
}

#[test]
fn modern_process_outlives_idle_timeout_while_attached_and_reports_state_reset() {
    let environment =
        TestEnvironment::new(&[("s", ProtocolGeneration::Modern.build_spec())], "idle_timeout: 100ms");
    let hub = environment.start_http_hub();
    let mut stdio_client = environment.start_stdio_client("", ProtocolGeneration::Modern);
    let attached_pid = get_process_info(&mut stdio_client)["pid"].clone();
    let mut http_client =
        hub.connect_client("/mcp", &environment.create_token("t"), ProtocolGeneration::Modern);
    let idle_pid = get_process_info(&mut http_client)["pid"].clone();
    wait_until("the token's process stops", || (!is_alive(&idle_pid)).then_some(()));
    assert_eq!(get_process_info(&mut stdio_client)["pid"], attached_pid);
    assert_contains(http_client.call_tool("s__info", json!({})).expect_text_block(1), "state was reset");
}

#[test]
fn saved_catalog_does_not_expose_another_tokens_files() {
    for server_generation in PROTOCOL_GENERATIONS {
        let spec = json!({"era": server_generation.build_spec()["era"], "lists_working_directory": true});
        let environment = TestEnvironment::new(&[("s", spec)], "");
        let hub = environment.start_http_hub();
        let [mut owner, mut other] = ["a", "b"].map(|name| {
            hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern)
        });
        std::fs::write(get_working_directory(&mut owner).join("private.txt"), "").unwrap();
        // The restarted process lists the file from its start.
        owner.call_tool("s__crash", json!({})).expect_error_text();
        owner.call_tool("s__echo", json!({})).expect_text();
        assert_eq!(owner.list_field_values("resources/list", "resources", "name"), ["private.txt"]);
        assert_eq!(
            other.list_field_values("resources/list", "resources", "name"),
            [""; 0],
            "{server_generation:?}"
        );
    }
}

#[test]
fn saved_catalog_follows_a_server_update_without_another_tokens_prompts() {
    for server_generation in PROTOCOL_GENERATIONS {
        let build_spec = |tools| json!({"era": server_generation.build_spec()["era"], "tools": tools, "lists_files_as_prompts": true});
        let environment = TestEnvironment::new(&[("s", build_spec(json!(["crash", "info"])))], "");
        let hub = environment.start_http_hub();
        let [mut owner, mut other] = ["a", "b"].map(|name| {
            hub.connect_client("/mcp", &environment.create_token(name), ProtocolGeneration::Modern)
        });
        std::fs::write(get_working_directory(&mut owner).join("private"), "").unwrap();
        environment.write_spec("s", &build_spec(json!(["crash", "info", "updated"])));
        owner.call_tool("s__crash", json!({})).expect_error_text();
        get_process_info(&mut owner);
        assert_eq!(owner.list_field_values("prompts/list", "prompts", "name"), ["s__private"]);
        assert_eq!(
            other.list_field_values("prompts/list", "prompts", "name"),
            [""; 0],
            "{server_generation:?}"
        );
        assert_eq!(other.list_tool_names(), ["s__crash", "s__info", "s__updated"]);
    }
}

#[test]
fn directory_shared_by_version_0_1_0_is_not_inherited_by_its_first_token() {
    let environment = TestEnvironment::new(&[("s", ProtocolGeneration::Modern.build_spec())], "");
    let hub = environment.start_http_hub();
    let token = environment.create_token("first");
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let private_directory = get_working_directory(&mut client);
    std::fs::write(private_directory.join("memory.json"), "data of every token").unwrap();
    let link_path = private_directory.with_file_name("shared");
    std::os::unix::fs::symlink(private_directory.file_name().unwrap(), link_path).unwrap();
    client.call_tool("s__crash", json!({})).expect_error_text();
    assert!(!get_working_directory(&mut client).join("memory.json").exists());

    environment.write_config(&[("s", json!({"era": "modern", "config": {"share": "all"}}))], "");
    environment.run_command("status");
    assert!(get_working_directory(&mut client).join("memory.json").exists());
}
