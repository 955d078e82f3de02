//! What the handler of a method has access to.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;

use super::app_state::AppState;
use super::client_state::ClientState;
use crate::protocol::{Json, Object, RpcError, RpcResult};
use crate::proxy::{self, Call, CallTarget, RequestContext};
use crate::view::{ListType, View};

pub(super) struct MethodContext<'a> {
    pub app: &'a Arc<AppState>,
    pub client_state: &'a Mutex<ClientState>,
    pub request: &'a RequestContext,
    pub id: &'a Json,
    pub method: &'a str,
    pub params: &'a Object,
}

impl<'a> MethodContext<'a> {
    /// The pipeline's description of this request.
    pub fn build_call(&self, target: CallTarget<'a>) -> Call<'a> {
        Call::new(self.method, self.params, target)
    }

    /// Runs this request through the pipeline, for a method whose results cannot express failure.
    pub async fn forward_call(&self, target: CallTarget<'_>) -> RpcResult {
        let outcome = proxy::execute_call(self.request, &Call::new(self.method, self.params, target)).await;
        outcome.map_err(|error| error.into_rpc_error(self.request.generation))
    }

    /// Notes that the client is about to receive a list from `view`, so that it is notified of later changes.
    pub fn mark_list_sent(&self, view: &View, list_type: ListType) {
        if self.request.client.get_handshake().is_none() {
            return;
        }
        let sent_lists = self.client_state.lock().sent_lists.get_or_insert_default().clone();
        sent_lists.set_digest(list_type, &view.get_tool_list(self.request.generation).digests);
        if !view.is_current() {
            sent_lists.sent_outdated_list.notify_one();
        }
    }
}

pub(super) fn get_required_string<'a>(params: &'a Object, key: &str) -> Result<Cow<'a, str>, RpcError> {
    params.get_str(key).ok_or_else(|| RpcError::invalid_params(format!("`params.{key}` must be a string")))
}
