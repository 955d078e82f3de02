//! `mcphub studio`: a terminal UI with live data and the actions of the other commands.
//!
//! The main thread draws. Requests to the hub run on worker threads, so that a slow response never freezes the screen.

mod activity;
mod agents;
mod review;
mod servers;
mod tab;
mod widgets;
mod worker;

use std::any::Any;
use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::ensure;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Tabs;
use ratatui::{DefaultTerminal, Frame};

use super::options::GlobalOptions;
use crate::text;
use tab::{JobOutput, Tab};
use worker::{Worker, WorkerMessage};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const TAB_COUNT: usize = 4;
const TAB_TITLES: [&str; TAB_COUNT] = ["1 Servers", "2 Agents", "3 Activity", "4 Review"];

struct Studio {
    /// In the order of `TAB_TITLES`.
    tabs: [Box<dyn Tab>; TAB_COUNT],
    /// The visible tab.
    tab_index: usize,
    /// The confirmation or error of the last action. It replaces the key help until the next key press.
    action_result: Option<anyhow::Result<String>>,
    /// Why the visible data may be stale.
    refresh_error: Option<anyhow::Error>,
    is_refreshing: bool,
    next_refresh_time: Instant,
}

pub fn run_studio(options: GlobalOptions) -> anyhow::Result<()> {
    ensure!(
        std::io::stdin().is_terminal() && std::io::stdout().is_terminal(),
        "the studio needs a terminal; for scripts, use `mcphub status` and `mcphub stats`"
    );
    options.load_config()?;
    // This also installs a panic hook that restores the terminal before the panic's message is printed.
    let mut terminal = ratatui::try_init()?;
    let result = Studio::new().run_event_loop(&mut terminal, GlobalOptions { is_quiet: true, ..options });
    ratatui::restore();
    result
}

impl Studio {
    fn new() -> Self {
        Self {
            tabs: [
                Box::new(servers::ServersTab::default()),
                Box::new(agents::AgentsTab::default()),
                Box::new(activity::ActivityTab::default()),
                Box::new(review::ReviewTab::default()),
            ],
            tab_index: 0,
            action_result: None,
            refresh_error: None,
            is_refreshing: false,
            next_refresh_time: Instant::now(),
        }
    }

    fn run_event_loop(
        mut self,
        terminal: &mut DefaultTerminal,
        options: GlobalOptions,
    ) -> anyhow::Result<()> {
        let (sender, messages) = mpsc::channel();
        let worker = Worker::new(options, sender);
        loop {
            self.start_due_jobs(&worker);
            terminal.draw(|frame| self.draw_screen(frame))?;
            let timeout = match self.is_refreshing {
                true => REFRESH_INTERVAL,
                false => self.next_refresh_time.saturating_duration_since(Instant::now()),
            };
            match messages.recv_timeout(timeout) {
                Ok(WorkerMessage::Input(Event::Key(key))) if is_quit_key(key) => return Ok(()),
                Ok(WorkerMessage::Input(Event::Key(key))) if !key.is_release() => {
                    self.handle_key(key.code, &worker)
                }
                Ok(WorkerMessage::Input(_)) | Err(RecvTimeoutError::Timeout) => {}
                Ok(WorkerMessage::RefreshFinished { tab_index, result }) => {
                    self.is_refreshing = false;
                    self.refresh_error = None;
                    match result {
                        Ok(output) => self.apply_job_output(tab_index, output),
                        Err(error) => self.refresh_error = Some(error),
                    }
                }
                Ok(WorkerMessage::JobFinished { tab_index, result }) => {
                    self.next_refresh_time = Instant::now();
                    match result {
                        Ok(output) => self.apply_job_output(tab_index, output),
                        Err(error) => self.action_result = Some(Err(error)),
                    }
                }
                Ok(WorkerMessage::Terminated) => return Ok(()),
                // The panic hook has restored the terminal and printed the message. Unwinding skips the second
                // restore, which would overwrite that message.
                Ok(WorkerMessage::Panicked) | Err(RecvTimeoutError::Disconnected) => {
                    std::panic::resume_unwind(Box::new(()))
                }
            }
        }
    }

    fn start_due_jobs(&mut self, worker: &Worker) {
        if !self.is_refreshing && self.next_refresh_time <= Instant::now() {
            self.is_refreshing = true;
            self.next_refresh_time = Instant::now() + REFRESH_INTERVAL;
            worker.start_refresh(self.tab_index, self.tabs[self.tab_index].create_refresh_job());
        }
        for (tab_index, tab) in self.tabs.iter_mut().enumerate() {
            if let Some(job) = tab.poll_background_job() {
                worker.start_job(tab_index, job);
            }
        }
    }

    fn apply_job_output(&mut self, tab_index: usize, output: JobOutput) {
        match output {
            JobOutput::Update(update_tab) => update_tab(self.tabs[tab_index].as_mut() as &mut dyn Any),
            JobOutput::ActionCompleted(message) => {
                self.action_result = Some(Ok(message));
                self.tabs.iter_mut().for_each(|tab| tab.invalidate_cache());
            }
        }
    }

    fn handle_key(&mut self, key: KeyCode, worker: &Worker) {
        self.action_result = None;
        match key {
            KeyCode::Char(digit @ '1'..='4') => self.select_tab(digit as usize - '1' as usize),
            KeyCode::Tab => self.select_tab((self.tab_index + 1) % TAB_COUNT),
            KeyCode::BackTab => self.select_tab((self.tab_index + TAB_COUNT - 1) % TAB_COUNT),
            _ => {
                if let Some(job) = self.tabs[self.tab_index].handle_key(key) {
                    worker.start_job(self.tab_index, job);
                }
            }
        }
    }

    fn select_tab(&mut self, tab_index: usize) {
        self.tab_index = tab_index;
        self.next_refresh_time = Instant::now();
    }

    fn draw_screen(&mut self, frame: &mut Frame) {
        let [header_area, tab_area, footer_area] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        frame.render_widget(Line::from("mcphub studio ").dim().right_aligned(), header_area);
        frame.render_widget(Tabs::new(TAB_TITLES).select(self.tab_index).divider(" "), header_area);
        let tab = &mut self.tabs[self.tab_index];
        tab.draw_tab(frame, tab_area);
        let (footer, color) = match (&self.action_result, &self.refresh_error) {
            (Some(Ok(message)), _) => (message.clone(), Color::Green),
            (Some(Err(error)), _) | (None, Some(error)) => (format!("{error:#}"), Color::Red),
            (None, None) => (format!("{} · tab next · q quit", tab.get_key_help()), Color::Reset),
        };
        frame.render_widget(Line::from(format!(" {}", text::sanitize_cell(&footer))).fg(color), footer_area);
    }
}

fn is_quit_key(key: KeyEvent) -> bool {
    key.code == KeyCode::Char('q')
        || (key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
}
