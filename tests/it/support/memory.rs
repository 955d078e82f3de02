//! Measures the peak memory of a process.

use serde_json::Value;

pub const MIB: usize = 1 << 20;

/// The peak resident size of a process at the start of a measurement.
pub struct MemoryBaseline {
    status_path: String,
    peak_bytes: Option<usize>,
}

impl MemoryBaseline {
    pub fn new(pid: &Value) -> Self {
        let status_path = format!("/proc/{pid}/status");
        Self { peak_bytes: read_peak_bytes(&status_path), status_path }
    }

    /// Only Linux reports the peak; elsewhere this checks nothing.
    #[track_caller]
    pub fn assert_growth_below(&self, limit_bytes: usize) {
        let Some(baseline_bytes) = self.peak_bytes else { return };
        let growth_bytes = read_peak_bytes(&self.status_path).unwrap().saturating_sub(baseline_bytes);
        let summary =
            format!("peak memory grew by {} MiB; the limit is {} MiB", growth_bytes / MIB, limit_bytes / MIB);
        println!("{summary}");
        assert!(growth_bytes < limit_bytes, "{summary}");
    }
}

fn read_peak_bytes(status_path: &str) -> Option<usize> {
    cfg!(target_os = "linux").then(|| {
        let status = std::fs::read_to_string(status_path).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        value.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    })
}
