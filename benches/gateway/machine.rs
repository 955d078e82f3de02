//! Checks the benchmark's system requirements, and assigns the CPU cores.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::process::{capture_stdout, read_proc_field};

/// A gateway may have two open sockets for each of 10,000 clients.
pub const OPEN_FILE_LIMIT: u64 = 20_000;

pub struct Machine {
    pub gateway_core: usize,
    /// Shared by the driver, the upstream and the stdio proxies.
    pub driver_core: usize,
    pub nginx_path: PathBuf,
    pub round_duration: Duration,
}

impl Machine {
    /// Returns both cores in the syntax of `taskset -c`.
    pub fn format_all_cores(&self) -> String {
        format!("{},{}", self.driver_core, self.gateway_core)
    }

    /// Finds the required programs, sets this process's open file limit, and pins it to `driver_core`.
    pub fn prepare_benchmark() -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it runs on Linux only");
        let nginx_path = find_program("nginx", "nginx")?;
        find_program("taskset", "util-linux")?;
        find_program("setpriv", "util-linux")?;

        let maximum = getrlimit(Resource::Nofile).maximum;
        ensure!(
            maximum.is_none_or(|limit| limit >= OPEN_FILE_LIMIT),
            "raise `ulimit -Hn` to {OPEN_FILE_LIMIT}"
        );
        setrlimit(Resource::Nofile, Rlimit { current: Some(OPEN_FILE_LIMIT), maximum })?;

        let allowed_cores = read_proc_field("/proc/self/status", "Cpus_allowed_list")?;
        let cores: Vec<usize> = allowed_cores.split([',', '-']).map(str::parse).collect::<Result<_, _>>()?;
        let [driver_core, .., gateway_core] = cores[..] else {
            anyhow::bail!("the benchmark needs two cores, but `Cpus_allowed_list` is {allowed_cores}");
        };
        let pid = std::process::id().to_string();
        capture_stdout(Command::new("taskset").args(["-pc", &driver_core.to_string(), &pid]))?;

        let seconds = std::env::var("BENCH_SECONDS").map_or(Ok(1.0), |seconds| seconds.parse());
        let round_duration = Duration::try_from_secs_f64(seconds.context("BENCH_SECONDS must be a number")?)?;
        Ok(Self { gateway_core, driver_core, nginx_path, round_duration })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let model = read_proc_field("/proc/cpuinfo", "model name").unwrap_or_else(|_| "Unknown CPU".into());
        let Self { gateway_core, driver_core, round_duration, .. } = self;
        write!(f, "{model}; gateway on core {gateway_core}, driver and upstream on core {driver_core}; ")?;
        write!(f, "median of three rounds of {round_duration:?}")
    }
}

fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Debian installs nginx in /usr/sbin, which is only in root's PATH.
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    directories.map(|directory| directory.join(name)).find(|file| file.is_file()).with_context(|| {
        format!("{name} is not on PATH or in /usr/sbin; install it with `apt-get install {package}`")
    })
}
