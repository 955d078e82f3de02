//! `--agent` and `--profile`, which select the caller whose view a command uses.

use std::sync::Arc;

use crate::admin::AttachRequest;
use crate::admin::operations::InspectedCaller;
use crate::launch::LaunchEnvironment;
use crate::policy::Grant;

#[derive(clap::Args, Default)]
pub struct CallerArgs {
    /// Use this agent's routing [default: every server]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Narrow to this profile
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

impl CallerArgs {
    /// The caller, with this process's directory and environment variables.
    pub fn build_inspected_caller(&self) -> InspectedCaller {
        let grant = Grant {
            agent: self.agent.clone(),
            profiles: Vec::from_iter(self.profile.clone()),
            ..Grant::default()
        };
        InspectedCaller { grant, environment: capture_environment() }
    }

    /// A request to attach as the caller, with this process's directory and environment variables.
    pub fn build_attach_request(&self) -> AttachRequest {
        let InspectedCaller { grant, environment } = self.build_inspected_caller();
        AttachRequest { grant, environment, called_tools: Vec::new() }
    }
}

/// This process's directory and environment variables.
pub fn capture_environment() -> Arc<LaunchEnvironment> {
    // The directory is sent as JSON, which cannot represent a path that is not UTF-8.
    let directory = std::env::current_dir().ok().filter(|directory| directory.to_str().is_some());
    Arc::new(LaunchEnvironment::from_current_process(directory))
}
