//! One identity's session, which all of its clients share.

use std::sync::Arc;

use super::actor_handle::SessionActorHandle;
use crate::proxy::IdentityState;
use crate::store::tokens::TokenInfo;

pub struct Session {
    pub state: Arc<IdentityState>,
    pub(super) actor: Arc<SessionActorHandle>,
}

impl Session {
    /// Whether this is still the session of `token`. `None` stands for the HTTP callers without a token.
    pub fn belongs_to(&self, token: Option<&TokenInfo>) -> bool {
        let session_token_id = self.state.identity.get_token().map(|token| &token.id);
        session_token_id == token.map(|token| &token.id) && !self.state.revocation.is_cancelled()
    }
}
