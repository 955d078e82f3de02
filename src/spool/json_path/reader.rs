//! Reads a JSON document, charging the query's budget for the bytes scanned.

use std::borrow::Cow;

use crate::protocol::{JsonChild, JsonChildren, JsonCursor, JsonType};
use crate::query_pool::{QueryBudget, QueryError};

/// The cost of visiting one node, apart from the bytes scanned.
pub const WORK_UNITS_PER_NODE: usize = 32;

pub type QueryResult<T = ()> = Result<T, QueryError>;

/// Advances `children`, and charges `budget` for the bytes scanned.
pub fn read_child<'a>(
    children: &mut JsonChildren<'a>,
    budget: &QueryBudget,
) -> QueryResult<Option<JsonChild<'a>>> {
    let previous_remaining_bytes = children.get_remaining_bytes();
    let child = children.next();
    budget.charge_work(WORK_UNITS_PER_NODE + previous_remaining_bytes - children.get_remaining_bytes())?;
    Ok(child)
}

/// The source text of `node`. Charges `budget` for it.
pub fn read_text<'a>(node: JsonCursor<'a>, budget: &QueryBudget) -> QueryResult<&'a str> {
    let text = node.scan_text();
    budget.charge_work(WORK_UNITS_PER_NODE + text.len())?;
    Ok(text)
}

/// The decoded text, if `node` is a string. Charges `budget` for it.
pub fn read_string<'a>(node: JsonCursor<'a>, budget: &QueryBudget) -> QueryResult<Option<Cow<'a, str>>> {
    let text = node.decode_string();
    budget.charge_work(text.as_ref().map_or(0, |text| text.len()))?;
    Ok(text)
}

/// The value of the member `name`, if `node` is an object. Of duplicate keys, the last one counts.
pub fn find_member<'a>(
    node: JsonCursor<'a>,
    name: &str,
    budget: &QueryBudget,
) -> QueryResult<Option<JsonCursor<'a>>> {
    if node.get_type() != JsonType::Object {
        return Ok(None);
    }
    let (mut members, mut value) = (node.iter_children(), None);
    while let Some(member) = read_child(&mut members, budget)? {
        if member.decode_key().as_deref() == Some(name) {
            value = Some(member.value);
        }
    }
    Ok(value)
}
