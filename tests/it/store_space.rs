//! What the store keeps on disk, and what readers see while it removes results.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::store::open_store_directly;
use crate::support::*;

#[test]
fn purge_erases_text_and_frees_space() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "").with_sled_store();
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let kept_text = generate_text("kept", 50_000);
    let kept_id = client.store_result(&kept_text).unwrap();
    let initial_size = get_directory_size(&environment.get_state_directory());
    let sizes = [20_000, 300_000, 900_000, 900_000, 900_000, 1_500_000];
    let ids = sizes.map(|size| client.store_result(&generate_text("confidential", size)).unwrap());
    assert!(contains_text(&environment.get_state_directory(), "confidential"));

    environment.run_command(&format!("results purge {}", ids.join(" ")));
    assert!(!contains_text(&environment.get_state_directory(), "confidential"));
    assert!(get_directory_size(&environment.get_state_directory()) < initial_size + 1_000_000);
    assert_eq!(client.read_result_text(json!({"callId": kept_id})), kept_text);
    drop(hub);
    assert_eq!(environment.run_command(&format!("results show {kept_id}")).trim_end(), kept_text.trim_end());
}

#[test]
fn expiry_erases_text_and_frees_space() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "spool: {ttl: 2s}").with_sled_store();
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    (0..4).for_each(|_| drop(client.store_result(&generate_text("confidential", 800_000)).unwrap()));
    let results_directory = environment.get_state_directory().join("store/spool");
    wait_until("the space is freed", || (get_directory_size(&results_directory) < 100_000).then_some(()));
    assert!(!contains_text(&environment.get_state_directory(), "confidential"));
}

#[test]
fn results_stored_during_purges_are_kept() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let purged_ids =
        Vec::from_iter((0..8).map(|_| client.store_result(&generate_text("old", 200_000)).unwrap()));
    let mut results = Vec::new();
    std::thread::scope(|threads| {
        let purge_thread = threads.spawn(|| {
            purged_ids.iter().for_each(|id| drop(environment.run_command(&format!("results purge {id}"))))
        });
        while !purge_thread.is_finished() {
            let text = generate_text(&format!("result {}", results.len()), 20_000);
            results.push((client.store_result(&text).unwrap(), text));
        }
    });
    drop(hub);
    let hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    assert!(!results.is_empty());
    for (id, text) in results {
        assert_eq!(client.read_result_text(json!({"callId": id})), text);
    }
}

#[test]
fn corrupted_result_file_is_reported() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "").with_sled_store();
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let id = client.store_result(&generate_text("intact", 1_500_000)).unwrap();
    let path = environment.get_state_directory().join("store/results").join(&id);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[700_000] ^= 1;
    std::fs::write(&path, bytes).unwrap();

    assert_contains(client.call_tool("get_result", json!({"callId": id})).expect_text_block(1), "intact");
    for arguments in [json!({"callId": id, "cursor": 685_000}), json!({"callId": id, "grep": "intact"})] {
        assert_contains(
            client.call_tool("get_result", arguments).expect_error_text(),
            "checksum does not match",
        );
    }
    assert_contains(
        environment.run_failing_command(&format!("results show {id}")),
        "checksum does not match",
    );
}

#[test]
fn read_that_races_eviction_is_whole_or_unknown() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "spool: {max_size: 150KB}");
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let text = generate_text("line", 100_000);
    let mut writer = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    let (latest_id, is_finished) = (Mutex::new(writer.store_result(&text).unwrap()), AtomicBool::new(false));
    let read_pages = || {
        let (mut client, mut page_count) =
            (hub.connect_client("/mcp", &token, ProtocolGeneration::Modern), 0);
        while !is_finished.load(SeqCst) {
            let id = latest_id.lock().clone();
            let response = client.call_tool("get_result", json!({"callId": id, "cursor": 64_000}));
            if response.is_tool_error() {
                assert_contains(response.expect_error_text(), r#""status":"unknown""#);
            } else {
                assert!(
                    response.expect_text_block(1).len() > 10_000
                        && text[64_000..].starts_with(&response.expect_text_block(1))
                );
                page_count += 1;
            }
        }
        page_count
    };
    std::thread::scope(|threads| {
        let readers = [(); 4].map(|()| threads.spawn(read_pages));
        for _ in 0..60 {
            let id = writer.store_result(&text);
            id.into_iter().for_each(|id| *latest_id.lock() = id);
        }
        is_finished.store(true, SeqCst);
        assert!(readers.map(|reader| reader.join().unwrap()).iter().sum::<usize>() > 0);
    });
}

#[test]
fn changing_catalog_is_written_at_a_bounded_rate() {
    let environment = TestEnvironment::new(&[("s", build_large_catalog_spec(0))], "").with_sled_store();
    let (token, hub) = (environment.create_token("reader"), environment.start_http_hub());
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    for version in 1..=40 {
        environment.write_spec("s", &build_large_catalog_spec(version));
        client.announce_tool_change();
        let tool_name = format!("s__version_{version}");
        wait_until("the new catalog is served", || {
            client.list_tool_names().contains(&tool_name).then_some(())
        });
    }
    assert!(!contains_text(&environment.get_state_directory().join("store"), "Version 39."));
    environment.run_command("stop");
    let start_count = environment.get_started_pids("s").len();
    assert!(
        environment
            .start_http_hub()
            .connect_client("/mcp", &token, ProtocolGeneration::Modern)
            .list_tool_names()
            .contains(&"s__version_40".into())
    );
    assert_eq!(environment.get_started_pids("s").len(), start_count);
}

#[test]
fn one_token_cannot_evict_the_refusals_of_another() {
    use mcphub::store::audit::{AuditEntry, AuditEvent, AuditFilter, AuditKind, AuditLog};

    let environment = TestEnvironment::new(&[], "");
    let audit = AuditLog::open_log(&open_store_directly(&environment));
    let build_entry = |name: &str, millis| AuditEntry {
        millis,
        times: 1,
        event: AuditEvent {
            kind: AuditKind::Denied,
            actor: name.into(),
            token: Some(name.into()),
            action: "t".into(),
            reason: "".into(),
        },
    };
    let start = mcphub::clock::get_unix_millis() - 100_000;
    audit.append_entries([&build_entry("quiet", start)]).unwrap();
    let noisy_entries = Vec::from_iter((1..=50_010).map(|offset| build_entry("noisy", start + offset)));
    noisy_entries.chunks(1000).for_each(|entries| audit.append_entries(entries).unwrap());
    audit.remove_old_entries().unwrap();

    let entries = audit.read_entries(&AuditFilter::default()).unwrap();
    assert_eq!((entries.len(), &*entries[0].event.actor, entries[1].millis), (50_000, "quiet", start + 12));
}

#[test]
fn unparsable_stored_rate_refuses_calls() {
    use mcphub::store::tokens::{TokenSettings, TokenStore};

    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let settings = TokenSettings {
        name: "limited".into(),
        rate_limit: Some("5 per fortnight".into()),
        ..TokenSettings::default()
    };
    let token = TokenStore::open_store(&open_store_directly(&environment))
        .unwrap()
        .create_token(settings)
        .unwrap()
        .token;
    let hub = environment.start_http_hub();
    let response =
        hub.connect_client("/mcp", &token, ProtocolGeneration::Modern).call_tool("s__echo", json!({}));
    assert_contains(response.expect_error_text(), "stored rate limit `5 per fortnight` is invalid");
}
