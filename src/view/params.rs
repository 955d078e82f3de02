//! The properties of a caller that its view depends on.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::launch::LaunchEnvironment;
use crate::policy::Grant;
use crate::protocol::ProtocolGeneration;

/// Within one identity, callers with equal parameters get the same view.
#[derive(Clone)]
pub struct ViewParams {
    /// The directory and variables with which the caller's servers are launched.
    /// Compared by address, because comparing its variables would be slow.
    pub environment: Arc<LaunchEnvironment>,
    /// The agent, profiles and servers that the caller is bound to.
    pub grant: Arc<Grant>,
    pub generation: ProtocolGeneration,
    /// A bit set of the server requests that the client supports: roots, sampling and elicitation.
    pub capability_flags: u8,
    /// Not compared, because `environment` already differs between HTTP callers and stdio agents.
    pub is_http_caller: bool,
    /// Not compared, because parameters are only compared within one identity.
    pub identity_id: u64,
    /// Set if the client may have server instances of its own, whose tool lists can differ from the saved ones.
    pub client_id: Option<u64>,
}

impl ViewParams {
    pub(super) fn get_environment_address(&self) -> usize {
        Arc::as_ptr(&self.environment).addr()
    }

    fn get_compared_fields(&self) -> (usize, &Grant, ProtocolGeneration, u8, Option<u64>) {
        (self.get_environment_address(), &self.grant, self.generation, self.capability_flags, self.client_id)
    }
}

impl PartialEq for ViewParams {
    fn eq(&self, other: &Self) -> bool {
        self.get_compared_fields() == other.get_compared_fields()
    }
}

impl Eq for ViewParams {}

impl Hash for ViewParams {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get_compared_fields().hash(state);
    }
}
