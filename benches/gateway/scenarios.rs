//! The load scenarios, with their goals as multiples of nginx's CPU time per call.

use crate::text::{KB, MB};
use crate::workload::{CallMode, Workload};

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub client_count: usize,
    pub token_count: usize,
    pub call_mode: CallMode,
    pub argument_bytes: usize,
    pub result_bytes: usize,
    pub tool_count: usize,
    pub variant: Option<ScenarioVariant>,
    pub goal_ratio: Option<f64>,
    /// The benchmark fails if the ratio exceeds this value.
    pub max_ratio: Option<f64>,
}

/// nginx has no stdio transport and no tool list, so in those variants it proxies calls over HTTP.
#[derive(Clone, Copy, PartialEq)]
pub enum ScenarioVariant {
    StdioUpstream,
    StdioClients,
    ListTools,
    SseUpstream,
    TwoCores,
}

pub const SMALL_CALL: Scenario = Scenario {
    name: "small call, 64 agents",
    client_count: 64,
    token_count: 64,
    call_mode: CallMode::Direct,
    argument_bytes: 0,
    result_bytes: 0,
    tool_count: 10,
    variant: None,
    goal_ratio: Some(1.5),
    max_ratio: None,
};

pub fn list_scenarios() -> Vec<Scenario> {
    let large_result =
        Scenario { client_count: 8, token_count: 8, result_bytes: MB, goal_ratio: None, ..SMALL_CALL };
    vec![
        Scenario { name: "small call, 1 agent", client_count: 1, token_count: 1, ..SMALL_CALL },
        Scenario { max_ratio: Some(2.0), ..SMALL_CALL },
        Scenario {
            name: "small call, 2,000 agents on one token",
            client_count: 2000,
            token_count: 1,
            ..SMALL_CALL
        },
        Scenario { name: "small call, 2,000 tokens", client_count: 2000, token_count: 2000, ..SMALL_CALL },
        Scenario {
            name: "stdio upstream",
            variant: Some(ScenarioVariant::StdioUpstream),
            goal_ratio: Some(1.2),
            ..SMALL_CALL
        },
        Scenario { name: "SSE upstream", variant: Some(ScenarioVariant::SseUpstream), ..SMALL_CALL },
        Scenario { name: "2026-07-28 requests", call_mode: CallMode::Modern, ..SMALL_CALL },
        Scenario { name: "through call_tool", call_mode: CallMode::CallTool, ..SMALL_CALL },
        Scenario { name: "stdio agents", variant: Some(ScenarioVariant::StdioClients), ..SMALL_CALL },
        Scenario {
            name: "two cores, shared with the driver",
            variant: Some(ScenarioVariant::TwoCores),
            goal_ratio: None,
            ..SMALL_CALL
        },
        Scenario { name: "16 KB result", result_bytes: 16 * KB, goal_ratio: Some(2.0), ..SMALL_CALL },
        Scenario { name: "150 KB result", result_bytes: 150 * KB, ..large_result },
        Scenario { name: "150 KB arguments", argument_bytes: 150 * KB, result_bytes: 0, ..large_result },
        Scenario { name: "1 MB result", goal_ratio: Some(1.8), ..large_result },
        Scenario { name: "1 MB, SSE upstream", variant: Some(ScenarioVariant::SseUpstream), ..large_result },
        Scenario {
            name: "1 MB, stdio upstream",
            variant: Some(ScenarioVariant::StdioUpstream),
            ..large_result
        },
        Scenario { name: "1 MB, stdio agents", variant: Some(ScenarioVariant::StdioClients), ..large_result },
        Scenario { name: "1 MB, 2026-07-28", call_mode: CallMode::Modern, ..large_result },
        Scenario { name: "1 MB, call_tool", call_mode: CallMode::CallTool, ..large_result },
        Scenario {
            name: "tools/list, 1,000 tools",
            tool_count: 1000,
            variant: Some(ScenarioVariant::ListTools),
            goal_ratio: Some(15.0),
            ..SMALL_CALL
        },
    ]
}

impl Scenario {
    pub fn build_workload(&self, call_mode: CallMode) -> Workload {
        Workload::new_call(call_mode, self.result_bytes).with_argument_padding(self.argument_bytes)
    }
}
