//! Distinguishes definitions that a server lists only for some client capabilities from a change of the server.
//!
//! The baseline covers what the server listed for its first client. When a client declares a capability
//! that no earlier client did, or lacks one that all did, the server may list further definitions. The
//! server is then listed again without that difference. If this control listing is entirely approved,
//! the capabilities explain the additions, and they join the baseline. Each capability gets one such
//! check for each server; what appears later is held like any other change.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::approved::LOCK_NAME;
use super::definition::Definition;
use super::listing::Listing;
use super::server_catalog::Catalog;
use super::store::CatalogStore;
use crate::config::ServerName;
use crate::protocol::{Capabilities, Object};
use crate::store::{self, StoreError};

/// Clients choose the names, so the record is bounded. Beyond either limit, additions are held.
const MAX_CAPABILITY_COUNT: usize = 256;
const MAX_DECLARATION_BYTES: usize = 4 << 10;

/// A capability's key, or that and the key of an object inside it, as in `["elicitation", "url"]`.
type CapabilityPath = Vec<String>;

/// The capabilities with which one server has been listed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct CapabilityHistory {
    declared_by_any: BTreeSet<CapabilityPath>,
    declared_by_all: BTreeSet<CapabilityPath>,
}

/// New definitions that a client's capabilities may explain.
pub struct CapabilityCheck {
    /// The capabilities with which to read the control listing.
    pub control_capabilities: Capabilities,
    additions: Vec<Definition>,
}

impl CapabilityHistory {
    fn from_declaration(declaration: &Map<String, Value>) -> Self {
        let paths = list_capability_paths(declaration);
        Self { declared_by_any: paths.clone(), declared_by_all: paths }
    }

    fn add_declaration(&mut self, declaration: &Map<String, Value>) {
        let paths = list_capability_paths(declaration);
        self.declared_by_all.retain(|path| paths.contains(path));
        self.declared_by_any.extend(paths);
    }

    /// `declaration` without the capabilities that no earlier client declared, and with those that all did.
    fn build_control_declaration(&self, declaration: &Map<String, Value>) -> Map<String, Value> {
        let mut control = declaration.clone();
        for path in list_capability_paths(declaration).difference(&self.declared_by_any) {
            match &path[..] {
                [key] => drop(control.shift_remove(key)),
                [key, inner_key] if let Some(Value::Object(members)) = control.get_mut(key) => {
                    members.shift_remove(inner_key);
                }
                _ => {}
            }
        }
        for path in &self.declared_by_all {
            path.iter().fold(&mut control, |members, key| {
                let value = members.entry(key).or_insert(Value::Null);
                if !value.is_object() {
                    *value = Map::new().into();
                }
                value.as_object_mut().expect("it was just made an object")
            });
        }
        control
    }
}

impl CatalogStore {
    /// Records that `server` returned `listing` to a client with these `capabilities`, before the listing is
    /// published. Returns the check to run if they may explain new definitions. Blocks on the store.
    pub fn record_capabilities(
        &self,
        server: &ServerName,
        capabilities: &Capabilities,
        listing: &Listing,
    ) -> store::Result<Option<CapabilityCheck>> {
        let declaration = parse_declaration(capabilities);
        let record_key = format!("capabilities*{server}");
        let read_history = || -> store::Result<Option<CapabilityHistory>> {
            let text = self.approved.texts.get_record(&record_key)?;
            let history = text.map(|text| serde_json::from_str(&text)).transpose();
            history.map_err(|error| StoreError::InvalidRecord(error.to_string()))
        };
        // Nearly every start repeats known capabilities, and needs no lock.
        if read_history()?
            .is_some_and(|history| history.build_control_declaration(&declaration) == declaration)
        {
            return Ok(None);
        }

        let _store_guard = self.approved.store.acquire_lock(LOCK_NAME)?;
        let mut history = read_history()?
            .or_else(|| self.infer_capability_history(server))
            .unwrap_or_else(|| CapabilityHistory::from_declaration(&declaration));
        let control_declaration = history.build_control_declaration(&declaration);
        history.add_declaration(&declaration);
        if history.declared_by_any.len() > MAX_CAPABILITY_COUNT
            || capabilities.as_json().get_size_bytes() > MAX_DECLARATION_BYTES
        {
            return Ok(None);
        }
        self.approved
            .texts
            .put_record(&record_key, &serde_json::to_string(&history).expect("strings serialize"))?;
        if control_declaration == declaration {
            return Ok(None);
        }
        let additions = self.list_additions(server, &Arc::new(Catalog::new(server, listing.clone())));
        let control_capabilities = Capabilities::new(&Object::from_value(&control_declaration));
        Ok((!additions.is_empty()).then_some(CapabilityCheck { control_capabilities, additions }))
    }

    /// Approves the additions of `check` if every definition of `control_listing` is approved. Returns the
    /// definitions that it approved. Blocks on the store.
    pub fn complete_capability_check(
        &self,
        server: &ServerName,
        check: CapabilityCheck,
        control_listing: Listing,
    ) -> store::Result<Vec<Definition>> {
        let control_catalog = Arc::new(Catalog::new(server, control_listing));
        let mut additions = check.additions;
        additions.retain(|definition| {
            control_catalog.has_prompt_list || !matches!(definition, Definition::Prompt(_))
        });
        if !control_catalog
            .list_definitions()
            .all(|definition| self.approved.is_approved(server, &definition))
        {
            return Ok(Vec::new());
        }
        self.approve_definitions(server, &additions)?;
        Ok(additions)
    }

    /// The definitions of `catalog` whose names have been neither approved nor seen and held before.
    fn list_additions(&self, server: &ServerName, catalog: &Arc<Catalog>) -> Vec<Definition> {
        let build_key = |definition: &Definition| (definition.get_kind(), definition.get_name().to_owned());
        let known_catalogs = self.list_catalogs(server);
        let known_definitions = known_catalogs.iter().flat_map(Catalog::list_definitions);
        let known_keys =
            foldhash::HashSet::from_iter(known_definitions.map(|definition| build_key(&definition)));
        catalog
            .list_definitions()
            .filter(|definition| {
                self.approved.is_new(server, definition) && !known_keys.contains(&build_key(definition))
            })
            .collect()
    }

    /// For catalogs that version 0.1.0 saved, whose keys have the three standard capabilities.
    fn infer_capability_history(&self, server: &ServerName) -> Option<CapabilityHistory> {
        let mut declarations = self
            .list_capability_flags(server)
            .into_iter()
            .map(|flags| parse_declaration(&Capabilities::from_flags(flags)));
        let mut history = CapabilityHistory::from_declaration(&declarations.next()?);
        declarations.for_each(|declaration| history.add_declaration(&declaration));
        Some(history)
    }
}

fn parse_declaration(capabilities: &Capabilities) -> Map<String, Value> {
    capabilities.as_json().deserialize_as().unwrap_or_default()
}

/// Only objects count. Other values, such as `roots.listChanged`, are settings of a capability.
fn list_capability_paths(declaration: &Map<String, Value>) -> BTreeSet<CapabilityPath> {
    let mut paths = BTreeSet::new();
    for (key, value) in declaration {
        let Value::Object(members) = value else { continue };
        paths.insert(vec![key.clone()]);
        let inner_objects = members.iter().filter(|(_, value)| value.is_object());
        paths.extend(inner_objects.map(|(inner_key, _)| vec![key.clone(), inner_key.clone()]));
    }
    paths
}
