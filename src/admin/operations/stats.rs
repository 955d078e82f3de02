//! Usage reports, and the list of recent calls.

use serde::{Deserialize, Serialize};

use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::config::Config;
use crate::session::Stores;
use crate::stats::advice::Recommender;
use crate::stats::{RecentCall, StatsQuery, StatsReport};
use crate::{clock, store};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GetStats {
    pub query: StatsQuery,
}

impl AdminRequest for GetStats {
    type Response = StatsReport;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<StatsReport> {
        let config = context.load_config().ok();
        let stores = context.get_stores().clone();
        let report =
            context.get_stores().read_stats(move |_| build_report(&stores, config.as_deref(), &self.query));
        Ok(report.await?)
    }
}

/// Recommendations need the config, so the report has none if `config` is `None`.
fn build_report(stores: &Stores, config: Option<&Config>, query: &StatsQuery) -> store::Result<StatsReport> {
    let run_query = |query: &StatsQuery| {
        StatsReport::from_history(&stores.stats_store.history, query, clock::get_unix_seconds())
    };
    let mut report = run_query(query)?;
    if let Some(config) = config {
        let tokens = stores.tokens.list_tokens();
        let run_agent_query =
            |agent: &str| run_query(&StatsQuery { agent: Some(agent.into()), ..query.clone() });
        Recommender::new(config, &stores.catalogs, &tokens).annotate_report(
            &mut report,
            query,
            run_agent_query,
        )?;
    }
    Ok(report)
}

/// Responds with the last `max_count` calls that match `query`, oldest first.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListRecentCalls {
    pub query: StatsQuery,
    pub max_count: usize,
}

impl AdminRequest for ListRecentCalls {
    type Response = Vec<RecentCall>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        let stores = context.get_stores();
        Ok(stores
            .read_stats(move |stats_store| stats_store.recent.read_calls(&self.query, self.max_count))
            .await?)
    }
}
