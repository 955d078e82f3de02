//! The trait that ties an operator request to its response type and its handler.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::ExecutionContext;

/// One operation. To add one, implement this trait in `operations/` and list the type in `dispatch.rs`.
pub trait AdminRequest: Clone + Serialize + DeserializeOwned {
    type Response: Serialize + DeserializeOwned;

    /// True if the handler may start servers. The client then starts a hub instead of opening the store itself, and
    /// the hub refuses a client that uses a different config file.
    const REQUIRES_HUB: bool = false;

    fn handle_request(
        self,
        context: &ExecutionContext,
    ) -> impl Future<Output = anyhow::Result<Self::Response>> + Send;
}
