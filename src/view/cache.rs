//! Builds views, and interns them by their content.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::handle::{ViewHandle, ViewWithHandle};
use super::index::ToolIndex;
use super::params::ViewParams;
use super::roots;
use super::scoped_catalog::ScopedCatalog;
use super::server_binding::ServerBinding;
use super::snapshot::{SharedDefinitions, View};
use super::weak_cache::WeakCache;
use crate::catalog::{CachedCatalog, CatalogStore, InstanceCatalog};
use crate::config::{Config, ServerName};
use crate::digest::Digest;
use crate::launch::{CredentialCache, LaunchConfig, LaunchRequest};
use crate::policy::{AccessTarget, Presentation, Scope};
use crate::protocol::{Capabilities, ProtocolGeneration};
use crate::upstream::{UpstreamError, UpstreamRegistry};

#[derive(PartialEq, Eq, Hash)]
struct ViewKey {
    scope: Scope,
    environment_address: usize,
    /// Set only for a single-server view, whose launch depends on it.
    generation: Option<ProtocolGeneration>,
    capability_flags: u8,
    /// The clients or identities whose instance catalogs the view shows.
    instance_owner_ids: Vec<u64>,
}

/// It omits the names of profiles, so differently named profiles that decide alike share their definitions.
#[derive(PartialEq, Eq, Hash)]
struct DefinitionsKey {
    presentation: Presentation,
    is_single_server: bool,
    catalogs_digest: Digest,
}

#[derive(Default)]
struct InternedValues {
    views: WeakCache<ViewKey, ViewHandle>,
    definitions: WeakCache<DefinitionsKey, SharedDefinitions>,
}

pub struct ViewCache {
    config: Arc<ArcSwap<Config>>,
    catalogs: Arc<CatalogStore>,
    credentials: Arc<CredentialCache>,
    upstreams: Arc<UpstreamRegistry>,
    /// Locked during a build, so that many equal callers build their view once.
    interned: Mutex<InternedValues>,
    /// By server: the last error that prevented its launch for HTTP callers.
    logged_launch_errors: Mutex<HashMap<ServerName, String>>,
}

impl ViewCache {
    pub fn new(
        config: Arc<ArcSwap<Config>>,
        catalogs: Arc<CatalogStore>,
        credentials: Arc<CredentialCache>,
        upstreams: Arc<UpstreamRegistry>,
    ) -> Self {
        Self {
            config,
            catalogs,
            credentials,
            upstreams,
            interned: Mutex::default(),
            logged_launch_errors: Mutex::default(),
        }
    }

    /// Returns the view for `params`, and the handle by which to keep it. Blocks, since it may read files that the
    /// config refers to.
    pub fn get_or_build_view(&self, params: &ViewParams) -> ViewWithHandle {
        let mut interned = self.interned.lock();
        // Before anything is read, so that any later change marks the view as outdated.
        let changes = self.catalogs.subscribe_to_changes();
        let config = self.config.load_full();
        let scope = Scope::resolve_grant(&config, &params.grant);
        let owner_ids = params.client_id.into_iter().chain([params.identity_id]);
        let instance_catalogs: Vec<_> =
            owner_ids.flat_map(|id| self.catalogs.list_instance_catalogs(id)).collect();
        let key = ViewKey {
            scope: scope.clone(),
            environment_address: params.get_environment_address(),
            generation: scope.is_single_server().then_some(params.generation),
            capability_flags: params.capability_flags,
            instance_owner_ids: instance_catalogs.iter().map(|catalog| catalog.client_id).collect(),
        };
        if let Some(handle) = interned.views.get_value(&key) {
            match handle.get_current_view() {
                Some(view) => return (view, handle),
                None => handle.release_view(),
            }
        }

        let (servers, expires_at) = self.bind_servers(&config, &key, params, &instance_catalogs);
        let definitions = self.intern_definitions(&mut interned, config, &scope, &servers);
        let view = Arc::new(View {
            scope,
            servers,
            definitions,
            changes,
            expires_at,
            _environment: params.environment.clone(),
        });
        let handle = Arc::new(ViewHandle::new(view.clone()));
        interned.views.insert_value(key, &handle);
        (view, handle)
    }

    /// Frees the views that a change has outdated. Blocks while a view is being built.
    pub fn release_outdated_views(&self) {
        self.interned.lock().views.retain_values(|handle| {
            let is_current = handle.get_current_view().is_some();
            if !is_current {
                handle.release_view();
            }
            is_current
        });
    }

    /// Resolves the launch of each server in scope. Also returns when the first of them must be resolved again.
    fn bind_servers(
        &self,
        config: &Arc<Config>,
        key: &ViewKey,
        params: &ViewParams,
        instance_catalogs: &[InstanceCatalog],
    ) -> (BTreeMap<ServerName, ServerBinding>, Option<Instant>) {
        let (mut servers, mut expiry_times) = (BTreeMap::new(), Vec::new());
        for (name, _) in config.list_enabled_servers() {
            if !key.scope.allows_access(name, AccessTarget::Server) {
                continue;
            }
            let launch_request = LaunchRequest {
                config: config.clone(),
                server: name.clone(),
                environment: params.environment.clone(),
                generation: key.generation,
                profiles: key.scope.accounts.clone(),
                credentials: self.credentials.clone(),
                fetched_secrets: Vec::new(),
            };
            let (launch, expires_at) = launch_request.resolve_config();
            expiry_times.extend(expires_at);
            if params.is_http_caller {
                self.log_launch_error(name, launch.as_ref().err().map(ToString::to_string));
            }
            let launch = launch.map(Arc::new).map_err(UpstreamError::from_launch_error);
            let cached_catalog = launch
                .as_ref()
                .ok()
                .and_then(|launch| self.find_catalog(launch, &key.scope, params, instance_catalogs));
            let upstream = self.upstreams.get_upstream(name);
            servers
                .insert(name.clone(), ServerBinding { name: name.clone(), upstream, launch, cached_catalog });
        }
        (servers, expiry_times.into_iter().min())
    }

    /// The catalog of the caller's private instance if that has its own, and otherwise the saved one.
    fn find_catalog(
        &self,
        launch: &LaunchConfig,
        scope: &Scope,
        params: &ViewParams,
        instance_catalogs: &[InstanceCatalog],
    ) -> Option<CachedCatalog> {
        let mut capability_flags = params.capability_flags;
        if !roots::can_supply_roots(launch, scope, params.is_http_caller) {
            capability_flags &= !Capabilities::ROOTS_FLAG;
        }
        let mut cached =
            self.catalogs.find_catalog(&launch.server, launch.get_catalog_key(capability_flags))?;
        if let Some(instance_catalog) =
            instance_catalogs.iter().find(|catalog| catalog.launch_digest == launch.id)
        {
            cached.catalog = instance_catalog.catalog.clone();
        }
        Some(cached)
    }

    fn intern_definitions(
        &self,
        interned: &mut InternedValues,
        config: Arc<Config>,
        scope: &Scope,
        servers: &BTreeMap<ServerName, ServerBinding>,
    ) -> Arc<SharedDefinitions> {
        let scope_catalog = |binding: &ServerBinding| {
            let is_held = |definition| {
                scope.has_profile() && self.catalogs.is_held(&config, &binding.name, &definition)
            };
            Some(ScopedCatalog::new(scope, &binding.name, binding.get_catalog()?, is_held))
        };
        let catalogs: Vec<ScopedCatalog> = servers.values().filter_map(scope_catalog).collect();
        let key = DefinitionsKey {
            presentation: scope.presentation.clone(),
            is_single_server: scope.is_single_server(),
            catalogs_digest: Digest::from_parts(catalogs.iter().map(ScopedCatalog::compute_digest)),
        };
        if let Some(definitions) = interned.definitions.get_value(&key)
            && Arc::ptr_eq(&definitions.index.config, &config)
        {
            return definitions;
        }
        let index = ToolIndex::new(config, key.presentation.clone(), key.is_single_server, catalogs);
        let definitions = Arc::new(SharedDefinitions { index, tool_lists: Default::default() });
        interned.definitions.insert_value(key, &definitions);
        definitions
    }

    /// HTTP callers are not told why a launch cannot be resolved, so each new `error` is logged.
    fn log_launch_error(&self, server: &ServerName, error: Option<String>) {
        let mut logged_errors = self.logged_launch_errors.lock();
        match error {
            None => drop(logged_errors.remove(server)),
            Some(error) if logged_errors.get(server) == Some(&error) => {}
            Some(error) => {
                tracing::warn!("server {server} cannot start: {error}");
                logged_errors.insert(server.clone(), error);
            }
        }
    }
}
