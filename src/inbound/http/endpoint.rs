//! The paths of the MCP endpoints: `/mcp`, `/mcp/p/PROFILE` and `/mcp/s/SERVER`.

use super::error::HttpError;
use crate::config::Config;
use crate::policy::Grant;

/// Restricts a token's `grant` to the profile or server that `path` names. No path can widen a grant.
pub fn narrow_grant(mut grant: Grant, config: &Config, path: &str) -> Result<Grant, HttpError> {
    if path == "/mcp" {
        return Ok(grant);
    }
    let segments = Vec::from_iter(path.trim_matches('/').split('/'));
    let endpoint_exists = match segments[..] {
        ["mcp"] => true,
        ["mcp", "p", profile] => {
            grant.profiles.push(decode_segment(profile));
            grant.has_chosen_profile = true;
            grant.validate_names(config).is_ok()
        }
        ["mcp", "s", server] => {
            let server_name = grant.server.insert(decode_segment(server));
            config.servers.get(server_name.as_str()).is_some_and(|server| server.enabled)
        }
        _ => false,
    };
    if endpoint_exists { Ok(grant) } else { Err(HttpError::UnknownEndpoint) }
}

fn decode_segment(segment: &str) -> String {
    percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned()
}
