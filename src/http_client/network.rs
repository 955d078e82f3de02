//! The proxies and certificate authorities for outbound connections.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::tls::{TrustedRoots, get_host, is_loopback};

/// Read from one caller's environment, which may differ from the hub's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NetworkSettings {
    pub(super) roots: TrustedRoots,
    http_proxy: String,
    https_proxy: String,
    all_proxy: String,
    no_proxy: String,
}

impl NetworkSettings {
    pub fn new(env: &BTreeMap<String, String>, ca_file: Option<PathBuf>) -> Self {
        let get_variable =
            |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase())).cloned().unwrap_or_default();
        Self {
            roots: TrustedRoots::new(env, ca_file),
            http_proxy: get_variable("http_proxy"),
            https_proxy: get_variable("https_proxy"),
            all_proxy: get_variable("all_proxy"),
            no_proxy: get_variable("no_proxy"),
        }
    }

    /// Omits variables that are not valid Unicode.
    pub fn from_current_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::new(&variables.collect(), None)
    }

    pub fn is_proxy_variable(name: &str) -> bool {
        name.to_ascii_lowercase().ends_with("_proxy")
    }

    /// A loopback `url` never uses a proxy on another host, which would send the request and its
    /// credentials to that host's own loopback.
    pub(super) fn select_proxy(&self, url: &Uri) -> Option<Intercept> {
        let proxy = Matcher::builder()
            .http(self.http_proxy.clone())
            .https(self.https_proxy.clone())
            .all(self.all_proxy.clone())
            .no(self.no_proxy.clone())
            .build_lossy()
            .intercept(url)?;
        (!is_loopback(get_host(url)) || is_loopback(get_host(proxy.uri()))).then_some(proxy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_proxy_host(variables: &[(&str, &str)], url: &str) -> Option<String> {
        let env = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let proxy = NetworkSettings::new(&env, None).select_proxy(&url.parse().unwrap())?;
        Some(get_host(proxy.uri()).into())
    }

    #[test]
    fn lowercase_variable_takes_precedence() {
        let variables = [("HTTPS_PROXY", "http://upper.test"), ("https_proxy", "http://lower.test")];
        assert_eq!(select_proxy_host(&variables, "https://a.test").unwrap(), "lower.test");
        assert_eq!(select_proxy_host(&variables, "http://a.test"), None);
    }

    #[test]
    fn loopback_url_uses_only_a_loopback_proxy() {
        let url = "http://localhost:1";
        assert_eq!(select_proxy_host(&[("ALL_PROXY", "http://proxy.test")], url), None);
        assert_eq!(select_proxy_host(&[("ALL_PROXY", "http://127.0.0.1:2")], url).unwrap(), "127.0.0.1");
    }
}
