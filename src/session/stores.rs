//! The services on top of the store.

use std::sync::Arc;

use crate::actor::Supervisor;
use crate::catalog::CatalogStore;
use crate::protocol::run_blocking;
use crate::spool::{ResultStore, Spool, SpoolActor};
use crate::stats::{Stats, StatsStore};
use crate::store::logins::LoginStore;
use crate::store::tokens::TokenStore;
use crate::store::{self, Store};

/// A command opens these itself when no hub is running.
pub struct Stores {
    pub store: Store,
    pub tokens: TokenStore,
    pub logins: Arc<LoginStore>,
    pub stats_store: Arc<StatsStore>,
    pub catalogs: Arc<CatalogStore>,
    pub spool: Spool,
    pub stats: Stats,
    /// Reports run one at a time, so that many of them cannot occupy every blocking thread.
    report_lock: tokio::sync::Mutex<()>,
    pub(super) supervisor: Supervisor,
}

impl Stores {
    pub async fn open_stores(store: Store) -> store::Result<Arc<Self>> {
        let supervisor = Supervisor::start_supervisor().await;
        let (stats_store, result_store) =
            (Arc::new(StatsStore::open_store(&store)), Arc::new(ResultStore::open_store(&store)?));
        Ok(Arc::new(Self {
            tokens: TokenStore::open_store(&store)?,
            logins: Arc::new(LoginStore::open_store(&store)?),
            catalogs: Arc::new(CatalogStore::open_store(&store)?),
            spool: Spool {
                actor: supervisor.spawn_actor(SpoolActor(result_store.clone())),
                result_store,
                queries: Arc::default(),
            },
            stats: Stats::start_actor(&supervisor, stats_store.clone()),
            report_lock: Default::default(),
            store,
            stats_store,
            supervisor,
        }))
    }

    /// Runs `read` once every call and refusal so far has been stored.
    pub async fn read_stats<T: Send + 'static>(
        &self,
        read: impl FnOnce(&StatsStore) -> T + Send + 'static,
    ) -> T {
        self.stats.flush_pending().await;
        let (_guard, stats_store) = (self.report_lock.lock().await, self.stats_store.clone());
        run_blocking(move || read(&stats_store)).await
    }
}
