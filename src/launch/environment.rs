//! The directory and environment from which a caller's servers are launched.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mask::is_secret_name;

/// That of a stdio agent's `mcphub mcp serve`, or for HTTP callers that of `mcphub serve`.
#[derive(Default, Serialize, Deserialize)]
pub struct LaunchEnvironment {
    /// The agent's working directory. `None` for HTTP callers.
    pub dir: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
}

/// The variables that a server inherits. A trailing `*` matches any suffix, unless `is_secret_name` holds.
const INHERITED_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE LC_* TMPDIR TMP TEMP XDG_* \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE NODE_EXTRA_CA_CERTS \
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO AWS_CA_BUNDLE \
    NODE_PATH NODE_OPTIONS NVM_* FNM_* VOLTA_HOME PNPM_HOME BUN_INSTALL DENO_DIR NPM_CONFIG_* COREPACK_HOME \
    PYTHONPATH PYTHONHOME VIRTUAL_ENV PYENV_* CONDA_PREFIX CONDA_DEFAULT_ENV UV_* PIP_* PIPX_* \
    CARGO_HOME RUSTUP_* GOPATH GOROOT GOBIN GOPROXY GOFLAGS GOCACHE GOMODCACHE JAVA_HOME DOTNET_ROOT \
    GEM_HOME GEM_PATH RBENV_* ASDF_* MISE_* HOMEBREW_PREFIX NIX_PATH LD_LIBRARY_PATH PLAYWRIGHT_BROWSERS_PATH \
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS SSH_AUTH_SOCK GNUPGHOME WSL_DISTRO_NAME WSL_INTEROP";

/// These select a daemon, cluster or account. They are also inherited.
const ACCOUNT_VARIABLES: &str = "DOCKER_* CONTAINER_HOST KUBECONFIG AWS_PROFILE AWS_DEFAULT_PROFILE AWS_REGION \
    AWS_DEFAULT_REGION AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE CLOUDSDK_CONFIG CLOUDSDK_CORE_PROJECT \
    CLOUDSDK_ACTIVE_CONFIG_NAME GOOGLE_CLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS AZURE_CONFIG_DIR GH_HOST GH_CONFIG_DIR";

/// These select a vault. Only the commands of secrets receive them.
const VAULT_VARIABLES: &str = "OP_* VAULT_* BW_* TVAULT_*";

/// Common names that match a wildcard or a lowercase form of the lists above, for clients whose config
/// must list each variable.
const COMMON_WILDCARD_MATCHES: &str = "LC_ALL LC_CTYPE XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_STATE_HOME XDG_RUNTIME_DIR \
    http_proxy https_proxy all_proxy no_proxy NVM_DIR PYENV_ROOT RUSTUP_HOME DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG \
    DOCKER_CERT_PATH DOCKER_TLS_VERIFY";

/// Compares without regard to case.
fn matches_variable_list(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|entry| match entry.strip_suffix('*') {
        Some(prefix) => {
            let has_prefix = name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
            has_prefix && !is_secret_name(name)
        }
        None => entry.eq_ignore_ascii_case(name),
    })
}

/// Whether the variable `name` can change which account a server uses.
pub(super) fn selects_account(name: &str) -> bool {
    matches_variable_list(ACCOUNT_VARIABLES, name)
        || matches_variable_list(VAULT_VARIABLES, name)
        || (is_secret_name(name) && !matches_variable_list(INHERITED_VARIABLES, name))
}

impl LaunchEnvironment {
    /// Omits variables that are not valid Unicode.
    pub fn from_current_process(dir: Option<PathBuf>) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        // Some clients pass the reference to an unset variable unexpanded.
        let is_expanded = |(name, value): &(String, String)| {
            *value != format!("${{{name}}}") && *value != format!("${{env:{name}}}")
        };
        Self { dir, env: variables.filter(is_expanded).collect() }
    }

    /// The variables that servers inherit, for a client that forwards only those listed in its config.
    pub fn list_inherited_names() -> impl Iterator<Item = &'static str> {
        [INHERITED_VARIABLES, ACCOUNT_VARIABLES, COMMON_WILDCARD_MATCHES]
            .into_iter()
            .flat_map(str::split_whitespace)
            .filter(|name| !name.ends_with('*'))
    }

    pub(super) fn get_home_dir(&self) -> Option<&Path> {
        self.env.get("HOME").map(Path::new)
    }

    /// Without `inherits_all`, returns only the listed variables, because clients pass their model's API
    /// key to every process that they start.
    pub fn get_inherited_variables(&self, inherits_all: bool) -> BTreeMap<String, String> {
        let is_listed = |name| {
            matches_variable_list(INHERITED_VARIABLES, name) || matches_variable_list(ACCOUNT_VARIABLES, name)
        };
        self.env
            .iter()
            // Some clients forward an unset variable as an empty one.
            .filter(|(name, value)| inherits_all || (!value.is_empty() && is_listed(name)))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inherits_listed_variables_but_no_secrets() {
        let names =
            ["ANTHROPIC_API_KEY", "DOCKER_HOST", "OP_ACCOUNT", "UV_INDEX", "UV_PUBLISH_TOKEN", "no_proxy"];
        let mut environment =
            LaunchEnvironment { dir: None, env: names.map(|name| (name.into(), "x".into())).into() };
        environment.env.insert("HOME".into(), String::new());
        let inherited_names: Vec<_> = environment.get_inherited_variables(false).into_keys().collect();
        assert_eq!(inherited_names, ["DOCKER_HOST", "UV_INDEX", "no_proxy"]);
        assert_eq!(environment.get_inherited_variables(true), environment.env);
    }
}
