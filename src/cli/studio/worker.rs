//! Runs everything that blocks on separate threads, which send their results to the drawing thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;

use ratatui::crossterm::event::{self, Event};

use super::tab::{Job, JobOutput};
use crate::cli::options::GlobalOptions;
use crate::os;

pub enum WorkerMessage {
    Input(Event),
    RefreshFinished {
        tab_index: usize,
        result: anyhow::Result<JobOutput>,
    },
    JobFinished {
        tab_index: usize,
        result: anyhow::Result<JobOutput>,
    },
    /// The terminal has closed, or a termination signal has arrived.
    Terminated,
    Panicked,
}

pub struct Worker {
    options: GlobalOptions,
    sender: Sender<WorkerMessage>,
}

impl Worker {
    /// Starts the threads that forward terminal events and termination signals.
    pub fn new(options: GlobalOptions, sender: Sender<WorkerMessage>) -> Self {
        let input_sender = sender.clone();
        let worker = Self { options, sender };
        worker.spawn_thread(move || {
            while let Ok(event) = event::read()
                && input_sender.send(WorkerMessage::Input(event)).is_ok()
            {}
            WorkerMessage::Terminated
        });
        worker.spawn_thread(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
            let termination =
                async { os::listen_for_termination().expect("cannot install signal handlers").await };
            runtime.expect("cannot create a runtime").block_on(termination);
            WorkerMessage::Terminated
        });
        worker
    }

    pub fn start_refresh(&self, tab_index: usize, job: Job) {
        let options = self.options.clone();
        self.spawn_thread(move || WorkerMessage::RefreshFinished { tab_index, result: job(&options) });
    }

    pub fn start_job(&self, tab_index: usize, job: Job) {
        let options = self.options.clone();
        self.spawn_thread(move || WorkerMessage::JobFinished { tab_index, result: job(&options) });
    }

    fn spawn_thread(&self, task: impl FnOnce() -> WorkerMessage + Send + 'static) {
        let sender = self.sender.clone();
        std::thread::spawn(move || {
            let message = catch_unwind(AssertUnwindSafe(task)).unwrap_or(WorkerMessage::Panicked);
            let _ = sender.send(message);
        });
    }
}
