//! The text from which stored keys and shared lock names are derived. It is part of the store's format: a
//! change here makes stored logins and catalogs unreachable.
//!
//! A string is in double quotes, with `"`, `\` and control characters escaped. An optional value is `None` or
//! `Some(value)`, a list is `[a, b]`, and a tuple is `(a, b)`. The field and variant names below are fixed text.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use url::Url;

use crate::config::OAuthGrant;
use crate::protocol::ProtocolGeneration;

/// What a login is valid for.
pub fn encode_login_binding(
    url: &Url,
    client_id: Option<&str>,
    issuer: Option<&str>,
    grant: OAuthGrant,
) -> String {
    let grant = match grant {
        OAuthGrant::AuthorizationCode => "AuthorizationCode",
        OAuthGrant::ClientCredentials => "ClientCredentials",
    };
    let (client_id, issuer) = (encode_optional_string(client_id), encode_optional_string(issuer));
    format!("({}, {client_id}, {issuer}, {grant})", encode_url(url))
}

/// What a token of the client-credentials grant is valid for.
pub fn encode_client_credentials(client_secret: Option<&str>, scopes: &[String]) -> String {
    format!("({}, {})", encode_optional_string(client_secret), encode_list(scopes))
}

/// The part of a catalog's key that names the preferred protocol generation, and the profile and ids of the
/// logins in use. `logins` is `None` outside a hub.
pub fn encode_catalog_account(
    preferred_era: ProtocolGeneration,
    logins: Option<&(Option<String>, Vec<String>)>,
) -> String {
    let era = match preferred_era {
        ProtocolGeneration::Legacy => "Legacy",
        ProtocolGeneration::Modern => "Modern",
    };
    let logins = logins.map(|(profile, ids)| {
        format!("({}, {})", encode_optional_string(profile.as_deref()), encode_list(ids))
    });
    format!("{era} {}", encode_optional(logins))
}

/// The part of a catalog's key that names the working directory.
pub fn encode_catalog_directory(directory: Option<&Path>) -> String {
    encode_optional(directory.map(|path| encode_bytes(path.as_os_str().as_bytes())))
}

/// The lock under which one replica renews a login for all.
pub(super) fn encode_renewal_lock_name(server: &str, profile: Option<&str>, binding: &str) -> String {
    format!(
        "renew Holder {{ server: {}, profile: {}, binding: {} }}",
        encode_string(server),
        encode_optional_string(profile),
        encode_string(binding)
    )
}

fn encode_url(url: &Url) -> String {
    let host = url.host_str().map(|host| match (url.domain(), host.strip_circumfix('[', ']')) {
        (Some(domain), _) => format!("Domain({})", encode_string(domain)),
        (None, Some(address)) => format!("Ipv6({address})"),
        (None, None) => format!("Ipv4({host})"),
    });
    format!(
        "Url {{ scheme: {}, cannot_be_a_base: {}, username: {}, password: {}, host: {}, port: {}, path: {}, \
         query: {}, fragment: {} }}",
        encode_string(url.scheme()),
        url.cannot_be_a_base(),
        encode_string(url.username()),
        encode_optional_string(url.password()),
        encode_optional(host),
        encode_optional(url.port().map(|port| port.to_string())),
        encode_string(url.path()),
        encode_optional_string(url.query()),
        encode_optional_string(url.fragment()),
    )
}

fn encode_list(items: &[String]) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(|item| encode_string(item))).join(", "))
}

fn encode_optional(encoded_value: Option<String>) -> String {
    encoded_value.map_or("None".into(), |value| format!("Some({value})"))
}

fn encode_optional_string(text: Option<&str>) -> String {
    encode_optional(text.map(encode_string))
}

fn encode_string(text: &str) -> String {
    encode_bytes(text.as_bytes())
}

fn encode_bytes(bytes: &[u8]) -> String {
    let mut encoded = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => encoded.extend(character.escape_default()),
                _ if character.is_control() => encoded.extend(character.escape_unicode()),
                _ => encoded.push(character),
            }
        }
        for byte in chunk.invalid() {
            write!(encoded, "\\x{byte:02X}").expect("a string accepts every write");
        }
    }
    encoded + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn login_binding_matches_format_1() {
        let url = "https://user:secret@example.com:8443/mcp?a=b".parse().unwrap();
        assert_eq!(
            encode_login_binding(&url, Some("clïent \"1\""), None, OAuthGrant::AuthorizationCode),
            r#"(Url { scheme: "https", cannot_be_a_base: false, username: "user", password: Some("secret"), host: Some(Domain("example.com")), port: Some(8443), path: "/mcp", query: Some("a=b"), fragment: None }, Some("clïent \"1\""), None, AuthorizationCode)"#
        );
        assert!(
            encode_url(&"http://127.0.0.1/".parse().unwrap())
                .contains("host: Some(Ipv4(127.0.0.1)), port: None")
        );
        assert!(encode_url(&"http://[::1]/".parse().unwrap()).contains("host: Some(Ipv6(::1))"));
        assert_eq!(encode_client_credentials(None, &["a".into(), "b".into()]), r#"(None, ["a", "b"])"#);
    }

    #[test]
    fn catalog_key_matches_format_1() {
        let logins = (Some("team".into()), vec!["1f".into()]);
        assert_eq!(
            encode_catalog_account(ProtocolGeneration::Modern, Some(&logins)),
            r#"Modern Some((Some("team"), ["1f"]))"#
        );
        assert_eq!(encode_catalog_account(ProtocolGeneration::Legacy, None), "Legacy None");
        assert_eq!(encode_catalog_directory(Some("/srv/a\\b".as_ref())), r#"Some("/srv/a\\b")"#);
    }
}
