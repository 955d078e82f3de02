//! PostgreSQL, for the tests of replicas and for running the whole suite on it.

use std::path::PathBuf;
use std::process::Command;

use super::process::{capture_output, find_free_port};

/// With `MCPHUB_TEST_POSTGRES` set to a database's URL, each test environment has a schema of its own in it.
pub(super) fn create_test_schema() -> Option<String> {
    let url = std::env::var("MCPHUB_TEST_POSTGRES").ok()?;
    let schema =
        format!("test_{}", mcphub::digest::encode_hex(&mcphub::digest::generate_random_bytes::<8>()));
    run_psql(&url, &format!("CREATE SCHEMA {schema}"));
    Some(format!("{url}?options=-csearch_path%3D{schema}"))
}

fn run_psql(url: &str, statement: &str) -> String {
    run_to_success(Command::new("psql").args([url, "-XAtc", statement]))
}

fn run_to_success(command: &mut Command) -> String {
    let output = capture_output(command);
    assert_eq!(output.code, 0, "{command:?}: {}{}", output.stdout, output.stderr);
    output.stdout.trim().into()
}

/// A PostgreSQL server that belongs to one test, which may stop and restart it.
pub struct TestDatabase {
    directory: tempfile::TempDir,
    pub url: String,
    port: u16,
}

impl TestDatabase {
    pub fn new() -> Self {
        let port = find_free_port();
        let url = format!("postgres://mcphub:marker-password@127.0.0.1:{port}/postgres");
        let database = Self { directory: tempfile::tempdir().unwrap(), url, port };
        run_to_success(&mut database.build_script_command("init"));
        database.start_server();
        database
    }

    pub fn start_server(&self) {
        run_to_success(self.build_script_command("start").arg(self.port.to_string()));
    }

    pub fn stop_server(&self) {
        capture_output(&mut self.build_script_command("stop"));
    }

    pub fn execute_sql(&self, statement: &str) -> String {
        run_psql(&self.url, statement)
    }

    fn build_script_command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/postgres"));
        command.arg(subcommand).arg(self.directory.path());
        command
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        self.stop_server();
    }
}
