//! What `store import` keeps of the store that it replaces.

use crate::store::restore_release;
use crate::support::*;

#[test]
fn import_keeps_later_revocations_rotations_and_audit_entries() {
    let environment = TestEnvironment::new(&[], "");
    let [unchanged, revoked, rotated, recreated] =
        ["unchanged", "revoked", "rotated", "recreated"].map(|name| environment.create_token(name));
    environment.run_command("store export backup");
    environment.run_command("token revoke revoked");
    environment.run_command("token revoke recreated");
    let later = environment.create_token("recreated");
    let new_secret = environment.run_command("token rotate rotated");

    for _ in 0..2 {
        let report = environment.run_json_command("store import backup --replace");
        assert_eq!(report["restored_tokens"], json!(["unchanged"]));
        assert_eq!(report["revoked_tokens"], json!(["recreated", "revoked"]));
        assert_eq!(report["rotated_tokens"], json!(["rotated"]));
    }
    let hub = environment.start_http_hub();
    let secrets = [&unchanged, new_secret.trim(), &revoked, &rotated, &recreated, &later];
    assert_eq!(secrets.map(|secret| hub.accepts_token(secret)), [true, true, false, false, false, false]);
    let audit_log = environment.run_command("audit");
    let actions =
        ["token create unchanged", "token revoke revoked", "token rotate rotated", "store import --replace"];
    assert_eq!(actions.map(|action| audit_log.matches(action).count()), [1, 1, 1, 2]);
}

#[test]
fn import_into_empty_store_lists_restored_tokens() {
    let (source, target) = (TestEnvironment::new(&[], ""), TestEnvironment::new(&[], ""));
    source.create_token("first");
    source.create_token("second");
    source.run_command("store export backup");
    let output = target.try_run_command(&format!("store import {}", source.resolve_path("backup").display()));
    assert_contains(output.stderr, "Restored tokens (revoke any that should no longer work): first, second");
}

#[test]
fn import_keeps_a_later_logout() {
    let environment = TestEnvironment::new(&[], "").with_sled_store();
    restore_release(&environment);
    environment.write_config(&[("notes", build_remote_spec(1, "/mcp"))], "");
    environment.run_command("store export backup");
    environment.run_command("logout notes");
    environment.run_command("store import backup --replace");
    assert_eq!(std::fs::read_to_string(environment.get_state_directory().join("logins.json")).unwrap(), "[]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn import_refuses_while_a_replica_serves() {
    let database = TestDatabase::new();
    let [serving, importing] =
        [(); 2].map(|()| TestEnvironment::new(&[], &format!("store: {}", database.url)).with_sled_store());
    importing.run_command("store export backup");
    let token = serving.create_token("later");
    let hub = serving.start_http_hub();
    assert_contains(
        importing.run_failing_command("store import backup --replace"),
        "run `mcphub stop` first, on every replica",
    );
    assert!(hub.accepts_token(&token));
    serving.run_command("stop");
    assert_eq!(
        importing.run_json_command("store import backup --replace")["removed_tokens"],
        json!(["later"])
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn move_to_postgres_leaves_no_login_file() {
    for finish_move in ["store import backup", "logout notes"] {
        let (database, environment) = (TestDatabase::new(), TestEnvironment::new(&[], "").with_sled_store());
        restore_release(&environment);
        environment.run_command("store export backup");
        environment
            .write_config(&[("notes", build_remote_spec(1, "/mcp"))], &format!("store: {}", database.url));
        environment.run_command("token list");
        assert!(environment.get_state_directory().join("logins.json").exists());
        environment.run_command(finish_move);
        assert!(!environment.get_state_directory().join("logins.json").exists());
    }
}
