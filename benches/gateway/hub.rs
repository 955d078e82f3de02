//! Runs mcphub in a temporary home directory, with tokens, a profile and stats enabled.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use mcphub::admin::control::client::send_request;
use mcphub::admin::operations::CreateToken;
use mcphub::admin::{AdminRequest, Operation};
use mcphub::config::Paths;
use mcphub::store::tokens::TokenSettings;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::McpClient;
use crate::machine::Machine;
use crate::process::{Process, build_pinned_command, capture_stdout};
use crate::upstream;

pub struct Hub {
    pub process: Process,
    address: SocketAddr,
    pub home: TemporaryHome,
}

pub struct TemporaryHome {
    directory: TempDir,
    /// The CPU list, in the syntax of `taskset -c`, for commands and stdio proxies.
    cores: String,
}

/// The `response_budget` that disables spooling.
pub const NO_SPOOLING: &str = "0";
/// A `response_budget` that spools every result over 16 KB.
pub const SPOOLING: &str = "16KB";

pub fn build_http_server_config(address: SocketAddr, protocol: &str) -> Value {
    json!({"url": format!("http://{address}/mcp"), "protocol": protocol})
}

/// The server exits when its stdin is closed, so it does not outlive the hub.
pub fn build_stdio_server_config(machine: &Machine, tool_count: usize) -> Result<Value> {
    let (core, program) = (machine.driver_core.to_string(), std::env::current_exe()?);
    let args = json!(["-c", core, program, upstream::STDIO_FLAG, tool_count.to_string()]);
    Ok(json!({"command": "taskset", "args": args, "protocol": "legacy", "share": "all"}))
}

pub fn build_config(server_config: Value, response_budget: &str) -> Value {
    json!({
        "response_budget": response_budget,
        "servers": {"logs": server_config},
        "profiles": {"reader": {"servers": ["logs"], "max_tier": "read"}},
    })
}

impl Hub {
    /// Starts a hub on the gateway core, whose only server is the HTTP upstream at `address`.
    pub fn start_with_upstream(
        machine: &Machine,
        address: SocketAddr,
        response_budget: &str,
    ) -> Result<Self> {
        let config = build_config(build_http_server_config(address, "legacy"), response_budget);
        Self::start_with_config(machine, machine.gateway_core.to_string(), &config)
    }

    pub fn start_with_config(machine: &Machine, cores: String, config: &Value) -> Result<Self> {
        Self::start_in_home(TemporaryHome::new(machine.driver_core.to_string(), config)?, &cores)
    }

    pub fn start_in_home(home: TemporaryHome, cores: &str) -> Result<Self> {
        let mut command = home.build_command(cores, &["serve", "--listen", "127.0.0.1:0"]);
        let parse_address =
            |stderr: &str| stderr.split_once("listening on http://")?.1.split_once('/')?.0.parse().ok();
        let (process, address) =
            Process::start_server(&mut command, &home.directory.path().join("log"), parse_address)?;
        Ok(Self { process, address, home })
    }

    pub fn get_url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub fn create_tokens(&self, token_count: usize) -> Result<Vec<String>> {
        let create_token = |index| {
            let settings = TokenSettings {
                name: format!("caller-{index}"),
                profile: Some("reader".into()),
                lifetime: Some(86_400),
                ..TokenSettings::default()
            };
            Ok(self.home.send_control_command(CreateToken { settings })?.token)
        };
        (0..token_count).map(create_token).collect()
    }

    /// Creates one token, and opens a session with it.
    pub async fn connect_client(&self) -> Result<McpClient> {
        McpClient::connect_with_session(&self.get_url(), &self.create_tokens(1)?[0]).await
    }

    pub fn check_call_count(&self, expected_count: u64) -> Result<()> {
        let actual_count = &self.home.run_json_command(&["stats"])?["totals"]["calls"];
        ensure!(
            actual_count == expected_count,
            "`mcphub stats` reports {actual_count} calls, expected {expected_count}"
        );
        Ok(())
    }
}

impl TemporaryHome {
    pub fn new(cores: String, config: &Value) -> Result<Self> {
        let home = Self { directory: tempfile::tempdir()?, cores };
        home.write_config(config).map(|()| home)
    }

    pub fn write_config(&self, config: &Value) -> Result<()> {
        Ok(std::fs::write(self.directory.path().join("mcphub.json"), config.to_string())?)
    }

    pub fn resolve_paths(&self) -> Result<Paths> {
        let home = self.directory.path();
        Paths::resolve_paths(Some(&home.join("mcphub.json")), Some(&home.join("db")))
    }

    pub fn spawn_stdio_proxy(&self) -> Result<Process> {
        let mut command = self.build_command(&self.cores, &["mcp", "serve", "--profile", "reader"]);
        Ok(Process::from_child(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    pub fn run_command(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        capture_stdout(&mut self.build_command(&self.cores, arguments))
    }

    pub fn run_json_command(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_slice(&self.run_command(&[&["--json"], arguments].concat())?)?)
    }

    /// Sends `request` to the hub's control socket, which avoids the cost of starting a process.
    pub fn send_control_command<R: AdminRequest + Into<Operation>>(&self, request: R) -> Result<R::Response> {
        Ok(send_request(&self.resolve_paths()?, request)?.response)
    }

    /// Runs `mcphub` with `arguments` in a loop until `future` completes, and returns the output of `future`.
    pub async fn repeat_command_during<T>(
        &self,
        arguments: &[&str],
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut command = self.build_command(&self.cores, arguments);
        let should_stop = Arc::new(AtomicBool::new(false));
        let command_thread = std::thread::spawn({
            let should_stop = should_stop.clone();
            move || {
                std::iter::repeat_with(|| capture_stdout(&mut command).map(drop))
                    .take_while(|_| !should_stop.load(Relaxed))
                    .collect::<Result<()>>()
            }
        });
        let result = future.await;
        should_stop.store(true, Relaxed);
        command_thread.join().expect("the command thread panicked").and(result)
    }

    fn build_command(&self, cores: &str, arguments: &[&str]) -> Command {
        let program = std::env::var("BENCH_MCPHUB").unwrap_or(env!("CARGO_BIN_EXE_mcphub").into());
        let (mut command, home) = (build_pinned_command(cores, program), self.directory.path());
        command.args(arguments).current_dir(home).env("HOME", home);
        command.env("MCPHUB_CONFIG", home.join("mcphub.json")).env("MCPHUB_DB", home.join("db"));
        command
    }
}
