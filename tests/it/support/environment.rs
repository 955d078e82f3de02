//! A temporary home directory with a config file, in which a test runs mcphub and its servers.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use mcphub::store::{Store, StoreLocation};
use serde_json::{Value, json};

use super::assertions::wait_until;
use super::client::ProtocolGeneration;
use super::database;
use super::fixture::get_fixture_path;
use super::http::HttpHub;
use super::process::{ChildGuard, ProcessOutput, capture_output};
use super::stdio::StdioClient;

/// Dropping it stops the hub and deletes the directory.
pub struct TestEnvironment {
    home: tempfile::TempDir,
    /// The URL of its PostgreSQL schema, or `None` for sled.
    pub store_url: Option<String>,
}

impl TestEnvironment {
    /// Each of `servers` is a name and a spec for the fixture. `config` is the rest of the config file.
    pub fn new(servers: &[(&str, Value)], config: &str) -> Self {
        let environment =
            Self { home: tempfile::tempdir().unwrap(), store_url: database::create_test_schema() };
        environment.write_config(servers, config);
        environment
    }

    /// A spec's `config` member is merged into that server's entry. With a `url` in it, no fixture is launched.
    pub fn write_config(&self, servers: &[(&str, Value)], config: &str) {
        let format_entry = |(name, spec): &(&str, Value)| {
            let mut entry = json!({"command": get_fixture_path(), "args": [self.write_spec(name, spec)]});
            if spec["config"].get("url").is_some() {
                entry = json!({});
            }
            entry.as_object_mut().unwrap().extend(spec["config"].as_object().cloned().unwrap_or_default());
            format!("  {name}: {entry}\n")
        };
        let servers = if servers.is_empty() {
            String::new()
        } else {
            format!("servers:\n{}", String::from_iter(servers.iter().map(format_entry)))
        };
        self.write_file(".config/mcphub/mcphub.yaml", &format!("{servers}{config}\n"));
    }

    pub fn write_spec(&self, name: &str, spec: &Value) -> PathBuf {
        self.write_file(&format!("specs/{name}.json"), &spec.to_string())
    }

    pub fn resolve_path(&self, relative_path: &str) -> PathBuf {
        self.home.path().canonicalize().unwrap().join(relative_path)
    }

    pub fn open_store(&self, paths: &mcphub::config::Paths) -> Store {
        let postgres_location =
            self.store_url.clone().map(|url| StoreLocation::Postgres { url, roots: Default::default() });
        Store::try_open(paths, &postgres_location.unwrap_or(StoreLocation::Sled)).unwrap().unwrap()
    }

    /// For a test of sled's own files, whichever store the suite runs on.
    pub fn with_sled_store(mut self) -> Self {
        self.store_url = None;
        self
    }

    pub fn get_state_directory(&self) -> PathBuf {
        self.resolve_path(".local/share/mcphub").read_dir().unwrap().next().unwrap().unwrap().path()
    }

    pub fn read_config(&self) -> String {
        self.read_file(".config/mcphub/mcphub.yaml")
    }

    pub fn read_file(&self, relative_path: &str) -> String {
        std::fs::read_to_string(self.resolve_path(relative_path)).unwrap()
    }

    /// Parses a YAML, JSON or TOML file.
    pub fn parse_file(&self, relative_path: &str) -> Value {
        mcphub::config::edit::parse_document(
            &self.read_file(relative_path),
            relative_path.as_ref(),
            mcphub::config::FileFormat::from_path(relative_path.as_ref()),
        )
        .unwrap()
    }

    pub fn get_file_mode(&self, relative_path: &str) -> u32 {
        self.resolve_path(relative_path).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Replaces the file atomically, since a hub or a server may be reading it.
    pub fn write_file(&self, relative_path: &str, content: &str) -> PathBuf {
        let path = self.resolve_path(relative_path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path.with_extension("tmp"), content).unwrap();
        std::fs::rename(path.with_extension("tmp"), &path).unwrap();
        path
    }

    /// An mcphub command with a cleared environment. `arguments` is split at white space.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcphub"));
        command
            .args(arguments.split_whitespace())
            .env_clear()
            .env("HOME", self.resolve_path(""))
            .env("PATH", "/usr/bin:/bin");
        command.envs(self.store_url.as_ref().map(|url| ("MCPHUB_STORE", url)));
        command.current_dir(self.resolve_path("")).stdin(Stdio::null());
        command
    }

    pub fn try_run_command(&self, arguments: &str) -> ProcessOutput {
        capture_output(&mut self.build_command(arguments))
    }

    #[track_caller]
    pub fn run_command(&self, arguments: &str) -> String {
        let output = self.try_run_command(arguments);
        assert_eq!(output.code, 0, "mcphub {arguments}: {}{}", output.stdout, output.stderr);
        output.stdout
    }

    /// Asserts exit code 1, and returns stdout followed by stderr.
    #[track_caller]
    pub fn run_failing_command(&self, arguments: &str) -> String {
        let output = self.try_run_command(arguments);
        assert_eq!(output.code, 1, "mcphub {arguments}: {}{}", output.stdout, output.stderr);
        output.stdout + &output.stderr
    }

    #[track_caller]
    pub fn run_json_command(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_command(&format!("--json {arguments}"))).unwrap()
    }

    pub fn create_token(&self, arguments: &str) -> String {
        self.run_json_command(&format!("token create --name {arguments}"))["token"].as_str().unwrap().into()
    }

    /// An initialized stdio client. `flags` follow `mcp serve`.
    pub fn start_stdio_client(&self, flags: &str, generation: ProtocolGeneration) -> StdioClient {
        StdioClient::start_process(&mut self.build_command(&format!("mcp serve {flags}")), generation)
            .initialize_session()
    }

    pub fn start_http_hub(&self) -> HttpHub {
        HttpHub::start_process(&mut self.build_command("serve --listen 127.0.0.1:0"))
    }

    pub fn get_hub_pid(&self) -> Value {
        self.run_json_command("status")["hub"]["pid"].clone()
    }

    /// Starts the fixture as an HTTP server, and returns its port.
    pub fn start_http_fixture(&self, name: &str, mut spec: Value) -> (ChildGuard, u16) {
        spec["is_http"] = true.into();
        let mut child = Command::new(get_fixture_path())
            .arg(self.write_spec(name, &spec))
            .arg("--http")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (ChildGuard(child), port.parse().unwrap())
    }

    pub fn read_request_log(&self, server: &str) -> Vec<Value> {
        let log_text = std::fs::read_to_string(self.resolve_path(&format!("specs/{server}.journal")))
            .unwrap_or_default();
        log_text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The process ids of a server, in the order that they started.
    pub fn get_started_pids(&self, server: &str) -> Vec<Value> {
        self.read_request_log(server)
            .into_iter()
            .filter(|entry| entry["started"] == true)
            .map(|entry| entry["pid"].clone())
            .collect()
    }

    /// The messages with this `method` that `server` received, each with its HTTP `headers`.
    pub fn get_received_messages(&self, server: &str, method: &str) -> Vec<Value> {
        let parse_message = |entry: Value| {
            let mut message: Value = serde_json::from_str(entry["line"].as_str()?).ok()?;
            message["headers"] = entry["headers"].clone();
            (message["method"] == method).then_some(message)
        };
        self.read_request_log(server).into_iter().filter_map(parse_message).collect()
    }

    #[track_caller]
    pub fn wait_for_received_messages(&self, server: &str, method: &str, count: usize) -> Vec<Value> {
        wait_until(&format!("{server} has received {count} {method} messages"), || {
            Some(self.get_received_messages(server, method)).filter(|messages| messages.len() >= count)
        })
    }
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        // Releases any call that is blocked in the fixture.
        self.write_file("gate", "");
        self.try_run_command("stop");
    }
}
