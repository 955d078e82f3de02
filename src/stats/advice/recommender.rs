//! Adds definition sizes and advice to a report.

use super::inputs::{AdviceInputs, MAX_ITEMS, is_mostly_failing};
use super::pins::suggest_pins;
use super::unused_servers::find_unused_servers;
use crate::catalog::CatalogStore;
use crate::config::Config;
use crate::stats::query::StatsQuery;
use crate::stats::report::{Advice, ReportRow, StatsReport};
use crate::stats::usage::UNLISTED_TOOL;
use crate::store::{self, tokens::TokenInfo};
use crate::text::quote_shell_arg;

pub struct Recommender<'a>(AdviceInputs<'a>);

impl<'a> Recommender<'a> {
    pub fn new(config: &'a Config, catalogs: &CatalogStore, tokens: &'a [TokenInfo]) -> Self {
        Self(AdviceInputs::new(config, catalogs, tokens))
    }

    /// `report` is the result of `query`. `build_caller_report` runs the same query for one caller.
    pub fn annotate_report(
        &self,
        report: &mut StatsReport,
        query: &StatsQuery,
        build_caller_report: impl Fn(&str) -> store::Result<StatsReport>,
    ) -> store::Result<()> {
        let inputs = &self.0;
        for row in &mut report.servers {
            row.definition_bytes = inputs.get_definition_bytes(&row.name);
        }
        for row in &mut report.tools {
            let tool =
                inputs.catalogs.get(row.server.as_str()).and_then(|catalog| catalog.find_tool(&row.name));
            row.definition_bytes = tool.map(|tool| tool.definition.as_json().get_size_bytes() as u64);
        }
        let mut advice = Vec::new();
        if query.server.is_none() {
            advice.extend(find_unused_servers(inputs, report, query));
        }
        advice.extend(suggest_pins(inputs, report, build_caller_report)?);
        let failing_tools = report.tools.iter().filter(|row| is_mostly_failing(row));
        advice.extend(failing_tools.take(MAX_ITEMS).map(build_failure_advice));
        report.advice = advice;
        Ok(())
    }
}

fn build_failure_advice(ReportRow { name, server, counts, .. }: &ReportRow) -> Advice {
    let quoted_server = quote_shell_arg(server);
    if name == UNLISTED_TOOL {
        return Advice {
            kind: "failing".into(),
            text: format!("{} calls failed because {server} did not start.", counts.errors),
            command: format!("mcphub doctor --probe --server {quoted_server}"),
        };
    }
    Advice {
        kind: "failing".into(),
        text: format!("{server}:{name} failed in {} of {} calls.", counts.errors, counts.calls),
        command: format!("mcphub stats --recent 20 --server {quoted_server}"),
    }
}
