//! Writes a backup of the store.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::store::backup::export_backup;

/// Responds with the number of exported records.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExportStore {
    /// An empty file that the client has created.
    pub output_path: PathBuf,
}

impl AdminRequest for ExportStore {
    type Response = u64;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<u64> {
        let file = File::options().write(true).open(&self.output_path);
        let file = file.with_context(|| format!("cannot open {}", self.output_path.display()))?;
        let stores = context.get_stores().clone();
        let export = move |_: &_| {
            // Revocations that are only in the journal must reach the store first, or the backup would restore
            // revoked tokens.
            stores.tokens.replay_journal()?;
            export_backup(&stores.store, &stores.logins, file)
        };
        // `read_stats` first flushes the buffered call records, so that the backup includes them.
        Ok(context.get_stores().read_stats(export).await?)
    }
}
