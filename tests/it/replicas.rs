//! Two hubs on one PostgreSQL. `cargo test -- --ignored` runs these; they need it and nginx installed.

use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;

use crate::oauth::{count_token_requests, log_in};
use crate::support::ProtocolGeneration::{Legacy, Modern};
use crate::support::*;

struct ReplicaPair {
    hubs: [HttpHub; 2],
    environments: [TestEnvironment; 2],
    database: TestDatabase,
}

/// Starts both hubs concurrently on an empty database, so that their migrations race.
fn start_replica_pair(servers: &[(&str, Value)], config: &str) -> ReplicaPair {
    let database = TestDatabase::new();
    let environments = [(); 2].map(|()| {
        TestEnvironment::new(servers, &format!("store: {}\n{config}", database.url)).with_sled_store()
    });
    let hubs = std::thread::scope(|scope| {
        environments
            .each_ref()
            .map(|environment| scope.spawn(|| environment.start_http_hub()))
            .map(|thread| thread.join().unwrap())
    });
    ReplicaPair { hubs, environments, database }
}

impl ReplicaPair {
    /// Returns once both replicas accept the token.
    fn create_token(&self, arguments: &str) -> String {
        let token = self.environments[0].create_token(arguments);
        wait_until("the second replica accepts the token", || {
            (get_http_status(&self.hubs[1], &token) == 200).then_some(())
        });
        token
    }
}

fn get_http_status(hub: &HttpHub, token: &str) -> u16 {
    hub.new_uninitialized_client("/mcp", token, Modern).post_request("tools/list", json!({})).status
}

fn get_readiness_status(hub: &HttpHub) -> u16 {
    hub.new_uninitialized_client("/readyz", "", Modern).send_raw_request("GET", "").status
}

#[test]
#[ignore = "needs PostgreSQL"]
fn results_sessions_stats_and_tokens_are_shared() {
    let pair = start_replica_pair(&[("s", json!({}))], "");
    let [first_hub, second_hub] = &pair.hubs;
    let token = pair.create_token("t");
    let other_token = pair.create_token("other");
    assert_eq!(pair.database.execute_sql("SELECT count(*) FROM mcphub_migrations"), "1");

    let mut first_client = first_hub.connect_client("/mcp", &token, Legacy);
    let session_id = first_client.headers["mcp-session-id"].clone();
    let resume_on_second_hub = |token| {
        second_hub.new_uninitialized_client("/mcp", token, Legacy).with_header("mcp-session-id", &session_id)
    };
    let mut second_client = resume_on_second_hub(&token);
    let stored_reference = json!({"callId": first_client.call_tool("s__big", json!({"bytes": 100_000})).expect_json()["callId"]});
    assert_eq!(second_client.read_result_text(stored_reference.clone()), "x".repeat(100_000));
    assert_contains(
        second_hub
            .connect_client("/mcp", &other_token, Modern)
            .call_tool("get_result", stored_reference)
            .expect_error_text(),
        "no result has this callId",
    );
    assert_eq!(resume_on_second_hub(&other_token).post_request("ping", json!({})).status, 404);

    let detached_call = json!({"tool": "s__wait", "detach": true, "arguments": {"say": "late", "gate": pair.environments[0].resolve_path("gate")}});
    let detached_reference =
        json!({"callId": first_client.call_tool("call_tool", detached_call).expect_json()["callId"]});
    assert_eq!(
        second_client.call_tool("poll_result", detached_reference.clone()).expect_json()["status"],
        "pending"
    );
    for _ in 0..3 {
        second_client.call_tool("s__echo", json!({})).expect_text();
    }
    pair.environments[0].write_file("gate", "");
    wait_until("the detached call completes", || {
        (second_client.call_tool("poll_result", detached_reference.clone()).expect_text() == "late")
            .then_some(())
    });
    let get_complete_totals = |environment: &TestEnvironment| {
        Some(environment.run_json_command("stats")["totals"].clone()).filter(|totals| totals["calls"] == 5)
    };
    let [first_totals, second_totals] = pair
        .environments
        .each_ref()
        .map(|environment| wait_until("the stats include all calls", || get_complete_totals(environment)));
    assert_eq!(first_totals["p99_ms"], second_totals["p99_ms"]);
    assert_eq!(first_totals["p50_ms"], second_totals["p50_ms"]);
    assert_ne!(first_totals["p99_ms"], first_totals["p50_ms"]);
    assert_eq!(pair.environments[1].run_json_command("results list")["results"].as_array().unwrap().len(), 2);

    assert_eq!(first_client.send_raw_request("DELETE", "").status, 200);
    wait_until("the second replica closes the session", || {
        (second_client.post_request("ping", json!({})).status == 404).then_some(())
    });
    let stream = second_hub.connect_client("/mcp", &token, Legacy).send_raw_request("GET", "");
    pair.environments[0].run_command("token revoke t");
    assert_eq!((stream.count(), get_http_status(second_hub, &token)), (0, 401));
    assert_contains(pair.environments[1].run_command("audit"), "token revoke t");

    // If the trigger sends no notification, polling detects the change.
    let trigger_without_notify = "CREATE OR REPLACE FUNCTION mcphub_note_change() RETURNS trigger LANGUAGE plpgsql AS \
        'BEGIN UPDATE mcphub_changes SET generation = generation + 1; RETURN NULL; END'";
    pair.database.execute_sql(trigger_without_notify);
    pair.environments[0].run_command("token revoke other");
    wait_until("the revoked token is refused", || {
        (get_http_status(second_hub, &other_token) == 401).then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn approvals_and_logins_are_shared_and_token_refresh_runs_once() {
    let server_environment = TestEnvironment::new(&[], "");
    let (_server, port) =
        server_environment.start_http_fixture("s", json!({"oauth": {"account": "ada", "epoch": 0}}));
    let pair = start_replica_pair(&[("notes", build_remote_spec(port, "/mcp"))], "profiles: {p: {}}");
    log_in(&pair.environments[0], "", true);
    let token = pair.create_token("t --profile p");
    let connect_to_replica = |index: usize| pair.hubs[index % 2].connect_client("/mcp", &token, Modern);
    wait_until("the second replica loads the login", || {
        (!connect_to_replica(1).call_tool("notes__echo", json!({})).is_tool_error()).then_some(())
    });
    for epoch in 1..=3 {
        server_environment.write_spec("s", &json!({"is_http": true, "oauth": {"epoch": epoch}}));
        std::thread::scope(|scope| {
            for index in 0..8 {
                scope.spawn(move || {
                    connect_to_replica(index).call_tool("notes__echo", json!({})).expect_text()
                });
            }
        });
        assert_eq!(count_token_requests(&server_environment, "s", "refresh_token"), epoch);
    }

    server_environment.write_spec(
        "s",
        &json!({"is_http": true, "oauth": {"epoch": 3}, "tools": ["echo", "announce", "fresh"]}),
    );
    connect_to_replica(1)
        .call_tool("notes__announce", json!({"method": "notifications/tools/list_changed"}))
        .expect_text();
    wait_until("the first replica loads the catalog", || {
        pair.environments[0].run_command("review").contains("notes:fresh is new").then_some(())
    });
    assert_contains(
        connect_to_replica(1).call_tool("notes__fresh", json!({})).expect_error_text(),
        "held for review",
    );
    pair.environments[0].run_command("review approve notes");
    wait_until("the second replica loads the approval", || {
        (!connect_to_replica(1).call_tool("notes__fresh", json!({})).is_tool_error()).then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tokens_are_refused_after_outage_exceeds_store_grace() {
    let pair = start_replica_pair(&[("s", json!({}))], "store_grace: 6s");
    let token = pair.create_token("t");
    let hub = &pair.hubs[0];
    let environment = &pair.environments[0];
    let mut client = hub.connect_client("/mcp", &token, Legacy);
    client.call_tool("s__echo", json!({})).expect_text();
    let stream = client.send_raw_request("GET", "");
    let detached_call = json!({"tool": "s__wait", "detach": true, "arguments": {"say": "late", "gate": environment.resolve_path("gate")}});
    let detached_reference =
        json!({"callId": client.call_tool("call_tool", detached_call).expect_json()["callId"]});
    environment.run_command("stats");

    pair.database.stop_server();
    environment.write_file("gate", "");
    wait_until("/readyz returns 503", || (get_readiness_status(hub) == 503).then_some(()));
    client.call_tool("s__echo", json!({})).expect_text();
    assert_eq!(
        client.call_tool("s__big", json!({"bytes": 100_000})).expect_text().len(),
        100_000,
        "a result that cannot be stored is returned in full"
    );
    let server = &environment.run_json_command("status")["servers"][0];
    assert_eq!([&server["state"], &server["calls"]], [&json!("running"), &Value::Null]);
    let error_message = environment.run_failing_command("token revoke t");
    assert!(
        error_message.contains("PostgreSQL")
            && !(error_message + &environment.run_command("logs")).contains("marker-password")
    );
    assert_eq!((stream.count(), get_http_status(hub, &token)), (0, 503));

    pair.database.start_server();
    wait_until("the replica recovers", || {
        (get_readiness_status(hub) == 200 && get_http_status(hub, &token) == 200).then_some(())
    });
    client.call_tool("s__echo", json!({})).expect_text();
    wait_until("the detached call's result is stored", || {
        (client.call_tool("poll_result", detached_reference.clone()).expect_text() == "late").then_some(())
    });
    wait_until("no call is lost", || {
        (pair.environments[1].try_run_command("stats").stdout.starts_with("5 calls")).then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn detached_call_stays_pending_through_long_outage() {
    // The outage lasts longer than the heartbeat timeout of a replica.
    let pair = start_replica_pair(&[("s", json!({}))], "store_grace: 22s");
    let token = pair.create_token("t");
    let [executing_hub, other_hub] = &pair.hubs;
    let call = json!({"tool": "s__wait", "detach": true, "arguments": {"gate": pair.environments[0].resolve_path("gate")}});
    let acknowledgement =
        executing_hub.connect_client("/mcp", &token, Modern).call_tool("call_tool", call).expect_json();
    let detached_reference = json!({"callId": acknowledgement["callId"]});
    pair.database.stop_server();
    wait_until("the replica refuses tokens", || (get_http_status(other_hub, &token) == 503).then_some(()));
    pair.database.start_server();
    for hub in [other_hub, executing_hub] {
        wait_until("the replica recovers", || (get_http_status(hub, &token) == 200).then_some(()));
        let mut client = hub.connect_client("/mcp", &token, Modern);
        assert_eq!(
            client.call_tool("poll_result", detached_reference.clone()).expect_json()["status"],
            "pending"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stalled_database_fails_readiness_and_calls_are_counted_once() {
    let pair = start_replica_pair(&[("s", json!({}))], "");
    let token = pair.create_token("t");
    let hub = &pair.hubs[0];
    let mut client = hub.connect_client("/mcp", &token, Legacy);
    client.call_tool("s__echo", json!({})).expect_text();
    let mut psql = std::process::Command::new("psql");
    let lock_holder = ChildGuard(
        psql.args([&pair.database.url, "-Xq"]).stdin(std::process::Stdio::piped()).spawn().unwrap(),
    );
    std::io::Write::write_all(&mut lock_holder.0.stdin.as_ref().unwrap(), b"BEGIN; LOCK mcphub_records;\n")
        .unwrap();
    let mut call_count = 1;
    wait_until("/readyz returns 503", || {
        call_count += usize::from(!client.call_tool("s__echo", json!({})).is_tool_error());
        (get_readiness_status(hub) == 503).then_some(())
    });
    drop(lock_holder);
    wait_until("each call is counted once", || {
        pair.environments[1]
            .try_run_command("stats")
            .stdout
            .starts_with(&format!("{call_count} calls"))
            .then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL and nginx"]
fn killing_one_replica_under_load_fails_only_its_calls_in_flight() {
    const CALLER_COUNT: usize = 6;
    let pair = start_replica_pair(&[("s", json!({}))], "");
    let token = pair.create_token("t");
    let environment = &pair.environments[1];
    let address = format!("127.0.0.1:{}", find_free_port());
    let [first_address, second_address] = pair.hubs.each_ref().map(|hub| &hub.address);
    let temp_path_directives = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temp_path_directives} upstream hubs {{ server {first_address}; server {second_address}; }}
         server {{ listen {address}; location / {{ proxy_pass http://hubs; proxy_set_header Host $http_host; proxy_buffering off; }} }} }}"
    );
    let mut nginx = std::process::Command::new("nginx");
    nginx
        .env("PATH", "/usr/sbin:/usr/bin:/usr/local/bin:/opt/homebrew/bin")
        .args(["-e", "errors", "-p"])
        .arg(environment.resolve_path(""));
    let balancer = HttpHub {
        process: ChildGuard(
            nginx.arg("-c").arg(environment.write_file("nginx.conf", &config)).spawn().unwrap(),
        ),
        address,
    };
    wait_until("nginx listens", || TcpStream::connect(&balancer.address).ok());

    let call_count = AtomicUsize::new(0);
    let failure_count = AtomicUsize::new(0);
    let run_caller = |caller_index: usize| {
        let mut client = balancer.connect_client("/mcp", &token, PROTOCOL_GENERATIONS[caller_index % 2]);
        let mut stored_results = Vec::new();
        while let call_index @ ..240 = call_count.fetch_add(1, SeqCst) {
            if call_index == 100 {
                send_signal(&pair.hubs[0].process.0.id().into(), Signal::KILL);
            }
            match client.try_call_tool("s__big", json!({"bytes": 20_000 + call_index})) {
                Some(preview) => {
                    stored_results.push((preview.expect_json()["callId"].clone(), 20_000 + call_index))
                }
                None => _ = failure_count.fetch_add(1, SeqCst),
            }
        }
        for (call_id, size_bytes) in stored_results {
            assert_eq!(client.read_result_text(json!({"callId": call_id})), "x".repeat(size_bytes));
        }
    };
    std::thread::scope(|scope| {
        (0..CALLER_COUNT).for_each(|caller_index| _ = scope.spawn(move || run_caller(caller_index)))
    });
    assert!(!pair.environments[0].get_received_messages("s", "tools/call").is_empty());
    assert!(failure_count.into_inner() <= CALLER_COUNT);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn store_is_exported_to_postgres_and_back() {
    let database = TestDatabase::new();
    let sled_source = TestEnvironment::new(&[], "").with_sled_store();
    let sled_target = TestEnvironment::new(&[], "").with_sled_store();
    let postgres_environment = TestEnvironment::new(&[], "store: ${file:~/url}").with_sled_store();
    postgres_environment.write_file("url", &format!("{}\n", database.url));
    crate::store::restore_release(&sled_source);
    for (source, target) in [(&sled_source, &postgres_environment), (&postgres_environment, &sled_target)] {
        let file = source.resolve_path("backup").display().to_string();
        source.run_command(&format!("store export {file}"));
        target.run_command(&format!("store import {file}"));
    }
    crate::store::assert_contains_release_data(&sled_target);

    database.execute_sql("INSERT INTO mcphub_migrations VALUES (2)");
    assert_contains(
        postgres_environment.run_failing_command("token list"),
        "a newer mcphub has moved the database to schema 2",
    );
    postgres_environment.write_config(&[], "store: ${file:~/url}\nservr: {}");
    assert_contains(postgres_environment.run_failing_command("token list"), "servr");
}
