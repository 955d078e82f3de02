//! The form in which sessions and clients keep a view.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::snapshot::View;

/// A view for immediate use, and the handle by which to keep it.
pub type ViewWithHandle = (Arc<View>, Arc<ViewHandle>);

/// Holds a view until it is outdated. The view cache then empties the handle, so that an idle client retains
/// nothing stale. A handle is never refilled.
pub struct ViewHandle(ArcSwapOption<View>);

impl ViewHandle {
    pub(super) fn new(view: Arc<View>) -> Self {
        Self(Some(view).into())
    }

    /// `None` once the view is outdated.
    pub fn get_current_view(&self) -> Option<Arc<View>> {
        self.0.load_full().filter(|view| view.is_current())
    }

    pub(super) fn release_view(&self) {
        self.0.store(None);
    }
}
