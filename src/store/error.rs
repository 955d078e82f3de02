//! The errors of the store.

use std::io;
use std::path::PathBuf;

const RECOVERY_ADVICE: &str =
    "Move that directory away, and then run `mcphub store import BACKUP`, or start empty.";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Io(io::Error),
    #[error("the store in PostgreSQL failed: {0}")]
    Database(String),
    #[error("`store` cannot be used: {0}")]
    InvalidConfig(String),
    #[error("the disk is full, so the store cannot be written; free some space")]
    DiskFull,
    #[error("the disk is full: upgrading the store in {0} needs space for a copy of it; free some space")]
    NoSpaceForUpgrade(PathBuf),
    #[error(
        "another mcphub process is using the store in PostgreSQL; run `mcphub stop` first, on every replica"
    )]
    InUse,
    /// The bytes were removed between the lookup of their record and the read.
    #[error("the result has been removed")]
    Removed,
    #[error("the stored result is damaged: its checksum does not match; run the call again")]
    ChecksumMismatch,
    #[error("a record in the store is damaged ({0})")]
    InvalidRecord(String),
    #[error(
        "a newer mcphub has written a record of version {stored_version} to the table `{table}`, and this one reads \
         up to version {supported_version}; upgrade mcphub"
    )]
    NewerRecord { table: &'static str, stored_version: u8, supported_version: u8 },
    #[error(
        "a newer mcphub has moved the database to schema {stored_version}, and this one supports up to schema \
         {supported_version}; upgrade mcphub"
    )]
    NewerSchema { stored_version: usize, supported_version: usize },
    #[error("the store in {directory} is damaged: {reason}. {RECOVERY_ADVICE}")]
    Damaged { directory: PathBuf, reason: String },
    #[error(
        "the store in {0} is damaged: it has lost committed writes. {RECOVERY_ADVICE} To open the remaining \
         data, delete {0}/witness, and check `mcphub token list` for tokens that you had revoked"
    )]
    DataLoss(PathBuf),
}

pub type Result<T> = std::result::Result<T, StoreError>;

impl StoreError {
    /// Whether the same operation can succeed later, once a resource is available again.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Database(_) | Self::DiskFull)
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Io(error),
        }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(describe_postgres_error(&error))
    }
}

/// The driver's own text omits the server's message and the underlying cause.
pub(super) fn describe_postgres_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(server_error), _) => server_error.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
