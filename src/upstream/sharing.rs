//! Decides which callers share an instance.

use super::transport::CallerIds;
use crate::config::Share;
use crate::launch::LaunchConfig;
use crate::protocol::ProtocolGeneration;

#[derive(Debug, Clone, Copy)]
pub struct CallerInfo {
    pub ids: CallerIds,
    pub connection_kind: ConnectionKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ConnectionKind {
    /// A stdio agent, which is connected until its socket closes.
    Stdio,
    /// An HTTP session, whose client may have left without ending it.
    HttpSession,
    /// An HTTP request outside any session.
    HttpRequest,
}

/// The callers that may use an instance.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SharingScope {
    Client(u64),
    Identity(u64),
    All,
    /// No caller: the instance runs only so that its catalog can be read.
    CatalogOnly,
}

impl CallerInfo {
    /// The scope of this caller's instance of `launch`.
    pub(super) fn get_sharing_scope(
        self,
        launch: &LaunchConfig,
        generation: ProtocolGeneration,
    ) -> SharingScope {
        self.apply_share_setting(launch.share, launch.is_stateful(generation))
    }

    /// Without a `share` setting, identities share only a stateless instance.
    fn apply_share_setting(self, share: Option<Share>, is_stateful: bool) -> SharingScope {
        use ConnectionKind::{HttpSession, Stdio};
        match (share, self.connection_kind) {
            (Some(Share::All), _) => SharingScope::All,
            (None, _) if !is_stateful => SharingScope::All,
            (None, Stdio) | (Some(Share::None), Stdio | HttpSession) => SharingScope::Client(self.ids.client),
            _ => SharingScope::Identity(self.ids.identity),
        }
    }
}

impl SharingScope {
    /// The id of the client or identity. One counter supplies both kinds, so they never collide.
    pub(super) fn get_owner_id(&self) -> Option<u64> {
        match *self {
            Self::Client(id) | Self::Identity(id) => Some(id),
            Self::All | Self::CatalogOnly => None,
        }
    }

    pub fn includes_caller(&self, caller: CallerInfo) -> bool {
        match *self {
            Self::Client(client_id) => client_id == caller.ids.client,
            Self::Identity(identity_id) => identity_id == caller.ids.identity,
            Self::All => true,
            Self::CatalogOnly => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SharingScope::{All, Client, Identity};
    use super::*;

    #[test]
    fn scope_depends_on_setting_state_and_connection_kind() {
        let kinds = [ConnectionKind::Stdio, ConnectionKind::HttpSession, ConnectionKind::HttpRequest];
        let callers = kinds
            .map(|connection_kind| CallerInfo { ids: CallerIds { client: 1, identity: 2 }, connection_kind });
        for (share, is_stateful, expected) in [
            (None, false, [All, All, All]),
            (None, true, [Client(1), Identity(2), Identity(2)]),
            (Some(Share::None), false, [Client(1), Client(1), Identity(2)]),
            (Some(Share::Agent), false, [Identity(2), Identity(2), Identity(2)]),
            (Some(Share::All), true, [All, All, All]),
        ] {
            let scopes = callers.map(|caller| caller.apply_share_setting(share, is_stateful));
            assert_eq!(scopes, expected, "share: {share:?}, is_stateful: {is_stateful}");
        }
    }
}
