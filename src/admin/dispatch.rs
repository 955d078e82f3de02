//! The list of all operations, through which the hub finds the handler of a request that it has received.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::context::ExecutionContext;
use super::operations::*;
use super::request::AdminRequest;

/// Defines `Operation`, with one variant for each of the listed request types.
macro_rules! define_operations {
    ($($request:ident,)*) => {
        /// Any [`AdminRequest`], tagged with the name of its type.
        #[derive(Serialize, Deserialize)]
        pub enum Operation {
            $($request(Box<$request>),)*
        }

        $(impl From<$request> for Operation {
            fn from(request: $request) -> Self {
                Self::$request(Box::new(request))
            }
        })*

        impl Operation {
            /// See [`AdminRequest::REQUIRES_HUB`].
            pub fn requires_hub(&self) -> bool {
                match self {
                    $(Self::$request(_) => $request::REQUIRES_HUB,)*
                }
            }

            /// Runs the request's handler and serializes its response.
            pub async fn run_handler(self, context: &ExecutionContext) -> anyhow::Result<Box<RawValue>> {
                match self {
                    $(Self::$request(request) => Ok(to_raw_value(&request.handle_request(context).await?)?),)*
                }
            }
        }
    };
}

define_operations! {
    GetStatus,
    GetStats,
    ListRecentCalls,
    ListAuditEntries,
    RecordChange,
    ListTokens,
    CreateToken,
    RotateToken,
    RevokeToken,
    GetLoginIssuer,
    SaveLogin,
    RemoveLogin,
    RemoveOrphanedLogins,
    ListPendingChanges,
    ApproveChanges,
    ExportStore,
    ListResults,
    GetResult,
    PurgeResults,
    ReportToolAccess,
    ExplainAccess,
    ProbeServer,
    MeasureToolLists,
}
