//! Reads the audit log, and records administrative changes in it.

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::session::Stores;
use crate::store::audit::{AuditEntry, AuditFilter};
use crate::store::tokens::OIDC_NAME_PREFIX;
use crate::store::{WriteBatch, WritePriority};

#[derive(Clone, Serialize, Deserialize)]
pub struct ListAuditEntries {
    pub filter: AuditFilter,
}

impl AdminRequest for ListAuditEntries {
    type Response = Vec<AuditEntry>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        let stores = context.get_stores();
        let token_name = self.filter.token.clone();
        let entries =
            stores.read_stats(move |stats_store| stats_store.audit.read_entries(&self.filter)).await?;
        if entries.is_empty()
            && let Some(token_name) = token_name
        {
            context.run_on_stores(move |stores| ensure_token_is_known(stores, &token_name)).await?;
        }
        Ok(entries)
    }
}

/// Fails unless `token_name` names a token or occurs in the audit log, as a revoked token does. Blocks.
fn ensure_token_is_known(stores: &Stores, token_name: &str) -> anyhow::Result<()> {
    // An OIDC user is not stored, so the name cannot be checked.
    if token_name.starts_with(OIDC_NAME_PREFIX) {
        return Ok(());
    }
    let Err(error) = stores.tokens.get_token_info(token_name) else { return Ok(()) };
    let filter = AuditFilter { token: Some(token_name.into()), ..AuditFilter::default() };
    if stores.stats_store.audit.read_entries(&filter)?.is_empty() {
        return Err(error.into());
    }
    Ok(())
}

/// Records a change that a command made outside the store, such as an edit of the config file.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordChange {
    /// The command and its subjects, such as `disable github`.
    pub action: String,
    pub detail: String,
}

impl AdminRequest for RecordChange {
    type Response = ();

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<()> {
        context.get_stores().catalogs.invalidate_views();
        context.run_on_stores(move |stores| write_audit_entry(stores, self.action, self.detail)).await
    }
}

/// Commits the audit entry for a change that has already been made. Blocks.
pub(super) fn write_audit_entry(stores: &Stores, action: String, detail: String) -> anyhow::Result<()> {
    let mut batch = WriteBatch::with_priority(WritePriority::Urgent);
    stores.stats_store.audit.stage_entry(&mut batch, &AuditEntry::new_admin_change(None, action, detail));
    stores.store.commit_batch(batch).context("the change was made, but the audit log cannot record it")
}
