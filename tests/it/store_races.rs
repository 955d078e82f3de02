//! The store's consistency when two writers, or a writer and a failure, interleave.

use std::sync::Barrier;

use mcphub::spool::ResultStore;
use mcphub::store::logins::LoginStore;
use mcphub::store::tokens::{TokenSettings, TokenStore};
use mcphub::store::{ALL_KEYS, tables};

use crate::store::{open_store_directly, restore_release};
use crate::support::*;

#[test]
fn token_that_is_stored_but_not_cached_can_be_revoked() {
    let environment = TestEnvironment::new(&[], "");
    let store = open_store_directly(&environment);
    let tokens = TokenStore::open_store(&store).unwrap();
    // This leaves the same state as a creation that reported failure but was stored.
    let settings = TokenSettings { name: "uncached".into(), ..TokenSettings::default() };
    TokenStore::open_store(&store).unwrap().create_token(settings.clone()).unwrap();

    tokens.revoke_token("uncached").unwrap();
    tokens.create_token(settings).unwrap();
}

#[test]
fn logout_that_a_renewal_reads_first_is_still_reported() {
    let environment = TestEnvironment::new(&[], "").with_sled_store();
    restore_release(&environment);
    let store = open_store_directly(&environment);
    let [renewing_replica, other_replica] = [(); 2].map(|()| LoginStore::open_store(&store).unwrap());
    let key = renewing_replica.list_keys().pop().unwrap();
    other_replica.update_logins(Vec::clear).unwrap();

    drop(renewing_replica.acquire_renewal_lock(&key).unwrap());
    assert!(renewing_replica.get_login(&key).is_none());
    assert_eq!([(); 2].map(|()| renewing_replica.reload_logins().unwrap()), [true, false]);
}

#[test]
fn token_revoked_during_an_export_is_not_restored() {
    let (source, target) = (TestEnvironment::new(&[], ""), TestEnvironment::new(&[], ""));
    source.create_token("leaked");
    {
        // An export reads the tokens before the revocations, so it can find a token in both tables.
        let store = open_store_directly(&source);
        let token_id = TokenStore::open_store(&store).unwrap().get_token_info("leaked").unwrap().id;
        store.open_table(tables::REVOKED_TOKENS).put_record(token_id, &String::from("leaked")).unwrap();
    }
    source.run_command("store export backup");
    let report =
        target.run_json_command(&format!("store import {}", source.resolve_path("backup").display()));
    assert_eq!([&report["revoked_tokens"], &report["restored_tokens"]], [&json!(["leaked"]), &json!([])]);
}

#[test]
fn read_failure_does_not_remove_a_result_as_partial() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "").with_sled_store();
    let mut client = environment.start_stdio_client("", ProtocolGeneration::Legacy);
    let receipt = client.call_tool("s__big", json!({"bytes": 1_500_000})).expect_json();
    drop(client);
    environment.run_command("stop");
    let id = receipt["callId"].as_str().unwrap();
    let file = environment.get_state_directory().join("store/results").join(id);
    let moved_file = environment.resolve_path("moved");

    let result_store = ResultStore::open_store(&open_store_directly(&environment)).unwrap();
    // A link to itself cannot be opened, and does not count as missing.
    std::fs::rename(&file, &moved_file).unwrap();
    std::os::unix::fs::symlink(&file, &file).unwrap();
    assert!(result_store.remove_partial_results().is_err());
    std::fs::rename(&moved_file, &file).unwrap();
    drop(result_store);
    assert_eq!(environment.run_command(&format!("results show {id}")).trim_end().len(), 1_500_000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn failed_purge_hides_the_result_and_leaves_no_open_transaction() {
    let database = TestDatabase::new();
    let mut environment = TestEnvironment::new(&[("s", json!({}))], "");
    environment.store_url = Some(database.url.clone());
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let purged_id = client.store_result(&generate_text("confidential", 50_000)).unwrap();
    database.execute_sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'injected failure'; END $$;
         CREATE TRIGGER fail BEFORE DELETE ON mcphub_records FOR EACH ROW WHEN (OLD.tree = 'result_chunks')
           EXECUTE FUNCTION fail()",
    );

    assert_contains(environment.run_failing_command("results purge"), "injected failure");
    assert_contains(
        client.call_tool("get_result", json!({"callId": purged_id})).expect_error_text(),
        "run the call again",
    );
    for index in 0..10 {
        let text = generate_text(&format!("later {index}"), 20_000);
        let id = client.store_result(&text).unwrap();
        assert_eq!(client.read_result_text(json!({"callId": id})), text);
    }

    database.execute_sql("DROP TRIGGER fail ON mcphub_records");
    let count_records =
        format!("SELECT count(*) FROM mcphub_records WHERE substr(key, 1, 8) = '\\x{purged_id}'");
    wait_until("the purge is retried", || (database.execute_sql(&count_records) == "0").then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lock_holders_do_not_exhaust_the_connections_for_queries() {
    /// More than the pool for queries has connections.
    const HOLDER_COUNT: usize = 32;
    let database = TestDatabase::new();
    let mut environment = TestEnvironment::new(&[], "");
    environment.store_url = Some(database.url.clone());
    let store = open_store_directly(&environment);
    let table = store.open_table::<usize>(mcphub::store::TableSchema::new("holders", 1, &[]));

    let guards =
        Vec::from_iter((0..HOLDER_COUNT).map(|index| store.acquire_lock(&index.to_string()).unwrap()));
    let barrier = Barrier::new(HOLDER_COUNT);
    std::thread::scope(|threads| {
        for index in 0..HOLDER_COUNT {
            let (table, barrier) = (&table, &barrier);
            threads.spawn(move || {
                barrier.wait();
                table.put_record(index.to_string(), &index).unwrap();
            });
        }
    });
    assert_eq!(table.scan_keys(ALL_KEYS).count(), HOLDER_COUNT);

    drop(guards);
    // The heartbeat's connection, and four idle ones in each pool.
    let count_connections = "SELECT count(*) <= 9 FROM pg_stat_activity WHERE application_name = 'mcphub'";
    wait_until("idle connections are closed", || {
        (database.execute_sql(count_connections) == "t").then_some(())
    });
}
