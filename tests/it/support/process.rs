//! Runs, inspects and stops child processes.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::assertions::TEST_TIMEOUT;

/// Kills the child when dropped.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct ProcessOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` to completion, or kills it and panics after [`TEST_TIMEOUT`].
pub fn capture_output(command: &mut Command) -> ProcessOutput {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let pid = child.id().into();
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let output = receiver
        .recv_timeout(TEST_TIMEOUT)
        .inspect_err(|_| send_signal(&pid, Signal::KILL))
        .expect("the command timed out");
    let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
    ProcessOutput {
        code: output.status.code().unwrap(),
        stdout: decode_utf8(output.stdout),
        stderr: decode_utf8(output.stderr),
    }
}

/// False for a zombie.
pub fn is_alive(pid: &Value) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap().stdout;
    !matches!(state.trim_ascii_start().first(), None | Some(b'Z'))
}

pub fn send_signal(pid: &Value, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), signal);
}

/// For a child that cannot bind port 0 and report the result.
pub fn find_free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
