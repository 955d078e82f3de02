//! Saves and removes the OAuth logins of remote servers.

use serde::{Deserialize, Serialize};

use super::audit::write_audit_entry;
use crate::admin::context::ExecutionContext;
use crate::admin::request::AdminRequest;
use crate::session::Stores;
use crate::store::logins::{Login, LoginKey};

/// Responds with the authorization server that issued the saved login, if there is one.
#[derive(Clone, Serialize, Deserialize)]
pub struct GetLoginIssuer {
    pub key: LoginKey,
}

impl AdminRequest for GetLoginIssuer {
    type Response = Option<String>;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<Self::Response> {
        Ok(context.get_stores().logins.get_login(&self.key).and_then(|login| login.credentials.issuer))
    }
}

/// Saves a login, replacing the one with the same key.
#[derive(Clone, Serialize, Deserialize)]
pub struct SaveLogin {
    pub login: Login,
}

impl AdminRequest for SaveLogin {
    type Response = ();

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<()> {
        change_logins(context, move |stores| {
            let key = self.login.holder.clone();
            stores.logins.update_logins(|logins| {
                logins.retain(|login| login.holder != key);
                logins.push(self.login);
            })?;
            stores.logins.remove_local_copies(|login| belongs_to(login, &key.server, &key.profile))?;
            write_audit_entry(stores, format!("login {}", key.server), describe_profile(&key.profile))
        })
        .await
    }
}

/// Responds with whether the server and profile had a login.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoveLogin {
    pub server: String,
    /// `None` selects the login that all other callers share.
    pub profile: Option<String>,
}

impl AdminRequest for RemoveLogin {
    type Response = bool;

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<bool> {
        let Self { server, profile } = self;
        change_logins(context, move |stores| {
            let is_selected = |login: &Login| belongs_to(login, &server, &profile);
            let removed_count = stores
                .logins
                .update_logins(|logins| logins.extract_if(.., |login| is_selected(login)).count())?;
            let had_local_copy = stores.logins.remove_local_copies(is_selected)?;
            let had_login = removed_count > 0 || had_local_copy;
            if had_login {
                write_audit_entry(stores, format!("logout {server}"), describe_profile(&profile))?;
            }
            Ok(had_login)
        })
        .await
    }
}

/// Removes the logins of servers and profiles that are no longer in the config.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoveOrphanedLogins;

impl AdminRequest for RemoveOrphanedLogins {
    type Response = ();

    async fn handle_request(self, context: &ExecutionContext) -> anyhow::Result<()> {
        let config = context.load_config()?;
        for LoginKey { server, profile, .. } in context.get_stores().logins.list_keys() {
            let is_server_removed = config.get_server(&server).is_err();
            let is_profile_removed = profile.as_ref().is_some_and(|name| config.get_profile(name).is_err());
            if is_server_removed || is_profile_removed {
                RemoveLogin { server, profile }.handle_request(context).await?;
            }
        }
        Ok(())
    }
}

/// Runs `change` and then notifies the hub, even after an error, since `change` may have been applied in part.
async fn change_logins<T: Send + 'static>(
    context: &ExecutionContext,
    change: impl FnOnce(&Stores) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let result = context.run_on_stores(change).await;
    if let Some(hub) = context.get_hub() {
        hub.get_app_state().notify_logins_changed();
    }
    result
}

fn belongs_to(login: &Login, server: &str, profile: &Option<String>) -> bool {
    login.holder.server == server && login.holder.profile == *profile
}

fn describe_profile(profile: &Option<String>) -> String {
    profile.as_ref().map(|name| format!("profile {name}")).unwrap_or_default()
}
