//! The key under which a pool stores an instance.

use crate::digest::Digest;
use crate::protocol::ProtocolGeneration;
use crate::upstream::lease_request::LeaseRequest;
use crate::upstream::sharing::SharingScope;

/// Callers with equal keys share an instance.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub(super) launch_id: Digest,
    pub(super) scope: SharingScope,
    /// The client capabilities sent in `initialize`. Zero in 2026-07-28, where each request has its own.
    pub(super) capability_flags: u8,
}

impl PoolKey {
    /// The key of the instance for `request`, if the server uses `generation`.
    pub(super) fn new(request: &LeaseRequest, generation: ProtocolGeneration) -> Self {
        let scope = request.client.get_caller_info().get_sharing_scope(&request.launch, generation);
        let capability_flags = match generation {
            ProtocolGeneration::Legacy => request.get_upstream_capabilities(&scope).get_flags(),
            ProtocolGeneration::Modern => 0,
        };
        Self { launch_id: request.launch.id, scope, capability_flags }
    }
}
