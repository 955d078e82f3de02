//! Routes resource URIs to servers. A URI stays as its server wrote it, unless another server uses it too: then it
//! becomes `mcphub://server/URI`.

use std::borrow::Cow;

use super::request_context::RequestContext;
use crate::config::ServerName;
use crate::protocol::{Json, Object};
use crate::view::{ServerBinding, View};

const SCHEME: &str = "mcphub://";
/// A longer URI, such as a `data:` URI, is not remembered.
const MAX_CACHED_URI_BYTES: usize = 4 << 10;

/// The server in scope that has the resource `uri`, and that server's own URI for it.
pub fn find_server<'a>(
    request: &RequestContext,
    view: &'a View,
    uri: &'a str,
) -> Option<(&'a ServerBinding, &'a str)> {
    let is_single_server = view.scope.is_single_server();
    let list_candidates = || {
        view.list_content_servers().filter(|binding| is_single_server || binding.has_capability("resources"))
    };
    if !is_single_server && let Some((prefix, upstream_uri)) = split_server_prefix(uri) {
        let binding = list_candidates().find(|binding| binding.name.get_public_prefix() == prefix)?;
        return Some((binding, upstream_uri));
    }
    let scheme = uri.split_inclusive(':').next()?;
    let uses_scheme =
        |binding: &&ServerBinding| view.get_index().get_uri_table().uses_scheme(&binding.name, scheme);
    let binding = find_known_owner(request, view, uri)
        .and_then(|owner| list_candidates().find(|binding| binding.name == owner))
        .or_else(|| get_only_item(list_candidates()))
        .or_else(|| get_only_item(list_candidates().filter(uses_scheme)))?;
    Some((binding, uri))
}

/// Splits `mcphub://server/URI` into the server's prefix and the URI.
pub fn split_server_prefix(uri: &str) -> Option<(&str, &str)> {
    uri.strip_prefix(SCHEME)?.split_once('/')
}

/// Rewrites the URI or template under `key` of an `object` from `server`, so that it routes back to that server.
/// `None` if it needs no change.
pub fn rewrite_member(
    request: &RequestContext,
    view: &View,
    server: &ServerName,
    object: &Object,
    key: &str,
) -> Option<Object> {
    match rewrite_uri(request, view, server, &object.get_str(key)?) {
        Cow::Owned(public_uri) => Some(object.with_member(key, &Json::from_value(&public_uri))),
        Cow::Borrowed(_) => None,
    }
}

/// Rewrites the URIs of the links and resources in the array `key` of a `result` from the server of `binding`.
pub(super) fn rewrite_result(
    request: &RequestContext,
    view: &View,
    binding: &ServerBinding,
    result: Object,
    key: &str,
) -> Object {
    let may_need_rewrite = view.servers.len() > 1
        && binding.has_capability("resources")
        && memchr::memmem::find(result.as_json().as_bytes(), b"\"uri\"").is_some();
    if !may_need_rewrite || !view.allows_content(binding) {
        return result;
    }
    let rewrite_object = |object: &Object| rewrite_member(request, view, &binding.name, object, "uri");
    let mut has_changed = false;
    let blocks = Json::from_items(result.iter_items(key).map(|block| {
        let rewritten_block = rewrite_block(&block, &rewrite_object);
        has_changed |= rewritten_block.is_some();
        rewritten_block.unwrap_or(block)
    }));
    if has_changed { result.with_member(key, &blocks) } else { result }
}

/// `None` if `block` needs no change.
fn rewrite_block(block: &Json, rewrite_object: &impl Fn(&Object) -> Option<Object>) -> Option<Json> {
    let block = block.as_object()?;
    // An embedded resource, and the block of a prompt's message, are one level down.
    for key in ["resource", "content"] {
        if let Some(nested_block) =
            block.get_member(key).and_then(|nested_block| rewrite_block(&nested_block, rewrite_object))
        {
            return Some(block.with_member(key, &nested_block).into_json());
        }
    }
    rewrite_object(&block).map(Object::into_json)
}

fn rewrite_uri<'a>(request: &RequestContext, view: &View, server: &ServerName, uri: &'a str) -> Cow<'a, str> {
    if view.scope.is_single_server() {
        return uri.into();
    }
    let owner = find_known_owner(request, view, uri);
    let belongs_to_another_server =
        owner.as_ref().is_some_and(|owner| owner != server && view.servers.contains_key(owner));
    if belongs_to_another_server || uri.starts_with(SCHEME) {
        return format!("{SCHEME}{}/{uri}", server.get_public_prefix()).into();
    }
    if owner.as_ref() != Some(server) && uri.len() <= MAX_CACHED_URI_BYTES {
        request.client.identity.uri_owners.lock().insert_owner(uri, server);
    }
    uri.into()
}

/// The server that lists `uri`, or else has returned it to this identity, or else has a template for it.
fn find_known_owner(request: &RequestContext, view: &View, uri: &str) -> Option<ServerName> {
    let table = view.get_index().get_uri_table();
    (table.find_listing_server(uri).cloned())
        .or_else(|| request.client.identity.uri_owners.lock().get_owner(uri))
        .or_else(|| table.find_template_server(uri).cloned())
}

fn get_only_item<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
