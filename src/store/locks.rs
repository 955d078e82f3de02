//! Named locks among the threads of this process.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::{Condvar, Mutex};

use super::engine::EngineLockGuard;

#[derive(Default)]
pub(super) struct NamedLocks {
    held_names: Mutex<HashSet<String>>,
    released: Condvar,
}

/// Dropping it releases the lock.
pub struct LockGuard {
    locks: Arc<NamedLocks>,
    name: String,
    /// The lock of the same name among replicas.
    engine_guard: Option<EngineLockGuard>,
}

impl NamedLocks {
    pub fn acquire_lock(self: &Arc<Self>, name: &str) -> LockGuard {
        let mut held_names = self.held_names.lock();
        while !held_names.insert(name.into()) {
            self.released.wait(&mut held_names);
        }
        LockGuard { locks: self.clone(), name: name.into(), engine_guard: None }
    }

    pub fn try_acquire_lock(self: &Arc<Self>, name: &str) -> Option<LockGuard> {
        let is_acquired = self.held_names.lock().insert(name.into());
        is_acquired.then(|| LockGuard { locks: self.clone(), name: name.into(), engine_guard: None })
    }
}

impl LockGuard {
    pub(super) fn with_engine_guard(mut self, engine_guard: EngineLockGuard) -> Self {
        self.engine_guard = Some(engine_guard);
        self
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.engine_guard = None;
        self.locks.held_names.lock().remove(&self.name);
        self.locks.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lock_excludes_only_its_own_name_until_dropped() {
        let locks = Arc::<NamedLocks>::default();
        let guard = locks.acquire_lock("first");
        assert!(locks.try_acquire_lock("first").is_none());
        assert!(locks.try_acquire_lock("second").is_some());
        drop(guard);
        assert!(locks.try_acquire_lock("first").is_some());
    }
}
