//! Aggregates refusals between two writes of the audit log.

use foldhash::HashMap;

use crate::clock;
use crate::store::audit::{AuditEntry, AuditEvent};

/// The distinct refusals of one identity that reach the audit log in one write. Usage counts stay exact beyond it.
pub(super) const MAX_DISTINCT_REFUSALS: usize = 100;

/// By `AuditEvent::get_quota_key`, so that one identity's refusals never displace another's.
#[derive(Default)]
pub(super) struct RefusalBuffer(HashMap<(bool, String), HashMap<AuditEvent, AuditEntry>>);

impl RefusalBuffer {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_event(&mut self, event: AuditEvent) {
        self.add_entry(AuditEntry { millis: clock::get_unix_millis(), times: 1, event });
    }

    pub fn merge_buffer(&mut self, later_buffer: Self) {
        for entry in later_buffer.0.into_values().flat_map(HashMap::into_values) {
            self.add_entry(entry);
        }
    }

    pub fn list_entries(&self) -> impl Iterator<Item = &AuditEntry> {
        self.0.values().flat_map(HashMap::values)
    }

    fn add_entry(&mut self, entry: AuditEntry) {
        let (is_token, name) = entry.event.get_quota_key();
        let entries = self.0.entry((is_token, name.into())).or_default();
        if let Some(earlier_entry) = entries.get_mut(&entry.event) {
            earlier_entry.times += entry.times;
        } else if entries.len() < MAX_DISTINCT_REFUSALS {
            entries.insert(entry.event.clone(), entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::audit::AuditKind;

    #[test]
    fn flood_of_one_identity_displaces_no_other() {
        let build_event = |name: &str, tool: usize| AuditEvent {
            kind: AuditKind::Denied,
            actor: name.into(),
            token: Some(name.into()),
            action: tool.to_string(),
            reason: String::new(),
        };
        let (mut buffer, mut later_buffer) = (RefusalBuffer::default(), RefusalBuffer::default());
        (0..5000).for_each(|tool| buffer.add_event(build_event("noisy", tool)));
        buffer.add_event(build_event("quiet", 0));
        later_buffer.add_event(build_event("quiet", 0));
        buffer.merge_buffer(later_buffer);
        assert_eq!(buffer.list_entries().count(), MAX_DISTINCT_REFUSALS + 1);
        assert_eq!(buffer.list_entries().find(|entry| entry.event.actor == "quiet").unwrap().times, 2);
    }
}
