//! The type of the `servers` and `tools` lists of agents and profiles.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// An allowlist: an omitted list selects everything, `[]` nothing, and any other list only its entries.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(from = "BTreeSet<T>", untagged)]
pub enum Selection<T: Ord> {
    #[default]
    All,
    Only(BTreeSet<T>),
}

impl<T: Ord> Selection<T> {
    pub fn includes_item<Q: Ord + ?Sized>(&self, item: &Q) -> bool
    where
        T: Borrow<Q>,
    {
        match self {
            Self::All => true,
            Self::Only(entries) => entries.contains(item),
        }
    }

    /// Whether everything is selected, or some entry satisfies `predicate`.
    pub fn includes_any(&self, predicate: impl FnMut(&T) -> bool) -> bool {
        self.is_all() || self.list_entries().any(predicate)
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    /// The explicit entries. `All` has none.
    pub fn list_entries(&self) -> impl Iterator<Item = &T> {
        match self {
            Self::All => Default::default(),
            Self::Only(entries) => entries.iter(),
        }
    }
}

impl<T: Ord> From<BTreeSet<T>> for Selection<T> {
    fn from(entries: BTreeSet<T>) -> Self {
        Self::Only(entries)
    }
}

impl<T: Ord + fmt::Display> fmt::Display for Selection<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Only(entries) if entries.is_empty() => f.write_str("none"),
            Self::Only(entries) => f.write_str(&crate::text::join_with_commas(entries)),
        }
    }
}
