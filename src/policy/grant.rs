//! The names of the agent, profiles and server that a caller is bound to.

use serde::{Deserialize, Serialize};

use crate::config::{Config, UnknownNameError};
use crate::store::tokens::TokenSettings;

/// Each field can only restrict access. The default grant allows every enabled server.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub agent: Option<String>,
    pub profiles: Vec<String>,
    /// Whether the caller chose the last of `profiles`, by using an `/mcp/p/<profile>` endpoint.
    #[serde(default)]
    pub has_chosen_profile: bool,
    /// The server of an `/mcp/s/<server>` endpoint.
    pub server: Option<String>,
}

impl Grant {
    /// Fails if `config` lacks the agent, one of the profiles or the server.
    pub fn validate_names(&self, config: &Config) -> Result<(), UnknownNameError> {
        if let Some(agent) = &self.agent {
            config.get_agent(agent)?;
        }
        for profile in &self.profiles {
            config.get_profile(profile)?;
        }
        if let Some(server) = &self.server {
            config.get_server(server)?;
        }
        Ok(())
    }

    /// The profiles that an operator assigned: `profiles` without the one that the caller chose.
    pub(super) fn get_assigned_profiles(&self) -> &[String] {
        match self.profiles.split_last() {
            Some((_, assigned_profiles)) if self.has_chosen_profile => assigned_profiles,
            _ => &self.profiles,
        }
    }
}

impl TokenSettings {
    pub fn to_grant(&self) -> Grant {
        Grant {
            agent: self.agent.clone(),
            profiles: Vec::from_iter(self.profile.clone()),
            ..Grant::default()
        }
    }
}
