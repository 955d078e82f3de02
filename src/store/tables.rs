//! Every table of the store, with its record version.
//!
//! To change the type of a table's records, raise its version here and append a migration from
//! [`migrations`](super::migrations). Other tables are unaffected. Table names are part of the stored format.

use super::schema::TableSchema;

/// The hash of each token's secret and its settings, by token name.
pub const TOKENS: TableSchema = TableSchema::new("tokens", 1, &[]);
/// The name of each revoked token, by token id.
pub const REVOKED_TOKENS: TableSchema = TableSchema::new("revoked_tokens", 1, &[]);
/// In PostgreSQL only: all OAuth logins, as JSON in one record.
pub const LOGINS: TableSchema = TableSchema::new("logins", 1, &[]);
/// Random keys, by purpose.
pub const SECRETS: TableSchema = TableSchema::new("secrets", 1, &[]);

/// Refusals, by time.
pub const AUDIT_DENIED: TableSchema = TableSchema::new("audit_denied", 1, &[]);
/// Administrative changes, by time.
pub const AUDIT_ADMIN: TableSchema = TableSchema::new("audit_admin", 1, &[]);

/// The key, fetch time and digest of each saved catalog, by server.
pub const CATALOG_KEYS: TableSchema = TableSchema::new("catalog_places", 1, &[]);
/// The definitions of each saved catalog, by digest.
pub const CATALOG_LISTINGS: TableSchema = TableSchema::new("catalog_listings", 1, &[]);
/// The fingerprints of approved definitions.
pub const APPROVED_FINGERPRINTS: TableSchema = TableSchema::new("approved", 1, &[]);
/// The last approved text of each definition.
pub const APPROVED_TEXTS: TableSchema = TableSchema::new("approved_texts", 1, &[]);
/// The embedding of each tool, for semantic search.
pub const EMBEDDINGS: TableSchema = TableSchema::new("vectors", 1, &[]);

/// In PostgreSQL only: the HTTP sessions that any replica can resume, by session id.
pub const SESSIONS: TableSchema = TableSchema::new("sessions", 1, &[]);
/// In PostgreSQL only: the ids of recently closed HTTP sessions, by time.
pub const CLOSED_SESSIONS: TableSchema = TableSchema::new("closed_sessions", 1, &[]);

/// Usage counts and latencies, by period.
pub const USAGE: TableSchema = TableSchema::new("usage_by_period", 1, &[]);
/// Held during a rollup of [`USAGE`] and by its readers, so that none sees a row both before and after its rollup.
pub const USAGE_LOCK_NAME: &str = "usage";
/// The latest calls, by time.
pub const RECENT_CALLS: TableSchema = TableSchema::new("recent_calls", 1, &[]);

/// Starts the name of every table of stored results. sled keeps these tables in a separate database.
pub(super) const RESULTS_TABLE_PREFIX: &str = "result";
/// The metadata of each stored result, by call id.
pub const RESULTS: TableSchema = TableSchema::new("results", 1, &[]);
/// The bytes of results, by call id and offset.
pub const RESULT_CHUNKS: TableSchema = TableSchema::new("result_chunks", 1, &[]);
/// The length and block checksums of each result that is stored as a file, by call id.
pub const RESULT_CHECKSUMS: TableSchema = TableSchema::new("result_checksums", 1, &[]);
/// The mapping from a result's text to its bytes, by call id and text offset.
pub const RESULT_SEGMENTS: TableSchema = TableSchema::new("result_pieces", 1, &[]);
/// The time at which a replica last reported that a detached call is running, by call id.
pub const RESULT_HEARTBEATS: TableSchema = TableSchema::new("results_pending", 1, &[]);

const ALL_TABLES: &[TableSchema] = &[
    TOKENS,
    REVOKED_TOKENS,
    LOGINS,
    SECRETS,
    AUDIT_DENIED,
    AUDIT_ADMIN,
    CATALOG_KEYS,
    CATALOG_LISTINGS,
    APPROVED_FINGERPRINTS,
    APPROVED_TEXTS,
    EMBEDDINGS,
    SESSIONS,
    CLOSED_SESSIONS,
    USAGE,
    RECENT_CALLS,
    RESULTS,
    RESULT_CHUNKS,
    RESULT_CHECKSUMS,
    RESULT_SEGMENTS,
    RESULT_HEARTBEATS,
];

pub(super) fn find_schema(table_name: &str) -> Option<&'static TableSchema> {
    ALL_TABLES.iter().find(|schema| schema.name == table_name)
}
