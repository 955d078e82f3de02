//! Injected I/O failures. A resource limit on the running hub makes its writes fail at an arbitrary byte, or its
//! opens fail, without the warning that a shrinking disk gives.

use std::collections::BTreeMap;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::support::*;

fn set_limit(hub: &HttpHub, resource: Resource, limit: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    let process_id = Pid::from_child(&hub.process.0);
    prlimit(Some(process_id), resource, Rlimit { current: limit.or(maximum), maximum }).unwrap();
}

fn count_descriptors(hub: &HttpHub) -> u64 {
    std::fs::read_dir(format!("/proc/{}/fd", hub.get_process_id())).unwrap().count() as u64
}

fn wait_until_ready(hub: &HttpHub) {
    wait_until("the hub is ready", || (hub.get_readiness().0 == 200).then_some(()));
}

/// What the hub has acknowledged. An operation that reported failure may or may not have had its effect, so its
/// subject leaves the model.
#[derive(Default)]
struct Model {
    /// The current secret, by name.
    valid_tokens: BTreeMap<String, String>,
    invalid_secrets: Vec<String>,
    audit_actions: Vec<String>,
    /// The text, by `callId`.
    results: BTreeMap<String, String>,
    purged_ids: Vec<String>,
    failure_count: usize,
}

struct Workload<'a> {
    environment: &'a TestEnvironment,
    reader_token: String,
    random: TestRng,
    model: Model,
    step_count: usize,
}

impl Workload<'_> {
    fn generate_below(&mut self, bound: u64) -> u64 {
        self.random.next_u64() % bound
    }

    fn remove_random_entry<T>(random: &mut TestRng, map: &mut BTreeMap<String, T>) -> Option<(String, T)> {
        let key = map.keys().nth(random.next_u64() as usize % map.len().max(1))?.clone();
        map.remove_entry(&key)
    }

    /// The command's output, if it succeeded.
    fn try_command(&mut self, command: &str) -> Option<String> {
        let output = self.environment.try_run_command(command);
        assert!(
            !output.stderr.contains("damaged") && !output.stderr.contains("not respond"),
            "{}",
            output.stderr
        );
        self.model.failure_count += usize::from(output.code != 0);
        (output.code == 0).then(|| output.stdout.trim().into())
    }

    fn run_random_operation(&mut self, hub: &HttpHub) {
        self.step_count += 1;
        let mut client = hub.connect_client("/mcp", &self.reader_token, ProtocolGeneration::Modern);
        match self.generate_below(10) {
            0..=2 => {
                let name = format!("token-{}", self.step_count);
                if let Some(secret) = self.try_command(&format!("token create --name {name}")) {
                    self.model.audit_actions.push(format!("token create {name}"));
                    self.model.valid_tokens.insert(name, secret);
                }
            }
            3 if let Some((name, secret)) =
                Self::remove_random_entry(&mut self.random, &mut self.model.valid_tokens) =>
            {
                self.environment.run_command(&format!("token revoke {name}"));
                self.model.audit_actions.push(format!("token revoke {name}"));
                self.model.invalid_secrets.push(secret);
            }
            4 if let Some((name, secret)) =
                Self::remove_random_entry(&mut self.random, &mut self.model.valid_tokens) =>
            {
                if let Some(new_secret) = self.try_command(&format!("token rotate {name}")) {
                    self.model.invalid_secrets.push(secret);
                    self.model.valid_tokens.insert(name, new_secret);
                }
            }
            5 if let Some((id, _)) = Self::remove_random_entry(&mut self.random, &mut self.model.results) => {
                if self.try_command(&format!("results purge {id}")).is_some() {
                    self.model.purged_ids.push(id);
                }
            }
            6 => {
                self.environment.write_spec("s", &build_large_catalog_spec(self.step_count));
                client.announce_tool_change();
            }
            kind => {
                let byte_count =
                    if kind == 7 { 1_100_000 } else { 70_000 + self.generate_below(600_000) as usize };
                let text = generate_text(&format!("result {}", self.step_count), byte_count);
                match client.store_result(&text) {
                    Some(id) => drop(self.model.results.insert(id, text)),
                    None => self.model.failure_count += 1,
                }
            }
        }
    }

    fn inject_random_fault(&mut self, hub: &HttpHub) {
        let database_file = ["store/db", "store/spool/db"][self.generate_below(2) as usize];
        let file_size = self.environment.get_state_directory().join(database_file).metadata().unwrap().len();
        let (resource, limit) = match self.generate_below(4) {
            0 => (Resource::Nofile, count_descriptors(hub) + 1 + self.generate_below(3)),
            1 => (Resource::Fsize, 4096 + self.generate_below(file_size + 1)),
            _ => (Resource::Fsize, 4096 + file_size + self.generate_below(300_000)),
        };
        set_limit(hub, resource, Some(limit));
    }

    fn assert_matches_model(&self, hub: &HttpHub) {
        let mut client = hub.connect_client("/mcp", &self.reader_token, ProtocolGeneration::Modern);
        for (name, secret) in &self.model.valid_tokens {
            assert!(hub.accepts_token(secret), "{name} is lost");
        }
        assert!(!self.model.invalid_secrets.iter().any(|secret| hub.accepts_token(secret)));
        let audit_log = self.environment.run_json_command("audit").to_string();
        for action in &self.model.audit_actions {
            assert_eq!(audit_log.matches(&format!("\"{action}\"")).count(), 1, "{action}");
        }
        for (id, text) in &self.model.results {
            assert!(client.read_result_text(json!({"callId": id})) == *text, "result {id} differs");
        }
        for id in &self.model.purged_ids {
            assert_contains(
                client.call_tool("get_result", json!({"callId": id})).expect_error_text(),
                "unknown",
            );
        }
    }
}

/// `FAULT_SEED` and `FAULT_ROUNDS` select another or a longer run.
#[test]
fn acknowledged_changes_survive_injected_failures() {
    let get_setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse::<u8>().unwrap());
    let environment = TestEnvironment::new(&[("s", build_large_catalog_spec(0))], "response_budget: 64KB")
        .with_sled_store();
    let mut workload = Workload {
        environment: &environment,
        reader_token: environment.create_token("reader"),
        random: TestRng::from_seed(RngAlgorithm::ChaCha, &[get_setting("FAULT_SEED", 1); 32]),
        model: Model::default(),
        step_count: 0,
    };
    let mut hub = environment.start_http_hub();
    for _ in 0..get_setting("FAULT_ROUNDS", 24) {
        // The server starts before the limit, which it would inherit.
        hub.connect_client("/mcp", &workload.reader_token, ProtocolGeneration::Modern)
            .call_tool("s__wait", json!({}))
            .expect_text();
        workload.run_random_operation(&hub);
        workload.inject_random_fault(&hub);
        (0..5).for_each(|_| workload.run_random_operation(&hub));
        if workload.generate_below(4) == 0 {
            drop(hub);
            hub = environment.start_http_hub();
        } else {
            set_limit(&hub, Resource::Nofile, None);
            set_limit(&hub, Resource::Fsize, None);
        }
        wait_until_ready(&hub);
    }
    workload.assert_matches_model(&hub);
    drop(hub);
    workload.assert_matches_model(&environment.start_http_hub());
    let model = &workload.model;
    println!("{} of {} operations failed", model.failure_count, workload.step_count);
    assert!(model.failure_count > 5 && !model.results.is_empty() && !model.invalid_secrets.is_empty());
}

#[test]
fn failing_store_reports_cause_revokes_and_stops() {
    let environment = TestEnvironment::new(&[("s", build_large_catalog_spec(0))], "").with_sled_store();
    let (token, revoked_token) = (environment.create_token("kept"), environment.create_token("leaked"));
    let mut hub = environment.start_http_hub();
    let mut client = hub.connect_client("/mcp", &token, ProtocolGeneration::Modern);
    client.call_tool("s__wait", json!({})).expect_text();
    set_limit(&hub, Resource::Fsize, Some(1024));
    environment.write_spec("s", &build_large_catalog_spec(1));
    client.announce_tool_change();
    wait_until("the new catalog is served", || {
        client.list_tool_names().contains(&"s__version_1".into()).then_some(())
    });

    assert_contains(environment.run_failing_command("token create --name new"), "too large");
    environment.run_command("token revoke leaked");
    assert!(!hub.accepts_token(&revoked_token));
    let (status, reason) = hub.get_readiness();
    assert_eq!(status, 503);
    assert_contains(reason, "too large");
    assert_contains(environment.run_command("status"), "too large");

    send_signal(&hub.get_process_id(), Signal::TERM);
    wait_until("the hub exits", || hub.process.0.try_wait().unwrap());
    assert!(!environment.start_http_hub().accepts_token(&revoked_token));
    assert_contains(environment.run_command("audit"), "token revoke leaked");
}

#[test]
fn revocation_works_without_free_descriptors() {
    let environment = TestEnvironment::new(&[], "").with_sled_store();
    let token = environment.create_token("leaked");
    let hub = environment.start_http_hub();
    environment.run_command("token list");
    let limit = count_descriptors(&hub) + 4;
    set_limit(&hub, Resource::Nofile, Some(limit));
    let connections = Vec::from_iter((0..20).map(|_| std::net::TcpStream::connect(&hub.address).unwrap()));
    wait_until("the descriptors are exhausted", || (count_descriptors(&hub) >= limit).then_some(()));
    environment.run_command("token revoke leaked");
    drop(connections);
    assert!(!hub.accepts_token(&token));
}

#[test]
fn commands_report_suspended_hub() {
    let environment = TestEnvironment::new(&[], "");
    let hub = environment.start_http_hub();
    send_signal(&hub.get_process_id(), Signal::STOP);
    let errors = std::thread::scope(|threads| {
        ["stop", "token list", "tools", "serve --listen 127.0.0.1:0"]
            .map(|command| threads.spawn(|| environment.run_failing_command(command)))
            .map(|thread| thread.join().unwrap())
    });
    for error in errors {
        assert_contains(error, &format!("the hub (process {}) does not respond", hub.get_process_id()));
    }
}
