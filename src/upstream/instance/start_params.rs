//! The parameters with which an instance is started.

use std::path::Path;
use std::sync::{Arc, Weak};

use crate::config::{Protocol, Share};
use crate::digest::Digest;
use crate::launch::LaunchConfig;
use crate::protocol::{Capabilities, ProtocolGeneration};
use crate::upstream::lease_request::{ClientHandle, LeaseRequest};
use crate::upstream::sharing::{CallerInfo, ConnectionKind, SharingScope};
use crate::upstream::transport::SHARED_WORK_DIR;

const CATALOG_ONLY_WORK_DIR: &str = "listing";

/// The client whose lease request started an instance.
#[derive(Clone)]
pub struct Initiator {
    pub caller: CallerInfo,
    pub client: Weak<dyn ClientHandle>,
}

#[derive(Clone)]
pub struct StartParams {
    pub launch: Arc<LaunchConfig>,
    /// `None` if the instance runs only so that its catalog can be read.
    pub initiator: Option<Initiator>,
    /// The client capabilities to send in `initialize`.
    pub capabilities: Capabilities,
    /// The generation to try first.
    pub generation: ProtocolGeneration,
    /// The working directory of a process that has no `cwd`. It is separate for each identity, so that
    /// no token can read another's files.
    pub work_dir_name: String,
}

impl StartParams {
    pub fn from_lease_request(request: &LeaseRequest, scope: &SharingScope) -> Self {
        let LeaseRequest { launch, client, .. } = request;
        Self {
            launch: launch.clone(),
            initiator: Some(Initiator { caller: client.get_caller_info(), client: Arc::downgrade(client) }),
            capabilities: request.get_upstream_capabilities(scope),
            generation: request.generation.unwrap_or(launch.preferred_generation),
            work_dir_name: match launch.share {
                Some(Share::All) => SHARED_WORK_DIR.into(),
                _ => Digest::from_bytes(client.get_identity_key()).to_short_hex(8),
            },
        }
    }

    pub fn new_catalog_only(launch: Arc<LaunchConfig>, capabilities: Capabilities) -> Self {
        let generation = launch.preferred_generation;
        Self {
            launch,
            initiator: None,
            capabilities,
            generation,
            work_dir_name: CATALOG_ONLY_WORK_DIR.into(),
        }
    }

    /// The same launch and working directory with other client capabilities, and for no caller.
    pub fn with_capabilities(&self, capabilities: Capabilities) -> Self {
        Self { initiator: None, capabilities, generation: ProtocolGeneration::Legacy, ..self.clone() }
    }

    /// The scope of the instance, if it negotiates `generation`.
    pub fn get_sharing_scope(&self, generation: ProtocolGeneration) -> SharingScope {
        match &self.initiator {
            Some(initiator) => initiator.caller.get_sharing_scope(&self.launch, generation),
            None => SharingScope::CatalogOnly,
        }
    }

    /// The capability flags that the instance is sent in its handshake, if it negotiates `generation`.
    pub fn get_capability_flags(&self, generation: ProtocolGeneration) -> u8 {
        match generation {
            ProtocolGeneration::Legacy => self.capabilities.get_flags(),
            ProtocolGeneration::Modern => 0,
        }
    }

    /// The initiator's client, while it is connected.
    pub fn get_client(&self) -> Option<Arc<dyn ClientHandle>> {
        self.initiator.as_ref()?.client.upgrade()
    }

    /// Whether the initiator is a stdio agent, and so runs as the hub's own user.
    pub fn is_local(&self) -> bool {
        let initiator = self.initiator.as_ref();
        initiator.is_some_and(|initiator| initiator.caller.connection_kind == ConnectionKind::Stdio)
    }

    /// Whether a process gets `server/discover` first, although it may support only `initialize`.
    pub fn is_process_probe(&self) -> bool {
        self.launch.is_process()
            && self.generation == ProtocolGeneration::Modern
            && self.launch.protocol == Protocol::Auto
    }

    /// Whether the identity's working directory in `work_root` has files from an earlier instance.
    pub fn has_private_files(&self, work_root: &Path) -> bool {
        self.initiator.is_some()
            && self.launch.has_private_directory()
            && work_root
                .join(&self.work_dir_name)
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
    }
}
