//! Long runs with injected faults. `SOAK_SECONDS` and `SOAK_ROUNDS` extend them to the lengths in docs/hosting.md.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::ProtocolGeneration::{Legacy, Modern};
use crate::support::*;

/// The last one is remote, and the others are child processes of the hub.
const SERVER_NAMES: [&str; 4] = ["private", "shared", "edited", "remote"];
const LOCAL_SERVER_COUNT: usize = 3;
const SAMPLE_COUNT: u32 = 80;
/// The name of each measured resource, and the growth that is tolerated beyond 25%.
const RESOURCE_TOLERANCES: [(&str, usize); 4] =
    [("memory", 16_000), ("descriptors", 40), ("processes", 8), ("disk", 8_000)];

/// Memory in KB, descriptors, child processes, and disk in KB.
type ResourceUsage = [usize; 4];

fn get_setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

/// Paces the load. No assertion depends on the duration.
fn sleep_millis(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

fn measure_resource_usage(environment: &TestEnvironment, hub_pid: u32) -> ResourceUsage {
    let read_numbers = |command: &mut Command| -> Vec<usize> {
        capture_output(command).stdout.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let parent_pids = read_numbers(Command::new("ps").args(["-A", "-o", "ppid="]));
    [
        read_numbers(Command::new("ps").args(["-o", "rss=", "-p", &hub_pid.to_string()]))[0],
        std::fs::read_dir(format!("/proc/{hub_pid}/fd")).map_or(0, Iterator::count),
        parent_pids.iter().filter(|parent_pid| **parent_pid == hub_pid as usize).count(),
        read_numbers(Command::new("du").arg("-sk").arg(environment.get_state_directory()))[0],
    ]
}

/// Compares the peak of each resource in the second half of `samples` with its peak in the first half.
fn assert_usage_is_bounded(samples: &[ResourceUsage]) {
    let (first_half, second_half) = samples.split_at(samples.len() / 2);
    for (index, (name, tolerance)) in RESOURCE_TOLERANCES.into_iter().enumerate() {
        let get_peak = |samples: &[ResourceUsage]| samples.iter().map(|sample| sample[index]).max().unwrap();
        let quarter_peaks = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)).map(get_peak));
        println!("{name}, the peak of each quarter: {quarter_peaks:?}");
        assert!(get_peak(second_half) <= get_peak(first_half) * 5 / 4 + tolerance, "{name} keeps growing");
    }
}

/// Each `revision` changes the environment of the server `edited`, which restarts it.
fn write_load_config(environment: &TestEnvironment, remote_port: u16, revision: usize) {
    let servers = [
        ("private", Legacy.build_spec()),
        ("shared", json!({"era": "legacy", "config": {"share": "all"}})),
        ("edited", json!({"era": "legacy", "config": {"env": {"EDIT": revision.to_string()}}})),
        ("remote", build_remote_spec(remote_port, "/mcp")),
    ];
    environment.write_config(&servers, "spool: {max_size: 4MB}\nsession_timeout: 2s\nidle_timeout: 2s");
}

/// The tool that returns its `say` argument, on each server in turn.
fn select_echo_tool(iteration: usize) -> String {
    format!("{}__wait", SERVER_NAMES[iteration % SERVER_NAMES.len()])
}

/// The workloads of the mixed load. Each takes its iteration number, and runs in a loop on its own thread.
struct MixedLoad<'a> {
    environment: &'a TestEnvironment,
    hub: &'a HttpHub,
    remote_port: u16,
    tokens: [String; 3],
    verified_count: AtomicUsize,
}

type Workload<'a> = fn(&MixedLoad<'a>, usize);

impl MixedLoad<'_> {
    fn connect_client(&self, iteration: usize, generation: ProtocolGeneration) -> HttpClient {
        self.hub.connect_client("/mcp", &self.tokens[iteration % self.tokens.len()], generation)
    }

    /// A call may fail, since its server may just have been killed, but it must never get another call's response.
    fn verify_response(&self, response: ReceivedMessage, marker: &str) {
        if !response.is_tool_error() {
            assert_eq!(response.expect_text(), marker);
            self.verified_count.fetch_add(1, SeqCst);
        }
    }

    fn call_and_verify(&self, client: &mut HttpClient, label: &str, iteration: usize) {
        let marker = format!("{label} {iteration}");
        self.verify_response(client.call_tool(&select_echo_tool(iteration), json!({"say": marker})), &marker);
    }

    fn call_without_session(&self, iteration: usize) {
        self.call_and_verify(&mut self.connect_client(iteration, Modern), "modern", iteration);
    }

    fn call_in_session(&self, iteration: usize) {
        let mut client = self.connect_client(iteration, Legacy);
        for call_index in iteration..iteration + 5 {
            self.call_and_verify(&mut client, "session", call_index);
        }
    }

    /// The stdio proxy is killed with half of its responses unread.
    fn kill_stdio_client(&self, iteration: usize) {
        let mut client = self.environment.start_stdio_client("", PROTOCOL_GENERATIONS[iteration % 2]);
        let format_marker = |id| format!("stdio {iteration} {id}");
        for id in 0..8 {
            client.start_call(id, &select_echo_tool(id), json!({"say": format_marker(id)}));
        }
        for id in 0..4 {
            self.verify_response(client.wait_for_response(id), &format_marker(id));
        }
    }

    fn read_stored_result(&self, iteration: usize) {
        let mut client = self.connect_client(0, Modern);
        let large_text = format!("stored {iteration}\n").repeat(5000);
        let preview = client.call_tool(&select_echo_tool(iteration), json!({"say": large_text}));
        if !preview.is_tool_error() {
            let stored_text = client.read_result_text(json!({"callId": preview.expect_json()["callId"]}));
            assert!(stored_text == large_text, "the stored result of iteration {iteration} differs");
        }
    }

    fn disconnect_during_call(&self, iteration: usize) {
        let arguments = json!({"gate": self.environment.resolve_path("gate")});
        // The progress notification makes the response start, and so `post_request` return, while the call blocks.
        let params = json!({"name": "shared__wait", "arguments": arguments, "_meta": {"progressToken": 1}});
        drop(self.connect_client(iteration, Modern).post_request("tools/call", params));
    }

    fn kill_server(&self, iteration: usize) {
        let tool = format!("{}__info", SERVER_NAMES[iteration % LOCAL_SERVER_COUNT]);
        let response = self.connect_client(iteration, Modern).call_tool(&tool, json!({}));
        if !response.is_tool_error() {
            send_signal(&response.expect_json()["pid"], Signal::KILL);
        }
    }

    fn edit_config(&self, iteration: usize) {
        write_load_config(self.environment, self.remote_port, iteration);
    }

    fn create_and_revoke_token(&self, iteration: usize) {
        let name = format!("temporary{iteration}");
        let token = self.environment.create_token(&name);
        self.call_and_verify(&mut self.hub.connect_client("/mcp", &token, Legacy), &name, iteration);
        self.environment.run_command(&format!("token revoke {name}"));
    }
}

#[test]
fn mixed_load_routes_responses_correctly_with_bounded_resources() {
    let environment = &TestEnvironment::new(&[], "");
    let (_remote_server, remote_port) = environment.start_http_fixture("http", json!({}));
    write_load_config(environment, remote_port, 0);
    let tokens = ["a", "b", "c"].map(|name| environment.create_token(name));
    let hub = &environment.start_http_hub();
    let load = &MixedLoad { environment, hub, remote_port, tokens, verified_count: AtomicUsize::new(0) };
    let workloads: [(u64, Workload); 8] = [
        (10, MixedLoad::call_without_session),
        (50, MixedLoad::call_in_session),
        (200, MixedLoad::kill_stdio_client),
        (50, MixedLoad::read_stored_result),
        (100, MixedLoad::disconnect_during_call),
        (700, MixedLoad::kill_server),
        (1500, MixedLoad::edit_config),
        (500, MixedLoad::create_and_revoke_token),
    ];

    let duration = Duration::from_secs(get_setting("SOAK_SECONDS", 16) as u64);
    let should_stop = &AtomicBool::new(false);
    let mut samples = Vec::new();
    std::thread::scope(|scope| {
        let threads = workloads.map(|(interval_millis, run_workload)| {
            scope.spawn(move || {
                for iteration in (0..).take_while(|_| !should_stop.load(SeqCst)) {
                    run_workload(load, iteration);
                    sleep_millis(interval_millis);
                }
            })
        });
        let start_time = Instant::now();
        // A thread finishes early only by panicking.
        while start_time.elapsed() < duration && !threads.iter().any(|thread| thread.is_finished()) {
            samples.push(measure_resource_usage(environment, hub.process.0.id()));
            std::thread::sleep(duration / SAMPLE_COUNT);
        }
        should_stop.store(true, SeqCst);
    });

    let verified_count = load.verified_count.load(SeqCst);
    println!("{verified_count} responses were verified");
    assert_usage_is_bounded(&samples);
    assert!(verified_count > 100);
    let hub_log = environment.run_command("logs");
    assert!(!hub_log.contains("ERROR"), "{hub_log}");
}

/// A result whose preview the hub returned. Its text is `size_bytes` times `x`.
struct AcknowledgedResult {
    call_id: Value,
    size_bytes: usize,
}

struct ExpectedTokenStatus {
    secret: String,
    http_status: u16,
}

fn assert_result_is_intact(
    client: &mut HttpClient,
    AcknowledgedResult { call_id, size_bytes }: &AcknowledgedResult,
) {
    let last_page = client.call_tool("get_result", json!({"callId": call_id, "cursor": size_bytes - 100}));
    assert_eq!(last_page.expect_json()["totalBytes"], *size_bytes);
    assert_eq!(last_page.expect_text_block(1), "x".repeat(100));
    let other_characters = client.call_tool("get_result", json!({"callId": call_id, "grep": "[^x]"}));
    assert_eq!(other_characters.expect_json()["matches"], 0);
}

/// Creates a token and, depending on `iteration`, keeps, revokes or rotates it. Returns nothing if a command failed,
/// because a command that the kill interrupts may or may not have taken effect.
fn change_token(environment: &TestEnvironment, name: &str, iteration: usize) -> Vec<ExpectedTokenStatus> {
    let try_token_command = |arguments: &str| {
        let output = environment.try_run_command(&format!("token {arguments} {name}"));
        (output.code == 0).then(|| output.stdout.trim().to_owned())
    };
    let expect_status = |secret, http_status| ExpectedTokenStatus { secret, http_status };
    let Some(secret) = try_token_command("create --name") else { return Vec::new() };
    match iteration % 3 {
        0 => vec![expect_status(secret, 200)],
        1 if try_token_command("revoke").is_some() => vec![expect_status(secret, 401)],
        2 if let Some(new_secret) = try_token_command("rotate") => {
            vec![expect_status(secret, 401), expect_status(new_secret, 200)]
        }
        _ => Vec::new(),
    }
}

#[test]
fn acknowledged_writes_survive_sigkill() {
    let environment = TestEnvironment::new(&[("s", json!({}))], "");
    let reader_token = environment.create_token("reader");
    let round_count = get_setting("SOAK_ROUNDS", 5);
    let mut results = Vec::new();
    let mut tokens = Vec::<ExpectedTokenStatus>::new();
    let mut verified_result_count = 0;
    for round in 0..=round_count {
        let hub = environment.start_http_hub();
        let mut client = hub.connect_client("/mcp", &reader_token, Modern);
        // Each round verifies the results of the previous one. The last round verifies all, and writes nothing.
        let is_last_round = round == round_count;
        let start_index = if is_last_round { 0 } else { verified_result_count };
        for result in &results[start_index..] {
            assert_result_is_intact(&mut client, result);
        }
        verified_result_count = results.len();
        for token in &tokens {
            let token_client = hub.new_uninitialized_client("/mcp", &token.secret, Modern);
            assert_eq!(token_client.post_request("tools/list", json!({})).status, token.http_status);
        }
        if is_last_round {
            break;
        }

        let is_killed = AtomicBool::new(false);
        let iterate_until_killed = || (0..).take_while(|_| !is_killed.load(SeqCst));
        let call_count = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for iteration in iterate_until_killed() {
                    // A prime stride spreads the sizes from just over the response budget to 1.4 MB.
                    let size_bytes = 17_000 + (round * 7 + iteration) * 104_729 % 1_400_000;
                    if let Some(preview) = client.try_call_tool("s__big", json!({"bytes": size_bytes})) {
                        results.push(AcknowledgedResult {
                            call_id: preview.expect_json()["callId"].clone(),
                            size_bytes,
                        });
                    }
                    call_count.fetch_add(1, SeqCst);
                }
            });
            scope.spawn(|| {
                for iteration in iterate_until_killed() {
                    tokens.extend(change_token(&environment, &format!("t{round}-{iteration}"), iteration));
                }
            });
            // The moment of the kill differs in each round.
            wait_until("several results are stored", || {
                (call_count.load(SeqCst) > 2 + round % 4).then_some(())
            });
            sleep_millis(round as u64 * 7 % 23);
            send_signal(&hub.process.0.id().into(), Signal::KILL);
            is_killed.store(true, SeqCst);
        });
    }
    println!("{} results and {} token changes were verified", results.len(), tokens.len());
    assert!(results.len() >= 2 * round_count);
    assert!(tokens.len() >= round_count);
}
