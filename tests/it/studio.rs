//! The studio, on a terminal of 80 columns and 24 rows.

use crate::support::ProtocolGeneration::Legacy;
use crate::support::*;

fn start_studio(environment: &TestEnvironment) -> Terminal {
    let terminal = Terminal::start_process(environment.build_command("studio"), 80);
    terminal.wait_for_screen_text("last 24h");
    terminal
}

#[test]
fn servers_tab_toggles_servers_and_pins_tools() {
    let broken_spec = json!({"config": {"command": "no-such-program"}});
    let environment =
        TestEnvironment::new(&[("a", json!({})), ("broken", broken_spec)], "# mine\nexpose: lazy");
    let mut agent = environment.start_stdio_client("", Legacy);
    agent.call_tool("a__echo", json!({})).expect_text();
    agent.call_tool("broken__x", json!({})).expect_error_text();
    let mut studio = start_studio(&environment);
    studio.wait_for_screen_text("a running 13 1 0");
    studio.press_keys("j").wait_for_screen_text("the command `no-such-program` was not found");
    studio.press_keys(" ").wait_for_screen_text("broken disabled");
    studio.press_keys("k\rp").wait_for_screen_text("announce 0 0 - - pinned");
    assert_eq!(agent.list_tool_names(), ["a__announce"]);
    studio.press_keys("p").wait_for_screen_text("Unpinned a__announce.");
    assert!(agent.list_tool_names().is_empty());
    assert_contains(environment.read_config(), "# mine");
}

#[test]
fn agents_tab_previews_and_applies_sync() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {codex: {type: codex}}");
    environment.write_file(".codex/config.toml", "model = \"o3\"\n");
    let mut studio = start_studio(&environment);
    studio.press_keys("2").wait_for_screen_text("codex gateway drifted ~1.");
    studio.press_keys("s").wait_for_screen_text("+ mcphub:");
    assert!(!environment.read_file(".codex/config.toml").contains("mcphub"));
    studio.press_keys("y").wait_for_screen_text("codex gateway in sync");
    assert_contains(environment.read_file(".codex/config.toml"), "[mcp_servers.mcphub]");
}

#[test]
fn activity_tab_shows_new_calls_and_refusals() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "agents: {a: {tools: [s__echo]}}");
    let mut studio = start_studio(&environment);
    studio.press_keys("3").wait_for_screen_text("None yet");
    let mut agent = environment.start_stdio_client("--agent a", Legacy);
    agent.call_tool("s__echo", json!({})).expect_text();
    agent.call_tool("s__big", json!({})).expect_error_text();
    studio.wait_for_screen_text("a s:big - - refused");
    assert_contains(studio.wait_for_screen_text("peak 1"), "s:echo");
    assert!(!studio.press_keys("f").wait_for_screen_text("failures and refusals").contains("s:echo"));
    studio.press_keys("k").wait_for_screen_text("refused: tool s__big is out of scope");
}

#[test]
fn review_tab_escapes_and_approves_held_tool() {
    let build_spec =
        |description| json!({"tools": [build_tool_definition("lookup", description, Value::Null)]});
    let environment = TestEnvironment::new(&[("s", build_spec("Looks up"))], "profiles: {p: {}}");
    environment.run_command("tools");
    environment.run_command("stop");
    environment.write_spec("s", &build_spec("Looks up \u{9b}2Jkeys\u{e0041}"));
    environment.run_command("doctor --probe");
    let mut studio = start_studio(&environment);
    studio.press_keys("4").wait_for_screen_text(r#"+ "description": "Looks up \u{9b}2Jkeys\u{e0041}""#);
    studio.press_keys("a").wait_for_screen_text("No tool is held");
    assert_eq!(environment.start_stdio_client("--profile p", Legacy).list_tool_names(), ["s__lookup"]);
}

#[test]
fn terminal_is_restored_after_quit_key_or_sigterm() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    assert_contains(environment.run_failing_command("tui"), "needs a terminal");
    for key in [Some("q"), Some("\x03"), None] {
        let mut studio = start_studio(&environment);
        assert!(!studio.is_restored());
        match key {
            Some(key) => _ = studio.press_keys(key),
            None => send_signal(&studio.process.0.id().into(), rustix::process::Signal::TERM),
        }
        assert!(wait_until("the studio exits", || studio.process.0.try_wait().unwrap()).success());
        wait_until("the terminal is restored", || studio.is_restored().then_some(()));
    }
}
