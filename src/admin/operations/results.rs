//! Lists, reads and purges the stored results of all callers.

use std::sync::Arc;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use super::audit::write_audit_entry;
use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::protocol::Json;
use crate::spool::{CallId, ResultRecord, ResultState};
use crate::text;

#[derive(Clone, Serialize, Deserialize)]
pub struct ListResults;

impl AdminRequest for ListResults {
    type Response = Vec<Arc<ResultRecord>>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        let spool = &context.get_stores().spool;
        spool.expire_results(context.load_config()?.spool);
        Ok(spool.list_records().await?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GetResult {
    pub call_id: CallId,
}

#[derive(Serialize, Deserialize)]
pub struct ResultDetails {
    pub record: Arc<ResultRecord>,
    /// The server's result, byte for byte. `None` unless `record.state` is `Stored`.
    pub raw_json: Option<String>,
}

impl AdminRequest for GetResult {
    type Response = ResultDetails;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<ResultDetails> {
        let Self { call_id } = self;
        let spool = &context.get_stores().spool;
        let record = spool.list_records().await?.into_iter().find(|record| record.id == call_id);
        let record = record.with_context(|| {
            format!("there is no result {call_id}; `mcphub results list` shows what is stored")
        })?;
        let raw_json = match record.state {
            ResultState::Stored => {
                Some(Json::parse_bytes(spool.read_raw_result(&record).await?)?.to_string())
            }
            _ => None,
        };
        Ok(ResultDetails { record, raw_json })
    }
}

/// Responds with the number of removed results. The records of calls that are still running are kept.
#[derive(Clone, Serialize, Deserialize)]
pub struct PurgeResults {
    /// An empty list selects all results.
    pub call_ids: Vec<CallId>,
}

impl AdminRequest for PurgeResults {
    type Response = usize;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<usize> {
        let spool = &context.get_stores().spool;
        let mut records = spool.list_records().await?;
        records.retain(|record| record.state != ResultState::Pending);
        if !self.call_ids.is_empty() {
            records.retain(|record| self.call_ids.contains(&record.id));
        }
        spool.purge_results(records.iter().map(|record| record.id).collect()).await.context(
            "the text of the purged results is still on disk; a running hub erases it when it can, or purge again",
        )?;
        let detail = text::format_count(records.len(), "result");
        context
            .run_on_stores(move |stores| write_audit_entry(stores, "results purge".into(), detail))
            .await?;
        Ok(records.len())
    }
}
