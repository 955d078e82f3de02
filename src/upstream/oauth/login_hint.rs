//! The message that asks the user to log in to a server.

use crate::config::{OAuthGrant, Server};
use crate::store::logins::LoginStore;
use crate::text::quote_shell_arg;

/// Completes a sentence that starts with the server's name.
pub(super) fn format_login_hint(server: &str, profile: Option<&str>, scopes: &[String]) -> String {
    let mut command = format!("mcphub login {}", quote_shell_arg(server));
    if let Some(profile) = profile {
        command += &format!(" --profile {}", quote_shell_arg(profile));
    }
    if !scopes.is_empty() {
        command += &format!(" --scope {}", quote_shell_arg(&scopes.join(" ")));
    }
    format!("needs a login; run `{command}`")
}

/// The hint for the server `name`, if a stored login has lost its token, or if its config requires a
/// login and there is none. Sends no request.
pub fn get_stored_login_error(store: &LoginStore, name: &str, server: &Server) -> Option<String> {
    let logins = store.list_server_logins(name);
    if let Some(login) = logins.iter().find(|login| login.credentials.token_response.is_none()) {
        return Some(format_login_hint(
            name,
            login.holder.profile.as_deref(),
            &login.credentials.granted_scopes,
        ));
    }
    let requires_login =
        server.oauth.as_ref().is_some_and(|oauth| oauth.grant == OAuthGrant::AuthorizationCode);
    (requires_login && logins.is_empty()).then(|| format_login_hint(name, None, &[]))
}
