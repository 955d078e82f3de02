//! Creates and upgrades the SQL schema. A change is a new file in `SCHEMA_MIGRATIONS`.

use tokio_postgres::Client;

use crate::store::error::{Result, StoreError};

/// The entry at index `i` produces schema version `i + 1`.
const SCHEMA_MIGRATIONS: [&str; 1] = [include_str!("postgres_1_records.sql")];

/// The lock serializes replicas that start together, including their creation of the table of versions.
const PROLOGUE: &str = "SELECT pg_advisory_xact_lock(hashtext('mcphub migrations'));
    CREATE TABLE IF NOT EXISTS mcphub_migrations (version integer PRIMARY KEY, applied timestamptz DEFAULT now())";

/// Applies the missing migrations in one transaction. Fails if the schema is newer than this build's.
pub async fn migrate_schema(client: &mut Client) -> Result<()> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(PROLOGUE).await?;
    let row = transaction.query_typed_one("SELECT count(*) FROM mcphub_migrations", &[]).await?;
    let stored_version = row.get::<_, i64>(0) as usize;
    if stored_version > SCHEMA_MIGRATIONS.len() {
        return Err(StoreError::NewerSchema { stored_version, supported_version: SCHEMA_MIGRATIONS.len() });
    }
    for (migration, version) in SCHEMA_MIGRATIONS.iter().zip(1..).skip(stored_version) {
        let sql = format!("{migration}; INSERT INTO mcphub_migrations VALUES ({version})");
        transaction.batch_execute(&sql).await?;
    }
    Ok(transaction.commit().await?)
}
