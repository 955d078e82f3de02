//! The interface of a tab, and the jobs through which a tab does blocking work.

use std::any::Any;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;

use crate::cli::options::GlobalOptions;

/// All methods run on the drawing thread and must not block.
pub trait Tab: Any {
    /// A job that loads the tab's data. It is requested periodically while the tab is visible.
    fn create_refresh_job(&self) -> Job;

    /// Returns the job that the key starts, if any.
    fn handle_key(&mut self, key: KeyCode) -> Option<Job>;

    fn draw_tab(&mut self, frame: &mut Frame, area: Rect);

    fn get_key_help(&self) -> &'static str;

    /// A job that the tab needs in addition to its refresh. Polled before each frame, also while the tab is hidden.
    fn poll_background_job(&mut self) -> Option<Job> {
        None
    }

    /// Discards cached data, after an action in any tab has changed the config or the store.
    fn invalidate_cache(&mut self) {}
}

/// Blocking work, which runs on a thread of its own.
pub type Job = Box<dyn FnOnce(&GlobalOptions) -> anyhow::Result<JobOutput> + Send>;

pub type TabUpdate = Box<dyn FnOnce(&mut dyn Any) + Send>;

pub enum JobOutput {
    /// Applied to the tab that created the job.
    Update(TabUpdate),
    /// The message that confirms a change.
    ActionCompleted(String),
}

/// A job that runs `load_data`. Its result is then passed to `update_tab`, on the drawing thread.
pub fn create_job<T: Tab, D: Send + 'static>(
    load_data: impl FnOnce(&GlobalOptions) -> anyhow::Result<D> + Send + 'static,
    update_tab: impl FnOnce(&mut T, D) + Send + 'static,
) -> Job {
    Box::new(|options| {
        let data = load_data(options)?;
        Ok(JobOutput::Update(Box::new(|tab| {
            update_tab(
                tab.downcast_mut().expect("an update is applied to the tab that created its job"),
                data,
            )
        })))
    })
}

/// A job that changes the config or the store. `run_action` returns the message that confirms the change.
pub fn create_action_job(
    run_action: impl FnOnce(&GlobalOptions) -> anyhow::Result<String> + Send + 'static,
) -> Job {
    Box::new(|options| run_action(options).map(JobOutput::ActionCompleted))
}
