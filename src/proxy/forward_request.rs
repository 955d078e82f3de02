//! Stage 4: sends a call to an instance of its server, and relays progress and server requests until the response.
//! No other stage retries.

use std::sync::Arc;

use tokio::time::{Instant, timeout, timeout_at};

use super::authorize_call::authorize_instance;
use super::call::{Call, ResolvedTarget, TargetKind};
use super::call_context::{CallContext, Deadline};
use super::error::CallError;
use super::input_rounds::{self, Retry, RoundInput};
use super::leases::acquire_lease;
use super::request_context::RequestContext;
use super::suspended_call::SuspendedCall;
use crate::protocol::result_metadata::is_input_required;
use crate::protocol::{Json, Object, ProtocolGeneration, RpcResult};
use crate::upstream::{
    DeliveryStatus, Lease, LeasePurpose, OutgoingRequest, PendingRequest, ServerRequest, SubscriptionTopic,
    UpstreamError, UpstreamEvent, UpstreamSubscription,
};
use crate::view::{ServerBinding, View};

pub(super) enum UpstreamResponse {
    /// The server's response, and the lease of the instance that sent it.
    Final(RpcResult, Lease),
    /// A result that asks a 2026-07-28 client for input. The call continues with the client's retry.
    InputRequired(Object),
}

/// How the exchange with an instance ended.
enum ExchangeOutcome {
    Response(RpcResult, Lease),
    /// A server that uses the handshake has a request for a 2026-07-28 client, which cannot receive requests.
    Interrupted(Lease, PendingRequest, ServerRequest),
}

/// At the deadline the pending request is dropped, which cancels it upstream.
pub(super) async fn forward_request(
    request: &RequestContext,
    context: &mut CallContext,
    call: &Call<'_>,
    target: &ResolvedTarget,
) -> Result<UpstreamResponse, CallError> {
    let view = context.view.clone();
    let forwarder = Forwarder { request, view: &view, binding: &view.servers[&target.server], call, target };
    let outcome = match input_rounds::read_retry(request, &view, call, target)? {
        // Only a retry that resumes a suspended call is admitted without a permit.
        Retry::Forward(_) if context.permit.is_none() => return Err(CallError::InvalidRequestState),
        Retry::Forward(input) => {
            let deadline = *context.deadline.insert(forwarder.compute_deadline());
            timeout_at(deadline.expires_at, forwarder.run_rounds(input))
                .await
                .map_err(|_| forwarder.report_timeout(deadline))??
        }
        Retry::Resume { id, answer } => Box::pin(forwarder.resume_call(context, id, answer)).await?,
    };
    Ok(match outcome {
        ExchangeOutcome::Response(Ok(result), _) if is_input_required(&result) => {
            UpstreamResponse::InputRequired(input_rounds::seal_upstream_state(request, call, target, result))
        }
        ExchangeOutcome::Response(response, lease) => UpstreamResponse::Final(response, lease),
        ExchangeOutcome::Interrupted(lease, pending_request, server_request) => {
            let context = std::mem::replace(context, CallContext::new(request.get_proxy(), view.clone()));
            let client_id = request.client.caller_info.ids.client;
            let suspended = SuspendedCall { client_id, context, lease, pending_request, server_request };
            UpstreamResponse::InputRequired(input_rounds::suspend_call(request, call, target, suspended))
        }
    })
}

/// Subscribes to the resource or task `target` on the caller's instance.
pub(super) async fn forward_subscription(
    request: &RequestContext,
    view: &View,
    target: &ResolvedTarget,
) -> Result<(UpstreamSubscription, Lease), CallError> {
    let binding = &view.servers[&target.server];
    let build_error = |error| CallError::Upstream { server: binding.name.clone(), error };
    let topic = match &target.kind {
        TargetKind::Task { id, .. } => SubscriptionTopic::Task(id.clone()),
        _ => SubscriptionTopic::Resource(target.get_upstream_name().into()),
    };
    let lease = acquire_lease(request, view, binding, LeasePurpose::Call).await.map_err(build_error)?;
    let capabilities = request.get_upstream_capabilities(view, binding);
    let subscribing = UpstreamSubscription::start_subscription(
        lease.instance.clone(),
        topic,
        request.describe_caller(&capabilities),
    );
    match timeout(view.get_config().connect_timeout.0, subscribing).await {
        Ok(Ok(Ok(subscription))) => Ok((subscription, lease)),
        Ok(Ok(Err(error))) => Err(CallError::ErrorResponse(lease.instance.mask_error(error))),
        Ok(Err(error)) => Err(build_error(error)),
        Err(_) => Err(build_error(UpstreamError::not_sent(
            "did not accept the subscription within `connect_timeout`",
        ))),
    }
}

struct Forwarder<'a> {
    request: &'a RequestContext,
    view: &'a Arc<View>,
    binding: &'a ServerBinding,
    call: &'a Call<'a>,
    target: &'a ResolvedTarget,
}

impl Forwarder<'_> {
    fn compute_deadline(&self) -> Deadline {
        let call_timeout = self
            .binding
            .launch
            .as_ref()
            .map_or(self.view.get_config().call_timeout.0, |launch| launch.call_timeout);
        let timeout = self.call.timeout.map_or(call_timeout, |timeout| timeout.min(call_timeout));
        Deadline { expires_at: Instant::now() + timeout, timeout }
    }

    /// Sends the request once for each round of input that a 2026-07-28 server needs from a handshake client.
    async fn run_rounds(&self, mut input: RoundInput) -> Result<ExchangeOutcome, CallError> {
        let mut round_count = 0;
        loop {
            round_count += 1;
            let outcome = match self.send_once(&input).await {
                Err(error) if error.is_retry_safe() => Box::pin(self.send_once(&input)).await?,
                outcome => outcome?,
            };
            let interim_result = match outcome {
                ExchangeOutcome::Response(Ok(result), _)
                    if self.request.generation == ProtocolGeneration::Legacy
                        && is_input_required(&result) =>
                {
                    result
                }
                outcome => return Ok(outcome),
            };
            input = Box::pin(input_rounds::collect_input_responses(
                self.request,
                self.view,
                self.target,
                &interim_result,
                round_count,
            ))
            .await?;
        }
    }

    async fn send_once(&self, input: &RoundInput) -> Result<ExchangeOutcome, CallError> {
        let Self { request, view, binding, call, target } = *self;
        let lease = acquire_lease(request, view, binding, LeasePurpose::Call)
            .await
            .map_err(|error| self.report_failure(error))?;
        let redefined_tool = authorize_instance(request, view, target, &lease).await?;
        let tool = redefined_tool.as_ref().or(target.get_tool());
        if let Some(level) = request.log_level {
            Box::pin(lease.instance.lower_log_level(level)).await;
        }

        let is_modern_server = lease.instance.get_generation() == ProtocolGeneration::Modern;
        let runs_as_task = !is_modern_server && tool.is_some_and(|tool| tool.needs_task);
        let (name_key, name) = target.build_name_override(call);
        let (arguments, empty_object) = (call.get_arguments(), Json::EMPTY_OBJECT);
        let param_overrides = [
            (name_key, Some(&name)),
            ("inputResponses", input.responses.as_ref().filter(|_| is_modern_server)),
            ("requestState", input.request_state.as_ref().filter(|_| is_modern_server)),
            ("task", runs_as_task.then_some(&empty_object)),
            ("arguments", Some(&arguments)),
        ];
        let capabilities = request.get_upstream_capabilities(view, binding);
        let outgoing = OutgoingRequest {
            method: call.method,
            params: call.params,
            // Only a tool call gets the last override, which supplies missing `arguments`.
            param_overrides: if tool.is_some() { &param_overrides } else { &param_overrides[..4] },
            param_headers: tool.map_or(&[], |tool| &tool.param_headers),
            caller: Some(request.describe_caller(&capabilities)),
        };
        let pending_request =
            lease.instance.send_request(outgoing).map_err(|error| self.report_failure(error))?;
        let outcome = match runs_as_task {
            true => Box::pin(self.wait_for_task_result(lease, pending_request, outgoing)).await,
            false => self.relay_events(lease, pending_request).await,
        };
        outcome.map_err(|error| self.report_failure(error))
    }

    /// For a tool that a handshake server runs only as a task: waits until `creation` has created the task, and then
    /// for the task's result.
    async fn wait_for_task_result(
        &self,
        lease: Lease,
        mut creation: PendingRequest,
        creation_request: OutgoingRequest<'_>,
    ) -> Result<ExchangeOutcome, UpstreamError> {
        let response = creation.wait_for_reply().await?;
        let Some(task_id) =
            response.as_ref().ok().and_then(|result| result.get_object("task")?.get_member("taskId"))
        else {
            return Ok(ExchangeOutcome::Response(response, lease));
        };
        let params = Object::from_members([("taskId", &task_id)]);
        let outgoing = OutgoingRequest {
            caller: creation_request.caller,
            ..OutgoingRequest::new_internal("tasks/result", &params)
        };
        let outcome = match lease.instance.send_request(outgoing) {
            Ok(pending_request) => self.relay_events(lease, pending_request).await,
            Err(error) => Err(error),
        };
        // The tool has started, so no failure from here on may lead to a retry.
        outcome.map_err(|error| error.with_delivery(DeliveryStatus::Unknown))
    }

    async fn relay_events(
        &self,
        lease: Lease,
        mut pending_request: PendingRequest,
    ) -> Result<ExchangeOutcome, UpstreamError> {
        loop {
            match pending_request.next_event().await? {
                UpstreamEvent::Reply(response) => return Ok(ExchangeOutcome::Response(response, lease)),
                UpstreamEvent::Notification(notification) => self.request.relay_notification(notification),
                UpstreamEvent::ServerRequest(server_request) => {
                    let capabilities = self.request.get_upstream_capabilities(self.view, self.binding);
                    if !capabilities.supports_method(&server_request.request.method) {
                        server_request.send_default_response();
                    } else if self.request.generation == ProtocolGeneration::Modern {
                        return Ok(ExchangeOutcome::Interrupted(lease, pending_request, server_request));
                    } else {
                        let sender = self
                            .request
                            .client
                            .create_request_sender(capabilities, self.request.send_queue.clone());
                        sender.relay_request(server_request);
                    }
                }
            }
        }
    }

    /// Continues the suspended call `id`, whose context replaces that of the retry.
    async fn resume_call(
        &self,
        context: &mut CallContext,
        id: u64,
        answer: Option<Object>,
    ) -> Result<ExchangeOutcome, CallError> {
        let suspended = self
            .request
            .client
            .session
            .take_suspended_call(id)
            .await
            .ok_or(CallError::InvalidRequestState)?;
        let SuspendedCall { context: mut resumed_context, lease, pending_request, server_request, .. } =
            suspended;
        resumed_context.view = self.view.clone();
        resumed_context.shutdown_guard = context.shutdown_guard.take();
        context.record.discard_call();
        *context = resumed_context;

        let Some(answer) = answer else {
            return Ok(ExchangeOutcome::Interrupted(lease, pending_request, server_request));
        };
        server_request.send_response(Ok(answer));
        let deadline = *context.deadline.get_or_insert_with(|| self.compute_deadline());
        let outcome = timeout_at(deadline.expires_at, self.relay_events(lease, pending_request)).await;
        outcome.map_err(|_| self.report_timeout(deadline))?.map_err(|error| self.report_failure(error))
    }

    fn report_failure(&self, error: UpstreamError) -> CallError {
        CallError::Upstream { server: self.binding.name.clone(), error }
    }

    fn report_timeout(&self, deadline: Deadline) -> CallError {
        CallError::Timeout { server: self.binding.name.clone(), timeout: deadline.timeout }
    }
}
