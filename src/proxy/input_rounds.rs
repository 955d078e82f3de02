//! A server's requests for input (elicitation, sampling, roots), when the client or the server has protocol version
//! 2026-07-28. In that version the server returns an interim result, and the client retries with its answers.
//!
//! | | Handshake client | 2026-07-28 client |
//! |---|---|---|
//! | **Handshake server** | `server_requests.rs` | [`suspend_call`], then [`read_retry`] |
//! | **2026-07-28 server** | [`collect_input_responses`] | [`seal_upstream_state`], then [`read_retry`] |

use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::call::{Call, InvocationMode, ResolvedTarget};
use super::error::CallError;
use super::request_context::RequestContext;
use super::suspended_call::{SUSPENSION_TIMEOUT, SuspendedCall};
use crate::digest::{Digest, generate_random_bytes};
use crate::protocol::{Json, Object, ProtocolGeneration};
use crate::upstream::UpstreamError;
use crate::view::{View, roots};

const MAX_ROUNDS: usize = 16;
/// A server that asks for no input wants more time. The delay grows with each round.
const POLL_DELAY_STEP: Duration = Duration::from_millis(20);
/// The key in `inputRequests` of a suspended call's single request.
const SUSPENDED_REQUEST_KEY: &str = "question";

/// What a retry adds to a request for a 2026-07-28 server.
#[derive(Default)]
pub(super) struct RoundInput {
    pub responses: Option<Json>,
    pub request_state: Option<Json>,
}

pub(super) enum Retry {
    /// The request goes to the server with this input, which is empty in the first round.
    Forward(RoundInput),
    /// The request continues the suspended call `id`. `answer` is `None` if the client left it out.
    Resume { id: u64, answer: Option<Object> },
}

/// The sealed `requestState` of a suspended call.
#[derive(Serialize, Deserialize)]
pub(super) struct Suspension {
    id: u64,
    /// Checked later than the seal, because the target is not resolved yet when the call is admitted.
    target_digest: String,
}

/// The sealed `requestState` that wraps the state of a 2026-07-28 server.
#[derive(Serialize, Deserialize)]
enum SealedState {
    /// As JSON text.
    #[serde(rename = "Wrapped")]
    Upstream(String),
}

/// The suspended call that `call` asks to continue, if its `requestState` is one that this caller was given.
pub(super) fn find_suspension(request: &RequestContext, call: &Call) -> Option<Suspension> {
    let can_be_suspended = matches!(call.mode, InvocationMode::Direct | InvocationMode::CallTool);
    if request.generation != ProtocolGeneration::Modern || !can_be_suspended {
        return None;
    }
    request
        .get_proxy()
        .seal
        .open_value(&call.params.get_str("requestState")?, &[&request.client.identity.key, call.method])
}

/// Reads the `inputResponses` and the `requestState` of a 2026-07-28 request.
pub(super) fn read_retry(
    request: &RequestContext,
    view: &View,
    call: &Call,
    target: &ResolvedTarget,
) -> Result<Retry, CallError> {
    if request.generation != ProtocolGeneration::Modern {
        return Ok(Retry::Forward(RoundInput::default()));
    }
    let mut responses = call.params.get_member("inputResponses");
    if responses.is_some() && !request.can_supply_roots(view, &view.servers[&target.server]) {
        responses = responses.as_ref().map(roots::remove_roots);
    }
    let Some(sealed_state) = call.params.get_member("requestState") else {
        return Ok(Retry::Forward(RoundInput { responses, request_state: None }));
    };
    if let Some(suspension) =
        find_suspension(request, call).filter(|suspension| suspension.target_digest == hash_target(target))
    {
        let answer = responses.and_then(|responses| responses.as_object()?.get_object(SUSPENDED_REQUEST_KEY));
        return Ok(Retry::Resume { id: suspension.id, answer });
    }
    let open_state =
        |sealed: &str| request.get_proxy().seal.open_value(sealed, &build_binding(request, call, target));
    let SealedState::Upstream(state) =
        sealed_state.as_str().and_then(|sealed| open_state(&sealed)).ok_or(CallError::InvalidRequestState)?;
    Ok(Retry::Forward(RoundInput { responses, request_state: Json::parse_bytes(state).ok() }))
}

/// Seals the state in a 2026-07-28 server's `interim_result`, so that only this caller can present it, for this target.
pub(super) fn seal_upstream_state(
    request: &RequestContext,
    call: &Call,
    target: &ResolvedTarget,
    interim_result: Object,
) -> Object {
    let Some(state) = interim_result.get_member("requestState") else { return interim_result };
    let sealed = request.get_proxy().seal.seal_value(
        &SealedState::Upstream(state.to_string()),
        &build_binding(request, call, target),
        None,
    );
    interim_result.with_member("requestState", &Json::from_value(&sealed))
}

/// Hands `suspended` to the session actor, and returns the interim result that asks the client for the answer.
pub(super) fn suspend_call(
    request: &RequestContext,
    call: &Call,
    target: &ResolvedTarget,
    mut suspended: SuspendedCall,
) -> Object {
    let server_request = &suspended.server_request.request;
    let input_request = Object::from_members([
        ("method", &Json::from_value(&server_request.method)),
        ("params", server_request.params.as_json()),
    ]);
    let suspension =
        Suspension { id: u64::from_be_bytes(generate_random_bytes()), target_digest: hash_target(target) };
    let sealed = request.get_proxy().seal.seal_value(
        &suspension,
        &[&request.client.identity.key, call.method],
        Some(SUSPENSION_TIMEOUT),
    );

    // A hub that is stopping admits no retry, so it must not wait for this call.
    suspended.context.shutdown_guard = None;
    suspended.context.mark_detached();
    request.client.session.suspend_call(suspension.id, suspended);
    Object::from_members([
        ("resultType", &Json::from_value("input_required")),
        ("inputRequests", Object::from_members([(SUSPENDED_REQUEST_KEY, input_request.as_json())]).as_json()),
        ("requestState", &Json::from_value(&sealed)),
    ])
}

/// Sends the requests in a 2026-07-28 server's `interim_result` to a handshake client, and returns the input of the next
/// round. `round_count` is the number of rounds so far.
pub(super) async fn collect_input_responses(
    request: &RequestContext,
    view: &View,
    target: &ResolvedTarget,
    interim_result: &Object,
    round_count: usize,
) -> Result<RoundInput, CallError> {
    let server = &target.server;
    let build_error = |reason: String| CallError::Upstream {
        server: server.clone(),
        error: UpstreamError::not_sent(reason),
    };
    if round_count >= MAX_ROUNDS {
        return Err(build_error(format!("still required input after the limit of {MAX_ROUNDS} rounds")));
    }
    let input_requests = interim_result.get_object("inputRequests").unwrap_or_default();
    let (keys, input_requests): (Vec<String>, Vec<Object>) = input_requests
        .iter_entries()
        .map(|(key, value)| (key.into_owned(), value.as_object().unwrap_or_default()))
        .unzip();
    let request_state = interim_result.get_member("requestState");
    if keys.is_empty() {
        tokio::time::sleep(POLL_DELAY_STEP * round_count as u32).await;
        return Ok(RoundInput { responses: None, request_state });
    }

    let capabilities = request.get_upstream_capabilities(view, &view.servers[server]);
    let sender = &request.client.create_request_sender(capabilities, request.send_queue.clone());
    let answers = try_join_all(input_requests.iter().map(|input_request| async move {
        let method = input_request.get_str("method").unwrap_or_default();
        if method == roots::LIST_METHOD && !sender.capabilities.supports_method(&method) {
            return Ok(roots::build_empty_result());
        }
        match sender.send_request(&method, &input_request.get_object("params").unwrap_or_default()).await {
            Some(Ok(answer)) => Ok(answer.into_json()),
            Some(Err(error)) => {
                Err(CallError::InputRefused { server: server.clone(), method: method.into(), error })
            }
            None => Err(build_error(format!(
                "needs {}, which this client cannot be asked",
                crate::text::truncate_bytes(&method, 40)
            ))),
        }
    }))
    .await?;
    let members: Vec<_> =
        keys.iter().zip(&answers).map(|(key, answer)| (key.as_str(), Some(answer))).collect();
    Ok(RoundInput { responses: Some(Object::default().with_changes(&members).into_json()), request_state })
}

fn build_binding<'a>(
    request: &'a RequestContext,
    call: &Call<'a>,
    target: &'a ResolvedTarget,
) -> [&'a str; 4] {
    [&request.client.identity.key, call.method, &target.server, target.get_upstream_name()]
}

fn hash_target(target: &ResolvedTarget) -> String {
    Digest::from_parts([&*target.server, target.get_upstream_name()]).to_short_hex(16)
}
