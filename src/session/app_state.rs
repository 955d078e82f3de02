//! The state that all sessions of a hub share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::actor_handle::SessionActorHandle;
use super::identity_session::Session;
use super::stores::Stores;
use super::trace::Tracer;
use crate::catalog::CatalogStore;
use crate::catalog::search::Embedder;
use crate::config::{Config, Paths};
use crate::launch::CredentialCache;
use crate::policy::Identity;
use crate::protocol::run_blocking;
use crate::proxy::{IdentityState, ProxyState, Seal};
use crate::store;
use crate::upstream::oauth::AccountRegistry;
use crate::upstream::{UpstreamMessage, UpstreamRegistry};
use crate::view::ViewCache;

pub struct AppState {
    pub stores: Arc<Stores>,
    pub upstreams: Arc<UpstreamRegistry>,
    pub credentials: Arc<CredentialCache>,
    pub embedder: Embedder,
    pub tracer: Option<Tracer>,
    /// The calls in flight, detached ones included. It is closed when the hub is stopping.
    pub call_tracker: TaskTracker,
    pub(super) proxy: Arc<ProxyState>,
    views: Arc<ViewCache>,
    /// By `Identity::get_key`.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
    session_count: Arc<AtomicUsize>,
    _view_cleanup: AbortOnDropHandle<()>,
}

impl AppState {
    pub fn new(
        paths: &Paths,
        config: Config,
        stores: Arc<Stores>,
        tracer: Option<Tracer>,
    ) -> store::Result<Arc<Self>> {
        let config = Arc::new(ArcSwap::from_pointee(config));
        let catalogs = &stores.catalogs;
        let upstreams = Arc::new(UpstreamRegistry::new(paths, catalogs.clone(), stores.supervisor.clone()));
        let credentials = CredentialCache::new(Some(AccountRegistry::new(stores.logins.clone())));
        let views = Arc::new(ViewCache::new(
            config.clone(),
            catalogs.clone(),
            credentials.clone(),
            upstreams.clone(),
        ));
        let seal = Seal::new(stores.store.get_or_create_secret("seal")?);
        let proxy = Arc::new(ProxyState::new(
            config,
            catalogs.clone(),
            stores.spool.clone(),
            stores.stats.clone(),
            seal,
        ));
        Ok(Arc::new(Self {
            embedder: Embedder::load_model(&stores.store, catalogs.clone(), paths.model.clone()),
            call_tracker: proxy.call_tracker.clone(),
            sessions: Mutex::default(),
            session_count: Arc::default(),
            _view_cleanup: AbortOnDropHandle::new(tokio::spawn(run_view_cleanup(
                catalogs.clone(),
                views.clone(),
            ))),
            stores,
            upstreams,
            credentials,
            tracer,
            proxy,
            views,
        }))
    }

    pub fn get_config(&self) -> Arc<Config> {
        self.proxy.config.load_full()
    }

    /// The next request of every caller gets the new `config`. Calls in flight finish under the previous one.
    pub fn apply_config(&self, config: Config) {
        self.proxy.config.store(config.into());
        self.stores.catalogs.invalidate_views();
        self.upstreams.apply_config(&self.get_config());
    }

    /// Moves callers to the accounts that are now theirs, and stops the instances of the previous ones.
    pub fn notify_logins_changed(&self) {
        self.stores.catalogs.invalidate_views();
        self.upstreams.broadcast_message(|| UpstreamMessage::LoginsChanged);
    }

    /// The session is created on first use.
    pub fn get_session(&self, identity: Identity) -> Arc<Session> {
        let mut sessions = self.sessions.lock();
        let session = sessions.entry(identity.get_key()).or_insert_with(|| {
            self.session_count.fetch_add(1, Relaxed);
            let actor = SessionActorHandle::new(
                self.stores.supervisor.clone(),
                self.views.clone(),
                self.session_count.clone(),
            );
            Arc::new(Session {
                state: Arc::new(IdentityState::new(&self.proxy, identity)),
                actor: Arc::new(actor),
            })
        });
        session.clone()
    }

    /// Ends what a revoked token still has running: its detached and suspended calls, and its instances.
    pub fn end_session(&self, identity: &Identity) {
        if let Some(session) = self.sessions.lock().remove(&identity.get_key()) {
            self.session_count.fetch_sub(1, Relaxed);
            session.state.revocation.cancel();
            session.actor.cancel_suspended_calls();
            self.upstreams.broadcast_message(|| UpstreamMessage::ReleaseIdentity(session.state.id));
        }
    }
}

/// Frees the outdated views after each change, whether or not their clients ever return.
async fn run_view_cleanup(catalogs: Arc<CatalogStore>, views: Arc<ViewCache>) {
    let mut changes = catalogs.subscribe_to_changes();
    while changes.changed().await.is_ok() {
        let views = views.clone();
        run_blocking(move || views.release_outdated_views()).await;
    }
}
