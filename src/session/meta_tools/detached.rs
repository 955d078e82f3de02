//! Runs a call in a task of its own, and stores its outcome for `poll_result`.

use std::time::Duration;

use serde_json::json;
use tokio::sync::oneshot;

use super::error::{MetaToolError, MetaToolResult, build_json_result};
use crate::actor::ActorUnavailable;
use crate::config::SpoolLimits;
use crate::protocol::Object;
use crate::proxy::{
    self, Call, CallContext, CallTarget, InvocationMode, RequestContext, ResolvedTarget, receipt,
};
use crate::spool::{CallId, ResultOrigin, ResultRecord, ResultState, Spool, SpoolError};
use crate::text::truncate_bytes;

const MAX_FAILURE_BYTES: usize = 2000;

struct DetachedCall {
    id: CallId,
    origin: ResultOrigin,
    request: RequestContext,
    /// The call counts as in flight until its outcome is stored.
    context: CallContext,
    target: ResolvedTarget,
    params: Object,
    timeout: Option<Duration>,
}

/// Returns once the call is stored as pending, so that a crash cannot make it look as if it had never run.
pub async fn start_detached_call(
    request: &RequestContext,
    context: CallContext,
    target: ResolvedTarget,
    params: Object,
    timeout: Option<Duration>,
) -> MetaToolResult {
    context.mark_detached();
    let id = CallId::generate_random();
    let origin = receipt::build_origin(request, target.get_tool().expect("`call_tool` resolves to a tool"));
    let call = DetachedCall { id, origin, request: request.to_detached(), context, target, params, timeout };
    let (acceptance_sender, acceptance) = oneshot::channel();
    // The task also stores the pending record, so that a client which disconnects meanwhile cannot leave one behind.
    tokio::spawn(async move {
        let saved = call
            .get_spool()
            .save_result(call.build_record(ResultState::Pending), None, call.get_limits())
            .await;
        let is_accepted = saved.is_ok();
        let _ = acceptance_sender.send(saved);
        if is_accepted {
            call.run_and_store().await;
        }
    });
    acceptance.await.map_err(|_| ActorUnavailable)?.map_err(MetaToolError::CannotDetach)?;
    Ok(build_json_result(
        &json!({"status": "accepted", "callId": id, "next": "Call poll_result with this callId."}),
    ))
}

impl DetachedCall {
    async fn run_and_store(mut self) {
        let Self { origin, request, context, target, params, timeout, .. } = &mut self;
        let call_target = CallTarget::Tool(&origin.tool);
        let call = Call {
            method: "tools/call",
            params,
            target: call_target,
            mode: InvocationMode::Detached,
            timeout: *timeout,
        };
        let outcome = request
            .client
            .identity
            .revocation
            .run_until_cancelled(proxy::complete_call(request, context, &call, target))
            .await;
        let response =
            outcome.map(|outcome| outcome.or_else(|error| error.into_tool_response(request.generation)));
        let failure = match response {
            None => "the token was revoked".into(),
            Some(Err(error)) => error.to_string(),
            Some(Ok(result)) => match self.store_result(result).await {
                Ok(()) => return,
                Err(error) => format!("the call ran, but its result could not be stored: {error}"),
            },
        };
        let record =
            self.build_record(ResultState::Failed(truncate_bytes(&failure, MAX_FAILURE_BYTES).into()));
        if let Err(error) = self.get_spool().save_outcome(record, None, self.get_limits()).await {
            tracing::error!("the outcome of detached call {} is lost: {error}", self.id);
        }
    }

    /// While the store is unavailable the result waits in memory, where it counts toward the byte budget.
    async fn store_result(&self, result: Object) -> Result<(), SpoolError> {
        let view = &self.context.view;
        let _bytes = self
            .request
            .client
            .identity
            .admit_reply_bytes(view.get_config(), result.as_json().get_size_bytes());
        let (record, _) =
            receipt::describe_result(self.id, self.origin.clone(), &result, view.get_response_budget()).await;
        self.get_spool().save_outcome(record, Some(result), self.get_limits()).await
    }

    fn build_record(&self, state: ResultState) -> ResultRecord {
        ResultRecord::new(self.id, self.origin.clone(), state)
    }

    fn get_spool(&self) -> &Spool {
        &self.request.get_proxy().spool
    }

    fn get_limits(&self) -> SpoolLimits {
        self.context.view.get_config().spool
    }
}
