//! The stdio transport: runs a server as a child process, and stops it when its connection closes.

use std::collections::VecDeque;
use std::fmt::Display;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::context::TransportContext;
use super::demultiplexer::Demultiplexer;
use super::process_group::ProcessGroupGuard;
use super::work_dir::WorkDir;
use crate::launch::ProcessSpec;
use crate::os::ProcessGroup;
use crate::protocol::{Frame, LineReader, MAX_MESSAGE_BYTES, SendQueue, write_lines};
use crate::text::truncate_bytes;
use crate::upstream::error::UpstreamError;

/// How long a process has to exit after its stdin is closed, and again after SIGTERM.
const STOP_STEP_TIMEOUT: Duration = Duration::from_secs(1);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long to wait for the end of a pipe after the process has exited. A grandchild can keep it open.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_STDERR_LINE_BYTES: usize = 64 << 10;
/// The error for an exited process quotes this many lines of stderr, each truncated to this length.
const STDERR_TAIL_LINE_COUNT: usize = 12;
const STDERR_TAIL_LINE_BYTES: usize = 240;

type StderrTail = Arc<Mutex<VecDeque<String>>>;

/// Returns the queue that is written to the process's stdin. Its stdout goes to `demultiplexer`.
pub(super) fn spawn_process(
    process: &ProcessSpec,
    work_dir_name: &str,
    context: &TransportContext,
    demultiplexer: &Arc<Demultiplexer>,
) -> Result<Arc<SendQueue>, UpstreamError> {
    let build_error = |cause: &dyn Display| {
        UpstreamError::from_launch_error(demultiplexer.launch.mask.mask_text(&cause.to_string()))
    };
    let mut command = Command::new(process.find_executable().map_err(|error| build_error(&error))?);
    let work_dir = if let Some(cwd) = &process.cwd {
        command.current_dir(cwd);
        None
    } else {
        let work_dir = WorkDir::acquire_directory(&context.work_root, work_dir_name)
            .map_err(|error| build_error(&error))?;
        command.current_dir(work_dir.get_path());
        Some(work_dir)
    };
    command.args(&process.args).env_clear().envs(&process.env);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (child, process_group) = ProcessGroup::spawn_leader(&mut command)
        .map_err(|error| build_error(&format_args!("{}: {error}", process.command.display())))?;

    let send_queue = Arc::<SendQueue>::default();
    let guard = ProcessGroupGuard::new(process_group, &context.pid_directory);
    let supervision = supervise_process(child, guard, send_queue.clone(), demultiplexer.clone());
    context.cleanup_tasks.spawn(async move {
        supervision.await;
        drop(work_dir);
    });
    Ok(send_queue)
}

/// Serves the pipes until the process exits or the connection closes, and then stops the process group.
async fn supervise_process(
    mut child: Child,
    guard: ProcessGroupGuard,
    send_queue: Arc<SendQueue>,
    demultiplexer: Arc<Demultiplexer>,
) {
    let stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    let stderr = child.stderr.take().expect("stderr is piped");
    let stderr_tail = StderrTail::default();
    let stdin_queue = send_queue.clone();
    let _stdin_task =
        AbortOnDropHandle::new(tokio::spawn(async move { write_lines(&stdin_queue, stdin).await }));
    let mut stdout_task = AbortOnDropHandle::new(tokio::spawn(read_messages(stdout, demultiplexer.clone())));
    let mut stderr_task =
        AbortOnDropHandle::new(tokio::spawn(read_stderr(stderr, demultiplexer.clone(), stderr_tail.clone())));

    let wait_for_exit = async {
        tokio::select! {
            _ = &mut stdout_task => timeout(OUTPUT_DRAIN_TIMEOUT, child.wait()).await.ok()?.ok(),
            exit_status = child.wait() => {
                let _ = timeout(OUTPUT_DRAIN_TIMEOUT, &mut stdout_task).await;
                exit_status.ok()
            }
        }
    };
    if let Some(exit_status) = demultiplexer.closed.run_until_cancelled(wait_for_exit).await {
        let _ = timeout(OUTPUT_DRAIN_TIMEOUT, &mut stderr_task).await;
        demultiplexer.close_with_error(build_exit_error(exit_status, &stderr_tail));
    }
    send_queue.close_queue();
    stop_process(child, guard).await;
}

/// `exit_status` is `None` if the process closed its stdout and is still running.
fn build_exit_error(exit_status: Option<ExitStatus>, stderr_tail: &StderrTail) -> UpstreamError {
    let summary = match exit_status {
        Some(exit_status) => format!("exited ({exit_status})"),
        None => "closed its output".into(),
    };
    let stderr = stderr_tail.lock().make_contiguous().join("\n");
    let error = UpstreamError::outcome_unknown(&summary).with_cause("exited");
    if stderr.is_empty() {
        return error;
    }
    error.with_details(format_args!("{summary}; its stderr ends:\n{stderr}"))
}

/// Waits for the end of stdin to take effect, then sends SIGTERM and finally SIGKILL to the group.
async fn stop_process(mut child: Child, guard: ProcessGroupGuard) {
    let _ = timeout(STOP_STEP_TIMEOUT, child.wait()).await;
    guard.process_group.send_sigterm();
    let wait_for_group_exit = async {
        let _ = child.wait().await;
        while guard.process_group.is_alive() {
            sleep(EXIT_POLL_INTERVAL).await;
        }
    };
    let _ = timeout(STOP_STEP_TIMEOUT, wait_for_group_exit).await;
    drop(guard);
    let _ = child.wait().await;
}

async fn read_messages(stdout: ChildStdout, demultiplexer: Arc<Demultiplexer>) {
    let mut reader = LineReader::new(stdout, MAX_MESSAGE_BYTES);
    while let Some(line) = reader.read_line().await {
        let bytes = line.as_bytes().clone();
        match line.into_frame().await {
            Ok(frame) => demultiplexer.route_frame(frame),
            Err(malformed) => match Frame::split_batch(&bytes) {
                Some(batch) => batch
                    .filter_map(|message| Frame::parse_frame(message.as_bytes().clone()).ok())
                    .for_each(|frame| demultiplexer.route_frame(frame)),
                None => demultiplexer.route_malformed_message(malformed, &bytes),
            },
        }
    }
}

/// Writes each line to the server's log, and keeps the last lines in `tail`.
async fn read_stderr(stderr: ChildStderr, demultiplexer: Arc<Demultiplexer>, tail: StderrTail) {
    let mut reader = LineReader::new(stderr, MAX_STDERR_LINE_BYTES);
    while let Some(line) = reader.read_line().await {
        let masked_line = demultiplexer.log_line(&String::from_utf8_lossy(line.as_bytes()));
        {
            let mut tail = tail.lock();
            tail.push_back(truncate_bytes(&masked_line, STDERR_TAIL_LINE_BYTES).into_owned());
            if tail.len() > STDERR_TAIL_LINE_COUNT {
                tail.pop_front();
            }
        }
        tokio::task::consume_budget().await;
    }
}
