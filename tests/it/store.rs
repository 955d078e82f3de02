//! Backups and damaged stores, and the helpers that the other tests of the store share.

use std::path::Path;

use mcphub::config::Paths;
use mcphub::store::Store;

use crate::support::*;

/// Made by version 0.1.0, with the secret of its token `kept` beside it. It must never be changed.
const RELEASE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/0.1.0");

fn copy_directory(source: &Path, target: &Path) {
    std::fs::create_dir_all(target).unwrap();
    for entry in source.read_dir().unwrap().map(Result::unwrap) {
        let target_path = target.join(entry.file_name());
        if entry.path().is_dir() {
            copy_directory(&entry.path(), &target_path);
        } else {
            std::fs::copy(entry.path(), target_path).unwrap();
        }
    }
}

/// Opens the store of `environment` in this process. No command can use it until it is dropped.
pub fn open_store_directly(environment: &TestEnvironment) -> Store {
    // Creates the state directory.
    environment.run_command("token list");
    let paths = Paths::resolve_paths(
        Some(&environment.resolve_path("unused")),
        Some(&environment.get_state_directory()),
    );
    environment.open_store(&paths.unwrap())
}

pub fn restore_release(environment: &TestEnvironment) {
    environment.run_command("token list");
    std::fs::remove_dir_all(environment.get_state_directory().join("store")).unwrap();
    copy_directory(&Path::new(RELEASE_DIRECTORY).join("state"), &environment.get_state_directory());
}

pub fn assert_contains_release_data(environment: &TestEnvironment) {
    let config = "spool: {ttl: 36500d}\nprofiles: {p: {}}";
    environment.write_config(&[("s", json!({})), ("notes", build_remote_spec(1, "/mcp"))], config);
    // Before any new call, since new usage triggers the removal of expired usage.
    let (stats, tokens) =
        (environment.run_json_command("stats"), environment.run_json_command("token list")["tokens"].clone());
    assert_eq!(
        [&stats["totals"]["calls"], &stats["totals"]["errors"], &stats["totals"]["refusals"]],
        [4, 1, 1]
    );
    assert_eq!(["p50_ms", "p95_ms", "p99_ms"].map(|name| &stats["totals"][name]), [1.028, 15.904, 15.904]);
    assert_eq!(environment.run_json_command("stats --agent kept")["totals"]["calls"], 4);
    assert_contains(environment.run_command("stats --recent 9"), "answered with error 7");
    assert_eq!(
        [&tokens[0]["name"], &tokens[0]["profile"], &tokens[1]],
        [&json!("kept"), &json!("p"), &Value::Null]
    );
    for entry in ["token revoke gone", "denied s__fresh", "login notes"] {
        assert_contains(environment.run_command("audit"), entry);
    }
    assert_contains(environment.run_command("review"), "s:fresh is new");
    assert_eq!(environment.run_json_command("status --server s")["servers"][0]["tools"], 4);

    let results = environment.run_json_command("results list")["results"].clone();
    let token = std::fs::read_to_string(Path::new(RELEASE_DIRECTORY).join("token")).unwrap();
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", token.trim(), ProtocolGeneration::Legacy);
    let lines = String::from_iter((1..=1000).map(|number| format!("line {number}: naïve \"日本語\" 🦀\n")));
    assert_eq!(client.read_result_text(json!({"callId": results[0]["callId"]})), lines);
    assert_contains(
        client.call_tool("poll_result", json!({"callId": results[1]["callId"]})).expect_text(),
        "detached",
    );
    environment.run_command("logout notes");
}

#[test]
fn backup_of_running_hub_restores_everything_and_partial_backup_is_refused() {
    let (source, target) =
        (TestEnvironment::new(&[], "spool: {ttl: 36500d}").with_sled_store(), TestEnvironment::new(&[], ""));
    restore_release(&source);
    let _hub = source.start_http_hub();
    source.run_command("store export backup");
    assert_eq!(source.get_file_mode("backup"), 0o600);
    assert_contains(source.run_failing_command("store import backup --replace"), "run `mcphub stop` first");

    target.create_token("mine");
    let backup = std::fs::read(source.resolve_path("backup")).unwrap();
    let mut corrupted = backup.clone();
    corrupted[backup.len() / 2] ^= 1;
    for invalid_backup in [&backup[..backup.len() - 1], &backup[..100], &corrupted, b""] {
        std::fs::write(target.resolve_path("broken"), invalid_backup).unwrap();
        assert_contains(target.run_failing_command("store import broken --replace"), "nothing was changed");
    }
    assert_contains(
        target.run_failing_command(&format!("store import {}", source.resolve_path("backup").display())),
        "pass --replace",
    );
    assert_contains(target.run_command("token list"), "mine");

    let mut export = ChildGuard(
        source.build_command("store export").stdout(std::process::Stdio::piped()).spawn().unwrap(),
    );
    assert_eq!(
        capture_output(target.build_command("store import --replace").stdin(export.0.stdout.take().unwrap()))
            .code,
        0
    );
    assert_contains_release_data(&target);
}

#[test]
fn backup_works_through_symlink_and_named_pipe() {
    let (source, target) = (TestEnvironment::new(&[], ""), TestEnvironment::new(&[], ""));
    source.create_token("kept");
    target.create_token("replaced");
    std::os::unix::fs::symlink(source.write_file("volume/real", ""), source.resolve_path("link")).unwrap();
    source.run_command("store export link");
    assert!(
        source.resolve_path("link").is_symlink()
            && source.resolve_path("volume/real").metadata().unwrap().len() > 0
    );

    let pipe = source.resolve_path("pipe");
    assert_eq!(capture_output(std::process::Command::new("mkfifo").arg(&pipe)).code, 0);
    let _export = ChildGuard(source.build_command("store export pipe").spawn().unwrap());
    target.run_command(&format!("store import {} --replace", pipe.display()));
    assert_eq!(target.run_json_command("token list")["tokens"][0]["name"], "kept");
    assert!(!pipe.is_file());
}

#[test]
fn damaged_store_is_reported_and_never_replaced() {
    let corruptions: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.fill(0xa5),
        |bytes| bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap() / 2),
        |bytes| {
            let token = memchr::memmem::rfind(bytes, b"existing").unwrap();
            bytes[token] ^= 1;
        },
    ];
    for corrupt_file in corruptions {
        let environment = TestEnvironment::new(&[], "").with_sled_store();
        environment.create_token("existing");
        environment.run_command("store export backup");
        let (store, file) = (
            environment.get_state_directory().join("store"),
            environment.get_state_directory().join("store/db"),
        );
        let mut bytes = std::fs::read(&file).unwrap();
        corrupt_file(&mut bytes);
        std::fs::write(&file, bytes).unwrap();
        for command in ["audit", "serve --listen 127.0.0.1:0", "tools", "audit"] {
            assert_contains(environment.run_failing_command(command), "run `mcphub store import BACKUP`");
        }
        std::fs::rename(&store, store.with_extension("damaged")).unwrap();
        environment.run_command("store import backup");
        assert_contains(environment.run_command("token list"), "existing");
    }
}

#[test]
fn result_file_is_exported_and_deleted_by_purge() {
    let (source, target) =
        (TestEnvironment::new(&[("s", json!({}))], "").with_sled_store(), TestEnvironment::new(&[], ""));
    let receipt = source
        .start_stdio_client("", ProtocolGeneration::Legacy)
        .call_tool("s__big", json!({"bytes": 1_500_000}))
        .expect_json();
    let (id, backup) =
        (receipt["callId"].as_str().unwrap(), source.resolve_path("backup").display().to_string());
    source.run_command(&format!("store export {backup}"));
    target.run_command(&format!("store import {backup}"));
    assert!(target.run_command(&format!("results show {id}")).trim_end() == "x".repeat(1_500_000));
    let file = source.get_state_directory().join("store/results").join(id);
    assert!(file.exists());
    source.run_command("results purge");
    assert!(!file.exists());
}

#[test]
fn converted_store_survives_a_start_of_the_previous_version() {
    let environment = TestEnvironment::new(&[], "").with_sled_store();
    environment.create_token("precious");
    // Version 0.1.0 creates a tree for each table that it reads.
    let database = sled::open(environment.get_state_directory().join("store")).unwrap();
    database.open_tree("tokens").unwrap();
    database.flush().unwrap();
    drop(database);
    assert_contains(environment.run_command("token list"), "precious");
}
