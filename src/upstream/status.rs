//! The state of a server's instances, for `mcphub status` and `list_servers`.

use super::error::UpstreamError;

#[derive(Debug, Default)]
pub struct UpstreamStatus {
    pub running_count: usize,
    pub starting_count: usize,
    /// Why the last start failed, or why a login is required.
    pub error: Option<UpstreamError>,
    pub needs_login: bool,
}

impl UpstreamStatus {
    /// If `login_error` is set, it replaces any other error.
    pub fn with_login_error(self, login_error: Option<String>) -> Self {
        let Some(reason) = login_error else { return self };
        let error = UpstreamError::login_required(reason);
        Self { needs_login: true, error: Some(error), ..self }
    }

    pub fn get_state(&self) -> &'static str {
        match self {
            Self { needs_login: true, .. } => "needs login",
            Self { running_count: 1.., .. } => "running",
            Self { error: Some(_), .. } => "failed",
            Self { starting_count: 1.., .. } => "starting",
            _ => "idle",
        }
    }
}
