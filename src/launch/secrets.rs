//! Runs the commands of `${secret:NAME}` references, and caches their output.
//!
//! A command may prompt the user, so it runs only when a server that needs it starts, and never for
//! a saved tool list.

use std::mem::DropGuard;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::environment::LaunchEnvironment;
use super::error::{LaunchError, SecretError};
use super::mask::{SecretMask, is_secret_name};
use super::spec::ProcessSpec;
use crate::config::{Config, ConfigDuration, Secret, expand_home};
use crate::digest::Digest;
use crate::os::ProcessGroup;
use crate::text;

/// Long enough for a user to enter a password.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
/// A process that the command started can keep its stderr open.
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// The secrets that are being fetched or have not expired, by `source_digest`.
#[derive(Default)]
pub(super) struct SecretCache(Mutex<HashMap<Digest, Weak<CachedSecret>>>);

/// One run of a secret's command in one environment.
pub struct CachedSecret {
    pub(super) name: String,
    /// Identifies the command and its environment.
    pub(super) source_digest: Digest,
    process: ProcessSpec,
    ttl: Duration,
    outcome: OnceCell<FetchOutcome>,
}

struct FetchOutcome {
    value: Result<String, SecretError>,
    /// An error expires at once, so only the callers that waited for that run receive it.
    expires_at: Instant,
}

impl SecretCache {
    /// The entry for `secret` in `environment`. A new entry has no value until it is fetched.
    pub fn get_entry(
        &self,
        name: &str,
        secret: &Secret,
        config: &Config,
        environment: &LaunchEnvironment,
    ) -> Arc<CachedSecret> {
        let source_digest = Digest::from_bytes(format!("{:?}", (secret, &environment.env)));
        let mut entries = self.0.lock();
        entries.retain(|_, entry| entry.upgrade().is_some_and(|entry| !entry.is_expired()));
        if let Some(entry) = entries.get(&source_digest).and_then(Weak::upgrade) {
            return entry;
        }
        let entry = Arc::new(CachedSecret {
            name: name.into(),
            source_digest,
            process: build_process_spec(secret, config, environment),
            ttl: secret.ttl.0,
            outcome: OnceCell::new(),
        });
        entries.insert(source_digest, Arc::downgrade(&entry));
        entry
    }
}

/// The command gets the caller's whole environment, which contains the vault's own credentials.
fn build_process_spec(secret: &Secret, config: &Config, environment: &LaunchEnvironment) -> ProcessSpec {
    let mut command_line =
        secret.command.iter().map(|argument| expand_home(argument.as_ref(), environment.get_home_dir()));
    let program = command_line.next().unwrap_or_default();
    let is_path = program.components().count() > 1;
    ProcessSpec {
        command: if is_path { config.dir.join(program) } else { program },
        args: command_line.map(|argument| argument.to_string_lossy().into()).collect(),
        env: environment.env.clone(),
        cwd: Some(config.dir.clone()),
    }
}

impl CachedSecret {
    /// The value and its expiry time, once the command has succeeded.
    pub(super) fn get_value(&self) -> Option<(&str, Instant)> {
        let outcome = self.outcome.get()?;
        Some((outcome.value.as_deref().ok()?, outcome.expires_at))
    }

    /// Runs the command, or waits for the run that another caller started.
    pub(super) async fn fetch_value(self: &Arc<Self>) -> Result<(), LaunchError> {
        match &self.outcome.get_or_init(|| self.run_with_timeout()).await.value {
            Ok(_) => Ok(()),
            Err(cause) => {
                Err(LaunchError::UnreadableSecret { name: self.name.clone(), cause: cause.clone() })
            }
        }
    }

    fn is_expired(&self) -> bool {
        self.outcome.get().is_some_and(|outcome| outcome.expires_at <= Instant::now())
    }

    async fn run_with_timeout(self: &Arc<Self>) -> FetchOutcome {
        let value = timeout(COMMAND_TIMEOUT, self.run_command())
            .await
            .unwrap_or(Err(SecretError::TimedOut(ConfigDuration(COMMAND_TIMEOUT))));
        let ttl = if value.is_ok() { self.ttl } else { Duration::ZERO };
        // The cache holds weak references, so this task keeps the value in memory until it expires.
        let secret = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(ttl).await;
            drop(secret);
        });
        FetchOutcome { value, expires_at: Instant::now() + ttl }
    }

    async fn run_command(&self) -> Result<String, SecretError> {
        let ProcessSpec { args, env, cwd, .. } = &self.process;
        let mut command = tokio::process::Command::new(self.process.find_executable()?);
        command.args(args).env_clear().envs(env).current_dir(cwd.as_deref().unwrap_or("/".as_ref()));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, process_group) = ProcessGroup::spawn_leader(&mut command)?;
        let kill_guard = DropGuard::new(process_group, |process_group| process_group.send_sigkill());

        let stderr_task = tokio::spawn(read_pipe(child.stderr.take().expect("stderr is piped")));
        let stdout = read_pipe(child.stdout.take().expect("stdout is piped")).await;
        if stdout.len() as u64 > MAX_OUTPUT_BYTES {
            return Err(SecretError::OutputTooLarge { limit_kib: MAX_OUTPUT_BYTES >> 10 });
        }
        let status = child.wait().await?;
        // A daemon that the command started, such as gpg-agent, keeps running.
        DropGuard::dismiss(kill_guard);

        let stdout = String::from_utf8(stdout).map_err(|_| SecretError::OutputNotUtf8)?;
        let value = stdout.trim_end_matches(['\r', '\n']);
        if !status.success() {
            let stderr = timeout(STDERR_TIMEOUT, stderr_task).await.ok().and_then(Result::ok);
            return Err(self.build_exit_error(status, value, &stderr.unwrap_or_default()));
        }
        if value.is_empty() {
            return Err(SecretError::EmptyOutput);
        }
        Ok(value.into())
    }

    /// Quotes `stderr`, with `stdout` and the environment's secrets masked.
    fn build_exit_error(&self, status: ExitStatus, stdout: &str, stderr: &[u8]) -> SecretError {
        let mut mask = SecretMask::default();
        mask.add_secret(stdout);
        for (_, value) in self.process.env.iter().filter(|(name, _)| is_secret_name(name)) {
            mask.add_secret(value);
        }
        let stderr = text::collapse_whitespace(&mask.mask_text(&String::from_utf8_lossy(stderr)));
        SecretError::CommandFailed { status, stderr: text::truncate_bytes(&stderr, 300).into_owned() }
    }
}

/// Reads one byte more than `MAX_OUTPUT_BYTES`, so that the caller can detect an overflow.
async fn read_pipe(pipe: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await;
    bytes
}
