//! Selects the usage that a report or a list of recent calls covers.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::usage::UsageKey;
use crate::clock::Seconds;

/// A filter that is `None` matches everything.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StatsQuery {
    pub since: Seconds,
    pub owner: Option<String>,
    pub agent: Option<String>,
    pub server: Option<String>,
}

impl StatsQuery {
    pub(super) fn matches_key(&self, key: &UsageKey<impl Deref<Target = str>>) -> bool {
        let matches_filter =
            |filter: &Option<String>, name: &str| filter.as_ref().is_none_or(|expected| expected == name);
        matches_filter(&self.owner, &key.owner)
            && matches_filter(&self.agent, &key.agent)
            && matches_filter(&self.server, &key.server)
    }
}
