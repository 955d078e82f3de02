//! The requests, one file per subject. Each request type is followed by its handler.

mod audit;
mod backup;
mod inspection;
mod logins;
mod results;
mod review;
mod stats;
mod status;
mod tokens;

pub use audit::{ListAuditEntries, RecordChange};
pub use backup::ExportStore;
pub use inspection::{
    ExplainAccess, ExplainTarget, InspectedCaller, MeasureToolLists, ProbeServer, ReportToolAccess,
    ToolListSizes,
};
pub use logins::{GetLoginIssuer, RemoveLogin, RemoveOrphanedLogins, SaveLogin};
pub use results::{GetResult, ListResults, PurgeResults, ResultDetails};
pub use review::{ApproveChanges, DefinitionSelector, ListPendingChanges};
pub use stats::{GetStats, ListRecentCalls};
pub use status::{GetStatus, ServerStatus, StatusReport, ToolNames};
pub use tokens::{CreateToken, ListTokens, RevokeToken, RotateToken, TokenLifetime};
