//! Child processes that are pinned to cores, measured through /proc, and killed on drop.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Process {
    pid: u32,
    /// Killed when dropped.
    pub child: Option<Child>,
}

/// CPU time in nanoseconds by thread id, from `schedstat`. `stat` has a resolution of only 10 ms.
pub struct CpuSnapshot(HashMap<std::ffi::OsString, u64>);

/// Returns a command that runs on `cores` with a cleared environment, and is killed when this process exits.
pub fn build_pinned_command(cores: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "taskset", "-c", cores]).arg(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
    command
}

pub fn capture_stdout(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

pub fn read_proc_field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(':'));
    Ok(value.with_context(|| format!("{file} has no field `{name}`"))?.trim().into())
}

impl Process {
    pub fn from_child(child: Child) -> Self {
        Self { pid: child.id(), child: Some(child) }
    }

    /// Refers to an external process, which is measured but not killed on drop.
    pub fn from_pid(pid: u32) -> Self {
        Self { pid, child: None }
    }

    /// Spawns `command` with stderr in `log_path`, and polls that text until `check_ready` returns a value.
    pub fn start_server<T>(
        command: &mut Command,
        log_path: &Path,
        check_ready: impl Fn(&str) -> Option<T>,
    ) -> Result<(Self, T)> {
        let mut process = Self::from_child(command.stderr(fs::File::create(log_path)?).spawn()?);
        let deadline = Instant::now() + STARTUP_TIMEOUT;
        loop {
            let is_running =
                process.child.as_mut().context("`process.child` is not set")?.try_wait()?.is_none();
            let stderr = fs::read_to_string(log_path)?;
            ensure!(
                is_running && Instant::now() < deadline,
                "{command:?} exited or was not ready within {STARTUP_TIMEOUT:?}: {stderr}"
            );
            if let Some(value) = check_ready(&stderr) {
                return Ok((process, value));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn read_cpu_snapshot(&self) -> Result<CpuSnapshot> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten().filter_map(|thread| {
            let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), stat.split(' ').next()?.parse().ok()?))
        });
        let snapshot = CpuSnapshot(threads.collect());
        ensure!(
            !snapshot.0.is_empty(),
            "cannot read CPU time: the kernel does not provide /proc/PID/schedstat"
        );
        Ok(snapshot)
    }

    pub fn read_cpu_time_since(&self, CpuSnapshot(previous): &CpuSnapshot) -> Result<Duration> {
        let CpuSnapshot(current) = self.read_cpu_snapshot()?;
        let deltas = current.iter().map(|(thread, nanos)| nanos - previous.get(thread).unwrap_or(&0));
        Ok(Duration::from_nanos(deltas.sum()))
    }

    pub fn read_rss_bytes(&self) -> Result<f64> {
        self.read_status_bytes("VmRSS")
    }

    pub fn read_peak_rss_bytes(&self) -> Result<f64> {
        self.read_status_bytes("VmHWM")
    }

    fn read_status_bytes(&self, name: &str) -> Result<f64> {
        let size = read_proc_field(&format!("/proc/{}/status", self.pid), name)?;
        Ok(size.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
