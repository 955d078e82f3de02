//! OpenTelemetry spans for requests, named according to its semantic conventions for MCP.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, bail};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::EnvResourceDetector;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::trace_client::TraceClient;
use crate::http_client::NetworkSettings;
use crate::launch::LaunchEnvironment;
use crate::protocol::{Json, Request, RpcResult};
use crate::text;
use crate::tls::TrustedRoots;
use crate::view::MetaTool;

const TRACE_PARENT_KEY: &str = "traceparent";

pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// Ends when it is dropped.
pub struct Span(Context);

impl Tracer {
    /// Returns `None` unless the `OTEL_*` variables enable traces. Blocks, and needs a tokio runtime's context.
    pub fn from_env(ca_file: Option<PathBuf>) -> anyhow::Result<Option<Self>> {
        let get_variable =
            |name: &str| std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
        let get_exporter_variable = |name| {
            get_variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
                .or(get_variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let is_enabled = get_variable("TRACES_EXPORTER")
            .map_or(get_exporter_variable("ENDPOINT").is_some(), |names| names.contains("otlp"));
        if !is_enabled || get_variable("SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        {
            return Ok(None);
        }
        let protocol = match get_exporter_variable("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => bail!(
                "traces cannot be sent by `{other}`; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf \
                 (usually port 4318)"
            ),
        };
        let variables = LaunchEnvironment::from_current_process(None).env;
        let ca_file = get_exporter_variable("CERTIFICATE").map(PathBuf::from).or(ca_file);
        if ca_file.is_some() {
            // An invalid `ca_file` must fail the startup, and not only each export.
            TrustedRoots::new(&variables, ca_file.clone()).build_client_config()?;
        }
        let timeout = get_exporter_variable("TIMEOUT")
            .and_then(|millis| millis.parse().ok())
            .map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let client = TraceClient::new(NetworkSettings::new(&variables, ca_file), timeout);
        let exporter = SpanExporter::builder().with_http().with_protocol(protocol).with_http_client(client);
        // Each step overrides those before it.
        let resource = Resource::builder()
            .with_service_name("mcphub")
            .with_attribute(KeyValue::new("service.version", crate::VERSION))
            .with_detector(Box::new(EnvResourceDetector::new()))
            .with_attributes(get_variable("SERVICE_NAME").map(|name| KeyValue::new("service.name", name)));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.build().context("cannot send traces; check the OTEL_* variables")?)
            .with_resource(resource.build())
            .build();
        Ok(Some(Self { tracer: provider.tracer("mcphub"), provider }))
    }

    /// Starts a span below the request's `traceparent`, and makes it the parent of what goes upstream.
    pub fn start_span(&self, request: &mut Request, agent: &str) -> Span {
        let (meta, propagator) =
            (request.params.get_object("_meta").unwrap_or_default(), TraceContextPropagator::new());
        let read_member = |key: &str| Some((key.to_owned(), meta.get_str(key)?.into_owned()));
        let mut trace_headers: HashMap<_, _> =
            [TRACE_PARENT_KEY, "tracestate"].into_iter().filter_map(read_member).collect();
        let (parent, method) =
            (propagator.extract(&trace_headers), text::truncate_bytes(&request.method, 64));
        let mut attributes = vec![
            KeyValue::new("mcp.method.name", method.to_string()),
            KeyValue::new("mcphub.agent", agent.to_owned()),
        ];
        let name = match MetaTool::find_called_tool(&request.params).filter(|_| method == "tools/call") {
            Some((tool, _)) => {
                let tool = text::truncate_bytes(&tool, 128).into_owned();
                attributes.push(KeyValue::new("gen_ai.operation.name", "execute_tool"));
                attributes.push(KeyValue::new("gen_ai.tool.name", tool.clone()));
                format!("{method} {tool}")
            }
            None => method.into_owned(),
        };
        let span = self.tracer.span_builder(name).with_kind(SpanKind::Server).with_attributes(attributes);
        let context = parent.with_span(span.start_with_context(&self.tracer, &parent));
        propagator.inject_context(&context, &mut trace_headers);
        request.params = request.params.with_member(
            "_meta",
            meta.with_member(TRACE_PARENT_KEY, &Json::from_value(&trace_headers[TRACE_PARENT_KEY])).as_json(),
        );
        Span(context)
    }

    /// Exports the buffered spans, and stops the exporter. Blocks.
    pub fn flush_spans(&self) {
        if let Err(error) = self.provider.shutdown_with_timeout(Duration::from_secs(2)) {
            tracing::warn!("the last traces were not sent: {error}");
        }
    }
}

impl Span {
    /// Records only the kind of an error, because its text may quote arguments or results.
    pub fn finish_with(self, outcome: &RpcResult) {
        let kind = match outcome {
            Ok(result) if result.get_bool("isError") == Some(true) => "tool_error".into(),
            Ok(_) => return,
            Err(error) => error.get_code().0.to_string(),
        };
        self.0.span().set_attribute(KeyValue::new("error.type", kind));
        self.0.span().set_status(Status::error(""));
    }
}
